/* ---- Attention: shared by every kernel path ----------------------------------------------------
 *
 * Four tokens at a time go through every head. "Wide" vectors hold 12 bits. A path defines these:
 *
 *   store_token, load_token
 *   pack_queries   scale sums to wide vectors, for the models whose queries need more than 8 bits
 *   score          every token times four queries; may destroy the queries
 *   softmax        scores to weights of 0..255, in place, with each lane's total
 *   weighted_sums  the tokens, taken as 0..255, summed under those weights
 *   pack_contexts  those sums to weighted means of 0..4095, as wide vectors
 *   multiply_wide  weights times such vectors, which it may destroy
 *   add_tokens     scale those sums and add each lane's token, in place, noting their spread
 *   centre_lanes   offset and shorten them, in place, and sum their squares
 *   pool_tokens    add them to per-channel sums, each lane times its factor
 */

/* The constants of one attention layer. A model's layers all have the same shape. */
typedef struct {
    const uint8_t *query_weights, *output_weights;
    const int32_t *query_scales, *sharpness;
    const int32_t *output_scales;    /* a multiplier, a bias and the token's multiplier per channel */
    const int32_t *gate_multipliers; /* for each head, if there is a gate */
    const int32_t *map_scales;       /* if the tokens leave as a map, and not as their sum */
    int32_t output_shift, epsilon;
} layer_t;

{% for source in paths %}
#if ON_{{ source.path.name | upper }}
{{ table("layer_t", "layers", source.tables["layers"]) }}
#endif
{% endfor %}

/* How one lane's weighted sums become means. */
typedef struct {
    int32_t total[4], drop[4], reciprocal[4];
} divisors_t;

/* Each lane's values before they are normalized. */
typedef struct {
    int32_t total[4], low[4], high[4];
} spread_t;

ALWAYS_INLINE int32_t wide_query(int32_t sum, const int32_t *scales)
{
    const int32_t query = (sum * scales[0] + scales[1]) >> WIDE_QUERY_SHIFT;
    return smaller(larger(query, -2048), 2047);
}

#if !ON_HELIUM

/* ---- Attention: as the portable and DSP paths both take it ------------------------------------ */

/* One lane's share of `divisors_t`, held in registers. It goes by address, since GCC at -O0 would
 * copy it with memcpy. */
typedef struct {
    uint32_t drop, reciprocal, half;
} divisor_t;

ALWAYS_INLINE void load_divisor(divisor_t *one, const divisors_t *by, int lane)
{
    one->drop = (uint32_t)by->drop[lane], one->reciprocal = (uint32_t)by->reciprocal[lane];
    one->half = 1u << 18;
    OPAQUE(one->half);
}

ALWAYS_INLINE int32_t weighted_mean(int32_t sum, const divisor_t *by)
{
    return (int32_t)((((uint32_t)sum >> by->drop) * by->reciprocal + by->half) >> 19);
}

ALWAYS_INLINE void add_tokens(const layer_t *layer, int32_t *restrict sums,
                              const int8_t *restrict tokens, spread_t *of)
{
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        const int8_t *token = tokens + lane * TOKEN_PITCH;
        const int32_t *scale = layer->output_scales, shift = layer->output_shift;
        int32_t total = 0, low = INT32_MAX, high = INT32_MIN;
        int32_t *at = sums + lane;
        UNROLL(1)
        for (const int8_t *stop = token + TOKEN_CHANNELS; token != stop; at += 4, scale += 3) {
            const int32_t sum = (*at >> shift) * scale[0] + scale[1];
            const int32_t value = *at = (sum + *token++ * scale[2]) >> RESIDUAL_SHIFT;
            OPAQUE(scale);
            total += value, low = smaller(low, value), high = larger(high, value);
        }
        of->total[lane] = total, of->low[lane] = low, of->high[lane] = high;
    }
}

