/* The operations that turn one row into another. Each follows its section of docs/numerics.md. */
#pragma once
#include <string.h>

#include "requantizer.h"

/* Each instruction set supplies this: the Walsh-Hadamard transform of every eight channels. */
static void transform_eights(const int32_t *x, size_t channels, int32_t *restrict w);

INLINE void gather(const Op *op, Output out, const Row *row, int32_t *restrict y) {
    const Gather g = op->gather;
    const size_t entry = row->indices[g.index], channels = op->channels;
    for (size_t j = 0; j < channels; j++)
        y[j] = element(g.table, entry * channels + j, g.element_bytes) - g.zero;
    scale_row(out, words(y), channels, factor_at(out, entry), y);
}

INLINE Values rotary(const Op *op, const Row *row, const int32_t *x, int64_t *restrict w) {
    const size_t width = op->rotary.width, channels = op->channels;
    const int32_t *angles = op->rotary.table + row->indices[POSITIONS] * width;
    for (size_t head = 0; head < channels; head += width)
        for (size_t m = 0, c = head; m < width; m += 2, c += 2) {
            const int64_t cos = angles[m], sin = angles[m + 1];
            w[c] = x[c] * cos - x[c + 1] * sin;
            w[c + 1] = x[c] * sin + x[c + 1] * cos;
        }
    return totals(w);
}

INLINE Values add(const Op *op, const int32_t *a, const int32_t *b, int64_t *restrict w) {
    const Add s = op->add;
    for (size_t j = 0, channels = op->channels; j < channels; j++)
        w[j] = shift_left(a[j], s.left_shift) + shift_left(b[j], s.right_shift);
    return totals(w);
}

INLINE Values multiply(const int32_t *a, const int32_t *b, size_t channels, int64_t *restrict w) {
    for (size_t j = 0; j < channels; j++) w[j] = (int64_t)a[j] * b[j];
    return totals(w);
}

INLINE Values norm(const Op *op, const int32_t *x, int32_t *restrict c, int64_t *restrict w,
                   Rounding rounding) {
    const Norm n = op->norm;
    const int64_t channels = op->channels;
    int32_t mean = 0;
    if (n.centred) {
        const int64_t one_over_channels = (shift_left(1, 31) + channels) / (2 * channels);
        mean = (int32_t)round_shift(sum_of(x, channels) * one_over_channels, 30, rounding);
    }
    int64_t v = n.epsilon;
    for (int64_t j = 0; j < channels; j++) {
        c[j] = x[j] - mean;
        v += (int64_t)c[j] * c[j];
    }
    const int k = (bit_length(v) + 1) >> 1, up = 2 * (n.norm_bits - k);
    const int32_t r = reciprocal(isqrt(up > 0 ? v << up : v >> -up), n.norm_bits).r << 5;
    const Requantizer unsaturated = {.lowest = INT32_MIN, .highest = INT32_MAX};
    scale_row(output_of(&unsaturated, rounding), words(c), channels, factor_of(r, k), c);
    return multiply(c, n.gain, channels, w);
}

INLINE int32_t bump(Activation a, int32_t x, int narrow, Rounding rounding) {
    const int32_t shift = a.segment_shift, size = min_word(magnitude(x), a.reach);
    const int32_t i = min_word(size >> shift, a.segments - 1), f = size - (i << shift);
    const int32_t knot = a.table[i], slope = a.table[i + 1] - knot;
    const int32_t rise = narrow ? round_shift_word(slope * f, shift, rounding)
                                : (int32_t)round_shift((int64_t)slope * f, shift, rounding);
    return (knot + rise) & -(size < a.reach);
}

/* The usual case has a function of its own, in which the compiler can vectorize the look-ups. */
__attribute__((noinline)) static void activate_half_up(Activation a, const int32_t *restrict x,
                                                       size_t channels, int32_t *restrict w) {
    for (size_t j = 0; j < channels; j++) w[j] = max_word(x[j], 0) - bump(a, x[j], 1, HALF_UP);
}

INLINE Values activation(const Op *op, const int32_t *x, int32_t *restrict w, Rounding rounding) {
    const Activation a = op->activation;
    if (a.narrow && !a.odd && rounding == HALF_UP) {
        activate_half_up(a, x, op->channels, w);
        return words(w);
    }
    for (size_t j = 0, channels = op->channels; j < channels; j++) {
        const int32_t b = bump(a, x[j], 0, rounding);
        w[j] = a.odd ? (x[j] < 0 ? b - a.height : a.height - b) : max_word(x[j], 0) - b;
    }
    return words(w);
}

