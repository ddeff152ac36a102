/* Attention: scores, softmax and context, for the keys that are not masked.
 *
 * A query by itself reads the cache in place. Many queries of one sequence share the work of
 * packing each head's keys and values, and then go through the tile kernels. But where most of
 * their probabilities round to 0, each reads just the values that it needs.
 */
#pragma once
#include "cache.h"
#include "linear.h"

enum { QUERIES, KEYS, VALUES };      /* The inputs of ATTEND. */
enum {
    FEWEST_ROWS_TOGETHER = 8,
    SPARSE_KEYS_ONE_IN = 3 /* A key by itself costs about as much as this many in a tile. */
};

typedef struct {
    int position, keys;
} Query;

INLINE Query query_of(const Attention *a, const Row *row) {
    const Sequence sequence = a->scores.cache.sequence;
    const int keys = row->spans[sequence].length;
    const int position = sequence == OWN ? row->indices[POSITIONS] : keys - 1;
    return (Query){position, a->softmax.causal ? position + 1 : keys};
}

INLINE Cached read_cache(const Op *op, const Batch *batch, int input, int row, int keys) {
    const Attention *a = &op->attend;
    const Cache cache = input == KEYS ? a->scores.cache : a->context.cache;
    Cached c = cached(cache, batch, op->inputs[input], row);
    c.count = keys, c.readers = a->heads;
    return c;
}

INLINE Cached next_keys(const Op *op, const Batch *batch, int row) {
    const int next = min_word(row + 1, batch->row_count - 1);
    return read_cache(op, batch, KEYS, next, query_of(&op->attend, &batch->rows[next]).keys);
}

/* Adds any position bias to one head's scores, and returns the largest. */
INLINE int32_t bias_scores(const Softmax *f, size_t head, Query query, int32_t *restrict s) {
    if (f->position_bias) {
        const int reach = f->reach;
        const int32_t *bias = f->position_bias + head * (2 * reach + 1) + reach;
        for (int j = 0; j < query.keys; j++)
            s[j] += bias[min_word(max_word(j - query.position, -reach), reach)];
    }
    return largest_of(s, query.keys);
}

/* Turns scores into probabilities, in place, and returns their sum. */
INLINE int32_t exponentiate(Softmax f, int32_t largest, int keys, int32_t *restrict s,
                            Rounding rounding) {
    const int32_t fraction_mask = (1 << f.fraction_bits) - 1;
    int32_t total = 0;
    for (int j = 0; j < keys; j++) {
        const int32_t d = largest - s[j];
        const int32_t entry = f.table[(d & fraction_mask) << (f.index_bits - f.fraction_bits)];
        const int32_t shift = min_word((d >> f.fraction_bits) + f.table_shift, MAX_WORD_SHIFT);
        total += s[j] = round_shift_word(entry, shift, rounding);
    }
    return total;
}

INLINE RowScale normalizer(const Softmax *f, int32_t total) {
    return reciprocal(min(total, shift_left(1, f->sum_bits) - 1), f->reciprocal_bits);
}

/* Whether 16-bit probabilities and 32-bit sums will do, if the probabilities add up to `mass`. */
INLINE int context_is_narrow(const Attention *a, int64_t mass) {
    const Summation sums = a->context.sums;
    return sums.limbs == 1 && sums.run && mass * a->context.peak <= INT32_MAX;
}

/* The last step, for `length` sums of one head, from its channel `first`. */
INLINE void scale_context(const Op *op, const Batch *batch, int row, size_t head, size_t first,
                          size_t length, int64_t *sums, RowScale scale, Rounding rounding) {
    const size_t column = head * op->attend.context.cache.width + first;
    wrap_totals(sums, length, op->attend.context.sums);
    requantize(from_column(output_of(&op->requantizer, rounding), column), totals(sums), length,
               scale, row_of(batch, op->output, row, op->channels) + column);
}

INLINE void attend_alone(const Op *op, const Batch *batch, int row, Rounding rounding) {
    const Attention *a = &op->attend;
    const Query query = query_of(a, &batch->rows[row]);
    const Cached k = read_cache(op, batch, KEYS, row, query.keys);
    const Cached v = read_cache(op, batch, VALUES, row, query.keys);
    const size_t heads = a->heads, stride = batch->key_stride;
    const int32_t *q = row_of(batch, op->inputs[QUERIES], row, heads * k.width);
    const Output out = output_of(&a->score_requantizer, rounding);
    int64_t *sums = batch->totals;
    int32_t *p = batch->words, *masses = p + heads * stride;

    if (a->scores.sums.limbs == 1 && a->scores.sums.run >= (int)padded(k.width) / 2)
        narrow_score_sums(k, v, q, stride, batch->packed, sums);
    else
        score_sums(k, q, stride, sums);
    for (size_t h = 0; h < heads; h++) {
        wrap_totals(sums + h * stride, k.count, a->scores.sums);
        scale_row(out, totals(sums + h * stride), k.count, factor_at(out, h), p + h * stride);
        const int32_t largest = bias_scores(&a->softmax, h, query, p + h * stride);
        masses[h] = exponentiate(a->softmax, largest, query.keys, p + h * stride, rounding);
    }

    if (context_is_narrow(a, largest_of(masses, heads)))
        narrow_context_sums(v, next_keys(op, batch, row), p, stride, batch->packed, sums);
    else
        context_sums(v, p, stride, sums);
    for (size_t h = 0; h < heads; h++, sums += padded(v.width))
        scale_context(op, batch, row, h, 0, v.width, sums, normalizer(&a->softmax, masses[h]),
                      rounding);
}

