/* The covariance of a tensor that is mostly zeros. Its rows come in `count` parts. */
#include <stdlib.h>

#include "clones.h"

/* A value that is not zero. Each row's entries end in one whose column is beyond the last. */
typedef struct Entry {
    uint32_t column;
    float value;
} Entry;

/* The rest of a row, in the list of all the rows whose next entry is in the same column. */
typedef struct Row {
    const Entry *entries;
    struct Row *next;
} Row;

static void file_row(Row *row, Row **lists) {
    row->next = lists[row->entries->column];
    lists[row->entries->column] = row;
}

CLONED static size_t count_entries(const float *x, size_t length) {
    size_t count = 0;
    for (size_t i = 0; i < length; i++) count += x[i] != 0;
    return count;
}

/* Returns the end of the row's entries, and adds them to `totals`. */
static Entry *list_entries(const float *x, size_t columns, Entry *entries, double *totals) {
    Entry *end = entries;
    for (size_t c = 0; c < columns; c++) {
        *end = (Entry){(uint32_t)c, x[c]};
        end += x[c] != 0;
    }
    for (; entries < end; entries++) totals[entries->column] += entries->value;
    *end = (Entry){(uint32_t)columns, 0};
    return end + 1;
}

/* The upper triangle, one line at a time, so that its sums stay in the processor's cache. */
static void fill_lines(Row **lists, const double *totals, size_t rows, size_t columns, double *sums,
                       float *covariance) {
    const double share = 1.0 / rows;
    for (size_t a = 0; a < columns; a++) {
        for (size_t b = a; b < columns; b++) sums[b] = -totals[a] * share * totals[b];
        for (Row *row = lists[a], *next; row; row = next) {
            next = row->next;
            if (next) __builtin_prefetch(next->entries);
            const double value = row->entries->value;
            for (const Entry *e = row->entries++; e->column < columns; e++)
                sums[e->column] += value * e->value;
            file_row(row, lists);
        }
        for (size_t b = a; b < columns; b++) covariance[a * columns + b] = (float)(sums[b] * share);
    }
}

static void mirror(float *square, size_t size) {
    enum { TILE = 8 };
    for (size_t top = 0; top < size; top += TILE)
        for (size_t b = top; b < size; b++)
            for (size_t a = top; a < lesser(top + TILE, b); a++)
                square[b * size + a] = square[a * size + b];
}

/* Returns 0 if there is no memory. */
int sparse_covariance(const float **parts, const size_t *lengths, size_t count, size_t columns,
                      float *covariance) {
    size_t height = 0, used = 0;
    for (size_t p = 0; p < count; p++) {
        height += lengths[p];
        used += count_entries(parts[p], lengths[p] * columns);
    }
    Entry *entries = malloc((used + height) * sizeof *entries);
    Row *rows = malloc(height * sizeof *rows), **lists = calloc(columns + 1, sizeof *lists);
    double *totals = calloc(2 * columns, sizeof *totals);
    const int has_memory = entries && rows && lists && totals;
    if (has_memory) {
        Entry *end = entries;
        Row *row = rows;
        for (size_t p = 0; p < count; p++)
            for (size_t r = 0; r < lengths[p]; r++, row++) {
                row->entries = end;
                end = list_entries(parts[p] + r * columns, columns, end, totals);
                file_row(row, lists);
            }
        fill_lines(lists, totals, height, columns, totals + columns, covariance);
        mirror(covariance, columns);
    }
    free(entries), free(rows), free(lists), free(totals);
    return has_memory;
}
