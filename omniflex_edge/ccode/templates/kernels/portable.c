/* ---- Portable path: Cortex-M0+, M3, M23 and any other processor --------------------------------
 *
 * Vectors:  int32 [depth][lane].
 * Weights:  [row][depth], plus 128, since Armv6-M has no quick signed byte load.
 * Tokens:   [token][channel], plus 128. Scores walk along its rows, and contexts down its columns.
 *
 * It is plain C, but for the product's inner loop on Cortex-M.
 */

#define VECTOR_WORDS(depth) (4 * (depth))
#define WIDE_WORDS(depth) (4 * (depth))

/* The product's `run`: how many terms are sure to sum to 24 bits. */
enum { BYTE_RUN = 256, WIDE_RUN = 16 };

#if CORTEX_M

/* Four sums of 24 bits fit three registers, so three multiplies serve four lanes. Lane 3 rides on
 * the others, shifted up by 24, 16 and 8 bits, and each register gives back a byte of its sum. */
typedef struct {
    uint32_t start[3]; /* takes back the 128 that every byte of the matrix carries */
    const int32_t *vectors, *sums_end;
    int32_t rewind; /* from the end of one row to the start of the next */
    int32_t adding; /* whether `sums` holds earlier terms */
    uint32_t skip;  /* bytes of the unrolled loop that its first pass leaves out */
    const int32_t *vectors_end;
    int32_t *sums;
    uintptr_t matrix;
} product_t;

#if defined(__thumb2__) /* 16 bytes either way */
#define TERM(address) \
    "ldrb.n r3, [" address "]\n ldm.n r5!, {r0-r2}\n" \
    "mla r8, r0, r3, r8\n mla r9, r1, r3, r9\n mla r10, r2, r3, r10\n"
#else
#define TERM(address) \
    "ldrb r3, [" address "]\n ldm r5!, {r0-r2}\n" \
    "muls r0, r3, r0\n add r8, r0\n muls r1, r3, r1\n add r9, r1\n muls r2, r3, r2\n add r10, r2\n"
#endif
#define ALONG \
    ".irp i, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15," \
    "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
    TERM("r4, #\\i") ".endr\n adds r4, #32\n"
#define DOWN ".rept 16\n" TERM("r4") TERM("r4, r6") "add r4, lr\n .endr\n"

/* Leaves a lane's sum in `lane`, and in r3 the rest of `sum`. */
#define SPLIT(lane, sum) \
    "lsls " #lane ", #8\n asrs " #lane ", #8\n mov r3, " #sum "\n subs r3, " #lane "\n asrs r3, #8\n"
#define ADD_EARLIER(lane, offset) "ldr r5, [r7, #" #offset "]\n adds " #lane ", r5\n"

/* Thumb-1 has too few registers for a compiler to do well here. r4 walks the matrix, r5 the vectors
 * and r7 the sums; the first seven words of `product_t` go on the stack. */
#define PRODUCT(product, TERMS, SETUP) \
    do { \
        register const product_t *r0 __asm__("r0") = (product); \
        __asm__ volatile( \
            ".syntax unified\n push {r4-r7}\n" \
            "mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n push {r4-r7}\n" \
            "ldm r0!, {r1-r7}\n push {r1-r7}\n" \
            "ldm r0!, {r1-r4}\n mov r12, r1\n mov r11, r2\n mov r7, r3\n" SETUP \
            "1: mov r3, sp\n ldm r3!, {r0-r2, r5}\n mov r8, r0\n mov r9, r1\n mov r10, r2\n" \
            "add pc, r12\n nop\n" \
            "2:" TERMS "cmp r5, r11\n beq 3f\n b 2b\n" \
            "3: mov r0, r8\n" SPLIT(r0, r8) \
            "mov r1, r9\n subs r1, r3\n" SPLIT(r1, r9) \
            "mov r2, r10\n subs r2, r3\n" SPLIT(r2, r10) \
            "ldr r5, [sp, #24]\n cmp r5, #0\n beq 4f\n" \
            ADD_EARLIER(r0, 0) ADD_EARLIER(r1, 4) ADD_EARLIER(r2, 8) ADD_EARLIER(r3, 12) \
            "4: stm r7!, {r0-r3}\n ldr r0, [sp, #20]\n adds r4, r0\n" \
            "ldr r0, [sp, #16]\n cmp r7, r0\n beq 5f\n b 1b\n" \
            "5: add sp, #28\n pop {r4-r7}\n" \
            "mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n pop {r4-r7}\n" \
            : "+r"(r0) : : "r1", "r2", "r3", "r12", "lr", "cc", "memory"); \
    } while (0)

