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

enum { SPARSE_ONE_IN = 8 }; /* A term costs about as much as this many dense inputs. */

typedef struct {
    char *dense; /* [BLOCK_ROWS][limbs][words], or null if the terms are all there is. */
    size_t stride;
    Terms terms[BLOCK_ROWS + 1]; /* Each row's list ends where the next one's begins. */
    int64_t starts[BLOCK_ROWS];  /* What the offset of the weights takes from a row's sums. */
} Operands;

/* Whether the terms are few, and small enough for 16-bit operands and 32-bit sums. */
static int is_sparse(const Linear *l, const int32_t *x, int rows) {
    int64_t spare_terms = (int64_t)rows * l->inputs / SPARSE_ONE_IN;
    for (int i = 0; i < rows; i++, x += padded(l->inputs)) {
        int32_t terms = 0, any_bits = 0;
        int64_t size = 0;
        for (int k = 0; k < l->inputs; k++) {
            terms += x[k] != 0;
            any_bits |= magnitude(x[k]);
            size += magnitude(x[k]);
        }
        spare_terms -= terms;
        if (spare_terms < 0 || any_bits > INT16_MAX || size * l->w_peak > INT32_MAX) return 0;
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
    to->dense = is_sparse(l, x, rows) ? NULL : batch->packed;
    Terms terms = batch->terms;
    for (int i = 0; i < rows; i++, x += padded(l->inputs)) {
        for (size_t k = l->inputs; k < padded(l->inputs); k++) x[k] = 0;
        to->terms[i] = terms;
        int64_t dense_sum = 0;
        char *row = (char *)batch->packed + i * to->stride;
        if (!to->dense) {
            terms = l->byte_run ? list_nonzero(x, l->inputs, 4, terms)
                                : list_nonzero(x, l->inputs, 2, terms);
        } else if (l->byte_run) {
            terms = pack_bytes(l, x, row, &dense_sum, terms);
        } else {
            if (l->sums.shifted) pack_shifted(x, l->words, l->sums.run, row);
            else pack_halfwords(x, l->inputs, l->words, l->sums.limbs, row);
            dense_sum = l->w_offset ? sum_of(x, l->inputs) : 0;
        }
        const int count = terms_between(to->terms[i], terms);
        int64_t sum = dense_sum;
        for (int n = 0; n < count; n++) sum += to->terms[i].values[n];
        to->starts[i] = l->w_offset * sum + (l->byte_run ? middle_weight(l) * dense_sum : 0);
        if (count % 2) terms = add_term(terms, 0, 0, WORD_BYTES);
    }
    to->terms[rows] = terms;
}
