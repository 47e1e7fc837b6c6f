/* ---- Convolutions -------------------------------------------------------------------------------
 *
 * Each packs the windows of four positions as the lanes of one product.
 */

/* A convolution's scratch is its vectors, then its patches of pixels or its sums. */
ALWAYS_INLINE int32_t *after_vectors(int8_t *work, const step_t *step)
{
    return words_at(work, step->scratch) + VECTOR_WORDS(PADDED(step->depth));
}

/* From packed vectors to the outputs of four positions, of which (x, y) is the first. */
ALWAYS_INLINE void project(int8_t *work, const step_t *step, int32_t x, int32_t y)
{
    const uint8_t *weights = (const uint8_t *)step->weights;
    const int32_t pitch = step->output.pitch, depth = step->depth;
    int32_t *vectors = words_at(work, step->scratch), *sums = after_vectors(work, step);
    int8_t *to = row_at(work, &step->output, y) + x * pitch;
#if TRIPLE_STEPS
    if (step->in_triples || !(FUSED_STEPS || UNFUSED_STEPS)) {
        multiply_triples(weights, step->channels, pitch, depth, vectors, to, step->zero_point);
        return;
    }
#endif
#if FUSED_STEPS
    if (!UNFUSED_STEPS || !step->scales) {
        multiply_fused(weights, pitch, depth, vectors, to, step->zero_point);
        return;
    }
#endif
    prepare(vectors, depth);
    UNROLL(1)
    for (int32_t done = 0; done < step->channels; done += ROWS_AT_ONCE) {
        const int32_t rows = smaller(step->channels - done, ROWS_AT_ONCE);
        const int32_t *scales = step->scales + 2 * done;
#if BLENDED_SUMS
        multiply_blended(weights + done * depth, rows, depth, vectors, sums);
#else
        multiply(weights + done * depth, rows, depth, vectors, sums);
#endif
        if (HAS_POSITION && step->position) {
            const int16_t *position = step->position + (y * step->output.columns + x) * pitch;
            requantize(sums, scales, rows, position + 4 * done, to + done, pitch, 0, 0);
        } else {
            requantize(sums, scales, rows, NULL, to + done, pitch, step->zero_point,
                       HAS_SHIFTS * step->shift);
        }
    }
}

/* `fill` holds twelve bytes: whole pixels of up to four channels. */
NEVER_INLINE void gather_edge_pixels(const uint8_t *image, int index, int32_t top, int32_t first,
                                     int32_t *patch)
{
    const step_t *step = STEP_OF(PIXELS, index);
    const int32_t *fill = (const int32_t *)(const void *)step->fill;
    const int32_t run = step->window_columns * step->input.pitch, bytes = step->input.row_bytes;
    const int32_t start = larger(first, 0), count = smaller(first + run, bytes) - start;
    const int32_t bottom = smaller(top + step->window_rows, step->input.rows);
    volatile int32_t *word = patch;
    UNROLL(1)
    for (int32_t i = 0; i < step->depth; i += 12, word += 3) {
#if PIXELS_STEPS > 1
        OPAQUE(i);
#endif
        word[0] = fill[0], word[1] = fill[1], word[2] = fill[2];
    }
    if (count <= 0) return;
    UNROLL(1)
    for (int32_t y = larger(top, 0); y < bottom; ++y) {
        int8_t *to = (int8_t *)patch + ((y - top) * run + start - first);
        copy_pixels(to, image + y * bytes + start, smaller(count, run));
    }
}

/* A convolution of the image. Like the others, it takes four positions at a time, and so may begin
 * the next row. Positions past the end of the map come to no use. */
