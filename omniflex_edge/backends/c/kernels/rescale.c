/* ---- Pooled features, scaled ----------------------------------------------------------------- */

NEVER_INLINE void stage_pool_rescale(int8_t *work, int index, int32_t *outputs)
{
    const step_t *step = STEP_OF(RESCALE, index);
    const int32_t *features = words_at(work, step->input.offset);
    OMNIFLEX_STAGE(STAGE_POOL);
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; ++c) finish(work, step, c, features[c], outputs);
}
