/* ---- A dense layer ------------------------------------------------------------------------------
 *
 * `dense` multiplies weights by one vector, four rows at a time. They lie as [row / 4][block][row % 4],
 * where a block is 1 input on the portable path, 4 on DSP and 16 on Helium. On DSP they are blended
 * if they can be, as [row / 4][pair][row / 2 % 2], and each four rows end with their multipliers and
 * their biases.
 */

#if ON_PORTABLE && CORTEX_M && !defined(__thumb2__) && defined(__ARMEL__)

/* Bytes 0 and 3 of the weights in r0, times the input in r1. A signed byte is slow to load. */
#define OUTER_ROWS(low, high) \
    "sxtb r2, r0\n muls r2, r1\n add " #low ", r2\n" \
    "asrs r2, r0, #24\n muls r2, r1\n add " #high ", r2\n"

NEVER_INLINE void four_rows(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
{
    register const int8_t *r0 __asm__("r0") = weights;
    register const int8_t *r1 __asm__("r1") = from;
    register int32_t r2 __asm__("r2") = depth;
    register int32_t *r3 __asm__("r3") = sums;
    __asm__ volatile(
        ".syntax unified\n" SAVE_REGISTERS "movs r4, r0\n adds r5, r1, r2\n negs r6, r2\n movs r7, r3\n"
        "movs r0, #0\n mov r8, r0\n mov r9, r0\n mov r10, r0\n mov r11, r0\n"
        "1: .rept 4\n ldrsb r1, [r5, r6]\n ldm r4!, {r0}\n" OUTER_ROWS(r8, r11)
        "rev16 r0, r0\n" OUTER_ROWS(r9, r10) "adds r6, #1\n .endr\n bne 1b\n"
        "mov r0, r8\n mov r1, r9\n mov r2, r10\n mov r3, r11\n stm r7!, {r0-r3}\n" RESTORE_REGISTERS
        : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r3) : : "cc", "memory");
}

#elif ON_PORTABLE && CORTEX_M && defined(__thumb2__)

/* Loads go together, in fewer cycles, which GCC does not arrange. */
#define TWO_WEIGHTS(first, second, offset) \
    "ldrsb %[v], [%[weights], #" offset "]\n ldrsb %[w], [%[weights], #" offset " + 1]\n" \
    "mla %[" #first "], %[x], %[v], %[" #first "]\n mla %[" #second "], %[x], %[w], %[" #second "]\n"
#define ONE_INPUT(at) "ldrsb %[x], [%[from]], #1\n" TWO_WEIGHTS(a, b, #at) TWO_WEIGHTS(c, d, #at " + 2")

