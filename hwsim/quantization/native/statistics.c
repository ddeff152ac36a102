/* Sums over the rows of a tensor. */
#include "clones.h"

CLONED void add_moments(const float *x, size_t rows, size_t columns, const float *origin,
                        float *lowest, float *highest, float *totals, float *squares) {
    for (size_t row = 0; row < rows; row++, x += columns) {
#pragma omp simd
        for (size_t c = 0; c < columns; c++) {
            const float value = x[c], centred = value - origin[c];
            const float low = lowest[c], high = highest[c];
            lowest[c] = value < low ? value : low;
            highest[c] = value > high ? value : high;
            totals[c] += centred;
            squares[c] += centred * centred;
        }
    }
}

CLONED void add_to_histogram(const float *x, size_t rows, size_t columns, const float *row_costs,
                             const float *column_costs, float width, int32_t bins_a_side,
                             double *mass) {
    enum { RUN = 64 };
    const float middle = bins_a_side + 0.5f, last = 2 * bins_a_side;
    for (size_t row = 0; row < rows; row++, x += columns)
        for (size_t first = 0; first < columns; first += RUN) {
            const size_t length = lesser(RUN, columns - first);
            int32_t bins[RUN];
            double costs[RUN];
#pragma omp simd
            for (size_t c = 0; c < length; c++) {
                bins[c] = (int32_t)clamp(x[first + c] / width + middle, 0, last);
                costs[c] = row_costs[row] * column_costs[first + c];
            }
            for (size_t c = 0; c < length; c++) mass[bins[c]] += costs[c];
        }
}
