/* ---- Depthwise convolution ----------------------------------------------------------------------
 *
 * `depthwise` gives a run of outputs. Its weights lie as follows.
 *
 * Portable:  [channel / 4][tap][4].
 * DSP:       for each four channels, int16 [pair of taps][channel][2], then [channel] for an odd
 *            tap, then their multipliers. Their biases come last if short, and first if long.
 * Helium:    [channel / 8][tap][8], with scales as [channel / 8][channel % 2][2][4].
 */

#if ON_PORTABLE

/* The sums of a few channels, at one position. */
typedef struct {
    const int8_t *from;
    const int32_t *taps, *taps_end;
    int32_t *sums, *sums_end;
    const int8_t *weights;
} taps_t;

#if CORTEX_M && !defined(__thumb2__) && defined(__ARMEL__)

/* Bytes 0 and 3 of the input in r0, times those of the weights in r1. */
#define OUTER_BYTES(low, high) \
    "sxtb r2, r0\n sxtb r3, r1\n muls r2, r3\n add " #low ", r2\n" \
    "asrs r2, r0, #24\n asrs r3, r1, #24\n muls r2, r3\n add " #high ", r2\n"

/* A word at a time, since a signed byte takes three cycles to load. The sums are in r8-r11. */
NEVER_INLINE void sum_taps(const taps_t *arguments)
{
    register const taps_t *r0 __asm__("r0") = arguments;
    __asm__ volatile(
        ".syntax unified\n" SAVE_REGISTERS
        "ldm r0!, {r2-r7}\n mov r12, r3\n mov lr, r6\n movs r6, r2\n push {r5}\n"
        "1: movs r0, #0\n mov r8, r0\n mov r9, r0\n mov r10, r0\n mov r11, r0\n mov r5, r12\n"
        "2: ldm r5!, {r0}\n ldr r0, [r6, r0]\n ldm r7!, {r1}\n" OUTER_BYTES(r8, r11)
        "rev16 r0, r0\n rev16 r1, r1\n" OUTER_BYTES(r9, r10) "cmp r5, r4\n bne 2b\n"
        "mov r0, r8\n mov r1, r9\n mov r2, r10\n mov r3, r11\n ldr r5, [sp]\n"
        "stm r5!, {r0-r3}\n str r5, [sp]\n adds r6, #4\n cmp r5, lr\n bne 1b\n"
        "add sp, #4\n" RESTORE_REGISTERS
        : "+r"(r0) : : "r1", "r2", "r3", "r12", "lr", "cc", "memory");
}

#else

ALWAYS_INLINE void sum_taps(const taps_t *of)
{
    const int8_t *from = of->from, *w = of->weights;
    for (int32_t *sums = of->sums; sums != of->sums_end; sums += 4, from += 4) {
        int32_t a = 0, b = 0, c = 0, d = 0;
        UNROLL(1)
        for (const int32_t *tap = of->taps; tap != of->taps_end; ++tap, w += 4) {
            const int8_t *x = from + *tap;
            a += x[0] * w[0], b += x[1] * w[1], c += x[2] * w[2], d += x[3] * w[3];
        }
        sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
    }
}

#endif

NEVER_INLINE void requantize_channels(const step_t *step, const taps_t *of, int32_t first, int8_t *to)
{
    const int32_t *scales = step->scales + 2 * first, *sums = of->sums, *const stop = of->sums_end;
    const int32_t zero_point = step->zero_point, shift = HAS_SHIFTS * step->shift;
    UNROLL(1)
    for (; sums != stop; sums += 2, scales += 4, to += 2) {
        OPAQUE(scales);
        to[0] = activation(sums[0], scales[0], scales[1], zero_point, shift);
        to[1] = activation(sums[1], scales[2], scales[3], zero_point, shift);
    }
}

ALWAYS_INLINE void depthwise(const step_t *step, const int8_t *from, const int32_t *taps,
                             int32_t positions, int8_t *to)
{
    const int32_t pitch = step->output.pitch;
    int32_t sums[16];
    taps_t of;
    of.taps = taps, of.taps_end = taps + step->depth, of.sums = sums;
    for (; positions > 0; --positions, from += step->stride_x * pitch, to += pitch) {
        UNROLL(1)
        for (int32_t c = 0; c < pitch; c += 16) {
            of.from = from + c, of.sums_end = sums + smaller(pitch - c, 16);
            of.weights = (const int8_t *)step->weights + c * step->depth;
            sum_taps(&of);
            requantize_channels(step, &of, c, to + c);
        }
    }
}

#elif ON_DSP

/* Four channels' sums are in r0-r3. r4 walks the input, r5 the weights and r6 the taps. */
typedef struct {
    const int32_t *taps, *pairs_end;
    int8_t *to;
    const void *weights, *weights_end;
    int8_t *to_end;
    int32_t advance; /* from the end of one position's channels to the start of the next's */
    int32_t zero_point, shift, odd_tap;
    const int8_t *from;
} depthwise_t;

#define TWO_TAPS(DO) \
    "ldr r7, [r6], #4\n ldr r8, [r6], #4\n ldr r7, [r4, r7]\n ldr r8, [r4, r8]\n" \
    "ldr r10, [r5, #4]\n ldr r11, [r5, #8]\n ldr r12, [r5, #12]\n ldr r9, [r5], #16\n" \
    "pkhbt lr, r7, r8, lsl #16\n pkhtb r8, r8, r7, asr #16\n" \
    "sxtb16 r7, lr\n sxtb16 lr, lr, ror #8\n" DO(r0, r7, r9) \
    "sxtb16 r7, r8\n sxtb16 r8, r8, ror #8\n" DO(r1, lr, r10) DO(r2, r7, r11) DO(r3, r8, r12)
