/* The kernels in plain C, for any processor. */
#include <math.h>

typedef double Reals;

#include "interpreter.h"

INLINE Reals spread(double x) { return x; }
INLINE Reals load_reals(const double *from) { return *from; }
INLINE Reals load_words(const int32_t *from) { return *from; }
INLINE Reals load_totals(const int64_t *from) { return (double)*from; }
INLINE void store_floors(int32_t *to, Reals x) { *to = (int32_t)floor(x); }
INLINE Reals fused(Reals a, Reals b, Reals c) { return fma(a, b, c); }
INLINE Reals floored(Reals x) { return floor(x); }
INLINE Reals lesser(Reals a, Reals b) { return a < b ? a : b; }
INLINE Reals greater(Reals a, Reals b) { return a > b ? a : b; }

static void transform_eights(const int32_t *x, size_t channels, int32_t *restrict w) {
    for (size_t first = 0; first < channels; first += 8)
        for (int m = 0; m < 8; m++) {
            w[first + m] = 0;
            for (int n = 0; n < 8; n++)
                w[first + m] += __builtin_parity(m & n) ? -x[first + n] : x[first + n];
        }
}

static void multiply_halfwords(const Tile *tile, TileSums sums) {
    for (int i = 0; i < tile->rows; i++) {
        const int16_t *x = (const int16_t *)(tile->x + i * tile->x_stride);
        const int16_t *w = (const int16_t *)tile->w;
        int32_t row[LANES] = {0};
        for (int word = 0; word < tile->words; word++, x += 2, w += 2 * LANES)
            for (int j = 0; j < LANES; j++) row[j] += x[0] * w[2 * j] + x[1] * w[2 * j + 1];
        memcpy(sums[i], row, sizeof row);
    }
}

INLINE Lanes narrow_to_bytes(const int32_t *x, int length, int pair_limit, int8_t *bytes) {
    Lanes lanes = {0};
    for (int k = 0; k < length; k++) {
        bytes[k] = (int8_t)x[k];
        lanes.sums[lane_of(k)] += x[k];
        lanes.squares[lane_of(k)] += x[k] * x[k];
        lanes.unsafe |= bytes[k] != x[k] || magnitude(x[k] + x[k ^ 1]) > pair_limit;
    }
    return lanes;
}

static void multiply_bytes(const Tile *tile, int byte_run, TileSums sums) {
    memset(sums, 0, sizeof(TileSums));
    for (int i = 0; i < tile->rows; i++) {
        const int8_t *x = (const int8_t *)(tile->x + i * tile->x_stride);
        const uint8_t *w = (const uint8_t *)tile->w;
        for (int first = 0; first < tile->words; first += byte_run) {
            uint16_t lanes[LANES][2];
            for (int j = 0; j < LANES; j++) memcpy(lanes[j], x, WORD_BYTES);
            x += WORD_BYTES;
            for (int n = min_word(byte_run, tile->words - first); n; n--, x += 4, w += 4 * LANES)
                for (int j = 0; j < LANES; j++)
                    for (int k = 0; k < 4; k++) lanes[j][lane_of(k)] += x[k] * w[4 * j + k];
            for (int j = 0; j < LANES; j++)
                sums[i][j] += (int16_t)lanes[j][0] + (int16_t)lanes[j][1];
        }
    }
}

INLINE void multiply_terms(const char *w, int bytes, Terms terms, int count, int32_t sums[LANES]) {
    for (int n = 0; n < count; n++) {
        const char *first = w + terms.offsets[n];
        for (int j = 0; j < LANES; j++)
            sums[j] += terms.values[n] *
                       (bytes ? ((const uint8_t *)first)[4 * j] : ((const int16_t *)first)[2 * j]);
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

const Kernels *portable_kernels(void) { return &KERNELS; }
