/* ---- The taps of a window that works on each channel alone ----------------------------------- */

/* List the workspace offsets of the taps of output (x, y), and count them. A tap in the padding
 * is left out, or if it `pads`, reads what `copy_fill` copied. The window is `height` by `length`. */
ALWAYS_INLINE int32_t find_taps(int8_t *work, const step_t *step, int32_t x, int32_t y, int pads,
                                int32_t height, int32_t length)
{
    const int32_t pitch = step->input.pitch, top = y * step->stride_y - step->pad_top;
    const int32_t left = (x * step->stride_x - step->pad_left) * pitch;
    const int32_t rows = step->input.rows, bytes = step->input.row_bytes;
    const int32_t fill = step->scratch + 4 * step->depth;
    int32_t *const taps = words_at(work, step->scratch), *tap = taps;
    for (y = top; y != top + height * DILATION(step, y); y += DILATION(step, y)) {
        const int inside = (uint32_t)y < (uint32_t)rows;
        const uint32_t width = inside ? (uint32_t)bytes : 0;
        const int32_t row = (int32_t)(row_at(work, &step->input, inside ? y : 0) - work);
        for (int32_t i = 0, along = left; i < length; ++i, along += pitch * DILATION(step, x)) {
            const int within = (uint32_t)along < width;
            if (pads || within) *tap++ = within ? row + along : fill;
        }
    }
    return (int32_t)(tap - taps);
}

/* Put `fill` in the scratch, after the taps. */
ALWAYS_INLINE void copy_fill(int8_t *work, const step_t *step)
{
    const int32_t *from = (const int32_t *)(const void *)step->fill, count = step->output.pitch >> 2;
    volatile int32_t *copy = words_at(work, step->scratch) + step->depth;
    if (!from) return;
    UNROLL(4)
    for (int32_t i = 0; i < count; ++i) copy[i] = from[i];
}

/* How many outputs from (x, y) on touch no padding, and so share one list of taps; or else 1. */
ALWAYS_INLINE int32_t run_length(const step_t *step, int32_t x, int32_t y)
{
    const int32_t top = y * step->stride_y - step->pad_top;
    const int inside = top >= 0 && top + WINDOW_HEIGHT(step) <= step->input.rows;
    return inside && x * step->stride_x >= step->pad_left ? larger(step->clear_end - x, 1) : 1;
}
