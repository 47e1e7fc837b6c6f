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
 * Fused:      blended, and each two rows end with their multipliers. Their biases follow those, or
 *             are "early": blended too, and first. That needs long multipliers, and room in 24 bits.
 * Sliding:    fused, for windows three wide at a stride of 1. Four of them span six columns, so the
 *             vectors are [window row][pair][column], and depth runs [window row][pair][tap].
 * Halves:     int16 [row / 2][pair][row % 2][2], which needs no widening either.
 *
 * An M4 runs loads fastest one after another, and an M7 when each lies beside a multiplication. The
 * two have one architecture, so an M7 is known by its floating-point unit or its platform's macros.
 */

#ifndef OMNIFLEX_DUAL_ISSUE
#if defined(__ARM_ARCH_7EM__) && \
    ((defined(__ARM_FP) && (__ARM_FP & 8)) || defined(__ARM_FPV5__) || defined(ARM_MATH_CM7) || \
     defined(CORE_CM7) || defined(CONFIG_CPU_CORTEX_M7) || defined(__IMXRT1062__))
#define OMNIFLEX_DUAL_ISSUE 1
#else
#define OMNIFLEX_DUAL_ISSUE 0
#endif
#endif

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
        ((unaligned_t *)(void *)(to + i))->word = pixels ^ INPUT_OFFSET * 0x01010101u;
    }
#endif
    for (; i < count; ++i) to[i] = (int8_t)(from[i] - INPUT_OFFSET);
}

/* Stores a word's odd bytes as a pair, and leaves its even ones in `even`. */
#define STORE_ODD(word, offset) \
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
                         STORE_ODD("%[x]", 20) "str %[even], [%[to], #4]\n"
                         STORE_ODD("%[y]", 24) "str %[even], [%[to], #8]\n"
                         STORE_ODD("%[z]", 28) "str %[even], [%[to], #12]\n"
                         STORE_ODD("%[w]", 16) "str %[even], [%[to]], #32\n"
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
/* The rows' biases wait in lane 3's sums, which start last. */
#define START_BIASED(sum, row, lane) "smlad " #sum ", " #row ", " #lane ", " BIAS_OF_##row "\n"
#define BIAS_OF_r8 "r3"
#define BIAS_OF_r9 "r7"

/* A form of matrix is two macros. `FETCH` loads a tile into r9, and `WIDEN` leaves its even row in
 * r8 and its odd row in r9. */
#if OMNIFLEX_DUAL_ISSUE /* An addition of its own, `MOVE_MATRIX`, costs less than a load's. */
#define LOAD_LAST(to, bytes) "ldr " #to ", [r12]\n .set .Lstride, " bytes "\n"
#define MOVE_MATRIX "addw r12, r12, #.Lstride\n"
#else
#define LOAD_LAST(to, bytes) "ldr " #to ", [r12], #" bytes "\n"
#endif
#define FETCH_BYTES LOAD_LAST(r9, "4")
#define WIDEN_BYTES "sxtb16 r8, r9\n sxtb16 r9, r9, ror #8\n"
#define WIDEN_BLENDED "sxtb16 r8, r9\n"
#define FETCH_HALVES "ldr r9, [r12, #4]\n"
#define WIDEN_HALVES LOAD_LAST(r8, "8")

/* Lanes pass through r10 and r11. lr points to lane 2, and goes `skip` bytes to the next pair's. */
#define TWO_ROWS(DO, even, odd, lane) DO(odd, r9, lane) DO(even, r8, lane)
#if OMNIFLEX_DUAL_ISSUE
/* A step leaves lane 3 to the next one, whose first loads go beside it. */
#define THREE_LANES(DO, skip) \
    DO(r4, r9, r10) MOVE_MATRIX DO(r0, r8, r10) "ldr r10, [lr]\n" TWO_ROWS(DO, r1, r5, r11) \
    "ldr r11, [lr, #4]\n" DO(r6, r9, r10) "add lr, lr, #" #skip "\n" DO(r2, r8, r10)
#define NO_BIASES "movs r3, #0\n movs r7, #0\n"
#define FIRST_STEP(DO, FETCH, WIDEN, skip) \
    FETCH "ldr r10, [lr, #-8]\n ldr r11, [lr, #-4]\n" WIDEN THREE_LANES(DO, skip)