ALWAYS_INLINE void centre_lanes(int32_t *restrict values, const int32_t *offsets, const int32_t *drops,
                          uint32_t *squares)
{
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        const int32_t offset = offsets[lane], drop = drops[lane];
        int32_t *at = values + lane;
        uint32_t total = 0;
        UNROLL(4)
        for (int c = 0; c < TOKEN_CHANNELS; ++c) {
            const int32_t centred = at[4 * c] = (at[4 * c] + offset) >> drop;
            total += (uint32_t)(centred * centred);
        }
        squares[lane] = total;
    }
}

ALWAYS_INLINE void pool_tokens(const int32_t *restrict values, const int32_t *factors,
                               int32_t *restrict pooled)
{
    const int32_t a = factors[0], b = factors[1], c = factors[2], d = factors[3];
    for (const int32_t *stop = pooled + TOKEN_CHANNELS; pooled != stop; values += 4) {
        *pooled++ += (values[0] * a >> 15) + (values[1] * b >> 15) + (values[2] * c >> 15) +
                     (values[3] * d >> 15);
    }
}

#endif

#if ON_PORTABLE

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

#elif ON_DSP

/* ---- Attention: DSP path -----------------------------------------------------------------------
 *
 * Tokens: [token / 2][pair of channels][2][token % 2], plus 128. One copy serves both products.
 *         For speed they are halves, twice over: as a matrix, and as its transpose.
 */

#define WIDE_WORDS(depth) (2 * (depth))

#define TOKEN_PAIRS ((TOKEN_COUNT + 1) / 2)

typedef int16_t __attribute__((may_alias)) half_t;

/* A product whose depth is a constant. It enters its loop without a jump, or needs no loop. */
#define FIXED_PRODUCT(product, pairs, FETCH, WIDEN, skip) \
    WITH_ALL_REGISTERS(product, \
        "ldm r0, {r0-r7}\n mov r12, r0\n push {r1-r7}\n" \
        "1: ldr lr, [sp, #4]\n" NO_BIASES FIRST_STEP(START, FETCH, WIDEN, skip) \
        ".rept (" TEXT(pairs) " - 1) & 15\n" NEXT_STEP(FETCH, WIDEN, skip) ".endr\n" \
        ".if " TEXT(pairs) " > 16\n 2: .rept 16\n" NEXT_STEP(FETCH, WIDEN, skip) ".endr\n" \
        "ldr r10, [sp, #8]\n cmp lr, r10\n bne 2b\n .endif\n" LAST_STEP STORE_SUMS \
        "bne 1b\n add sp, #28\n")

#if TOKEN_HALVES

#define TRANSPOSED (2 * TOKEN_SLOTS * TOKEN_PITCH)

ALWAYS_INLINE void store_token(uint8_t *store, uint32_t token, const int8_t *from)
{
    word_t *row = (word_t *)(void *)store + token / 2 * TOKEN_PITCH + token % 2;
    half_t *column = (half_t *)(void *)(store + TRANSPOSED) + token / 2 * 4 + token % 2;
    for (int c = 0; c < TOKEN_PITCH; c += 4, row += 4, column += 8 * TOKEN_PAIRS) {
        const uint32_t bytes = word_at(from + c) ^ 0x80808080;
        const uint32_t even = row[0] = bytes & 0x00FF00FF, odd = row[2] = bytes >> 8 & 0x00FF00FF;
        column[0] = (int16_t)even, column[2] = (int16_t)(even >> 16);
        column[4 * TOKEN_PAIRS] = (int16_t)odd, column[4 * TOKEN_PAIRS + 2] = (int16_t)(odd >> 16);
    }
}

ALWAYS_INLINE void load_token(const uint8_t *store, uint32_t token, int8_t *to)
{
    const word_t *row = (const word_t *)(const void *)store + token / 2 * TOKEN_PITCH + token % 2;
    for (int i = 0; i < TOKEN_PITCH / 4; ++i, row += 4) {
        ((word_t *)(void *)to)[i] = (row[0] | row[2] << 8) ^ 0x80808080;
    }
}

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    const product_t product =
        plan(store, TOKEN_PITCH / 2, queries, 4, scores, scores + 8 * TOKEN_PAIRS);
    FIXED_PRODUCT(product, TOKEN_PITCH / 2, FETCH_HALVES, WIDEN_HALVES, 16);
}

