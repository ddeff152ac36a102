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

static int list_above(const int32_t *s, int keys, int32_t bar, int32_t *list) {
    int count = 0;
    for (int j = 0; j < keys; j++) {
        list[count] = j;
        count += s[j] > bar;
    }
    return count;
}

static void narrow_score_sums(Cached k, const int32_t *q, size_t key_stride, void *scratch,
                              int64_t *sums) {
    (void)scratch;
    score_sums(k, q, key_stride, sums);
}

static void narrow_context_sums(Cached v, const int32_t *p, size_t key_stride, void *scratch,
                                int64_t *sums) {
    (void)scratch;
    context_sums(v, p, key_stride, sums);
}
