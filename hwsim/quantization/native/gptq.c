/* GPTQ's pass over the columns of a matrix, whose rows are independent. */
#include <math.h>
#include <stdlib.h>

#include "columns.h"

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
            const float *feedback[DEPTH];
            for (size_t d = 0; d < DEPTH; d++)
                feedback[d] = root + (end - lesser(d + 1, end)) * columns;
            weigh_columns(feedback, errors, end, columns, sums);
            for (size_t d = 0; d < lesser(DEPTH, end); d++) {
                const size_t j = end - 1 - d, c = order[j];
                const float *weights = feedback[d], *step = steps[c / grid->block].lanes;
                const float share = 1 / weights[j], input_step = grid->input_steps[c];
                for (size_t i = end - 1; i > j; i--) add_weighted(sums + d, weights[i], errors + i);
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
