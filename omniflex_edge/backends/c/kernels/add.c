/* ---- A row of one map plus a row of another, each channel scaled --------------------------------
 *
 * `scales` holds two multipliers and a bias for each channel; on Helium as [channel / 4][3][4].
 */

#if !ON_HELIUM

ALWAYS_INLINE void add(const step_t *step, const int8_t *first, const int8_t *second, int8_t *to)
{
    const int32_t *scales = step->scales;
    const int32_t pitch = step->output.pitch, bytes = step->output.row_bytes, shift = step->shift;
    first += bytes, second += bytes, to += bytes;
    UNROLL(1)
    for (int32_t start = -bytes; start != pitch - bytes; ++start, scales += 3) {
        const int32_t one = scales[0], other = scales[1], bias = scales[2];
        int32_t i = start;
        do {
            const int32_t a = first[i], b = second[i];
            OPAQUE(i);
            to[i] = saturate((a * one + bias + b * other) >> shift);
        } while ((i += pitch) < 0);
    }
}

#else

ALWAYS_INLINE void add(const step_t *step, const int8_t *first, const int8_t *second, int8_t *to)
{
    const int32_t *scales = step->scales;
    const int32_t pitch = step->output.pitch, shift = 24 - step->shift; /* saturates in the top byte */
    for (int32_t c = 0; c < pitch; c += 4, scales += 12) {
        const int8_t *a = first + c, *b = second + c;
        int8_t *sum = to + c;
        __asm__ volatile(
            "dls lr, %[columns]\n 1: vldrb.s32 q0, [%[a]]\n vmul.i32 q0, q0, %q[one]\n"
            "vldrb.s32 q1, [%[b]]\n vmul.i32 q1, q1, %q[other]\n vadd.i32 q0, q0, %q[bias]\n"
            "add %[a], %[pitch]\n vadd.i32 q0, q0, q1\n add %[b], %[pitch]\n vqshl.s32 q0, %[shift]\n"
            "vshr.s32 q0, q0, #24\n vstrb.32 q0, [%[sum]]\n add %[sum], %[pitch]\n le lr, 1b\n"
            : [a] "+&l"(a), [b] "+&l"(b), [sum] "+&l"(sum)
            : [columns] "r"((int32_t)step->output.columns), [pitch] "r"(pitch), [shift] "r"(shift),
              [one] "w"(vldrwq_s32(scales)), [other] "w"(vldrwq_s32(scales + 4)),
              [bias] "w"(vldrwq_s32(scales + 8))
            : "lr", "q0", "q1", "memory");
    }
}

#endif

/* A position bias takes the place of the other map, as `fill`. */
NEVER_INLINE void stage_add(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(ADD, index);
    OMNIFLEX_STAGE(STAGE_ADD);
    add(step, row_at(work, &step->input, y),
        step->fill ? step->fill + y * step->input.row_bytes : row_at(work, &step->other, y),
        row_at(work, &step->output, y));
}
