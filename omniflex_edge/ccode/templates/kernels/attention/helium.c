/* ---- Attention: Helium path --------------------------------------------------------------------
 *
 * Wide vectors:  int16 [block][lane][8], and the matrices that they meet have blocks of 8 too.
 * Tokens:        twice over, as a matrix and as its transpose plus 128. Gathering columns from one
 *                copy would take no more instructions, but several times the cycles.
 */

#define WIDE_WORDS(depth) (2 * (depth))
#define TOKEN_BLOCK (WIDE_QUERIES ? 8 : 16)
#define TRANSPOSED (TOKEN_SLOTS * TOKEN_PITCH)

ALWAYS_INLINE void copy_block(int8_t *to, const int8_t *from)
{
    if (WIDE_QUERIES) vstrbq_s16(to, vldrbq_s16(from));
    else vstrbq_s8(to, vldrbq_s8(from));
}

ALWAYS_INLINE uint32_t token_offset(uint32_t token)
{
    return token / 2 * 2 * TOKEN_PITCH + token % 2 * TOKEN_BLOCK;
}

ALWAYS_INLINE void store_token(uint8_t *store, uint32_t token, const int8_t *from)
{
    static const uint32_t offsets[4] CONSTANT = {0, 16, 2 * TOKEN_SLOTS, 2 * TOKEN_SLOTS + 16};
    const uint32x4_t down = vldrwq_u32(offsets);
    int8_t *row = (int8_t *)store + token_offset(token);
    uint8_t *column = store + TRANSPOSED + token / 16 * 32 + token % 16;
    for (int c = 0; c < TOKEN_PITCH; c += TOKEN_BLOCK) copy_block(row + 2 * c, from + c);
    for (int c = 0; c < TOKEN_PITCH; c += 4, column += 4 * TOKEN_SLOTS) {
        const int32x4_t bytes = vaddq_n_s32(vldrbq_s32(from + c), 128);
        __asm__ volatile("vstrb.32 %q2, [%0, %q1]"
                         : : "r"(column), "w"(down), "w"(bytes) : "memory");
    }
}

ALWAYS_INLINE void load_token(const uint8_t *store, uint32_t token, int8_t *to)
{
    const int8_t *row = (const int8_t *)store + token_offset(token);
    for (int c = 0; c < TOKEN_PITCH; c += TOKEN_BLOCK) copy_block(to + c, row + 2 * c);
}

NEVER_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                int32_t *vectors, int32_t *sums)
{
    PRODUCT("s16", "vldrb.s16", 8, weights, rows, depth / 8, vectors, sums);
}

ALWAYS_INLINE int32x4_t wide_queries(const int32_t *sums, const int32_t *scales)
{
    const int32x4_t queries = vmlaq_n_s32(vdupq_n_s32(scales[1]), vldrwq_s32(sums), scales[0]);
    return vshrq_n_s32(vqshlq_n_s32(queries, 20 - WIDE_QUERY_SHIFT), 20);
}

ALWAYS_INLINE void pack_queries(const int32_t *sums, const int32_t *scales, int32_t *vectors)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), 16);
    for (int pair = 0; pair < TOKEN_PITCH / 2; ++pair, sums += 8, scales += 4) {
        const int32x4_t both =
            vsliq_n_s32(wide_queries(sums, scales), wide_queries(sums + 4, scales + 2), 16);
        scatter(vectors + pair / 4 * 16 + pair % 4, lanes, vreinterpretq_u32_s32(both));
    }
}

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    if (WIDE_QUERIES) multiply_wide(store, (TOKEN_COUNT + 1) & ~1, TOKEN_PITCH, queries, scores);
    else multiply(store, (TOKEN_COUNT + 1) & ~1, TOKEN_PITCH, queries, scores);
}

ALWAYS_INLINE uint32x4_t gap(const int32_t *scores, int32x4_t best, int32_t sharpness)
{
    return vreinterpretq_u32_s32(vmulq_n_s32(vsubq_s32(best, vldrwq_s32(scores)), sharpness));
}