#define ONE_TAP \
    "ldr r7, [r6]\n ldr r10, [r5, #4]\n ldr r7, [r4, r7]\n ldr r9, [r5], #8\n" \
    "sxtb16 r8, r7, ror #8\n sxtb16 r7, r7\n" \
    "smlabt r1, r8, r9, r1\n smlabb r0, r7, r9, r0\n smlatb r2, r7, r10, r2\n smlatt r3, r8, r10, r3\n"
#define MULTIPLIERS \
    "ldr r8, [r5, #4]\n ldr r9, [r5, #8]\n ldr r10, [r5, #12]\n ldr r7, [r5], #16\n"
#define DESTINATION "ldr r11, [sp, #8]\n ldr r12, [sp, #16]\n"
#if LONG_MULTIPLIERS
#define OPENING_TAPS TWO_TAPS(ADD)
#define BIASES "ldr r1, [r5, #4]\n ldr r2, [r5, #8]\n ldr r3, [r5, #12]\n ldr r0, [r5], #16\n"
#define ZEROS ""
#define RESCALE \
    MULTIPLIERS DESTINATION "ldr r6, [sp, #28]\n .if " TEXT(HAS_SHIFTS) "\n ldr lr, [sp, #32]\n" \
    "lsl r0, lr\n lsl r1, lr\n lsl r2, lr\n lsl r3, lr\n .endif\n" \
    "smmlar r0, r0, r7, r6\n smmlar r1, r1, r8, r6\n" \
    "smmlar r2, r2, r9, r6\n smmlar r3, r3, r10, r6\n"
#else
#define OPENING_TAPS TWO_TAPS(START)
#define BIASES ""
#define ZEROS "movs r0, #0\n movs r1, #0\n movs r2, #0\n movs r3, #0\n"
#define RESCALE \
    MULTIPLIERS "ldr r11, [r5, #4]\n ldr r12, [r5, #8]\n ldr lr, [r5, #12]\n ldr r6, [r5], #16\n" \
    "mla r0, r0, r7, r6\n mla r1, r1, r8, r11\n mla r2, r2, r9, r12\n mla r3, r3, r10, lr\n" \
    DESTINATION
#endif
#define DEPTHWISE(arguments, TAPS) \
    WITH_ALL_REGISTERS(arguments, \
        "ldm r0, {r0-r10}\n push {r0-r9}\n mov r4, r10\n" \
        "1: ldr r5, [sp, #12]\n" \
        "2: ldr r6, [sp]\n" BIASES TAPS RESCALE \
        SATURATE(r0) SATURATE(r1) SATURATE(r2) SATURATE(r3) \
        "strb r1, [r11, #1]\n strb r2, [r11, #2]\n strb r3, [r11, #3]\n strb r0, [r11], #4\n" \
        "str r11, [sp, #8]\n adds r4, #4\n cmp r5, r12\n bne 2b\n" \
        "ldrd r0, r1, [sp, #20]\n add r4, r1\n cmp r11, r0\n bne 1b\n add sp, #40\n")

NEVER_INLINE void depthwise_nine(const depthwise_t *arguments)
{
    DEPTHWISE(*arguments, OPENING_TAPS TWO_TAPS(ADD) TWO_TAPS(ADD) TWO_TAPS(ADD) ONE_TAP);
}

NEVER_INLINE void depthwise_any(const depthwise_t *arguments)
{
    DEPTHWISE(*arguments,
              ZEROS "b 4f\n 3:" TWO_TAPS(ADD) "4: ldr r7, [sp, #4]\n cmp r6, r7\n bne 3b\n"
              "ldr r7, [sp, #36]\n cmp r7, #0\n beq 5f\n" ONE_TAP "5:");
}

ALWAYS_INLINE void depthwise(const step_t *step, const int8_t *from, const int32_t *taps,
                             int32_t positions, int8_t *to)
{
    const int32_t pitch = step->output.pitch, count = step->depth;
    const depthwise_t arguments = {
        taps, taps + (count & ~1), to,
        step->weights, (const uint8_t *)step->weights + pitch * (2 * count + 8),
        to + positions * pitch, (step->stride_x - 1) * pitch,
        step->zero_point, step->shift, count & 1, from,
    };
    if (ONLY_3X3 || (SOME_3X3 && count == 9)) depthwise_nine(&arguments);
    else depthwise_any(&arguments);
}

#else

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

#endif

/* Its scratch is the taps, then a copy of `fill`. */
NEVER_INLINE void stage_depthwise(int8_t *work, int index, int32_t y)
{
    const step_t *step = STEP_OF(DEPTHWISE, index);
    const int32_t pitch = step->output.pitch;
    int8_t *to = row_at(work, &step->output, y);
    OMNIFLEX_STAGE(STAGE_DEPTHWISE);
    copy_fill(work, step);
    for (int32_t x = 0, run; x < step->output.columns; x += run) {
        find_taps(work, step, x, y, 1, ONLY_3X3 ? 3 : step->window_rows,
                  ONLY_3X3 ? 3 : step->window_columns);
        run = run_length(step, x, y);
        depthwise(step, work, words_at(work, step->scratch), run, to + x * pitch);
    }
}