NEVER_INLINE void weighted_sums(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    const product_t product =
        plan(store + TRANSPOSED, TOKEN_PAIRS, weights, 8, sums, sums + 4 * TOKEN_PITCH);
    FIXED_PRODUCT(product, TOKEN_PAIRS, FETCH_HALVES, WIDEN_HALVES, 32);
}

NEVER_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                int32_t *vectors, int32_t *sums)
{
    const product_t product = plan(weights, depth >> 1, vectors, 4, sums, sums + 4 * rows);
    PRODUCT(product, FETCH_HALVES, WIDEN_HALVES, 16, STORE_SUMS);
}

#else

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

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    const product_t product =
        plan(store, TOKEN_PITCH / 2, queries, 4, scores, scores + 8 * TOKEN_PAIRS);
#define WIDEN_TOKENS "uxtb16 r8, r9\n uxtb16 r9, r9, ror #8\n"
#if TOKEN_PITCH <= 32
    FIXED_PRODUCT(product, TOKEN_PITCH / 2, FETCH_BYTES, WIDEN_TOKENS, 16);
#else /* in less flash */
    PRODUCT(product, FETCH_BYTES, WIDEN_TOKENS, 16, STORE_SUMS);
#endif
}

#if TOKEN_PITCH < 128 || OMNIFLEX_DUAL_ISSUE
#define FETCH_DOWN LOAD_LAST(r9, "2 * " TEXT(TOKEN_PITCH))
#else
#define FETCH_DOWN "ldr.w r9, [r12]\n addw r12, r12, #2 * " TEXT(TOKEN_PITCH) "\n"
#endif

/* Here the pair is two tokens, so each tile is transposed as it is widened. */
NEVER_INLINE void weighted_sums(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    product_t product = plan(store, TOKEN_PAIRS, weights, 8, sums, sums + 4 * TOKEN_PITCH);
    product.gap = 4 - TOKEN_PAIRS * 2 * TOKEN_PITCH;
    PRODUCT(product, FETCH_DOWN,
            "pkhbt r8, r9, r9, lsl #8\n pkhtb r9, r9, r9, asr #8\n"
            "uxtb16 r9, r9, ror #8\n uxtb16 r8, r8\n",
            32, "ldr r8, [sp, #20]\n add r12, r8\n" STORE_SUMS);
}

ALWAYS_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                 int32_t *vectors, int32_t *sums)
{
    multiply(weights, rows, depth, vectors, sums);
}

#endif

ALWAYS_INLINE void pack_queries(const int32_t *sums, const int32_t *scales, int32_t *vectors)
{
    UNROLL(1)
    for (int c = 0; c < TOKEN_PITCH; ++c, sums += 4, scales += 2) {
        half_t *to = (half_t *)vectors + c / 4 * 16 + c % 2 * 8 + c / 2 % 2;
        for (int lane = 0; lane < 4; ++lane) to[2 * lane] = (int16_t)wide_query(sums[lane], scales);
    }
}

ALWAYS_INLINE uint32_t weight(int32_t score, uint32_t sharpness, uint32_t best)
{
    const uint32_t gap = best - (uint32_t)score * sharpness;
    return exp_table[ARM1("usat %0, #8, %1, asr #" TEXT(SCORE_SHIFT), gap)];
}

/* The weights of the four tokens from `at` on, as two pairs. Loads go together, in fewer cycles. */
#define GAP(word) "mls " word ", " word ", %[factor], %[best]\n"
#define INDEX(word) "usat " word ", #8, " word ", asr #" TEXT(SCORE_SHIFT) "\n"
#define WEIGHT(word) "ldrb " word ", [%[table], " word "]\n"
#define EACH(DO) DO("%[a]") DO("%[b]") DO("%[c]") DO("%[d]")