NEVER_INLINE void walk_along(const product_t *product) { PRODUCT(product, ALONG, ""); }

#if HAS_ATTENTION
NEVER_INLINE void walk_down(const product_t *product)
{
    PRODUCT(product, DOWN,
            "movs r6, #" TEXT(TOKEN_PITCH) " / 4\n lsls r6, #2\n lsls r0, r6, #1\n mov lr, r0\n");
}
#endif

#define SEAT \
    "ldm %[from]!, {r0-r3}\n lsls r3, #8\n adds r2, r3\n lsls r3, #8\n adds r1, r3\n" \
    "lsls r3, #8\n adds r0, r3\n stm %[to]!, {r0-r2}\n add r8, r0\n add r10, r1\n add r12, r2\n"

/* Seat lane 3 on the others, in place, and sum the results. */
NEVER_INLINE void prepare(int32_t *vectors, int32_t depth, uint32_t *start)
{
    const int32_t *from = vectors, *stop = vectors + 4 * depth;
    register uint32_t a __asm__("r0") = (uint32_t)stop, b __asm__("r1") = 0, c __asm__("r2");
    __asm__ volatile(".syntax unified\n mov lr, r0\n mov r8, r1\n mov r10, r1\n mov r12, r1\n"
                     "1: .rept 4\n" SEAT ".endr\n cmp %[from], lr\n bne 1b\n"
                     "mov r0, r8\n mov r1, r10\n mov r2, r12\n"
                     : "+&r"(a), "+&r"(b), "=&r"(c), [from] "+&l"(from), [to] "+&l"(vectors)
                     : : "r3", "r8", "r10", "r12", "lr", "cc", "memory");
    start[0] = 0u - 128 * a, start[1] = 0u - 128 * b, start[2] = 0u - 128 * c;
}

/* `depth` is a multiple of 4. With `down`, the matrix is the tokens' transpose. */
ALWAYS_INLINE void product(const uint8_t *matrix, int down, int32_t rows, int32_t depth, int32_t run,
                           int32_t *vectors, int32_t *sums)
{
    product_t plan;
    plan.sums = sums, plan.sums_end = sums + 4 * rows;
    for (int32_t done = 0; done < depth; done += run, vectors += 4 * run) {
        const int32_t terms = smaller(depth - done, run), left_out = -terms & 31;
        prepare(vectors, terms, plan.start);
        plan.vectors = vectors, plan.vectors_end = vectors + 3 * terms;
        plan.adding = done;
        plan.skip = (uint32_t)left_out * (down ? 17 : 16);
        plan.matrix = (uintptr_t)matrix + (uintptr_t)(down ? done * TOKEN_PITCH : done - left_out);
        plan.rewind = down ? 1 - terms * TOKEN_PITCH : depth - terms - left_out;
        if (!down) walk_along(&plan);
#if HAS_ATTENTION
        else walk_down(&plan);
#endif
    }
}

#else

ALWAYS_INLINE void product(const uint8_t *matrix, int down, int32_t rows, int32_t depth, int32_t run,
                           int32_t *vectors, int32_t *sums)
{
    const int32_t gap = down ? TOKEN_PITCH : 1;
    (void)run;
    for (; rows > 0; --rows, matrix += down ? 1 : depth, sums += 4) {
        int32_t a = 0, b = 0, c = 0, d = 0;
        for (int32_t i = 0; i < depth; ++i) {
            const int32_t byte = matrix[i * gap] - 128, *lanes = vectors + 4 * i;
            a += byte * lanes[0], b += byte * lanes[1], c += byte * lanes[2], d += byte * lanes[3];
        }
        sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
    }
}

#endif

NEVER_INLINE void multiply(const uint8_t *weights, int32_t rows, int32_t depth, int32_t *vectors,
                           int32_t *sums)
{
    product(weights, 0, rows, (depth + 3) & ~3, BYTE_RUN, vectors, sums);
}

ALWAYS_INLINE void put(int32_t *vectors, int lane, int32_t offset, const int8_t *from, int32_t count)
{
    const int8_t *stop = from + count;
    int32_t *to = vectors + 4 * offset + lane;
    UNROLL(1)
    do {
        to[0] = from[0], to[4] = from[1], to[8] = from[2], to[12] = from[3];
        to += 16, from += 4;
        OPAQUE(to);
        OPAQUE(from);
    } while (from != stop);
}

