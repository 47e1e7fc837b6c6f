/* ---- Portable path: Cortex-M0+, M3, M23 and any other processor --------------------------------
 *
 * Vectors:    int32 [depth][lane].
 * Weights:    [row][depth], plus 128, since Armv6-M has no quick signed byte load.
 *
 * It is plain C, but for the inner loops on Cortex-M.
 */

#define VECTOR_WORDS(depth) (4 * (depth))

/* The product's `run`: how many terms are sure to sum to 24 bits. */
#define BYTE_RUN 256

ALWAYS_INLINE void copy_pixels(int8_t *restrict to, const uint8_t *restrict from, int32_t count)
{
    for (int32_t i = 0; i < count; ++i) to[i] = (int8_t)(from[i] - INPUT_OFFSET);
}

ALWAYS_INLINE void pack_two(int32_t *to, const int8_t *a, const int8_t *b, int32_t count)
{
#if CORTEX_M
    int32_t i = -count, byte; /* one index serves both lanes, and counts up to zero */
    __asm__ volatile(".syntax unified\n 1: .irp at, 0,16,32,48\n"
                     "ldrsb %[x], [%[a], %[i]]\n str %[x], [%[to], #\\at]\n"
                     "ldrsb %[x], [%[b], %[i]]\n str %[x], [%[to], #\\at + 4]\n"
                     ".if \\at == 48\n adds %[to], #64\n .endif\n adds %[i], #1\n .endr\n bne 1b\n"
                     : [i] "+&l"(i), [to] "+&l"(to), [x] "=&l"(byte)
                     : [a] "l"(a + count), [b] "l"(b + count) : "cc", "memory");
#else
    for (int32_t i = 0; i < count; ++i, to += 4) to[0] = a[i], to[1] = b[i];
#endif
}

ALWAYS_INLINE int32_t *pack(int32_t *to, const int8_t *a, const int8_t *b, const int8_t *c,
                            const int8_t *d, int32_t count)
{
    pack_two(to, a, b, count);
    pack_two(to + 2, c, d, count);
    return to + VECTOR_WORDS(count);
}

#if CORTEX_M

/* Four sums of 24 bits fit three registers, so three multiplies serve four lanes. Lane 3 rides on
 * the others, shifted up by 24, 16 and 8 bits, and each register gives back a byte of its sum. */
