/* ---- A dense layer ------------------------------------------------------------------------------
 *
 * `dense` multiplies weights by one vector, four rows at a time. They lie as [row / 4][block][row % 4],
 * where a block is 1 input on the portable path, 4 on DSP and 16 on Helium. On DSP they are blended
 * if they can be, as [row / 4][pair][row / 2 % 2].
 */

#if ON_PORTABLE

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
    const int8_t *from, *unrolled_end, *end;
    int32_t *sums, *sums_end;
    const int8_t *weights;
} dense_t;

/* The sums are in r0-r3. r4 walks the input, and r12 the weights. */
#define LOAD_WEIGHTS "ldr r9, [r12, #4]\n ldr r10, [r12, #8]\n ldr r11, [r12, #12]\n ldr r8, [r12], #16\n"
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

NEVER_INLINE void dense(const int8_t *weights, int32_t rows, const int8_t *from, int32_t depth,
                        int32_t *sums)
{
    const int32_t bytes = depth << WIDE_DENSE, unrolled = bytes & -(4 * DENSE_UNROLL << WIDE_DENSE);
    const dense_t arguments = {from, from + unrolled, from + bytes, sums, sums + rows, weights};
    WITH_ALL_REGISTERS(arguments,
        "ldm r0, {r0-r4, r12}\n mov r7, r1\n mov lr, r2\n push {r0, r3, r4}\n mov r4, r0\n"
        "1: movs r0, #0\n movs r1, #0\n movs r2, #0\n movs r3, #0\n cmp r4, r7\n beq 4f\n"
        "2: .rept " TEXT(DENSE_UNROLL) "\n" FOUR_INPUTS ".endr\n cmp r4, r7\n bne 2b\n"
        "cmp r4, lr\n beq 5f\n 4:" FOUR_INPUTS "cmp r4, lr\n bne 4b\n"
        "5: ldm sp, {r4-r6}\n" UNBLEND(r0, r1) UNBLEND(r2, r3)
        "stm r5!, {r0-r3}\n str r5, [sp, #4]\n cmp r5, r6\n bne 1b\n add sp, #12\n");
}

ALWAYS_INLINE const int8_t *widen(word_t *to, const int8_t *from, int32_t count)
{
    for (int32_t i = 0; i < count; i += 4) {
        const uint32_t bytes = word_at(from + i);
        to[i >> 1] = EVEN(bytes), to[(i >> 1) + 1] = ODD(bytes);
    }
    return (const int8_t *)to;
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

ALWAYS_INLINE void four_rows(const int8_t *weights, const int8_t *from, int32_t depth, int32_t *sums)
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

#endif

/* The sums wait in the scratch, `DENSE_ROWS` at a time. For speed, the input follows as int16. */
NEVER_INLINE void stage_dense(int8_t *work, int index, int32_t *outputs)
{
    const step_t *step = STEP_OF(DENSE, index);
    const int32_t *scales = step->scales;
    const int8_t *from = work + step->input.offset;
    OMNIFLEX_STAGE(STAGE_DENSE);
#if WIDE_DENSE
    from = widen((word_t *)words_at(work, step->scratch) + DENSE_ROWS, from, step->depth);
#endif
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
