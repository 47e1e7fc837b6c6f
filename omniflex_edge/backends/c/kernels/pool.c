/* ---- Pooling in windows ---------------------------------------------------------------------- */

#if ON_PORTABLE

ALWAYS_INLINE void max_pool(const step_t *step, const int8_t *from, const int32_t *taps,
                            int32_t count, int8_t *to)
{
    for (const int8_t *stop = to + step->output.pitch; to != stop; to += 2, from += 2) {
        int32_t a = -128, b = -128;
        UNROLL(1)
        for (int32_t tap = 0; tap < count; ++tap) {
            const int8_t *x = from + taps[tap];
            a = larger(a, x[0]), b = larger(b, x[1]);
        }
        to[0] = (int8_t)a, to[1] = (int8_t)b;
    }
}

#elif ON_DSP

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

#else

ALWAYS_INLINE void max_pool(const step_t *step, const int8_t *from, const int32_t *taps,
                            int32_t count, int8_t *to)
{
    for (const int8_t *stop = to + step->output.pitch; to != stop; to += 16, from += 16) {
        int8x16_t peak = vldrbq_s8(from + taps[0]);
        for (int32_t tap = 1; tap < count; ++tap) peak = vmaxq_s8(peak, vldrbq_s8(from + taps[tap]));
        vstrbq_s8(to, peak);
    }
}

#endif

#if !ON_HELIUM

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

#else

ALWAYS_INLINE void average_pool(const step_t *step, const int8_t *from, const int32_t *taps,
                                int32_t count, int8_t *to)
{
    const int32x4_t reciprocal = vdupq_n_s32(step->scales[count - 1]);
    for (const int8_t *stop = to + step->output.pitch; to != stop; to += 8, from += 8) {
        int32x4_t low = vdupq_n_s32(0), high = low;
        for (int32_t tap = 0; tap < count; ++tap) {
            const int8_t *x = from + taps[tap];
            low = vaddq_s32(low, vldrbq_s32(x)), high = vaddq_s32(high, vldrbq_s32(x + 4));
        }
        vstrbq_s32(to, vrmulhq_s32(vshlq_n_s32(low, 2), reciprocal));
        vstrbq_s32(to + 4, vrmulhq_s32(vshlq_n_s32(high, 2), reciprocal));
    }
}

#endif

ALWAYS_INLINE void pool(int8_t *work, const step_t *step, int32_t y, int average)
{
    const int32_t pitch = step->output.pitch, *taps = words_at(work, step->scratch);
    int8_t *to = row_at(work, &step->output, y);
    for (int32_t x = 0; x < step->output.columns;) {
        const int32_t count = find_taps(work, step, x, y, 0, step->window_rows, step->window_columns);
        const int32_t stop = x + run_length(step, x, y);
        for (const int8_t *from = work; x != stop; ++x, to += pitch, from += step->stride_x * pitch) {
            if (average) average_pool(step, from, taps, count, to);
            else max_pool(step, from, taps, count, to);
        }
    }
}

NEVER_INLINE void stage_pool_max(int8_t *work, int index, int32_t y)
{
    OMNIFLEX_STAGE(STAGE_POOL);
    pool(work, STEP_OF(MAX_POOL, index), y, 0);
}

NEVER_INLINE void stage_pool_average(int8_t *work, int index, int32_t y)
{
    OMNIFLEX_STAGE(STAGE_POOL);
    pool(work, STEP_OF(AVERAGE_POOL, index), y, 1);
}
