/* GPTQ's pass over the columns. Rows are independent, so each lane of a vector takes one. */
#include <math.h>
#include <stdlib.h>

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

void permute(const float *square, const int64_t *order, size_t size, float *permuted) {
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j < size; j++) *permuted++ = square[order[i] * size + order[j]];
}

/* For the DEPTH columns before `end`, the weighted errors of all the columns from `end` on. */
INLINE void sum_later_errors(const float *root, size_t columns, size_t end, const Column *errors,
                             Column sums[DEPTH]) {
    const float *weights[DEPTH];
    Vector totals[DEPTH][VECTORS] = {0};
    for (size_t d = 0; d < DEPTH; d++) weights[d] = root + (end - lesser(d + 1, end)) * columns;
    for (size_t i = end; i < columns; i++) {
#pragma GCC unroll 8
        for (int d = 0; d < DEPTH; d++) {
#pragma GCC unroll 8
            for (int v = 0; v < VECTORS; v++) totals[d][v] += weights[d][i] * errors[i].vectors[v];
        }
    }
    for (int d = 0; d < DEPTH; d++)
        for (int v = 0; v < VECTORS; v++) sums[d].vectors[v] = totals[d][v];
}

/* Returns 0 if there is no memory. */
CLONED int round_with_feedback(const float *matrix, const Grid *grid, const int64_t *order,
                               const float *root, int16_t *codes) {
    const size_t columns = grid->columns, blocks = (columns + grid->block - 1) / grid->block;
    const float lowest = grid->lowest, highest = grid->highest;
    /* `errors` is in the order of rounding. `tile` holds the weights, and then their codes. */
    Column *errors = aligned_alloc(sizeof(Column), (2 * columns + blocks) * sizeof(Column));
    if (!errors) return 0;
    Column *tile = errors + columns, *steps = tile + columns;

    for (size_t first = 0; first < grid->rows; first += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            const size_t row = lesser(first + lane, grid->rows - 1);
            for (size_t c = 0; c < columns; c++) tile[c].lanes[lane] = matrix[row * columns + c];
            for (size_t b = 0; b < blocks; b++)
                steps[b].lanes[lane] = grid->steps[row] * grid->factors[row * blocks + b];
        }
        for (size_t end = columns; end; end -= lesser(DEPTH, end)) {
            Column sums[DEPTH];
            sum_later_errors(root, columns, end, errors, sums);
            for (size_t d = 0; d < lesser(DEPTH, end); d++) {
                const size_t j = end - 1 - d, c = order[j];
                const float *weights = root + j * columns, *step = steps[c / grid->block].lanes;
                const float share = 1 / weights[j], input_step = grid->input_steps[c];
                for (size_t i = end - 1; i > j; i--)
                    for (int v = 0; v < VECTORS; v++)
                        sums[d].vectors[v] += weights[i] * errors[i].vectors[v];
#pragma omp simd
                for (int lane = 0; lane < LANES; lane++) {
                    const float weight = tile[c].lanes[lane];
                    const float wanted = weight + sums[d].lanes[lane] * share;
                    const float nearest = rintf(wanted * (input_step / step[lane]));
                    const float code = clamp(nearest, lowest, highest);
                    errors[j].lanes[lane] = weight - code * (step[lane] / input_step);
                    tile[c].lanes[lane] = code;
                }
            }
        }
        for (size_t lane = 0; lane < lesser(LANES, grid->rows - first); lane++)
            for (size_t c = 0; c < columns; c++)
                codes[(first + lane) * columns + c] = (int16_t)tile[c].lanes[lane];
    }
    free(errors);
    return 1;
}
