/* ---- A 3x3 convolution in Winograd's form F(2x2, 3x3), on the DSP path --------------------------
 *
 * A tile of 2x2 outputs reads 4x4 inputs. Sums and differences of those give 16 terms. Each term
 * has a product of its own, and sums and differences of the 16 results give the outputs, exactly
 * four times over. That takes 16 multiplications in place of 36. The lanes are four tiles.
 *
 * Vectors:    int16 [pair][term][lane][2], of at most 512.
 * Weights:    for each two rows, every term's halves, of at most 1,152, and then the rows' scales.
 * Sums:       [term][row % 2][lane]. They may wrap, but export proves that the outputs do not.
 */

#if WINOGRAD_STEPS

#define PLUS(a, b) ARM2("sadd16 %0, %1, %2", a, b)
#define MINUS(a, b) ARM2("ssub16 %0, %1, %2", a, b)

/* Four inputs in a line as four terms, `gap` words apart. */
ALWAYS_INLINE void to_terms(word_t *to, int gap, uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    to[0] = MINUS(a, c), to[gap] = PLUS(b, c), to[2 * gap] = MINUS(c, b), to[3 * gap] = MINUS(b, d);
}

/* Down one of the ten columns that four tiles span. They wait in the first ten of sixteen words. */
NEVER_INLINE void transform_down(word_t *to, const int8_t *const *rows, int32_t pitch)
{
    const int8_t *a = rows[0], *b = rows[1], *c = rows[2], *d = rows[3];
    UNROLL(1)
    for (const word_t *stop = to + 32 * pitch; to != stop; to += 128) {
        uint32_t w, x, y, z;
        __asm__ volatile("ldr %0, [%4], #4\n ldr %1, [%5], #4\n ldr %2, [%6], #4\n ldr %3, [%7], #4"
                         : "=&r"(w), "=&r"(x), "=&r"(y), "=&r"(z), "+r"(a), "+r"(b), "+r"(c), "+r"(d)
                         : : "memory");
        to_terms(to, 16, EVEN(w), EVEN(x), EVEN(y), EVEN(z));
        to_terms(to + 64, 16, ODD(w), ODD(x), ODD(y), ODD(z));
    }
}

