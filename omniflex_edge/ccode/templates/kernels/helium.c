/* ---- Helium path: Cortex-M55 and M85 -----------------------------------------------------------
 *
 * VMLADAVA multiplies sixteen bytes by sixteen, so everything lies in blocks of that depth.
 *
 * Vectors:    int8 [block][lane][16].
 * Weights:    [row / 2][block][row % 2][16].
 * Depthwise:  [channel / 8][tap][8], with scales as [channel / 8][channel % 2][2][4].
 * Add:        scales as [channel / 4][3][4].
 * Dense:      [row / 4][block][row % 4][16].
 * Biases:     with short multipliers, less the half that rounds, since VQRSHRN adds it. VQSHRN is
 *             no use: GNU as 2.40 assembles it as VQRSHRN.
 */

#include <arm_mve.h>

#define PADDED(count) (((count) + 15) & ~15)
#define VECTOR_WORDS(depth) (depth)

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

NEVER_INLINE void multiply(const uint8_t *weights, int32_t rows, int32_t depth,
                           const int32_t *vectors, int32_t *sums)
{
    PRODUCT("s8", "vldrb.u8", 16, weights, rows, depth >> 4, vectors, sums);
}

ALWAYS_INLINE void copy_pixels(int8_t *to, const uint8_t *from, int32_t count)
{
    for (int32_t i = 0; i < count; i += 16) {
        const mve_pred16_t wanted = vctp8q((uint32_t)(count - i));
        const uint8x16_t pixels = vldrbq_z_u8(from + i, wanted);
        vstrbq_p_u8((uint8_t *)to + i, veorq_u8(pixels, vdupq_n_u8(128)), wanted);
    }
}

ALWAYS_INLINE int32_t *pack(int32_t *to, const int8_t *a, const int8_t *b, const int8_t *c,
                            const int8_t *d, int32_t count)
{
    const int32_t *stop = to + VECTOR_WORDS(count);
    UNROLL(1)
    do {
        vstrbq_s8((int8_t *)to, vldrbq_s8(a));
        vstrbq_s8((int8_t *)to + 16, vldrbq_s8(b));
        vstrbq_s8((int8_t *)to + 32, vldrbq_s8(c));
        vstrbq_s8((int8_t *)to + 48, vldrbq_s8(d));
        a += 16, b += 16, c += 16, d += 16;
    } while ((to += 16) != stop);
    return to;
}

ALWAYS_INLINE void prepare(int32_t *vectors, int32_t depth) { (void)vectors, (void)depth; }

/* Store each lane's word at its own offset. GCC 12's intrinsic hides that it writes memory. */
ALWAYS_INLINE void scatter(void *to, uint32x4_t offsets, uint32x4_t words)
{
    __asm__ volatile("vstrw.32 %q2, [%0, %q1]" : : "r"(to), "w"(offsets), "w"(words) : "memory");
}

/* Two vectors of scaled sums as one of 16-bit activations, interleaved. */
ALWAYS_INLINE int16x8_t narrowed(int16x8_t spare, int32x4_t even, int32x4_t odd, int32_t zero_point)
{
#if LONG_MULTIPLIERS
    return vqaddq_n_s16(vqmovntq_s32(vqmovnbq_s32(spare, even), odd), (int16_t)zero_point);
#else
    (void)zero_point;
    return vqrshrntq_n_s32(vqrshrnbq_n_s32(spare, even, AFFINE_SHIFT), odd, AFFINE_SHIFT);
#endif
}

ALWAYS_INLINE int32x4_t scaled_long(int32x4_t biased, int32x4_t multiplier, int32_t shift)
{
    return vrmulhq_s32(HAS_SHIFTS ? vshlq_r_s32(biased, shift) : biased, multiplier);
}

ALWAYS_INLINE int32x4_t scaled_row(const int32_t *sums, const int32_t *scales,
                                   const int16_t *position, int32_t shift, int32_t row)
{
    const int32x4_t sum = vldrwq_s32(sums + 4 * row);
    const int32_t multiplier = scales[2 * row], bias = scales[2 * row + 1];
    if (LONG_MULTIPLIERS) return scaled_long(vaddq_n_s32(sum, bias), vdupq_n_s32(multiplier), shift);
    const int32x4_t value = vmlaq_n_s32(vdupq_n_s32(bias), sum, multiplier);
    if (!position) return value;
    return vmlaq_n_s32(value, vldrhq_s32(position + 4 * row), 1 << POSITION_SHIFT);
}