ALWAYS_INLINE int32_t *four_weights(int32_t *at, uint32_t factor, uint32_t best, uint32_t *total)
{
    uint32_t a, b, c, d;
    __asm__ volatile("ldr %[a], [%[at]]\n ldr %[b], [%[at], #16]\n"
                     "ldr %[c], [%[at], #32]\n ldr %[d], [%[at], #48]\n"
                     EACH(GAP) EACH(INDEX) EACH(WEIGHT)
                     "orr %[a], %[a], %[b], lsl #16\n orr %[c], %[c], %[d], lsl #16\n"
                     "usada8 %[total], %[a], %[zero], %[total]\n str %[c], [%[at], #32]\n"
                     "usada8 %[total], %[c], %[zero], %[total]\n str %[a], [%[at]], #64\n"
                     : [at] "+&r"(at), [total] "+&r"(*total), [a] "=&r"(a), [b] "=&r"(b),
                       [c] "=&r"(c), [d] "=&r"(d)
                     : [factor] "r"(factor), [best] "r"(best), [table] "r"(exp_table), [zero] "r"(0)
                     : "memory");
    return at;
}

#undef GAP
#undef INDEX
#undef WEIGHT
#undef EACH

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
        UNROLL(4)
        for (int i = 0; i < TOKEN_COUNT / 4; ++i) at = four_weights(at, factor, best, &total);
        if (TOKEN_COUNT % 4 >= 2) {
            const uint32_t first = weight(at[0], factor, best), second = weight(at[4], factor, best);
            *at = (int32_t)(first | second << 16), total += first + second, at += 8;
        }
        if (TOKEN_COUNT % 2) total += (uint32_t)(*at = (int32_t)weight(*at, factor, best));
        totals[lane] = (int32_t)total;
    }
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

#else

/* ---- Attention: Helium path --------------------------------------------------------------------
 *
 * Wide vectors:  int16 [block][lane][8], and the matrices that they meet have blocks of 8 too.
 * Tokens:        twice over, as a matrix and as its transpose plus 128. Gathering columns from one
 *                copy would take no more instructions, but several times the cycles.
 */

#define WIDE_WORDS(depth) (2 * (depth))
#define TOKEN_BLOCK (WIDE_QUERIES ? 8 : 16)
#define TRANSPOSED (TOKEN_SLOTS * TOKEN_PITCH)

ALWAYS_INLINE void copy_block(int8_t *to, const int8_t *from)
{
    if (WIDE_QUERIES) vstrbq_s16(to, vldrbq_s16(from));
    else vstrbq_s8(to, vldrbq_s8(from));
}

ALWAYS_INLINE uint32_t token_offset(uint32_t token)
{
    return token / 2 * 2 * TOKEN_PITCH + token % 2 * TOKEN_BLOCK;
}

ALWAYS_INLINE void store_token(uint8_t *store, uint32_t token, const int8_t *from)
{
    static const uint32_t offsets[4] CONSTANT = {0, 16, 2 * TOKEN_SLOTS, 2 * TOKEN_SLOTS + 16};
    const uint32x4_t down = vldrwq_u32(offsets);
    int8_t *row = (int8_t *)store + token_offset(token);
    uint8_t *column = store + TRANSPOSED + token / 16 * 32 + token % 16;
    for (int c = 0; c < TOKEN_PITCH; c += TOKEN_BLOCK) copy_block(row + 2 * c, from + c);
    for (int c = 0; c < TOKEN_PITCH; c += 4, column += 4 * TOKEN_SLOTS) {
        const int32x4_t bytes = vaddq_n_s32(vldrbq_s32(from + c), 128);
        __asm__ volatile("vstrb.32 %q2, [%0, %q1]"
                         : : "r"(column), "w"(down), "w"(bytes) : "memory");
    }
}

ALWAYS_INLINE void load_token(const uint8_t *store, uint32_t token, int8_t *to)
{
    const int8_t *row = (const int8_t *)store + token_offset(token);
    for (int c = 0; c < TOKEN_PITCH; c += TOKEN_BLOCK) copy_block(to + c, row + 2 * c);
}

NEVER_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                int32_t *vectors, int32_t *sums)
{
    PRODUCT("s16", "vldrb.s16", 8, weights, rows, depth / 8, vectors, sums);
}