NEVER_INLINE void stage_stem_pixels(const uint8_t *image, int8_t *work, int index, cursor_t *at)
{
    const step_t *step = STEP_OF(PIXELS, index);
    const int32_t run = step->window_columns * step->input.pitch, bytes = step->input.row_bytes;
    const int32_t size = PADDED(step->depth), row = at->y;
    int8_t *patches = (int8_t *)after_vectors(work, step);
    int32_t x = at->x, y = row;
    OMNIFLEX_STAGE(STAGE_STEM);
    do {
        const int32_t column = x;
        UNROLL(1)
        for (int8_t *patch = patches; patch != patches + 4 * size; patch += size) {
            const int32_t top = y * step->stride_y - step->pad_top;
            const int32_t first = (x * step->stride_x - step->pad_left) * step->input.pitch;
            if (top >= 0 && top + step->window_rows <= step->input.rows && first >= 0 &&
                first + run <= bytes) {
                const uint8_t *from = image + top * bytes + first;
                UNROLL(3)
                for (int32_t i = 0; i < step->window_rows; ++i) {
                    copy_pixels(patch + i * run, from + i * bytes, run);
                }
            } else {
                gather_edge_pixels(image, index, top, first, (int32_t *)(void *)patch);
            }
            if (++x == step->output.columns) x = 0, ++y;
            if (PIXELS_STEPS > 1) OPAQUE(patch);
        }
        pack_for(step, words_at(work, step->scratch), patches, patches + size, patches + 2 * size,
                 patches + 3 * size, size);
        project(work, step, column, row);
    } while (y == row);
    at->x = (int16_t)x, at->y = (int16_t)y;
}

/* To column `x` of the cursor's row, which lies in a later row. */
ALWAYS_INLINE void move_to(cursor_t *at, int32_t x, int32_t columns)
{
    do {
        ++at->y, x -= columns;
        OPAQUE(x);
    } while (x >= columns);
    at->x = (int16_t)x;
}

/* The four windows lie side by side, clear of the left and right edges. */
NEVER_INLINE void gather_clear(int8_t *work, int index, int32_t x, int32_t y)
{
    const step_t *step = STEP_OF(CONV, index);
    const int32_t pitch = step->input.pitch, gap = step->stride_x * pitch;
    const int32_t left = x * gap - step->pad_left * pitch, top = y * step->stride_y - step->pad_top;
    int32_t *to = words_at(work, step->scratch);
    UNROLL(1)
    for (y = top; y != top + step->window_rows * DILATION(step, y); y += DILATION(step, y)) {
        const int32_t runs = DILATION(step, x) > 1 ? step->window_columns : 1;
        const int32_t count = runs > 1 ? pitch : step->window_columns * pitch;
        const int8_t *from = row_at(work, &step->input, y) + left;
        for (int32_t run = 0; run < runs; ++run, from += DILATION(step, x) * pitch) {
            to = pack_for(step, to, from, from + gap, from + 2 * gap, from + 3 * gap, count);
        }
    }
}

/* Any four windows, tap by tap. */
NEVER_INLINE void gather_edges(int8_t *work, int index, int32_t x, int32_t y)
{
    const step_t *step = STEP_OF(CONV, index);
    const int32_t pitch = step->input.pitch, bytes = step->input.row_bytes;
    const int32_t gap = DILATION(step, x) * pitch;
    int32_t *to = words_at(work, step->scratch), tops[4], lefts[4];
    UNROLL(4)
    for (int lane = 0; lane < 4; ++lane) {
        tops[lane] = y * step->stride_y - step->pad_top;
        lefts[lane] = (x * step->stride_x - step->pad_left) * pitch;
        if (++x == step->output.columns) x = 0, ++y;
    }
    const int8_t *fill = step->fill ? step->fill : work; /* lanes past the map's end read anything */
    UNROLL(1)
    for (int32_t down = 0; down < WINDOW_HEIGHT(step); down += DILATION(step, y)) {
        const int8_t *rows[4];
        uint32_t widths[4]; /* 0 for a row of padding */
        UNROLL(4)
        for (int lane = 0; lane < 4; ++lane) {
            const int inside = (uint32_t)(tops[lane] + down) < (uint32_t)step->input.rows;
            rows[lane] = row_at(work, &step->input, inside ? tops[lane] + down : 0);
            widths[lane] = inside ? (uint32_t)bytes : 0;
        }
#define TAP(lane) \
    ((uint32_t)(lefts[lane] + along) < widths[lane] ? rows[lane] + (lefts[lane] + along) : fill)
        UNROLL(1)
        for (int32_t along = 0; along != step->window_columns * gap; along += gap) {
            to = pack_for(step, to, TAP(0), TAP(1), TAP(2), TAP(3), pitch);
        }
#undef TAP
    }
}