INLINE Values rotate_words(const Op *op, const int32_t *x, int32_t *restrict w) {
    typedef int32_t Eight __attribute__((vector_size(8 * sizeof(int32_t)), may_alias));
    const size_t eights = op->channels / 8, block = op->rotate.block / 8;
    transform_eights(x, op->channels, w);
    for (size_t gap = 1; gap < block; gap *= 2)
        for (size_t n = 0; n < eights / 2; n++) {
            Eight *pair = (Eight *)w + n + (n & -gap);
            const Eight first = pair[0], second = pair[gap];
            pair[0] = first + second, pair[gap] = first - second;
        }
    return words(w);
}

INLINE Values rotate_totals(const Op *op, const int32_t *x, int64_t *restrict w) {
    const size_t channels = op->channels, block = op->rotate.block;
    for (size_t j = 0; j < channels; j++) w[j] = x[j];
    for (size_t gap = 1; gap < block; gap *= 2)
        for (size_t pair = 0; pair < channels; pair += 2 * gap)
            for (size_t j = pair; j < pair + gap; j++) {
                const int64_t first = w[j], second = w[j + gap];
                w[j] = first + second, w[j + gap] = first - second;
            }
    return totals(w);
}

/* Returns the row's step. */
INLINE int32_t token_range(const Op *op, Output out, const int32_t *x, int32_t *restrict y) {
    const TokenRange t = op->token_range;
    const int64_t wanted = (peak_of(x, op->channels) * t.multiplier >> t.shift) + 1;
    const int64_t step = min(wanted, shift_left(1, t.step_bits) - 1);
    const RowScale inverse = reciprocal(step, t.reciprocal_bits);
    scale_row(out, words(x), op->channels, factor_of(inverse.r, inverse.e + t.code_shift), y);
    return (int32_t)step;
}

INLINE void block_range(const Op *op, Output out, const int32_t *x, int32_t *restrict y) {
    const BlockRange b = op->block_range;
    for (int first = 0, channels = op->channels; first < channels; first += b.block) {
        const int end = (int)min((int64_t)first + b.block, channels);
        const int32_t peak = peak_of(x + first, end - first);
        const int exponent = (int)clamp(bit_length(peak | 1) - b.code_bits, 0, b.max_exponent);
        for (int j = first; j < end; j++) {
            const int32_t code = round_shift_word(x[j], exponent, out.rounding);
            y[j] = min_word(max_word(code, out.q.lowest), out.q.highest) * (1 << exponent);
        }
    }
}

/* The encoder keeps a token's keys in the cell with the number of its row. */
INLINE const int32_t *first_row(const Op *op, const Batch *batch, const Row *row) {
    return row_of(batch, op->inputs[0], batch->cell_lists[row->spans[OWN].start], op->channels);
}

/* The operations that end in `requantize`. */
INLINE void requantizing(const Op *op, Output out, const Batch *batch, int i, int32_t *y) {
    const size_t channels = op->channels;
    const int32_t *a = row_of(batch, op->inputs[0], i, channels);
    const int32_t *b = row_of(batch, op->inputs[1], i, channels);
    Values w;
    switch (op->kind) {
    case RESCALE: w = words(a); break;
    case ROTARY: w = rotary(op, &batch->rows[i], a, batch->totals); break;
    case ADD: w = add(op, a, b, batch->totals); break;
    case MULTIPLY: w = multiply(a, b, channels, batch->totals); break;
    case NORM: w = norm(op, a, batch->words, batch->totals, out.rounding); break;
    case ACTIVATION: w = activation(op, a, batch->words, out.rounding); break;
    case ROTATE:
        if (op->rotate.narrow && op->rotate.block >= 8) w = rotate_words(op, a, batch->words);
        else w = rotate_totals(op, a, batch->totals);
        break;
    default: __builtin_trap(); /* a kind without a kernel */
    }
    /* Each call gets a loop of its own. */
    if (w.are_words) requantize(out, words(w.data), channels, UNSCALED, y);
    else requantize(out, totals(w.data), channels, UNSCALED, y);
}

INLINE void rowwise(const Op *op, const Batch *batch, Rounding rounding) {
    const Output out = output_of(&op->requantizer, rounding);
    const size_t channels = op->channels;
    for (int i = 0; i < batch->row_count; i++) {
        int32_t *y = row_of(batch, op->output, i, channels);
        switch (op->kind) {
        case GATHER: gather(op, out, &batch->rows[i], y); break;
        case FIRST: memcpy(y, first_row(op, batch, &batch->rows[i]), channels * sizeof *y); break;
        case BLOCK_RANGE: block_range(op, out, row_of(batch, op->inputs[0], i, channels), y); break;
        case TOKEN_RANGE:
            batch->buffers[op->output].steps[i] =
                token_range(op, out, row_of(batch, op->inputs[0], i, channels), y);
            break;
        default: requantizing(op, out, batch, i, y);
        }
    }
}
