/* ---- Keeping the tokens that rank highest --------------------------------------------------------
 *
 * `scales` holds each channel's weight in a rank. Of equal ranks, the earlier position wins.
 */

NEVER_INLINE void stage_keep_rank(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(RANK, index);
    const int32_t columns = step->input.columns, channels = step->channels;
    const int8_t *from = row_at(work, &step->input, y);
    int32_t *ranks = words_at(work, step->output.offset) + y * columns;
    OMNIFLEX_STAGE(STAGE_KEEP);
    UNROLL(1)
    for (int32_t x = 0; x < columns; ++x, from += step->input.pitch) {
        int32_t rank = 0;
        UNROLL(4)
        for (int32_t c = 0; c < channels; ++c) rank += from[c] * step->scales[c];
        ranks[x] = rank;
    }
}

/* Takes the best that is left, and strikes out its rank. */
NEVER_INLINE void stage_keep(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(KEEP, index);
    const int32_t count = step->input.rows * step->input.columns;
    int32_t *ranks = words_at(work, step->other.offset), best = INT32_MIN, at = 0;
    OMNIFLEX_STAGE(STAGE_KEEP);
    UNROLL(4)
    for (int32_t i = 0; i < count; ++i) {
        if (ranks[i] > best) best = ranks[i], at = i;
    }
    ranks[at] = INT32_MIN;
    copy_run(row_at(work, &step->output, y), work + step->input.offset + at * step->input.pitch,
             step->channels);
}
