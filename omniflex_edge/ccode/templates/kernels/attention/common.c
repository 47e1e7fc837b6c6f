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

/* How one lane's weighted sums become means. */
typedef struct {
    int32_t total[4], drop[4], reciprocal[4];
} divisors_t;

/* Each lane's values before they are normalized. */
typedef struct {
    int32_t total[4], low[4], high[4];
} spread_t;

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

ALWAYS_INLINE int32_t wide_query(int32_t sum, const int32_t *scales)
{
    const int32_t query = (sum * scales[0] + scales[1]) >> WIDE_QUERY_SHIFT;
    return smaller(larger(query, -2048), 2047);
}
