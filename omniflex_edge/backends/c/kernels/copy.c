/* ---- Copying, without a call to memcpy -------------------------------------------------------- */

#if ON_HELIUM

ALWAYS_INLINE void copy_run(int8_t *to, const int8_t *from, int32_t count)
{
    for (; count > 0; count -= 16, from += 16, to += 16) {
        const mve_pred16_t wanted = vctp8q((uint32_t)count);
        vstrbq_p_s8(to, vldrbq_z_s8(from, wanted), wanted);
    }
}

#else

ALWAYS_INLINE void copy_run(int8_t *to, const int8_t *from, int32_t count)
{
#if defined(__GNUC__)
#if defined(__ARM_FEATURE_UNALIGNED)
    typedef struct __attribute__((packed, may_alias)) { uint32_t word; } piece_t;
    const int by_words = 1;
#else
    typedef struct __attribute__((may_alias)) { uint32_t word; } piece_t;
    const int by_words = !(((uintptr_t)to | (uintptr_t)from) & 3);
#endif
    const int32_t least = by_words ? 8 : INT32_MAX;
    UNROLL(1)
    for (; count >= least; count -= 8, from += 8, to += 8) {
        const uint32_t a = ((const piece_t *)(const void *)from)[0].word;
        const uint32_t b = ((const piece_t *)(const void *)from)[1].word;
        ((piece_t *)(void *)to)[0].word = a, ((piece_t *)(void *)to)[1].word = b;
        OPAQUE(to);
    }
    if (by_words && count >= 4) {
        ((piece_t *)(void *)to)->word = ((const piece_t *)(const void *)from)->word;
        count -= 4, from += 4, to += 4;
    }
#endif
    UNROLL(1)
    for (volatile int8_t *byte = to; count > 0; --count) *byte++ = *from++;
}

#endif
