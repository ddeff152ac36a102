/* The errors of the steps and bounds that are tried for a quantizer. */
#include <math.h>

#include "clones.h"

CLONED void range_errors(const float *values, const float *mass, size_t count, const float *lower,
                         const float *upper, const float *steps, size_t trials, float *errors) {
    for (size_t t = 0; t < trials; t++) {
        const float low = lower[t], high = upper[t], rounding = steps[t] * steps[t] / 12;
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (size_t i = 0; i < count; i++) {
            const float clipped = values[i] - clamp(values[i], low, high);
            const float square = values[i] * values[i];
            sum += (clipped * clipped + (square < rounding ? square : rounding)) * mass[i];
        }
        errors[t] = sum;
    }
}

CLONED void least_error_steps(const float *values, size_t runs, size_t length, const float *costs,
                              size_t cost_runs, const float *steps, size_t trials, float lowest,
                              float highest, float *best) {
    typedef float Lanes[8];
    enum { LANES = sizeof(Lanes) / sizeof(float) };
    for (size_t run = 0; run < runs; run++, values += length) {
        const float *cost = costs + run % cost_runs * length;
        float least = INFINITY;
        best[run] = steps[run];
        /* Each lane takes a trial, so that a short run needs no sum across lanes. */
        for (size_t first = 0; first < trials; first += LANES) {
            Lanes tried, inverses, sums = {0};
            for (size_t t = 0; t < LANES; t++)
                tried[t] = steps[lesser(first + t, trials - 1) * runs + run];
#pragma omp simd
            for (size_t t = 0; t < LANES; t++) inverses[t] = 1 / clamp(tried[t], 1e-30f, INFINITY);
            for (size_t i = 0; i < length; i++) {
#pragma omp simd
                for (size_t t = 0; t < LANES; t++) {
                    const float scaled = values[i] * inverses[t];
                    const float miss = clamp(rintf(scaled), lowest, highest) - scaled;
                    sums[t] += miss * miss * cost[i];
                }
            }
            for (size_t t = 0; t < LANES; t++) {
                const float error = sums[t] * tried[t] * tried[t];
                best[run] = error < least ? tried[t] : best[run];
                least = error < least ? error : least;
            }
        }
    }
}
