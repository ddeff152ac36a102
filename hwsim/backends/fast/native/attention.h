/* Attention, one query at a time over the cache cells that its row lists.
 *
 * Scores and probabilities are [rows][heads][key_stride]. Nothing beyond a row's keys is used.
 */
#pragma once
#include "arithmetic.h"

/* The keys or values that one row attends to. */
typedef struct {
    const char *cache;
    const int32_t *cells;
    size_t cell_bytes, count, heads, width;
    int element_bytes;
} Cached;

/* Each instruction set supplies these, for operands within `narrow_keys`. They give what the plain
 * functions below give. */
static void narrow_score_sums(Cached k, const int32_t *q, size_t key_stride, void *scratch,
                              int64_t *sums);
static void narrow_context_sums(Cached v, const int32_t *p, size_t key_stride, void *scratch,
                                int64_t *sums);

INLINE Cached cached(const Op *op, const Batch *batch, int buffer, int row) {
    const Attention *a = &op->attention;
    const Span span = batch->rows[row].spans[a->sequence];
    return (Cached){
        .cache = batch->buffers[buffer].data,
        .cells = batch->cell_lists + span.start,
        .cell_bytes = a->heads * padded(a->width) * a->element_bytes,
        .count = span.length,
        .heads = a->heads,
        .width = a->width,
        .element_bytes = a->element_bytes,
    };
}

INLINE const char *cell(Cached c, size_t key) { return c.cache + c.cells[key] * c.cell_bytes; }

INLINE int32_t *heads_of(const Op *op, const Batch *batch, int buffer, size_t row) {
    return row_of(batch, buffer, row, (size_t)op->attention.heads * batch->key_stride);
}

static void append(const Op *op, const Batch *batch) {
    for (int i = 0; i < batch->row_count; i++) {
        const Cached c = cached(op, batch, op->output, i);
        const int32_t *x = row_of(batch, op->inputs[0], i, op->channels);
        char *to = (char *)cell(c, batch->rows[i].position);
        for (size_t h = 0; h < c.heads; h++, x += c.width, to += c.cell_bytes / c.heads) {
            if (c.element_bytes == 1)
                for (size_t j = 0; j < c.width; j++) ((int8_t *)to)[j] = (int8_t)x[j];
            else if (c.element_bytes == 2)
                for (size_t j = 0; j < c.width; j++) ((int16_t *)to)[j] = (int16_t)x[j];
            else
                for (size_t j = 0; j < c.width; j++) ((int32_t *)to)[j] = x[j];
        }
    }
}

/* `sums` is [heads][key_stride]. */
static void score_sums(Cached k, const int32_t *q, size_t key_stride, int64_t *restrict sums) {
    for (size_t key = 0; key < k.count; key++)
        for (size_t h = 0; h < k.heads; h++) {
            const char *head = cell(k, key) + h * padded(k.width) * k.element_bytes;
            int64_t sum = 0;
            for (size_t c = 0; c < k.width; c++)
                sum += (int64_t)q[h * k.width + c] * element(head, c, k.element_bytes);
            sums[h * key_stride + key] = sum;
        }
}

/* `sums` is [heads][width, padded]. */
static void context_sums(Cached v, const int32_t *p, size_t key_stride, int64_t *restrict sums) {
    const size_t stride = padded(v.width);
    for (size_t c = 0; c < v.heads * stride; c++) sums[c] = 0;
    for (size_t key = 0; key < v.count; key++) {
        const char *values = cell(v, key);
        for (size_t h = 0; h < v.heads; h++) {
            const int32_t weight = p[h * key_stride + key];
            for (size_t c = h * stride; c < h * stride + v.width; c++)
                sums[c] += (int64_t)weight * element(values, c, v.element_bytes);
        }
    }
}