ALWAYS_INLINE void four_rows(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
{
    int32_t a = 0, b = 0, c = 0, d = 0, x, v, w;
    UNROLL(1)
    for (const int8_t *stop = from + depth; from != stop; weights += 16) {
        __asm__ volatile(ONE_INPUT(0) ONE_INPUT(4) ONE_INPUT(8) ONE_INPUT(12)
                         : [a] "+&r"(a), [b] "+&r"(b), [c] "+&r"(c), [d] "+&r"(d), [from] "+&r"(from),
                           [x] "=&r"(x), [v] "=&r"(v), [w] "=&r"(w)
                         : [weights] "r"(weights) : "memory");
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

#elif ON_PORTABLE

ALWAYS_INLINE void four_rows(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
{
    int32_t a = 0, b = 0, c = 0, d = 0;
    UNROLL(2)
    for (const int8_t *stop = from + depth; from != stop; ++from, weights += 4) {
        const int32_t x = *from;
        a += x * weights[0], b += x * weights[1], c += x * weights[2], d += x * weights[3];
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

#elif ON_DSP && BLENDED_DENSE

typedef struct {
    const int8_t *from;
    void *to, *to_end;
    const int8_t *unrolled_end, *end;
    int32_t zero_point, shift;
    const int8_t *weights;
} dense_t;

/* The sums are in r0-r3. r4 walks the input, and r12 the weights. */
#define LOAD_WEIGHTS \
    "ldr r9, [r12, #4]\n ldr r10, [r12, #8]\n ldr r11, [r12, #12]\n ldr r8, [r12], #16\n"
#if WIDE_DENSE
#define LOAD_INPUTS "ldr r5, [r4, #4]\n ldr r6, [r4], #8\n" LOAD_WEIGHTS
#else
#define LOAD_INPUTS "ldr r5, [r4], #4\n" LOAD_WEIGHTS "sxtb16 r6, r5\n sxtb16 r5, r5, ror #8\n"
#endif
#define FOUR_INPUTS \
    LOAD_INPUTS ADD(r3, r9, r6) \
    "sxtb16 r9, r9\n" ADD(r1, r8, r6) "sxtb16 r8, r8\n" ADD(r1, r10, r5) \
    "sxtb16 r10, r10\n" ADD(r3, r11, r5) "sxtb16 r11, r11\n" \
    ADD(r2, r9, r6) ADD(r0, r8, r6) ADD(r0, r10, r5) ADD(r2, r11, r5)

#define AFFINE "mla r0, r0, r4, r8\n mla r1, r1, r5, r9\n mla r2, r2, r6, r10\n mla r3, r3, r7, r11\n"
#if LONG_MULTIPLIERS
#define SCALE_DENSE \
    "add r0, r8\n add r1, r9\n add r2, r10\n add r3, r11\n ldr r8, [sp, #20]\n" \
    ".if " TEXT(HAS_SHIFTS) "\n lsl r0, lr\n lsl r1, lr\n lsl r2, lr\n lsl r3, lr\n .endif\n" \
    SCALE(r0, r4, r8) SCALE(r1, r5, r8) SCALE(r2, r6, r8) SCALE(r3, r7, r8)
#else
#define SCALE_DENSE AFFINE
#endif
#define NEXT_ROWS "ldm sp, {r4-r7, lr}\n"

/* To int8, or with a `shift` of -1, to the model's int32 outputs. */
NEVER_INLINE void multiply_dense(const dense_t *arguments)
{
    WITH_ALL_REGISTERS(*arguments,
        "ldm r0, {r0-r6, r12}\n push {r0-r6}\n" NEXT_ROWS
        "1: movs r0, #0\n movs r1, #0\n movs r2, #0\n movs r3, #0\n cmp r4, r7\n beq 4f\n"
        "2: .rept " TEXT(DENSE_UNROLL) "\n" FOUR_INPUTS ".endr\n cmp r4, r7\n bne 2b\n"
        "cmp r4, lr\n beq 5f\n 4:" FOUR_INPUTS "cmp r4, lr\n bne 4b\n"
        "5: ldr lr, [sp, #24]\n ldm r12!, {r4-r11}\n" UNBLEND(r0, r1) UNBLEND(r2, r3)
        "cmp lr, #0\n blt 6f\n" SCALE_DENSE NEXT_ROWS
        SATURATE(r1) SATURATE(r2) SATURATE(r3) "strb r1, [r5, #1]\n" SATURATE(r0)
        "strb r2, [r5, #2]\n strb r3, [r5, #3]\n strb r0, [r5], #4\n"
        "7: str r5, [sp, #4]\n cmp r5, r6\n bne 1b\n b 8f\n"
        "6:" AFFINE NEXT_ROWS "stm r5!, {r0-r3}\n b 7b\n 8: add sp, #28\n");
}

ALWAYS_INLINE const int8_t *widen(word_t *to, const int8_t *from, int32_t count)
{
    word_t *pair = to;
    UNROLL(1)
    for (const int8_t *stop = from + count; from != stop; from += 4, pair += 2) {
        const uint32_t bytes = word_at(from);
        pair[0] = EVEN(bytes), pair[1] = ODD(bytes);
    }
    return (const int8_t *)to;
}

/* Outputs pass through the scratch, since the caller has no room for padding. For speed, the input
 * follows them there, as int16. */
NEVER_INLINE void stage_dense(int8_t *work, int index, int32_t *outputs)
{
    const step_t *step = STEP_OF(DENSE, index);
    const int32_t bytes = step->depth << WIDE_DENSE;
    int32_t *const scratch = words_at(work, step->scratch);
    dense_t of;
    OMNIFLEX_STAGE(STAGE_DENSE);
    of.from = work + step->input.offset;
    if (WIDE_DENSE) of.from = widen((word_t *)scratch + DENSE_ROWS, of.from, step->depth);
    of.unrolled_end = of.from + (bytes & -(4 * DENSE_UNROLL << WIDE_DENSE)), of.end = of.from + bytes;
    of.weights = (const int8_t *)step->weights, of.zero_point = step->zero_point;
    if (step->output.rows) {
        of.to = work + step->output.offset, of.to_end = work + step->output.offset + step->output.pitch;
        of.shift = step->shift;
        multiply_dense(&of);
        return;
    }
    UNROLL(1)
    for (int32_t left = step->channels; left > 0; left -= DENSE_ROWS) {
        const int32_t rows = smaller(left, DENSE_ROWS);
        volatile int32_t *to = outputs + (step->channels - left);
        of.to = scratch, of.to_end = scratch + PADDED(rows), of.shift = -1;
        multiply_dense(&of);
        of.weights += DENSE_ROWS * (step->depth + 8);
        UNROLL(1)
        for (int32_t c = 0; c < rows; ++c) to[c] = scratch[c];
    }
}

#elif ON_DSP

ALWAYS_INLINE void four_rows(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
{
    int32_t a = 0, b = 0, c = 0, d = 0;
    UNROLL(1)
    for (const int8_t *stop = from + depth; from != stop; from += 4, weights += 16) {
        const uint32_t x = word_at(from), w0 = word_at(weights), w1 = word_at(weights + 4);
        const uint32_t w2 = word_at(weights + 8), w3 = word_at(weights + 12);
        const uint32_t even = EVEN(x), odd = ODD(x);
        SMLAD(a, EVEN(w0), even);
        SMLAD(a, ODD(w0), odd);
        SMLAD(b, EVEN(w1), even);
        SMLAD(b, ODD(w1), odd);
        SMLAD(c, EVEN(w2), even);
        SMLAD(c, ODD(w2), odd);
        SMLAD(d, EVEN(w3), even);
        SMLAD(d, ODD(w3), odd);
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

#else

#define DENSE_ROW(sum) "vldrb.u8 q1, [%[weights]], #16\n vmladava.s8 " #sum ", q0, q1\n"

/* VMLADAVA takes only even registers. */
ALWAYS_INLINE void four_rows(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
{
    __asm__ volatile("movs r0, #0\n movs r2, #0\n movs r4, #0\n movs r6, #0\n dls lr, %[blocks]\n"
                     "1: vldrb.u8 q0, [%[from]], #16\n"
                     DENSE_ROW(r0) DENSE_ROW(r2) DENSE_ROW(r4) DENSE_ROW(r6) "le lr, 1b\n"
                     "stm %[sums], {r0, r2, r4, r6}\n"
                     : [weights] "+&r"(weights), [from] "+&r"(from)
                     : [blocks] "r"(depth >> 4), [sums] "r"(sums)
                     : "r0", "r2", "r4", "r6", "lr", "q0", "q1", "cc", "memory");
}

#endif

#if !BLENDED_DENSE

NEVER_INLINE void dense(const int8_t *weights, int32_t rows, const int8_t *from, int32_t depth,
                        int32_t *sums)
{
    UNROLL(1)
    for (const int32_t *stop = sums + rows; sums != stop; sums += 4, weights += 4 * depth) {
        four_rows(weights, from, depth, sums);
    }
}

/* The sums wait in the scratch, `DENSE_ROWS` at a time. */
NEVER_INLINE void stage_dense(int8_t *work, int index, int32_t *outputs)
{
    const step_t *step = STEP_OF(DENSE, index);
    const int32_t *scales = step->scales;
    const int8_t *from = work + step->input.offset;
    OMNIFLEX_STAGE(STAGE_DENSE);
    UNROLL(1)
    for (int32_t done = 0; done < step->channels; done += DENSE_ROWS) {
        const int32_t rows = smaller(step->channels - done, DENSE_ROWS);
        int32_t *sums = words_at(work, step->scratch);
        dense((const int8_t *)step->weights + done * step->depth, (rows + 3) & ~3, from, step->depth,
              sums);
        if (!step->output.rows) {
            UNROLL(1)
            for (int32_t c = 0; c < rows; ++c) finish(work, step, done + c, sums[c], outputs);
            continue;
        }
        const int32_t zero_point = step->zero_point, shift = HAS_SHIFTS * step->shift;
        int8_t *to = work + step->output.offset + done;
        UNROLL(1)
        for (const int8_t *stop = to + rows; to < stop; to += 2, sums += 2, scales += 4) {
            const int8_t a = activation(sums[0], scales[0], scales[1], zero_point, shift);
            const int8_t b = activation(sums[1], scales[2], scales[3], zero_point, shift);
            OPAQUE(scales);
            to[0] = a, to[1] = b;
        }
    }
}

#endif
