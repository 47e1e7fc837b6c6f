/* ---- A 3x3 depthwise convolution at a stride of 1, on the DSP path -------------------------------
 *
 * A tile is 4, 5 or 6 neighbouring outputs, which share their inputs and their weights. The step's
 * window is the tile's. SMLAD wants two taps of one channel in a word: the top two rows are paired
 * column by column, and the third row with itself.
 *
 * Weights: for each channel, the int16 pairs (top, middle) of its three columns; the third row's
 *          first two, and its last two; and its multiplier. Its bias comes last if short, and fourth
 *          if long. They have been shifted, so that sums need not be.
 */

#if TILES_STEPS

/* On the stack, above 96 bytes of pairs: [2][12] words, each with a pair for two channels. */
typedef struct {
    const int32_t *taps;
    const int8_t *from;
    int8_t *to, *to_end;
    int32_t pitch, zero_point;
    const void *weights;
} tile_t;

/* The assembler's `.Lwidth` is the tile's. r0-r5 hold its sums, r12 walks the weights, lr the pairs. */
#define IF_WIDER(than, text) ".if .Lwidth > " #than "\n" text ".endif\n"
#define TAP(to, row, column) "ldr " #to ", [r7, #4 * (3 * (" #column ") + " #row ")]\n"
#define READ(word) "ldr " #word ", [r6, " #word "]\n"
#define PAIR(a, b, place) \
    "pkhbt r8, " #a ", " #b ", lsl #16\n str r8, [sp, #4 * (" #place ")]\n" \
    "pkhtb " #b ", " #b ", " #a ", asr #16\n str " #b ", [sp, #4 * (" #place ") + 48]\n"
#define PAIR_TWO_COLUMNS(left) \
    TAP(r0, 0, left) TAP(r1, 1, left) TAP(r2, 0, left + 1) TAP(r3, 1, left + 1) TAP(r4, 2, left) \
    TAP(r5, 2, left + 1) READ(r0) READ(r1) READ(r2) READ(r3) READ(r4) READ(r5) \
    PAIR(r0, r1, left) PAIR(r2, r3, left + 1) PAIR(r4, r5, 8 + left / 2)
#define PAIR_LAST_COLUMN \
    TAP(r0, 0, 6) TAP(r1, 1, 6) TAP(r4, 2, 6) READ(r0) READ(r1) READ(r4) \
    PAIR(r0, r1, 6) "str r4, [sp, #44]\n lsrs r4, #16\n str r4, [sp, #92]\n"

#if LONG_MULTIPLIERS
#define TOP_WEIGHTS "ldm r12!, {r8-r11}\n"
#define OPEN(sum) "smlad " #sum ", " #sum ", r8, r11\n"
#define TILE_SCALES "ldr r8, [r12], #4\n ldr r9, [sp, #116]\n"
#else
#define TOP_WEIGHTS "ldm r12!, {r8-r10}\n"
#define OPEN(sum) START(sum, sum, r8)
#define TILE_SCALES "ldr r9, [r12, #4]\n ldr r8, [r12], #8\n"
#endif
/* An output takes the place of its first column. */
#define TOP_ROWS(TAKE, sum, second, third) \
    OPEN(sum) TAKE(third) ADD(sum, second, r9) ADD(sum, third, r10)
#define THIRD_ROW_EVEN(sum, own, next) ADD(sum, own, r10) "smlabt " #sum ", " #next ", r11, " #sum "\n"
#define THIRD_ROW_ODD(sum, own, next) "smlatb " #sum ", " #own ", r10, " #sum "\n" ADD(sum, next, r11)
#define CHANNEL(TAKE) \
    ".if .Lwidth == 4\n ldm lr, {r0-r5}\n .elseif .Lwidth == 5\n ldm lr, {r0-r6}\n" \
    ".else\n ldm lr, {r0-r7}\n .endif\n" TOP_WEIGHTS TAKE(r0) TAKE(r1) \
    TOP_ROWS(TAKE, r0, r1, r2) TOP_ROWS(TAKE, r1, r2, r3) TOP_ROWS(TAKE, r2, r3, r4) \
    TOP_ROWS(TAKE, r3, r4, r5) IF_WIDER(4, TOP_ROWS(TAKE, r4, r5, r6)) \
    IF_WIDER(5, TOP_ROWS(TAKE, r5, r6, r7)) \
    "ldr r6, [lr, #32]\n ldr r7, [lr, #36]\n ldr r8, [lr, #40]\n" IF_WIDER(4, "ldr r9, [lr, #44]\n") \
    "ldr r11, [r12, #4]\n ldr r10, [r12], #8\n" TAKE(r6) TAKE(r7) THIRD_ROW_EVEN(r0, r6, r7) \
    TAKE(r8) THIRD_ROW_ODD(r1, r6, r7) IF_WIDER(4, TAKE(r9)) THIRD_ROW_EVEN(r2, r7, r8) \
    THIRD_ROW_ODD(r3, r7, r8) IF_WIDER(4, THIRD_ROW_EVEN(r4, r8, r9)) \
    IF_WIDER(5, THIRD_ROW_ODD(r5, r8, r9)) \
    TILE_SCALES "ldr r6, [sp, #104]\n ldr r7, [sp, #112]\n" \
    SCALE(r1, r8, r9) "add r10, r6, r7\n" SCALE(r2, r8, r9) SCALE(r3, r8, r9) \
    SATURATE(r1) SCALE(r0, r8, r9) SATURATE(r2) IF_WIDER(4, SCALE(r4, r8, r9)) \
    SATURATE(r3) IF_WIDER(5, SCALE(r5, r8, r9)) SATURATE(r0) "strb r1, [r6, r7]\n" \
    IF_WIDER(4, SATURATE(r4)) "strb r2, [r6, r7, lsl #1]\n" IF_WIDER(5, SATURATE(r5)) \
    "strb r3, [r10, r7, lsl #1]\n" IF_WIDER(4, "strb r4, [r6, r7, lsl #2]\n") \
    IF_WIDER(5, "strb r5, [r10, r7, lsl #2]\n") "strb r0, [r6], #1\n str r6, [sp, #104]\n"
