/* Packs a block of activations for a matrix product.
 *
 * A row is the sum of a dense part, which goes through the tile kernels, and a list of single
 * terms, which are multiplied one at a time. The list takes the rare values that could overflow
 * the byte kernels. When few values are not zero, as after a ReLU, it takes them all.
 */
#pragma once
#include "tiles.h"

enum {
    SPARSE_ONE_IN = 8, /* A term costs about as much as this many dense inputs. */
    PAIR_STRETCH = 32  /* Inputs that are checked together, when each pair has its own limit. */
};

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

/* Weights are from 0 to w_peak here. So a 16-bit sum is safe if the positive inputs that reach it
 * add up to at most `limit`, and the negative ones do too. */
INLINE int run_is_safe(const int32_t *x, int length, int32_t limit) {
    int32_t sum = 0, size = 0, too_wide = 0;
    for (int k = 0; k < length; k++) {
        sum += x[k];
        size += magnitude(x[k]);
        too_wide |= x[k] - INT8_MIN;
    }
    return !(too_wide >> 8) && size + magnitude(sum) <= 2 * limit;
}

/* The same, for sums of only two products each. `limit` is at least 128. */
INLINE int pairs_are_safe(const int32_t *x, int32_t limit) {
    int32_t unsafe = 0;
    for (int k = 0; k < PAIR_STRETCH; k++) unsafe |= (x[k] - INT8_MIN) >> 8;
    for (int k = 0; k < PAIR_STRETCH; k += 2) unsafe |= magnitude(x[k] + x[k + 1]) > limit;
    return !unsafe;
}

static Term *pack_bytes(const Linear *l, const int32_t *x, int8_t *restrict bytes,
                        Term *restrict terms) {
    const int inputs = l->inputs, by_pairs = l->byte_run == 1, limit = INT16_MAX / l->w_peak;
    const int group = by_pairs ? 2 : l->byte_run * WORD_BYTES;
    const int stretch = by_pairs ? PAIR_STRETCH : group;
    for (int k = 0; k < inputs; k++) bytes[k] = (int8_t)x[k];

    for (int first = 0; first < inputs; first += stretch) {
        const int length = (int)min(stretch, inputs - first);
        if (by_pairs ? length == stretch && pairs_are_safe(x + first, limit)
                     : run_is_safe(x + first, length, limit))
            continue;
        for (int start = first; start < first + length; start += group) {
            int32_t positive = 0, negative = 0;
            for (int k = start; k < min(start + group, inputs); k++) {
                const int32_t up = (int32_t)max(x[k], 0), down = up - x[k];
                if (bytes[k] == x[k] && positive + up <= limit && negative + down <= limit) {
                    positive += up;
                    negative += down;
                } else {
                    bytes[k] = 0;
                    *terms++ = (Term){k, x[k]};
                }
            }
        }
    }
    return terms;
}

/* The padding of bytes is left as it is, because the weights that it meets are zero. */
static void pack(const Linear *l, const int32_t *x, int rows, const Batch *batch, Operands *to) {
    to->stride = packed_stride(l->words, l->sums.limbs);
    to->dense = is_sparse(l, x, rows) ? NULL : batch->packed;
    Term *terms = batch->terms;
    for (int i = 0; i < rows; i++, x += padded(l->inputs)) {
        to->starts[i] = l->w_offset ? l->w_offset * sum_of(x, l->inputs) : 0;
        to->terms[i] = terms;
        if (!to->dense)
            terms = list_nonzero(x, l->inputs, terms);
        else if (l->byte_run)
            terms = pack_bytes(l, x, (int8_t *)(to->dense + i * to->stride), terms);
        else
            pack_halfwords(x, l->inputs, l->words, l->sums.limbs, to->dense + i * to->stride);
    }
    to->terms[rows] = terms;
}
