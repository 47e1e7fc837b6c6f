/* ---- The stages: one for each kind of step -----------------------------------------------------
 *
 * A stage computes its step's next row. Where a model has only one step of a kind, `STEP_OF` lets
 * the compiler treat all its sizes as constants.
 */

#define STEP_OF(KIND, index) (&steps[KIND##_STEPS == 1 ? KIND##_FIRST : (index)])

/* Called with a stage's number as each `stage_` function begins. Define it to profile on a board. */
#ifndef OMNIFLEX_STAGE
#define OMNIFLEX_STAGE(stage) ((void)0)
#endif

enum {
    STAGE_STEM, STAGE_GRAPH, STAGE_QUERIES, STAGE_SCORES, STAGE_SOFTMAX, STAGE_CONTEXT,
    STAGE_OUTPUT, STAGE_NORM, STAGE_HEAD, STAGE_POINTWISE, STAGE_DEPTHWISE, STAGE_ADD, STAGE_POOL,
    STAGE_DENSE
};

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
        }
        pack(words_at(work, step->scratch), patches, patches + size, patches + 2 * size,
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
    for (y = top; y != top + step->window_rows; ++y) {
        const int8_t *from = row_at(work, &step->input, y) + left;
        to = pack(to, from, from + gap, from + 2 * gap, from + 3 * gap, step->window_columns * pitch);
    }
}

/* Any four windows, tap by tap. */
NEVER_INLINE void gather_edges(int8_t *work, int index, int32_t x, int32_t y)
{
    const step_t *step = STEP_OF(CONV, index);
    const int32_t pitch = step->input.pitch, bytes = step->input.row_bytes;
    int32_t *to = words_at(work, step->scratch), tops[4], lefts[4];
    UNROLL(4)
    for (int lane = 0; lane < 4; ++lane) {
        tops[lane] = y * step->stride_y - step->pad_top;
        lefts[lane] = (x * step->stride_x - step->pad_left) * pitch;
        if (++x == step->output.columns) x = 0, ++y;
    }
    const int8_t *fill = step->fill ? step->fill : work; /* lanes past the map's end read anything */
    UNROLL(1)
    for (int32_t down = 0; down < step->window_rows; ++down) {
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
        for (int32_t along = 0; along != step->window_columns * pitch; along += pitch) {
            to = pack(to, TAP(0), TAP(1), TAP(2), TAP(3), pitch);
        }
#undef TAP
    }
}

NEVER_INLINE void stage_stem(int8_t *work, int index, cursor_t *at)
{
    const step_t *step = STEP_OF(CONV, index);
    const int32_t row = at->y, top = row * step->stride_y - step->pad_top;
    const int inside = top >= 0 && top + step->window_rows <= step->input.rows;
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
        pack(words_at(work, step->scratch), from, from + pitch, from + 2 * pitch, from + 3 * pitch,
             pitch);
        project(work, step, x, row);
    }
    move_to(at, x, columns);
}

/* List the workspace offsets of the taps of output (x, y), and count them. A tap in the padding
 * gets the offset `fill`, or is left out if that is 0. */
ALWAYS_INLINE int32_t find_taps(int8_t *work, const step_t *step, int32_t x, int32_t y, int32_t fill,
                                int is_3x3)
{
    const int32_t pitch = step->input.pitch, top = y * step->stride_y - step->pad_top;
    const int32_t left = (x * step->stride_x - step->pad_left) * pitch;
    const int32_t rows = step->input.rows, bytes = step->input.row_bytes;
    const int32_t height = is_3x3 ? 3 : step->window_rows, length = is_3x3 ? 3 : step->window_columns;
    int32_t *const taps = words_at(work, step->scratch), *tap = taps;
    for (y = top; y != top + height; ++y) {
        const int inside = (uint32_t)y < (uint32_t)rows;
        const uint32_t width = inside ? (uint32_t)bytes : 0;
        const int32_t row = (int32_t)(row_at(work, &step->input, inside ? y : 0) - work);
        for (int32_t i = 0, along = left; i < length; ++i, along += pitch) {
            const int32_t offset = (uint32_t)along < width ? row + along : fill;
            if (is_3x3 || offset) *tap++ = offset;
        }
    }
    return (int32_t)(tap - taps);
}

