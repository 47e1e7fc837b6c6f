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

/* A load and a multiplication take two cycles each, but overlap, so no two loads are neighbours.
 * For that, a step leaves lane 3 to the next one, whose first loads go beside it. A step is 14
 * instructions. */
#define LANE(q) "vldrw.u32 " #q ", [r3], #16\n"
#define MATRIX_ROW(q, load, bytes) load " " #q ", [r1], #" #bytes "\n"
#define THREE_LANES(op, load, bytes) \
    op " r0, q0, q2\n" LANE(q3) op " r2, q0, q3\n" MATRIX_ROW(q1, load, bytes) op " r8, q1, q2\n" \
    LANE(q2) op " r10, q1, q3\n" LANE(q3) op " r4, q0, q2\n" op " r12, q1, q2\n"
#define PRODUCT(type, load, bytes, matrix, rows, steps, vectors, sums) \
    do { \
        const product_t product = {matrix, vectors, sums, (uint32_t)((steps) - 1) % 8, \
                                   (vectors) + 16 * (steps), (sums) + 4 * (rows)}; \
        register const product_t *r0 __asm__("r0") = &product; \
        __asm__ volatile( \
            "push {r4-r11}\n ldm r0, {r1, r3, r5, r7, r9, r11}\n push {r3, r4}\n" \
            "movs r0, #14 * 4\n adr.w r2, 3f\n mls r7, r7, r0, r2\n b 1f\n" \
            "2: .rept 8\n" LANE(q2) "vmladava." type " r6, q0, q3\n" MATRIX_ROW(q0, load, bytes) \
            "vmladava." type " lr, q1, q3\n" THREE_LANES("vmladava." type, load, bytes) ".endr\n" \
            "3: cmp r3, r9\n bne 2b\n vmladava." type " r6, q0, q3\n ldr r3, [sp]\n" \
            "vmladava." type " lr, q1, q3\n add r5, #32\n cmp r5, r11\n" \
            "stmdb r5, {r0, r2, r4, r6, r8, r10, r12, lr}\n beq 4f\n" \
            "1:" MATRIX_ROW(q0, load, bytes) "movs r6, #0\n mov lr, r6\n" LANE(q2) \
            THREE_LANES("vmladav." type, load, bytes) "mov pc, r7\n" \
            "4: add sp, #8\n pop {r4-r11}\n" \
            : "+r"(r0) : : "r1", "r2", "r3", "r12", "lr", "q0", "q1", "q2", "q3", "cc", "memory"); \
    } while (0)

NEVER_INLINE void multiply(const uint8_t *weights, int32_t rows, int32_t depth,
                           const int32_t *vectors, int32_t *sums)
{
    PRODUCT("s8", "vldrb.u8", 16, weights, rows, depth >> 4, vectors, sums);
}

/* The short loops are in assembly too, since GCC 12 makes no low-overhead loops. No count is 0. */
ALWAYS_INLINE void copy_pixels(int8_t *to, const uint8_t *from, int32_t count)
{
    __asm__ volatile("dlstp.8 lr, %[count]\n 1: vldrb.u8 q0, [%[from]], #16\n veor q0, q0, %q[offset]\n"
                     "vstrb.8 q0, [%[to]], #16\n letp lr, 1b\n"
                     : [to] "+&r"(to), [from] "+&r"(from)
                     : [count] "r"(count), [offset] "w"(vdupq_n_u8(INPUT_OFFSET))
                     : "lr", "q0", "memory");
}

#define COPY_BLOCK(from) "vldrb.u8 q0, [%[" #from "]], #16\n vstrb.8 q0, [%[to]], #16\n"

ALWAYS_INLINE int32_t *pack(int32_t *to, const int8_t *a, const int8_t *b, const int8_t *c,
                            const int8_t *d, int32_t count)
{
    __asm__ volatile("dls lr, %[blocks]\n 1:" COPY_BLOCK(a) COPY_BLOCK(b) COPY_BLOCK(c) COPY_BLOCK(d)
                     "le lr, 1b\n"
                     : [to] "+&r"(to), [a] "+&r"(a), [b] "+&r"(b), [c] "+&r"(c), [d] "+&r"(d)
                     : [blocks] "r"(count >> 4) : "lr", "q0", "memory");
    return to;
}

ALWAYS_INLINE void prepare(int32_t *vectors, int32_t depth) { (void)vectors, (void)depth; }

/* Store each lane's word at its own offset. GCC 12's intrinsic hides that it writes memory. */
ALWAYS_INLINE void scatter(void *to, uint32x4_t offsets, uint32x4_t words)
{
    __asm__ volatile("vstrw.32 %q2, [%0, %q1]" : : "r"(to), "w"(offsets), "w"(words) : "memory");
}

