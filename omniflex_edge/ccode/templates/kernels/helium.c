/* ---- Helium path: Cortex-M55 and M85 -----------------------------------------------------------
 *
 * VMLADAVA multiplies sixteen bytes by sixteen, so everything lies in blocks of that depth.
 *
 * Vectors:  int8 [block][lane][16]; contexts are int16 [block][lane][8].
 * Weights:  [row / 2][block][row % 2][16], or [8] to match the contexts.
 * Tokens:   twice over, as such a matrix and as its transpose plus 128. Gathering columns from one
 *           copy would take no more instructions, but several times the cycles.
 * Biases:   less the half that rounds, since VQRSHRN adds it. VQSHRN is no use: GNU as 2.40
 *           assembles it as VQRSHRN.
 */

#include <arm_mve.h>

#define VECTOR_WORDS(depth) (depth)
#define WIDE_WORDS(depth) (2 * (depth))

/* The product keeps 2 rows by 4 lanes in the eight even registers, the only ones VMLADAVA takes. */
typedef struct {
    const uint8_t *matrix;
    const int32_t *vectors;
    int32_t *sums;
    uint32_t entry; /* steps in the first pass through the unrolled loop */
    const int32_t *vectors_end;
    int32_t *sums_end;
} product_t;

#define LANE(q) "vldrw.u32 " #q ", [r3], #16\n"
#define STEP(op, load, bytes) \
    load " q0, [r1], #" #bytes "\n" LANE(q2) op " r0, q0, q2\n" \
    load " q1, [r1], #" #bytes "\n" op " r8, q1, q2\n" \
    LANE(q3) op " r2, q0, q3\n" op " r10, q1, q3\n" \
    LANE(q2) op " r4, q0, q2\n" op " r12, q1, q2\n" \
    LANE(q3) op " r6, q0, q3\n" op " lr, q1, q3\n"
#define PRODUCT(type, load, bytes, matrix, rows, steps, vectors, sums) \
    do { \
        const product_t product = {matrix, vectors, sums, (uint32_t)((steps) - 1) % 8, \
                                   (vectors) + 16 * (steps), (sums) + 4 * (rows)}; \
        register const product_t *r0 __asm__("r0") = &product; \
        __asm__ volatile( \
            "push {r4-r11}\n ldm r0, {r1, r3, r5, r7, r9, r11}\n push {r3, r4}\n" \
            "movs r0, #14 * 4\n adr.w r2, 3f\n mls r7, r7, r0, r2\n" /* 14 instructions a step */ \
            "1: ldr r3, [sp]\n" STEP("vmladav." type, load, bytes) "mov pc, r7\n" \
            "2: .rept 8\n" STEP("vmladava." type, load, bytes) ".endr\n" \
            "3: cmp r3, r9\n bne 2b\n" \
            "stm r5!, {r0, r2, r4, r6, r8, r10, r12, lr}\n cmp r5, r11\n bne 1b\n" \
            "add sp, #8\n pop {r4-r11}\n" \
            : "+r"(r0) : : "r1", "r2", "r3", "r12", "lr", "q0", "q1", "q2", "q3", "cc", "memory"); \
    } while (0)

NEVER_INLINE void multiply(const uint8_t *weights, int32_t rows, int32_t depth, int32_t *vectors,
                           int32_t *sums)
{
    PRODUCT("s8", "vldrb.u8", 16, weights, rows, (depth + 15) >> 4, vectors, sums);
}

ALWAYS_INLINE void copy_pixels(int8_t *to, const uint8_t *from, int32_t count)
{
    for (int32_t i = 0; i < count; i += 16) {
        const mve_pred16_t wanted = vctp8q((uint32_t)(count - i));
        const uint8x16_t pixels = vldrbq_z_u8(from + i, wanted);
        vstrbq_p_u8((uint8_t *)to + i, veorq_u8(pixels, vdupq_n_u8(128)), wanted);
    }
}

ALWAYS_INLINE void put(int32_t *vectors, int lane, int32_t offset, const int8_t *from, int32_t count)
{
    int8_t *to = (int8_t *)(vectors + offset + 4 * lane);
    for (int32_t i = 0; i < count; i += 16) vstrbq_s8(to + 4 * i, vldrbq_s8(from + i));
}

#if LAYER_COUNT > 1
ALWAYS_INLINE void put_zeros(int32_t *vectors, int lane, int32_t offset, int32_t count)
{
    int8_t *to = (int8_t *)(vectors + offset + 4 * lane);
    for (int32_t i = 0; i < count; i += 16) vstrbq_s8(to + 4 * i, vdupq_n_s8(-128));
}
#endif

