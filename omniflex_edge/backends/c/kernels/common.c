/* ---- Shared by every kernel path ---------------------------------------------------------------
 *
 * A model is a table of steps, and a schedule that says whose turn it is to compute a row. Every
 * map lies in the workspace, whole or as a ring of its newest rows. Activations are int8, and a
 * "pitch" is a channel count, padded for the path. Padding holds anything, and has zero weights.
 *
 * Most of the work is one product: a matrix of bytes times four vectors, the "lanes". A lane is an
 * output position in a convolution, and a token in attention. The product is `sums`, with four
 * int32 to each row of the matrix. How matrices and vectors lie in memory is each path's own affair.
 * A path defines these:
 *
 *   copy_pixels    an input's bytes to activations
 *   pack           copy activations into the four lanes, and return where the next ones go
 *   prepare        finish vectors that are packed
 *   multiply       weights times vectors
 *   requantize     sums to int8, lane after lane; `scales` holds a multiplier and a bias per row
 *
 * A product in assembly has a function to itself: compilers take no account of `.rept`, and could
 * put a branch or a constant out of reach across it.
 *
 * Shifting a negative number right must keep its sign, as it does with every current compiler.
 */

#if defined(__GNUC__) && defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define CORTEX_M 1
#else
#define CORTEX_M 0
#endif

#if defined(__GNUC__)
#define ALWAYS_INLINE static inline __attribute__((always_inline, unused))
#define NEVER_INLINE static __attribute__((noinline, unused))
#define ALIGNED __attribute__((aligned(4)))
#define UNROLL(times) _Pragma(QUOTED(GCC unroll times)) /* 1 keeps a loop rolled, to spare flash */
#define OPAQUE(value) __asm__("" : "+r"(value)) /* no rewriting, as into a call to divide */
#else
#define ALWAYS_INLINE static inline
#define NEVER_INLINE static inline
#define ALIGNED
#define UNROLL(times)
#define OPAQUE(value) ((void)0)
#endif
#define TEXT(macro) QUOTED(macro)
#define QUOTED(text) #text

/* Where a value lies in the workspace. Row y is at y modulo `held`. */
typedef struct {
    int32_t offset, row_bytes;
    uint32_t inverse; /* 2^RING_SHIFT / held, rounded up; or 0 if the map is whole */
    int16_t held, rows, columns, pitch;
} map_t;

/* The arguments of one kernel. Each uses only some of them. */
typedef struct {
    const void *weights;
    const int32_t *scales;
    const int8_t *fill;      /* what the padding holds */
    const int16_t *position; /* a bias for each position and channel */
    int32_t depth;           /* inputs to one output */
    int32_t scratch;         /* an offset in the workspace */
    int16_t channels;        /* outputs, where they are fewer than the pitch */
    int16_t start;           /* the first of them, where other steps give the rest */
    int16_t zero_point, shift;
    int16_t window_rows, window_columns, stride_y, stride_x, pad_top, pad_left;
#if HAS_DILATION
    int16_t dilation_y, dilation_x;
#endif
#if FOR_SPEED
    int16_t in_triples; /* whether its product is `multiply_triples` */
#endif
    int16_t clear_end; /* the first output column whose window passes the right edge */
    int16_t end;       /* the number of the model's input or output that it reads or writes */
    map_t input, output, other;
} step_t;

#if HAS_DILATION
#define DILATION(step, axis) ((step)->dilation_##axis)
#else
#define DILATION(step, axis) 1
#endif
#define WINDOW_HEIGHT(step) (((step)->window_rows - 1) * DILATION(step, y) + 1)

/* The next position that a step will compute. */
typedef struct {
    int16_t x, y;
} cursor_t;

ALWAYS_INLINE int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

ALWAYS_INLINE int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }

ALWAYS_INLINE int32_t *words_at(int8_t *work, int32_t offset)
{
    return (int32_t *)(void *)(work + offset);
}

ALWAYS_INLINE int8_t *row_at(int8_t *work, const map_t *map, int32_t y)
{
    const int32_t laps = (int32_t)((uint32_t)y * map->inverse >> RING_SHIFT);
    return work + map->offset + (y - laps * map->held) * map->row_bytes;
}

