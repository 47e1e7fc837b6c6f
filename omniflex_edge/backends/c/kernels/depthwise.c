/* ---- Depthwise convolution ----------------------------------------------------------------------
 *
 * `depthwise` gives a run of outputs. Its weights lie as follows.
 *
 * Portable:  [channel / 4][tap][4].
 * DSP:       for each four channels, int16 [pair of taps][channel][2], then [channel] for an odd
 *            tap, then their multipliers. Their biases come last if short, and first if long.
 * Helium:    for each eight channels, [tap][8], then their multipliers as [channel % 2][4]. Their
 *            biases are placed as on DSP.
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
    "ldr r8, [r6, #4]\n ldr r7, [r6], #8\n ldr r8, [r4, r8]\n ldr r7, [r4, r7]\n" \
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

/* In assembly, since GCC 12 spills most vectors of the same code in intrinsics. Eight channels' sums
 * are in q0 and q1, the even and the odd. r1 walks the weights, r2 the output and r3 the input. */
typedef struct {
    const void *weights;
    int8_t *to;
    const int8_t *from;
    int32_t groups; /* of eight channels */
    int32_t zero_point, shift;
    int32_t advance_to, advance_from; /* from the end of one position's channels to the next's */
    int8_t *to_end;
    const int32_t *taps;
    int32_t count;
} depthwise_t;

/* r0 points to a tap's inputs, and `NEXT` moves it to the next's. Its odd products wait in q5.
 * No two neighbours use the same pipe, so each instruction overlaps the one before it. */
#define TAP(EARLIER, NEXT, even) \
    "vldrb.s16 q2, [r0]\n" EARLIER "vldrb.s16 q3, [r1], #8\n vmullb.s16 " #even ", q2, q3\n" \
    NEXT "vmullt.s16 q5, q2, q3\n"
#define ADD_EVEN "vadd.i32 q0, q0, q4\n"
#define ADD_ODD "vadd.i32 q1, q1, q5\n"
#define AT(offset) "add r0, r3, " #offset "\n"
#define LATER_TAP(NEXT) TAP(ADD_ODD, NEXT, q4) ADD_EVEN
#if LONG_MULTIPLIERS
#define OPENING_TAP(FIRST, NEXT) \
    "vldrw.u32 q0, [r1], #16\n" FIRST "vldrw.u32 q1, [r1], #16\n" TAP("", NEXT, q4) ADD_EVEN
#define RESCALE \
    "vldrw.u32 q2, [r1], #16\n" ADD_ODD \
    ".if " TEXT(HAS_SHIFTS) "\n ldr r0, [sp, #20]\n vshl.s32 q0, r0\n vshl.s32 q1, r0\n .endif\n" \
    "vrmulh.s32 q0, q0, q2\n vldrw.u32 q3, [r1], #16\n vqmovnb.s32 q0, q0\n vrmulh.s32 q1, q1, q3\n" \
    "ldr r0, [sp, #16]\n vqmovnt.s32 q0, q1\n add r3, #8\n vqadd.s16 q0, q0, r0\n"
#else
#define OPENING_TAP(FIRST, NEXT) FIRST TAP("veor q1, q1, q1\n", NEXT, q0)
#define RESCALE \
    "vldrw.u32 q2, [r1], #16\n" ADD_ODD "vmul.i32 q0, q0, q2\n vldrw.u32 q3, [r1], #16\n" \
    "vmul.i32 q1, q1, q3\n vldrw.u32 q2, [r1], #16\n vadd.i32 q0, q0, q2\n vldrw.u32 q3, [r1], #16\n" \
    "vqrshrnb.s32 q0, q0, #" TEXT(AFFINE_SHIFT) "\n add r3, #8\n vadd.i32 q1, q1, q3\n" \
    "vqrshrnt.s32 q0, q1, #" TEXT(AFFINE_SHIFT) "\n"
#endif
#define DEPTHWISE(arguments, SETUP, TAPS, AGAIN) \
    do { \
        register const depthwise_t *r0 __asm__("r0") = (arguments); \
        __asm__ volatile( \
            "push {r4-r11}\n ldm r0, {r1-r11}\n push {r1-r10}\n" SETUP \
            "1: ldr lr, [sp, #12]\n ldr r1, [sp]\n" TAPS RESCALE \
            "vqmovnb.s16 q0, q0\n vstrb.16 q0, [r2], #8\n" AGAIN \
            "ldrd r0, r1, [sp, #24]\n ldr lr, [sp, #32]\n add r2, r0\n add r3, r1\n cmp r2, lr\n" \
            "bne 1b\n add sp, #40\n pop {r4-r11}\n" \
            : "+r"(r0) \
            : : "r1", "r2", "r3", "r12", "lr", "q0", "q1", "q2", "q3", "q4", "q5", "cc", "memory"); \
    } while (0)

/* The nine taps' offsets stay in r4-r12. */
NEVER_INLINE void depthwise_nine(const depthwise_t *arguments)
{
    DEPTHWISE(arguments, "ldm r10, {r4-r12}\n",
              "dls lr, lr\n 2:" OPENING_TAP(AT(r4), AT(r5)) LATER_TAP(AT(r6)) LATER_TAP(AT(r7))
              LATER_TAP(AT(r8)) LATER_TAP(AT(r9)) LATER_TAP(AT(r10)) LATER_TAP(AT(r11))
              LATER_TAP(AT(r12)) LATER_TAP(""),
              "le lr, 2b\n");
}

/* r4 walks the taps, one ahead, so it reads a word past them. r11 counts those after the first. */
#define NEXT_TAP "ldr r5, [r4], #4\n"

NEVER_INLINE void depthwise_any(const depthwise_t *arguments)
{
    DEPTHWISE(arguments, "sub r11, #1\n",
              "mov r6, lr\n 2: ldrd r0, r5, [r10]\n add r4, r10, #8\n" OPENING_TAP(AT(r0), AT(r5))
              "wls lr, r11, 4f\n 3:" NEXT_TAP LATER_TAP(AT(r5)) "le lr, 3b\n 4:",
              "subs r6, #1\n bne 2b\n");
}

#undef TAP
#undef AT

ALWAYS_INLINE void depthwise(const step_t *step, const int8_t *from, const int32_t *taps,
                             int32_t positions, int8_t *to)
{
    const int32_t pitch = step->output.pitch, groups = (step->channels + 7) >> 3;
    const depthwise_t arguments = {
        step->weights, to, from, groups, step->zero_point, step->shift,
        pitch - 8 * groups, step->stride_x * pitch - 8 * groups, to + positions * pitch,
        taps, step->depth,
    };
    if (ONLY_3X3 || (SOME_3X3 && step->depth == 9)) depthwise_nine(&arguments);
    else depthwise_any(&arguments);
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