#define TAKE_EVEN(pairs) "sxtb16 " #pairs ", " #pairs "\n"
#define TAKE_ODD(pairs) "sxtb16 " #pairs ", " #pairs ", ror #8\n"
#define DEPTHWISE_TILE(tile, width) \
    WITH_ALL_REGISTERS(tile, \
        ".set .Lwidth, " #width "\n ldm r0, {r0-r5, r12}\n push {r0-r5}\n sub sp, #96\n" \
        "1: ldr r7, [sp, #96]\n ldr r6, [sp, #100]\n mov lr, sp\n" \
        PAIR_TWO_COLUMNS(0) PAIR_TWO_COLUMNS(2) PAIR_TWO_COLUMNS(4) \
        ".if .Lwidth == 5\n" PAIR_LAST_COLUMN ".endif\n" IF_WIDER(5, PAIR_TWO_COLUMNS(6)) \
        "adds r6, #4\n str r6, [sp, #100]\n" \
        "2:" CHANNEL(TAKE_EVEN) CHANNEL(TAKE_ODD) "mov r0, sp\n cmp lr, r0\n add lr, #48\n beq 2b\n" \
        "ldr r0, [sp, #108]\n cmp r6, r0\n bne 1b\n add sp, #120\n")

NEVER_INLINE void depthwise_four(const tile_t *tile) { DEPTHWISE_TILE(*tile, 4); }

NEVER_INLINE void depthwise_five(const tile_t *tile) { DEPTHWISE_TILE(*tile, 5); }

NEVER_INLINE void depthwise_six(const tile_t *tile) { DEPTHWISE_TILE(*tile, 6); }

#undef TAP

/* As `find_taps` does, but a column at a time, which is quicker for so wide a window. */
NEVER_INLINE void find_tile_taps(int8_t *work, const step_t *step, int32_t x, int32_t y)
{
    const int32_t pitch = step->input.pitch;
    const int32_t fill = step->scratch + 4 * step->depth, top = y * step->stride_y - step->pad_top;
    const uint32_t bytes = (uint32_t)step->input.row_bytes;
    int32_t *tap = words_at(work, step->scratch), along = (x - step->pad_left) * pitch;
    int32_t rows[3], inside[3]; /* all ones, or 0 for a row of padding */
    UNROLL(3)
    for (int i = 0; i < 3; ++i) {
        inside[i] = -((uint32_t)(top + i) < (uint32_t)step->input.rows);
        rows[i] = inside[i] ? (int32_t)(row_at(work, &step->input, top + i) - work) : fill;
    }
    UNROLL(1)
    for (const int32_t *stop = tap + step->depth; tap != stop; tap += 3, along += pitch) {
        if ((uint32_t)along >= bytes) tap[0] = tap[1] = tap[2] = fill;
        else for (int i = 0; i < 3; ++i) tap[i] = rows[i] + (along & inside[i]);
    }
}

/* The last tile may overlap the one before it. */
NEVER_INLINE void stage_depthwise_tiles(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(TILES, index);
    const int32_t pitch = step->output.pitch, width = step->window_columns - 2;
    const int32_t last = step->output.columns - width;
    int8_t *const to = row_at(work, &step->output, y);
    int32_t listed = 0, clear_end = 0; /* the tile whose taps are listed, and how far they hold */
    tile_t tile;
    OMNIFLEX_STAGE(STAGE_DEPTHWISE);
    copy_fill(work, step);
    tile.taps = words_at(work, step->scratch), tile.weights = step->weights;
    tile.pitch = pitch, tile.zero_point = step->zero_point;
    for (int32_t x = 0;; x = smaller(x + width, last)) {
        if (x >= clear_end) {
            find_tile_taps(work, step, x, y);
            listed = x, clear_end = x + run_length(step, x, y);
        }
        tile.from = work + (x - listed) * pitch;
        tile.to = to + x * pitch, tile.to_end = tile.to + pitch;
        /* Only the widths in use are compiled. */
        if (TILE_WIDTHS >> 6 & 1 && (TILE_WIDTHS == 1 << 6 || width == 6)) depthwise_six(&tile);
        else if (TILE_WIDTHS >> 5 & 1 && (!(TILE_WIDTHS >> 4 & 1) || width == 5)) depthwise_five(&tile);
        else if (TILE_WIDTHS >> 4 & 1) depthwise_four(&tile);
        if (x == last) return;
    }
}

#endif
