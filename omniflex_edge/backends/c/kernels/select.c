/* ---- Chosen channels ------------------------------------------------------------------------- */

/* Each output is a chosen channel of the input, held within limits. `scales` gives all three. */
NEVER_INLINE void stage_stem_select(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(SELECT, index);
    const int32_t *choice = step->scales;
    const int32_t from_pitch = step->input.pitch, pitch = step->output.pitch;
    OMNIFLEX_STAGE(STAGE_STEM);
    for (int32_t c = 0; c < step->channels; ++c, choice += 3) {
        const int32_t low = choice[1], high = choice[2];
        const int8_t *from = row_at(work, &step->input, y) + choice[0];
        int8_t *to = row_at(work, &step->output, y) + c;
        UNROLL(1)
        for (int32_t x = step->output.columns; x > 0; --x, from += from_pitch, to += pitch) {
            *to = (int8_t)smaller(larger(*from, low), high);
        }
    }
}
