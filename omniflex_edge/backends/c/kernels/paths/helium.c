/* ---- Helium path: Cortex-M55 and M85 -----------------------------------------------------------
 *
 * VMLADAVA multiplies sixteen bytes by sixteen, so everything lies in blocks of that depth.
 *
 * Vectors:    int8 [block][lane][16].
 * Weights:    [row / 2][block][row % 2][16].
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
        vstrbq_p_u8((uint8_t *)to + i, veorq_u8(pixels, vdupq_n_u8(INPUT_OFFSET)), wanted);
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
