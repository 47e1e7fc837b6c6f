/* A Unicorn block hook that counts Thumb instructions. In Python it would be ten times slower. */

#include <stdint.h>

typedef struct {
    const uint16_t *code;
    const uint8_t *stage_at; /* for each halfword of code: 1 + the stage that begins there, or 0 */
    uint32_t *known;         /* for each: the last block seen there, as bytes << 16 | instructions */
    uint64_t *counts;        /* for each stage */
    uint32_t base, halfwords, stage;
} tally_t;

void count_block(void *engine, uint64_t address, uint32_t bytes, tally_t *tally)
{
    const uint32_t at = ((uint32_t)address - tally->base) / 2;
    (void)engine;
    if (at >= tally->halfwords || bytes / 2 > tally->halfwords - at) {
        ++tally->counts[tally->stage]; /* astray, but still on its way to the limit */
        return;
    }
    if (tally->known[at] >> 16 != bytes) {
        uint32_t count = 0;
        for (uint32_t i = at; i < at + bytes / 2; ++count) i += tally->code[i] >= 0xE800 ? 2 : 1;
        tally->known[at] = bytes << 16 | count;
    }
    if (tally->stage_at[at]) tally->stage = tally->stage_at[at] - 1u;
    tally->counts[tally->stage] += tally->known[at] & 0xFFFF;
}