/* Narrowing interleaves: four rows become one word of four channels for each lane. */
ALWAYS_INLINE void requantize(const int32_t *sums, const int32_t *scales, int32_t rows,
                              const int16_t *position, int8_t *to, int32_t pitch,
                              int32_t zero_point, int32_t shift)
{
#define ROW(row) scaled_row(sums, scales, position, shift, row)
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), (uint32_t)pitch);
    int16x8_t even = vdupq_n_s16(0), odd = even;
    int8x16_t bytes = vdupq_n_s8(0);
    for (const int8_t *stop = to + rows; to != stop; to += 4, sums += 16, scales += 8) {
        even = narrowed(even, ROW(0), ROW(2), zero_point);
        odd = narrowed(odd, ROW(1), ROW(3), zero_point);
        bytes = vqmovntq_s16(vqmovnbq_s16(bytes, even), odd);
        scatter(to, lanes, vreinterpretq_u32_s8(bytes));
        if (position) position += 16;
    }
#undef ROW
}

ALWAYS_INLINE int32x4_t scaled_channels(int32x4_t sums, const int32_t *scales, int32_t shift)
{
    const int32x4_t multiplier = vldrwq_s32(scales), bias = vldrwq_s32(scales + 4);
    if (LONG_MULTIPLIERS) return scaled_long(vaddq_s32(sums, bias), multiplier, shift);
    return vaddq_s32(vmulq_s32(sums, multiplier), bias);
}

ALWAYS_INLINE void depthwise_taps(const step_t *step, const int8_t *from, const int32_t *taps,
                                  int32_t count, int32_t positions, int8_t *to)
{
    const int32_t pitch = step->output.pitch, zero_point = step->zero_point, shift = step->shift;
    const int32_t channels = step->channels, advance = step->stride_x * pitch;
    int16x8_t both = vdupq_n_s16(0);
    for (; positions > 0; --positions, from += advance, to += pitch) {
        const int8_t *w = (const int8_t *)step->weights;
        const int32_t *scales = step->scales;
        UNROLL(1)
        for (int32_t c = 0; c < channels; c += 8, scales += 16) {
            int32x4_t even = vdupq_n_s32(0), odd = even;
            UNROLL(9)
            for (int32_t tap = 0; tap < count; ++tap, w += 8) {
                const int16x8_t x = vldrbq_s16(from + c + taps[tap]), weights = vldrbq_s16(w);
                even = vaddq_s32(even, vmullbq_int_s16(x, weights));
                odd = vaddq_s32(odd, vmulltq_int_s16(x, weights));
            }
            even = scaled_channels(even, scales, shift);
            both = narrowed(both, even, scaled_channels(odd, scales + 8, shift), zero_point);
            both = vreinterpretq_s16_s8(vqmovnbq_s16(vreinterpretq_s8_s16(both), both));
            vstrbq_s16(to + c, both);
        }
    }
}

ALWAYS_INLINE void depthwise(const step_t *step, const int8_t *from, const int32_t *taps,
                             int32_t positions, int8_t *to)
{
    if (ONLY_3X3 || step->depth == 9) depthwise_taps(step, from, taps, 9, positions, to);
    else depthwise_taps(step, from, taps, step->depth, positions, to);
}

ALWAYS_INLINE void max_pool(const step_t *step, const int8_t *from, const int32_t *taps,
                            int32_t count, int8_t *to)
{
    for (const int8_t *stop = to + step->output.pitch; to != stop; to += 16, from += 16) {
        int8x16_t peak = vldrbq_s8(from + taps[0]);
        for (int32_t tap = 1; tap < count; ++tap) peak = vmaxq_s8(peak, vldrbq_s8(from + taps[tap]));
        vstrbq_s8(to, peak);
    }
}

ALWAYS_INLINE void average_pool(const step_t *step, const int8_t *from, const int32_t *taps,
                                int32_t count, int8_t *to)
{
    const int32x4_t reciprocal = vdupq_n_s32(step->scales[count - 1]);
    for (const int8_t *stop = to + step->output.pitch; to != stop; to += 8, from += 8) {
        int32x4_t low = vdupq_n_s32(0), high = low;
        for (int32_t tap = 0; tap < count; ++tap) {
            const int8_t *x = from + taps[tap];
            low = vaddq_s32(low, vldrbq_s32(x)), high = vaddq_s32(high, vldrbq_s32(x + 4));
        }
        vstrbq_s32(to, vrmulhq_s32(vshlq_n_s32(low, 2), reciprocal));
        vstrbq_s32(to + 4, vrmulhq_s32(vshlq_n_s32(high, 2), reciprocal));
    }
}

