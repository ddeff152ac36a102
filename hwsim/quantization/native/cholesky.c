/* Cholesky's factor L, a few rows at a time, each from the rows above it. */
#include <math.h>
#include <stdlib.h>

#include "columns.h"

INLINE void finish_column(Column *column, const Column *sum, float pivot) {
    for (int v = 0; v < VECTORS; v++)
        column->vectors[v] = (column->vectors[v] - sum->vectors[v]) / pivot;
}

/* The tile's columns before `first`, whose own rows of L are known. */
INLINE void solve_columns(const float *root, size_t size, size_t first, Column *tile) {
    for (size_t start = 0; start < first; start += DEPTH) {
        Column sums[DEPTH];
        const float *rows[DEPTH];
        for (size_t d = 0; d < DEPTH; d++) rows[d] = root + lesser(start + d, first - 1) * size;
        weigh_columns(rows, tile, 0, start, sums);
        for (size_t d = 0, j = start; j < lesser(start + DEPTH, first); d++, j++) {
            for (size_t i = start; i < j; i++) add_weighted(sums + d, rows[d][i], tile + i);
            finish_column(tile + j, sums + d, rows[d][j]);
        }
    }
}

/* The columns that cross the diagonal, whose rows of L are the tile's own. */
INLINE void solve_diagonal(size_t first, size_t end, Column *tile) {
    for (size_t j = first, lane = 0; j < end; j++, lane++) {
        Column sum = {0};
        for (size_t i = 0; i < j; i++) add_weighted(&sum, tile[i].lanes[lane], tile + i);
        finish_column(tile + j, &sum, sqrtf(tile[j].lanes[lane] - sum.lanes[lane]));
    }
}

/* Returns 0 if there is no memory. */
CLONED int cholesky(const float *square, const float *added, const int64_t *order, size_t size,
                    float *root) {
    Column *tile = aligned_alloc(sizeof(Column), size * sizeof(Column));
    if (!tile) return 0;
    for (size_t first = 0; first < size; first += LANES) {
        const size_t end = lesser(first + LANES, size);
        for (size_t lane = 0; lane < LANES; lane++) {
            const size_t row = lesser(first + lane, size - 1);
            const float *values = square + order[row] * size;
            for (size_t j = 0; j < end; j++) tile[j].lanes[lane] = values[order[j]];
            tile[row].lanes[lane] += added[order[row]];
        }
        solve_columns(root, size, first, tile);
        solve_diagonal(first, end, tile);
        for (size_t j = 0; j < end; j++)
            for (size_t row = j > first ? j : first; row < end; row++)
                root[j * size + row] = tile[j].lanes[row - first];
        for (size_t row = first; row < end; row++)
            for (size_t j = 0; j < row; j++) root[row * size + j] = tile[j].lanes[row - first];
    }
    free(tile);
    return 1;
}
