/* ---- Softmax over each position's channels -------------------------------------------------------
 *
 * `weights` holds 65535 exp(-gap), for each gap below the largest input. `scales` holds a multiplier,
 * a bias and the multiplier of the sum's logarithm. `start` says whether to give logarithms.
 */

/* log2(total * 2^drop / 2^16) with 10 bits of fraction, for a total of 15 bits. */
NEVER_INLINE int32_t logarithm(uint32_t total, int32_t drop)
{
    int32_t bits = drop - 2;
    for (int i = 0; i < 10; ++i) {
        total = total * total >> 14;
        bits = 2 * bits + (int32_t)(total >> 15), total >>= total >> 15;
    }
    return bits;
}

NEVER_INLINE void stage_softmax_map(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(SOFTMAX, index);
    const int32_t channels = step->channels, pitch = step->output.pitch, shift = step->shift;
    const int32_t multiplier = step->scales[0], bias = step->scales[1];
    const int8_t *from = row_at(work, &step->input, y);
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_SOFTMAX);
    for (int32_t x = step->output.columns; x > 0; --x, from += pitch, to += pitch) {
        int32_t best = -128, drop;
        uint32_t total = 0;
        UNROLL(2)
        for (int32_t c = 0; c < channels; ++c) best = larger(best, from[c]);
        const uint16_t *const terms = (const uint16_t *)step->weights;
        UNROLL(2)
        for (int32_t c = 0; c < channels; ++c) total += terms[best - from[c]];
        drop = excess_bits(total, 15), total >>= drop;
        if (step->start) {
            const int32_t rest = bias - logarithm(total, drop) * step->scales[2];
            UNROLL(1)
            for (int32_t c = 0; c < channels; ++c) {
                to[c] = saturate((rest - (best - from[c]) * multiplier) >> shift);
            }
        } else {
            const uint32_t reciprocal = divide(1u << 30, total);
            UNROLL(2)
            for (int32_t c = 0; c < channels; ++c) {
                const int32_t share = (int32_t)(terms[best - from[c]] * reciprocal >> (15 + drop));
                to[c] = saturate((share * multiplier + bias) >> shift);
            }
        }
    }
}
