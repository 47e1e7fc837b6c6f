/* ---- Bilinear resizing ---------------------------------------------------------------------------
 *
 * `scales` holds two input rows and the second one's weight for each row, and then the same for each
 * column, with offsets for columns.
 */

NEVER_INLINE void stage_resize(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(RESIZE, index);
    const int32_t *row = step->scales + 3 * y, *column = step->scales + 3 * step->output.rows;
    const int8_t *above = row_at(work, &step->input, row[0]), *below = row_at(work, &step->input, row[1]);
    const int32_t one = 1 << RESIZE_BITS, down = row[2], pitch = step->output.pitch;
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_RESIZE);
    for (int32_t x = step->output.columns; x > 0; --x, column += 3, to += pitch) {
        const int8_t *a = above + column[0], *b = above + column[1];
        const int8_t *c = below + column[0], *d = below + column[1];
        const int32_t wd = down * column[2], wc = down * one - wd;
        const int32_t wb = column[2] * one - wd, wa = (one - down) * one - wb;
        UNROLL(1)
        for (int32_t i = 0; i < step->channels; i += 4) {
#if ON_HELIUM
            int32x4_t sum = vmlaq_n_s32(vmulq_n_s32(vldrbq_s32(a + i), wa), vldrbq_s32(b + i), wb);
            sum = vmlaq_n_s32(vmlaq_n_s32(sum, vldrbq_s32(c + i), wc), vldrbq_s32(d + i), wd);
            vstrbq_s32(to + i, vrshrq_n_s32(sum, 2 * RESIZE_BITS));
#else
            UNROLL(4)
            for (int32_t k = 0; k < 4; ++k) {
                const int32_t sum = a[i + k] * wa + b[i + k] * wb + c[i + k] * wc + d[i + k] * wd;
                to[i + k] = (int8_t)((sum + one * one / 2) >> 2 * RESIZE_BITS);
            }
#endif
        }
    }
}
