/* ---- Attention with queries, keys and values of its own ------------------------------------------
 *
 * Keys and values are stored as matrices for `multiply`: a row for each token's key, and a row for
 * each channel of the values. Four queries are the lanes of the first product, and their weights
 * those of the second. So only four rows of scores exist at a time.
 *
 * Store:    int32 [channel], each the sum of its values; then each head's keys and values.
 * Scratch:  scores, then the weights as vectors; queries as vectors, then sums; four lanes of bytes.
 */

typedef struct {
    const int32_t *queries, *sharpness, *contexts;
    int32_t count, tokens, key_depth, value_depth, key_bytes, value_bytes;
} heads_t;

{% for source in paths %}
#if ON_{{ source.path.name | upper }}
{{ table("heads_t", "heads", source.tables["heads"]) }}
#endif
{% endfor %}

/* Where a matrix holds an element: at the sum of its row's place and its term's. */
#if ON_PORTABLE
#define ROW_PLACE(row, depth) ((row) * (depth))
#define TERM_PLACE(term) (term)
#elif ON_DSP
#define ROW_PLACE(row, depth) (((row) & ~1) * (depth) + ((row) & 1))
#define TERM_PLACE(term) (((term) & ~3) * 2 + ((term) & 1) * 4 + ((term) & 2))
#else
#define ROW_PLACE(row, depth) (((row) & ~1) * (depth) + ((row) & 1) * 16)
#define TERM_PLACE(term) (((term) & ~15) * 2 + ((term) & 15))
#endif
#define MATRIX_BYTE(value) ((uint8_t)((value) + 128 * ON_PORTABLE))

NEVER_INLINE void stage_scores_keys(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(KEYS, index);
    const heads_t *of = &heads[step->start];
    const int32_t slots = PADDED(of->tokens), columns = step->input.columns;
    const int32_t key_depth = of->key_depth, value_depth = of->value_depth;
    int32_t *const totals = words_at(work, step->output.offset);
    OMNIFLEX_STAGE(STAGE_SCORES);
    if (y == 0) clear(totals, step->channels);
    UNROLL(1)
    for (int32_t x = 0; x < columns; ++x) {
        const int32_t token = y * columns + x;
        const int8_t *key = row_at(work, &step->input, y) + x * step->input.pitch;
        const int8_t *value = row_at(work, &step->other, y) + x * step->other.pitch;
        uint8_t *matrix = (uint8_t *)(totals + step->output.pitch);
        int32_t *total = totals;
        UNROLL(1)
        for (int32_t head = 0; head < of->count; ++head, matrix += of->key_bytes + of->value_bytes) {
            uint8_t *const row = matrix + ROW_PLACE(token, PADDED(key_depth));
            uint8_t *const column = matrix + of->key_bytes + TERM_PLACE(token);
            UNROLL(4)
            for (int32_t c = 0; c < key_depth; ++c) row[TERM_PLACE(c)] = MATRIX_BYTE(*key++);
            UNROLL(2)
            for (int32_t c = 0; c < value_depth; ++c) {
                const int32_t v = *value++;
                column[ROW_PLACE(c, slots)] = MATRIX_BYTE(v), *total++ += v;
            }
        }
    }
}

/* Four positions on their way through one head after another. */
typedef struct {
    const heads_t *of;
    const int32_t *queries, *sharpness, *contexts, *totals;
    const uint8_t *matrix;
    int32_t *scores, *sums;
    int8_t *bytes;
    const int8_t *from[4];
    int8_t *to[4];
    int32_t count, weight[4]; /* how many lanes are in use, and each one's total weight */
} lanes_t;

ALWAYS_INLINE void multiply_lanes(const uint8_t *matrix, int32_t rows, int32_t depth,
                                  const int8_t *bytes, int32_t *vectors, int32_t *sums)
{
    pack(vectors, bytes, bytes + depth, bytes + 2 * depth, bytes + 3 * depth, depth);
    prepare(vectors, depth);
    multiply(matrix, (rows + 1) & ~1, depth, vectors, sums);
}

NEVER_INLINE void stage_scores_head(lanes_t *lanes)
{
    const int32_t depth = lanes->of->key_depth, padded = PADDED(depth);
    OMNIFLEX_STAGE(STAGE_SCORES);
    UNROLL(1)
    for (int32_t lane = 0; lane < lanes->count; ++lane) {
        const int32_t *scales = lanes->queries;
        const int8_t *from = lanes->from[lane];
        int8_t *to = lanes->bytes + lane * padded;
        clear((int32_t *)(void *)(to + (depth & ~3)), (padded >> 2) - (depth >> 2));
        UNROLL(2)
        for (int32_t c = 0; c < depth; ++c, scales += 2) to[c] = scaled(from[c], scales[0], scales[1]);
        lanes->from[lane] = from + depth;
    }
    multiply_lanes(lanes->matrix, lanes->of->tokens, padded, lanes->bytes, lanes->sums, lanes->scores);
}