/* Along those columns, in place. */
#define TERM(operation, a, b, offset) operation " r10, " #a ", " #b "\n str r10, [r12, #" offset "]\n"
#define TILE(a, b, c, d, lane) \
    TERM("ssub16", a, c, #lane " * 4") TERM("sadd16", b, c, #lane " * 4 + 16") \
    TERM("ssub16", c, b, #lane " * 4 + 32") TERM("ssub16", b, d, #lane " * 4 + 48")

NEVER_INLINE void transform_along(word_t *vectors, int32_t pitch)
{
    word_t *const ends[2] = {vectors, vectors + 32 * pitch};
    WITH_ALL_REGISTERS(ends,
        "ldm r0, {r12, lr}\n 1: ldm r12, {r0-r9}\n" TILE(r0, r1, r2, r3, 0) TILE(r2, r3, r4, r5, 1)
        TILE(r4, r5, r6, r7, 2) TILE(r6, r7, r8, r9, 3) "add r12, #64\n cmp r12, lr\n bne 1b\n");
}

#undef TERM
#undef TILE

/* Where four tiles' outputs go. The product's `gap` holds its address. */
typedef struct {
    int32_t zero_point, pitch, below;
    const int32_t *tiles_end; /* in a row of sums */
    int8_t *to, *to_end;
    int32_t shift;
} tiles_t;

/* After each term, the vectors move on to the next. */
#define STORE_TERM \
    "ldr r10, [sp, #4]\n ldr r8, [sp, #12]\n ldr r9, [sp, #16]\n add lr, #16\n add r10, #16\n" \
    "stm r8!, {r0-r7}\n strd r10, lr, [sp, #4]\n" MOVE_ON "bne 1b\n" \
    "sub r8, #512\n sub r10, #256\n sub lr, #256\n strd r10, lr, [sp, #4]\n str r8, [sp, #12]\n"
/* Four terms' sums in a line become two, in `a` and `b`. */
#define LOAD_LINE(line, a, b, c, d) \
    "ldr " #a ", [r8, #128 * " #line "]\n ldr " #b ", [r8, #128 * " #line " + 32]\n" \
    "ldr " #c ", [r8, #128 * " #line " + 64]\n ldr " #d ", [r8, #128 * " #line " + 96]\n"
#define FROM_TERMS(a, b, c, d) \
    "add " #a ", " #b "\n sub " #b ", " #c "\n add " #a ", " #c "\n sub " #b ", " #d "\n"
#if LONG_MULTIPLIERS
#define QUARTER(sum) \
    "add " #sum ", r10, " #sum ", asr #2\n .if " TEXT(HAS_SHIFTS) "\n" \
    "ldr r7, [lr, #24]\n lsl " #sum ", r7\n .endif\n"
#define SCALE_TILE(sum) SCALE(sum, r9, r4)
#else
#define QUARTER(sum) "asr " #sum ", #2\n"
#define SCALE_TILE(sum) SCALE(sum, r9, r10)
#endif
/* r8 walks the sums and r11 the outputs. The scales are in r9 and r10, and lr is the `tiles_t`. */
#define FINISH_TILE \
    LOAD_LINE(1, r4, r5, r0, r1) LOAD_LINE(2, r6, r7, r2, r3) \
    FROM_TERMS(r4, r5, r0, r1) FROM_TERMS(r6, r7, r2, r3) \
    "add r0, r4, r6\n add r1, r5, r7\n sub r2, r4, r6\n sub r3, r5, r7\n" \
    LOAD_LINE(0, r4, r5, r6, r7) FROM_TERMS(r4, r5, r6, r7) "add r0, r4\n add r1, r5\n" \
    LOAD_LINE(3, r4, r5, r6, r7) FROM_TERMS(r4, r5, r6, r7) "sub r2, r4\n sub r3, r5\n" \
    QUARTER(r0) QUARTER(r1) QUARTER(r2) QUARTER(r3) "ldm lr, {r4-r7}\n" \
    SCALE_TILE(r0) "add r8, #4\n" SCALE_TILE(r1) "add r6, r11\n" SCALE_TILE(r2) "sub r7, r8\n" \
    SATURATE(r0) SCALE_TILE(r3) SATURATE(r1) "strb r0, [r11]\n" SATURATE(r2) "strb r1, [r11, r5]\n" \
    SATURATE(r3) "strb r2, [r6]\n add r11, r11, r5, lsl #1\n strb r3, [r6, r5]\n lsls r7, #28\n"

/* Two rows at a time: every term's product, and then the outputs. */
NEVER_INLINE void multiply_terms(const product_t *product)
{
    PRODUCT(*product, FETCH_HALVES, WIDEN_HALVES, 256,
            STORE_TERM "ldr lr, [sp, #20]\n"
            "4: ldr r11, [lr, #16]\n ldr r10, [r12, #4]\n ldr r9, [r12], #8\n"
            "5:" FINISH_TILE "bne 5b\n"
            "ldr r0, [lr, #16]\n ldr r1, [lr, #20]\n ldr r8, [sp, #12]\n adds r0, #1\n add r8, #16\n"
            "str r0, [lr, #16]\n tst r0, #1\n bne 4b\n cmp r0, r1\n");
}

/* Two rows. The map has an even number of columns, and room for an even number of rows. */
NEVER_INLINE void stage_stem_winograd(int8_t *work, int index, cursor_t *at)
{
    const step_t *step = STEP_OF(WINOGRAD, index);
    const int32_t pitch = step->input.pitch, top = at->y - step->pad_top;
    int32_t *const vectors = words_at(work, step->scratch), *const sums = vectors + 32 * pitch;
    int8_t *to = row_at(work, &step->output, at->y);
    product_t product = plan((const uint8_t *)step->weights, pitch >> 1, vectors, 64, sums, sums + 128);
    tiles_t tiles;
    const int8_t *rows[4];
    uint32_t widths[4]; /* 0 for a row of padding */
    OMNIFLEX_STAGE(STAGE_STEM);
    for (int i = 0; i < 4; ++i) {
        const int inside = (uint32_t)(top + i) < (uint32_t)step->input.rows;
        rows[i] = row_at(work, &step->input, inside ? top + i : 0);
        widths[i] = inside ? (uint32_t)step->input.row_bytes : 0;
    }
    tiles.zero_point = step->zero_point, tiles.shift = step->shift;
    tiles.pitch = step->output.pitch, tiles.below = step->output.row_bytes;
    product.gap = (int32_t)(uintptr_t)&tiles;
    for (int32_t x = 0; x < step->output.columns; x += 8, to += 8 * tiles.pitch) {
        const int32_t count = smaller(step->output.columns - x, 8) >> 1;
        UNROLL(1)
        for (int32_t column = 0; column < 2 * count + 2; ++column) {
            const int32_t along = (x + column - step->pad_left) * pitch;
            const int8_t *from[4];
            UNROLL(4)
            for (int i = 0; i < 4; ++i) {
                from[i] = (uint32_t)along < widths[i] ? rows[i] + along : step->fill;
            }
            transform_down((word_t *)vectors + column, from, pitch);
        }
        transform_along((word_t *)vectors, pitch);
        tiles.to = to, tiles.to_end = to + ((step->channels + 1) & ~1), tiles.tiles_end = sums + count;
        multiply_terms(&product);
    }
    at->y += 2;
}

#endif
