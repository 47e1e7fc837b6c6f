/* ---- The forward pass --------------------------------------------------------------------------
 *
 * The workspace begins with a cursor for each step. `steps` is sorted by kind, in the order below.
 */

#define STEP_COUNT (int)(sizeof steps / sizeof steps[0])
#define IS(KIND) is_below(index, KIND##_FIRST + KIND##_STEPS)
#define INPUT ((const uint8_t *)inputs[INPUT_COUNT == 1 ? 0 : steps[index].end])
#define OUTPUT outputs[OUTPUT_COUNT == 1 ? 0 : steps[index].end]

/* Hides the index from GCC, which would make a jump table that on an M0+ calls into libgcc. */
ALWAYS_INLINE int is_below(int index, int end)
{
    OPAQUE(index);
    return index < end;
}

typedef char the_header_states_the_workspace_size[PLANNED_BYTES == WORKSPACE_BYTES ? 1 : -1];

ALWAYS_INLINE void forward(const int8_t *const *inputs, int8_t *work, output_t *const *outputs)
{
    cursor_t *const cursors = (cursor_t *)(void *)work;

    for (volatile cursor_t *at = cursors; at != cursors + STEP_COUNT; ++at) at->x = 0, at->y = 0;
    UNROLL(1)
    for (size_t turn = 0; turn < sizeof schedule / sizeof schedule[0]; ++turn) {
        const int index = schedule[turn];
        cursor_t *const at = &cursors[index];

        if (0) continue;
{% for kind in kernels %}
#if {{ kind.KERNEL | upper }}_STEPS
        else if (IS({{ kind.KERNEL | upper }})) {{ kind.CALL }};
#endif
{% endfor %}
    }
}
