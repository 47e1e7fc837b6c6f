/* ---- Division and roots, without the compiler's run-time -------------------------------------- */

/* By how many bits `value` exceeds `bits` bits. */
ALWAYS_INLINE int32_t excess_bits(uint32_t value, int bits)
{
#if defined(__GNUC__) && defined(__thumb2__)
    return larger(32 - bits - __builtin_clz(value | 1), 0);
#else
    int32_t excess = 0;
    value >>= bits;
    for (int step = 8; step > 0; step /= 2) { /* never more than 16 */
        if (value >> step) value >>= step, excess += step;
    }
    return excess + (int32_t)value;
#endif
}

#if CORTEX_M && !defined(__ARM_FEATURE_IDIV)
NEVER_INLINE uint32_t divide(uint32_t dividend, uint32_t divisor)
{
    /* Spelled out, so that the library needs nothing from the compiler's run-time. */
    uint32_t quotient = 0, spare;
    __asm__(".syntax unified\n" /* no quotient here is longer than 23 bits */
            ".irp bit, 22,21,20,19,18,17,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1\n"
            "lsrs %2, %1, #\\bit\n cmp %2, %3\n bcc 1f\n lsls %2, %3, #\\bit\n subs %1, %2\n"
            "1: adcs %0, %0\n .endr\n cmp %1, %3\n adcs %0, %0\n"
            : "+&l"(quotient), "+&l"(dividend), "=&l"(spare) : "l"(divisor) : "cc");
    return quotient;
}
#else
ALWAYS_INLINE uint32_t divide(uint32_t dividend, uint32_t divisor) { return dividend / divisor; }
#endif

NEVER_INLINE uint32_t square_root(uint32_t value)
{
    uint32_t root = 0;
    UNROLL(4)
    for (uint32_t bit = 1u << 15; bit != 0; bit >>= 1) {
        if ((root + bit) * (root + bit) <= value) root += bit;
    }
    return root;
}