ALWAYS_INLINE int32x4_t wide_queries(const int32_t *sums, const int32_t *scales)
{
    const int32x4_t queries = vmlaq_n_s32(vdupq_n_s32(scales[1]), vldrwq_s32(sums), scales[0]);
    return vshrq_n_s32(vqshlq_n_s32(queries, 20 - WIDE_QUERY_SHIFT), 20);
}

ALWAYS_INLINE void pack_queries(const int32_t *sums, const int32_t *scales, int32_t *vectors)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), 16);
    for (int pair = 0; pair < TOKEN_PITCH / 2; ++pair, sums += 8, scales += 4) {
        const int32x4_t both =
            vsliq_n_s32(wide_queries(sums, scales), wide_queries(sums + 4, scales + 2), 16);
        scatter(vectors + pair / 4 * 16 + pair % 4, lanes, vreinterpretq_u32_s32(both));
    }
}

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    if (WIDE_QUERIES) multiply_wide(store, (TOKEN_COUNT + 1) & ~1, TOKEN_PITCH, queries, scores);
    else multiply(store, (TOKEN_COUNT + 1) & ~1, TOKEN_PITCH, queries, scores);
}

ALWAYS_INLINE uint32x4_t gap(const int32_t *scores, int32x4_t best, int32_t sharpness)
{
    return vreinterpretq_u32_s32(vmulq_n_s32(vsubq_s32(best, vldrwq_s32(scores)), sharpness));
}

/* The weights are a quarter the size of the scores, and so never overtake them. */
ALWAYS_INLINE void softmax(int32_t *scores, int32_t sharpness, int32_t *totals)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), 16);
    uint8_t *weights = (uint8_t *)scores;
    int32x4_t best = vldrwq_s32(scores);
    uint16x8_t even = vdupq_n_u16(0), odd = even;
    uint8x16_t index = vdupq_n_u8(0);
    uint32_t a = 0, b = 0, c = 0, d = 0;
    UNROLL(8)
    for (int i = 0; i < TOKEN_COUNT; ++i) best = vmaxq_s32(best, vldrwq_s32(scores + 4 * i));
    for (uint8_t *block = weights; block != weights + 4 * TOKEN_SLOTS; block += 64) {
        UNROLL(4)
        for (int i = 0; i < 16; i += 4, scores += 16) {
            even = vqrshrnbq_n_u32(even, gap(scores, best, sharpness), SCORE_SHIFT);
            odd = vqrshrnbq_n_u32(odd, gap(scores + 4, best, sharpness), SCORE_SHIFT);
            even = vqrshrntq_n_u32(even, gap(scores + 8, best, sharpness), SCORE_SHIFT);
            odd = vqrshrntq_n_u32(odd, gap(scores + 12, best, sharpness), SCORE_SHIFT);
            index = vqmovntq_u16(vqmovnbq_u16(index, even), odd);
            index = vldrbq_gather_offset_u8(exp_table, index);
            scatter(block + i, lanes, vreinterpretq_u32_u8(index));
        }
    }
    for (int i = TOKEN_COUNT; i < TOKEN_SLOTS; ++i) {
        for (int lane = 0; lane < 4; ++lane) weights[i / 16 * 64 + lane * 16 + i % 16] = 0;
    }
    for (const uint8_t *block = weights; block != weights + 4 * TOKEN_SLOTS; block += 64) {
        a = vaddvaq_u8(a, vldrbq_u8(block)), b = vaddvaq_u8(b, vldrbq_u8(block + 16));
        c = vaddvaq_u8(c, vldrbq_u8(block + 32)), d = vaddvaq_u8(d, vldrbq_u8(block + 48));
    }
    totals[0] = (int32_t)a, totals[1] = (int32_t)b, totals[2] = (int32_t)c, totals[3] = (int32_t)d;
}

NEVER_INLINE void weighted_sums(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    PRODUCT("u8", "vldrb.u8", 16, store + TRANSPOSED, TOKEN_PITCH, TOKEN_SLOTS / 16, weights, sums);
}

