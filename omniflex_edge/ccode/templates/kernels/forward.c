/* ---- The forward pass --------------------------------------------------------------------------
 *
 * The stem makes the feature map a few rows at a time. The graph branch pools each row as it
 * appears, and attention keeps it as tokens. Attention then takes four tokens at a time through
 * every head. Both branches leave only sums over the tokens, which the classifier weighs.
 */

/* Called with a stage's number as each `stage_` function begins. Define it to profile on a board. */
#ifndef OMNIFLEX_STAGE
#define OMNIFLEX_STAGE(stage) ((void)0)
#endif

enum { STEM, GRAPH, QUERIES, SCORES, SOFTMAX, CONTEXT, OUTPUT, NORM, HEAD };

#define ROW_BYTES (IMAGE_COLUMNS * IMAGE_CHANNELS)
#define LAST_LAYER (LAYER_COUNT - 1)
#define POOLED_PARTS (2 * HAS_GRAPH + HAS_ATTENTION)

typedef struct {
    int32_t sums[4 * WIDEST_PITCH];
    int32_t pooled[POOLED_PARTS][TOKEN_PITCH]; /* tokens, their max pool, normalized attention */
    union {
        struct {
            int32_t vectors[VECTOR_WORDS(DEEPEST)];
            int32_t patch[PATCH_BYTES / 4];
            int8_t rings[RING_BYTES];
        } stem;
#if HAS_ATTENTION
        struct {
            int32_t scores[4 * TOKEN_SLOTS];
            /* A head's inputs and queries pass through its slot before its context fills it. */
            int32_t contexts[HEAD_COUNT * WIDE_WORDS(TOKEN_PITCH)];
            int8_t tokens[4 * TOKEN_PITCH];
            int8_t queries[4 * TOKEN_PITCH];
        } attention;
#endif
    } of;
#if HAS_ATTENTION
    uint8_t store[STORE_BYTES];
#endif
} workspace_t;

typedef char the_header_states_the_workspace_size[sizeof(workspace_t) == WORKSPACE_BYTES ? 1 : -1];

/* The next position a convolution will compute, and where in its ring that goes. */
typedef struct {
    int16_t x, y;
    int32_t slot;
} cursor_t;

ALWAYS_INLINE const int8_t *ring_row(const workspace_t *work, const layer_t *layer, int32_t y)
{
    const int32_t row = y - (y * layer->ring_inverse >> 16) * layer->ring_rows;
    return work->of.stem.rings + layer->ring_offset + row * layer->columns * layer->pitch;
}

/* Through a volatile pointer, so that no compiler makes it a call to memset. */
ALWAYS_INLINE void fill(volatile int32_t *words, int count, int32_t value)
{
    UNROLL(4)
    while (count > 0) words[--count] = value;
}

NEVER_INLINE void gather_edge_pixels(const uint8_t *image, int32_t top, int32_t first,
                                     int32_t *patch)
{
    const int32_t kernel = layers[0].kernel, run = kernel * IMAGE_CHANNELS;
    const int32_t start = larger(first, 0), count = smaller(first + run, ROW_BYTES) - start;
    const int32_t bottom = smaller(top + kernel, IMAGE_ROWS);
    fill(patch, (layers[0].depth + 3) / 4, -0x7F7F7F80); /* -128 in every byte */
    UNROLL(1)
    for (int32_t y = larger(top, 0); y < bottom; ++y) {
        int8_t *to = (int8_t *)patch + ((y - top) * run + start - first);
        copy_pixels(to, image + y * ROW_BYTES + start, smaller(count, run));
    }
}

ALWAYS_INLINE void gather_pixels(const uint8_t *image, int32_t top, int32_t left, int32_t *patch)
{
    const int32_t kernel = layers[0].kernel, run = kernel * IMAGE_CHANNELS;
    const int32_t first = left * IMAGE_CHANNELS;
    if (top >= 0 && top + kernel <= IMAGE_ROWS && first >= 0 && first + run <= ROW_BYTES) {
        image += top * ROW_BYTES + first;
        UNROLL(3)
        for (int32_t y = 0; y < kernel; ++y) {
            copy_pixels((int8_t *)patch + y * run, image + y * ROW_BYTES, run);
        }
    } else {
        gather_edge_pixels(image, top, first, patch);
    }
}