/* The weights are a quarter the size of the scores, and so never overtake them. */
ALWAYS_INLINE void softmax(int32_t *scores, int32_t sharpness, int32_t *totals)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), 16);
    uint8_t *weights = (uint8_t *)scores;
    int32x4_t best = vldrwq_s32(scores);
    uint16x8_t even = vdupq_n_u16(0), odd = even;
    uint8x16_t index = vdupq_n_u8(0);
    uint32_t a = 0, b = 0, c = 0, d = 0;
    UNROLL(8)
    for (int i = 0; i < TOKEN_COUNT; ++i) best = vmaxq_s32(best, vldrwq_s32(scores + 4 * i));
    for (uint8_t *block = weights; block != weights + 4 * TOKEN_SLOTS; block += 64) {
        UNROLL(4)
        for (int i = 0; i < 16; i += 4, scores += 16) {
            even = vqrshrnbq_n_u32(even, gap(scores, best, sharpness), SCORE_SHIFT);
            odd = vqrshrnbq_n_u32(odd, gap(scores + 4, best, sharpness), SCORE_SHIFT);
            even = vqrshrntq_n_u32(even, gap(scores + 8, best, sharpness), SCORE_SHIFT);
            odd = vqrshrntq_n_u32(odd, gap(scores + 12, best, sharpness), SCORE_SHIFT);
            index = vqmovntq_u16(vqmovnbq_u16(index, even), odd);
            index = vldrbq_gather_offset_u8(exp_table, index);
            scatter(block + i, lanes, vreinterpretq_u32_u8(index));
        }
    }
    for (int i = TOKEN_COUNT; i < TOKEN_SLOTS; ++i) {
        for (int lane = 0; lane < 4; ++lane) weights[i / 16 * 64 + lane * 16 + i % 16] = 0;
    }
    for (const uint8_t *block = weights; block != weights + 4 * TOKEN_SLOTS; block += 64) {
        a = vaddvaq_u8(a, vldrbq_u8(block)), b = vaddvaq_u8(b, vldrbq_u8(block + 16));
        c = vaddvaq_u8(c, vldrbq_u8(block + 32)), d = vaddvaq_u8(d, vldrbq_u8(block + 48));
    }
    totals[0] = (int32_t)a, totals[1] = (int32_t)b, totals[2] = (int32_t)c, totals[3] = (int32_t)d;
}

NEVER_INLINE void weighted_sums(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    PRODUCT("u8", "vldrb.u8", 16, store + TRANSPOSED, TOKEN_PITCH, TOKEN_SLOTS / 16, weights, sums);
}

ALWAYS_INLINE uint32x4_t means(const int32_t *sums, int32x4_t shift, int32x4_t reciprocal)
{
    const int32x4_t product = vmulq_s32(vshlq_s32(vldrwq_s32(sums), shift), reciprocal);
    return vrshrq_n_u32(vreinterpretq_u32_s32(product), 19);
}

ALWAYS_INLINE void pack_contexts(const int32_t *sums, const divisors_t *by, int32_t *vectors)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), 16);
    const int32x4_t shift = vnegq_s32(vldrwq_s32(by->drop));
    const int32x4_t reciprocal = vldrwq_s32(by->reciprocal);
    for (int c = 0; c < TOKEN_PITCH; c += 8, vectors += 16) {
        UNROLL(4)
        for (int pair = 0; pair < 4; ++pair, sums += 8) {
            const uint32x4_t both = vsliq_n_u32(means(sums, shift, reciprocal),
                                                means(sums + 4, shift, reciprocal), 16);
            scatter(vectors + pair, lanes, both);
        }
    }
}

ALWAYS_INLINE void add_tokens(const layer_t *layer, int32_t *sums, const int8_t *tokens, spread_t *of)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), TOKEN_PITCH);
    const int32_t *scale = layer->output_scales, shift = layer->output_shift;
    int32x4_t total = vdupq_n_s32(0), low = vdupq_n_s32(INT32_MAX), high = vdupq_n_s32(INT32_MIN);
    for (int c = 0; c < TOKEN_CHANNELS; ++c, sums += 4, scale += 3) {
        int32x4_t value = vshlq_r_s32(vldrwq_s32(sums), -shift);
        value = vmlaq_n_s32(vdupq_n_s32(scale[1]), value, scale[0]);
        value = vmlaq_n_s32(value, vldrbq_gather_offset_s32(tokens + c, lanes), scale[2]);
        value = vshrq_n_s32(value, RESIDUAL_SHIFT);
        vstrwq_s32(sums, value);
        total = vaddq_s32(total, value), low = vminq_s32(low, value), high = vmaxq_s32(high, value);
    }
    vstrwq_s32(of->total, total), vstrwq_s32(of->low, low), vstrwq_s32(of->high, high);
}

ALWAYS_INLINE void centre_lanes(int32_t *values, const int32_t *offsets, const int32_t *drops,
                          uint32_t *squares)
{
    const int32x4_t offset = vldrwq_s32(offsets), shift = vnegq_s32(vldrwq_s32(drops));
    int32x4_t total = vdupq_n_s32(0);
    for (int c = 0; c < TOKEN_CHANNELS; ++c, values += 4) {
        const int32x4_t centred = vshlq_s32(vaddq_s32(vldrwq_s32(values), offset), shift);
        vstrwq_s32(values, centred);
        total = vaddq_s32(total, vmulq_s32(centred, centred));
    }
    vstrwq_u32(squares, vreinterpretq_u32_s32(total));
}

ALWAYS_INLINE void pool_tokens(const int32_t *values, const int32_t *factors, int32_t *pooled)
{
    const int32x4_t factor = vldrwq_s32(factors);
    for (int c = 0; c < TOKEN_CHANNELS; ++c, values += 4) {
        pooled[c] = vaddvaq_s32(pooled[c], vshrq_n_s32(vmulq_s32(vldrwq_s32(values), factor), 15));
    }
}
