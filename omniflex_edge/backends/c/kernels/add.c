/* ---- A row of one map plus a row of another, each channel scaled --------------------------------
 *
 * `scales` holds two multipliers and a bias for each channel; on Helium as [channel / 4][3][4].
 */

#if !ON_HELIUM

ALWAYS_INLINE void add(const step_t *step, const int8_t *first, const int8_t *second, int8_t *to)
{
    const int32_t *scales = step->scales;
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes, shift = step->shift;
    first += bytes, second += bytes, to += bytes;
    UNROLL(1)
    for (int32_t start = -bytes; start != pitch - bytes; ++start, scales += 3) {
        const int32_t one = scales[0], other = scales[1], bias = scales[2];
        int32_t i = start;
        do {
            const int32_t a = first[i], b = second[i];
            OPAQUE(i);
            to[i] = saturate((a * one + bias + b * other) >> shift);
        } while ((i += pitch) < 0);
    }
}

#else

ALWAYS_INLINE void add(const step_t *step, const int8_t *first, const int8_t *second, int8_t *to)
{
    const int32_t *scales = step->scales;
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes, shift = -step->shift;
    for (int32_t c = 0; c < pitch; c += 4, scales += 12) {
        const int32x4_t one = vldrwq_s32(scales), other = vldrwq_s32(scales + 4);
        const int32x4_t bias = vldrwq_s32(scales + 8);
        for (int32_t i = c; i < bytes; i += pitch) {
            int32x4_t sum = vaddq_s32(vmulq_s32(vldrbq_s32(first + i), one), bias);
            sum = vshlq_r_s32(vaddq_s32(vmulq_s32(vldrbq_s32(second + i), other), sum), shift);
            vstrbq_s32(to + i, vshrq_n_s32(vqshlq_n_s32(sum, 24), 24));
        }
    }
}

#endif

/* A position bias takes the place of the other map, as `fill`. */
NEVER_INLINE void stage_add(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(ADD, index);
    OMNIFLEX_STAGE(STAGE_ADD);
    add(step, row_at(work, &step->input, y),
        step->fill ? step->fill + y * step->input.row_bytes : row_at(work, &step->other, y),
        row_at(work, &step->output, y));
}
