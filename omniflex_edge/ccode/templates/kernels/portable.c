/* ---- Portable path: Cortex-M0+, Cortex-M3 and any other processor ------------------------------
 *
 * Vectors:  int32 [depth][lane].
 * Weights:  [row][depth], plus 128, since Armv6-M has no quick signed byte load.
 * Tokens:   [token / 4][channel / 4][token % 4][channel % 4], plus 128, so that four neighbours
 *           along either axis are within reach of one pointer.
 */

#define VECTOR_WORDS(depth) (4 * (depth))
#define WIDE_WORDS(depth) (4 * (depth))

/* A walk along one row of a matrix: four bytes `gap` apart, then on by `advance`. */
typedef struct {
    int gap, advance;
    int is_signed;  /* whether the vectors can be negative */
    int32_t run;    /* how many terms are sure to sum to 24 bits */
} walk_t;

#if defined(__GNUC__) && defined(__ARM_ARCH_6M__)

/* Four sums of 24 bits fit three registers, so three multiplies serve four lanes. Lane 3 rides on
 * the others, shifted up by 24, 16 and 8 bits, and each register gives back a byte of its sum. */
static int32_t *prepare(int32_t *vectors, int32_t depth)
{
    int32_t *to = vectors;
    for (const int32_t *from = vectors; from != vectors + 4 * depth; from += 4, to += 3) {
        const uint32_t rider = (uint32_t)from[3];
        to[0] = (int32_t)((uint32_t)from[0] + (rider << 24));
        to[1] = (int32_t)((uint32_t)from[1] + (rider << 16));
        to[2] = (int32_t)((uint32_t)from[2] + (rider << 8));
    }
    return vectors;
}

#define TERM(offset) \
    "ldrb r3, [%[row], #" #offset "]\n ldm %[from]!, {r0-r2}\n" \
    "muls r0, r3, r0\n add %[a], r0\n muls r1, r3, r1\n add %[b], r1\n" \
    "muls r2, r3, r2\n add %[c], r2\n"
#define TERMS(second, third, fourth) \
    __asm__(".syntax unified\n 1:\n" TERM(0) TERM(second) TERM(third) TERM(fourth) \
            "add %[row], %[advance]\n cmp %[from], %[stop]\n bne 1b\n" \
            : [a] "+&h"(a), [b] "+&h"(b), [c] "+&h"(c), [row] "+&l"(row), [from] "+&l"(from) \
            : [advance] "h"(walk.advance), [stop] "l"(stop) \
            : "r0", "r1", "r2", "r3", "cc", "memory")

ALWAYS_INLINE uint32_t drop_byte(uint32_t word, int is_signed)
{
    return is_signed ? (uint32_t)((int32_t)word >> 8) : word >> 8;
}

ALWAYS_INLINE void dot(const uint8_t *row, const int32_t *from, int32_t depth, walk_t walk,
                       const int32_t *start, int32_t *sums)
{
    do {
        const int32_t *stop = from + 3 * smaller(depth, walk.run);
        uint32_t a = 0, b = 0, c = 0, lane, rider;
        if (walk.gap == 1) TERMS(1, 2, 3);
        else TERMS(4, 8, 12);
        lane = drop_byte(a << 8, walk.is_signed);
        sums[0] = start[0] + (int32_t)lane;
        rider = (a - lane) >> 8;
        lane = drop_byte((b - rider) << 8, walk.is_signed);
        sums[1] = start[1] + (int32_t)lane;
        rider = (b - lane) >> 8;
        lane = drop_byte((c - rider) << 8, walk.is_signed);
        sums[2] = start[2] + (int32_t)lane;
        sums[3] = start[3] + (int32_t)drop_byte(c - lane, walk.is_signed);
        start = sums;
    } while ((depth -= walk.run) > 0);
}

#else

static int32_t *prepare(int32_t *vectors, int32_t depth)
{
    (void)depth;
    return vectors;
}

