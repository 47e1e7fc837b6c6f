/* ---- Attention: portable path ------------------------------------------------------------------
 *
 * Tokens: [token][channel], plus 128. Scores walk along its rows, and contexts down its columns.
 */

#define WIDE_WORDS(depth) (4 * (depth))
#define QUERY_RUN 28
#define CONTEXT_RUN 16

#if CORTEX_M
NEVER_INLINE void walk_down(const product_t *product)
{
    PRODUCT(product, ".rept 16\n" TERM("r4") TERM("r4, r6") "add r4, lr\n .endr\n",
            "movs r6, #" TEXT(TOKEN_PITCH) " / 16\n lsls r6, #4\n"
            "adds r6, #" TEXT(TOKEN_PITCH) " & 15\n lsls r0, r6, #1\n mov lr, r0\n");
}
#endif

ALWAYS_INLINE void store_token(uint8_t *store, uint32_t token, const int8_t *from)
{
    store += token * TOKEN_PITCH;
    UNROLL(4)
    for (int c = 0; c < TOKEN_PITCH; ++c) store[c] = (uint8_t)(from[c] + 128);
}

ALWAYS_INLINE void load_token(const uint8_t *store, uint32_t token, int8_t *to)
{
    copy_pixels(to, store + token * TOKEN_PITCH, TOKEN_PITCH);
}

ALWAYS_INLINE void pack_queries(const int32_t *sums, const int32_t *scales, int32_t *vectors)
{
    UNROLL(1)
    for (int i = 0; i < 4 * TOKEN_PITCH; ++i) vectors[i] = wide_query(sums[i], scales + i / 4 * 2);
}

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    prepare_runs(queries, TOKEN_PITCH, WIDE_QUERIES ? QUERY_RUN : BYTE_RUN);
    if (WIDE_QUERIES) product(store, 0, TOKEN_COUNT, TOKEN_PITCH, QUERY_RUN, queries, scores);
    else multiply(store, TOKEN_COUNT, TOKEN_PITCH, queries, scores);
}

NEVER_INLINE int32_t softmax_lane(int32_t *scores, uint32_t sharpness)
{
    int32_t best = scores[0], total = 0;
    const uint8_t *table = exp_table;
    uint32_t from;
    UNROLL(8)
    for (int i = 0; i < TOKEN_COUNT; ++i) best = larger(best, scores[4 * i]);
    from = (uint32_t)best * sharpness + (1u << SCORE_SHIFT >> 1);
    OPAQUE(from);
    OPAQUE(table);
    UNROLL(8)
    for (int i = 0; i < TOKEN_COUNT; ++i) {
        const uint32_t gap = (from - (uint32_t)scores[4 * i] * sharpness) >> SCORE_SHIFT;
        total += scores[4 * i] = table[gap < 255 ? gap : 255];
        OPAQUE(total);
    }
    for (int i = TOKEN_COUNT; i < TOKEN_SLOTS; ++i) scores[4 * i] = 0;
    return total;
}

ALWAYS_INLINE void softmax(int32_t *scores, int32_t sharpness, int32_t *totals)
{
    for (int lane = 0; lane < 4; ++lane) {
        totals[lane] = softmax_lane(scores + lane, (uint32_t)sharpness);
    }
}

ALWAYS_INLINE void weighted_sums(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    prepare(weights, TOKEN_SLOTS);
    product(store, TOKEN_PITCH, TOKEN_PITCH, TOKEN_SLOTS, BYTE_RUN, weights, sums);
}

/* `weighted_sums` took the tokens as signed, and so left out 128 times each lane's total. */
ALWAYS_INLINE void pack_contexts(const int32_t *restrict sums, const divisors_t *restrict by,
                                 int32_t *restrict vectors)
{
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        divisor_t divisor;
        load_divisor(&divisor, by, lane);
        const int32_t left_out = 128 * by->total[lane], *from = sums + lane;
        int32_t *to = vectors + lane;
        UNROLL(4)
        for (int i = 0; i < 4 * TOKEN_PITCH; i += 4) {
            to[i] = weighted_mean(from[i] + left_out, &divisor);
        }
    }
}

ALWAYS_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                 int32_t *vectors, int32_t *sums)
{
    prepare_runs(vectors, depth, CONTEXT_RUN);
    product(weights, 0, rows, depth, CONTEXT_RUN, vectors, sums);
}
