/* The kernels for x86-64 processors with AVX-512 and its dot products, VNNI. */
#include "kernels.h"

#ifndef __x86_64__
const Kernels *avx512_kernels(void) { return NULL; }
#else
#include <fenv.h>
#include <immintrin.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(                                                          \
    __attribute__((target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"))), \
    apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#endif

typedef __m512d Reals;
enum { TILE_PANELS = 4 };

#include "byte_words.h"
#include "x86.h"

INLINE Reals spread(double x) { return _mm512_set1_pd(x); }
INLINE Reals load_reals(const double *from) { return _mm512_loadu_pd(from); }
INLINE Reals load_words(const int32_t *from) { return _mm512_cvtepi32_pd(load(from)); }
INLINE Reals fused(Reals a, Reals b, Reals c) { return _mm512_fmadd_pd(a, b, c); }
INLINE Reals floored(Reals x) { return _mm512_roundscale_pd(x, _MM_FROUND_FLOOR); }
INLINE Reals lesser(Reals a, Reals b) { return _mm512_min_pd(a, b); }
INLINE Reals greater(Reals a, Reals b) { return _mm512_max_pd(a, b); }

INLINE Reals load_totals(const int64_t *from) {
    return _mm512_cvtepi64_pd(_mm512_loadu_si512(from));
}

/* The conversion rounds in the current direction, which is downwards. */
INLINE void store_floors(int32_t *to, Reals x) { store(to, _mm512_cvtpd_epi32(x)); }

INLINE __m256i add_pairs(__m256i sum, __m256i a, __m256i b) {
    return _mm256_dpwssd_epi32(sum, a, b);
}

/* Adds to each word of `sum` the products of the bytes, or else the halfwords, in that word of `w`
 * and `x`. Given the intrinsics, GCC would copy the sums from register to register. */
INLINE __m512i add_products(__m512i sum, __m512i w, __m512i x, int bytes) {
    if (bytes) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    else __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    return sum;
}

INLINE __m512i spread_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return _mm512_set1_epi32(word);
}

INLINE void multiply_rows(Tile t, int bytes, TileSums sums, int rows) {
    __m512i own[TILE_ROWS][TILE_PANELS];
    const char *panels[TILE_PANELS];
    UNROLLED for (int p = 0; p < TILE_PANELS; p++) {
        panels[p] = panel_of(&t, p);
        UNROLLED for (int i = 0; i < rows; i++) own[i][p] = _mm512_setzero_si512();
    }
    /* A tile has as many panels as UNROLL has words, so it prefetches once for each word. */
    for (size_t word = 0; word < (size_t)t.words; word++, t.ahead += t.ahead_step) {
        __builtin_prefetch(t.ahead, 0, 2);
        __m512i w[TILE_PANELS];
        UNROLLED for (int p = 0; p < TILE_PANELS; p++)
            w[p] = _mm512_loadu_si512(panels[p] + word * PANEL_WORD_BYTES);
        UNROLLED for (int i = 0; i < rows; i++) {
            const __m512i x = spread_word(t.x + i * t.x_stride + word * WORD_BYTES);
            UNROLLED for (int p = 0; p < TILE_PANELS; p++)
                own[i][p] = add_products(own[i][p], w[p], x, bytes);
        }
    }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int p = 0; p < TILE_PANELS; p++)
            _mm512_storeu_si512(sums[i] + p * LANES, own[i][p]);
}

static void multiply_halfwords(const Tile *tile, TileSums sums) {
    WITH_ROWS(tile->rows, multiply_rows, *tile, 0, sums)
}

INLINE int middle_weight(const Linear *l) { return (void)l, 0; }

static void multiply_bytes(const Tile *tile, int byte_run, TileSums sums) {
    (void)byte_run;
    WITH_ROWS(tile->rows, multiply_rows, *tile, 1, sums)
}

/* A shuffle brings a term's weight to the low half of each word, and clears the rest. */
INLINE void multiply_terms(const Tile *tile, int bytes, Terms terms, int count, int32_t *sums) {
    const __m512i word_starts = _mm512_set4_epi32(0x0c0c, 0x0808, 0x0404, 0);
    const __m512i first = word_starts | _mm512_set1_epi32(bytes ? 0x80808000 : 0x80800100);
    __m512i own[TILE_PANELS];
    const char *panels[TILE_PANELS];
    UNROLLED for (int p = 0; p < TILE_PANELS; p++)
        panels[p] = panel_of(tile, p), own[p] = _mm512_loadu_si512(sums + p * LANES);
    for (int n = 0; n < count; n++) {
        __builtin_prefetch(tile->ahead + n * tile->ahead_step, 0, 2);
        const __m512i place = _mm512_set1_epi8((char)terms.offsets[n]) & _mm512_set1_epi8(3);
        const __m512i choice = first | place, value = _mm512_set1_epi16(terms.values[n]);
        const size_t word = terms.offsets[n] / WORD_BYTES * WORD_BYTES;
        UNROLLED for (int p = 0; p < TILE_PANELS; p++) {
            const __m512i w = _mm512_shuffle_epi8(_mm512_loadu_si512(panels[p] + word), choice);
            own[p] = add_products(own[p], w, value, 0);
        }
    }
    UNROLLED for (int p = 0; p < TILE_PANELS; p++) _mm512_storeu_si512(sums + p * LANES, own[p]);
}

INLINE __m512i lane_numbers(void) {
    return _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

static int list_above(const int32_t *s, int length, int32_t bar, int32_t *list) {
    int count = 0;
    for (int j = 0; j < length; j += LANES) {
        const __m512i places = _mm512_add_epi32(lane_numbers(), _mm512_set1_epi32(j));
        const __mmask16 above = _mm512_mask_cmpgt_epi32_mask(
            _mm512_cmplt_epi32_mask(places, _mm512_set1_epi32(length)), _mm512_loadu_si512(s + j),
            _mm512_set1_epi32(bar));
        _mm512_storeu_si512(list + count, _mm512_maskz_compress_epi32(above, places));
        count += __builtin_popcount(above);
    }
    return count;
}

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const Kernels *avx512_kernels(void) {
    const int usable = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                       __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return usable ? &KERNELS : NULL;
}
#endif