ALWAYS_INLINE void dot(const uint8_t *row, const int32_t *from, int32_t depth, walk_t walk,
                       const int32_t *start, int32_t *sums)
{
    int32_t a = start[0], b = start[1], c = start[2], d = start[3];
    const int32_t *stop = from + 4 * depth;
#define TERM(i) \
    a += row[i * walk.gap] * from[4 * i], b += row[i * walk.gap] * from[4 * i + 1], \
    c += row[i * walk.gap] * from[4 * i + 2], d += row[i * walk.gap] * from[4 * i + 3]
    for (; from != stop; from += 16, row += walk.advance) TERM(0), TERM(1), TERM(2), TERM(3);
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

#endif

ALWAYS_INLINE void put(int32_t *vectors, int lane, int32_t offset, const int8_t *from, int32_t count)
{
    int32_t *to = vectors + lane;
    for (int32_t i = 4 * offset; count > 0; count -= 4, from += 4, i += 16) {
        to[i] = from[0], to[i + 4] = from[1], to[i + 8] = from[2], to[i + 12] = from[3];
    }
}

#if LAYER_COUNT > 1
ALWAYS_INLINE void put_zeros(int32_t *vectors, int lane, int32_t offset, int32_t count)
{
    for (int32_t i = offset; i < offset + count; ++i) vectors[4 * i + lane] = -128;
}
#endif

ALWAYS_INLINE void multiply_by(walk_t walk, const uint8_t *weights, int32_t rows, int32_t depth,
                               int32_t *vectors, int32_t *sums)
{
    int32_t start[4];
    depth = (depth + 3) & ~3;
    for (int lane = 0; lane < 4; ++lane) { /* take back the 128 that every weight carries */
        int32_t total = 0;
        for (int32_t i = lane; i < 4 * depth; i += 16) {
            total += vectors[i] + vectors[i + 4] + vectors[i + 8] + vectors[i + 12];
        }
        start[lane] = -128 * total;
    }
    vectors = prepare(vectors, depth);
    for (; rows > 0; --rows, weights += depth, sums += 4) {
        dot(weights, vectors, depth, walk, start, sums);
    }
}

NEVER_INLINE void multiply(const uint8_t *weights, int32_t rows, int32_t depth, int32_t *vectors,
                           int32_t *sums)
{
    const walk_t walk = {1, 4, 1, 256};
    multiply_by(walk, weights, rows, depth, vectors, sums);
}

ALWAYS_INLINE void requantize(const int32_t *sums, const int32_t *scales, int32_t pitch,
                              const int16_t *position, int8_t *to)
{
    for (int lane = 0; lane < 4; ++lane) {
        for (int32_t c = 0; c < pitch; ++c) {
            int32_t value = sums[4 * c + lane] * scales[2 * c] + scales[2 * c + 1];
            if (position) value += position[4 * c + lane] * (1 << POSITION_SHIFT);
            *to++ = (int8_t)smaller(larger(value >> AFFINE_SHIFT, -128), 127);
        }
    }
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

ALWAYS_INLINE uint32_t token_offset(uint32_t token)
{
    return token / 4 * 4 * TOKEN_PITCH + token % 4 * 4;
}

ALWAYS_INLINE uint32_t channel_offset(uint32_t c) { return c / 4 * 16 + c % 4; }

ALWAYS_INLINE void store_token(uint8_t *store, uint32_t token, const int8_t *from)
{
    store += token_offset(token);
    for (uint32_t c = 0; c < TOKEN_PITCH; ++c) store[channel_offset(c)] = (uint8_t)(from[c] + 128);
}

ALWAYS_INLINE void load_token(const uint8_t *store, uint32_t token, int8_t *to)
{
    store += token_offset(token);
    for (uint32_t c = 0; c < TOKEN_PITCH; ++c) to[c] = (int8_t)(store[channel_offset(c)] - 128);
}

static const int32_t zeros[4] = {0, 0, 0, 0};

ALWAYS_INLINE void score(const uint8_t *store, int32_t *queries, int32_t *scores)
{
    const walk_t walk = {1, 16, 1, 256};
    queries = prepare(queries, TOKEN_PITCH);
    for (uint32_t token = 0; token < TOKEN_COUNT; ++token, scores += 4) {
        dot(store + token_offset(token), queries, TOKEN_PITCH, walk, zeros, scores);
    }
}

ALWAYS_INLINE void soften(int32_t *scores, int32_t sharpness, int32_t *totals)
{
    for (int lane = 0; lane < 4; ++lane) {
        int32_t best = scores[lane], total = 0, i;
        for (i = lane; i < 4 * TOKEN_COUNT; i += 4) best = larger(best, scores[i]);
        for (i = lane; i < 4 * TOKEN_COUNT; i += 4) {
            const int32_t gap = (best - scores[i]) * sharpness + (1 << SCORE_SHIFT >> 1);
            total += scores[i] = exp_table[smaller(gap >> SCORE_SHIFT, 255)];
        }
        for (; i < 4 * TOKEN_SLOTS; i += 4) scores[i] = 0;
        totals[lane] = total;
    }
}

ALWAYS_INLINE void mix(const uint8_t *store, int32_t *weights, int32_t *sums)
{
    const walk_t walk = {4, 4 * TOKEN_PITCH, 0, 256};
    weights = prepare(weights, TOKEN_SLOTS);
    for (uint32_t c = 0; c < TOKEN_PITCH; ++c, sums += 4) {
        dot(store + channel_offset(c), weights, TOKEN_SLOTS, walk, zeros, sums);
    }
}

ALWAYS_INLINE void put_context(const int32_t *sums, const divisors_t *by, int32_t *vectors)
{
    for (int lane = 0; lane < 4; ++lane) {
        for (int i = lane; i < 4 * TOKEN_PITCH; i += 4) {
            vectors[i] = (int32_t)weighted_mean(sums[i], by, lane);
        }
    }
}

ALWAYS_INLINE void multiply_wide(const uint8_t *weights, int32_t rows, int32_t depth,
                                 int32_t *vectors, int32_t *sums)
{
    const walk_t walk = {1, 4, 0, 16};
    multiply_by(walk, weights, rows, depth, vectors, sums);
}

#endif