typedef struct {
    int32_t start[3]; /* takes back the 128 that every byte of the matrix carries */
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

/* Leaves a lane's sum in `lane`, and in r3 the rest of `sum`. */
#define SPLIT(lane, sum) \
    "lsls " #lane ", #8\n asrs " #lane ", #8\n mov r3, " #sum "\n subs r3, " #lane "\n asrs r3, #8\n"
#define ADD_EARLIER(lane, offset) "ldr r5, [r7, #" #offset "]\n adds " #lane ", r5\n"

#define SAVE_REGISTERS \
    "push {r4-r7}\n mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n push {r4-r7}\n"
#define RESTORE_REGISTERS \
    "pop {r4-r7}\n mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n pop {r4-r7}\n"

/* Thumb-1 has too few registers for a compiler to do well here. r4 walks the matrix, r5 the vectors
 * and r7 the sums; the first seven words of `product_t` go on the stack. */
#define PRODUCT(product, TERMS, SETUP) \
    do { \
        register const product_t *r0 __asm__("r0") = (product); \
        __asm__ volatile( \
            ".syntax unified\n" SAVE_REGISTERS \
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
            "5: add sp, #28\n" RESTORE_REGISTERS \
            : "+r"(r0) : : "r1", "r2", "r3", "r12", "lr", "cc", "memory"); \
    } while (0)

NEVER_INLINE void walk_along(const product_t *product) { PRODUCT(product, ALONG, ""); }

#define OVERLAY \
    "ldm %[from]!, {r0-r3}\n lsls r3, #8\n adds r2, r3\n lsls r3, #8\n adds r1, r3\n" \
    "lsls r3, #8\n adds r0, r3\n stm %[to]!, {r0-r2}\n add r8, r0\n add r10, r1\n add r12, r2\n"

/* Lay lane 3 over the others, in place. The room that this frees takes `product_t`'s `start`. */
NEVER_INLINE void overlay(int32_t *vectors, int32_t depth)
{
    const int32_t *from = vectors, *stop = vectors + 4 * depth;
    register uint32_t a __asm__("r0") = (uint32_t)stop, b __asm__("r1") = 0, c __asm__("r2");
    __asm__ volatile(".syntax unified\n mov lr, r0\n mov r8, r1\n mov r10, r1\n mov r12, r1\n"
                     "1: .rept 4\n" OVERLAY ".endr\n cmp %[from], lr\n bne 1b\n"
                     "mov r0, r8\n mov r1, r10\n mov r2, r12\n"
                     : "+&r"(a), "+&r"(b), "=&r"(c), [from] "+&l"(from), [to] "+&l"(vectors)
                     : : "r3", "r8", "r10", "r12", "lr", "cc", "memory");
    vectors[0] = (int32_t)(0u - 128 * a), vectors[1] = (int32_t)(0u - 128 * b);
    vectors[2] = (int32_t)(0u - 128 * c);
}

ALWAYS_INLINE void prepare_runs(int32_t *vectors, int32_t depth, int32_t run)
{
    for (int32_t done = 0; done < depth; done += run) {
        overlay(vectors + 4 * done, smaller(depth - done, run));
    }
}

#if TRANSPOSED_PRODUCTS
NEVER_INLINE void walk_down(const product_t *product);
#endif

/* `depth` is a multiple of 4. With a `gap`, the matrix is transposed, and that is its pitch. */
ALWAYS_INLINE void product(const uint8_t *matrix, int32_t gap, int32_t rows, int32_t depth,
                           int32_t run, const int32_t *vectors, int32_t *sums)
{
    product_t plan;
    plan.sums = sums, plan.sums_end = sums + 4 * rows;
    for (int32_t done = 0; done < depth; done += run, vectors += 4 * run) {
        const int32_t terms = smaller(depth - done, run), left_out = -terms & 31;
        const int32_t *end = vectors + 3 * terms;
        plan.start[0] = end[0], plan.start[1] = end[1], plan.start[2] = end[2];
        plan.vectors = vectors, plan.vectors_end = end;
        plan.adding = done;
        plan.skip = (uint32_t)left_out * (gap ? 17 : 16);
        plan.matrix = (uintptr_t)matrix + (uintptr_t)(gap ? done * gap : done - left_out);
        plan.rewind = gap ? 1 - terms * gap : depth - terms - left_out;
        if (!gap) walk_along(&plan);
#if TRANSPOSED_PRODUCTS
        else walk_down(&plan);
#endif
    }
}

#else

ALWAYS_INLINE void prepare_runs(int32_t *vectors, int32_t depth, int32_t run)
{
    (void)vectors, (void)depth, (void)run;
}

ALWAYS_INLINE void product(const uint8_t *matrix, int32_t gap, int32_t rows, int32_t depth,
                           int32_t run, const int32_t *vectors, int32_t *sums)
{
    (void)run;
    for (; rows > 0; --rows, matrix += gap ? 1 : depth, sums += 4) {
        int32_t a = 0, b = 0, c = 0, d = 0;
        for (int32_t i = 0; i < depth; ++i) {
            const int32_t byte = matrix[gap ? i * gap : i] - 128, *lanes = vectors + 4 * i;
            a += byte * lanes[0], b += byte * lanes[1], c += byte * lanes[2], d += byte * lanes[3];
        }
        sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
    }
}

#endif

ALWAYS_INLINE void prepare(int32_t *vectors, int32_t depth) { prepare_runs(vectors, depth, BYTE_RUN); }

NEVER_INLINE void multiply(const uint8_t *weights, int32_t rows, int32_t depth,
                           const int32_t *vectors, int32_t *sums)
{
    product(weights, 0, rows, depth, BYTE_RUN, vectors, sums);
}
