/* The kernels for x86-64 processors with AVX2 and FMA. */
#include "kernels.h"

#ifndef __x86_64__
const Kernels *avx2_kernels(void) { return NULL; }
#else
#include <fenv.h>
#include <immintrin.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

typedef __m256d Reals;
enum { TILE_PANELS = 1 };

#include "byte_runs.h"
#include "x86.h"

INLINE Reals spread(double x) { return _mm256_set1_pd(x); }
INLINE Reals load_reals(const double *from) { return _mm256_loadu_pd(from); }
INLINE Reals fused(Reals a, Reals b, Reals c) { return _mm256_fmadd_pd(a, b, c); }
INLINE Reals floored(Reals x) { return _mm256_floor_pd(x); }
INLINE Reals lesser(Reals a, Reals b) { return _mm256_min_pd(a, b); }
INLINE Reals greater(Reals a, Reals b) { return _mm256_max_pd(a, b); }

INLINE Reals load_words(const int32_t *from) {
    return _mm256_cvtepi32_pd(_mm_loadu_si128((const void *)from));
}

/* AVX2 has no such conversion, so each integer is added to the mantissa of a large double. */
INLINE Reals load_totals(const int64_t *from) {
    const Reals large = spread(0x1.8p52);
    return _mm256_castsi256_pd(_mm256_add_epi64(load(from), _mm256_castpd_si256(large))) - large;
}

/* The conversion rounds in the current direction, which is downwards. */
INLINE void store_floors(int32_t *to, Reals x) {
    _mm_storeu_si128((void *)to, _mm256_cvtpd_epi32(x));
}

INLINE __m256i add_neighbours(__m256i halfwords) {
    return _mm256_madd_epi16(halfwords, _mm256_set1_epi16(1));
}

/* The sums of the even and of the odd words. */
INLINE void add_alternate(__m256i v, int32_t sums[2]) {
    const __m128i four = _mm_add_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    _mm_storel_epi64((void *)sums, _mm_add_epi32(four, _mm_unpackhi_epi64(four, four)));
}

INLINE Lanes narrow_to_bytes(const int32_t *x, int length, int pair_limit, int8_t *bytes) {
    const __m256i limit = _mm256_set1_epi32(pair_limit), lowest = _mm256_set1_epi16(INT8_MIN);
    __m256i sums = _mm256_setzero_si256(), squares = sums, unsafe = sums;
    for (int k = 0; k < length; k += STEP) {
        const __m256i mixed = _mm256_packs_epi32(load(x + k), load(x + k + 8));
        const __m256i v = _mm256_permute4x64_epi64(mixed, _MM_SHUFFLE(3, 1, 2, 0));
        const __m256i pairs = add_neighbours(v);
        const __m128i low = _mm256_castsi256_si128(v), high = _mm256_extracti128_si256(v, 1);
        _mm_storeu_si128((void *)(bytes + k), _mm_packs_epi16(low, high));
        sums = _mm256_add_epi32(sums, pairs);
        squares = _mm256_add_epi32(squares, _mm256_madd_epi16(v, v));
        unsafe |= _mm256_srli_epi16(_mm256_sub_epi16(v, lowest), 8);
        unsafe |= _mm256_cmpgt_epi32(_mm256_abs_epi32(pairs), limit);
    }
    Lanes lanes = {.unsafe = !_mm256_testz_si256(unsafe, unsafe)};
    add_alternate(sums, lanes.sums);
    add_alternate(squares, lanes.squares);
    return lanes;
}

/* Products of halfwords go into 32-bit sums, and those of bytes into 16-bit sums. */
typedef enum { HALFWORDS, BYTES } Form;

/* A tile needs all 16 registers. The empty assembly statement stops the compiler from regrouping
 * the additions, which would spill the sums to memory. */
INLINE __m256i accumulate(__m256i sum, __m256i x, __m256i w, Form form) {
    if (form == HALFWORDS) sum = _mm256_add_epi32(sum, _mm256_madd_epi16(x, w));
    else sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(w, x));
    __asm__ volatile("" : "+x"(sum));
    return sum;
}

INLINE __m256i add_pairs(__m256i sum, __m256i a, __m256i b) {
    return accumulate(sum, a, b, HALFWORDS);
}

/* Adds the products of UNROLL words to the two halves of each row, and moves the tile on. */
INLINE void multiply_step(Tile *t, __m256i *left, __m256i *right, Form form) {
    __builtin_prefetch(t->ahead, 0, 2);
    t->ahead += t->ahead_step;
    UNROLLED for (int n = 0; n < UNROLL; n++, t->x += WORD_BYTES, t->w += PANEL_WORD_BYTES) {
        const __m256i w_left = load(t->w), w_right = load(t->w + PANEL_WORD_BYTES / 2);
        UNROLLED for (int i = 0; i < t->rows; i++) {
            const __m256i inputs = broadcast_word(t->x + i * t->x_stride);
            left[i] = accumulate(left[i], inputs, w_left, form);
            right[i] = accumulate(right[i], inputs, w_right, form);
        }
    }
}

INLINE void halfword_rows(Tile t, TileSums sums, int rows) {
    __m256i left[TILE_ROWS], right[TILE_ROWS];
    t.rows = rows;
    UNROLLED for (int i = 0; i < rows; i++) left[i] = right[i] = _mm256_setzero_si256();
    for (int word = 0; word < t.words; word += UNROLL) multiply_step(&t, left, right, HALFWORDS);
    UNROLLED for (int i = 0; i < rows; i++) store(sums[i], left[i]), store(sums[i] + 8, right[i]);
}

