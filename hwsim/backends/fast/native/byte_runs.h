/* Packs a row of 8-bit activations for AVX2, which sums their products in 16 bits.
 *
 * A word holds four inputs. The instruction that multiplies bytes adds the products of the first
 * pair into one 16-bit lane, and those of the second pair into another. The kernel goes on adding
 * to these lanes for a run of words. Two things could go wrong, and neither is left to chance:
 *
 * - The instruction saturates. The weights are from 0 to w_peak, which bounds the sum of a pair.
 * - A lane wraps. It starts at minus what the middle weight would add to it, so it ends at the dot
 *   product with centred weights. By Cauchy-Schwarz, that is at most the product of two norms.
 *
 * An activation that breaks either bound is replaced by 0, and listed as a term by itself.
 */
#pragma once
#include "interpreter.h"

enum { STEP = UNROLL * WORD_BYTES }; /* The inputs that the kernel takes at a time. */

/* For each of the two lanes. */
typedef struct {
    int32_t sums[2], squares[2];
    int32_t unsafe; /* Whether an input is no byte, or a pair could saturate. */
} Lanes;

INLINE int lane_of(int input) { return input / 2 % 2; }
INLINE int middle_weight(const Linear *l) { return (l->w_peak + 1) / 2; }

INLINE void limit_squares(const Linear *l, int panels, int32_t *limits) {
    find_square_limits(l->weights, panels, l->words, l->byte_run, middle_weight(l), limits);
}

/* avx2.c supplies this. It copies `length` inputs to `bytes`, and measures them. */
INLINE Lanes narrow_to_bytes(const int32_t *x, int length, int pair_limit, int8_t *bytes);

INLINE Terms take_out(int k, const int32_t *x, int first, int8_t *bytes, Lanes *lanes,
                      Terms terms) {
    lanes->sums[lane_of(k)] -= x[k];
    lanes->squares[lane_of(k)] -= x[k] * x[k];
    bytes[k] = 0;
    return add_term(terms, first + k, x[k], WORD_BYTES);
}

/* `x` and `bytes` begin at the run, which is input `first` of its row. */
static Terms make_safe(const int32_t *x, int first, int length, int pair_limit,
                       const int32_t square_limits[2], int8_t *bytes, Lanes *lanes, Terms terms) {
    for (int k = 0; lanes->unsafe && k < length; k += 2) {
        for (int n = k; n < k + 2; n++)
            if (bytes[n] != x[n]) terms = take_out(n, x, first, bytes, lanes, terms);
        if (magnitude(bytes[k] + bytes[k + 1]) > pair_limit) {
            const int larger = k + (magnitude(x[k + 1]) > magnitude(x[k]));
            terms = take_out(larger, x, first, bytes, lanes, terms);
        }
    }
    for (int lane = 0; lane < 2; lane++)
        while (lanes->squares[lane] > square_limits[lane]) {
            int32_t largest = 0; /* A magnitude, with its index below it. */
            for (int word = 2 * lane; word < length; word += WORD_BYTES)
                for (int k = word; k < word + 2; k++)
                    largest = max_word(largest, magnitude(bytes[k]) << 16 | k);
            terms = take_out(largest & UINT16_MAX, x, first, bytes, lanes, terms);
        }
    return terms;
}

/* Each run follows a word that holds the first values of its lanes. */
static Terms pack_bytes(const Linear *l, const int32_t *x, char *to, int64_t *sum, Terms terms) {
    const int inputs = l->words * WORD_BYTES, run = l->byte_run * WORD_BYTES;
    const int pair_limit = INT16_MAX / l->w_peak, middle = middle_weight(l);
    const int32_t *limits = l->square_limits;
    int32_t total = 0;
    for (int first = 0; first < inputs; first += run, limits += 2, to += WORD_BYTES + run) {
        const int length = min_word(run, inputs - first);
        int8_t *bytes = (int8_t *)to + WORD_BYTES;
        Lanes lanes = narrow_to_bytes(x + first, length, pair_limit, bytes);
        if (lanes.unsafe | (lanes.squares[0] > limits[0]) | (lanes.squares[1] > limits[1]))
            terms = make_safe(x + first, first, length, pair_limit, limits, bytes, &lanes, terms);
        const int16_t starts[2] = {(int16_t)(-middle * lanes.sums[0]),
                                   (int16_t)(-middle * lanes.sums[1])};
        memcpy(to, starts, WORD_BYTES);
        total += lanes.sums[0] + lanes.sums[1];
    }
    *sum = total;
    return terms;
}