/* How many outputs from (x, y) on touch no padding, and so share one list of taps; or else 1. */
ALWAYS_INLINE int32_t run_length(const step_t *step, int32_t x, int32_t y)
{
    const int32_t top = y * step->stride_y - step->pad_top;
    const int inside = top >= 0 && top + step->window_rows <= step->input.rows;
    return inside && x * step->stride_x >= step->pad_left ? larger(step->clear_end - x, 1) : 1;
}

/* Its scratch is the taps, then a copy of `fill`. */
NEVER_INLINE void stage_depthwise(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(DEPTHWISE, index);
    const int32_t pitch = step->output.pitch, fill = step->scratch + 4 * step->depth;
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_DEPTHWISE);
    if (step->fill) {
        const int32_t *from = (const int32_t *)(const void *)step->fill;
        volatile int32_t *copy = words_at(work, fill);
        UNROLL(4)
        for (int32_t i = 0; i < pitch >> 2; ++i) copy[i] = from[i];
    }
    for (int32_t x = 0, run; x < step->output.columns; x += run) {
        find_taps(work, step, x, y, fill, ONLY_3X3);
        run = run_length(step, x, y);
        depthwise(step, work, words_at(work, step->scratch), run, to + x * pitch);
    }
}

ALWAYS_INLINE void pool(int8_t *work, const step_t *step, int32_t y, int average)
{
    const int32_t pitch = step->output.pitch, *taps = words_at(work, step->scratch);
    int8_t *to = row_at(work, &step->output, y);
    for (int32_t x = 0; x < step->output.columns;) {
        const int32_t count = find_taps(work, step, x, y, 0, 0), stop = x + run_length(step, x, y);
        for (const int8_t *from = work; x != stop; ++x, to += pitch, from += step->stride_x * pitch) {
            if (average) average_pool(step, from, taps, count, to);
            else max_pool(step, from, taps, count, to);
        }
    }
}

NEVER_INLINE void stage_pool_max(int8_t *work, int index, int32_t y)
{
    OMNIFLEX_STAGE(STAGE_POOL);
    pool(work, STEP_OF(MAX_POOL, index), y, 0);
}

NEVER_INLINE void stage_pool_average(int8_t *work, int index, int32_t y)
{
    OMNIFLEX_STAGE(STAGE_POOL);
    pool(work, STEP_OF(AVERAGE_POOL, index), y, 1);
}

/* A position bias takes the place of the other map, as `fill`. */
NEVER_INLINE void stage_add(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(ADD, index);
    OMNIFLEX_STAGE(STAGE_ADD);
    add(step, row_at(work, &step->input, y),
        step->fill ? step->fill + y * step->input.row_bytes : row_at(work, &step->other, y),
        row_at(work, &step->output, y));
}

/* The image as a map, for a reader that is not a convolution. */
NEVER_INLINE void stage_stem_image(const uint8_t *image, int8_t *work, int32_t y)
{
    const step_t *step = &steps[IMAGE_FIRST];
    const int32_t channels = step->input.pitch;
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_STEM);
    image += y * step->input.row_bytes;
    for (int32_t x = 0; x < step->input.columns; ++x) {
        copy_pixels(to + x * step->output.pitch, image + x * channels, channels);
    }
}

/* Each output is a chosen channel of the input, held within limits. `scales` gives all three. */
NEVER_INLINE void stage_stem_select(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(SELECT, index);
    const int32_t *choice = step->scales;
    const int32_t from_pitch = step->input.pitch, pitch = step->output.pitch;
    OMNIFLEX_STAGE(STAGE_STEM);
    for (int32_t c = 0; c < step->channels; ++c, choice += 3) {
        const int32_t low = choice[1], high = choice[2];
        const int8_t *from = row_at(work, &step->input, y) + choice[0];
        int8_t *to = row_at(work, &step->output, y) + c;
        UNROLL(1)
        for (int32_t x = step->output.columns; x > 0; --x, from += from_pitch, to += pitch) {
            *to = (int8_t)smaller(larger(*from, low), high);
        }
    }
}

