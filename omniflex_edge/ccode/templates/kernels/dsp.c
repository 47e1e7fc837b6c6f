/* ---- DSP path: Cortex-M4, M7 and M33 -----------------------------------------------------------
 *
 * SMLAD multiplies two pairs of 16-bit numbers, and SXTB16 widens bytes 0 and 2 of a word into such
 * a pair. So depth is taken in the order 0 2 1 3, and a word of a matrix is a tile of two rows by
 * one pair.
 *
 * Vectors:  int16 [pair][lane][2].
 * Weights:  [row / 2][pair][2][row % 2]. Where BLENDED, two such bytes are the int16
 *           256 * odd row + even row. That needs no widening, and the odd row's sum, which fits 24
 *           bits at those depths, is what remains when the even row's is taken away.
 * Tokens:   [token / 2][pair of channels][2][token % 2], plus 128. One copy serves both products.
 */

#define VECTOR_WORDS(depth) (2 * (depth))
#define WIDE_WORDS(depth) (2 * (depth))
#define BLENDED(depth) ((depth) > 16 && (depth) <= 512)

typedef uint32_t __attribute__((may_alias)) word_t;

/* One instruction or two that not every compiler has an intrinsic for. */
#define ARM1(text, a) \
    __extension__({ uint32_t out_; __asm__(text : "=r"(out_) : "r"(a)); out_; })
#define ARM2(text, a, b) \
    __extension__({ uint32_t out_; __asm__(text : "=&r"(out_) : "r"(a), "r"(b) : "cc"); out_; })

/* The product keeps 2 rows by 4 lanes in r0-r7, and needs all fourteen registers to do so, which
 * no compiler will give it. `WIDEN` loads a tile through r12 and leaves its rows in r8 and r9. */
typedef struct {
    const uint8_t *matrix;
    uint32_t entry; /* steps in the first pass through the unrolled loop; then, their address */
    const int32_t *vectors, *vectors_end;
    int32_t *sums, *sums_end;
    int32_t rewind; /* from the end of one pair of rows to the start of the next */
} product_t;

#define START(sum, row, lane) "smuad " #sum ", " #row ", " #lane "\n"
#define ADD(sum, row, lane) "smlad " #sum ", " #row ", " #lane ", " #sum "\n"
#define STEP(DO, WIDEN, skip) \
    WIDEN "ldrd r10, r11, [lr], #8\n" \
    DO(r0, r8, r10) DO(r1, r8, r11) DO(r4, r9, r10) DO(r5, r9, r11) \
    "ldrd r10, r11, [lr], #" #skip "\n" \
    DO(r2, r8, r10) DO(r3, r8, r11) DO(r6, r9, r10) DO(r7, r9, r11)
#define PRODUCT(product, WIDEN, skip, NEXT_ROWS) \
    do { \
        register const product_t *r0 __asm__("r0") = &(product); \
        __asm__ volatile( \
            "push {r4-r11}\n ldm r0, {r0-r6}\n mov r12, r0\n" \
            "adr.w r0, 2f\n adr.w r7, 3f\n subs r0, r7, r0\n lsrs r0, #4\n" /* bytes a step */ \
            "mls r1, r1, r0, r7\n orr r1, r1, #1\n push {r1-r6}\n" \
            "1: ldr lr, [sp, #4]\n" STEP(START, WIDEN, skip) "ldr pc, [sp]\n" \
            "2: .rept 16\n" STEP(ADD, WIDEN, skip) ".endr\n" \
            "3: ldr r8, [sp, #8]\n cmp lr, r8\n bne 2b\n" NEXT_ROWS \
            "ldrd r8, r9, [sp, #12]\n stm r8!, {r0-r7}\n str r8, [sp, #12]\n cmp r8, r9\n bne 1b\n" \
            "add sp, #24\n pop {r4-r11}\n" \
            : "+r"(r0) : : "r1", "r2", "r3", "r12", "lr", "cc", "memory"); \
    } while (0)

ALWAYS_INLINE product_t plan(const uint8_t *matrix, int32_t rows, int32_t steps,
                             const int32_t *vectors, int32_t step_words, int32_t *sums)
{
    const product_t product = {
        matrix, (uint32_t)(steps - 1) % 16, vectors, vectors + steps * step_words,
        sums,   sums + 4 * rows,            0,
    };
    return product;
}

ALWAYS_INLINE int32_t pairs_in(int32_t depth) { return (depth >> 2) * 2 + smaller(depth & 3, 2); }

NEVER_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                int32_t *vectors, int32_t *sums)
{
    const product_t product = plan(weights, rows, pairs_in(depth), vectors, 4, sums);
    PRODUCT(product, "ldr r9, [r12], #4\n sxtb16 r8, r9\n sxtb16 r9, r9, ror #8\n", 8, "");
}

#define UNBLEND(odd, even) "subs " #odd ", " #even "\n asrs " #odd ", #8\n"

NEVER_INLINE void multiply_blended(const uint8_t *weights, int32_t rows, int32_t depth,
                                   int32_t *vectors, int32_t *sums)
{
    const product_t product = plan(weights, rows, pairs_in(depth), vectors, 4, sums);
    PRODUCT(product, "ldr r9, [r12], #4\n sxtb16 r8, r9\n", 8,
            UNBLEND(r4, r0) UNBLEND(r5, r1) UNBLEND(r6, r2) UNBLEND(r7, r3));
}

ALWAYS_INLINE void multiply(const uint8_t *weights, int32_t rows, int32_t depth, int32_t *vectors,
                            int32_t *sums)
{
    if (BLENDED(depth)) multiply_blended(weights, rows, depth, vectors, sums);
    else multiply_wide(weights, rows, depth, vectors, sums);
}

