/* ---- Shared by every kernel path ---------------------------------------------------------------
 *
 * All the heavy work is one operation: a matrix of bytes times four vectors, the "lanes". A lane
 * is an output position in the stem, and a token in attention. The product is `sums`, with four
 * int32 to each row of the matrix. How matrices and vectors lie in memory is each path's own affair.
 *
 * Activations are int8, and -128 stands for 0.0. A "pitch" is a channel count, padded for the path.
 * A path defines these:
 *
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
 *
 * Shifting a negative number right must keep its sign, as it does with every current compiler.
 */

#if defined(__GNUC__)
#define ALWAYS_INLINE static inline __attribute__((always_inline, unused))
#define NEVER_INLINE static __attribute__((noinline))
#define ALIGNED __attribute__((aligned(4)))
#else
#define ALWAYS_INLINE static inline
#define NEVER_INLINE static
#define ALIGNED
#endif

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
    int32_t drop[4];
    int32_t reciprocal[4];
} divisors_t;

ALWAYS_INLINE int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

ALWAYS_INLINE int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }

#if HAS_ATTENTION

ALWAYS_INLINE uint32_t weighted_mean(int32_t sum, const divisors_t *by, int lane)
{
    return (((uint32_t)sum >> by->drop[lane]) * (uint32_t)by->reciprocal[lane] + (1u << 18)) >> 19;
}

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

static uint32_t divide(uint32_t dividend, uint32_t divisor)
{
#if defined(__arm__) && !defined(__ARM_FEATURE_IDIV)
    /* Spelled out, so that the library needs nothing from the compiler's run-time. */
    uint32_t quotient = 0;
    for (int bit = 22; bit >= 0; --bit) { /* no quotient here is longer */
        if (dividend >> bit >= divisor) {
            dividend -= divisor << bit;
            quotient |= 1u << bit;
        }
    }
    return quotient;
#else
    return dividend / divisor;
#endif
}

static uint32_t square_root(uint32_t value)
{
    uint32_t root = 0;
    for (uint32_t bit = 1u << 15; bit != 0; bit >>= 1) {
        if ((root + bit) * (root + bit) <= value) root += bit;
    }
    return root;
}

#endif
