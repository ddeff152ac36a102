/* The quantizer's loops over matrices, whose rows lie end to end. loops.py describes each. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* The codes of a matrix: weight * input_steps[column] / steps[row] / the factor of its block. */
typedef struct {
    size_t rows, columns, block;
    const float *input_steps, *steps, *factors;
    float lowest, highest;
} Grid;

void add_moments(const float *x, size_t rows, size_t columns, const float *origin, float *lowest,
                 float *highest, float *totals, float *squares);
int sparse_covariance(const float **parts, const size_t *lengths, size_t count, size_t columns,
                      float *covariance);
void add_to_histogram(const float *x, size_t rows, size_t columns, const float *row_costs,
                      const float *column_costs, float width, int32_t bins_a_side, double *mass);

void range_errors(const float *values, const float *mass, size_t count, const float *lower,
                  const float *upper, const float *steps, size_t trials, float *errors);
void least_error_steps(const float *values, size_t runs, size_t length, const float *costs,
                       size_t cost_runs, const float *steps, size_t trials, float lowest,
                       float highest, float *best);

int cholesky(const float *square, const float *added, const int64_t *order, size_t size,
             float *root);
int round_with_feedback(const float *matrix, const Grid *grid, const int64_t *order,
                        const float *root, int16_t *codes);
