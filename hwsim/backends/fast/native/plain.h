/* The lesser kernels in plain C, for the instruction sets that have no others. */
#pragma once
#include "interpreter.h"

static void transform_eights(const int32_t *x, size_t channels, int32_t *restrict w) {
    for (size_t first = 0; first < channels; first += 8)
        for (int m = 0; m < 8; m++) {
            w[first + m] = 0;
            for (int n = 0; n < 8; n++)
                w[first + m] += __builtin_parity(m & n) ? -x[first + n] : x[first + n];
        }
}

static int list_above(const int32_t *s, int length, int32_t bar, int32_t *list) {
    int count = 0;
    for (int j = 0; j < length; j++) {
        list[count] = j;
        count += s[j] > bar;
    }
    return count;
}

/* The compiler can vectorize these loops, once it knows the size of an element. */
INLINE int32_t dot_product(const int16_t *q, const char *head, size_t width, int element_bytes) {
    int32_t sum = 0;
    for (size_t c = 0; c < width; c++) sum += q[c] * (int16_t)element(head, c, element_bytes);
    return sum;
}

INLINE void add_multiple(int32_t *restrict sums, int16_t p, const char *head, size_t width,
                         int element_bytes) {
    for (size_t c = 0; c < width; c++) sums[c] += p * (int16_t)element(head, c, element_bytes);
}

static void narrow_score_sums(Cached k, Cached next, const int32_t *q, size_t key_stride,
                              void *scratch, int64_t *sums) {
    (void)next;
    int16_t *halfwords = scratch;
    for (size_t c = 0; c < k.readers * k.width; c++) halfwords[c] = (int16_t)q[c];
    for (size_t key = 0; key < k.count; key++)
        for (size_t h = 0; h < k.readers; h++) {
            const int16_t *query = halfwords + h * k.width;
            const char *head = head_in_cell(k, key, cached_head(k, h));
            int64_t *sum = sums + h * key_stride + key;
            if (k.element_bytes == 1) *sum = dot_product(query, head, k.width, 1);
            else *sum = dot_product(query, head, k.width, 2);
        }
}

static void narrow_context_sums(Cached v, Cached next, const int32_t *p, size_t key_stride,
                                void *scratch, int64_t *sums) {
    (void)next;
    int32_t *totals = scratch;
    const size_t width = padded(v.width);
    memset(totals, 0, v.readers * width * sizeof *totals);
    for (size_t key = 0; key < v.count; key++)
        for (size_t h = 0; h < v.readers; h++) {
            const int16_t weight = (int16_t)p[h * key_stride + key];
            const char *head = head_in_cell(v, key, cached_head(v, h));
            if (v.element_bytes == 1) add_multiple(totals + h * width, weight, head, width, 1);
            else add_multiple(totals + h * width, weight, head, width, 2);
        }
    for (size_t c = 0; c < v.readers * width; c++) sums[c] = totals[c];
}
