/* ---- A constant as a map ---------------------------------------------------------------------- */

NEVER_INLINE void stage_move_constant(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(LITERAL, index);
    const int32_t columns = step->output.columns, channels = step->channels;
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_MOVE);
    UNROLL(1)
    for (int32_t x = 0; x < columns; ++x, to += step->output.pitch) {
        copy_run(to, step->fill + (y * columns + x) * channels, channels);
    }
}
