/* ---- DSP path: Cortex-M4, M7 and M33 -----------------------------------------------------------
 *
 * SMLAD multiplies two pairs of 16-bit numbers, and SXTB16 widens bytes 0 and 2 of a word into such
 * a pair. So depth is taken in the order 0 2 1 3, and a word of a matrix is a tile of two rows by
 * one pair.
 *
 * Vectors:    int16 [pair][lane][2].
 * Weights:    [row / 2][pair][2][row % 2].
 * Blended:    the same, but two such bytes are the int16 256 * odd row + even row. That needs no
 *             widening, and the odd row's sum, which export proves to fit 24 bits, is what remains
 *             when the even row's is taken away.
 * Fused:      blended, and each two rows end with their scales.
 * Sliding:    fused, for windows three wide at a stride of 1. Four of them span six columns, so the
 *             vectors are [window row][pair][column], and depth runs [window row][pair][tap].
 * Depthwise:  for each four channels, int16 [pair of taps][channel][2], then [channel] for an odd
 *             tap, then their multipliers. Their biases come last if short, and first if long.
 * Dense:      [row / 4][depth / 4][row % 4][4].
 */

#define VECTOR_WORDS(depth) (2 * (depth))

typedef uint32_t __attribute__((may_alias)) word_t;

/* One instruction or two that not every compiler has an intrinsic for. */
#define ARM1(text, a) \
    __extension__({ uint32_t out_; __asm__(text : "=r"(out_) : "r"(a)); out_; })
#define ARM2(text, a, b) \
    __extension__({ uint32_t out_; __asm__(text : "=&r"(out_) : "r"(a), "r"(b) : "cc"); out_; })
#define EVEN(bytes) ARM1("sxtb16 %0, %1", bytes)
#define ODD(bytes) ARM1("sxtb16 %0, %1, ror #8", bytes)
#define SMLAD(sum, a, b) __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b))

/* Assembly that needs all fourteen registers, which no compiler will give it. r0 is `arguments`. */
#define WITH_ALL_REGISTERS(arguments, text) \
    do { \
        register const void *r0 __asm__("r0") = &(arguments); \
        __asm__ volatile("push {r4-r11}\n" text "pop {r4-r11}\n" \
                         : "+r"(r0) : : "r1", "r2", "r3", "r12", "lr", "cc", "memory"); \
    } while (0)

ALWAYS_INLINE uint32_t word_at(const int8_t *bytes) { return *(const word_t *)(const void *)bytes; }

ALWAYS_INLINE void copy_pixels(int8_t *restrict to, const uint8_t *restrict from, int32_t count)
{
    int32_t i = 0;
#if defined(__ARM_FEATURE_UNALIGNED)
    typedef struct __attribute__((packed, may_alias)) {
        uint32_t word;
    } unaligned_t;
    UNROLL(8)
    for (; i < (count & ~3); i += 4) {
        const uint32_t pixels = ((const unaligned_t *)(const void *)(from + i))->word;
        ((unaligned_t *)(void *)(to + i))->word = pixels ^ 0x80808080;
    }
#endif
    for (; i < count; ++i) to[i] = (int8_t)(from[i] - 128);
}

/* Stores a word's odd bytes as a pair, and leaves its even ones in `even`. */
#define WIDEN(word, offset) \
    "sxtb16 %[even], " word "\n sxtb16 " word ", " word ", ror #8\n" \
    "str " word ", [%[to], #" #offset "]\n"

ALWAYS_INLINE int32_t *pack(int32_t *to, const int8_t *a, const int8_t *b, const int8_t *c,
                            const int8_t *d, int32_t count)
{
    const int32_t *stop = to + VECTOR_WORDS(count);
    uint32_t w, x, y, z, even;
    do {
        __asm__ volatile("ldr %[w], [%[a]], #4\n ldr %[x], [%[b]], #4\n"
                         "ldr %[y], [%[c]], #4\n ldr %[z], [%[d]], #4\n"
                         WIDEN("%[x]", 20) "str %[even], [%[to], #4]\n"
                         WIDEN("%[y]", 24) "str %[even], [%[to], #8]\n"
                         WIDEN("%[z]", 28) "str %[even], [%[to], #12]\n"
                         WIDEN("%[w]", 16) "str %[even], [%[to]], #32\n"
                         : [to] "+r"(to), [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d),
                           [w] "=r"(w), [x] "=r"(x), [y] "=r"(y), [z] "=r"(z), [even] "=r"(even)
                         : : "memory");
    } while (to != stop);
    return to;
}

