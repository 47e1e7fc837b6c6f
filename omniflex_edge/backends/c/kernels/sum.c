/* ---- A map's sum over its positions -------------------------------------------------------------
 *
 * Each row is added to per-channel sums, which become features after the last.
 */

#if !ON_HELIUM

ALWAYS_INLINE void sum_row(const map_t *map, const int8_t *row, int32_t *totals)
{
    const int32_t pitch = map->pitch, bytes = map->row_bytes;
    for (const int32_t *stop = totals + pitch; totals != stop; totals += 4, row += 4) {
        int32_t a = totals[0], b = totals[1], c = totals[2], d = totals[3];
        for (const int8_t *x = row; x != row + bytes; x += pitch) {
            OPAQUE(x);
            a += x[0], b += x[1], c += x[2], d += x[3];
        }
        totals[0] = a, totals[1] = b, totals[2] = c, totals[3] = d;
    }
}

#else

ALWAYS_INLINE void sum_row(const map_t *map, const int8_t *row, int32_t *totals)
{
    const int32_t pitch = map->pitch, bytes = map->row_bytes;
    for (int32_t c = 0; c < pitch; c += 8) {
        int32x4_t low = vldrwq_s32(totals + c), high = vldrwq_s32(totals + c + 4);
        for (int32_t i = c; i < bytes; i += pitch) {
            low = vaddq_s32(low, vldrbq_s32(row + i)), high = vaddq_s32(high, vldrbq_s32(row + i + 4));
        }
        vstrwq_s32(totals + c, low), vstrwq_s32(totals + c + 4, high);
    }
}

#endif

NEVER_INLINE void stage_pool_global(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(SUM, index);
    const map_t *map = &step->input;
    int32_t *totals = words_at(work, step->output.offset);

    OMNIFLEX_STAGE(STAGE_POOL);
    if (y == 0) clear(totals, map->pitch);
    sum_row(map, row_at(work, map, y), totals);
    if (y != map->rows - 1) return;
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; ++c) {
        totals[c] = (totals[c] + 128 * map->rows * map->columns) >> step->shift;
    }
}