INLINE void scores(const Op *op, const Batch *batch, Rounding rounding) {
    const Output out = output_of(op, rounding);
    const size_t stride = batch->key_stride;
    const int bits = op->accumulator_bits;
    for (int i = 0; i < batch->row_count; i++) {
        const Cached k = cached(op, batch, op->inputs[1], i);
        const int32_t *q = row_of(batch, op->inputs[0], i, k.heads * k.width);
        if (k.count <= (size_t)op->attention.narrow_keys)
            narrow_score_sums(k, q, stride, batch->packed, batch->wide);
        else
            score_sums(k, q, stride, batch->wide);

        int32_t *restrict s = heads_of(op, batch, op->output, i);
        const int64_t *sums = batch->wide;
        for (size_t h = 0; h < k.heads; h++, s += stride, sums += stride)
            for (size_t key = 0; key < k.count; key++)
                s[key] = narrow(out, wrap(sums[key], bits) * out.multiplier[h], out.shift[h]);
    }
}

INLINE RowScale softmax_row(Softmax f, const int32_t *s, const int32_t *bias, int position,
                            int keys, int32_t *restrict p, Rounding rounding) {
    const int visible = f.causal ? position + 1 : keys;
    int32_t largest = INT32_MIN;
    for (int j = 0; j < visible; j++) {
        p[j] = s[j] + (bias ? bias[clamp(j - position, -f.reach, f.reach) + f.reach] : 0);
        largest = p[j] > largest ? p[j] : largest;
    }
    const int32_t fraction_mask = (1 << f.fraction_bits) - 1;
    int64_t total = 0;
    for (int j = 0; j < visible; j++) {
        const int32_t d = largest - p[j];
        const int64_t entry = f.table[(d & fraction_mask) << (f.index_bits - f.fraction_bits)];
        const int64_t shift = min((d >> f.fraction_bits) + f.table_shift, MAX_SHIFT);
        p[j] = (int32_t)round_shift(entry, shift, rounding);
        total += p[j];
    }
    for (int j = visible; j < keys; j++) p[j] = 0;
    return reciprocal(min(total, shift_left(1, f.sum_bits) - 1), f.reciprocal_bits);
}

INLINE void softmax(const Op *op, const Batch *batch, Rounding rounding) {
    const Softmax f = op->softmax;
    const size_t heads = op->attention.heads, stride = batch->key_stride;
    for (int i = 0; i < batch->row_count; i++) {
        const Row *row = &batch->rows[i];
        const int keys = row->spans[op->attention.sequence].length;
        const int position = op->attention.sequence == OWN ? row->position : keys - 1;
        const int32_t *s = heads_of(op, batch, op->inputs[0], i);
        int32_t *p = heads_of(op, batch, op->output, i);
        RowScale *scales = batch->buffers[op->output].scales + i * heads;
        for (size_t h = 0; h < heads; h++, s += stride, p += stride) {
            const int32_t *bias = f.position_bias ? f.position_bias + h * (2 * f.reach + 1) : NULL;
            scales[h] = softmax_row(f, s, bias, position, keys, p, rounding);
        }
    }
}

INLINE void context(const Op *op, const Batch *batch, Rounding rounding) {
    const Output out = output_of(op, rounding);
    const int bits = op->accumulator_bits;
    for (int i = 0; i < batch->row_count; i++) {
        const Cached v = cached(op, batch, op->inputs[1], i);
        const int32_t *p = heads_of(op, batch, op->inputs[0], i);
        if (v.count <= (size_t)op->attention.narrow_keys)
            narrow_context_sums(v, p, batch->key_stride, batch->packed, batch->wide);
        else
            context_sums(v, p, batch->key_stride, batch->wide);

        int32_t *restrict y = row_of(batch, op->output, i, op->channels);
        const int64_t *sums = batch->wide;
        for (size_t h = 0; h < v.heads; h++, sums += padded(v.width)) {
            const RowScale scale = batch->buffers[op->inputs[0]].scales[i * v.heads + h];
            for (size_t c = 0, j = h * v.width; c < v.width; c++, j++)
                y[j] = narrow(out, wrap(sums[c], bits) * scale.r * out.multiplier[j],
                              min(out.shift[j] + scale.e, MAX_SHIFT));
        }
    }
}
