/* Packs a block of activations for a matrix product.
 *
 * A row is the sum of a dense part, which goes through the tile kernels, and a list of single
 * terms, which are multiplied one at a time. The list takes the rare values that could overflow
 * the byte kernels. When few values are not zero, as after a ReLU, it takes them all.
 */
#pragma once
#include "bytes.h"

enum { SPARSE_ONE_IN = 8 }; /* A term costs about as much as this many dense inputs. */

typedef struct {
    char *dense; /* [BLOCK_ROWS][limbs][words], or null if the terms are all there is. */
    size_t stride;
    const Term *terms[BLOCK_ROWS + 1]; /* Each row's list ends where the next one's begins. */
    int64_t starts[BLOCK_ROWS];        /* What the offset of the weights takes from a row's sums. */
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

static Term *list_nonzero(const int32_t *x, int inputs, Term *restrict terms) {
    for (int k = 0; k < inputs; k++) {
        *terms = (Term){k, x[k]};
        terms += x[k] != 0;
    }
    return terms;
}

static void pack(const Linear *l, int32_t *x, int rows, const Batch *batch, Operands *to) {
    to->stride = packed_stride(packed_words(l), l->sums.limbs);
    to->dense = is_sparse(l, x, rows) ? NULL : batch->packed;
    Term *terms = batch->terms;
    for (int i = 0; i < rows; i++, x += padded(l->inputs)) {
        for (size_t k = l->inputs; k < padded(l->inputs); k++) x[k] = 0;
        to->starts[i] = l->w_offset ? l->w_offset * sum_of(x, l->inputs) : 0;
        to->terms[i] = terms;
        if (!to->dense)
            terms = list_nonzero(x, l->inputs, terms);
        else if (l->byte_run)
            terms = pack_bytes(l, x, to->dense + i * to->stride, &to->starts[i], terms);
        else
            pack_halfwords(x, l->inputs, l->words, l->sums.limbs, to->dense + i * to->stride);
    }
    to->terms[rows] = terms;
}
