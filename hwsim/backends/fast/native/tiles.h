/* A matrix product of 16-bit operands, a tile of TILE_ROWS by TILE_COLUMNS results at a time.
 *
 * The right operand is made of panels, [words][LANES], where a 32-bit word holds consecutive terms
 * of one result. Each row of the left operand is [limbs][words].
 */
#pragma once
#include <string.h>

#include "arithmetic.h"

/* Each instruction set supplies TILE_PANELS: as many as it has the registers for. */
enum { TILE_COLUMNS = TILE_PANELS * LANES };

typedef struct {
    const char *x, *w;
    size_t x_stride, panel_bytes;
    int rows, words;
    int columns;       /* A multiple of LANES. The sums of any others are never read. */
    const char *ahead; /* A share of the next panels, to prefetch meanwhile: */
    size_t ahead_step; /* this many bytes for every UNROLL words of a panel, or for every term. */
} Tile;

typedef int32_t TileSums[TILE_ROWS][TILE_COLUMNS];
typedef int64_t TileTotals[TILE_ROWS][TILE_COLUMNS];

/* Each instruction set supplies this, for one limb and one run. */
static void multiply_halfwords(const Tile *tile, TileSums sums);

/* The sums stay in registers only if the number of rows, the last argument, is a constant. */
#define WITH_ROWS(rows, function, ...)         \
    switch (rows) {                            \
    case 1: function(__VA_ARGS__, 1); break;   \
    case 2: function(__VA_ARGS__, 2); break;   \
    case 3: function(__VA_ARGS__, 3); break;   \
    case 4: function(__VA_ARGS__, 4); break;   \
    case 5: function(__VA_ARGS__, 5); break;   \
    default: function(__VA_ARGS__, TILE_ROWS); \
    }

/* Puts the tile on `panels`, at `column` of `columns`. */
INLINE void move_tile(Tile *tile, const void *panels, size_t column, size_t columns) {
    tile->w = (const char *)panels + column / LANES * tile->panel_bytes;
    tile->columns = (int)min(TILE_COLUMNS, padded(columns) - column);
}

/* The same as `tile->columns`, in a form that tells the compiler what it can be. */
INLINE size_t columns_of(const Tile *tile) {
    return TILE_PANELS == 1 ? LANES : (size_t)tile->columns / LANES * LANES;
}

/* A panel beyond the last stands for the last. */
INLINE const char *panel_of(const Tile *tile, int panel) {
    return tile->w + min_word(panel, tile->columns / LANES - 1) * tile->panel_bytes;
}

/* The extra cache line keeps the rows of a tile out of each other's cache sets. */
INLINE size_t packed_stride(size_t words, int limbs) {
    return limbs * words * WORD_BYTES + LINE_BYTES;
}

/* Each limb is padded with zeros. Only the last has a sign. */
static void pack_halfwords(const int32_t *x, int length, int words, int limbs, void *row) {
    int16_t *restrict to = row;
    for (int limb = 0; limb < limbs; limb++, to += 2 * words) {
        const int32_t mask = limb < limbs - 1 ? (1 << LIMB_BITS) - 1 : -1;
        for (int k = 0; k < length; k++) to[k] = (int16_t)(x[k] >> limb * LIMB_BITS & mask);
        for (int k = length; k < 2 * words; k++) to[k] = 0;
    }
}

/* Each run loses the zeros that all its values end in, which leaves a block range's codes. The
 * shifts follow the row, a word for each run. */
static void pack_shifted(const int32_t *x, int words, int run, void *row) {
    int16_t *restrict to = row;
    int32_t *restrict shifts = (int32_t *)row + words;
    for (int first = 0; first < 2 * words; first += 2 * run) {
        const int end = min_word(first + 2 * run, 2 * words);
        int32_t any = INT32_MIN;
        for (int k = first; k < end; k++) any |= x[k];
        const int shift = *shifts++ = __builtin_ctz(any);
        for (int k = first; k < end; k++) to[k] = (int16_t)(x[k] >> shift);
    }
}

/* Whether one call of the tile kernel gives the accumulator's value. */
INLINE int is_narrow(Summation sums, int words) {
    return sums.run >= words && sums.limbs == 1 && !sums.shifted && !sums.wrap_bits;
}

INLINE Tile part_of(const Tile *tile, int limb, int word, int words) {
    Tile part = *tile;
    part.x += (size_t)(limb * tile->words + word) * WORD_BYTES;
    part.w += (size_t)word * PANEL_WORD_BYTES;
    part.ahead += word / UNROLL * TILE_PANELS * tile->ahead_step;
    part.words = (int)min(words, tile->words - word);
    return part;
}

/* The general case: the sums of each run and limb are gathered in 64 bits. */
static void multiply_runs(const Tile *tile, Summation summation, TileTotals totals) {
    _Alignas(LINE_BYTES) TileSums sums;
    memset(totals, 0, sizeof(TileTotals));
    for (int limb = 0; limb < summation.limbs; limb++)
        for (int word = 0, n = 0; word < tile->words; word += summation.run, n++) {
            const Tile part = part_of(tile, limb, word, summation.run);
            multiply_halfwords(&part, sums);
            for (int i = 0; i < tile->rows; i++) {
                const int32_t *row = (const int32_t *)(tile->x + i * tile->x_stride);
                const int shift = summation.shifted ? row[tile->words + n] : limb * LIMB_BITS;
                for (int j = 0; j < TILE_COLUMNS; j++)
                    totals[i][j] += shift_left(sums[i][j], shift);
            }
        }
}

INLINE void wrap_totals(int64_t *totals, size_t length, Summation sums) {
    if (sums.wrap_bits)
        for (size_t j = 0; j < length; j++) totals[j] = wrap(totals[j], sums.wrap_bits);
}
