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
