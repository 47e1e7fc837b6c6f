/* ---- Three products for each multiplication, on the DSP path ------------------------------------
 *
 * With B = 2^21, one SMLAL gives (p + qB)(r + sB) = pr + (ps + qr)B + qsB^2, and a second gives
 * (p + qB)(s + vB). Those six fields untangle into lanes p and q times rows r, s and v, where SMLAD
 * would need three instructions. Export proves that each of the six sums fits 21 bits.
 *
 * Vectors:    [depth][lane / 2], each p + qB.
 * Weights:    for each three rows, [depth] of r + sB and s + vB; then each row's multiplier and bias,
 *             with r's number after its own. The last three may overlap those before them.
 */

#if TRIPLE_STEPS

#define PACK_TERM(from, second, first) \
    "ldrsb %[p], [%[a]" from "\n ldrsb %[q], [%[b]" from "\n" \
    "ldrsb %[t], [%[c]" from "\n ldrsb %[u], [%[d]" from "\n" \
    "add %[p], %[p], %[q], lsl #21\n add %[t], %[t], %[u], lsl #21\n" \
    "str %[t], [%[to], #" #second "]\n str %[p], [%[to]" first "\n"

ALWAYS_INLINE int32_t *pack_triples(int32_t *to, const int8_t *a, const int8_t *b, const int8_t *c,
                                    const int8_t *d, int32_t count)
{
    const int32_t *stop = to + VECTOR_WORDS(count);
    uint32_t p, q, t, u;
    do {
        __asm__ volatile(PACK_TERM(", #1]", 12, ", #8]") PACK_TERM(", #2]", 20, ", #16]")
                         PACK_TERM(", #3]", 28, ", #24]") PACK_TERM("], #4", 4, "], #32")
                         : [to] "+r"(to), [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d),
                           [p] "=r"(p), [q] "=r"(q), [t] "=r"(t), [u] "=r"(u)
                         : : "memory");
    } while (to != stop);
    return to;
}

/* The rows' words are in r8 and r9, and the lanes' in r10 and r11. */
#define FIELDS(op, low, high, rows, lanes) op " " #low ", " #high ", " #rows ", " #lanes "\n"
#if OMNIFLEX_DUAL_ISSUE
/* A term leaves lanes 2 and 3 to the next one, whose loads go beside them. There is no room for
 * additions, so the loop's offsets grow, and the pointers enter it set back by what it skips. */
#define FIRST_TERM \
    "ldrh r4, [sp, #22]\n ldr r10, [lr, #-4]\n ldrd r8, r9, [r12]\n ldr r11, [lr]\n" \
    "smull r0, r1, r8, r10\n sub r12, r4\n smull r2, r3, r9, r10\n sub lr, r4\n" \
    "add r12, #8\n add lr, #8\n movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n .set .Lat, 0\n"
#define NEXT_TERM \
    "ldr r10, [lr, #.Lat - 4]\n" FIELDS("smlal", r4, r5, r8, r11) "ldr.w r8, [r12, #.Lat]\n" \
    FIELDS("smlal", r6, r7, r9, r11) "ldr.w r9, [r12, #.Lat + 4]\n" FIELDS("smlal", r0, r1, r8, r10) \
    "ldr.w r11, [lr, #.Lat]\n" FIELDS("smlal", r2, r3, r9, r10) ".set .Lat, .Lat + 8\n"
#define AFTER_TERMS "add lr, #128\n add r12, #128\n"
#define LAST_TERM FIELDS("smlal", r4, r5, r8, r11) FIELDS("smlal", r6, r7, r9, r11)
#else
#define WHOLE_TERM(op) \
    "ldr r10, [lr, #-4]\n ldr r9, [r12, #4]\n ldr r8, [r12], #8\n ldr r11, [lr], #8\n" \
    FIELDS(op, r0, r1, r8, r10) FIELDS(op, r2, r3, r9, r10) \
    FIELDS(op, r4, r5, r8, r11) FIELDS(op, r6, r7, r9, r11)
#define FIRST_TERM WHOLE_TERM("smull")
#define NEXT_TERM WHOLE_TERM("smlal")
#define AFTER_TERMS ""
#define LAST_TERM ""
#endif