ALWAYS_INLINE void prepare(int32_t *vectors, int32_t depth) { (void)vectors, (void)depth; }

/* The product keeps 2 rows by 4 lanes in r0-r7. r12 walks the matrix and lr the vectors. All of
 * `product_t` but its first word goes on the stack. */
typedef struct {
    const uint8_t *matrix;
    uint32_t entry; /* steps in the first pass through the unrolled loop; then, their address */
    const int32_t *vectors, *vectors_end;
    void *to, *to_end;
    int32_t gap; /* between lanes of the output, or rows of the matrix */
    int32_t zero_point;
} product_t;

#define START(sum, row, lane) "smuad " #sum ", " #row ", " #lane "\n"
#define ADD(sum, row, lane) "smlad " #sum ", " #row ", " #lane ", " #sum "\n"
/* `LOAD` leaves a tile's rows in r8 and r9, and two lanes in r10 and r11. */
#define STEP(DO, LOAD, skip) \
    LOAD DO(r0, r8, r10) DO(r1, r8, r11) DO(r4, r9, r10) DO(r5, r9, r11) \
    "ldrd r10, r11, [lr], #" #skip "\n" \
    DO(r2, r8, r10) DO(r3, r8, r11) DO(r6, r9, r10) DO(r7, r9, r11)
/* `FIRST` starts the sums, and `NEXT` adds to them. The loop holds `times` of the latter. */
#define UNROLLED_PRODUCT(product, FIRST, NEXT, times, FINISH_ROWS) \
    WITH_ALL_REGISTERS(product, \
        "ldm r0, {r0-r7}\n mov r12, r0\n" \
        "adr.w r0, 2f\n adr.w r8, 3f\n sub r0, r8, r0\n muls r1, r0\n" \
        "movs r0, #" #times "\n udiv r1, r1, r0\n sub r1, r8, r1\n adds r1, #1\n push {r1-r7}\n" \
        "1: ldr lr, [sp, #4]\n" FIRST "ldr pc, [sp]\n" \
        "2: .rept " #times "\n" NEXT ".endr\n" \
        "3: ldr r8, [sp, #8]\n cmp lr, r8\n bne 2b\n" FINISH_ROWS \
        "str r8, [sp, #12]\n cmp r8, r9\n bne 1b\n add sp, #28\n")
#define PRODUCT(product, LOAD, skip, FINISH_ROWS) \
    UNROLLED_PRODUCT(product, STEP(START, LOAD, skip), STEP(ADD, LOAD, skip), 16, FINISH_ROWS)
#define LOAD_LANES "ldrd r10, r11, [lr], #8\n"
#define STORE_SUMS "ldrd r8, r9, [sp, #12]\n stm r8!, {r0-r7}\n"

ALWAYS_INLINE product_t plan(const uint8_t *matrix, int32_t pairs, const int32_t *vectors,
                             int32_t pair_words, void *to, void *to_end)
{
    const product_t product = {
        matrix, (uint32_t)(pairs - 1) % 16, vectors, vectors + pairs * pair_words, to, to_end, 0, 0,
    };
    return product;
}

/* `depth` is even. */
NEVER_INLINE void multiply(const uint8_t *weights, int32_t rows, int32_t depth,
                           const int32_t *vectors, int32_t *sums)
{
    const product_t product = plan(weights, depth >> 1, vectors, 4, sums, sums + 4 * rows);
    PRODUCT(product, "ldr r9, [r12], #4\n sxtb16 r8, r9\n sxtb16 r9, r9, ror #8\n" LOAD_LANES, 8,
            STORE_SUMS);
}

#define UNBLEND(even, odd) "subs " #odd ", " #even "\n asrs " #odd ", #8\n"

NEVER_INLINE void multiply_blended(const uint8_t *weights, int32_t rows, int32_t depth,
                                   const int32_t *vectors, int32_t *sums)
{
    const product_t product = plan(weights, depth >> 1, vectors, 4, sums, sums + 4 * rows);
    PRODUCT(product, "ldr r9, [r12], #4\n sxtb16 r8, r9\n" LOAD_LANES, 8,
            UNBLEND(r0, r4) UNBLEND(r1, r5) UNBLEND(r2, r6) UNBLEND(r3, r7) STORE_SUMS);
}

