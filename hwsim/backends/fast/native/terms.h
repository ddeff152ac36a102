/* Activations that are multiplied one at a time, and not by the tile kernels. */
#pragma once
#include "tiles.h"

/* Adds input `k` of a row to a list, for a panel that has `in_word` weights in each word. */
INLINE Terms add_term(Terms list, unsigned k, int32_t value, unsigned in_word) {
    *list.offsets++ = k / in_word * PANEL_WORD_BYTES + k % in_word * (WORD_BYTES / in_word);
    *list.values++ = (int16_t)value;
    return list;
}

INLINE Terms list_nonzero(const int32_t *x, int inputs, unsigned in_word, Terms list) {
    for (int k = 0; k < inputs; k++) {
        add_term(list, k, x[k], in_word);
        list.offsets += x[k] != 0, list.values += x[k] != 0;
    }
    return list;
}

INLINE int terms_between(Terms first, Terms end) { return (int)(end.values - first.values); }

/* Each instruction set supplies this, for one row's sums and an even `count`. It may read a word
 * beyond each end of a panel. */
INLINE void multiply_terms(const Tile *tile, int bytes, Terms terms, int count, int32_t *sums);
