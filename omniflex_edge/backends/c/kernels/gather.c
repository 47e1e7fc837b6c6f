/* ---- Elements from other places ------------------------------------------------------------------
 *
 * `scales` holds an input row and an offset in it for each row, then an offset for each column, then
 * one for each channel. `start` says whether the channels lie side by side.
 */

ALWAYS_INLINE void gather(const step_t *step, const int8_t *from, int8_t *to, int flip)
{
    const int32_t *const columns = step->scales + 2 * step->output.rows;
    const int32_t *const channels = columns + step->output.columns, pitch = step->output.pitch;
    if (step->start && !flip) {
        UNROLL(1)
        for (const int32_t *x = columns; x != channels; ++x, to += pitch) {
            copy_run(to, from + *x, step->channels);
        }
        return;
    }
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; c += 4) {
        const int8_t *first = from + channels[c], *second = from + channels[c + 1];
        const int8_t *third = from + channels[c + 2], *fourth = from + channels[c + 3];
        const int32_t *x = columns;
        int8_t *y = to + c;
        UNROLL(1)
        do {
            const int32_t at = *x;
            const int a = first[at], b = second[at], d = third[at], e = fourth[at];
            y[0] = (int8_t)(a ^ flip), y[1] = (int8_t)(b ^ flip);
            y[2] = (int8_t)(d ^ flip), y[3] = (int8_t)(e ^ flip);
            y += pitch;
        } while (++x != channels);
    }
}

NEVER_INLINE void stage_move(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(GATHER, index);
    const int32_t *row = step->scales + 2 * y;
    OMNIFLEX_STAGE(STAGE_MOVE);
    gather(step, row_at(work, &step->input, row[0]) + row[1], row_at(work, &step->output, y), 0);
}

NEVER_INLINE void stage_move_input(const uint8_t *input, int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(FETCH, index);
    const int32_t *row = step->scales + 2 * y;
    OMNIFLEX_STAGE(STAGE_MOVE);
    gather(step, (const int8_t *)input + row[0] * step->input.row_bytes + row[1],
           row_at(work, &step->output, y), INPUT_OFFSET);
}
