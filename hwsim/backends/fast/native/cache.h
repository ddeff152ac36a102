/* The keys and values of earlier tokens, and the ways in which attention reads them. */
#pragma once
#include "operands.h"

/* The keys or values that a row attends to, with each of `readers` query heads. */
typedef struct {
    const char *cache;
    const int32_t *cells;
    size_t cell_bytes, count, heads, width, readers;
    int element_bytes;
} Cached;

INLINE Cached cached(Cache c, const Batch *batch, int buffer, int row) {
    const Span span = batch->rows[row].spans[c.sequence];
    return (Cached){
        .cache = batch->buffers[buffer].data,
        .cells = batch->cell_lists + span.start,
        .cell_bytes = c.heads * padded(c.width) * c.element_bytes,
        .count = span.length,
        .heads = c.heads,
        .width = c.width,
        .readers = c.heads,
        .element_bytes = c.element_bytes,
    };
}

INLINE const char *cell(Cached c, size_t key) { return c.cache + c.cells[key] * c.cell_bytes; }

/* The same keys, from a few further on. */
INLINE Cached further_on(Cached c) {
    const size_t skipped = min(8, c.count - 1);
    c.cells += skipped, c.count -= skipped;
    return c;
}

/* The head that a query head reads. */
INLINE size_t cached_head(Cached c, size_t reader) {
    return c.heads == c.readers ? reader : reader / (c.readers / c.heads);
}

/* A key beyond the last stands for the last. */
INLINE const char *head_in_cell(Cached c, size_t key, size_t head) {
    return cell(c, min(key, c.count - 1)) + head * padded(c.width) * c.element_bytes;
}

static void append(const Op *op, const Batch *batch) {
    for (int i = 0; i < batch->row_count; i++) {
        const Cached c = cached(op->append, batch, op->output, i);
        const int32_t *x = row_of(batch, op->inputs[0], i, op->channels);
        char *to = (char *)cell(c, batch->rows[i].indices[POSITIONS]);
        if (c.width < padded(c.width)) memset(to, 0, c.cell_bytes);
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

/* One query's sums with the keys, as [readers][key_stride]. */
static void score_sums(Cached k, const int32_t *q, size_t key_stride, int64_t *restrict sums) {
    for (size_t key = 0; key < k.count; key++)
        for (size_t h = 0; h < k.readers; h++) {
            const char *head = head_in_cell(k, key, cached_head(k, h));
            int64_t sum = 0;
            for (size_t c = 0; c < k.width; c++)
                sum += (int64_t)q[h * k.width + c] * element(head, c, k.element_bytes);
            sums[h * key_stride + key] = sum;
        }
}

/* One query's sums with the values, as [readers][width, padded]. */
static void context_sums(Cached v, const int32_t *p, size_t key_stride, int64_t *restrict sums) {
    const size_t stride = padded(v.width);
    for (size_t c = 0; c < v.readers * stride; c++) sums[c] = 0;
    for (size_t key = 0; key < v.count; key++)
        for (size_t h = 0; h < v.readers; h++) {
            const char *head = head_in_cell(v, key, cached_head(v, h));
            const int32_t weight = p[h * key_stride + key];
            for (size_t c = 0; c < v.width; c++)
                sums[h * stride + c] += (int64_t)weight * element(head, c, v.element_bytes);
        }
}

/* Each instruction set supplies the same two for 16-bit operands and 32-bit sums. `next` will be
 * read after them, and may be prefetched meanwhile. */
static void narrow_score_sums(Cached k, Cached next, const int32_t *q, size_t key_stride,
                              void *scratch, int64_t *sums);
static void narrow_context_sums(Cached v, Cached next, const int32_t *p, size_t key_stride,
                                void *scratch, int64_t *sums);

INLINE void load_halfwords(const char *head, size_t first, int element_bytes, int16_t to[LANES]) {
    if (element_bytes == 2) memcpy(to, head + 2 * first, 2 * LANES);
    else for (int c = 0; c < LANES; c++) to[c] = ((const int8_t *)head)[first + c];
}

/* One head's keys, as a panel for every LANES keys. */
static void pack_keys(Cached k, size_t head, char *restrict panels) {
    const size_t words = padded(k.width) / 2;
    for (size_t key = 0; key < padded(k.count); key++) {
        const char *from = head_in_cell(k, key, head);
        char *to = panels + key / LANES * words * PANEL_WORD_BYTES + key % LANES * WORD_BYTES;
        __builtin_prefetch(head_in_cell(k, key + LANES, head));
        for (size_t first = 0; first < k.width; first += LANES) {
            int16_t part[LANES];
            load_halfwords(from, first, k.element_bytes, part);
            for (int c = 0; c < LANES; c += 2, to += PANEL_WORD_BYTES)
                memcpy(to, part + c, WORD_BYTES);
        }
    }
}

/* The same for keys that are bytes, as the weights of a matrix product. */
static Linear pack_byte_keys(Cached k, size_t head, char *panels) {
    const int words = (int)padded(k.width) / WORD_BYTES, count = (int)padded(k.count) / LANES;
    for (size_t key = 0; key < padded(k.count); key++) {
        const uint32_t *from = (const uint32_t *)head_in_cell(k, key, head);
        uint32_t *to = (uint32_t *)panels + key / LANES * words * LANES + key % LANES;
        __builtin_prefetch(head_in_cell(k, key + LANES, head));
        for (int word = 0; word < words; word++) to[word * LANES] = from[word] ^ 0x80808080;
    }
    int32_t *limits = (int32_t *)panels + count * words * LANES;
    const Linear keys = {.weights = panels, .inputs = (int)k.width, .words = words,
                         .sums = {.run = words, .limbs = 1}, .byte_run = UNROLL,
                         .square_limits = limits, .w_offset = INT8_MIN, .w_peak = UINT8_MAX};
    limit_squares(&keys, count, limits);
    return keys;
}

/* One head's values, as a panel for every LANES channels. */
static void pack_values(Cached v, size_t head, int16_t *restrict panels) {
    const size_t keys = padded(v.count);
    for (size_t key = 0; key < keys; key += 2) {
        __builtin_prefetch(head_in_cell(v, key + LANES, head));
        __builtin_prefetch(head_in_cell(v, key + LANES + 1, head));
        for (size_t first = 0; first < v.width; first += LANES) {
            int16_t even[LANES], odd[LANES], *to = panels + first * keys + key * LANES;
            load_halfwords(head_in_cell(v, key, head), first, v.element_bytes, even);
            load_halfwords(head_in_cell(v, key + 1, head), first, v.element_bytes, odd);
            for (int c = 0; c < LANES; c++) to[2 * c] = even[c], to[2 * c + 1] = odd[c];
        }
    }
}
