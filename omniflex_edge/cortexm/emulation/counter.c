/* Counts how often each block of Thumb code follows each other one, as a hook in Unicorn or from
 * QEMU's log. In Python it would be ten times slower. Places and lengths are in halfwords. */

#include <stdint.h>

typedef struct {
    uint64_t times, unforeseen;
    uint32_t at, length, from, from_length;
    uint32_t stage, instructions;
    uint32_t next; /* another edge into the same place, or 0 */
} edge_t;

typedef struct {
    const uint16_t *code;
    const uint16_t *stage_at; /* for each halfword of code: the stage that begins there, or 0 */
    uint32_t *edge_at;        /* for each: the newest edge into it, or 0 */
    uint32_t *expected_after; /* for each: twice the place that followed it, plus 1 if it did twice */
    edge_t *edges;            /* the first stands for the caller */
    uint64_t instructions;
    uint32_t base, halfwords, capacity, used, last, lost;
} tally_t;

/* A branch predictor that keeps to a target until it has been wrong twice running. */
static int foreseen(uint32_t *expected, uint32_t at)
{
    const int right = *expected / 2 == at;
    *expected = right ? *expected | 1 : *expected & 1 ? *expected - 1 : 2 * at;
    return right;
}

void count_block(void *engine, uint64_t address, uint32_t bytes, tally_t *tally)
{
    const uint32_t at = ((uint32_t)address - tally->base) / 2, length = bytes / 2;
    edge_t *const edges = tally->edges;
    const edge_t *const last = edges + tally->last;
    uint32_t stage, i;
    (void)engine;
    if (at >= tally->halfwords || length > tally->halfwords - at || tally->used == tally->capacity) {
        ++tally->instructions; /* astray, but still on its way to the limit */
        tally->lost = 1;
        return;
    }
    stage = tally->stage_at[at] ? tally->stage_at[at] : last->stage;
    for (i = tally->edge_at[at]; i; i = edges[i].next) {
        if (edges[i].from == last->at && edges[i].from_length == last->length &&
            edges[i].length == length && edges[i].stage == stage) break;
    }
    if (!i) {
        uint32_t count = 0;
        for (uint32_t k = at; k < at + length; ++count) k += tally->code[k] >= 0xE800 ? 2 : 1;
        i = tally->used++;
        edges[i] = (edge_t){0, 0, at, length, last->at, last->length, stage, count, tally->edge_at[at]};
        tally->edge_at[at] = i;
    }
    ++edges[i].times;
    tally->instructions += edges[i].instructions;
    edges[i].unforeseen += !foreseen(tally->expected_after + last->at + last->length, at);
    tally->last = i;
}

void count_blocks(const uint32_t *addresses_and_bytes, uint32_t count, tally_t *tally)
{
    for (; count; --count, addresses_and_bytes += 2) {
        count_block(0, addresses_and_bytes[0], addresses_and_bytes[1], tally);
    }
}