ALWAYS_INLINE uint32x4_t means(const int32_t *sums, int32x4_t shift, int32x4_t reciprocal)
{
    const int32x4_t product = vmulq_s32(vshlq_s32(vldrwq_s32(sums), shift), reciprocal);
    return vrshrq_n_u32(vreinterpretq_u32_s32(product), 19);
}

ALWAYS_INLINE void pack_contexts(const int32_t *sums, const divisors_t *by, int32_t *vectors)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), 16);
    const int32x4_t shift = vnegq_s32(vldrwq_s32(by->drop));
    const int32x4_t reciprocal = vldrwq_s32(by->reciprocal);
    for (int c = 0; c < TOKEN_PITCH; c += 8, vectors += 16) {
        UNROLL(4)
        for (int pair = 0; pair < 4; ++pair, sums += 8) {
            const uint32x4_t both = vsliq_n_u32(means(sums, shift, reciprocal),
                                                means(sums + 4, shift, reciprocal), 16);
            scatter(vectors + pair, lanes, both);
        }
    }
}

ALWAYS_INLINE void add_tokens(const layer_t *layer, int32_t *sums, const int8_t *tokens, spread_t *of)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), TOKEN_PITCH);
    const int32_t *scale = layer->output_scales, shift = layer->output_shift;
    int32x4_t total = vdupq_n_s32(0), low = vdupq_n_s32(INT32_MAX), high = vdupq_n_s32(INT32_MIN);
    for (int c = 0; c < TOKEN_CHANNELS; ++c, sums += 4, scale += 3) {
        int32x4_t value = vshlq_r_s32(vldrwq_s32(sums), -shift);
        value = vmlaq_n_s32(vdupq_n_s32(scale[1]), value, scale[0]);
        value = vmlaq_n_s32(value, vldrbq_gather_offset_s32(tokens + c, lanes), scale[2]);
        value = vshrq_n_s32(value, RESIDUAL_SHIFT);
        vstrwq_s32(sums, value);
        total = vaddq_s32(total, value), low = vminq_s32(low, value), high = vmaxq_s32(high, value);
    }
    vstrwq_s32(of->total, total), vstrwq_s32(of->low, low), vstrwq_s32(of->high, high);
}

ALWAYS_INLINE void centre_lanes(int32_t *values, const int32_t *offsets, const int32_t *drops,
                          uint32_t *squares)
{
    const int32x4_t offset = vldrwq_s32(offsets), shift = vnegq_s32(vldrwq_s32(drops));
    int32x4_t total = vdupq_n_s32(0);
    for (int c = 0; c < TOKEN_CHANNELS; ++c, values += 4) {
        const int32x4_t centred = vshlq_s32(vaddq_s32(vldrwq_s32(values), offset), shift);
        vstrwq_s32(values, centred);
        total = vaddq_s32(total, vmulq_s32(centred, centred));
    }
    vstrwq_u32(squares, vreinterpretq_u32_s32(total));
}

ALWAYS_INLINE void pool_tokens(const int32_t *values, const int32_t *factors, int32_t *pooled)
{
    const int32x4_t factor = vldrwq_s32(factors);
    for (int c = 0; c < TOKEN_CHANNELS; ++c, values += 4) {
        pooled[c] = vaddvaq_s32(pooled[c], vshrq_n_s32(vmulq_s32(vldrwq_s32(values), factor), 15));
    }
}

#endif

/* ---- Attention: its stages ---------------------------------------------------------------------
 *
 * The map is stored as tokens, row by row. Then each four tokens pass through every head. They leave
 * only their share of per-channel sums, unless another layer is to read them as a map.
 */

#define LAYER_OF(index) (&layers[ATTENTION_STEPS == 1 ? 0 : (index) - ATTENTION_FIRST])

typedef struct {
    int32_t sums[4 * TOKEN_PITCH];
    int32_t scores[4 * TOKEN_SLOTS];
    /* A head's inputs and queries pass through its slot before its context fills it. */
    int32_t contexts[HEAD_COUNT * WIDE_WORDS(TOKEN_PITCH)];
    int8_t tokens[4 * TOKEN_PITCH];
    int8_t queries[4 * TOKEN_PITCH];
} attention_t;

