/* ---- Any function of one value, by table ---------------------------------------------------------
 *
 * `weights` holds tables of 256 bytes. `fill` holds a uint16 for each channel: where the middle of
 * its table is.
 */

#if !ON_HELIUM

ALWAYS_INLINE void look_up(const step_t *step, const int8_t *from, int8_t *to)
{
    const int8_t *const tables = (const int8_t *)step->weights;
    const uint8_t *middle = (const uint8_t *)step->fill;
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes;
    UNROLL(1)
    for (int32_t c = 0; c < pitch; c += 4, middle += 8) {
        const int8_t *t0 = tables + 128 + 256 * middle[1], *t1 = tables + 128 + 256 * middle[3];
        const int8_t *t2 = tables + 128 + 256 * middle[5], *t3 = tables + 128 + 256 * middle[7];
        const int8_t *x = from + c, *const end = x + bytes;
        int8_t *y = to + c;
        UNROLL(1)
        do {
            const int32_t x0 = x[0], x1 = x[1], x2 = x[2], x3 = x[3];
            const int8_t y0 = t0[x0], y1 = t1[x1], y2 = t2[x2], y3 = t3[x3];
            y[0] = y0, y[1] = y1, y[2] = y2, y[3] = y3;
            y += pitch;
        } while ((x += pitch) != end);
    }
}

#else

ALWAYS_INLINE void look_up(const step_t *step, const int8_t *from, int8_t *to)
{
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes;
    for (int32_t c = 0; c < pitch; c += 8) {
        const uint16x8_t middles = vldrhq_u16((const uint16_t *)(const void *)step->fill + c);
        for (int32_t i = c; i < bytes; i += pitch) {
            const uint16x8_t at = vaddq_u16(middles, vreinterpretq_u16_s16(vldrbq_s16(from + i)));
            vstrbq_s16(to + i, vldrbq_gather_offset_s16((const int8_t *)step->weights, at));
        }
    }
}

#endif

NEVER_INLINE void stage_activation(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(TABLE, index);
    OMNIFLEX_STAGE(STAGE_ACTIVATION);
    look_up(step, row_at(work, &step->input, y), row_at(work, &step->output, y));
}
