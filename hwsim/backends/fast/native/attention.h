/* Attention: scores, softmax and context, for the keys that are not masked.
 *
 * A query by itself reads the cache in place. Many queries of one sequence share the work of packing
 * each head's keys and values, and then go through the tile kernel.
 */
#pragma once
#include "cache.h"
#include "requantizer.h"

enum { QUERIES, KEYS, VALUES };      /* The inputs of ATTEND. */
enum { FEWEST_ROWS_TOGETHER = 8 };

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
    Cached c = cached((input == KEYS ? a->scores : a->context).cache, batch, op->inputs[input], row);
    c.count = keys, c.readers = a->heads;
    return c;
}

INLINE void scale_scores(const Attention *a, size_t head, Values sums, size_t keys, int32_t *s,
                         Rounding rounding) {
    const Output out = output_of(&a->score_requantizer, rounding);
    scale_row(out, sums, keys, out.q.multiplier[head], (int)out.q.shift[head], s);
}

/* Turns one head's scores into probabilities, in place, and returns their sum. */
INLINE int32_t softmax(Softmax f, size_t head, Query query, int32_t *restrict s,
                       Rounding rounding) {
    if (f.position_bias) {
        const int32_t *bias = f.position_bias + head * (2 * f.reach + 1) + f.reach;
        for (int j = 0; j < query.keys; j++)
            s[j] += bias[min_word(max_word(j - query.position, -f.reach), f.reach)];
    }
    const int32_t largest = largest_of(s, query.keys), fraction_mask = (1 << f.fraction_bits) - 1;
    int32_t total = 0;
    for (int j = 0; j < query.keys; j++) {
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

INLINE void attend_alone(const Op *op, const Batch *batch, int row, Rounding rounding) {
    const Attention *a = &op->attend;
    const Query query = query_of(a, &batch->rows[row]);
    const Cached k = read_cache(op, batch, KEYS, row, query.keys);
    const Cached v = read_cache(op, batch, VALUES, row, query.keys);
    const size_t heads = a->heads, stride = batch->key_stride;
    const int32_t *q = row_of(batch, op->inputs[QUERIES], row, heads * k.width);
    int64_t *sums = batch->totals;
    int32_t *p = batch->words, *masses = p + heads * stride;

    if (a->scores.sums.limbs == 1 && a->scores.sums.run >= (int)padded(k.width) / 2)
        narrow_score_sums(k, q, stride, batch->packed, sums);
    else
        score_sums(k, q, stride, sums);
    for (size_t h = 0; h < heads; h++) {
        wrap_totals(sums + h * stride, k.count, a->scores.sums);
        scale_scores(a, h, totals(sums + h * stride), k.count, p + h * stride, rounding);
        masses[h] = softmax(a->softmax, h, query, p + h * stride, rounding);
    }

    const int64_t bound = (int64_t)largest_of(masses, heads) * a->context.peak;
    if (a->context.sums.limbs == 1 && a->context.sums.run && bound <= INT32_MAX)
        narrow_context_sums(v, p, stride, batch->packed, sums);
    else
        context_sums(v, p, stride, sums);
    int32_t *y = row_of(batch, op->output, row, op->channels);
    for (size_t h = 0; h < heads; h++, sums += padded(v.width)) {
        const Output out = from_column(output_of(&op->requantizer, rounding), h * v.width);
        wrap_totals(sums, v.width, a->context.sums);
        requantize(out, totals(sums), v.width, normalizer(&a->softmax, masses[h]), y + out.column);
    }
}

/* Leaves the scores of a tile of queries in `batch->words`, a row every `key_stride`. */
INLINE void score_tile(const Op *op, const Batch *batch, size_t head, int first, int rows,
                       size_t keys, const char *panels, Rounding rounding) {
    const Attention *a = &op->attend;
    const Summation summation = a->scores.sums;
    const int width = a->scores.cache.width, length = (int)padded(width) / 2;
    Tile tile = {batch->packed, panels, packed_stride(length, summation.limbs), rows, length, panels};
    for (int i = 0; i < rows; i++) {
        const int32_t *q = row_of(batch, op->inputs[QUERIES], first + i, a->heads * width);
        pack_halfwords(q + head * width, width, length, summation.limbs,
                       (char *)batch->packed + i * tile.x_stride);
    }
    const size_t stride = batch->key_stride;
    for (size_t key = 0; key < keys; key += LANES, tile.w += length * PANEL_WORD_BYTES) {
        int32_t *s = batch->words + key;
        if (is_narrow(summation, length)) {
            _Alignas(LINE_BYTES) TileSums sums;
            multiply_halfwords(&tile, sums);
            for (int i = 0; i < rows; i++)
                scale_scores(a, head, words(sums[i]), LANES, s + i * stride, rounding);
            continue;
        }
        _Alignas(LINE_BYTES) TileTotals wide;
        multiply_runs(&tile, summation, wide);
        for (int i = 0; i < rows; i++) {
            wrap_totals(wide[i], LANES, summation);
            scale_scores(a, head, totals(wide[i]), LANES, s + i * stride, rounding);
        }
    }
}

/* Takes those scores on to the result. Each panel of values is `panel_bytes` long. */
INLINE void context_tile(const Op *op, const Batch *batch, size_t head, int first, int rows,
                         size_t keys, const char *panels, size_t panel_bytes, Rounding rounding) {
    const Attention *a = &op->attend;
    const Summation summation = a->context.sums;
    const int width = a->context.cache.width, length = (int)padded(keys) / 2;
    Tile tile = {batch->packed, panels, packed_stride(length, summation.limbs), rows, length, panels};
    RowScale scales[TILE_ROWS];
    for (int i = 0; i < rows; i++) {
        const Query query = query_of(a, &batch->rows[first + i]);
        int32_t *p = batch->words + i * batch->key_stride;
        scales[i] = normalizer(&a->softmax, softmax(a->softmax, head, query, p, rounding));
        pack_halfwords(p, query.keys, length, summation.limbs,
                       (char *)batch->packed + i * tile.x_stride);
    }
    for (int c = 0; c < width; c += LANES, tile.w += panel_bytes) {
        const Output out = from_column(output_of(&op->requantizer, rounding), head * width + c);
        _Alignas(LINE_BYTES) TileTotals wide;
        multiply_runs(&tile, summation, wide);
        for (int i = 0; i < rows; i++) {
            int32_t *y = row_of(batch, op->output, first + i, op->channels) + out.column;
            wrap_totals(wide[i], LANES, summation);
            requantize(out, totals(wide[i]), min(LANES, width - c), scales[i], y);
        }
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
    char *keys = batch->panels, *values = keys + padded(k.width) / LANES * panel_bytes;
    for (size_t head = 0; head < k.readers; head++) {
        if (head % group == 0) {
            pack_keys(k, head / group, keys);
            pack_values(v, head / group, (int16_t *)values);
        }
        for (int i = first; i < end; i += TILE_ROWS) {
            const int rows = (int)min(TILE_ROWS, end - i);
            const int seen = most_keys(a, batch->rows + i, rows);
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
