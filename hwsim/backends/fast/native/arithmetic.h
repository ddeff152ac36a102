/* The scalar functions of docs/numerics.md, without branches so that loops over them vectorize. */
#pragma once
#include "kernels.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

/* Calls a function whose last argument is the rounding mode. The default mode gets a copy of its
 * own, from which the compiler removes the others. */
#define WITH_ROUNDING(mode, function, ...) \
    ((mode) == HALF_UP ? function(__VA_ARGS__, HALF_UP) : function(__VA_ARGS__, mode))

enum { WORD_BYTES = 4, PANEL_WORD_BYTES = LANES * WORD_BYTES };
enum { MAX_SHIFT = 63, MAX_WORD_SHIFT = 31 };

typedef struct {
    int32_t r, e;
} RowScale;

static const RowScale UNSCALED = {1, 0};

INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t clamp(int64_t x, int64_t low, int64_t high) { return min(max(x, low), high); }
INLINE int32_t min_word(int32_t a, int32_t b) { return a < b ? a : b; }
INLINE int32_t max_word(int32_t a, int32_t b) { return a > b ? a : b; }
INLINE int32_t magnitude(int32_t x) { return x < 0 ? -x : x; }
INLINE int64_t shift_left(int64_t x, int64_t s) { return (int64_t)((uint64_t)x << s); }
INLINE int bit_length(int64_t x) { return 64 - __builtin_clzll((uint64_t)x); }
INLINE size_t padded(size_t length) { return (length + LANES - 1) / LANES * LANES; }

/* For x and s that leave a bit to spare. As in hardware, `halves` keeps one guard bit below the
 * result, and `sticky` says whether any bit below that is set. */
#define DEFINE_ROUND_SHIFT(name, Int)                                                           \
    INLINE Int name(Int x, Int s, Rounding mode) {                                              \
        const Int up = mode == HALF_UP, even = mode == HALF_EVEN, away = mode == HALF_AWAY;     \
        const Int halves = 2 * x >> s, sticky = (Int)((u##Int)halves << s) != 2 * x;            \
        const Int half_goes_up =                                                                \
            up | (even & (sticky | halves >> 1)) | (away & (sticky | (x >= 0)));                \
        const Int goes_inward = (mode == TOWARD_ZERO) & (x < 0);                                \
        return (halves + half_goes_up + (goes_inward << sticky)) >> 1;                          \
    }
DEFINE_ROUND_SHIFT(round_shift, int64_t)
DEFINE_ROUND_SHIFT(round_shift_word, int32_t)

INLINE int64_t wrap(int64_t x, int bits) {
    const uint64_t half = (uint64_t)1 << (bits - 1);
    return (int64_t)((((uint64_t)x + half) & (2 * half - 1)) - half);
}

INLINE RowScale reciprocal(int64_t x, int bits) {
    if (x <= 0) return (RowScale){0, 0};
    const int e = bit_length(x) + bits - 1;
    return (RowScale){(int32_t)((shift_left(1, e) - 1) / x), e};
}

INLINE int64_t isqrt(int64_t x) {
    int64_t root = 0;
    for (int64_t bit = shift_left(1, bit_length(x) / 2); bit; bit >>= 1)
        root += (root + bit) * (root + bit) <= x ? bit : 0;
    return root;
}

INLINE int32_t largest_of(const int32_t *x, size_t length) {
    int32_t largest = INT32_MIN;
    for (size_t j = 0; j < length; j++) largest = max_word(largest, x[j]);
    return largest;
}

INLINE int32_t peak_of(const int32_t *x, size_t length) {
    int32_t peak = 0;
    for (size_t j = 0; j < length; j++) peak = max_word(peak, magnitude(x[j]));
    return peak;
}

INLINE int64_t sum_of(const int32_t *x, size_t length) {
    int64_t sum = 0;
    for (size_t j = 0; j < length; j++) sum += x[j];
    return sum;
}

/* Tables and caches are stored in the narrowest type that holds them. */
INLINE int32_t element(const void *array, size_t index, int element_bytes) {
    if (element_bytes == 1) return ((const int8_t *)array)[index];
    if (element_bytes == 2) return ((const int16_t *)array)[index];
    return ((const int32_t *)array)[index];
}

INLINE int32_t *row_of(const Batch *batch, int buffer, size_t row, size_t channels) {
    return (int32_t *)batch->buffers[buffer].data + row * padded(channels);
}
