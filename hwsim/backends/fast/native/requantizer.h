/* Brings a row of wide values into an output format, in doubles where that is exact.
 *
 * The kernels run with doubles rounding downwards. A fused multiply-add then gives the largest
 * double that does not exceed the true result, and the two have the same floor. So a value that
 * fits a double is rounded exactly, however many bits its product with the multiplier has.
 */
#pragma once
#include "arithmetic.h"

/* Each instruction set supplies `Reals`, a vector of doubles, and these. */
enum { REAL_LANES = sizeof(Reals) / sizeof(double) };
INLINE Reals spread(double x);
INLINE Reals load_reals(const double *from);
INLINE Reals load_words(const int32_t *from);
INLINE Reals load_totals(const int64_t *from); /* Each is of a magnitude under 2^51. */
INLINE void store_floors(int32_t *to, Reals x);
INLINE Reals fused(Reals a, Reals b, Reals c);
INLINE Reals floored(Reals x);
INLINE Reals lesser(Reals a, Reals b);
INLINE Reals greater(Reals a, Reals b);

/* Passed by value, so that the compiler knows that no store changes it. */
typedef struct {
    Reals lowest, highest;
    Requantizer q;
    size_t column; /* That of the first value. */
    Rounding rounding;
} Output;

INLINE Output output_of(const Requantizer *q, Rounding rounding) {
    return (Output){spread(q->lowest), spread(q->highest), *q, 0, rounding};
}

INLINE Output from_column(Output out, size_t column) {
    out.column = column;
    return out;
}

INLINE double over_power_of_two(int64_t x, int shift) {
    const union { uint64_t bits; double value; } power = {(uint64_t)(1023 - shift) << 52};
    return shift ? (double)x * power.value : (double)x;
}

/* A number whose floor is `value * slope`, rounded. */
INLINE Reals round_product(Reals value, Reals slope, Rounding mode) {
    const Reals zero = spread(0), half = spread(0.5);
    const Reals nudge = mode == FLOOR || mode == TOWARD_ZERO ? zero : half;
    if (mode == HALF_UP || mode == FLOOR) return fused(value, slope, nudge);
    const Reals direct = floored(fused(value, slope, nudge));
    const Reals mirrored = -floored(fused(-value, slope, nudge));
    if (mode == HALF_EVEN) return greater(mirrored, floored(direct * half) * spread(2));
    return greater(direct, zero) + lesser(mirrored, zero);
}

INLINE void narrow_reals(Output out, Reals value, Reals slope, int32_t *y) {
    const Reals rounded = round_product(value, slope, out.rounding);
    store_floors(y, lesser(greater(rounded, out.lowest), out.highest));
}

INLINE int32_t narrow(Output out, int64_t value, int64_t shift) {
    const int64_t rounded = round_shift(value, min(shift, MAX_SHIFT), out.rounding);
    return (int32_t)clamp(rounded, out.q.lowest, out.q.highest);
}

/* A row of values: 32-bit words, or else 64-bit totals. */
typedef struct {
    const void *data;
    int are_words;
} Values;

INLINE Values words(const int32_t *data) { return (Values){data, 1}; }
INLINE Values totals(const int64_t *data) { return (Values){data, 0}; }

INLINE int64_t value_at(Values x, size_t j) {
    return x.are_words ? ((const int32_t *)x.data)[j] : ((const int64_t *)x.data)[j];
}

INLINE Reals reals_at(Values x, size_t j) {
    if (x.are_words) return load_words((const int32_t *)x.data + j);
    return load_totals((const int64_t *)x.data + j);
}

/* `requantize` of docs/numerics.md. Where `scale.e` is not 0, there is no bias. */
INLINE void requantize(Output out, Values x, size_t length, RowScale scale, int32_t *y) {
    const Requantizer q = out.q;
    const Reals factor = spread(over_power_of_two(scale.r, scale.e));
    size_t j = 0, c = out.column;
    if (q.slope)
        for (; j + REAL_LANES <= length; j += REAL_LANES, c += REAL_LANES) {
            const Reals value = fused(reals_at(x, j), factor, load_reals(q.real_bias + c));
            narrow_reals(out, value, load_reals(q.slope + c), y + j);
        }
    for (; j < length; j++, c++) {
        const int64_t value = value_at(x, j) * scale.r + q.bias[c];
        y[j] = narrow(out, value * q.multiplier[c], q.shift[c] + scale.e);
    }
}

/* multiplier / 2^shift. */
typedef struct {
    int64_t multiplier, shift;
    double slope;
} Factor;

INLINE Factor factor_of(int64_t multiplier, int64_t shift) {
    return (Factor){multiplier, shift, over_power_of_two(multiplier, (int)min(shift, MAX_SHIFT))};
}

INLINE Factor factor_at(Output out, size_t index) {
    return factor_of(out.q.multiplier[index], out.q.shift[index]);
}

/* Like `requantize`, but with no bias, and one factor for the whole row. */
INLINE void scale_row(Output out, Values x, size_t length, Factor f, int32_t *y) {
    size_t j = 0;
    for (; j + REAL_LANES <= length; j += REAL_LANES)
        narrow_reals(out, reals_at(x, j), spread(f.slope), y + j);
    for (; j < length; j++) y[j] = narrow(out, value_at(x, j) * f.multiplier, f.shift);
}