/* A tile of `rows` packed rows, each `words` long. Keys and values are too near to prefetch. */
INLINE Tile head_tile(const char *x, size_t x_stride, int rows, int words, size_t panel_bytes) {
    return (Tile){.x = x, .x_stride = x_stride, .panel_bytes = panel_bytes, .rows = rows,
                  .words = words, .ahead = x};
}

/* Leaves the scores of a tile of queries in `batch->words`, a row every `key_stride`. */
INLINE void score_tile(const Op *op, const Batch *batch, size_t head, int first, int rows,
                       size_t keys, const char *panels, Rounding rounding) {
    const Attention *a = &op->attend;
    const Summation summation = a->scores.sums;
    const int width = a->scores.cache.width, length = (int)padded(width) / 2;
    const size_t x_stride = packed_stride(length, summation.limbs);
    Tile tile = head_tile(batch->packed, x_stride, rows, length, length * PANEL_WORD_BYTES);
    for (int i = 0; i < rows; i++) {
        const int32_t *q = row_of(batch, op->inputs[QUERIES], first + i, a->heads * width);
        pack_halfwords(q + head * width, width, length, summation.limbs,
                       (char *)batch->packed + i * tile.x_stride);
    }
    const Output out = output_of(&a->score_requantizer, rounding);
    const Factor factor = factor_at(out, head);
    const size_t stride = batch->key_stride;
    for (size_t key = 0; key < keys; key += TILE_COLUMNS) {
        move_tile(&tile, panels, key, keys);
        int32_t *s = batch->words + key;
        if (is_narrow(summation, length)) {
            _Alignas(LINE_BYTES) TileSums sums;
            multiply_halfwords(&tile, sums);
            for (int i = 0; i < rows; i++)
                scale_row(out, words(sums[i]), columns_of(&tile), factor, s + i * stride);
            continue;
        }
        _Alignas(LINE_BYTES) TileTotals wide;
        multiply_runs(&tile, summation, wide);
        for (int i = 0; i < rows; i++) {
            wrap_totals(wide[i], TILE_COLUMNS, summation);
            scale_row(out, totals(wide[i]), columns_of(&tile), factor, s + i * stride);
        }
    }
}

/* The same, for keys that `pack_byte_keys` has packed. */
INLINE void byte_score_tile(const Op *op, const Batch *batch, size_t head, int first, int rows,
                            size_t keys, const Linear *k, Rounding rounding) {
    const size_t width = k->inputs;
    for (int i = 0; i < rows; i++) {
        const int32_t *q = row_of(batch, op->inputs[QUERIES], first + i, op->attend.heads * width);
        memcpy(batch->words + i * padded(width), q + head * width, width * sizeof *q);
    }
    Operands q;
    pack(k, batch->words, rows, batch, &q);
    const Output out = output_of(&op->attend.score_requantizer, rounding);
    const Factor factor = factor_at(out, head);
    const size_t stride = batch->key_stride;
    Tile tile = head_tile(q.dense, q.stride, rows, k->words, k->words * PANEL_WORD_BYTES);
    for (size_t key = 0; key < keys; key += TILE_COLUMNS) {
        move_tile(&tile, k->weights, key, keys);
        _Alignas(LINE_BYTES) TileSums sums;
        narrow_sums(k, &tile, &q, 0, sums);
        for (int i = 0; i < rows; i++)
            scale_row(out, words(sums[i]), columns_of(&tile), factor,
                      batch->words + i * stride + key);
    }
}

INLINE int count_above(const int32_t *s, int keys, int32_t bar) {
    int count = 0;
    for (int j = 0; j < keys; j++) count += s[j] > bar;
    return count;
}

/* Takes one row of a tile's scores on to the result, leaving out the keys beyond the horizon. */
INLINE void sparse_context(const Op *op, const Batch *batch, size_t head, int row, int32_t largest,
                           int32_t *s, Rounding rounding) {
    const Attention *a = &op->attend;
    const int keys = query_of(a, &batch->rows[row]).keys;
    Cached v = read_cache(op, batch, VALUES, row, keys);
    int32_t *cells = batch->words + TILE_ROWS * batch->key_stride;
    const int count = list_above(s, keys, largest - a->softmax.horizon, cells);
    for (int n = 0; n < count; n++) s[n] = s[cells[n]], cells[n] = v.cells[cells[n]];
    const int32_t mass = exponentiate(a->softmax, largest, count, s, rounding);

    v.cache += cached_head(v, head) * padded(v.width) * v.element_bytes;
    v.cells = cells, v.count = count, v.heads = v.readers = 1;
    if (context_is_narrow(a, mass))
        narrow_context_sums(v, further_on(v), s, 0, batch->packed, batch->totals);
    else
        context_sums(v, s, 0, batch->totals);
    scale_context(op, batch, row, head, 0, v.width, batch->totals, normalizer(&a->softmax, mass),
                  rounding);
}

