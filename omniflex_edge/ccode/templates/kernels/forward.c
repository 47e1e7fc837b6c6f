/* ---- The forward pass --------------------------------------------------------------------------
 *
 * The workspace begins with a cursor for each step. `steps` is sorted by kind, in the order below.
 */

#define STEP_COUNT (int)(sizeof steps / sizeof steps[0])
#define IS(KIND) (KIND##_STEPS && is_below(index, KIND##_FIRST + KIND##_STEPS))

/* Hides the index from GCC, which would make a jump table that on an M0+ calls into libgcc. */
ALWAYS_INLINE int is_below(int index, int end)
{
    OPAQUE(index);
    return index < end;
}

typedef char the_header_states_the_workspace_size[PLANNED_BYTES == WORKSPACE_BYTES ? 1 : -1];

ALWAYS_INLINE int forward(const uint8_t *image, int8_t *work, int32_t *logits)
{
    cursor_t *const cursors = (cursor_t *)(void *)work;
    int best = 0;
    for (volatile cursor_t *at = cursors; at != cursors + STEP_COUNT; ++at) at->x = 0, at->y = 0;
    UNROLL(1)
    for (size_t turn = 0; turn < sizeof schedule / sizeof schedule[0]; ++turn) {
        const int index = schedule[turn];
        cursor_t *const at = &cursors[index];
        if (IS(PIXELS)) stage_stem_pixels(image, work, index, at);
        else if (IS(POINTWISE)) stage_pointwise(work, index, at);
        else if (IS(CONV)) stage_stem(work, index, at);
#if SLIDING_STEPS
        else if (IS(SLIDING)) stage_stem_sliding(work, index, at->y++);
#endif
        else if (IS(DEPTHWISE)) stage_depthwise(work, index, at->y++);
        else if (IS(ADD)) stage_add(work, index, at->y++);
        else if (IS(MAX_POOL)) stage_pool_max(work, index, at->y++);
        else if (IS(AVERAGE_POOL)) stage_pool_average(work, index, at->y++);
        else if (IS(IMAGE)) stage_stem_image(image, work, at->y++);
        else if (IS(SELECT)) stage_stem_select(work, index, at->y++);
        else if (IS(SUM)) stage_pool_global(work, index, at->y++);
        else if (IS(CONTRAST)) stage_graph(work, index, at->y++);
#if HAS_ATTENTION
        else if (IS(TOKENS)) stage_stem_tokens(work, index, at->y++);
        else if (IS(ATTENTION)) attend(work, index);
#endif
        else if (IS(DENSE)) stage_dense(work, index, logits);
        else if (IS(RESCALE)) stage_pool_rescale(work, index, logits);
        else if (IS(HEAD)) stage_head(work, index, logits);
    }
    UNROLL(1)
    for (int k = 1; k < CLASS_COUNT; ++k) {
        if (logits[k] > logits[best]) best = k;
    }
    return best;
}
