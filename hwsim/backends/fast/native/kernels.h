/* What Python hands to the kernels. cffi reads this file too, so it holds only declarations.
 *
 * Every tensor is int32 and holds codes less their zero point: the `x'` of docs/numerics.md.
 * The kernels allocate nothing and keep no state, so threads can share one Program.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum {
    LANES = 16,      /* Rows, heads and per-column constants are padded to a multiple of this. */
    UNROLL = 4,      /* A run of a matrix product is one word, or a multiple of this. */
    BLOCK_ROWS = 96, /* The rows of a matrix product that are packed at a time. */
    LIMB_BITS = 8,
    LINE_BYTES = 64
};

typedef enum { HALF_UP, HALF_EVEN, HALF_AWAY, FLOOR, TOWARD_ZERO } Rounding;

typedef enum {
    GATHER, RESCALE, LINEAR, APPEND, SCORES, SOFTMAX, CONTEXT,
    ADD, MULTIPLY, NORM, ACTIVATION, ROTATE, TOKEN_RANGE
} Kind;

/* Whose tokens a cache holds: the row's own sequence, or the source that the decoder reads. */
typedef enum { OWN, SOURCE } Sequence;

typedef struct {
    const void *table;
    int element_bytes, zero, by_position;
} Gather;

/* packing.py chooses the form of each product. */
typedef struct {
    /* [outputs / LANES][words][LANES]. A 32-bit word holds consecutive inputs of one output. */
    const void *weights;
    int inputs, words;
    int byte_run; /* If not 0, operands are bytes, and a 16-bit sum takes this many words. */
    int run;      /* A 32-bit sum takes this many words. */
    int limbs;    /* 2 if each activation is split in two, at LIMB_BITS. */
    int w_offset; /* Was taken from each weight. It makes bytes unsigned. */
    int w_peak;   /* No packed weight has a greater magnitude. */
    int row_scaled;
    /* If not null, the whole requantizer is the integer nearest to sum * slope + intercept. */
    const double *slope, *intercept;
} Linear;

/* A cache is [cells][heads][width, padded], with one token in each cell. */
typedef struct {
    Sequence sequence;
    int element_bytes, heads, width;
    int narrow_keys; /* Up to this many keys, 16-bit operands and 32-bit sums are exact. */
} Attention;

typedef struct {
    const int32_t *table, *position_bias;
    int reach, causal, index_bits, fraction_bits, table_shift, sum_bits, reciprocal_bits;
} Softmax;

typedef struct {
    int left_shift, right_shift, shift;
} Add;

typedef struct {
    const int32_t *gain;
    int64_t epsilon;
    int centred, norm_bits;
} Norm;

typedef struct {
    const int64_t *table;
    int segments, segment_shift;
} Activation;

typedef struct {
    int block;
} Rotate;

typedef struct {
    int64_t multiplier;
    int shift, code_shift, reciprocal_bits, largest_step;
} TokenRange;

typedef struct {
    Kind kind;
    int inputs[2], output; /* Indices of buffers. */
    int channels;
    int32_t lowest, highest;
    const int64_t *bias, *multiplier, *shift;
    int accumulator_bits;
    Attention attention;
    union {
        Gather gather;
        Linear linear;
        Softmax softmax;
        Add add;
        Norm norm;
        Activation activation;
        Rotate rotate;
        TokenRange token_range;
    };
} Op;

typedef struct {
    const Op *ops;
    int length;
    Rounding rounding;
} Program;

typedef struct {
    int32_t r, e;
} RowScale;

typedef struct {
    void *data;
    RowScale *scales; /* [rows][heads], where a softmax or a token range leaves them. */
} Buffer;

/* The cells of a sequence's tokens are cell_lists[start] to cell_lists[start + length - 1]. */
typedef struct {
    int32_t start, length;
} Span;

/* One token. Rows never interact, except through the cells that they list. */
typedef struct {
    int32_t token, position;
    Span spans[2]; /* By Sequence. */
} Row;

/* One activation of a row, by itself. */
typedef struct {
    int32_t input, value;
} Term;

typedef struct {
    const Row *rows;
    int row_count;
    int key_stride; /* At least the longest span, and a multiple of LANES. */
    const int32_t *cell_lists;
    const Buffer *buffers;
    int64_t *wide; /* Scratch: one row of any tensor or cache. */
    void *packed;  /* Scratch: narrow operands. */
    Term *terms;   /* Scratch: as many as a block has activations. */
} Batch;

/* What a search needs to know of each row of logits. */
typedef struct {
    const int32_t *logits;
    int row_count, vocabulary;
    const int32_t *banned;
    int banned_count, wanted, fraction_bits;
    const int32_t *mass_table; /* Null if the mass is not needed. */
    int32_t *tokens;           /* [rows][wanted], the best first. */
    int64_t *distances;        /* [rows][wanted]: how far each is below the best. */
    int64_t *masses;           /* [rows] */
} Ranking;

typedef struct {
    void (*run)(const Program *, const Batch *);
    void (*rank)(const Ranking *);
    /* Repeats the matrix kernel on operands that stay in the cache. Returns the MACs done. */
    int64_t (*spin)(int byte_run, int repeats);
} Kernels;

/* Each gives null if this processor cannot run it. */
const Kernels *avx2_kernels(void);
const Kernels *portable_kernels(void);