#define NEXT_STEP(FETCH, WIDEN, skip) \
    "ldr r10, [lr, #-8]\n" ADD(r7, r9, r11) FETCH ADD(r3, r8, r11) "ldr r11, [lr, #-4]\n" \
    WIDEN THREE_LANES(ADD, skip)
#define LAST_STEP TWO_ROWS(ADD, r3, r7, r11)
#else
#define NO_BIASES ""
#define FIRST_STEP(DO, FETCH, WIDEN, skip) \
    FETCH "ldr r10, [lr, #-8]\n ldr r11, [lr, #-4]\n" WIDEN TWO_ROWS(DO, r0, r4, r10) \
    TWO_ROWS(DO, r1, r5, r11) "ldrd r10, r11, [lr], #" #skip "\n" \
    TWO_ROWS(DO, r2, r6, r10) TWO_ROWS(DO, r3, r7, r11)
#define NEXT_STEP(FETCH, WIDEN, skip) FIRST_STEP(ADD, FETCH, WIDEN, skip)
#define LAST_STEP ""
#endif

/* `FIRST` starts the sums, and `NEXT` adds to them. The loop holds `times` of the latter, and
 * then `AFTER`. `FINISH` ends with a comparison, which is equal after the last rows. */
#define UNROLLED_PRODUCT(product, FIRST, NEXT, times, AFTER, FINISH) \
    WITH_ALL_REGISTERS(product, \
        "ldm r0, {r0-r7}\n mov r12, r0\n" \
        "adr.w r0, 2f\n adr.w r8, 3f\n sub r0, r8, r0\n muls r1, r0\n" \
        "movs r0, #" #times "\n udiv r1, r1, r0\n sub r1, r8, r1\n adds r1, #1\n push {r1-r7}\n" \
        "1: ldr lr, [sp, #4]\n" FIRST "ldr pc, [sp]\n" \
        "2: .rept " #times "\n" NEXT ".endr\n" \
        "3:" AFTER "ldr r10, [sp, #8]\n cmp lr, r10\n bne 2b\n" FINISH "bne 1b\n add sp, #28\n")
#define PRODUCT(product, FETCH, WIDEN, skip, FINISH) \
    UNROLLED_PRODUCT(product, NO_BIASES FIRST_STEP(START, FETCH, WIDEN, skip), \
                     NEXT_STEP(FETCH, WIDEN, skip), 16, "", LAST_STEP FINISH)
#define MOVE_ON "str r8, [sp, #12]\n cmp r8, r9\n"
#define STORE_SUMS "ldrd r8, r9, [sp, #12]\n stm r8!, {r0-r7}\n" MOVE_ON

ALWAYS_INLINE product_t plan(const uint8_t *matrix, int32_t pairs, const int32_t *vectors,
                             int32_t pair_words, void *to, void *to_end)
{
    const product_t product = {
        matrix, (uint32_t)(pairs - 1) % 16, vectors + 2, vectors + 2 + pairs * pair_words,
        to, to_end, 0, 0,
    };
    return product;
}

/* `depth` is even. */
NEVER_INLINE void multiply(const uint8_t *weights, int32_t rows, int32_t depth,
                           const int32_t *vectors, int32_t *sums)
{
    const product_t product = plan(weights, depth >> 1, vectors, 4, sums, sums + 4 * rows);
    PRODUCT(product, FETCH_BYTES, WIDEN_BYTES, 16, STORE_SUMS);
}

#define UNBLEND(even, odd) "subs " #odd ", " #even "\n asrs " #odd ", #8\n"

NEVER_INLINE void multiply_blended(const uint8_t *weights, int32_t rows, int32_t depth,
                                   const int32_t *vectors, int32_t *sums)
{
    const product_t product = plan(weights, depth >> 1, vectors, 4, sums, sums + 4 * rows);
    PRODUCT(product, FETCH_BYTES, WIDEN_BLENDED, 16,
            UNBLEND(r0, r4) UNBLEND(r1, r5) UNBLEND(r2, r6) UNBLEND(r3, r7) STORE_SUMS);
}