ALWAYS_INLINE void add(const step_t *step, const int8_t *first, const int8_t *second, int8_t *to)
{
    const int32_t *scales = step->scales;
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes, shift = -step->shift;
    for (int32_t c = 0; c < pitch; c += 4, scales += 12) {
        const int32x4_t one = vldrwq_s32(scales), other = vldrwq_s32(scales + 4);
        const int32x4_t bias = vldrwq_s32(scales + 8);
        for (int32_t i = c; i < bytes; i += pitch) {
            int32x4_t sum = vaddq_s32(vmulq_s32(vldrbq_s32(first + i), one), bias);
            sum = vshlq_r_s32(vaddq_s32(vmulq_s32(vldrbq_s32(second + i), other), sum), shift);
            vstrbq_s32(to + i, vshrq_n_s32(vqshlq_n_s32(sum, 24), 24));
        }
    }
}

ALWAYS_INLINE void sum_row(const map_t *map, const int8_t *row, int32_t *totals)
{
    const int32_t pitch = map->pitch, bytes = map->row_bytes;
    for (int32_t c = 0; c < pitch; c += 8) {
        int32x4_t low = vldrwq_s32(totals + c), high = vldrwq_s32(totals + c + 4);
        for (int32_t i = c; i < bytes; i += pitch) {
            low = vaddq_s32(low, vldrbq_s32(row + i)), high = vaddq_s32(high, vldrbq_s32(row + i + 4));
        }
        vstrwq_s32(totals + c, low), vstrwq_s32(totals + c + 4, high);
    }
}

/* Sixteen channels' sums in 16 bits each, which is enough for 256 terms. */
typedef struct {
    int16x8_t even, odd;
} tally_t;

ALWAYS_INLINE void tally_add(tally_t *tally, int8x16_t bytes)
{
    tally->even = vaddq_s16(tally->even, vmovlbq_s8(bytes));
    tally->odd = vaddq_s16(tally->odd, vmovltq_s8(bytes));
}

ALWAYS_INLINE void tally_flush(tally_t *tally, int32_t *sums)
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

ALWAYS_INLINE void contrast_row(const map_t *map, const int8_t *above, const int8_t *row,
                                const int8_t *below, int32_t *totals, int32_t *peaks)
{
    const int32_t pitch = map->pitch, columns = map->columns;
    for (int32_t c = 0; c < pitch; c += 16) {
        tally_t total = {vdupq_n_s16(0), vdupq_n_s16(0)}, peak = total;
        int8x16_t column = vmaxq_s8(vldrbq_s8(above + c), vldrbq_s8(below + c));
        int8x16_t pair = column = vmaxq_s8(column, vldrbq_s8(row + c));
        tally_add(&total, vldrbq_s8(row + c));
        UNROLL(1)
        for (int32_t x = 1, i = c + pitch; x < columns; ++x, i += pitch) {
            const int8x16_t middle = vldrbq_s8(row + i);
            const int8x16_t next =
                vmaxq_s8(vmaxq_s8(vldrbq_s8(above + i), vldrbq_s8(below + i)), middle);
            tally_add(&peak, vmaxq_s8(pair, next));
            if (columns > 256 && x % 256 == 0) {
                tally_flush(&total, totals + c), tally_flush(&peak, peaks + c);
            }
            tally_add(&total, middle);
            pair = vmaxq_s8(column, next);
            column = next;
        }
        tally_add(&peak, pair);
        tally_flush(&total, totals + c), tally_flush(&peak, peaks + c);
    }
}

ALWAYS_INLINE void dense(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
{
    int32_t a = 0, b = 0, c = 0, d = 0;
    for (const int8_t *stop = from + depth; from != stop; from += 16, weights += 64) {
        const int8x16_t x = vldrbq_s8(from);
        a = vmladavaq_s8(a, x, vldrbq_s8(weights)), b = vmladavaq_s8(b, x, vldrbq_s8(weights + 16));
        c = vmladavaq_s8(c, x, vldrbq_s8(weights + 32));
        d = vmladavaq_s8(d, x, vldrbq_s8(weights + 48));
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

ALWAYS_INLINE int32_t classify(const int32_t *features, const int16_t *weights, int32_t count)
{
    int32_t total = 0, i = 0;
    UNROLL(4)
    for (; i + 4 <= count; i += 4) {
        const int32x4_t terms = vmulq_s32(vldrwq_s32(features + i), vldrhq_s32(weights + i));
        total = vaddvaq_s32(total, vshrq_n_s32(terms, HEAD_SHIFT));
    }
    for (; i < count; ++i) total += features[i] * weights[i] >> HEAD_SHIFT;
    return total;
}
