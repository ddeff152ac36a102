/* The kernels in plain C, for any processor. */
#include <math.h>

typedef double Reals;
enum { TILE_PANELS = 1 };

#include "byte_words.h"
#include "plain.h"

INLINE Reals spread(double x) { return x; }
INLINE Reals load_reals(const double *from) { return *from; }
INLINE Reals load_words(const int32_t *from) { return *from; }
INLINE Reals load_totals(const int64_t *from) { return (double)*from; }
INLINE void store_floors(int32_t *to, Reals x) { *to = (int32_t)floor(x); }
INLINE Reals fused(Reals a, Reals b, Reals c) { return fma(a, b, c); }
INLINE Reals floored(Reals x) { return floor(x); }
INLINE Reals lesser(Reals a, Reals b) { return a < b ? a : b; }
INLINE Reals greater(Reals a, Reals b) { return a > b ? a : b; }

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

INLINE int middle_weight(const Linear *l) { return (void)l, 0; }

static void multiply_bytes(const Tile *tile, int byte_run, TileSums sums) {
    (void)byte_run;
    for (int i = 0; i < tile->rows; i++) {
        const int8_t *x = (const int8_t *)(tile->x + i * tile->x_stride);
        const uint8_t *w = (const uint8_t *)tile->w;
        int32_t row[LANES] = {0};
        for (int word = 0; word < tile->words; word++, x += 4, w += 4 * LANES)
            for (int j = 0; j < LANES; j++)
                for (int k = 0; k < 4; k++) row[j] += x[k] * w[4 * j + k];
        memcpy(sums[i], row, sizeof row);
    }
}

INLINE void multiply_terms(const Tile *tile, int bytes, Terms terms, int count, int32_t *sums) {
    for (int n = 0; n < count; n++) {
        const char *first = tile->w + terms.offsets[n];
        for (int j = 0; j < LANES; j++)
            sums[j] += terms.values[n] *
                       (bytes ? ((const uint8_t *)first)[4 * j] : ((const int16_t *)first)[2 * j]);
    }
}

const Kernels *portable_kernels(void) { return &KERNELS; }
