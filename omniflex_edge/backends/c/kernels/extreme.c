/* ---- The larger or the smaller of two scaled maps ------------------------------------------------
 *
 * `scales` holds two multipliers, two biases and whether to take the smaller, for each channel.
 */

ALWAYS_INLINE void extreme(const step_t *step, const int32_t *scales, const int8_t *first,
                           const int8_t *second, int8_t *to, int is_smaller)
{
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes, shift = step->shift;
    const int32_t one = scales[0], other = scales[1], bias = scales[2], other_bias = scales[3];
    UNROLL(1)
    for (int32_t i = 0; i < bytes; i += pitch) {
        OPAQUE(i);
        const int32_t a = first[i] * one + bias, b = second[i] * other + other_bias;
        to[i] = saturate((is_smaller ? smaller(a, b) : larger(a, b)) >> shift);
    }
}

NEVER_INLINE void stage_activation_extreme(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(EXTREME, index);
    const int8_t *first = row_at(work, &step->input, y), *second = row_at(work, &step->other, y);
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_ACTIVATION);
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; ++c) {
        const int32_t *scales = step->scales + 5 * c;
        if (scales[4]) extreme(step, scales, first + c, second + c, to + c, 1);
        else extreme(step, scales, first + c, second + c, to + c, 0);
    }
}