/* `SCALE_ROW` scales a row's four sums in `q`, by the operands `m` and `b`. */
#define ROW_SCALES(m, b) "ldrd %[" #m "], %[" #b "], [%[scales]], #8\n"
#define ROW_SUMS(q) "vldrw.u32 " #q ", [%[sums]], #16\n"
#if LONG_MULTIPLIERS /* The bias is added as a product with ones, which spares the busiest pipe. */
#define SCALE_ROW(q, m, b, MORE) \
    "vmla.s32 " #q ", %q[ones], %[" #b "]\n vdup.32 q3, %[" #m "]\n" \
    ".if " TEXT(HAS_SHIFTS) "\n vshl.s32 " #q ", %[shift]\n .endif\n vrmulh.s32 " #q ", " #q ", q3\n"
#define NARROW(half, to, from) "vqmovn" #half ".s32 " #to ", " #from "\n"
#define ADD_ZERO_POINT(q) "vqadd.s16 " #q ", " #q ", %[zero_point]\n"
#else
#define SCALE_ROW(q, m, b, MORE) \
    "vmul.i32 " #q ", " #q ", %[" #m "]\n" MORE(q) "vadd.i32 " #q ", " #q ", %[" #b "]\n"
#define NARROW(half, to, from) "vqrshrn" #half ".s32 " #to ", " #from ", #" TEXT(AFFINE_SHIFT) "\n"
#define ADD_ZERO_POINT(q) ""
#endif
#define NO_POSITION(q) ""
#define ADD_POSITION(q) "vldrh.s32 q3, [%[position]], #8\n vmla.s32 " #q ", q3, %[shift]\n"
/* Narrowing interleaves: four rows become one word of four channels for each lane. */
#define FOUR_ROWS(MORE) \
    "dls lr, %[m]\n 1:" ROW_SCALES(m, b) ROW_SUMS(q0) ROW_SCALES(n, c) SCALE_ROW(q0, m, b, MORE) \
    ROW_SUMS(q1) ROW_SCALES(m, b) SCALE_ROW(q1, n, c, MORE) ROW_SUMS(q2) NARROW(b, q0, q0) \
    ROW_SCALES(n, c) SCALE_ROW(q2, m, b, MORE) NARROW(b, q1, q1) ROW_SUMS(%q[last]) \
    NARROW(t, q0, q2) SCALE_ROW(%q[last], n, c, MORE) ADD_ZERO_POINT(q0) NARROW(t, q1, %q[last]) \
    "vqmovnb.s16 q0, q0\n" ADD_ZERO_POINT(q1) "vqmovnt.s16 q0, q1\n add %[to], #4\n" \
    "vstrw.32 q0, [%[to], %q[lanes]]\n le lr, 1b\n"
#define CHANGED \
    [to] "+&r"(before), [sums] "+&r"(sums), [scales] "+&r"(scales), [m] "+&r"(m), [b] "=&r"(b), \
    [n] "=&r"(n), [c] "=&r"(c), [last] "=&w"(last)
#define CLOBBERED "lr", "q0", "q1", "q2", "q3", "cc", "memory"

ALWAYS_INLINE void requantize(const int32_t *sums, const int32_t *scales, int32_t rows,
                              const int16_t *position, int8_t *to, int32_t pitch,
                              int32_t zero_point, int32_t shift)
{
    const uint32x4_t lanes = vmulq_n_u32(vidupq_n_u32(0, 1), (uint32_t)pitch);
    uintptr_t before = (uintptr_t)to - 4;
    int32_t m = rows >> 2, b, n, c;
    int32x4_t last;
#if LONG_MULTIPLIERS
    (void)position;
    __asm__ volatile(FOUR_ROWS(NO_POSITION) : CHANGED
                     : [lanes] "w"(lanes), [ones] "w"(vdupq_n_s32(1)), [zero_point] "r"(zero_point),
                       [shift] "r"(shift)
                     : CLOBBERED);
#else
    (void)zero_point, (void)shift;
    if (position) {
        __asm__ volatile(FOUR_ROWS(ADD_POSITION) : CHANGED, [position] "+&l"(position)
                         : [lanes] "w"(lanes), [shift] "r"(1 << POSITION_SHIFT) : CLOBBERED);
    } else {
        __asm__ volatile(FOUR_ROWS(NO_POSITION) : CHANGED : [lanes] "w"(lanes) : CLOBBERED);
    }
#endif
}

#undef CHANGED
#undef CLOBBERED