#if LAYER_COUNT > 1
NEVER_INLINE void gather_edge_features(workspace_t *work, const layer_t *layer, int32_t top,
                                       int32_t left, int lane)
{
    const layer_t *input = layer - 1;
    const int32_t pitch = input->pitch, right = left + layer->kernel;
    const int32_t first = larger(left, 0), count = (smaller(right, input->columns) - first) * pitch;
    const int32_t before = (first - left) * pitch, run = layer->kernel * pitch;
    const int32_t after = run - before - count;
    int32_t *vectors = work->of.stem.vectors;
    for (int32_t y = top, offset = 0; offset < layer->depth; ++y, offset += run) {
        if ((uint32_t)y >= (uint32_t)input->rows) {
            put_zeros(vectors, lane, offset, run);
            continue;
        }
        if (before) put_zeros(vectors, lane, offset, before);
        if (after) put_zeros(vectors, lane, offset + before + count, after);
        put(vectors, lane, offset + before, ring_row(work, input, y) + first * pitch, count);
    }
}

ALWAYS_INLINE void gather_features(workspace_t *work, const layer_t *layer, int32_t top,
                                   int32_t left, int lane)
{
    const layer_t *input = layer - 1;
    const int32_t run = layer->kernel * input->pitch;
    int32_t *vectors = work->of.stem.vectors;
    if (left < 0 || left + layer->kernel > input->columns) {
        gather_edge_features(work, layer, top, left, lane);
        return;
    }
    UNROLL(1)
    for (int32_t y = top, offset = 0; offset < layer->depth; ++y, offset += run) {
        if ((uint32_t)y >= (uint32_t)input->rows) put_zeros(vectors, lane, offset, run);
        else put(vectors, lane, offset, ring_row(work, input, y) + left * input->pitch, run);
    }
}
#endif

/* Compute a convolution's next four positions. Those past the end of the map come to no use. */
ALWAYS_INLINE void convolve(const uint8_t *image, workspace_t *work, int index, cursor_t *at)
{
    const layer_t *layer = &layers[index];
    const int16_t *position = NULL;
    int32_t x = at->x, y = at->y;
#if HAS_POSITION
    if (index == LAST_LAYER) position = position_bias + (y * MAP_COLUMNS + x) * TOKEN_PITCH;
#endif
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        const int32_t top = y * layer->stride - layer->pad_top;
        const int32_t left = x * layer->stride - layer->pad_left;
        if (index == 0) {
            gather_pixels(image, top, left, work->of.stem.patch);
            put(work->of.stem.vectors, lane, 0, (int8_t *)work->of.stem.patch, PATCH_BYTES);
        }
#if LAYER_COUNT > 1
        else gather_features(work, layer, top, left, lane);
#endif
        if (++x == layer->columns) x = 0, ++y;
    }
    at->x = (int16_t)x, at->y = (int16_t)y;
    multiply(layer->weights, layer->pitch, layer->depth, work->of.stem.vectors, work->sums);
    requantize(work->sums, layer->scales, layer->pitch, position,
               work->of.stem.rings + layer->ring_offset + at->slot * layer->pitch);
    if ((at->slot += 4) == layer->ring_rows * layer->columns) at->slot = 0;
}

/* Whether the layer before has made all the rows that a convolution's next four positions need. */
ALWAYS_INLINE int is_ready(int index, const cursor_t *at)
{
    const layer_t *layer = &layers[index];
    const int32_t x = at[index].x + 3, columns = layer->columns;
    int32_t y = at[index].y + (x >= columns) + (x >= 2 * columns) + (x >= 3 * columns);
    if (index == 0) return 1;
    y = smaller(y, layer->rows - 1) * layer->stride - layer->pad_top + layer->kernel;
    return at[index - 1].y >= smaller(y, layer[-1].rows);
}

