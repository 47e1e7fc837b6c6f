/* ---- Requantizing, as the portable and DSP paths both do it ----------------------------------- */

#define PADDED(count) (((count) + 3) & ~3)

ALWAYS_INLINE void requantize(const int32_t *sums, const int32_t *scales, int32_t rows,
                              const int16_t *position, int8_t *to, int32_t pitch,
                              int32_t zero_point, int32_t shift)
{
#define LANE(sum, lane) \
    activation(sum, multiplier, position ? bias + position[lane] * (1 << POSITION_SHIFT) : bias, \
               zero_point, shift)
    const int8_t *stop = to + rows;
    do {
        const int32_t multiplier = scales[0], bias = scales[1];
#if CORTEX_M && !defined(__thumb2__) /* one lane at a time, for want of registers */
        UNROLL(4)
        for (int lane = 0; lane < 4; ++lane) {
            *to = LANE(sums[lane], lane);
            if (lane < 3) to += pitch;
            OPAQUE(to);
        }
        to += 1 - 3 * pitch;
#else
        const int32_t a = sums[0], b = sums[1], c = sums[2], d = sums[3];
        to[3 * pitch] = LANE(d, 3);
        to[2 * pitch] = LANE(c, 2);
        to[pitch] = LANE(b, 1);
        *to++ = LANE(a, 0);
#endif
        sums += 4, scales += 2;
        OPAQUE(sums);
        OPAQUE(scales);
        if (position) position += 4;
    } while (to != stop);
#undef LANE
}
