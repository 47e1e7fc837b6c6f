/* ---- A map to one of the model's outputs ---------------------------------------------------------
 *
 * `scales` holds an offset in the output for each row, then one for each column, and then an offset,
 * a multiplier and a bias for each channel.
 */

NEVER_INLINE void stage_move_output(int8_t *work, int index, int32_t y, output_t *output)
{
    const step_t *step = STEP_OF(STORE, index);
    const int32_t *const columns = step->scales + step->input.rows, pitch = step->input.pitch;
    const int32_t *const end = columns + step->input.columns, *channel = end;
    const int8_t *row = row_at(work, &step->input, y);
    OMNIFLEX_STAGE(STAGE_MOVE);
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; ++c, channel += 3) {
        const int32_t multiplier = channel[1], bias = channel[2], *x = columns;
        const int8_t *from = row + c;
        output_t *const to = output + (step->scales[y] + channel[0]);
        UNROLL(1)
        do {
            const int32_t value = (*from * multiplier + bias) >> STORE_SHIFT;
            if (sizeof(output_t) == 1) to[*x] = saturate(value);
            else to[*x] = (output_t)smaller(larger(value, -32768), 32767);
            from += pitch;
        } while (++x != end);
    }
}