/* Each layer gets its own copy of `convolve`, in which all its sizes are constants. */
#define TRY_LAYER(index) \
    if (index < LAYER_COUNT && is_ready(index % LAYER_COUNT, at)) \
        convolve(image, work, index % LAYER_COUNT, &at[index % LAYER_COUNT]);

/* Run the stem until the feature map has `rows` rows. No layer gets further ahead than it must. */
NEVER_INLINE void stage_stem(const uint8_t *image, workspace_t *work, cursor_t *at, int32_t rows)
{
    OMNIFLEX_STAGE(STEM);
    while (at[LAST_LAYER].y < rows) {
        TRY_LAYER(7) else TRY_LAYER(6) else TRY_LAYER(5) else TRY_LAYER(4)
        else TRY_LAYER(3) else TRY_LAYER(2) else TRY_LAYER(1) else TRY_LAYER(0)
    }
}

#if HAS_GRAPH
NEVER_INLINE void stage_graph(workspace_t *work, int32_t y)
{
    const layer_t *map = &layers[LAST_LAYER];
    OMNIFLEX_STAGE(GRAPH);
    pool_row(ring_row(work, map, larger(y - 1, 0)), ring_row(work, map, y),
             ring_row(work, map, smaller(y + 1, MAP_ROWS - 1)), work->pooled[0], work->pooled[1]);
}
#endif

#if HAS_ATTENTION

NEVER_INLINE void stage_stem_tokens(workspace_t *work, int32_t y)
{
    const int8_t *row = ring_row(work, &layers[LAST_LAYER], y);
    OMNIFLEX_STAGE(STEM);
    for (int32_t x = 0; x < MAP_COLUMNS; ++x) {
        store_token(work->store, (uint32_t)(y * MAP_COLUMNS + x), row + x * TOKEN_PITCH);
    }
}

static void put_lanes(int32_t *vectors, const int8_t *from)
{
    for (int lane = 0; lane < 4; ++lane) {
        put(vectors, lane, 0, from + lane * TOKEN_PITCH, TOKEN_PITCH);
    }
}

NEVER_INLINE void stage_queries(workspace_t *work, int32_t first, int head, int32_t *vectors)
{
    int8_t *tokens = work->of.attention.tokens, *queries = work->of.attention.queries;
    OMNIFLEX_STAGE(QUERIES);
    for (int lane = 0; head == 0 && lane < 4; ++lane) {
        const int32_t token = smaller(first + lane, TOKEN_COUNT - 1);
        load_token(work->store, (uint32_t)token, tokens + lane * TOKEN_PITCH);
    }
    put_lanes(vectors, tokens);
    multiply(query_weights + head * TOKEN_PITCH * TOKEN_PITCH, TOKEN_PITCH, TOKEN_PITCH, vectors,
             work->sums);
    requantize(work->sums, query_scales + head * 2 * TOKEN_PITCH, TOKEN_PITCH, NULL, queries);
    put_lanes(vectors, queries);
}

NEVER_INLINE void stage_scores(workspace_t *work, int32_t *queries)
{
    OMNIFLEX_STAGE(SCORES);
    score(work->store, queries, work->of.attention.scores);
}

NEVER_INLINE void stage_softmax(workspace_t *work, int head, divisors_t *by)
{
    OMNIFLEX_STAGE(SOFTMAX);
    soften(work->of.attention.scores, head_sharpness[head], by->total);
    for (int lane = 0; lane < 4; ++lane) {
        const uint32_t total = (uint32_t)by->total[lane];
        by->drop[lane] = excess_bits(total, 12);
        by->reciprocal[lane] = (int32_t)divide(1u << 31, total << 8 >> by->drop[lane]);
    }
}

NEVER_INLINE void stage_context(workspace_t *work, const divisors_t *by, int32_t *vectors)
{
    OMNIFLEX_STAGE(CONTEXT);
    mix(work->store, work->of.attention.scores, work->sums);
    put_context(work->sums, by, vectors);
}

NEVER_INLINE void stage_output(workspace_t *work)
{
    OMNIFLEX_STAGE(OUTPUT);
    multiply_wide(output_weights, TOKEN_PITCH, HEAD_COUNT * TOKEN_PITCH,
                  work->of.attention.contexts, work->sums);
}

