/* ---- Attention: its stages ---------------------------------------------------------------------
 *
 * The map is stored as tokens, row by row. Then each four tokens pass through every head. They leave
 * only their share of per-channel sums, unless another layer is to read them as a map.
 */

#define LAYER_OF(index) (&layers[ATTENTION_STEPS == 1 ? 0 : (index) - ATTENTION_FIRST])

typedef struct {
    int32_t sums[4 * TOKEN_PITCH];
    int32_t scores[4 * TOKEN_SLOTS];
    /* A head's inputs and queries pass through its slot before its context fills it. */
    int32_t contexts[HEAD_COUNT * WIDE_WORDS(TOKEN_PITCH)];
    int8_t tokens[4 * TOKEN_PITCH];
    int8_t queries[4 * TOKEN_PITCH];
} attention_t;

typedef char export_planned_for_this_size[sizeof(attention_t) == ATTENTION_BYTES ? 1 : -1];

NEVER_INLINE void stage_stem_tokens(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(TOKENS, index);
    const int32_t columns = step->input.columns;
    const int8_t *row = row_at(work, &step->input, y);
    OMNIFLEX_STAGE(STAGE_STEM);
    for (int32_t x = 0; x < columns; ++x) {
        store_token((uint8_t *)work + step->output.offset, (uint32_t)(y * columns + x),
                    row + x * TOKEN_PITCH);
    }
}

NEVER_INLINE void pack_tokens(int32_t *vectors, const int8_t *from)
{
    pack(vectors, from, from + TOKEN_PITCH, from + 2 * TOKEN_PITCH, from + 3 * TOKEN_PITCH,
         TOKEN_PITCH);
}

NEVER_INLINE void stage_queries(attention_t *work, int index, const uint8_t *store, int32_t first,
                                int head, int32_t *vectors)
{
    const uint8_t *weights = LAYER_OF(index)->query_weights + head * QUERY_BYTES;
    OMNIFLEX_STAGE(STAGE_QUERIES);
    for (int lane = 0; head == 0 && lane < 4; ++lane) {
        const int32_t token = smaller(first + lane, TOKEN_COUNT - 1);
        load_token(store, (uint32_t)token, work->tokens + lane * TOKEN_PITCH);
    }
    pack_tokens(vectors, work->tokens);
#if FUSED_QUERIES
    multiply_fused(weights, TOKEN_PITCH, TOKEN_PITCH, vectors, work->queries, 0);
#else
    const int32_t *scales = LAYER_OF(index)->query_scales + head * 2 * TOKEN_PITCH;
    prepare(vectors, TOKEN_PITCH);
    multiply(weights, TOKEN_PITCH, TOKEN_PITCH, vectors, work->sums);
    if (WIDE_QUERIES) pack_queries(work->sums, scales, vectors);
    else requantize(work->sums, scales, TOKEN_PITCH, NULL, work->queries, TOKEN_PITCH, 0, 0);
#endif
    if (!WIDE_QUERIES) pack_tokens(vectors, work->queries);
}

NEVER_INLINE void stage_scores(attention_t *work, const uint8_t *store, int32_t *queries)
{
    OMNIFLEX_STAGE(STAGE_SCORES);
    score(store, queries, work->scores);
}

/* Add one head's channel of the gate to all four lanes' scores. */
NEVER_INLINE void stage_scores_gate(int32_t *scores, const int8_t *gate, int32_t multiplier)
{
    OMNIFLEX_STAGE(STAGE_SCORES);
    UNROLL(1)
    for (int token = 0; token < TOKEN_COUNT; ++token, scores += 4, gate += PADDED(HEAD_COUNT)) {
        const int32_t bias = *gate * multiplier >> GATE_SHIFT;
        scores[0] += bias, scores[1] += bias, scores[2] += bias, scores[3] += bias;
    }
}

NEVER_INLINE void stage_softmax(attention_t *work, int32_t sharpness, divisors_t *by)
{
    OMNIFLEX_STAGE(STAGE_SOFTMAX);
    softmax(work->scores, sharpness, by->total);
    for (int lane = 0; lane < 4; ++lane) {
        const uint32_t total = (uint32_t)by->total[lane];
        by->drop[lane] = excess_bits(total, 12);
        by->reciprocal[lane] = (int32_t)divide(1u << 31, total << 8 >> by->drop[lane]);
    }
}

