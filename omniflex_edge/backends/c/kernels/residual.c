/* ---- The residual stream: a sum of two maps in 16 bits ------------------------------------------
 *
 * A wide map has twice the pitch. `scales` holds two multipliers and a bias for each channel.
 */

ALWAYS_INLINE void add_residual(const int32_t *scales, int32_t channels, const int8_t *first,
                                const int8_t *second, int8_t *to, int from_wide, int to_wide)
{
    UNROLL(2)
    for (int32_t c = 0; c < channels; ++c, scales += 3) {
        const int32_t a = from_wide ? ((const int16_t *)(const void *)first)[c] : first[c];
        const int32_t sum = (a * scales[0] + second[c] * scales[1] + scales[2]) >> STREAM_SHIFT;
        if (to_wide) ((int16_t *)(void *)to)[c] = (int16_t)smaller(larger(sum, -32768), 32767);
        else to[c] = saturate(sum);
    }
}

NEVER_INLINE void stage_add_residual(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(RESIDUAL, index);
    const int32_t channels = step->channels, narrow = PADDED(channels);
    const map_t *other = step->other.rows ? &step->other : &step->input; /* then times 0 */
    const int8_t *first = row_at(work, &step->input, y), *second = row_at(work, other, y);
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_ADD);
    UNROLL(1)
    for (int32_t x = step->output.columns; x > 0; --x) {
        const int from_wide = step->input.pitch != narrow, to_wide = step->output.pitch != narrow;
        if (from_wide && to_wide) add_residual(step->scales, channels, first, second, to, 1, 1);
        else if (to_wide) add_residual(step->scales, channels, first, second, to, 0, 1);
        else add_residual(step->scales, channels, first, second, to, from_wide, 0);
        first += step->input.pitch, second += other->pitch, to += step->output.pitch;
    }
}
