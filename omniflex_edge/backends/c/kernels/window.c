/* ---- The taps of a window that works on each channel alone ----------------------------------- */

/* List the workspace offsets of the taps of output (x, y), and count them. A tap in the padding
 * gets the offset `fill`, or is left out if that is 0. */
ALWAYS_INLINE int32_t find_taps(int8_t *work, const step_t *step, int32_t x, int32_t y, int32_t fill,
                                int is_3x3)
{
    const int32_t pitch = step->input.pitch, top = y * step->stride_y - step->pad_top;
    const int32_t left = (x * step->stride_x - step->pad_left) * pitch;
    const int32_t rows = step->input.rows, bytes = step->input.row_bytes;
    const int32_t height = is_3x3 ? 3 : step->window_rows, length = is_3x3 ? 3 : step->window_columns;
    int32_t *const taps = words_at(work, step->scratch), *tap = taps;
    for (y = top; y != top + height * DILATION(step, y); y += DILATION(step, y)) {
        const int inside = (uint32_t)y < (uint32_t)rows;
        const uint32_t width = inside ? (uint32_t)bytes : 0;
        const int32_t row = (int32_t)(row_at(work, &step->input, inside ? y : 0) - work);
        for (int32_t i = 0, along = left; i < length; ++i, along += pitch * DILATION(step, x)) {
            const int32_t offset = (uint32_t)along < width ? row + along : fill;
            if (is_3x3 || offset) *tap++ = offset;
        }
    }
    return (int32_t)(tap - taps);
}

/* How many outputs from (x, y) on touch no padding, and so share one list of taps; or else 1. */
ALWAYS_INLINE int32_t run_length(const step_t *step, int32_t x, int32_t y)
{
    const int32_t top = y * step->stride_y - step->pad_top;
    const int inside = top >= 0 && top + WINDOW_HEIGHT(step) <= step->input.rows;
    return inside && x * step->stride_x >= step->pad_left ? larger(step->clear_end - x, 1) : 1;
}
