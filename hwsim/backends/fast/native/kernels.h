/* What Python hands to the kernels. cffi reads this file too, so it holds only declarations.
 *
 * Every tensor is int32 and holds codes less their zero point: the `x'` of docs/numerics.md,
 * which includes the exponents of a block range.
 * The kernels allocate nothing and keep no state, so threads can share one Program.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum {
    LANES = 16,      /* Rows, heads and per-column constants are padded to a multiple of this. */
    UNROLL = 4,      /* A run of a matrix product is a multiple of this many words. */
    TILE_ROWS = 6,   /* The rows of a matrix product that are multiplied at a time. */
    BLOCK_ROWS = 96, /* The rows of a matrix product that are packed at a time. */
    LIMB_BITS = 8,
    MAX_LIMBS = 3,
    LINE_BYTES = 64,
    HUGE_PAGE_BYTES = 2 << 20
};

typedef enum { HALF_UP, HALF_EVEN, HALF_AWAY, FLOOR, TOWARD_ZERO } Rounding;

/* ATTEND is a scores, a softmax and a context in one. */
typedef enum {
    GATHER, RESCALE, LINEAR, APPEND, FIRST, ROTARY, ATTEND,
    ADD, MULTIPLY, NORM, ACTIVATION, ROTATE, TOKEN_RANGE, BLOCK_RANGE
} Kind;

/* Whose tokens a cache holds: the row's own sequence, or the source that the decoder reads. */
typedef enum { OWN, SOURCE } Sequence;

typedef enum { TOKENS, POSITIONS, SEGMENTS } Index;

/* An operation's output stage. */
typedef struct {
    int32_t lowest, highest;
    const int64_t *bias, *multiplier, *shift;
    /* The bias, and multiplier / 2^shift. Null if a value with its bias may not fit a double. */
    const double *real_bias, *slope;
} Requantizer;

/* How the sums of a matrix product are kept exact. weight_layout.py chooses. */
typedef struct {
    int run;       /* A 32-bit sum takes this many words. */
    int limbs;     /* Each left operand is split into this many, of LIMB_BITS. */
    int shifted;   /* Whether each run of a left operand is packed with a shift of its own. */
    int wrap_bits; /* The accumulator's width, or 0 if no sum can pass it. */
} Summation;

typedef struct {
    const void *table;
    int element_bytes, zero;
    Index index;
} Gather;

typedef struct {
    /* [outputs / LANES][words][LANES]. A 32-bit word holds consecutive inputs of one output. */
    const void *weights;
    int inputs, words;
    Summation sums;
    int byte_run; /* If not 0, operands are bytes, and AVX2 sums this many words in 16 bits. */
    /* [runs][2]: the most that the squares of the inputs of each lane may add up to. */
    const int32_t *square_limits;
    int w_offset; /* Was taken from each weight. It makes bytes unsigned. */
    int w_peak;   /* No packed weight has a greater magnitude. */
    int row_scaled;
} Linear;

/* A cache is [cells][heads][width, padded], with one token in each cell. */
typedef struct {
    Sequence sequence;
    int element_bytes, heads, width;
} Cache;

typedef struct {
    const int32_t *table, *position_bias;
    int reach, causal, index_bits, fraction_bits, table_shift, sum_bits, reciprocal_bits;
    int horizon; /* A score this far below the largest gets a probability of 0. */
} Softmax;

/* The product with a cache. */
typedef struct {
    Cache cache;
    int peak;       /* No cached element has a greater magnitude. */
    Summation sums; /* The run is 0 if the cached elements are wider than 16 bits. */
} HeadProduct;

typedef struct {
    int heads;
    HeadProduct scores, context;
    int byte_scores; /* Whether queries and keys may be multiplied as bytes. */
    Requantizer score_requantizer;
    Softmax softmax;
} Attention;

typedef struct {
    const int32_t *table;
    int width;
} Rotary;

typedef struct {
    int left_shift, right_shift;
} Add;

typedef struct {
    const int32_t *gain;
    int64_t epsilon;
    int centred, norm_bits;
} Norm;

typedef struct {
    const int32_t *table;
    int segments, segment_shift;
    int reach;       /* From this magnitude on, there is no bump. */
    int odd, height; /* For tanh. */
    int narrow;      /* Whether 32 bits are enough to interpolate. */
} Activation;

typedef struct {
    int block;
    int narrow; /* Whether the sums fit 32 bits. */
} Rotate;

typedef struct {
    int64_t multiplier;
    int shift, code_shift, reciprocal_bits, step_bits;
} TokenRange;

typedef struct {
    int block, code_bits, max_exponent;
} BlockRange;

typedef struct {
    Kind kind;
    int inputs[3], output; /* Indices of buffers. */
    int channels;
    Requantizer requantizer;
    union {
        Gather gather;
        Linear linear;
        Cache append;
        Rotary rotary;
        Attention attend;
        Add add;
        Norm norm;
        Activation activation;
        Rotate rotate;
        TokenRange token_range;
        BlockRange block_range;
    };
} Op;

typedef struct {
    const Op *ops;
    int length;
    Rounding rounding;
} Program;

typedef struct {
    void *data;
    int32_t *steps; /* [rows], where a token range leaves them. */
} Buffer;

/* The cells of a sequence's tokens are cell_lists[start] to cell_lists[start + length - 1]. */
typedef struct {
    int32_t start, length;
} Span;

/* One token. Rows never interact, except through the cells that they list. */
typedef struct {
    int32_t indices[3]; /* By Index. */
    Span spans[2];      /* By Sequence. */
} Row;

/* A place in a list of single activations. Each has the offset of its first weight in a panel. */
typedef struct {
    uint32_t *offsets;
    int16_t *values;
} Terms;

typedef struct {
    const Row *rows;
    int row_count;
    int key_stride; /* At least the longest span, and a multiple of LANES. */
    const int32_t *cell_lists;
    const Buffer *buffers;
    int64_t *totals; /* Scratch: one row of any tensor, of a cache, or of scores. */
    int32_t *words;  /* Scratch: the same, or one head's scores for a tile, and a list. */
    void *packed;    /* Scratch: narrow left operands. */
    void *panels;    /* Scratch: one head's keys and values. */
    Terms terms;     /* Scratch: as many as a block has activations. */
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
    /* The binary logarithm of the sum of 2^(logit / 2^fraction_bits). */
    double (*log_mass)(const int32_t *logits, int vocabulary, int fraction_bits);
    /* Repeats the matrix kernel on operands that stay in the cache. Returns the MACs done. */
    int64_t (*spin)(int byte_run, int repeats);
} Kernels;

/* Starts on a cache line, and is given back with `free`. Null if there is none. */
void *allocate(size_t bytes, int wants_huge_pages);

/* Writes `codes - zero` as a Linear's `weights`, which wrap to `element_bytes` as the codes do. */
void pack_panels(const void *codes, int outputs, int inputs, int element_bytes, int zero,
                 int padding, void *panels);

/* Whether the sum of a run may pass 32 bits, for weights that are halfwords, and inputs from
 * `-below` to `above`. A run has at most 2^16 words. */
int may_overflow(const int16_t *weights, int panels, int words, int below, int above, int run);

/* Writes the `square_limits` of weights that are bytes, centred on `middle`. */
void find_square_limits(const uint8_t *weights, int panels, int words, int run, int middle,
                        int32_t *limits);

/* Each gives null if this processor cannot run it. */
const Kernels *avx512_kernels(void);
const Kernels *avx2_kernels(void);
const Kernels *neon_kernels(void);
const Kernels *portable_kernels(void);