/* Adds the two halfwords of each word to a sum, with no multiplication. They must be unsigned, and
 * the sum comes out 2^16 + 1 times too large. */
INLINE __m256i add_swapped(__m256i sum, __m256i halfwords) {
    const __m256i swap = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13));
    return _mm256_add_epi32(_mm256_add_epi32(sum, halfwords), _mm256_shuffle_epi8(halfwords, swap));
}

/* 1 - 2^16 is the inverse of 2^16 + 1. Making the halfwords unsigned added 2^16 in each run. */
INLINE __m256i mend_swapped(__m256i sum, int runs) {
    sum = _mm256_sub_epi32(sum, _mm256_slli_epi32(sum, 16));
    return _mm256_sub_epi32(sum, _mm256_set1_epi32(runs << 16));
}

/* With `spare_multiplier`, every other row's sums are widened by `add_swapped`. */
INLINE void byte_rows(Tile t, int run, TileSums sums, int spare_multiplier, int rows) {
    __m256i left[TILE_ROWS], right[TILE_ROWS];
    t.rows = rows;
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < LANES; j += 8) store(sums[i] + j, _mm256_setzero_si256());
    for (int first = 0; first < t.words; first += run) {
        UNROLLED for (int i = 0; i < rows; i++) {
            left[i] = broadcast_word(t.x + i * t.x_stride);
            if (spare_multiplier && i % 2 == 0) left[i] ^= _mm256_set1_epi16(INT16_MIN);
            right[i] = left[i];
        }
        t.x += WORD_BYTES;
        for (int n = run == UNROLL ? run : min_word(run, t.words - first); n; n -= UNROLL)
            multiply_step(&t, left, right, BYTES);
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < LANES; j += 8) {
                const __m256i sum = load(sums[i] + j), lanes = j ? right[i] : left[i];
                if (spare_multiplier && i % 2 == 0) store(sums[i] + j, add_swapped(sum, lanes));
                else store(sums[i] + j, _mm256_add_epi32(sum, add_neighbours(lanes)));
            }
        __asm__ volatile("" : : : "memory"); /* There are no registers for these sums. */
    }
    UNROLLED for (int i = 0; spare_multiplier && i < rows; i += 2)
        UNROLLED for (int j = 0; j < LANES; j += 8)
            store(sums[i] + j, mend_swapped(load(sums[i] + j), t.words / run));
}

static void multiply_halfwords(const Tile *tile, TileSums sums) {
    WITH_ROWS(tile->rows, halfword_rows, *tile, sums)
}

static void multiply_bytes(const Tile *tile, int byte_run, TileSums sums) {
    if (byte_run > UNROLL || tile->rows < TILE_ROWS) {
        WITH_ROWS(tile->rows, byte_rows, *tile, byte_run, sums, 0)
    } else if (__builtin_cpu_is("amdfam17h")) { /* Zen 1 and 2 have one integer multiplier. */
        byte_rows(*tile, UNROLL, sums, 1, TILE_ROWS);
    } else {
        byte_rows(*tile, UNROLL, sums, 0, TILE_ROWS);
    }
}

/* Unaligned loads bring the weights of two terms into the two halves of each word. */
INLINE void multiply_term_pairs(Tile t, int bytes, Terms terms, int count, int32_t *sums) {
    __m256i halves[2] = {load(sums), load(sums + 8)};
    for (int n = 0; n < count; n += 2) {
        __builtin_prefetch(t.ahead + n * t.ahead_step, 0, 2);
        const char *low = t.w + terms.offsets[n], *high = t.w + terms.offsets[n + 1] - 2;
        const __m256i values = broadcast_word(terms.values + n);
        UNROLLED for (int half = 0; half < 2; half++) {
            __m256i pair = _mm256_blend_epi16(load(low + 32 * half), load(high + 32 * half), 0xaa);
            if (bytes) pair &= _mm256_set1_epi16(UINT8_MAX);
            halves[half] = _mm256_add_epi32(halves[half], _mm256_madd_epi16(pair, values));
        }
    }
    store(sums, halves[0]);
    store(sums + 8, halves[1]);
}

INLINE void multiply_terms(const Tile *tile, int bytes, Terms terms, int count, int32_t *sums) {
    if (bytes) multiply_term_pairs(*tile, 1, terms, count, sums);
    else multiply_term_pairs(*tile, 0, terms, count, sums);
}

static int list_above(const int32_t *s, int length, int32_t bar, int32_t *list) {
    /* For each mask of four bits, the places of those that are set. */
    static _Alignas(16) const int32_t PLACES[16][4] = {
        {0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
        {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    __m128i first = _mm_setzero_si128();
    size_t count = 0;
    for (int j = 0; j < length; j += 8) {
        const __m256i above = _mm256_cmpgt_epi32(load(s + j), _mm256_set1_epi32(bar));
        unsigned mask = _mm256_movemask_ps((__m256)above);
        UNROLLED for (int half = 0; half < 2; half++, mask >>= 4) {
            const __m128i places = _mm_load_si128((const void *)PLACES[mask % 16]);
            _mm_storeu_si128((void *)(list + count), _mm_add_epi32(first, places));
            count += __builtin_popcount(mask % 16);
            first = _mm_add_epi32(first, _mm_set1_epi32(4));
        }
    }
    while (count && list[count - 1] >= length) count--;
    return (int)count;
}

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const Kernels *avx2_kernels(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &KERNELS : NULL;
}
#endif
