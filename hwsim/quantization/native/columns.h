/* LANES rows of a matrix, column by column, so that each lane of a vector takes a row. */
#pragma once
#include "clones.h"

/* The sums of DEPTH columns of LANES rows fill the registers of AVX and of NEON. */
enum { LANES = 16, DEPTH = 6 };
#ifdef __x86_64__
typedef float Vector __attribute__((vector_size(32)));
#else
typedef float Vector __attribute__((vector_size(16)));
#endif
enum { VECTORS = LANES * sizeof(float) / sizeof(Vector) };
typedef union {
    Vector vectors[VECTORS];
    float lanes[LANES];
} Column;

/* For each of DEPTH rows of weights, the weighted sum of the columns from `first` to `end`. */
INLINE void weigh_columns(const float *weights[DEPTH], const Column *columns, size_t first,
                          size_t end, Column sums[DEPTH]) {
    Vector totals[DEPTH][VECTORS] = {0};
    for (size_t i = first; i < end; i++) {
#pragma GCC unroll 8
        for (int d = 0; d < DEPTH; d++) {
#pragma GCC unroll 8
            for (int v = 0; v < VECTORS; v++) totals[d][v] += weights[d][i] * columns[i].vectors[v];
        }
    }
    for (int d = 0; d < DEPTH; d++)
        for (int v = 0; v < VECTORS; v++) sums[d].vectors[v] = totals[d][v];
}

INLINE void add_weighted(Column *sum, float weight, const Column *column) {
    for (int v = 0; v < VECTORS; v++) sum->vectors[v] += weight * column->vectors[v];
}