/* Through a volatile pointer, so that no compiler makes it a call to memset. */
ALWAYS_INLINE void clear(volatile int32_t *words, int32_t count)
{
    UNROLL(4)
    while (count > 0) words[--count] = 0;
}

ALWAYS_INLINE int8_t saturate(int32_t value)
{
#if CORTEX_M && defined(__thumb2__)
    __asm__("ssat %0, #8, %0" : "+r"(value));
    return (int8_t)value;
#elif CORTEX_M /* one branch, where a compiler's clamp takes two */
    int32_t spare;
    __asm__(".syntax unified\n sxtb %1, %0\n cmp %1, %0\n"
            "beq 1f\n asrs %0, #31\n movs %1, #127\n eors %0, %1\n 1:"
            : "+l"(value), "=l"(spare) : : "cc");
    return (int8_t)value;
#else
    return (int8_t)smaller(larger(value, -128), 127);
#endif
}

/* The high word of a product, rounded. `multiplier` is not negative. */
ALWAYS_INLINE int32_t multiply_high(int32_t value, int32_t multiplier)
{
#if CORTEX_M && defined(__ARM_FEATURE_DSP)
    __asm__("smmulr %0, %0, %1" : "+r"(value) : "r"(multiplier));
    return value;
#elif CORTEX_M && !defined(__thumb2__) /* in halves, to need nothing from the compiler's run-time */
    const uint32_t value_low = (uint16_t)value, low = (uint16_t)multiplier;
    const int32_t high = multiplier >> 16;
    const int32_t cross = (value >> 16) * (int32_t)low + (int32_t)(value_low * low >> 16);
    const uint32_t middle = value_low * (uint32_t)high + (uint16_t)cross + 0x8000;
    return (value >> 16) * high + (cross >> 16) + (int32_t)(middle >> 16);
#else
    return (int32_t)(((int64_t)value * multiplier + 0x80000000) >> 32);
#endif
}

ALWAYS_INLINE int32_t shifted_up(int32_t value, int32_t shift)
{
    return (int32_t)((uint32_t)value << shift);
}

/* A value times a short multiplier, as an activation. */
ALWAYS_INLINE int8_t scaled(int32_t value, int32_t multiplier, int32_t bias)
{
#if CORTEX_M && defined(__thumb2__)
    __asm__("ssat %0, #8, %1, asr #" TEXT(AFFINE_SHIFT) : "=r"(value) : "r"(value * multiplier + bias));
    return (int8_t)value;
#else
    return saturate((value * multiplier + bias) >> AFFINE_SHIFT);
#endif
}

/* A sum as an activation. An imported int8 file's multipliers take all 32 bits; others are short. */
ALWAYS_INLINE int8_t activation(int32_t sum, int32_t multiplier, int32_t bias, int32_t zero_point,
                                int32_t shift)
{
    if (!LONG_MULTIPLIERS) return scaled(sum, multiplier, bias);
    return saturate(multiply_high(shifted_up(sum + bias, shift), multiplier) + zero_point);
}

/* A step with no output map gives the model's outputs, which are neither shifted nor saturated. */
ALWAYS_INLINE void finish(int8_t *work, const step_t *step, int32_t c, int32_t sum, int32_t *outputs)
{
    const int32_t multiplier = step->scales[2 * c], bias = step->scales[2 * c + 1];
    c += step->start;
    if (!step->output.rows) outputs[c] = sum * multiplier + bias;
    else work[step->output.offset + c] = activation(sum, multiplier, bias, step->zero_point, step->shift);
}

/* A stage computes its step's next row. Where a model has only one step of a kind, `STEP_OF` lets
 * the compiler treat all its sizes as constants. */
#define STEP_OF(KIND, index) (&steps[KIND##_STEPS == 1 ? KIND##_FIRST : (index)])

/* Called with a stage's number as each `stage_` function begins. Define it to profile on a board. */
#ifndef OMNIFLEX_STAGE
#define OMNIFLEX_STAGE(stage) ((void)0)
#endif

enum {
{% for stage in stages %}
    STAGE_{{ stage | upper }},
{% endfor %}
};