/* Store each lane's word at its own offset. GCC 12's intrinsic hides that it writes memory. */
ALWAYS_INLINE void scatter(void *to, uint32x4_t offsets, uint32x4_t words)
{
    __asm__ volatile("vstrw.32 %q2, [%0, %q1]" : : "r"(to), "w"(offsets), "w"(words) : "memory");
}

ALWAYS_INLINE int32x4_t scaled(const int32_t *sums, const int32_t *scales, const int16_t *position,
                               int32_t c)
{
    const int32x4_t bias = vdupq_n_s32(scales[2 * c + 1]);
    const int32x4_t value = vmlaq_n_s32(bias, vldrwq_s32(sums + 4 * c), scales[2 * c]);
    if (!position) return value;
    return vmlaq_n_s32(value, vldrhq_s32(position + 4 * c), 1 << POSITION_SHIFT);
}

/* Narrowing interleaves: four rows become one word of four channels for each lane. */
ALWAYS_INLINE void requantize(const int32_t *sums, const int32_t *scales, int32_t pitch,
                              const int16_t *position, int8_t *to)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), (uint32_t)pitch);
    int16x8_t even = vdupq_n_s16(0), odd = even;
    int8x16_t bytes = vdupq_n_s8(0);
    for (const int8_t *stop = to + pitch; to != stop; to += 4, sums += 16, scales += 8) {
        even = vqrshrnbq_n_s32(even, scaled(sums, scales, position, 0), AFFINE_SHIFT);
        odd = vqrshrnbq_n_s32(odd, scaled(sums, scales, position, 1), AFFINE_SHIFT);
        even = vqrshrntq_n_s32(even, scaled(sums, scales, position, 2), AFFINE_SHIFT);
        odd = vqrshrntq_n_s32(odd, scaled(sums, scales, position, 3), AFFINE_SHIFT);
        bytes = vqmovntq_s16(vqmovnbq_s16(bytes, even), odd);
        scatter(to, lanes, vreinterpretq_u32_s8(bytes));
        if (position) position += 16;
    }
}

ALWAYS_INLINE int32_t weigh(const int32_t *pooled, const int16_t *weights)
{
    int32_t total = 0;
    int c = 0;
    UNROLL(4)
    for (; c + 4 <= TOKEN_CHANNELS; c += 4) {
        const int32x4_t terms = vmulq_s32(vldrwq_s32(pooled + c), vldrhq_s32(weights + c));
        total = vaddvaq_s32(total, vshrq_n_s32(terms, HEAD_SHIFT));
    }
    for (; c < TOKEN_CHANNELS; ++c) total += pooled[c] * weights[c] >> HEAD_SHIFT;
    return total;
}

#if HAS_GRAPH

/* Sixteen channels' sums in 16 bits each, which is enough for 256 terms. */
typedef struct {
    int16x8_t even, odd;
} tally_t;

ALWAYS_INLINE void count(tally_t *tally, int8x16_t bytes)
{
    tally->even = vaddq_s16(tally->even, vmovlbq_s8(bytes));
    tally->odd = vaddq_s16(tally->odd, vmovltq_s8(bytes));
}

ALWAYS_INLINE void flush(tally_t *tally, int32_t *sums)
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

ALWAYS_INLINE void pool_row(const int8_t *above, const int8_t *row, const int8_t *below,
                            int32_t *totals, int32_t *peaks)
{
    for (int c = 0; c < TOKEN_PITCH; c += 16) {
        tally_t total = {vdupq_n_s16(0), vdupq_n_s16(0)}, peak = total;
        int8x16_t column = vmaxq_s8(vldrbq_s8(above + c), vldrbq_s8(below + c));
        int8x16_t pair = column = vmaxq_s8(column, vldrbq_s8(row + c));
        count(&total, vldrbq_s8(row + c));
        for (int32_t x = 1, i = c + TOKEN_PITCH; x < MAP_COLUMNS; ++x, i += TOKEN_PITCH) {
            const int8x16_t middle = vldrbq_s8(row + i);
            const int8x16_t next =
                vmaxq_s8(vmaxq_s8(vldrbq_s8(above + i), vldrbq_s8(below + i)), middle);
            count(&peak, vmaxq_s8(pair, next));
            if (MAP_COLUMNS > 256 && x == 256) flush(&total, totals + c), flush(&peak, peaks + c);
            count(&total, middle);
            pair = vmaxq_s8(column, next);
            column = next;
        }
        count(&peak, pair);
        flush(&total, totals + c), flush(&peak, peaks + c);
    }
}

