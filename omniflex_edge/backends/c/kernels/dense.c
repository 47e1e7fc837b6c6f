/* ---- A dense layer ------------------------------------------------------------------------------
 *
 * `dense` multiplies four rows of weights by one vector. The weights lie as [row / 4][block][row % 4],
 * where a block is 1 input on the portable path, 4 on DSP and 16 on Helium.
 */

#if ON_PORTABLE

ALWAYS_INLINE void dense(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
{
    int32_t a = 0, b = 0, c = 0, d = 0;
    UNROLL(2)
    for (const int8_t *stop = from + depth; from != stop; ++from, weights += 4) {
        const int32_t x = *from;
        a += x * weights[0], b += x * weights[1], c += x * weights[2], d += x * weights[3];
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

#elif ON_DSP

ALWAYS_INLINE void dense(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
{
    int32_t a = 0, b = 0, c = 0, d = 0;
    UNROLL(1)
    for (const int8_t *stop = from + depth; from != stop; from += 4, weights += 16) {
        const uint32_t x = word_at(from), w0 = word_at(weights), w1 = word_at(weights + 4);
        const uint32_t w2 = word_at(weights + 8), w3 = word_at(weights + 12);
        const uint32_t even = EVEN(x), odd = ODD(x);
        SMLAD(a, EVEN(w0), even);
        SMLAD(a, ODD(w0), odd);
        SMLAD(b, EVEN(w1), even);
        SMLAD(b, ODD(w1), odd);
        SMLAD(c, EVEN(w2), even);
        SMLAD(c, ODD(w2), odd);
        SMLAD(d, EVEN(w3), even);
        SMLAD(d, ODD(w3), odd);
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

#else

ALWAYS_INLINE void dense(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
{
    int32_t a = 0, b = 0, c = 0, d = 0;
    for (const int8_t *stop = from + depth; from != stop; from += 16, weights += 64) {
        const int8x16_t x = vldrbq_s8(from);
        a = vmladavaq_s8(a, x, vldrbq_s8(weights)), b = vmladavaq_s8(b, x, vldrbq_s8(weights + 16));
        c = vmladavaq_s8(c, x, vldrbq_s8(weights + 32));
        d = vmladavaq_s8(d, x, vldrbq_s8(weights + 48));
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

#endif

NEVER_INLINE void stage_dense(int8_t *work, int index, int32_t *outputs)
{
    const step_t *step = STEP_OF(DENSE, index);
    const int8_t *weights = (const int8_t *)step->weights;
    int32_t sums[4];
    OMNIFLEX_STAGE(STAGE_DENSE);
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; ++c) {
        if (c % 4 == 0) dense(weights + c * step->depth, work + step->input.offset, step->depth, sums);
        finish(work, step, c, sums[c & 3], outputs);
    }
}