/* `SCALE` adds a short multiplier's bias, or a long one's zero point. */
#if LONG_MULTIPLIERS
#define SCALE(sum, multiplier, offset) "smmlar " #sum ", " #sum ", " #multiplier ", " #offset "\n"
#define SATURATE(sum) "ssat " #sum ", #8, " #sum "\n"
#else
#define SCALE(sum, multiplier, offset) "mla " #sum ", " #sum ", " #multiplier ", " #offset "\n"
#define SATURATE(sum) "ssat " #sum ", #8, " #sum ", asr #" TEXT(AFFINE_SHIFT) "\n"
#endif
#if EARLY_BIASES
#define LOAD_BIASES "ldr " BIAS_OF_r9 ", [r12, #4]\n ldr " BIAS_OF_r8 ", [r12], #8\n"
#define START_FUSED START_BIASED
#define LOAD_SCALES "ldr r9, [r12, #4]\n ldr r8, [r12], #8\n ldr r10, [sp, #24]\n"
#else
#define LOAD_BIASES NO_BIASES
#define START_FUSED START
#define LOAD_SCALES "ldm r12!, {r8-r11}\n .if " TEXT(LONG_MULTIPLIERS) "\n ldr lr, [sp, #24]\n .endif\n"
#endif
#if LONG_MULTIPLIERS && !EARLY_BIASES
#define SCALE_EVEN(even, odd) "sub " #odd ", " #even "\n add " #even ", r10\n" SCALE(even, r8, lr)
#define ODD_SUM(sum) "add " #sum ", r11, " #sum ", asr #8\n"
#define SCALE_ODD(sum) SCALE(sum, r9, lr)
#else
#define SCALE_EVEN(even, odd) "sub " #odd ", " #even "\n" SCALE(even, r8, r10)
#define ODD_SUM(sum) "asr " #sum ", #8\n"
#if EARLY_BIASES
#define SCALE_ODD(sum) SCALE(sum, r9, r10)
#else
#define SCALE_ODD(sum) SCALE(sum, r9, r11)
#endif
#endif
/* In an order that keeps each result a few instructions from its use. */
#define REQUANTIZE \
    LOAD_SCALES SCALE_EVEN(r0, r4) SCALE_EVEN(r1, r5) SCALE_EVEN(r2, r6) SCALE_EVEN(r3, r7) \
    ODD_SUM(r4) ODD_SUM(r5) SATURATE(r0) SCALE_ODD(r4) ODD_SUM(r6) ODD_SUM(r7) \
    SATURATE(r1) SCALE_ODD(r5) SATURATE(r2) SCALE_ODD(r6) SATURATE(r3) SCALE_ODD(r7) \
    "ldr r10, [sp, #20]\n ldr r8, [sp, #12]\n ldr r9, [sp, #16]\n" \
    SATURATE(r4) "add r11, r10, r10, lsl #1\n" SATURATE(r5) "strb r1, [r8, r10]\n" \
    SATURATE(r6) "strb r2, [r8, r10, lsl #1]\n" SATURATE(r7) "strb r3, [r8, r11]\n" \
    "strb r0, [r8], #1\n strb r5, [r8, r10]\n strb r6, [r8, r10, lsl #1]\n" \
    "strb r7, [r8, r11]\n strb r4, [r8], #1\n" MOVE_ON

/* `multiply_blended` and `requantize` at once. */
NEVER_INLINE void multiply_fused(const uint8_t *weights, int32_t pitch, int32_t depth,
                                 const int32_t *vectors, int8_t *to, int32_t zero_point)
{
    product_t product = plan(weights, depth >> 1, vectors, 4, to, to + pitch);
    product.gap = pitch, product.zero_point = zero_point;
    UNROLLED_PRODUCT(product, LOAD_BIASES FIRST_STEP(START_FUSED, FETCH_BYTES, WIDEN_BLENDED, 16),
                     NEXT_STEP(FETCH_BYTES, WIDEN_BLENDED, 16), 16, "", LAST_STEP REQUANTIZE);
}

ALWAYS_INLINE uint32_t larger_bytes(uint32_t a, uint32_t b)
{
    return ARM2("ssub8 %0, %1, %2\n sel %0, %1, %2", a, b);
}
