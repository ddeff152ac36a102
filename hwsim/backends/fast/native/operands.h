/* Packs a block of activations for a matrix product.
 *
 * A row is the sum of a dense part, which goes through the tile kernels, and a list of single
 * terms, which are multiplied one at a time. The list takes the rare values that could overflow
 * the byte kernels. When few values are not zero, as after a ReLU, it takes them all.
 */
#pragma once
#include "terms.h"

/* byte_runs.h or byte_words.h supplies these. `*sum` becomes that of the bytes. */
static Terms pack_bytes(const Linear *l, const int32_t *x, char *to, int64_t *sum, Terms terms);
INLINE void limit_squares(const Linear *l, int panels, int32_t *limits);

/* Each instruction set supplies this: what its byte kernel takes from every weight. */
INLINE int middle_weight(const Linear *l);

enum { TERM_WORDS = 2 }; /* A term costs about as much as this many words of dense inputs. */

typedef struct {
    char *dense; /* [BLOCK_ROWS][limbs][words], or null if the terms are all there is. */
    size_t stride;
    Terms terms[BLOCK_ROWS + 1]; /* Each row's list ends where the next one's begins. */
    int64_t starts[BLOCK_ROWS];  /* What the offset of the weights takes from a row's sums. */
} Operands;

/* Lists the terms of a row, if they are few, and small enough for 16-bit operands and 32-bit sums.
 * Returns how many there are, or -1. */
INLINE int list_row(const Linear *l, const int32_t *x, int most, int32_t *restrict sizes,
                    Terms list, unsigned in_word) {
    int32_t *places = (int32_t *)list.offsets;
    for (int k = 0, inputs = l->inputs; k < inputs; k++) sizes[k] = magnitude(x[k]);
    const int count = list_above(sizes, l->inputs, 0, places);
    if (count > most) return -1;
    int64_t size = 0;
    int32_t any_bits = 0;
    for (int n = 0; n < count; n++) {
        const int k = places[n];
        size += sizes[k], any_bits |= sizes[k];
        list = add_term(list, k, x[k], in_word);
    }
    return any_bits > INT16_MAX || size * l->w_peak > INT32_MAX ? -1 : count;
}

/* Ends a row's list, whose length must be even. `sum` is that of the row's dense part. */
INLINE void finish_row(const Linear *l, Operands *x, int row, int64_t sum, Terms end) {
    const int count = terms_between(x->terms[row], end);
    x->starts[row] = l->byte_run ? middle_weight(l) * sum : 0;
    for (int n = 0; n < count; n++) sum += x->terms[row].values[n];
    x->starts[row] += l->w_offset * sum;
    x->terms[row + 1] = count % 2 ? add_term(end, 0, 0, WORD_BYTES) : end;
}

/* Gives up as soon as the rows so far are too dense, with a little credit for those to come. */
static int pack_sparse(const Linear *l, const int32_t *x, int rows, int32_t *scratch,
                       Operands *to) {
    const int share = l->inputs / (TERM_WORDS * (l->byte_run ? 4 : 2));
    int spare = min_word(rows / 4, 3) * share;
    for (int i = 0; i < rows; i++, x += padded(l->inputs)) {
        const Terms list = to->terms[i];
        spare += share;
        const int count = l->byte_run ? list_row(l, x, spare, scratch, list, 4)
                                      : list_row(l, x, spare, scratch, list, 2);
        if (count < 0) return 0;
        spare -= count;
        finish_row(l, to, i, 0, (Terms){list.offsets + count, list.values + count});
    }
    return 1;
}

/* A run of bytes, or a shifted run, takes one more word. */
INLINE int packed_words(const Linear *l) {
    const int run = l->sums.shifted ? l->sums.run : l->byte_run;
    return l->words + (run ? (l->words + run - 1) / run : 0);
}

static void pack(const Linear *l, int32_t *x, int rows, const Batch *batch, Operands *to) {
    to->stride = packed_stride(packed_words(l), l->sums.limbs);
    to->terms[0] = batch->terms;
    to->dense = pack_sparse(l, x, rows, batch->packed, to) ? NULL : batch->packed;
    for (int i = 0; to->dense && i < rows; i++, x += padded(l->inputs)) {
        for (size_t k = l->inputs; k < padded(l->inputs); k++) x[k] = 0;
        char *row = to->dense + i * to->stride;
        Terms end = to->terms[i];
        int64_t sum = 0;
        if (l->byte_run) {
            end = pack_bytes(l, x, row, &sum, end);
        } else {
            if (l->sums.shifted) pack_shifted(x, l->words, l->sums.run, row);
            else pack_halfwords(x, l->inputs, l->words, l->sums.limbs, row);
            if (l->w_offset) sum = sum_of(x, l->inputs);
        }
        finish_row(l, to, i, sum, end);
    }
}
