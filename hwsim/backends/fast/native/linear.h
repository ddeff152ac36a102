/* The product with a weight matrix, a tile of TILE_ROWS by LANES results at a time.
 *
 * A panel of weights (LANES outputs) stays in the cache while a block of packed rows passes it, so
 * the weights are read from memory once for each block.
 */
#pragma once
#include <string.h>

#include "operands.h"

enum { TILE_ROWS = 6, PANEL_WORD_BYTES = LANES * WORD_BYTES };

typedef struct {
    const char *x, *w;
    size_t x_stride;
    int rows, words;
    const char *ahead; /* A share of the next panel, to prefetch meanwhile: */
    size_t ahead_step; /* this many bytes for every UNROLL words. */
} Tile;

typedef int32_t TileSums[TILE_ROWS][LANES];

/* Each instruction set supplies these, and portable.c shows what they compute. */
static void multiply_halfwords(const Tile *tile, TileSums sums);
static void multiply_bytes(const Tile *tile, int byte_run, TileSums sums);
INLINE void add_terms(const char *w, int bytes, const Term *term, const Term *end, int32_t *sums);
INLINE void scale_sums(const Op *op, size_t column, int rows, const int64_t *starts, TileSums sums,
                       int32_t *y);

/* The 32-bit sums of one run. `tile->x` is null if there is no dense part. A row that has terms is
 * all one run. */
INLINE void multiply_tile(const Linear *l, const Tile *tile, const Term *const *terms,
                          TileSums sums) {
    if (!tile->x) memset(sums, 0, sizeof(TileSums));
    else if (l->byte_run) multiply_bytes(tile, l->byte_run, sums);
    else multiply_halfwords(tile, sums);

    /* The tile kernels prefetch as they go. Without them, it is done here. */
    const size_t share = tile->x ? 0 : tile->words / UNROLL * tile->ahead_step / TILE_ROWS;
    for (int i = 0; i < tile->rows; i++) {
        for (size_t n = 0; n < share; n += LINE_BYTES)
            __builtin_prefetch(tile->ahead + i * share + n);
        if (terms[i] < terms[i + 1])
            add_terms(tile->w, l->byte_run, terms[i], terms[i + 1], sums[i]);
    }
}

/* The general case: the sums of each run and limb are gathered and requantized in 64 bits. */
INLINE void wide_tile(const Op *op, const Tile *tile, const Term *const *terms, size_t column,
                      const int64_t *starts, const RowScale *scales, int32_t *restrict y,
                      Rounding rounding) {
    const Linear *l = &op->linear;
    _Alignas(LINE_BYTES) int64_t totals[TILE_ROWS][LANES];
    _Alignas(LINE_BYTES) TileSums sums;
    for (int i = 0; i < tile->rows; i++)
        for (int j = 0; j < LANES; j++) totals[i][j] = starts[i];

    const int limbs = tile->x ? l->limbs : 1, run = tile->x ? l->run : l->words;
    for (int limb = 0; limb < limbs; limb++)
        for (int word = 0; word < l->words; word += run) {
            Tile part = *tile;
            if (part.x) part.x += limb * BLOCK_ROWS * tile->x_stride + (size_t)word * WORD_BYTES;
            part.w += (size_t)word * PANEL_WORD_BYTES;
            part.ahead += word / UNROLL * tile->ahead_step;
            part.words = (int)min(run, l->words - word);
            multiply_tile(l, &part, terms, sums);
            for (int i = 0; i < tile->rows; i++)
                for (int j = 0; j < LANES; j++)
                    totals[i][j] += shift_left(sums[i][j], limb * LIMB_BITS);
        }

    const Output out = output_of(op, rounding);
    const int bits = op->accumulator_bits;
    for (int i = 0; i < tile->rows; i++, y += padded(op->channels)) {
        const int64_t r = scales ? scales[i].r : 1;
        for (size_t j = 0; j < LANES; j++)
            y[j] = requantize(out, wrap(totals[i][j], bits) * r, column + j);
    }
}

static void linear_block(const Op *op, const Batch *batch, int first, int rows, Rounding rounding) {
    const Linear *l = &op->linear;
    const RowScale *scales = l->row_scaled ? batch->buffers[op->inputs[0]].scales + first : NULL;
    Operands x;
    pack(l, row_of(batch, op->inputs[0], first, l->inputs), rows, batch, &x);

    const size_t tiles = (rows + TILE_ROWS - 1) / TILE_ROWS, columns = padded(op->channels);
    const size_t panel_bytes = (size_t)l->words * PANEL_WORD_BYTES;
    Tile tile = {.w = l->weights, .x_stride = x.stride, .words = l->words};
    tile.ahead_step = min(UNROLL * PANEL_WORD_BYTES / tiles, LINE_BYTES);
    for (size_t column = 0; column < columns; column += LANES, tile.w += panel_bytes) {
        tile.ahead = column + LANES < columns ? tile.w + panel_bytes : tile.w;
        for (int i = 0; i < rows; i += TILE_ROWS) {
            tile.x = x.dense ? x.dense + i * x.stride : NULL;
            tile.rows = (int)min(TILE_ROWS, rows - i);
            int32_t *y = row_of(batch, op->output, first + i, op->channels) + column;
            if (l->slope) {
                _Alignas(LINE_BYTES) TileSums sums;
                multiply_tile(l, &tile, x.terms + i, sums);
                scale_sums(op, column, tile.rows, x.starts + i, sums, y);
            } else {
                WITH_ROUNDING(rounding, wide_tile, op, &tile, x.terms + i, column, x.starts + i,
                              scales ? scales + i : NULL, y);
            }
            tile.ahead += l->words / UNROLL * tile.ahead_step;
        }
    }
}

static void linear(const Op *op, const Batch *batch, Rounding rounding) {
    /* Blocks of one size, since a short last block would wait for memory. */
    const int blocks = (batch->row_count + BLOCK_ROWS - 1) / BLOCK_ROWS;
    const int rows = (batch->row_count + blocks * TILE_ROWS - 1) / (blocks * TILE_ROWS) * TILE_ROWS;
    for (int first = 0; first < batch->row_count; first += rows)
        linear_block(op, batch, first, (int)min(rows, batch->row_count - first), rounding);
}

static int64_t spin(int byte_run, int repeats) {
    enum { WORDS = 128, STRIDE = WORDS * WORD_BYTES + LINE_BYTES };
    _Alignas(LINE_BYTES) int16_t x[TILE_ROWS * STRIDE / 2] = {1}, w[WORDS * LANES * 2] = {1};
    _Alignas(LINE_BYTES) TileSums sums;
    const Tile tile = {(char *)x, (char *)w, STRIDE, TILE_ROWS, WORDS, (char *)w, 0};
    for (int n = 0; n < repeats; n++) {
        if (byte_run) multiply_bytes(&tile, byte_run, sums);
        else multiply_halfwords(&tile, sums);
        __asm__ volatile("" : : "r"(sums), "r"(x), "r"(w) : "memory"); /* Keeps the work alive. */
    }
    return (int64_t)repeats * TILE_ROWS * LANES * WORDS * (byte_run ? 4 : 2);
}
