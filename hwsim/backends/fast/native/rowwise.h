/* The operations that turn one row into another. Each follows its section of docs/numerics.md. */
#pragma once
#include "arithmetic.h"

INLINE void gather(const Op *op, Output out, const Row *row, int32_t *restrict y) {
    const Gather g = op->gather;
    const size_t entry = g.by_position ? row->position : row->token, channels = op->channels;
    const int64_t multiplier = out.multiplier[entry], shift = out.shift[entry];
    for (size_t j = 0; j < channels; j++) {
        const int64_t code = element(g.table, entry * channels + j, g.element_bytes);
        y[j] = narrow(out, (code - g.zero) * multiplier, shift);
    }
}

INLINE void rescale(const Op *op, Output out, const int32_t *x, int32_t *restrict y) {
    for (size_t j = 0, channels = op->channels; j < channels; j++) y[j] = requantize(out, x[j], j);
}

INLINE void add(const Op *op, Output out, const int32_t *a, const int32_t *b, int32_t *restrict y) {
    const Add s = op->add;
    for (size_t j = 0, channels = op->channels; j < channels; j++) {
        const int64_t total = shift_left(a[j], s.left_shift) + shift_left(b[j], s.right_shift);
        y[j] = narrow(out, total, s.shift);
    }
}

INLINE void multiply(const Op *op, Output out, const int32_t *a, const int32_t *b,
                     int32_t *restrict y) {
    for (size_t j = 0, channels = op->channels; j < channels; j++)
        y[j] = requantize(out, (int64_t)a[j] * b[j], j);
}

INLINE void norm(const Op *op, Output out, const int32_t *x, int32_t *restrict y) {
    const Norm n = op->norm;
    const int64_t channels = op->channels;
    int32_t mean = 0;
    if (n.centred) {
        int64_t sum = 0;
        for (int64_t j = 0; j < channels; j++) sum += x[j];
        const int64_t one_over_channels = (shift_left(1, 31) + channels) / (2 * channels);
        mean = (int32_t)round_shift(sum * one_over_channels, 30, out.rounding);
    }
    int64_t v = n.epsilon;
    for (int64_t j = 0; j < channels; j++) v += (int64_t)(x[j] - mean) * (x[j] - mean);
    const int k = (bit_length(v) + 1) >> 1, up = 2 * (n.norm_bits - k);
    const int32_t r = reciprocal(isqrt(up > 0 ? v << up : v >> -up), n.norm_bits).r << 5;
    for (int64_t j = 0; j < channels; j++) {
        const int64_t normal = round_shift((int64_t)(x[j] - mean) * r, k, out.rounding);
        y[j] = narrow(out, normal * n.gain[j] + out.bias[j], out.shift[j]);
    }
}

INLINE void activation(const Op *op, Output out, const int32_t *x, int64_t *restrict wide,
                       int32_t *restrict y) {
    const Activation a = op->activation;
    const size_t channels = op->channels;
    for (size_t j = 0; j < channels; j++) {
        const int64_t size = max(x[j], -x[j]), segment = size >> a.segment_shift;
        const int64_t f = size - (segment << a.segment_shift), i = min(segment, a.segments - 1);
        const int64_t rise = (a.table[i + 1] - a.table[i]) * f;
        const int64_t bump = a.table[i] + round_shift(rise, a.segment_shift, out.rounding);
        wide[j] = max(x[j], 0) - (bump & -(int64_t)(segment < a.segments));
    }
    for (size_t j = 0; j < channels; j++) y[j] = requantize(out, wide[j], j);
}

INLINE void rotate(const Op *op, Output out, const int32_t *x, int64_t *restrict wide,
                   int32_t *restrict y) {
    const size_t channels = op->channels, block = op->rotate.block;
    for (size_t j = 0; j < channels; j++) wide[j] = x[j];
    for (size_t gap = 1; gap < block; gap *= 2)
        for (size_t pair = 0; pair < channels; pair += 2 * gap)
            for (size_t j = pair; j < pair + gap; j++) {
                const int64_t first = wide[j], second = wide[j + gap];
                wide[j] = first + second;
                wide[j + gap] = first - second;
            }
    for (size_t j = 0; j < channels; j++) y[j] = requantize(out, wide[j], j);
}

INLINE RowScale token_range(const Op *op, Output out, const int32_t *x, int32_t *restrict y) {
    const TokenRange t = op->token_range;
    const size_t channels = op->channels;
    int64_t peak = 0;
    for (size_t j = 0; j < channels; j++) peak = max(peak, max(x[j], -x[j]));
    const int64_t step = min((peak * t.multiplier >> t.shift) + 1, t.largest_step);
    const RowScale inverse = reciprocal(step, t.reciprocal_bits);
    const int64_t shift = min(inverse.e + t.code_shift, MAX_SHIFT);
    for (size_t j = 0; j < channels; j++) y[j] = narrow(out, (int64_t)x[j] * inverse.r, shift);
    return (RowScale){(int32_t)step, 0};
}

INLINE void rowwise(const Op *op, const Batch *batch, Rounding rounding) {
    const Output out = output_of(op, rounding);
    for (int i = 0; i < batch->row_count; i++) {
        int32_t *y = row_of(batch, op->output, i, op->channels);
        if (op->kind == GATHER) {
            gather(op, out, &batch->rows[i], y);
            continue;
        }
        const int32_t *a = row_of(batch, op->inputs[0], i, op->channels);
        const int32_t *b = row_of(batch, op->inputs[1], i, op->channels);
        switch (op->kind) {
        case RESCALE: rescale(op, out, a, y); break;
        case ADD: add(op, out, a, b, y); break;
        case MULTIPLY: multiply(op, out, a, b, y); break;
        case NORM: norm(op, out, a, y); break;
        case ACTIVATION: activation(op, out, a, batch->wide, y); break;
        case ROTATE: rotate(op, out, a, batch->wide, y); break;
        case TOKEN_RANGE: batch->buffers[op->output].scales[i] = token_range(op, out, a, y); break;
        default: __builtin_trap(); /* a kind without a kernel */
        }
    }
}
