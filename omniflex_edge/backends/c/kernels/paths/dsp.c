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
        ((unaligned_t *)(void *)(to + i))->word = pixels ^ INPUT_OFFSET * 0x01010101u;
    }
#endif
    for (; i < count; ++i) to[i] = (int8_t)(from[i] - INPUT_OFFSET);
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

ALWAYS_INLINE uint32_t larger_bytes(uint32_t a, uint32_t b)
{
    return ARM2("ssub8 %0, %1, %2\n sel %0, %1, %2", a, b);
}