typedef char export_planned_for_this_size[sizeof(attention_t) == ATTENTION_BYTES ? 1 : -1];

NEVER_INLINE void stage_stem_tokens(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(TOKENS, index);
    const int32_t columns = step->input.columns;
    const int8_t *row = row_at(work, &step->input, y);
    OMNIFLEX_STAGE(STAGE_STEM);
    for (int32_t x = 0; x < columns; ++x) {
        store_token((uint8_t *)work + step->output.offset, (uint32_t)(y * columns + x),
                    row + x * TOKEN_PITCH);
    }
}

NEVER_INLINE void pack_tokens(int32_t *vectors, const int8_t *from)
{
    pack(vectors, from, from + TOKEN_PITCH, from + 2 * TOKEN_PITCH, from + 3 * TOKEN_PITCH,
         TOKEN_PITCH);
}

NEVER_INLINE void stage_queries(attention_t *work, int index, const uint8_t *store, int32_t first,
                                int head, int32_t *vectors)
{
    const uint8_t *weights = LAYER_OF(index)->query_weights + head * QUERY_BYTES;
    OMNIFLEX_STAGE(STAGE_QUERIES);
    for (int lane = 0; head == 0 && lane < 4; ++lane) {
        const int32_t token = smaller(first + lane, TOKEN_COUNT - 1);
        load_token(store, (uint32_t)token, work->tokens + lane * TOKEN_PITCH);
    }
    pack_tokens(vectors, work->tokens);
#if FUSED_QUERIES
    multiply_fused(weights, TOKEN_PITCH, TOKEN_PITCH, vectors, work->queries, 0);
#else
    const int32_t *scales = LAYER_OF(index)->query_scales + head * 2 * TOKEN_PITCH;
    prepare(vectors, TOKEN_PITCH);
    multiply(weights, TOKEN_PITCH, TOKEN_PITCH, vectors, work->sums);
    if (WIDE_QUERIES) pack_queries(work->sums, scales, vectors);
    else requantize(work->sums, scales, TOKEN_PITCH, NULL, work->queries, TOKEN_PITCH, 0, 0);
#endif
    if (!WIDE_QUERIES) pack_tokens(vectors, work->queries);
}

NEVER_INLINE void stage_scores(attention_t *work, const uint8_t *store, int32_t *queries)
{
    OMNIFLEX_STAGE(STAGE_SCORES);
    score(store, queries, work->scores);
}

/* Add one head's channel of the gate to all four lanes' scores. */
NEVER_INLINE void stage_scores_gate(int32_t *scores, const int8_t *gate, int32_t multiplier)
{
    OMNIFLEX_STAGE(STAGE_SCORES);
    UNROLL(1)
    for (int token = 0; token < TOKEN_COUNT; ++token, scores += 4, gate += PADDED(HEAD_COUNT)) {
        const int32_t bias = *gate * multiplier >> GATE_SHIFT;
        scores[0] += bias, scores[1] += bias, scores[2] += bias, scores[3] += bias;
    }
}

NEVER_INLINE void stage_softmax(attention_t *work, int32_t sharpness, divisors_t *by)
{
    OMNIFLEX_STAGE(STAGE_SOFTMAX);
    softmax(work->scores, sharpness, by->total);
    for (int lane = 0; lane < 4; ++lane) {
        const uint32_t total = (uint32_t)by->total[lane];
        by->drop[lane] = excess_bits(total, 12);
        by->reciprocal[lane] = (int32_t)divide(1u << 31, total << 8 >> by->drop[lane]);
    }
}

NEVER_INLINE void stage_context(attention_t *work, const uint8_t *store, const divisors_t *by,
                                int32_t *vectors)
{
    OMNIFLEX_STAGE(STAGE_CONTEXT);
    weighted_sums(store, work->scores, work->sums);
    pack_contexts(work->sums, by, vectors);
}

NEVER_INLINE void stage_output(attention_t *work, int index)
{
    OMNIFLEX_STAGE(STAGE_OUTPUT);
    multiply_wide(LAYER_OF(index)->output_weights, TOKEN_PITCH, HEAD_COUNT * TOKEN_PITCH,
                  work->contexts, work->sums);
}