#endif
#if HAS_ATTENTION

#define TRANSPOSED (TOKEN_SLOTS * TOKEN_PITCH)

ALWAYS_INLINE uint32_t token_offset(uint32_t token)
{
    return token / 2 * 2 * TOKEN_PITCH + token % 2 * 16;
}

ALWAYS_INLINE void store_token(uint8_t *store, uint32_t token, const int8_t *from)
{
    static const uint32_t offsets[4] = {0, 16, 2 * TOKEN_SLOTS, 2 * TOKEN_SLOTS + 16};
    const uint32x4_t down = vldrwq_u32(offsets);
    int8_t *row = (int8_t *)store + token_offset(token);
    uint8_t *column = store + TRANSPOSED + token / 16 * 32 + token % 16;
    for (int c = 0; c < TOKEN_PITCH; c += 16) vstrbq_s8(row + 2 * c, vldrbq_s8(from + c));
    for (int c = 0; c < TOKEN_PITCH; c += 4, column += 4 * TOKEN_SLOTS) {
        const int32x4_t bytes = vaddq_n_s32(vldrbq_s32(from + c), 128);
        __asm__ volatile("vstrb.32 %q2, [%0, %q1]"
                         : : "r"(column), "w"(down), "w"(bytes) : "memory");
    }
}

ALWAYS_INLINE void load_token(const uint8_t *store, uint32_t token, int8_t *to)
{
    const int8_t *row = (const int8_t *)store + token_offset(token);
    for (int c = 0; c < TOKEN_PITCH; c += 16) vstrbq_s8(to + c, vldrbq_s8(row + 2 * c));
}

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    multiply(store, (TOKEN_COUNT + 1) & ~1, TOKEN_PITCH, queries, scores);
}

ALWAYS_INLINE uint32x4_t gap(const int32_t *scores, int32x4_t best, int32_t sharpness)
{
    return vreinterpretq_u32_s32(vmulq_n_s32(vsubq_s32(best, vldrwq_s32(scores)), sharpness));
}

/* The weights are a quarter the size of the scores, and so never overtake them. */
ALWAYS_INLINE void soften(int32_t *scores, int32_t sharpness, int32_t *totals)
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

NEVER_INLINE void mix(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    PRODUCT("u8", "vldrb.u8", 16, store + TRANSPOSED, TOKEN_PITCH, TOKEN_SLOTS / 16, weights, sums);
}

ALWAYS_INLINE uint32x4_t means(const int32_t *sums, int32x4_t shift, int32x4_t reciprocal)
{
    const int32x4_t product = vmulq_s32(vshlq_s32(vldrwq_s32(sums), shift), reciprocal);
    return vrshrq_n_u32(vreinterpretq_u32_s32(product), 19);
}

ALWAYS_INLINE void put_context(const int32_t *sums, const divisors_t *by, int32_t *vectors)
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

ALWAYS_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                 int32_t *vectors, int32_t *sums)
{
    PRODUCT("s16", "vldrb.s16", 8, weights, rows, depth / 8, vectors, sums);
}

ALWAYS_INLINE void add_tokens(int32_t *sums, const int8_t *tokens, spread_t *of)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), TOKEN_PITCH);
    const int32_t *scale = output_scales;
    int32x4_t total = vdupq_n_s32(0), low = vdupq_n_s32(INT32_MAX), high = vdupq_n_s32(INT32_MIN);
    for (int c = 0; c < TOKEN_CHANNELS; ++c, sums += 4, scale += 3) {
        int32x4_t value = vshlq_r_s32(vldrwq_s32(sums), -OUTPUT_SHIFT);
        value = vmlaq_n_s32(vdupq_n_s32(scale[1]), value, scale[0]);
        value = vmlaq_n_s32(value, vldrbq_gather_offset_s32(tokens + c, lanes), scale[2]);
        value = vshrq_n_s32(value, RESIDUAL_SHIFT);
        vstrwq_s32(sums, value);
        total = vaddq_s32(total, value), low = vminq_s32(low, value), high = vmaxq_s32(high, value);
    }
    vstrwq_s32(of->total, total), vstrwq_s32(of->low, low), vstrwq_s32(of->high, high);
}

ALWAYS_INLINE void centre(int32_t *values, const int32_t *offsets, const int32_t *drops,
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

#endif
