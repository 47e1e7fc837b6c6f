/* ---- Shared by every kernel path ---------------------------------------------------------------
 *
 * All the heavy work is one operation: a matrix of bytes times four vectors, the "lanes". A lane
 * is an output position in the stem, and a token in attention. The product is `sums`, with four
 * int32 to each row of the matrix. How matrices and vectors lie in memory is each path's own affair.
 *
 * Activations are int8, and -128 stands for 0.0. A "pitch" is a channel count, padded for the path.
 * A path defines these:
 *
 *   copy_pixels    pixels to activations
 *   put            copy activations into one lane; offset and count are padded like a pitch
 *   put_zeros      the same for padding
 *   multiply       weights times vectors; may destroy the vectors
 *   requantize     sums to int8, lane after lane; `scales` holds a multiplier and a bias per row
 *   pool_row       add one row of the map, and of its 3x3 max pool, to per-channel sums
 *   store_token, load_token
 *   score          every token times four queries
 *   soften         scores to weights of 0..255, in place, with each lane's total
 *   mix            the tokens, taken as 0..255, summed under those weights
 *   put_context    those sums to weighted means of 0..4095, as vectors
 *   multiply_wide  weights times such vectors
 *   add_tokens     scale those sums and add each lane's token, in place, noting their spread
 *   centre         offset and shorten them, in place, and sum their squares
 *   pool_tokens    add them to per-channel sums, each lane times its factor
 *   weigh          such sums times one class's weights
 *
 * A product in assembly has a function to itself: compilers take no account of `.rept`, and could
 * put a branch or a constant out of reach across it.
 *
 * Shifting a negative number right must keep its sign, as it does with every current compiler.
 */

#if defined(__GNUC__) && defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define CORTEX_M 1
#else
#define CORTEX_M 0
#endif

#if defined(__GNUC__)
#define ALWAYS_INLINE static inline __attribute__((always_inline, unused))
#define NEVER_INLINE static __attribute__((noinline, unused))
#define ALIGNED __attribute__((aligned(4)))
#define UNROLL(times) _Pragma(QUOTED(GCC unroll times)) /* 1 keeps a loop rolled, to spare flash */
#define OPAQUE(value) __asm__("" : "+r"(value)) /* stops a compiler rewriting our sums */
#else
#define ALWAYS_INLINE static inline
#define NEVER_INLINE static
#define ALIGNED
#define UNROLL(times)
#define OPAQUE(value) ((void)0)
#endif
#define TEXT(macro) QUOTED(macro)
#define QUOTED(text) #text

/* One convolution. Its output goes to a ring of whole rows, just as many as the next step needs. */
typedef struct {
    const uint8_t *weights;
    const int32_t *scales;
    int32_t depth; /* inputs to one output */
    int32_t ring_offset;
    int32_t ring_inverse; /* 65536 / ring_rows, rounded up */
    int16_t ring_rows;
    int16_t rows, columns, pitch;
    int16_t kernel, stride, pad_top, pad_left;
} layer_t;

/* How one lane's weighted sums become means. */
typedef struct {
    int32_t total[4], drop[4], reciprocal[4];
} divisors_t;

/* Each lane's values before they are normalized. */
typedef struct {
    int32_t total[4], low[4], high[4];
} spread_t;

ALWAYS_INLINE int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

ALWAYS_INLINE int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }

#if HAS_ATTENTION

/* By how many bits `value` exceeds `bits` bits. */
ALWAYS_INLINE int32_t excess_bits(uint32_t value, int bits)
{
#if defined(__GNUC__) && defined(__thumb2__)
    return larger(32 - bits - __builtin_clz(value | 1), 0);
#else
    int32_t excess = 0;
    value >>= bits;
    for (int step = 8; step > 0; step /= 2) { /* never more than 16 */
        if (value >> step) value >>= step, excess += step;
    }
    return excess + (int32_t)value;
#endif
}

#if CORTEX_M && !defined(__ARM_FEATURE_IDIV)
NEVER_INLINE uint32_t divide(uint32_t dividend, uint32_t divisor)
{
    /* Spelled out, so that the library needs nothing from the compiler's run-time. */
    uint32_t quotient = 0, spare;
    __asm__(".syntax unified\n" /* no quotient here is longer than 23 bits */
            ".irp bit, 22,21,20,19,18,17,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1\n"
            "lsrs %2, %1, #\\bit\n cmp %2, %3\n bcc 1f\n lsls %2, %3, #\\bit\n subs %1, %2\n"
            "1: adcs %0, %0\n .endr\n cmp %1, %3\n adcs %0, %0\n"
            : "+&l"(quotient), "+&l"(dividend), "=&l"(spare) : "l"(divisor) : "cc");
    return quotient;
}
#else
ALWAYS_INLINE uint32_t divide(uint32_t dividend, uint32_t divisor) { return dividend / divisor; }
#endif

NEVER_INLINE uint32_t square_root(uint32_t value)
{
    uint32_t root = 0;
    UNROLL(4)
    for (uint32_t bit = 1u << 15; bit != 0; bit >>= 1) {
        if ((root + bit) * (root + bit) <= value) root += bit;
    }
    return root;
}

#endif