/* Four tokens as int8. The map has room for whole groups of four. */
ALWAYS_INLINE void write_tokens(const int32_t *values, const int32_t *factors, const int32_t *scales,
                                int8_t *to)
{
    UNROLL(1)
    for (int c = 0; c < TOKEN_CHANNELS; ++c, values += 4, scales += 2, ++to) {
        const int32_t multiplier = scales[0], bias = scales[1];
        for (int lane = 0; lane < 4; ++lane) {
            const int32_t normalized = values[lane] * factors[lane] >> 15;
            to[lane * TOKEN_PITCH] = activation(normalized, multiplier, bias, 0, 0);
        }
    }
}

/* Add each lane's token to its attention, normalize that, and put it out. */
NEVER_INLINE void stage_norm(attention_t *work, int index, int32_t first, int32_t *output)
{
    const layer_t *layer = LAYER_OF(index);
    const int32_t lanes = TOKEN_COUNT - first;
    spread_t spread;
    int32_t offsets[4], drops[4], factors[4];
    uint32_t squares[4];
    OMNIFLEX_STAGE(STAGE_NORM);
    add_tokens(layer, work->sums, work->tokens, &spread);
    /* Epsilon joins the vector as one more element, and all are cut to 11 bits and a sign. */
    for (int lane = 0; lane < 4; ++lane) {
        const int32_t total = spread.total[lane];
        const int32_t size = (int32_t)divide((uint32_t)larger(total, -total), TOKEN_CHANNELS);
        const int32_t mean = total < 0 ? -size : size;
        const int32_t reach = larger(spread.high[lane] - mean, mean - spread.low[lane]);
        drops[lane] = excess_bits((uint32_t)larger(reach, layer->epsilon), 11);
        offsets[lane] = (1 << drops[lane] >> 1) - mean;
    }
    centre_lanes(work->sums, offsets, drops, squares);
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        const uint32_t epsilon = (uint32_t)layer->epsilon >> drops[lane];
        const uint32_t length = square_root(squares[lane] + epsilon * epsilon);
        factors[lane] = lane < lanes ? (int32_t)divide(1u << (NORM_BITS + 15), length) : 0;
    }
    if (HAS_TOKEN_MAPS && layer->map_scales) {
        write_tokens(work->sums, factors, layer->map_scales, (int8_t *)output + first * TOKEN_PITCH);
    } else {
        pool_tokens(work->sums, factors, output);
    }
}

ALWAYS_INLINE void attend(int8_t *workspace, int index)
{
    const step_t *step = STEP_OF(ATTENTION, index);
    const layer_t *layer = LAYER_OF(index);
    attention_t *work = (attention_t *)(void *)(workspace + step->scratch);
    const uint8_t *store = (const uint8_t *)workspace + step->input.offset;
    const int8_t *gate = workspace + step->other.offset;
    const int pooled = !(HAS_TOKEN_MAPS && layer->map_scales);
    int32_t *output = words_at(workspace, step->output.offset);
    if (pooled) clear(output, TOKEN_CHANNELS);
    for (int32_t first = 0; first < TOKEN_COUNT; first += 4) {
        UNROLL(1)
        for (int head = 0; head < HEAD_COUNT; ++head) {
            int32_t *vectors = work->contexts + head * WIDE_WORDS(TOKEN_PITCH);
            divisors_t by;
            stage_queries(work, index, store, first, head, vectors);
            stage_scores(work, store, vectors);
            if (HAS_GATES && layer->gate_multipliers) {
                stage_scores_gate(work->scores, gate + head, layer->gate_multipliers[head]);
            }
            stage_softmax(work, layer->sharpness[head], &by);
            stage_context(work, store, &by, vectors);
        }
        stage_output(work, index);
        stage_norm(work, index, first, output);
    }
    if (!pooled) return;
    UNROLL(1)
    for (int c = 0; c < TOKEN_CHANNELS; ++c) output[c] >>= TOKEN_BITS;
}