/* With an even row's multiplier and bias in r8 and r9, and the odd row's in r10 and r11. */
#if LONG_MULTIPLIERS
#define LOAD_SCALES "ldm r12!, {r8-r11}\n ldr lr, [sp, #24]\n"
#define SCALE(even, odd) \
    "subs " #odd ", " #even "\n add " #odd ", r11, " #odd ", asr #8\n add " #even ", r9\n" \
    "smmlar " #odd ", " #odd ", r10, lr\n smmlar " #even ", " #even ", r8, lr\n"
#define SATURATE(sum) "ssat " #sum ", #8, " #sum "\n"
#else
#define LOAD_SCALES "ldm r12!, {r8-r11}\n"
#define SCALE(even, odd) \
    UNBLEND(even, odd) "mla " #even ", " #even ", r8, r9\n mla " #odd ", " #odd ", r10, r11\n"
#define SATURATE(sum) "ssat " #sum ", #8, " #sum ", asr #" TEXT(AFFINE_SHIFT) "\n"
#endif
#define STORE_ROW(a, b, c, d) \
    SATURATE(a) SATURATE(b) SATURATE(c) SATURATE(d) "strb " #b ", [r8, r10]\n" \
    "strb " #c ", [r8, r10, lsl #1]\n strb " #d ", [r8, r11]\n strb " #a ", [r8], #1\n"
#define REQUANTIZE \
    LOAD_SCALES SCALE(r0, r4) SCALE(r1, r5) SCALE(r2, r6) SCALE(r3, r7) \
    "ldr r10, [sp, #20]\n ldr r8, [sp, #12]\n ldr r9, [sp, #16]\n add r11, r10, r10, lsl #1\n" \
    STORE_ROW(r0, r1, r2, r3) STORE_ROW(r4, r5, r6, r7)

/* `multiply_blended` and `requantize` at once. Three loads in a row take four cycles, where an LDR
 * and an LDRD take five. */
NEVER_INLINE void multiply_fused(const uint8_t *weights, int32_t pitch, int32_t depth,
                                 const int32_t *vectors, int8_t *to, int32_t zero_point)
{
    product_t product = plan(weights, depth >> 1, vectors + 2, 4, to, to + pitch);
    product.gap = pitch, product.zero_point = zero_point;
    PRODUCT(product,
            "ldr r9, [r12], #4\n ldr r10, [lr, #-8]\n ldr r11, [lr, #-4]\n sxtb16 r8, r9\n", 16,
            REQUANTIZE);
}

/* Three columns of the sliding vectors' six. */
ALWAYS_INLINE void pack_columns(int32_t *to, const int8_t *a, const int8_t *b, const int8_t *c,
                                int32_t count)
{
    const int8_t *stop = a + count;
    uint32_t x, y, z, even;
    do {
        __asm__ volatile("ldr %[x], [%[a]], #4\n ldr %[y], [%[b]], #4\n ldr %[z], [%[c]], #4\n"
                         WIDEN("%[y]", 28) "str %[even], [%[to], #4]\n"
                         WIDEN("%[z]", 32) "str %[even], [%[to], #8]\n"
                         WIDEN("%[x]", 24) "str %[even], [%[to]], #48\n"
                         : [to] "+r"(to), [a] "+r"(a), [b] "+r"(b), [c] "+r"(c),
                           [x] "=r"(x), [y] "=r"(y), [z] "=r"(z), [even] "=r"(even)
                         : : "memory");
    } while (a != stop);
}

/* Each tap begins with the two columns that the one before left in r10 and r11. */
#define LANES(DO, even_a, odd_a, even_b, odd_b) \
    DO(even_a, r8, r10) DO(odd_a, r9, r10) DO(even_b, r8, r11) DO(odd_b, r9, r11)
#define NEXT_TAP "ldr r9, [r12], #4\n sxtb16 r8, r9\n"
#define THREE_TAPS(DO) \
    "ldr r9, [r12], #4\n ldr r10, [lr, #-8]\n ldr r11, [lr, #4]\n sxtb16 r8, r9\n" \
    LANES(DO, r0, r4, r3, r7) "ldrd r10, r11, [lr, #-4]\n" LANES(DO, r1, r5, r2, r6) \
    NEXT_TAP LANES(ADD, r0, r4, r1, r5) "ldrd r10, r11, [lr, #4]\n" LANES(ADD, r2, r6, r3, r7) \
    NEXT_TAP LANES(ADD, r1, r5, r2, r6) \
    "ldr r10, [lr, #12]\n ldr r11, [lr], #24\n" LANES(ADD, r3, r7, r0, r4)

