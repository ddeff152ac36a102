/* The kernels in plain C, for any processor. */
#include <math.h>

#include "interpreter.h"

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

static void multiply_bytes(const Tile *tile, int byte_run, TileSums sums) {
    (void)byte_run; /* The sums have 32 bits throughout. */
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

INLINE void add_terms(const char *w, int bytes, const Term *term, const Term *end, int32_t *sums) {
    for (const int in_word = bytes ? 4 : 2; term < end; term++) {
        const int first = term->input / in_word * in_word * LANES + term->input % in_word;
        for (int j = 0, n = first; j < LANES; j++, n += in_word)
            sums[j] += term->value * (bytes ? ((const uint8_t *)w)[n] : ((const int16_t *)w)[n]);
    }
}

INLINE void scale_sums(const Op *op, size_t column, int rows, const int64_t *starts, TileSums sums,
                       int32_t *y) {
    const double *slope = op->linear.slope + column, *intercept = op->linear.intercept + column;
    for (int i = 0; i < rows; i++, y += padded(op->channels))
        for (int j = 0; j < LANES; j++) {
            const double value = (double)(starts[i] + sums[i][j]) * slope[j] + intercept[j];
            y[j] = (int32_t)clamp(llrint(value), op->lowest, op->highest);
        }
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
