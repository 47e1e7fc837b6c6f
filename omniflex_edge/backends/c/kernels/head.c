/* ---- A last dense layer on pooled features --------------------------------------------------- */

#if !ON_HELIUM

ALWAYS_INLINE int32_t weigh_features(const int32_t *features, const int16_t *weights, int32_t count)
{
    int32_t total = 0;
    UNROLL(8)
    for (int32_t i = 0; i < count; ++i) total += features[i] * weights[i] >> HEAD_SHIFT;
    return total;
}

#else

ALWAYS_INLINE int32_t weigh_features(const int32_t *features, const int16_t *weights, int32_t count)
{
    int32_t total = 0, i = 0;
    UNROLL(4)
    for (; i + 4 <= count; i += 4) {
        const int32x4_t terms = vmulq_s32(vldrwq_s32(features + i), vldrhq_s32(weights + i));
        total = vaddvaq_s32(total, vshrq_n_s32(terms, HEAD_SHIFT));
    }
    for (; i < count; ++i) total += features[i] * weights[i] >> HEAD_SHIFT;
    return total;
}

#endif

/* One vector of pooled features adds its share to the outputs. The first brings their biases. */
NEVER_INLINE void stage_head(int8_t *work, int index, int32_t *outputs)
{
    const step_t *step = STEP_OF(HEAD, index);
    const int32_t *features = words_at(work, step->input.offset);
    const int32_t *before = step->scales ? step->scales : outputs;
    const int16_t *weights = (const int16_t *)step->weights;
    OMNIFLEX_STAGE(STAGE_HEAD);
    UNROLL(1)
    for (int k = 0; k < step->channels; ++k, weights += step->depth) {
        outputs[k] = before[k] + weigh_features(features, weights, step->depth);
    }
}