NEVER_INLINE void stage_stem(int8_t *work, int index, cursor_t *at)
{
    const step_t *step = STEP_OF(CONV, index);
    const int32_t row = at->y, top = row * step->stride_y - step->pad_top;
    const int inside = top >= 0 && top + WINDOW_HEIGHT(step) <= step->input.rows;
    const int32_t clear_end = inside ? step->clear_end : 0, columns = step->output.columns;
    int32_t x = at->x;
    OMNIFLEX_STAGE(STAGE_STEM);
    for (; x < columns; x += 4) {
        if (x + 4 <= clear_end && x * step->stride_x >= step->pad_left) gather_clear(work, index, x, row);
        else gather_edges(work, index, x, row);
        project(work, step, x, row);
    }
    move_to(at, x, columns);
}

#if SLIDING_STEPS
/* Three columns of the sliding vectors' six. */
ALWAYS_INLINE void pack_columns(int32_t *to, const int8_t *a, const int8_t *b, const int8_t *c,
                                int32_t count)
{
    const int8_t *stop = a + count;
    uint32_t x, y, z, even;
    do {
        __asm__ volatile("ldr %[x], [%[a]], #4\n ldr %[y], [%[b]], #4\n ldr %[z], [%[c]], #4\n"
                         STORE_ODD("%[y]", 28) "str %[even], [%[to], #4]\n"
                         STORE_ODD("%[z]", 32) "str %[even], [%[to], #8]\n"
                         STORE_ODD("%[x]", 24) "str %[even], [%[to]], #48\n"
                         : [to] "+r"(to), [a] "+r"(a), [b] "+r"(b), [c] "+r"(c),
                           [x] "=r"(x), [y] "=r"(y), [z] "=r"(z), [even] "=r"(even)
                         : : "memory");
    } while (a != stop);
}

/* Here lane 2 starts last. */
#undef BIAS_OF_r8
#undef BIAS_OF_r9
#define BIAS_OF_r8 "r2"
#define BIAS_OF_r9 "r6"

/* Each tap begins with the two columns that the one before left in r10 and r11. */
#if OMNIFLEX_DUAL_ISSUE
/* Each load goes beside the last use of what it replaces. The last tap leaves lane 3 undone. */
#define LAST_LANE(DO, even, odd, LOAD) \
    DO(odd, r9, r11) FETCH_BYTES DO(even, r8, r11) LOAD WIDEN_BLENDED
#define FIRST_LANE(DO, even, odd, lane) DO(odd, r9, lane) MOVE_MATRIX DO(even, r8, lane)
#define MOST_OF_THREE_TAPS(DO) \
    FIRST_LANE(DO, r0, r4, r10) "ldr r10, [lr, #-4]\n" TWO_ROWS(DO, r3, r7, r11) "ldr r11, [lr]\n" \
    TWO_ROWS(DO, r1, r5, r10) LAST_LANE(DO, r2, r6, "") \
    FIRST_LANE(ADD, r0, r4, r10) "ldr r10, [lr, #4]\n" TWO_ROWS(ADD, r1, r5, r11) \
    "ldr r11, [lr, #8]\n" TWO_ROWS(ADD, r2, r6, r10) LAST_LANE(ADD, r3, r7, "") \
    FIRST_LANE(ADD, r1, r5, r10) "ldr r10, [lr]\n" TWO_ROWS(ADD, r2, r6, r11) \
    "ldr r11, [lr, #12]\n" ADD(r4, r9, r10) "add lr, #24\n" ADD(r0, r8, r10)
#define FIRST_TAPS(DO) \
    FETCH_BYTES "ldr r10, [lr, #-8]\n ldr r11, [lr, #4]\n" WIDEN_BLENDED MOST_OF_THREE_TAPS(DO)
#define NEXT_TAPS \
    "ldr r10, [lr, #-8]\n" LAST_LANE(ADD, r3, r7, "ldr r11, [lr, #4]\n") MOST_OF_THREE_TAPS(ADD)