#define LOW_FIELD(word) "sbfx " #word ", " #word ", #0, #21\n"
/* The middle field less the sum that shares it, as a low field. The rounding undoes a borrow. */
#define MIDDLE_FIELD(to, low, high, shared) \
    "lsrs " #to ", " #low ", #21\n adc " #to ", " #to ", " #high ", lsl #11\n" \
    "sub " #to ", " #shared "\n"
/* Without one of the middle field's sums, the rest is under half a unit of the top field. */
#define READY_TOP(high, middle) "add " #high ", #512\n sub " #high ", " #high ", " #middle ", asr #11\n"
#define TOP_FIELD(high) "asrs " #high ", #10\n"

#if LONG_MULTIPLIERS
#define ROW_SCALES "ldr r11, [r12, #4]\n ldr r10, [r12], #8\n ldr lr, [sp, #24]\n"
#define SCALE_LANE(sum) "add " #sum ", r11\n" SCALE(sum, r10, lr)
#else
#define ROW_SCALES "ldr r11, [r12, #4]\n ldr r10, [r12], #8\n"
#define SCALE_LANE(sum) SCALE(sum, r10, r11)
#endif
#define SCALE_ROW(a, b, c, d) \
    ROW_SCALES SCALE_LANE(a) SCALE_LANE(b) SCALE_LANE(c) SATURATE(a) SCALE_LANE(d)
/* `to` is lane 0's output, `gap` goes from lane to lane, and `to_odd` is lane 1's. */
#define STORE_ROW(a, b, c, d, to, to_odd, gap) \
    SATURATE(b) "strb " #a ", [" #to "]\n" SATURATE(c) "strb " #b ", [" #to_odd "]\n" SATURATE(d) \
    "strb " #c ", [" #to ", " #gap ", lsl #1]\n strb " #d ", [" #to_odd ", " #gap ", lsl #1]\n"
#define UNTANGLE \
    MIDDLE_FIELD(r8, r0, r1, r2) MIDDLE_FIELD(r9, r4, r5, r6) \
    LOW_FIELD(r0) LOW_FIELD(r8) LOW_FIELD(r4) LOW_FIELD(r9) READY_TOP(r1, r8) READY_TOP(r5, r9) \
    SCALE_ROW(r0, r8, r4, r9) \
    "ldr r10, [sp, #12]\n ldr r11, [r12], #4\n ldrh lr, [sp, #20]\n add r10, r11\n add r11, r10, lr\n" \
    STORE_ROW(r0, r8, r4, r9, r10, r11, lr) "adds r0, r10, #1\n adds r4, r11, #1\n" \
    TOP_FIELD(r1) TOP_FIELD(r5) MIDDLE_FIELD(r8, r2, r3, r1) MIDDLE_FIELD(r9, r6, r7, r5) \
    LOW_FIELD(r2) LOW_FIELD(r8) LOW_FIELD(r6) LOW_FIELD(r9) READY_TOP(r3, r8) READY_TOP(r7, r9) \
    SCALE_ROW(r2, r1, r6, r5) "ldrh r10, [sp, #20]\n" TOP_FIELD(r3) TOP_FIELD(r7) \
    STORE_ROW(r2, r1, r6, r5, r0, r4, r10) "adds r0, #1\n adds r4, #1\n mov r1, r10\n" \
    "ldr r2, [sp, #16]\n" SCALE_ROW(r8, r3, r9, r7) STORE_ROW(r8, r3, r9, r7, r0, r4, r1) "cmp r0, r2\n"

NEVER_INLINE void multiply_triples(const uint8_t *weights, int32_t rows, int32_t pitch, int32_t depth,
                                   const int32_t *vectors, int8_t *to, int32_t zero_point)
{
    product_t product = plan(weights, depth, vectors - 1, 2, to, to + rows - 1);
    product.gap = pitch | (int32_t)(16 - product.entry) * 8 << 16;
    product.zero_point = zero_point;
    UNROLLED_PRODUCT(product, FIRST_TERM, NEXT_TERM, 16, AFTER_TERMS, LAST_TERM UNTANGLE);
}

#endif

/* `pack`, in the form that a convolution's product takes. */
ALWAYS_INLINE int32_t *pack_for(const step_t *step, int32_t *to, const int8_t *a, const int8_t *b,
                                const int8_t *c, const int8_t *d, int32_t count)
{
#if TRIPLE_STEPS
    if (step->in_triples) return pack_triples(to, a, b, c, d, count);
#endif
    (void)step;
    return pack(to, a, b, c, d, count);
}
