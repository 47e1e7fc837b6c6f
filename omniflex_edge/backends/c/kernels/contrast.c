/* ---- The graph branch ---------------------------------------------------------------------------
 *
 * The sums of a map, and after them those of its 3x3 max pool less the map.
 */

#if ON_PORTABLE

ALWAYS_INLINE void contrast_row(const map_t *map, const int8_t *above, const int8_t *row,
                                const int8_t *below, int32_t *totals, int32_t *peaks)
{
    const int32_t pitch = map->pitch, bytes = map->row_bytes;
    for (int32_t c = 0; c < pitch; ++c) {
        int32_t total = row[c], peak = 0;
        int32_t column = larger(larger(above[c], below[c]), total), pair = column;
        for (int32_t i = c + pitch; i < bytes; i += pitch) {
#if CONTRAST_STEPS > 1
            OPAQUE(i);
#endif
            const int32_t next = larger(larger(above[i], below[i]), row[i]);
            total += row[i];
            peak += larger(pair, next);
            pair = larger(column, next);
            column = next;
        }
        totals[c] += total;
        peaks[c] += peak + pair;
    }
}

#elif ON_DSP

/* Four channels' sums in 16 bits each, which is enough for 256 terms. */
typedef struct {
    uint32_t even, odd;
} tally_t;

ALWAYS_INLINE void tally_add(tally_t *tally, uint32_t bytes)
{
    __asm__("sxtab16 %0, %0, %1" : "+r"(tally->even) : "r"(bytes));
    __asm__("sxtab16 %0, %0, %1, ror #8" : "+r"(tally->odd) : "r"(bytes));
}

ALWAYS_INLINE void tally_flush(tally_t *tally, int32_t *sums)
{
    sums[0] += (int16_t)tally->even, sums[2] += (int32_t)tally->even >> 16;
    sums[1] += (int16_t)tally->odd, sums[3] += (int32_t)tally->odd >> 16;
    tally->even = tally->odd = 0;
}

ALWAYS_INLINE void contrast_row(const map_t *map, const int8_t *above, const int8_t *row,
                                const int8_t *below, int32_t *totals, int32_t *peaks)
{
    const int32_t pitch = map->pitch, columns = map->columns;
    for (int32_t c = 0; c < pitch; c += 4) {
        tally_t total = {0, 0}, peak = {0, 0};
        uint32_t column = larger_bytes(word_at(above + c), word_at(below + c));
        uint32_t pair = column = larger_bytes(column, word_at(row + c));
        tally_add(&total, word_at(row + c));
        for (int32_t x = 1, i = c + pitch; x < columns; ++x, i += pitch) {
            const uint32_t middle = word_at(row + i);
            const uint32_t next =
                larger_bytes(larger_bytes(word_at(above + i), word_at(below + i)), middle);
            tally_add(&peak, larger_bytes(pair, next));
            if (columns > 256 && x % 256 == 0) {
                tally_flush(&total, totals + c), tally_flush(&peak, peaks + c);
            }
            tally_add(&total, middle);
            pair = larger_bytes(column, next);
            column = next;
        }
        tally_add(&peak, pair);
        tally_flush(&total, totals + c), tally_flush(&peak, peaks + c);
    }
}

#else

/* Sixteen channels' sums in 16 bits each, which is enough for 256 terms. */
typedef struct {
    int16x8_t even, odd;
} tally_t;

ALWAYS_INLINE void tally_add(tally_t *tally, int8x16_t bytes)
{
    tally->even = vaddq_s16(tally->even, vmovlbq_s8(bytes));
    tally->odd = vaddq_s16(tally->odd, vmovltq_s8(bytes));
}

ALWAYS_INLINE void tally_flush(tally_t *tally, int32_t *sums)
{
    int16x8x2_t both;
    int16_t in_order[16];
    both.val[0] = tally->even, both.val[1] = tally->odd;
    vst2q_s16(in_order, both);
    for (int c = 0; c < 16; c += 4) {
        vstrwq_s32(sums + c, vaddq_s32(vldrwq_s32(sums + c), vldrhq_s32(in_order + c)));
    }
    tally->even = tally->odd = vdupq_n_s16(0);
}

ALWAYS_INLINE void contrast_row(const map_t *map, const int8_t *above, const int8_t *row,
                                const int8_t *below, int32_t *totals, int32_t *peaks)
{
    const int32_t pitch = map->pitch, columns = map->columns;
    for (int32_t c = 0; c < pitch; c += 16) {
        tally_t total = {vdupq_n_s16(0), vdupq_n_s16(0)}, peak = total;
        int8x16_t column = vmaxq_s8(vldrbq_s8(above + c), vldrbq_s8(below + c));
        int8x16_t pair = column = vmaxq_s8(column, vldrbq_s8(row + c));
        tally_add(&total, vldrbq_s8(row + c));
        UNROLL(1)
        for (int32_t x = 1, i = c + pitch; x < columns; ++x, i += pitch) {
            const int8x16_t middle = vldrbq_s8(row + i);
            const int8x16_t next =
                vmaxq_s8(vmaxq_s8(vldrbq_s8(above + i), vldrbq_s8(below + i)), middle);
            tally_add(&peak, vmaxq_s8(pair, next));
            if (columns > 256 && x % 256 == 0) {
                tally_flush(&total, totals + c), tally_flush(&peak, peaks + c);
            }
            tally_add(&total, middle);
            pair = vmaxq_s8(column, next);
            column = next;
        }
        tally_add(&peak, pair);
        tally_flush(&total, totals + c), tally_flush(&peak, peaks + c);
    }
}

#endif

NEVER_INLINE void stage_graph(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(CONTRAST, index);
    const map_t *map = &step->input;
    const int32_t last = map->rows - 1, channels = step->channels, shift = step->shift;
    const int8_t *row = row_at(work, map, y);
    int32_t *totals = words_at(work, step->output.offset), *peaks = totals + map->pitch;

    OMNIFLEX_STAGE(STAGE_GRAPH);
    if (y == 0) clear(totals, 2 * map->pitch);
    contrast_row(map, row_at(work, map, larger(y - 1, 0)), row,
                 row_at(work, map, smaller(y + 1, last)), totals, peaks);
    if (y != last) return;
    UNROLL(1)
    for (int32_t c = 0; c < channels; ++c) {
        const int32_t total = totals[c];
        totals[channels + c] = (peaks[c] - total) >> shift;
        totals[c] = (total + 128 * map->rows * map->columns) >> shift;
    }
}
