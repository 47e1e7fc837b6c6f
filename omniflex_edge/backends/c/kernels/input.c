/* ---- An input as a map ----------------------------------------------------------------------- */

NEVER_INLINE void stage_stem_image(const uint8_t *image, int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(IMAGE, index);
    const int32_t channels = step->input.pitch;
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_STEM);
    image += y * step->input.row_bytes;
    for (int32_t x = 0; x < step->input.columns; ++x) {
        copy_pixels(to + x * step->output.pitch, image + x * channels, channels);
    }
}