#if LAYER_COUNT > 1
ALWAYS_INLINE void put_zeros(int32_t *vectors, int lane, int32_t offset, int32_t count)
{
    int32_t *to = vectors + 4 * offset + lane;
    UNROLL(1)
    for (; count > 0; count -= 4, to += 16) {
        OPAQUE(to);
        to[0] = to[4] = to[8] = to[12] = -128;
    }
}
#endif

ALWAYS_INLINE int8_t to_int8(int32_t value)
{
#if CORTEX_M && !defined(__thumb2__) /* one branch, where a compiler's clamp takes two */
    int32_t spare;
    __asm__(".syntax unified\n asrs %0, #" TEXT(AFFINE_SHIFT) "\n sxtb %1, %0\n cmp %1, %0\n"
            "beq 1f\n asrs %0, #31\n movs %1, #127\n eors %0, %1\n 1:"
            : "+l"(value), "=l"(spare) : : "cc");
    return (int8_t)value;
#else
    return (int8_t)smaller(larger(value >> AFFINE_SHIFT, -128), 127);
#endif
}

#if HAS_GRAPH

ALWAYS_INLINE void pool_row(const int8_t *above, const int8_t *row, const int8_t *below,
                            int32_t *totals, int32_t *peaks)
{
    for (int c = 0; c < TOKEN_CHANNELS; ++c) {
        int32_t total = row[c], peak = 0;
        int32_t column = larger(larger(above[c], below[c]), total), pair = column;
        for (int32_t i = c + TOKEN_PITCH; i < MAP_COLUMNS * TOKEN_PITCH; i += TOKEN_PITCH) {
            const int32_t next = larger(larger(above[i], below[i]), row[i]);
            total += row[i];
            peak += larger(pair, next);
            pair = larger(column, next);
            column = next;
        }
        totals[c] += total;
        peaks[c] += peak + pair;
    }
}

#endif
#if HAS_ATTENTION

ALWAYS_INLINE void store_token(uint8_t *store, uint32_t token, const int8_t *from)
{
    store += token * TOKEN_PITCH;
    UNROLL(4)
    for (int c = 0; c < TOKEN_PITCH; ++c) store[c] = (uint8_t)(from[c] + 128);
}

ALWAYS_INLINE void load_token(const uint8_t *store, uint32_t token, int8_t *to)
{
    copy_pixels(to, store + token * TOKEN_PITCH, TOKEN_PITCH);
}

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    multiply(store, TOKEN_COUNT, TOKEN_PITCH, queries, scores);
}

NEVER_INLINE int32_t soften_lane(int32_t *scores, uint32_t sharpness)
{
    int32_t best = scores[0], total = 0;
    const uint8_t *table = exp_table;
    uint32_t from;
    UNROLL(8)
    for (int i = 0; i < TOKEN_COUNT; ++i) best = larger(best, scores[4 * i]);
    from = (uint32_t)best * sharpness + (1u << SCORE_SHIFT >> 1);
    OPAQUE(from);
    OPAQUE(table);
    UNROLL(8)
    for (int i = 0; i < TOKEN_COUNT; ++i) {
        const uint32_t gap = (from - (uint32_t)scores[4 * i] * sharpness) >> SCORE_SHIFT;
        total += scores[4 * i] = table[gap < 255 ? gap : 255];
        OPAQUE(total);
    }
    for (int i = TOKEN_COUNT; i < TOKEN_SLOTS; ++i) scores[4 * i] = 0;
    return total;
}

ALWAYS_INLINE void soften(int32_t *scores, int32_t sharpness, int32_t *totals)
{
    for (int lane = 0; lane < 4; ++lane) {
        totals[lane] = soften_lane(scores + lane, (uint32_t)sharpness);
    }
}

ALWAYS_INLINE void mix(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    product(store, 1, TOKEN_PITCH, TOKEN_SLOTS, BYTE_RUN, weights, sums);
}

/* `mix` took the tokens as signed, and so left out 128 times each lane's total. */
ALWAYS_INLINE void put_context(const int32_t *restrict sums, const divisors_t *restrict by,
                               int32_t *restrict vectors)
{
    UNROLL(1)
    for (int lane = 0; lane < 4; ++lane) {
        const divisor_t divisor = divisor_of(by, lane);
        const int32_t left_out = 128 * by->total[lane], *from = sums + lane;
        int32_t *to = vectors + lane;
        UNROLL(4)
        for (int i = 0; i < 4 * TOKEN_PITCH; i += 4) {
            to[i] = weighted_mean(from[i] + left_out, divisor);
        }
    }
}

ALWAYS_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                 int32_t *vectors, int32_t *sums)
{
    product(weights, 0, rows, depth, WIDE_RUN, vectors, sums);
}

#endif
