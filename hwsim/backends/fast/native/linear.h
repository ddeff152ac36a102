/* The product with a weight matrix, a tile of TILE_ROWS by LANES results at a time.
 *
 * A panel of weights (LANES outputs) stays in the first-level cache while a block of packed rows
 * passes it, so the weights are read from memory once for each block.
 */
#pragma once
#include "arithmetic.h"

enum { TILE_ROWS = 6, WORD_BYTES = 4, PANEL_WORD_BYTES = LANES * WORD_BYTES };

typedef struct {
    const char *x, *w;
    size_t x_stride;
    int rows, words;
    const char *ahead; /* A share of the next panel, to prefetch meanwhile: */
    size_t ahead_step; /* this many bytes for every UNROLL words. */
} Tile;

typedef int32_t TileSums[TILE_ROWS][LANES];

/* Each instruction set supplies these. Bytes are unsigned in x and signed in w. */
static void multiply_halfwords(const Tile *tile, TileSums sums);
static void multiply_bytes(const Tile *tile, int byte_run, TileSums sums);
static void scale_sums(const Op *op, size_t column, int rows, TileSums sums, int32_t *y);

/* The extra cache line keeps the rows of a tile out of each other's cache sets. */
INLINE size_t packed_stride(const Linear *l) { return (size_t)l->words * WORD_BYTES + LINE_BYTES; }

/* Padding is left as it is, because the weights that it meets are zero. */
static void pack_row(const Linear *l, const int32_t *x, void *packed) {
    const int inputs = l->inputs, offset = l->x_offset, half = 1 << (LIMB_BITS - 1);
    if (l->byte_run) {
        uint8_t *restrict bytes = packed;
        for (int k = 0; k < inputs; k++) bytes[k] = (uint8_t)(x[k] - offset);
    } else if (l->limbs == 1) {
        int16_t *restrict halfwords = packed;
        for (int k = 0; k < inputs; k++) halfwords[k] = (int16_t)x[k];
    } else {
        int16_t *restrict low = packed;
        int16_t *restrict high = low + BLOCK_ROWS * packed_stride(l) / sizeof *low;
        for (int k = 0; k < inputs; k++) {
            high[k] = (int16_t)((x[k] + half) >> LIMB_BITS);
            low[k] = (int16_t)(x[k] - high[k] * 2 * half);
        }
    }
}

static int64_t row_sum(const int32_t *x, int length) {
    int64_t sum = 0;
    for (int k = 0; k < length; k++) sum += x[k];
    return sum;
}

INLINE void multiply_tile(const Linear *l, const Tile *tile, TileSums sums) {
    if (l->byte_run) multiply_bytes(tile, l->byte_run, sums);
    else multiply_halfwords(tile, sums);
}

/* The general case: the 32-bit sums of each run and limb are gathered in 64 bits. */
INLINE void wide_tile(const Op *op, const Tile *tile, size_t column, const int64_t *row_starts,
                      const RowScale *scales, int32_t *restrict y, Rounding rounding) {
    const Linear *l = &op->linear;
    _Alignas(LINE_BYTES) int64_t totals[TILE_ROWS][LANES];
    _Alignas(LINE_BYTES) TileSums sums;
    for (int i = 0; i < tile->rows; i++)
        for (int j = 0; j < LANES; j++) totals[i][j] = row_starts[i] + l->column_start[column + j];

    for (int limb = 0; limb < l->limbs; limb++)
        for (int word = 0; word < l->words; word += l->run) {
            Tile part = *tile;
            part.x += limb * BLOCK_ROWS * tile->x_stride + (size_t)word * WORD_BYTES;
            part.w += (size_t)word * PANEL_WORD_BYTES;
            part.ahead += word / UNROLL * tile->ahead_step;
            part.words = (int)min(l->run, l->words - word);
            multiply_tile(l, &part, sums);
            for (int i = 0; i < tile->rows; i++)
                for (int j = 0; j < LANES; j++)
                    totals[i][j] += shift_left(sums[i][j], limb * LIMB_BITS);
        }

    const Output out = output_of(op, rounding);
    const int bits = op->accumulator_bits;
    for (int i = 0; i < tile->rows; i++, y += padded(op->channels)) {
        if (scales)
            for (int j = 0; j < LANES; j++) totals[i][j] = wrap(totals[i][j], bits) * scales[i].r;
        else
            for (int j = 0; j < LANES; j++) totals[i][j] = wrap(totals[i][j], bits);
        for (size_t j = 0; j < LANES; j++) y[j] = requantize(out, totals[i][j], column + j);
    }
}

static void linear_block(const Op *op, const Batch *batch, int first, int rows, Rounding rounding) {
    const Linear *l = &op->linear;
    const size_t stride = packed_stride(l), panel_bytes = (size_t)l->words * PANEL_WORD_BYTES;
    const RowScale *scales = l->row_scaled ? batch->buffers[op->inputs[0]].scales + first : NULL;
    char *packed = batch->packed;
    int64_t row_starts[BLOCK_ROWS];
    for (int i = 0; i < rows; i++) {
        const int32_t *x = row_of(batch, op->inputs[0], first + i, l->inputs);
        pack_row(l, x, packed + i * stride);
        row_starts[i] = l->w_offset ? l->w_offset * row_sum(x, l->inputs) : 0;
    }

    const size_t tiles = (rows + TILE_ROWS - 1) / TILE_ROWS, columns = padded(op->channels);
    const size_t ahead_step = min(UNROLL * PANEL_WORD_BYTES / tiles, LINE_BYTES);
    const char *panel = l->weights;
    for (size_t column = 0; column < columns; column += LANES, panel += panel_bytes) {
        const char *ahead = column + LANES < columns ? panel + panel_bytes : panel;
        for (int i = 0; i < rows; i += TILE_ROWS, ahead += l->words / UNROLL * ahead_step) {
            const int height = (int)min(TILE_ROWS, rows - i);
            const Tile tile = {packed + i * stride, panel, stride, height, l->words, ahead, ahead_step};
            int32_t *y = row_of(batch, op->output, first + i, op->channels) + column;
            if (l->slope) {
                _Alignas(LINE_BYTES) TileSums sums;
                multiply_tile(l, &tile, sums);
                scale_sums(op, column, height, sums, y);
            } else {
                WITH_ROUNDING(rounding, wide_tile, op, &tile, column, row_starts + i,
                              scales ? scales + i : NULL, y);
            }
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

static int64_t spin(int repeats) {
    enum { WORDS = 256, STRIDE = WORDS * WORD_BYTES + LINE_BYTES };
    _Alignas(LINE_BYTES) int16_t x[TILE_ROWS * STRIDE / 2] = {1}, w[WORDS * LANES * 2] = {1};
    _Alignas(LINE_BYTES) TileSums sums;
    const Tile tile = {(char *)x, (char *)w, STRIDE, TILE_ROWS, WORDS, (char *)w, 0};
    for (int n = 0; n < repeats; n++) {
        multiply_halfwords(&tile, sums);
        __asm__ volatile("" : : "r"(sums), "r"(x), "r"(w) : "memory"); /* Keeps the work alive. */
    }
    return (int64_t)repeats * TILE_ROWS * LANES * WORDS * 2;
}