/* Add each lane's token to its attention, normalize that, and pool the first `lanes` results. */
NEVER_INLINE void stage_norm(workspace_t *work, int32_t lanes)
{
    spread_t spread;
    int32_t offsets[4], drops[4], factors[4];
    uint32_t squares[4];
    OMNIFLEX_STAGE(NORM);
    add_tokens(work->sums, work->of.attention.tokens, &spread);
    /* Epsilon joins the vector as one more element, and all are cut to 11 bits and a sign. */
    for (int lane = 0; lane < 4; ++lane) {
        const int32_t total = spread.total[lane];
        const int32_t size = (int32_t)divide((uint32_t)larger(total, -total), TOKEN_CHANNELS);
        const int32_t mean = total < 0 ? -size : size;
        const int32_t reach = larger(spread.high[lane] - mean, mean - spread.low[lane]);
        drops[lane] = excess_bits((uint32_t)larger(reach, NORM_EPSILON), 11);
        offsets[lane] = (1 << drops[lane] >> 1) - mean;
    }
    centre(work->sums, offsets, drops, squares);
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        const uint32_t epsilon = (uint32_t)NORM_EPSILON >> drops[lane];
        const uint32_t length = square_root(squares[lane] + epsilon * epsilon);
        factors[lane] = lane < lanes ? (int32_t)divide(1u << (NORM_BITS + 15), length) : 0;
    }
    pool_tokens(work->sums, factors, work->pooled[POOLED_PARTS - 1]);
}

static void attend(workspace_t *work)
{
    for (int32_t first = 0; first < TOKEN_COUNT; first += 4) {
        for (int head = 0; head < HEAD_COUNT; ++head) {
            int32_t *vectors = work->of.attention.contexts + head * WIDE_WORDS(TOKEN_PITCH);
            divisors_t by;
            stage_queries(work, first, head, vectors);
            stage_scores(work, vectors);
            stage_softmax(work, head, &by);
            stage_context(work, &by, vectors);
        }
        stage_output(work);
        stage_norm(work, TOKEN_COUNT - first);
    }
}

#endif

NEVER_INLINE int stage_head(workspace_t *work, int32_t *logits)
{
    const int16_t *weights = head_weights;
    int best = 0;
    OMNIFLEX_STAGE(HEAD);
    for (int c = 0; c < TOKEN_CHANNELS; ++c) {
#if HAS_GRAPH
        work->pooled[1][c] = (work->pooled[1][c] - work->pooled[0][c]) >> GRAPH_SHIFT;
        work->pooled[0][c] = (work->pooled[0][c] + 128 * TOKEN_COUNT) >> GRAPH_SHIFT;
#endif
#if HAS_ATTENTION
        work->pooled[POOLED_PARTS - 1][c] >>= TOKEN_BITS;
#endif
    }
    for (int k = 0; k < CLASS_COUNT; ++k) {
        int32_t logit = head_bias[k];
        for (int part = 0; part < POOLED_PARTS; ++part, weights += TOKEN_CHANNELS) {
            logit += weigh(work->pooled[part], weights);
        }
        logits[k] = logit;
        if (logit > logits[best]) best = k;
    }
    return best;
}

ALWAYS_INLINE int forward(const uint8_t *image, workspace_t *work, int32_t *logits)
{
    cursor_t at[LAYER_COUNT];
    for (volatile cursor_t *each = at; each != at + LAYER_COUNT; ++each) {
        each->x = 0, each->y = 0, each->slot = 0;
    }
    for (int part = 0; part < POOLED_PARTS; ++part) fill(work->pooled[part], TOKEN_PITCH, 0);
    fill(work->of.stem.patch, PATCH_BYTES / 4, 0); /* its padding is read too */
    for (int32_t y = 0; y < MAP_ROWS; ++y) {
        stage_stem(image, work, at, smaller(y + 2, MAP_ROWS));
#if HAS_GRAPH
        stage_graph(work, y);
#endif
#if HAS_ATTENTION
        stage_stem_tokens(work, y);
#endif
    }
#if HAS_ATTENTION
    attend(work);
#endif
    return stage_head(work, logits);
}
