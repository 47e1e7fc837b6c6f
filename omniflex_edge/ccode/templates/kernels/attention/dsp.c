/* ---- Attention: DSP path -----------------------------------------------------------------------
 *
 * Tokens: [token / 2][pair of channels][2][token % 2], plus 128. One copy serves both products.
 */

#define WIDE_WORDS(depth) (2 * (depth))

#define TOKEN_PAIRS ((TOKEN_COUNT + 1) / 2)

ALWAYS_INLINE void store_token(uint8_t *store, uint32_t token, const int8_t *from)
{
    store += token / 2 * 2 * TOKEN_PITCH + token % 2;
    for (int c = 0; c < TOKEN_PITCH; c += 4, store += 8) {
        store[0] = (uint8_t)(from[c] + 128), store[2] = (uint8_t)(from[c + 2] + 128);
        store[4] = (uint8_t)(from[c + 1] + 128), store[6] = (uint8_t)(from[c + 3] + 128);
    }
}

ALWAYS_INLINE void load_token(const uint8_t *store, uint32_t token, int8_t *to)
{
    const word_t *tiles = (const word_t *)(const void *)(store + token / 2 * 2 * TOKEN_PITCH);
    const uint32_t shift = token % 2 * 8;
    for (int i = 0; i < TOKEN_PITCH / 4; ++i, tiles += 2) {
        const uint32_t even = tiles[0] >> shift & 0x00FF00FF, odd = tiles[1] >> shift & 0x00FF00FF;
        ((word_t *)(void *)to)[i] = (even | odd << 8) ^ 0x80808080;
    }
}

ALWAYS_INLINE void pack_queries(const int32_t *sums, const int32_t *scales, int32_t *vectors)
{
    typedef int16_t __attribute__((may_alias)) half_t;
    UNROLL(1)
    for (int c = 0; c < TOKEN_PITCH; ++c, sums += 4, scales += 2) {
        half_t *to = (half_t *)vectors + c / 4 * 16 + c % 2 * 8 + c / 2 % 2;
        for (int lane = 0; lane < 4; ++lane) to[2 * lane] = (int16_t)wide_query(sums[lane], scales);
    }
}

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    const product_t product =
        plan(store, TOKEN_PITCH / 2, queries, 4, scores, scores + 8 * TOKEN_PAIRS);
    PRODUCT(product, "ldr r9, [r12], #4\n uxtb16 r8, r9\n uxtb16 r9, r9, ror #8\n" LOAD_LANES, 8,
            STORE_SUMS);
}

ALWAYS_INLINE uint32_t weight(int32_t score, uint32_t sharpness, uint32_t best)
{
    const uint32_t gap = best - (uint32_t)score * sharpness;
    return exp_table[ARM1("usat %0, #8, %1, asr #" TEXT(SCORE_SHIFT), gap)];
}

/* Two tokens' weights take the place of the first one's score. */
ALWAYS_INLINE void softmax(int32_t *scores, int32_t sharpness, int32_t *totals)
{
    int32_t a = scores[0], b = scores[1], c = scores[2], d = scores[3];
    UNROLL(8)
    for (const int32_t *at = scores; at != scores + 4 * TOKEN_COUNT; at += 4) {
        a = larger(a, at[0]), b = larger(b, at[1]), c = larger(c, at[2]), d = larger(d, at[3]);
    }
    totals[0] = a, totals[1] = b, totals[2] = c, totals[3] = d;
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        const uint32_t factor = (uint32_t)sharpness;
        uint32_t best = (uint32_t)totals[lane] * factor + (1u << SCORE_SHIFT >> 1), total = 0;
        int32_t *at = scores + lane;
        OPAQUE(best);
        UNROLL(8)
        for (int pair = 0; pair < TOKEN_COUNT / 2; ++pair, at += 8) {
            const uint32_t both = weight(at[0], factor, best) | weight(at[4], factor, best) << 16;
            __asm__ volatile("usada8 %0, %1, %2, %0" : "+r"(total) : "r"(both), "r"(0));
            *at = (int32_t)both;
        }
        if (TOKEN_COUNT % 2) total += (uint32_t)(*at = (int32_t)weight(*at, factor, best));
        totals[lane] = (int32_t)total;
    }
}

#if TOKEN_PITCH < 128
#define LOAD_DOWN "ldr r9, [r12], #2 * " TEXT(TOKEN_PITCH) "\n"
#else
#define LOAD_DOWN "ldr.w r9, [r12]\n addw r12, r12, #2 * " TEXT(TOKEN_PITCH) "\n"
#endif

/* Here the pair is two tokens, so each tile is transposed as it is widened. */
NEVER_INLINE void weighted_sums(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    product_t product = plan(store, TOKEN_PAIRS, weights, 8, sums, sums + 4 * TOKEN_PITCH);
    product.gap = 4 - TOKEN_PAIRS * 2 * TOKEN_PITCH;
    PRODUCT(product,
            LOAD_DOWN "pkhbt r8, r9, r9, lsl #8\n pkhtb r9, r9, r9, asr #8\n"
                      "uxtb16 r8, r8\n uxtb16 r9, r9, ror #8\n" LOAD_LANES,
            24, "ldr r8, [sp, #20]\n add r12, r8\n" STORE_SUMS);
}

/* `weighted_sums` leaves its rows in the order 0 2 1 3, so neighbours already form the pairs. */
ALWAYS_INLINE void pack_contexts(const int32_t *restrict sums, const divisors_t *restrict by,
                                 int32_t *restrict vectors)
{
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        divisor_t divisor;
        load_divisor(&divisor, by, lane);
        const int32_t *from = sums + lane;
        int32_t *to = vectors + lane;
        UNROLL(1)
        for (int c = 0; c < TOKEN_PITCH; c += 4, from += 16, to += 8) {
            OPAQUE(from);
            OPAQUE(to);
            to[0] = weighted_mean(from[0], &divisor) | weighted_mean(from[4], &divisor) << 16;
            to[4] = weighted_mean(from[8], &divisor) | weighted_mean(from[12], &divisor) << 16;
        }
    }
}

ALWAYS_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                 int32_t *vectors, int32_t *sums)
{
    multiply(weights, rows, depth, vectors, sums);
}
