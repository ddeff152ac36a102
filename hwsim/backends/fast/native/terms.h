/* Activations that are multiplied one at a time, and not by the tile kernels. */
#pragma once
#include "tiles.h"

/* Adds input `k` of a row to a list, for a panel that has `in_word` weights in each word. */
INLINE Terms add_term(Terms list, unsigned k, int32_t value, unsigned in_word) {
    *list.offsets++ = k / in_word * PANEL_WORD_BYTES + k % in_word * (WORD_BYTES / in_word);
    *list.values++ = (int16_t)value;
    return list;
}

/* Each instruction set supplies this. It lists the places of the values above `bar`, and may read
 * and write up to `length` padded. */
static int list_above(const int32_t *s, int length, int32_t bar, int32_t *list);

INLINE int terms_between(Terms first, Terms end) { return (int)(end.values - first.values); }

/* Each instruction set supplies this, for one row's sums and an even `count`. It may read a word
 * beyond each end of a panel. */
INLINE void multiply_terms(const Tile *tile, int bytes, Terms terms, int count, int32_t *sums);
