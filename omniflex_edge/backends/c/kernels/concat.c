/* ---- Maps side by side, or within padding ----------------------------------------------------- */

/* An input, and where in the output its first row, and each row's first element, go. */
typedef struct {
    map_t map;
    int32_t at;
    int16_t top, channels;
} part_t;

{% for source in paths %}
#if ON_{{ source.path.name | upper }}
{{ table("part_t", "parts", source.tables["parts"]) }}
#endif
{% endfor %}

NEVER_INLINE void copy_columns(int8_t *to, int32_t to_pitch, const int8_t *from, int32_t from_pitch,
                               int32_t columns, int32_t channels)
{
    UNROLL(1)
    for (; columns > 0; --columns, to += to_pitch, from += from_pitch) copy_run(to, from, channels);
}

NEVER_INLINE void stage_move_parts(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(CONCAT, index);
    const int32_t pitch = step->output.pitch;
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_MOVE);
    if (step->fill) copy_columns(to, pitch, step->fill, 0, step->output.columns, step->channels);
    UNROLL(1)
    for (const part_t *part = parts + step->start; part != parts + step->start + step->depth; ++part) {
        if ((uint32_t)(y - part->top) >= (uint32_t)part->map.rows) continue;
        copy_columns(to + part->at, pitch, row_at(work, &part->map, y - part->top), part->map.pitch,
                     part->map.columns, part->channels);
    }
}
