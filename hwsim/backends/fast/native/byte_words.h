/* Packs a row of 8-bit activations, where the products of a word are summed in 32 bits.
 *
 * No such sum can overflow. Only an activation that its zero point has pushed out of a signed byte
 * is replaced by 0, and listed as a term by itself.
 */
#pragma once
#include "interpreter.h"

INLINE void limit_squares(const Linear *l, int panels, int32_t *limits) {
    (void)l, (void)panels, (void)limits;
}

static Terms pack_bytes(const Linear *l, const int32_t *x, char *to, int64_t *sum, Terms terms) {
    const int inputs = l->words * WORD_BYTES;
    int8_t *restrict bytes = (int8_t *)to;
    int32_t total = 0, any_bits = 0;
    for (int k = 0; k < inputs; k++) {
        bytes[k] = (int8_t)x[k];
        total += x[k];
        any_bits |= x[k] - INT8_MIN;
    }
    for (int k = 0; any_bits & ~UINT8_MAX && k < inputs; k++)
        if (bytes[k] != x[k]) {
            bytes[k] = 0;
            total -= x[k];
            terms = add_term(terms, k, x[k], WORD_BYTES);
        }
    *sum = total;
    return terms;
}