/* Add a row to its map's sums, which become features after the last. With `contrast`, those of the
 * 3x3 max pool less the map follow them. */
ALWAYS_INLINE void pool_features(int8_t *work, const step_t *step, int32_t y, int contrast)
{
    const map_t *map = &step->input;
    const int32_t last = map->rows - 1, channels = step->channels, shift = step->shift;
    const int8_t *row = row_at(work, map, y);
    int32_t *totals = words_at(work, step->output.offset), *peaks = totals + map->pitch;
    if (y == 0) clear(totals, map->pitch << contrast);
    if (!contrast) sum_row(map, row, totals);
    else contrast_row(map, row_at(work, map, larger(y - 1, 0)), row,
                      row_at(work, map, smaller(y + 1, last)), totals, peaks);
    if (y != last) return;
    UNROLL(1)
    for (int32_t c = 0; c < channels; ++c) {
        const int32_t total = totals[c];
        if (contrast) totals[channels + c] = (peaks[c] - total) >> shift;
        totals[c] = (total + 128 * map->rows * map->columns) >> shift;
    }
}

NEVER_INLINE void stage_pool_global(int8_t *work, int index, int32_t y)
{
    OMNIFLEX_STAGE(STAGE_POOL);
    pool_features(work, STEP_OF(SUM, index), y, 0);
}

NEVER_INLINE void stage_graph(int8_t *work, int index, int32_t y)
{
    OMNIFLEX_STAGE(STAGE_GRAPH);
    pool_features(work, STEP_OF(CONTRAST, index), y, 1);
}

/* A step with no output map gives logits, which are neither shifted nor saturated. */
ALWAYS_INLINE void finish(int8_t *work, const step_t *step, int32_t c, int32_t sum, int32_t *logits)
{
    const int32_t multiplier = step->scales[2 * c], bias = step->scales[2 * c + 1];
    c += step->start;
    if (!step->output.rows) logits[c] = sum * multiplier + bias;
    else work[step->output.offset + c] = activation(sum, multiplier, bias, step->zero_point, step->shift);
}

NEVER_INLINE void stage_dense(int8_t *work, int index, int32_t *logits)
{
    const step_t *step = STEP_OF(DENSE, index);
    const int8_t *weights = (const int8_t *)step->weights;
    int32_t sums[4];
    OMNIFLEX_STAGE(STAGE_DENSE);
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; ++c) {
        if (c % 4 == 0) dense(weights + c * step->depth, work + step->input.offset, step->depth, sums);
        finish(work, step, c, sums[c & 3], logits);
    }
}

/* Pooled features as activations or logits. */
NEVER_INLINE void stage_pool_rescale(int8_t *work, int index, int32_t *logits)
{
    const step_t *step = STEP_OF(RESCALE, index);
    const int32_t *features = words_at(work, step->input.offset);
    OMNIFLEX_STAGE(STAGE_POOL);
    UNROLL(1)
    for (int32_t c = 0; c < step->channels; ++c) finish(work, step, c, features[c], logits);
}

/* One vector of pooled features adds its share to the logits. The first brings their biases. */
NEVER_INLINE void stage_head(int8_t *work, int index, int32_t *logits)
{
    const step_t *step = STEP_OF(HEAD, index);
    const int32_t *features = words_at(work, step->input.offset);
    const int32_t *before = step->scales ? step->scales : logits;
    const int16_t *weights = (const int16_t *)step->weights;
    OMNIFLEX_STAGE(STAGE_HEAD);
    UNROLL(1)
    for (int k = 0; k < CLASS_COUNT; ++k, weights += step->depth) {
        logits[k] = before[k] + classify(features, weights, step->depth);
    }
}