/* Weights of 0 to 255 become bytes less 128. Those of the padding are 0, and so add nothing. */
NEVER_INLINE void stage_softmax_head(lanes_t *lanes)
{
    const int32_t tokens = lanes->of->tokens, slots = PADDED(tokens);
    const uint32_t factor = (uint32_t)lanes->sharpness[0], shift = (uint32_t)lanes->sharpness[1];
    OMNIFLEX_STAGE(STAGE_SOFTMAX);
    UNROLL(1)
    for (int32_t lane = 0; lane < lanes->count; ++lane) {
        const int32_t *scores = lanes->scores + lane;
        int8_t *to = lanes->bytes + lane * slots;
        int32_t best = scores[0], total = 0;
        UNROLL(4)
        for (int32_t i = 0; i < tokens; ++i) best = larger(best, scores[4 * i]);
        uint32_t from = (uint32_t)best * factor + (1u << shift >> 1);
        OPAQUE(from);
        clear((int32_t *)(void *)(to + (tokens & ~3)), (slots >> 2) - (tokens >> 2));
        UNROLL(4)
        for (int32_t i = 0; i < tokens; ++i) {
            const uint32_t gap = (from - (uint32_t)scores[4 * i] * factor) >> shift;
            const int32_t weight = exp_table[gap < 255 ? gap : 255];
            total += weight, to[i] = (int8_t)(weight - 128);
        }
        lanes->weight[lane] = total;
    }
}

NEVER_INLINE void stage_context_head(lanes_t *lanes)
{
    const heads_t *of = lanes->of;
    const int32_t depth = of->value_depth, *totals = lanes->totals;
    OMNIFLEX_STAGE(STAGE_CONTEXT);
    multiply_lanes(lanes->matrix + of->key_bytes, depth, PADDED(of->tokens), lanes->bytes,
                   lanes->scores, lanes->sums);
    UNROLL(1)
    for (int32_t lane = 0; lane < lanes->count; ++lane) {
        const uint32_t weight = (uint32_t)lanes->weight[lane];
        const int32_t drop = excess_bits(weight, 12), *scales = lanes->contexts;
        const int32_t reciprocal = (int32_t)divide(1u << 31, weight << 8 >> drop);
        const int32_t *sums = lanes->sums + lane;
        int8_t *to = lanes->to[lane];
        UNROLL(2)
        for (int32_t c = 0; c < depth; ++c, scales += 2) {
            const int32_t sum = (sums[4 * c] + 128 * totals[c]) >> drop;
            to[c] = scaled((sum * reciprocal + (1 << 18)) >> 19, scales[0], scales[1]);
        }
        lanes->to[lane] = to + depth;
    }
}

/* Like a convolution, it takes four positions at a time, and so may begin later rows. */
NEVER_INLINE void attend_row(int8_t *work, int index, cursor_t *at)
{
    const step_t *step = STEP_OF(HEADS, index);
    const heads_t *of = &heads[step->start];
    const int32_t row = at->y;
    int32_t x = at->x, y = row;
    lanes_t lanes;
    lanes.of = of, lanes.scores = words_at(work, step->scratch);
    lanes.sums = lanes.scores + 4 * PADDED(of->tokens);
    lanes.bytes = (int8_t *)(lanes.sums + 4 * PADDED(larger(of->key_depth, of->value_depth)));
    do {
        UNROLL(1)
        for (lanes.count = 0; lanes.count < 4; ++lanes.count) {
            if (y == step->output.rows) break;
            lanes.from[lanes.count] = row_at(work, &step->input, y) + x * step->input.pitch;
            lanes.to[lanes.count] = row_at(work, &step->output, y) + x * step->output.pitch;
            if (++x == step->output.columns) x = 0, ++y;
        }
        lanes.queries = of->queries, lanes.sharpness = of->sharpness, lanes.contexts = of->contexts;
        lanes.totals = words_at(work, step->other.offset);
        lanes.matrix = (const uint8_t *)(lanes.totals + step->other.pitch);
        UNROLL(1)
        for (int32_t head = 0; head < of->count; ++head) {
            stage_scores_head(&lanes);
            stage_softmax_head(&lanes);
            stage_context_head(&lanes);
            lanes.queries += 2 * of->key_depth, lanes.sharpness += 2;
            lanes.contexts += 2 * of->value_depth, lanes.totals += of->value_depth;
            lanes.matrix += of->key_bytes + of->value_bytes;
        }
    } while (y == row);
    at->x = (int16_t)x, at->y = (int16_t)y;
}
