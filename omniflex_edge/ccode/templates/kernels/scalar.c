/* ---- The lighter kernels, as the portable and DSP paths both take them ------------------------ */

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

ALWAYS_INLINE void add(const step_t *step, const int8_t *first, const int8_t *second, int8_t *to)
{
    const int32_t *scales = step->scales;
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes, shift = step->shift;
    first += bytes, second += bytes, to += bytes;
    UNROLL(1)
    for (int32_t start = -bytes; start != pitch - bytes; ++start, scales += 3) {
        const int32_t one = scales[0], other = scales[1], bias = scales[2];
        int32_t i = start;
        do {
            const int32_t a = first[i], b = second[i];
            OPAQUE(i);
            to[i] = saturate((a * one + bias + b * other) >> shift);
        } while ((i += pitch) < 0);
    }
}

ALWAYS_INLINE void average_pool(const step_t *step, const int8_t *from, const int32_t *taps,
                                int32_t count, int8_t *to)
{
    const int32_t reciprocal = step->scales[count - 1];
    for (const int8_t *stop = to + step->output.pitch; to != stop; to += 4, from += 4) {
        int32_t a = 0, b = 0, c = 0, d = 0;
        UNROLL(1)
        for (int32_t tap = 0; tap < count; ++tap) {
            const int8_t *x = from + taps[tap];
            a += x[0], b += x[1], c += x[2], d += x[3];
        }
        to[0] = (int8_t)multiply_high(4 * a, reciprocal);
        to[1] = (int8_t)multiply_high(4 * b, reciprocal);
        to[2] = (int8_t)multiply_high(4 * c, reciprocal);
        to[3] = (int8_t)multiply_high(4 * d, reciprocal);
    }
}

ALWAYS_INLINE void sum_row(const map_t *map, const int8_t *row, int32_t *totals)
{
    const int32_t pitch = map->pitch, bytes = map->row_bytes;
    for (const int32_t *stop = totals + pitch; totals != stop; totals += 4, row += 4) {
        int32_t a = totals[0], b = totals[1], c = totals[2], d = totals[3];
        for (const int8_t *x = row; x != row + bytes; x += pitch) {
            OPAQUE(x);
            a += x[0], b += x[1], c += x[2], d += x[3];
        }
        totals[0] = a, totals[1] = b, totals[2] = c, totals[3] = d;
    }
}

ALWAYS_INLINE int32_t classify(const int32_t *features, const int16_t *weights, int32_t count)
{
    int32_t total = 0;
    UNROLL(8)
    for (int32_t i = 0; i < count; ++i) total += features[i] * weights[i] >> HEAD_SHIFT;
    return total;
}