NEVER_INLINE void stage_context(attention_t *work, const uint8_t *store, const divisors_t *by,
                                int32_t *vectors)
{
    OMNIFLEX_STAGE(STAGE_CONTEXT);
    weighted_sums(store, work->scores, work->sums);
    pack_contexts(work->sums, by, vectors);
}

NEVER_INLINE void stage_output(attention_t *work, int index)
{
    OMNIFLEX_STAGE(STAGE_OUTPUT);
    multiply_wide(LAYER_OF(index)->output_weights, TOKEN_PITCH, HEAD_COUNT * TOKEN_PITCH,
                  work->contexts, work->sums);
}

/* Four tokens as int8. The map has room for whole groups of four. */
ALWAYS_INLINE void write_tokens(const int32_t *values, const int32_t *factors, const int32_t *scales,
                                int8_t *to)
{
    UNROLL(1)
    for (int c = 0; c < TOKEN_CHANNELS; ++c, values += 4, scales += 2, ++to) {
        const int32_t multiplier = scales[0], bias = scales[1];
        for (int lane = 0; lane < 4; ++lane) {
            const int32_t normalized = values[lane] * factors[lane] >> 15;
            to[lane * TOKEN_PITCH] = activation(normalized, multiplier, bias, 0, 0);
        }
    }
}

/* Add each lane's token to its attention, normalize that, and put it out. */
NEVER_INLINE void stage_norm(attention_t *work, int index, int32_t first, int32_t *output)
{
    const layer_t *layer = LAYER_OF(index);
    const int32_t lanes = TOKEN_COUNT - first;
    spread_t spread;
    int32_t offsets[4], drops[4], factors[4];
    uint32_t squares[4];
    OMNIFLEX_STAGE(STAGE_NORM);
    add_tokens(layer, work->sums, work->tokens, &spread);
    /* Epsilon joins the vector as one more element, and all are cut to 11 bits and a sign. */
    for (int lane = 0; lane < 4; ++lane) {
        const int32_t total = spread.total[lane];
        const int32_t size = (int32_t)divide((uint32_t)larger(total, -total), TOKEN_CHANNELS);
        const int32_t mean = total < 0 ? -size : size;
        const int32_t reach = larger(spread.high[lane] - mean, mean - spread.low[lane]);
        drops[lane] = excess_bits((uint32_t)larger(reach, layer->epsilon), 11);
        offsets[lane] = (1 << drops[lane] >> 1) - mean;
    }
    centre_lanes(work->sums, offsets, drops, squares);
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        const uint32_t epsilon = (uint32_t)layer->epsilon >> drops[lane];
        const uint32_t length = square_root(squares[lane] + epsilon * epsilon);
        factors[lane] = lane < lanes ? (int32_t)divide(1u << (NORM_BITS + 15), length) : 0;
    }
    if (HAS_TOKEN_MAPS && layer->map_scales) {
        write_tokens(work->sums, factors, layer->map_scales, (int8_t *)output + first * TOKEN_PITCH);
    } else {
        pool_tokens(work->sums, factors, output);
    }
}

ALWAYS_INLINE void attend(int8_t *workspace, int index)
{
    const step_t *step = STEP_OF(ATTENTION, index);
    const layer_t *layer = LAYER_OF(index);
    attention_t *work = (attention_t *)(void *)(workspace + step->scratch);
    const uint8_t *store = (const uint8_t *)workspace + step->input.offset;
    const int8_t *gate = workspace + step->other.offset;
    const int pooled = !(HAS_TOKEN_MAPS && layer->map_scales);
    int32_t *output = words_at(workspace, step->output.offset);
    if (pooled) clear(output, TOKEN_CHANNELS);
    for (int32_t first = 0; first < TOKEN_COUNT; first += 4) {
        UNROLL(1)
        for (int head = 0; head < HEAD_COUNT; ++head) {
            int32_t *vectors = work->contexts + head * WIDE_WORDS(TOKEN_PITCH);
            divisors_t by;
            stage_queries(work, index, store, first, head, vectors);
            stage_scores(work, store, vectors);
            if (HAS_GATES && layer->gate_multipliers) {
                stage_scores_gate(work->scores, gate + head, layer->gate_multipliers[head]);
            }
            stage_softmax(work, layer->sharpness[head], &by);
            stage_context(work, store, &by, vectors);
        }
        stage_output(work, index);
        stage_norm(work, index, first, output);
    }
    if (!pooled) return;
    UNROLL(1)
    for (int c = 0; c < TOKEN_CHANNELS; ++c) output[c] >>= TOKEN_BITS;
}
