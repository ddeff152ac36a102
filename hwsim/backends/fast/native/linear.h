/* The product with a weight matrix, a tile of TILE_ROWS by TILE_COLUMNS results at a time.
 *
 * A tile's panels of weights stay in the cache while a block of packed rows passes them, so the
 * weights are read from memory once for each block.
 */
#pragma once
#include "operands.h"
#include "requantizer.h"

/* Each instruction set supplies this, and portable.c shows what it computes. */
static void multiply_bytes(const Tile *tile, int byte_run, TileSums sums);

/* For rows that are all one run. `tile->x` is null if there is no dense part. */
INLINE void multiply_tile(const Linear *l, const Tile *tile, const Terms *terms, TileSums sums) {
    if (!tile->x) memset(sums, 0, sizeof(TileSums));
    else if (l->byte_run) multiply_bytes(tile, l->byte_run, sums);
    else multiply_halfwords(tile, sums);

    Tile rest = *tile;
    if (tile->x) rest.ahead_step = 0; /* The dense part has prefetched this tile's share. */
    for (int i = 0; i < tile->rows; i++) {
        const int count = terms_between(terms[i], terms[i + 1]);
        if (count) multiply_terms(&rest, l->byte_run, terms[i], count, sums[i]);
        rest.ahead += count * rest.ahead_step;
    }
}

/* The usual case: the whole of each sum fits 32 bits. */
INLINE void narrow_sums(const Linear *l, const Tile *tile, const Operands *x, int row,
                        TileSums sums) {
    multiply_tile(l, tile, x->terms + row, sums);
    for (int i = 0; i < tile->rows; i++)
        for (int j = 0; j < TILE_COLUMNS; j++) sums[i][j] += (int32_t)x->starts[row + i];
}

INLINE RowScale step_of(const int32_t *steps, int row) {
    return (RowScale){steps ? steps[row] : 1, 0};
}

INLINE void narrow_tile(const Op *op, Output out, const Tile *tile, const Operands *x, int row,
                        const int32_t *steps, int32_t *y) {
    _Alignas(LINE_BYTES) TileSums sums;
    narrow_sums(&op->linear, tile, x, row, sums);
    for (int i = 0; i < tile->rows; i++, y += padded(op->channels))
        requantize(out, words(sums[i]), columns_of(tile), step_of(steps, row + i), y);
}

INLINE void wide_tile(const Op *op, Output out, const Tile *tile, const Operands *x, int row,
                      const int32_t *steps, int32_t *y) {
    const Linear *l = &op->linear;
    _Alignas(LINE_BYTES) TileTotals wide;
    if (tile->x && !l->byte_run) {
        multiply_runs(tile, l->sums, wide);
    } else {
        _Alignas(LINE_BYTES) TileSums sums;
        multiply_tile(l, tile, x->terms + row, sums);
        for (int i = 0; i < tile->rows; i++)
            for (int j = 0; j < TILE_COLUMNS; j++) wide[i][j] = sums[i][j];
    }
    for (int i = 0; i < tile->rows; i++, y += padded(op->channels)) {
        for (int j = 0; j < TILE_COLUMNS; j++) wide[i][j] += x->starts[row + i];
        wrap_totals(wide[i], TILE_COLUMNS, l->sums);
        requantize(out, totals(wide[i]), columns_of(tile), step_of(steps, row + i), y);
    }
}

/* The next panels are prefetched evenly, a step for every UNROLL words of a panel that a tile
 * multiplies, or else for every term. These are the steps of `rows` rows from `first`. */
INLINE size_t prefetch_steps(const Linear *l, const Operands *x, int first, int rows) {
    if (!x->dense) return terms_between(x->terms[first], x->terms[first + rows]);
    return (rows + TILE_ROWS - 1) / TILE_ROWS * (l->words / UNROLL * TILE_PANELS);
}

INLINE void linear_block(const Op *op, const Batch *batch, int first, int rows, Rounding rounding) {
    const Linear *l = &op->linear;
    const int32_t *steps = l->row_scaled ? batch->buffers[op->inputs[0]].steps + first : NULL;
    const int narrow = is_narrow(l->sums, l->words) && (l->byte_run || !l->w_offset);
    Operands x;
    pack(l, row_of(batch, op->inputs[0], first, l->inputs), rows, batch, &x);

    const size_t columns = padded(op->channels), all_steps = prefetch_steps(l, &x, 0, rows);
    const size_t panel_bytes = (size_t)l->words * PANEL_WORD_BYTES;
    Tile tile = {.x_stride = x.stride, .panel_bytes = panel_bytes, .words = l->words};
    tile.ahead_step = min(TILE_PANELS * panel_bytes / max(all_steps, 1), LINE_BYTES);
    const Output stage = output_of(&op->requantizer, rounding);
    for (size_t column = 0; column < columns; column += TILE_COLUMNS) {
        move_tile(&tile, l->weights, column, columns);
        tile.ahead = tile.w + (column + TILE_COLUMNS < columns ? TILE_PANELS * panel_bytes : 0);
        const Output out = from_column(stage, column);
        for (int i = 0; i < rows; i += TILE_ROWS) {
            tile.x = x.dense ? x.dense + i * x.stride : NULL;
            tile.rows = (int)min(TILE_ROWS, rows - i);
            int32_t *y = row_of(batch, op->output, first + i, op->channels) + column;
            for (int n = 0; n < tile.rows; n++)
                for (int j = LANES - 1; j < TILE_COLUMNS; j += LANES)
                    __builtin_prefetch(y + n * columns + j, 1);
            if (narrow) narrow_tile(op, out, &tile, &x, i, steps, y);
            else wide_tile(op, out, &tile, &x, i, steps, y);
            tile.ahead += prefetch_steps(l, &x, i, tile.rows) * tile.ahead_step;
        }
    }
}

static void linear(const Op *op, const Batch *batch, Rounding rounding) {
    /* Blocks of one size, since a short last block would wait for memory. */
    const int blocks = (batch->row_count + BLOCK_ROWS - 1) / BLOCK_ROWS;
    const int rows = (batch->row_count + blocks * TILE_ROWS - 1) / (blocks * TILE_ROWS) * TILE_ROWS;
    for (int first = 0; first < batch->row_count; first += rows) {
        const int count = min_word(rows, batch->row_count - first);
        WITH_ROUNDING(rounding, linear_block, op, batch, first, count);
    }
}

static int64_t spin(int byte_run, int repeats) {
    enum { WORDS = 128, STRIDE = 2 * WORDS * WORD_BYTES + LINE_BYTES };
    _Alignas(LINE_BYTES) int16_t x[TILE_ROWS * STRIDE / 2] = {1}, w[WORDS * LANES * 2] = {1};
    _Alignas(LINE_BYTES) TileSums sums;
    const Tile tile = {.x = (char *)x, .w = (char *)w, .x_stride = STRIDE, .rows = TILE_ROWS,
                       .words = WORDS, .columns = TILE_COLUMNS, .ahead = (char *)w};
    for (int n = 0; n < repeats; n++) {
        if (byte_run) multiply_bytes(&tile, byte_run, sums);
        else multiply_halfwords(&tile, sums);
        __asm__ volatile("" : : "r"(sums), "r"(x), "r"(w) : "memory"); /* Keeps the work alive. */
    }
    return (int64_t)repeats * TILE_ROWS * TILE_COLUMNS * WORDS * (byte_run ? 4 : 2);
}