NEVER_INLINE void multiply_sliding(const uint8_t *weights, int32_t pitch, int32_t pairs,
                                   const int32_t *vectors, int8_t *to, int32_t zero_point)
{
    product_t product = plan(weights, pairs, vectors + 2, 6, to, to + pitch);
    product.entry = (uint32_t)(pairs - 1) % 6;
    product.gap = pitch, product.zero_point = zero_point;
    UNROLLED_PRODUCT(product, THREE_TAPS(START), THREE_TAPS(ADD), 6, REQUANTIZE);
}

/* Four channels' sums are in r0-r3. r4 walks the input, r5 the weights and r6 the taps. */
typedef struct {
    const int32_t *taps, *pairs_end;
    int8_t *to;
    const void *weights, *weights_end;
    int8_t *to_end;
    int32_t advance; /* from the end of one position's channels to the start of the next's */
    int32_t zero_point, shift, odd_tap;
    const int8_t *from;
} depthwise_t;

#define TWO_TAPS(DO) \
    "ldr r7, [r6], #4\n ldr r8, [r6], #4\n ldr r7, [r4, r7]\n ldr r8, [r4, r8]\n" \
    "ldr r10, [r5, #4]\n ldr r11, [r5, #8]\n ldr r12, [r5, #12]\n ldr r9, [r5], #16\n" \
    "pkhbt lr, r7, r8, lsl #16\n pkhtb r8, r8, r7, asr #16\n" \
    "sxtb16 r7, lr\n sxtb16 lr, lr, ror #8\n" DO(r0, r7, r9) \
    "sxtb16 r7, r8\n sxtb16 r8, r8, ror #8\n" DO(r1, lr, r10) DO(r2, r7, r11) DO(r3, r8, r12)
#define ONE_TAP \
    "ldr r7, [r6]\n ldr r10, [r5, #4]\n ldr r7, [r4, r7]\n ldr r9, [r5], #8\n" \
    "sxtb16 r8, r7, ror #8\n sxtb16 r7, r7\n" \
    "smlabt r1, r8, r9, r1\n smlabb r0, r7, r9, r0\n smlatb r2, r7, r10, r2\n smlatt r3, r8, r10, r3\n"
#define MULTIPLIERS \
    "ldr r8, [r5, #4]\n ldr r9, [r5, #8]\n ldr r10, [r5, #12]\n ldr r7, [r5], #16\n"
#define DESTINATION "ldr r11, [sp, #8]\n ldr r12, [sp, #16]\n"
#if LONG_MULTIPLIERS
#define FIRST_TAPS TWO_TAPS(ADD)
#define BIASES "ldr r1, [r5, #4]\n ldr r2, [r5, #8]\n ldr r3, [r5, #12]\n ldr r0, [r5], #16\n"
#define ZEROS ""
#define RESCALE \
    MULTIPLIERS DESTINATION "ldr r6, [sp, #28]\n .if " TEXT(HAS_SHIFTS) "\n ldr lr, [sp, #32]\n" \
    "lsl r0, lr\n lsl r1, lr\n lsl r2, lr\n lsl r3, lr\n .endif\n" \
    "smmlar r0, r0, r7, r6\n smmlar r1, r1, r8, r6\n" \
    "smmlar r2, r2, r9, r6\n smmlar r3, r3, r10, r6\n"
#else
#define FIRST_TAPS TWO_TAPS(START)
#define BIASES ""
#define ZEROS "movs r0, #0\n movs r1, #0\n movs r2, #0\n movs r3, #0\n"
#define RESCALE \
    MULTIPLIERS "ldr r11, [r5, #4]\n ldr r12, [r5, #8]\n ldr lr, [r5, #12]\n ldr r6, [r5], #16\n" \
    "mla r0, r0, r7, r6\n mla r1, r1, r8, r11\n mla r2, r2, r9, r12\n mla r3, r3, r10, lr\n" \
    DESTINATION
#endif
#define DEPTHWISE(arguments, TAPS) \
    WITH_ALL_REGISTERS(arguments, \
        "ldm r0, {r0-r10}\n push {r0-r9}\n mov r4, r10\n" \
        "1: ldr r5, [sp, #12]\n" \
        "2: ldr r6, [sp]\n" BIASES TAPS RESCALE \
        SATURATE(r0) SATURATE(r1) SATURATE(r2) SATURATE(r3) \
        "strb r1, [r11, #1]\n strb r2, [r11, #2]\n strb r3, [r11, #3]\n strb r0, [r11], #4\n" \
        "str r11, [sp, #8]\n adds r4, #4\n cmp r5, r12\n bne 2b\n" \
        "ldrd r0, r1, [sp, #20]\n add r4, r1\n cmp r11, r0\n bne 1b\n add sp, #40\n")

