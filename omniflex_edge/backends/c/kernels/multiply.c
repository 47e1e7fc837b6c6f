/* ---- A map times another, or times a gate --------------------------------------------------------
 *
 * `scales` holds both inputs' zero points, a multiplier and a bias for each channel.
 */

ALWAYS_INLINE int32_t gain_of(int32_t second, const int32_t *scales)
{
    return ((second - scales[1]) * scales[2] + (1 << GAIN_SHIFT >> 1)) >> GAIN_SHIFT;
}

NEVER_INLINE void stage_multiply(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(MULTIPLY, index);
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes;
    const int8_t *first = row_at(work, &step->input, y), *second = row_at(work, &step->other, y);
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_MULTIPLY);
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; ++c) {
        const int32_t *own = step->scales + 4 * c, scales[4] = {own[0], own[1], own[2], own[3]};
        UNROLL(1)
        for (int32_t i = c; i < bytes; i += pitch) {
            OPAQUE(i);
            to[i] = scaled(first[i] - scales[0], gain_of(second[i], scales), scales[3]);
        }
    }
}

/* Four channels' gains stay in registers for the whole row. */
NEVER_INLINE void stage_multiply_gate(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(GATE, index);
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes;
    const int8_t *from = row_at(work, &step->input, y), *gate = work + step->other.offset;
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_MULTIPLY);
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; c += 4) {
        const int8_t *x = from + c, *const end = x + bytes;
        int8_t *out = to + c;
        int32_t gains[4], biases[4];
        UNROLL(4)
        for (int i = 0; i < 4; ++i) {
            const int32_t *scales = step->scales + 4 * (c + i);
            gains[i] = gain_of(gate[c + i], scales), biases[i] = scales[3] - scales[0] * gains[i];
        }
        UNROLL(1)
        do {
#if ON_HELIUM
            const int32x4_t product = vmulq_s32(vldrbq_s32(x), vldrwq_s32(gains));
            const int32x4_t value = vshrq_n_s32(vaddq_s32(product, vldrwq_s32(biases)), AFFINE_SHIFT);
            vstrbq_s32(out, vshrq_n_s32(vqshlq_n_s32(value, 24), 24));
#else
            UNROLL(4)
            for (int i = 0; i < 4; ++i) out[i] = scaled(x[i], gains[i], biases[i]);
#endif
            out += pitch;
        } while ((x += pitch) != end);
    }
}
