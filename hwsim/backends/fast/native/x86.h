/* What AVX2 and AVX-512 share. These work on LANES halfwords or fewer, which fit 256 bits. */
#pragma once
#include "interpreter.h"

/* Each supplies this: `sum`, plus the products of the two halfwords in each word of `a` and `b`. */
INLINE __m256i add_pairs(__m256i sum, __m256i a, __m256i b);

INLINE __m256i load(const void *from) { return _mm256_loadu_si256(from); }
INLINE void store(void *to, __m256i vector) { _mm256_storeu_si256(to, vector); }

INLINE __m256i broadcast_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return _mm256_set1_epi32(word);
}

static void transform_eights(const int32_t *x, size_t channels, int32_t *restrict w) {
#define BUTTERFLY(v, partners, seconds) \
    _mm256_blend_epi32(_mm256_add_epi32(v, partners), _mm256_sub_epi32(partners, v), seconds)
    for (size_t j = 0; j < channels; j += 8) {
        __m256i v = load(x + j);
        v = BUTTERFLY(v, _mm256_shuffle_epi32(v, _MM_SHUFFLE(2, 3, 0, 1)), 0xaa);
        v = BUTTERFLY(v, _mm256_shuffle_epi32(v, _MM_SHUFFLE(1, 0, 3, 2)), 0xcc);
        store(w + j, BUTTERFLY(v, _mm256_permute2x128_si256(v, v, 1), 0xf0));
    }
#undef BUTTERFLY
}

/* Attention takes the keys in groups. A short last group repeats its last key. */
enum { GROUP = 4 };

INLINE void find_group(Cached c, size_t first, const char *cells[GROUP]) {
    UNROLLED for (size_t n = 0; n < GROUP; n++) cells[n] = cell(c, min(first + n, c.count - 1));
}

/* Asks for one head of a group's cells. */
INLINE void prefetch_head(const char *cells[GROUP], size_t first, size_t width, int element_bytes) {
    for (size_t c = first; c < first + width; c += LINE_BYTES / element_bytes)
        UNROLLED for (int n = 0; n < GROUP; n++)
            __builtin_prefetch(cells[n] + c * element_bytes, 0, 2);
}

/* LANES cached elements, as halfwords. */
INLINE __m256i load_cached(const char *cell, size_t index, int element_bytes) {
    if (element_bytes == 2) return load(cell + 2 * index);
    return _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(cell + index)));
}

INLINE void store_wide(int64_t *to, __m128i sums) { store(to, _mm256_cvtepi32_epi64(sums)); }

INLINE void score_groups(Cached k, Cached next, const int16_t *q, size_t key_stride,
                         int64_t *sums, int element_bytes) {
    const size_t width = padded(k.width);
    for (size_t key = 0; key < k.count; key += GROUP) {
        const char *now[GROUP], *soon[GROUP];
        find_group(k, key, now);
        find_group(next, key, soon);
        for (size_t h = 0; h < k.readers; h++) {
            const size_t head = cached_head(k, h) * width;
            prefetch_head(soon, head, width, element_bytes);
            __m256i dots[GROUP] = {0};
            for (size_t c = 0; c < width; c += LANES)
                UNROLLED for (int n = 0; n < GROUP; n++) {
                    const __m256i keys = load_cached(now[n], head + c, element_bytes);
                    dots[n] = add_pairs(dots[n], load(q + h * width + c), keys);
                }
            const __m256i halves = _mm256_hadd_epi32(_mm256_hadd_epi32(dots[0], dots[1]),
                                                     _mm256_hadd_epi32(dots[2], dots[3]));
            const __m128i upper = _mm256_extracti128_si256(halves, 1);
            const __m128i whole = _mm_add_epi32(_mm256_castsi256_si128(halves), upper);
            store_wide(sums + h * key_stride + key, whole);
        }
    }
}

static void narrow_score_sums(Cached k, Cached next, const int32_t *q, size_t key_stride,
                              void *scratch, int64_t *sums) {
    int16_t *restrict halfwords = scratch;
    const size_t width = padded(k.width);
    memset(halfwords, 0, k.readers * width * sizeof *halfwords);
    for (size_t h = 0; h < k.readers; h++)
        for (size_t c = 0; c < k.width; c++) halfwords[h * width + c] = (int16_t)q[h * k.width + c];
    if (k.element_bytes == 1) score_groups(k, next, halfwords, key_stride, sums, 1);
    else score_groups(k, next, halfwords, key_stride, sums, 2);
}

/* Of every LANES totals, the first eight are channels 0-3 and 8-11, as interleaving leaves them. */
INLINE void context_groups(Cached v, Cached next, const int32_t *p, size_t key_stride,
                           int32_t *totals, int element_bytes) {
    const size_t width = padded(v.width);
    for (size_t key = 0; key < v.count; key += GROUP) {
        const char *now[GROUP], *soon[GROUP];
        find_group(v, key, now);
        find_group(next, key, soon);
        const __m128i remaining = _mm_set1_epi32((int)(v.count - key));
        const __m128i present = _mm_cmpgt_epi32(remaining, _mm_setr_epi32(0, 1, 2, 3));
        for (size_t h = 0; h < v.readers; h++) {
            __m128i weights = _mm_loadu_si128((const void *)(p + h * key_stride + key));
            weights = _mm_packs_epi32(_mm_and_si128(weights, present), weights);
            const __m256i pairs[2] = {_mm256_broadcastd_epi32(weights),
                                      _mm256_broadcastd_epi32(_mm_srli_epi64(weights, 32))};
            size_t from = cached_head(v, h) * width;
            prefetch_head(soon, from, width, element_bytes);
            for (size_t c = h * width; c < (h + 1) * width; c += LANES, from += LANES) {
                __m256i low = load(totals + c), high = load(totals + c + 8);
                UNROLLED for (int n = 0; n < GROUP; n += 2) {
                    const __m256i a = load_cached(now[n], from, element_bytes);
                    const __m256i b = load_cached(now[n + 1], from, element_bytes);
                    low = add_pairs(low, pairs[n / 2], _mm256_unpacklo_epi16(a, b));
                    high = add_pairs(high, pairs[n / 2], _mm256_unpackhi_epi16(a, b));
                }
                store(totals + c, low);
                store(totals + c + 8, high);
            }
        }
    }
}

static void narrow_context_sums(Cached v, Cached next, const int32_t *p, size_t key_stride,
                                void *scratch, int64_t *sums) {
    int32_t *totals = scratch;
    const size_t length = v.readers * padded(v.width);
    memset(totals, 0, length * sizeof *totals);
    if (v.element_bytes == 1) context_groups(v, next, p, key_stride, totals, 1);
    else context_groups(v, next, p, key_stride, totals, 2);
    for (size_t c = 0; c < length; c += LANES) {
        const __m256i low = load(totals + c), high = load(totals + c + 8);
        store_wide(sums + c, _mm256_castsi256_si128(low));
        store_wide(sums + c + 4, _mm256_castsi256_si128(high));
        store_wide(sums + c + 8, _mm256_extracti128_si256(low, 1));
        store_wide(sums + c + 12, _mm256_extracti128_si256(high, 1));
    }
}