NEVER_INLINE void depthwise_nine(const depthwise_t *arguments)
{
    DEPTHWISE(*arguments, FIRST_TAPS TWO_TAPS(ADD) TWO_TAPS(ADD) TWO_TAPS(ADD) ONE_TAP);
}

NEVER_INLINE void depthwise_any(const depthwise_t *arguments)
{
    DEPTHWISE(*arguments,
              ZEROS "b 4f\n 3:" TWO_TAPS(ADD) "4: ldr r7, [sp, #4]\n cmp r6, r7\n bne 3b\n"
              "ldr r7, [sp, #36]\n cmp r7, #0\n beq 5f\n" ONE_TAP "5:");
}

ALWAYS_INLINE void depthwise(const step_t *step, const int8_t *from, const int32_t *taps,
                             int32_t positions, int8_t *to)
{
    const int32_t pitch = step->output.pitch, count = step->depth;
    const depthwise_t arguments = {
        taps, taps + (count & ~1), to,
        step->weights, (const uint8_t *)step->weights + pitch * (2 * count + 8),
        to + positions * pitch, (step->stride_x - 1) * pitch,
        step->zero_point, step->shift, count & 1, from,
    };
    if (ONLY_3X3 || count == 9) depthwise_nine(&arguments);
    else depthwise_any(&arguments);
}

ALWAYS_INLINE uint32_t larger_bytes(uint32_t a, uint32_t b)
{
    return ARM2("ssub8 %0, %1, %2\n sel %0, %1, %2", a, b);
}

ALWAYS_INLINE void max_pool(const step_t *step, const int8_t *from, const int32_t *taps,
                            int32_t count, int8_t *to)
{
    for (const int8_t *stop = to + step->output.pitch; to != stop; to += 4, from += 4) {
        uint32_t peak = word_at(from + taps[0]);
        UNROLL(1)
        for (int32_t tap = 1; tap < count; ++tap) peak = larger_bytes(peak, word_at(from + taps[tap]));
        *(word_t *)(void *)to = peak;
    }
}

/* Four channels' sums in 16 bits each, which is enough for 256 terms. */
typedef struct {
    uint32_t even, odd;
} tally_t;

ALWAYS_INLINE void tally_add(tally_t *tally, uint32_t bytes)
{
    __asm__("sxtab16 %0, %0, %1" : "+r"(tally->even) : "r"(bytes));
    __asm__("sxtab16 %0, %0, %1, ror #8" : "+r"(tally->odd) : "r"(bytes));
}

ALWAYS_INLINE void tally_flush(tally_t *tally, int32_t *sums)
{
    sums[0] += (int16_t)tally->even, sums[2] += (int32_t)tally->even >> 16;
    sums[1] += (int16_t)tally->odd, sums[3] += (int32_t)tally->odd >> 16;
    tally->even = tally->odd = 0;
}

ALWAYS_INLINE void contrast_row(const map_t *map, const int8_t *above, const int8_t *row,
                                const int8_t *below, int32_t *totals, int32_t *peaks)
{
    const int32_t pitch = map->pitch, columns = map->columns;
    for (int32_t c = 0; c < pitch; c += 4) {
        tally_t total = {0, 0}, peak = {0, 0};
        uint32_t column = larger_bytes(word_at(above + c), word_at(below + c));
        uint32_t pair = column = larger_bytes(column, word_at(row + c));
        tally_add(&total, word_at(row + c));
        for (int32_t x = 1, i = c + pitch; x < columns; ++x, i += pitch) {
            const uint32_t middle = word_at(row + i);
            const uint32_t next =
                larger_bytes(larger_bytes(word_at(above + i), word_at(below + i)), middle);
            tally_add(&peak, larger_bytes(pair, next));
            if (columns > 256 && x % 256 == 0) {
                tally_flush(&total, totals + c), tally_flush(&peak, peaks + c);
            }
            tally_add(&total, middle);
            pair = larger_bytes(column, next);
            column = next;
        }
        tally_add(&peak, pair);
        tally_flush(&total, totals + c), tally_flush(&peak, peaks + c);
    }
}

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
