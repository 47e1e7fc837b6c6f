/* ---- Layer normalization of a wide map ----------------------------------------------------------
 *
 * Each position becomes a vector of length 2^12, and `scales` takes that to int8. The mean has four
 * bits of fraction. `depth` is the epsilon, which joins the centred vector as one more element.
 */

ALWAYS_INLINE void normalize(const step_t *step, const int16_t *from, int8_t *to)
{
    const int32_t channels = step->channels, *scales = step->scales;
    int32_t total = 32768 * channels, low = from[0], high = low;
    UNROLL(4)
    for (int32_t c = 0; c < channels; ++c) {
        total += from[c], low = smaller(low, from[c]), high = larger(high, from[c]);
    }
    const int32_t mean = (int32_t)divide(16 * (uint32_t)total, (uint32_t)channels) - 16 * 32768;
    const int32_t reach = larger(larger(16 * high - mean, mean - 16 * low), step->depth);
    const int32_t drop = excess_bits((uint32_t)reach, 11), offset = (1 << drop >> 1) - mean;
    uint32_t squares = (uint32_t)((step->depth >> drop) * (step->depth >> drop));
    UNROLL(4)
    for (int32_t c = 0; c < channels; ++c) {
        const int32_t centred = (16 * from[c] + offset) >> drop;
        squares += (uint32_t)(centred * centred);
    }
    const int32_t factor = (int32_t)divide(1u << 27, square_root(squares));
    UNROLL(2)
    for (int32_t c = 0; c < channels; ++c, scales += 2) {
        const int32_t centred = (16 * from[c] + offset) >> drop;
        to[c] = scaled((centred * factor + (1 << 14)) >> 15, scales[0], scales[1]);
    }
}

NEVER_INLINE void stage_norm_layer(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(LAYER_NORM, index);
    const int8_t *from = row_at(work, &step->input, y);
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_NORM);
    UNROLL(1)
    for (int32_t x = step->output.columns; x > 0; --x) {
        normalize(step, (const int16_t *)(const void *)from, to);
        from += step->input.pitch, to += step->output.pitch;
    }
}