ALWAYS_INLINE void put(int32_t *vectors, int lane, int32_t offset, const int8_t *from, int32_t count)
{
    const word_t *word = (const word_t *)(const void *)from;
    int32_t *to = vectors + 2 * offset + lane;
    UNROLL(4)
    for (int32_t i = 0; i < count >> 2; ++i, to += 8) {
        const uint32_t bytes = word[i];
        to[0] = (int32_t)ARM1("sxtb16 %0, %1", bytes);
        to[4] = (int32_t)ARM1("sxtb16 %0, %1, ror #8", bytes);
    }
}

#if LAYER_COUNT > 1
ALWAYS_INLINE void put_zeros(int32_t *vectors, int lane, int32_t offset, int32_t count)
{
    int32_t *to = vectors + 2 * offset + lane;
    for (; count > 0; count -= 4, to += 8) to[0] = to[4] = (int32_t)0xFF80FF80;
}
#endif

ALWAYS_INLINE int8_t to_int8(int32_t value)
{
    return (int8_t)ARM1("ssat %0, #8, %1, asr #" TEXT(AFFINE_SHIFT), value);
}

#if HAS_GRAPH

ALWAYS_INLINE uint32_t larger_bytes(uint32_t a, uint32_t b)
{
    return ARM2("ssub8 %0, %1, %2\n sel %0, %1, %2", a, b);
}

ALWAYS_INLINE uint32_t word_at(const int8_t *bytes) { return *(const word_t *)(const void *)bytes; }

/* Four channels' sums in 16 bits each, which is enough for 256 terms. */
typedef struct {
    uint32_t even, odd;
} tally_t;

ALWAYS_INLINE void count(tally_t *tally, uint32_t bytes)
{
    __asm__("sxtab16 %0, %0, %1" : "+r"(tally->even) : "r"(bytes));
    __asm__("sxtab16 %0, %0, %1, ror #8" : "+r"(tally->odd) : "r"(bytes));
}

ALWAYS_INLINE void flush(tally_t *tally, int32_t *sums)
{
    sums[0] += (int16_t)tally->even, sums[2] += (int32_t)tally->even >> 16;
    sums[1] += (int16_t)tally->odd, sums[3] += (int32_t)tally->odd >> 16;
    tally->even = tally->odd = 0;
}

ALWAYS_INLINE void pool_row(const int8_t *above, const int8_t *row, const int8_t *below,
                            int32_t *totals, int32_t *peaks)
{
    for (int c = 0; c < TOKEN_PITCH; c += 4) {
        tally_t total = {0, 0}, peak = {0, 0};
        uint32_t column = larger_bytes(word_at(above + c), word_at(below + c));
        uint32_t pair = column = larger_bytes(column, word_at(row + c));
        count(&total, word_at(row + c));
        for (int32_t x = 1, i = c + TOKEN_PITCH; x < MAP_COLUMNS; ++x, i += TOKEN_PITCH) {
            const uint32_t middle = word_at(row + i);
            const uint32_t next =
                larger_bytes(larger_bytes(word_at(above + i), word_at(below + i)), middle);
            count(&peak, larger_bytes(pair, next));
            if (MAP_COLUMNS > 256 && x == 256) flush(&total, totals + c), flush(&peak, peaks + c);
            count(&total, middle);
            pair = larger_bytes(column, next);
            column = next;
        }
        count(&peak, pair);
        flush(&total, totals + c), flush(&peak, peaks + c);
    }
}

#endif
#if HAS_ATTENTION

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

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    const product_t product = plan(store, 2 * TOKEN_PAIRS, TOKEN_PITCH / 2, queries, 4, scores);
    PRODUCT(product, "ldr r9, [r12], #4\n uxtb16 r8, r9\n uxtb16 r9, r9, ror #8\n", 8, "");
}

ALWAYS_INLINE uint32_t weight(int32_t score, uint32_t sharpness, uint32_t best)
{
    const uint32_t gap = best - (uint32_t)score * sharpness;
    return exp_table[ARM1("usat %0, #8, %1, asr #" TEXT(SCORE_SHIFT), gap)];
}

/* Two tokens' weights take the place of the first one's score. */
ALWAYS_INLINE void soften(int32_t *scores, int32_t sharpness, int32_t *totals)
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
NEVER_INLINE void mix(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    product_t product = plan(store, TOKEN_PITCH, TOKEN_PAIRS, weights, 8, sums);
    product.rewind = 4 - TOKEN_PAIRS * 2 * TOKEN_PITCH;
    PRODUCT(product,
            LOAD_DOWN "pkhbt r8, r9, r9, lsl #8\n pkhtb r9, r9, r9, asr #8\n"
                      "uxtb16 r8, r8\n uxtb16 r9, r9, ror #8\n",
            24, "ldr r8, [sp, #20]\n add r12, r8\n");
}

/* `mix` leaves its rows in the order 0 2 1 3, so neighbours already form the pairs. */
ALWAYS_INLINE void put_context(const int32_t *restrict sums, const divisors_t *restrict by,
                               int32_t *restrict vectors)
{
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        const divisor_t divisor = divisor_of(by, lane);
        const int32_t *from = sums + lane;
        int32_t *to = vectors + lane;
        UNROLL(1)
        for (int c = 0; c < TOKEN_PITCH; c += 4, from += 16, to += 8) {
            OPAQUE(from);
            OPAQUE(to);
            to[0] = weighted_mean(from[0], divisor) | weighted_mean(from[4], divisor) << 16;
            to[4] = weighted_mean(from[8], divisor) | weighted_mean(from[12], divisor) << 16;
        }
    }
}

#endif