#define LAST_TAPS TWO_ROWS(ADD, r3, r7, r11)
#else
#define LANES(DO, even_a, odd_a, even_b, odd_b) \
    TWO_ROWS(DO, even_a, odd_a, r10) TWO_ROWS(DO, even_b, odd_b, r11)
#define FIRST_TAPS(DO) \
    FETCH_BYTES "ldr r10, [lr, #-8]\n ldr r11, [lr, #4]\n" WIDEN_BLENDED LANES(DO, r0, r4, r3, r7) \
    "ldrd r10, r11, [lr, #-4]\n" LANES(DO, r1, r5, r2, r6) \
    FETCH_BYTES WIDEN_BLENDED LANES(ADD, r0, r4, r1, r5) \
    "ldrd r10, r11, [lr, #4]\n" LANES(ADD, r2, r6, r3, r7) \
    FETCH_BYTES WIDEN_BLENDED LANES(ADD, r1, r5, r2, r6) \
    "ldr r10, [lr, #12]\n ldr r11, [lr], #24\n" LANES(ADD, r3, r7, r0, r4)
#define NEXT_TAPS FIRST_TAPS(ADD)
#define LAST_TAPS ""
#endif

NEVER_INLINE void multiply_sliding(const uint8_t *weights, int32_t pitch, int32_t pairs,
                                   const int32_t *vectors, int8_t *to, int32_t zero_point)
{
    product_t product = plan(weights, pairs, vectors, 6, to, to + pitch);
    product.entry = (uint32_t)(pairs - 1) % 6;
    product.gap = pitch, product.zero_point = zero_point;
    UNROLLED_PRODUCT(product, LOAD_BIASES FIRST_TAPS(START_FUSED), NEXT_TAPS, 6, "",
                     LAST_TAPS REQUANTIZE);
}

/* A convolution three wide at a stride of 1, whose rows are whole groups of four positions. */
NEVER_INLINE void stage_stem_sliding(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(SLIDING, index);
    const int32_t pitch = step->input.pitch, top = y * step->stride_y - step->pad_top;
    const int32_t pairs = step->window_rows * pitch >> 1;
    int8_t *to = row_at(work, &step->output, y);
    const int8_t *const stop = to + step->output.row_bytes;
    OMNIFLEX_STAGE(STAGE_STEM);
    for (int32_t left = -step->pad_left * pitch; to != stop; left += 4 * pitch) {
        int32_t *vectors = words_at(work, step->scratch);
        UNROLL(1)
        for (y = top; y != top + step->window_rows; ++y, vectors += 3 * pitch) {
            const int inside = (uint32_t)y < (uint32_t)step->input.rows;
            const uint32_t width = inside ? (uint32_t)step->input.row_bytes : 0;
            const int8_t *row = row_at(work, &step->input, inside ? y : 0);
#define COLUMN(i) ((uint32_t)(left + i * pitch) < width ? row + (left + i * pitch) : step->fill)
            pack_columns(vectors, COLUMN(0), COLUMN(1), COLUMN(2), pitch);
            pack_columns(vectors + 3, COLUMN(3), COLUMN(4), COLUMN(5), pitch);
#undef COLUMN
        }
        multiply_sliding((const uint8_t *)step->weights, step->output.pitch, pairs,
                         words_at(work, step->scratch), to, step->zero_point);
        to += 4 * step->output.pitch;
    }
}
#endif

/* A 1x1 convolution with no stride or padding. Its four inputs lie side by side. */
NEVER_INLINE void stage_pointwise(int8_t *work, int index, cursor_t *at)
{
    const step_t *step = STEP_OF(POINTWISE, index);
    const int32_t row = at->y, pitch = step->input.pitch, columns = step->output.columns;
    int32_t x = at->x;
    const int8_t *from = row_at(work, &step->input, row) + x * pitch;
    OMNIFLEX_STAGE(STAGE_POINTWISE);
    for (; x < columns; x += 4, from += 4 * pitch) {
        pack_for(step, words_at(work, step->scratch), from, from + pitch, from + 2 * pitch,
                 from + 3 * pitch, pitch);
        project(work, step, x, row);
    }
    move_to(at, x, columns);
}