/* Takes all of a tile's scores on to the result. Each panel of values is `panel_bytes` long. */
INLINE void context_tile(const Op *op, const Batch *batch, size_t head, int first, int rows,
                         size_t keys, const char *panels, size_t panel_bytes, Rounding rounding) {
    const Attention *a = &op->attend;
    const size_t stride = batch->key_stride;
    int32_t largest[TILE_ROWS];
    size_t near = 0;
    for (int i = 0; i < rows; i++) {
        const Query query = query_of(a, &batch->rows[first + i]);
        int32_t *s = batch->words + i * stride;
        largest[i] = bias_scores(&a->softmax, head, query, s);
        near += count_above(s, query.keys, largest[i] - a->softmax.horizon);
    }
    if (near * SPARSE_KEYS_ONE_IN < rows * keys) {
        for (int i = 0; i < rows; i++)
            sparse_context(op, batch, head, first + i, largest[i], batch->words + i * stride,
                           rounding);
        return;
    }

    const Summation summation = a->context.sums;
    const int width = a->context.cache.width, length = (int)padded(keys) / 2;
    const size_t x_stride = packed_stride(length, summation.limbs);
    RowScale scales[TILE_ROWS];
    for (int i = 0; i < rows; i++) {
        const int seen = query_of(a, &batch->rows[first + i]).keys;
        int32_t *p = batch->words + i * stride;
        const int32_t mass = exponentiate(a->softmax, largest[i], seen, p, rounding);
        scales[i] = normalizer(&a->softmax, mass);
        pack_halfwords(p, seen, length, summation.limbs, (char *)batch->packed + i * x_stride);
    }
    Tile tile = head_tile(batch->packed, x_stride, rows, length, panel_bytes);
    for (int c = 0; c < width; c += TILE_COLUMNS) {
        move_tile(&tile, panels, c, width);
        _Alignas(LINE_BYTES) TileTotals wide;
        multiply_runs(&tile, summation, wide);
        for (int i = 0; i < rows; i++)
            scale_context(op, batch, first + i, head, c, min(TILE_COLUMNS, width - c), wide[i],
                          scales[i], rounding);
    }
}

INLINE int most_keys(const Attention *a, const Row *rows, int count) {
    int keys = 0;
    for (int i = 0; i < count; i++) keys = max_word(keys, query_of(a, &rows[i]).keys);
    return keys;
}

INLINE void attend_together(const Op *op, const Batch *batch, int first, int end,
                            Rounding rounding) {
    const Attention *a = &op->attend;
    const int all_keys = most_keys(a, batch->rows + first, end - first);
    const Cached k = read_cache(op, batch, KEYS, first, all_keys);
    const Cached v = read_cache(op, batch, VALUES, first, all_keys);
    const size_t group = a->heads / k.heads, panel_bytes = padded(all_keys) / 2 * PANEL_WORD_BYTES;
    char *keys = (char *)batch->panels + LINE_BYTES; /* `multiply_terms` reads before them. */
    char *values = keys + padded(k.width) / LANES * panel_bytes;
    Linear byte_keys = {0};
    for (size_t head = 0; head < k.readers; head++) {
        if (head % group == 0) {
            if (a->byte_scores) byte_keys = pack_byte_keys(k, head / group, keys);
            else pack_keys(k, head / group, keys);
            pack_values(v, head / group, (int16_t *)values);
        }
        for (int i = first; i < end; i += TILE_ROWS) {
            const int rows = (int)min(TILE_ROWS, end - i);
            const int seen = most_keys(a, batch->rows + i, rows);
            if (a->byte_scores)
                byte_score_tile(op, batch, head, i, rows, seen, &byte_keys, rounding);
            else
                score_tile(op, batch, head, i, rows, seen, keys, rounding);
            context_tile(op, batch, head, i, rows, seen, values, panel_bytes, rounding);
        }
    }
}

static void attend(const Op *op, const Batch *batch, Rounding rounding) {
    const Attention *a = &op->attend;
    const Sequence sequence = a->scores.cache.sequence;
    for (int first = 0, end = 0; first < batch->row_count; first = end) {
        const int32_t list = batch->rows[first].spans[sequence].start;
        while (end < batch->row_count && batch->rows[end].spans[sequence].start == list) end++;
        if (end - first >= FEWEST_ROWS_TOGETHER && a->scores.sums.run && a->context.sums.run)
            WITH_ROUNDING(rounding, attend_together, op, batch, first, end);
        else
            for (int i = first; i < end; i++) WITH_ROUNDING(rounding, attend_alone, op, batch, i);
    }
}
