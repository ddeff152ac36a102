/* The kernels for 64-bit ARM processors. Those with the dot-product extension use it for bytes. */
#include "kernels.h"

#if !defined(__aarch64__) || defined(__AARCH64EB__)
const Kernels *neon_kernels(void) { return NULL; }
#else
#include <arm_neon.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

typedef float64x2_t Reals;
enum { TILE_PANELS = 1 };

#include "byte_words.h"
#include "plain.h"

INLINE Reals spread(double x) { return vdupq_n_f64(x); }
INLINE Reals load_reals(const double *from) { return vld1q_f64(from); }
INLINE Reals load_words(const int32_t *from) { return vcvtq_f64_s64(vmovl_s32(vld1_s32(from))); }
INLINE Reals load_totals(const int64_t *from) { return vcvtq_f64_s64(vld1q_s64(from)); }
INLINE void store_floors(int32_t *to, Reals x) { vst1_s32(to, vmovn_s64(vcvtmq_s64_f64(x))); }
INLINE Reals floored(Reals x) { return vrndmq_f64(x); }
INLINE Reals lesser(Reals a, Reals b) { return vminq_f64(a, b); }
INLINE Reals greater(Reals a, Reals b) { return vmaxq_f64(a, b); }
INLINE Reals fused(Reals a, Reals b, Reals c) { return vfmaq_f64(c, a, b); }

/* A register has the sums of four columns, so a tile takes 24 of the 32 registers. */
enum { QUARTERS = 4, QUARTER_BYTES = PANEL_WORD_BYTES / QUARTERS };

typedef enum { HALFWORDS, BYTES, DOT_BYTES } Form;

/* Adds the products of a word of inputs with a word of each of four columns. */
INLINE int32x4_t add_products(int32x4_t sum, const char *w, const char *x, Form form) {
    if (form == HALFWORDS) {
        const int16x4x2_t weights = vld2_s16((const int16_t *)w);
        sum = vmlal_n_s16(sum, weights.val[0], ((const int16_t *)x)[0]);
        return vmlal_n_s16(sum, weights.val[1], ((const int16_t *)x)[1]);
    }
    int32_t word;
    memcpy(&word, x, sizeof word);
    const int8x16_t inputs = vreinterpretq_s8_s32(vdupq_n_s32(word));
    /* Both operands must have a sign, so the weights lose their middle. */
    const int8x16_t weights = veorq_s8(vld1q_s8((const int8_t *)w), vdupq_n_s8(INT8_MIN));
    if (form == DOT_BYTES) {
        /* Older compilers offer the intrinsic only if the whole file may use it. */
        __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(inputs));
        return sum;
    }
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(weights), vget_low_s8(inputs)));
    return vaddq_s32(sum, vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(weights, inputs))));
}

INLINE int middle_weight(const Linear *l) { return (void)l, -INT8_MIN; }

INLINE void multiply_rows(Tile t, Form form, TileSums sums, int rows) {
    int32x4_t own[TILE_ROWS][QUARTERS];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int n = 0; n < QUARTERS; n++) own[i][n] = vdupq_n_s32(0);
    for (int word = 0; word < t.words; word++, t.x += WORD_BYTES, t.w += PANEL_WORD_BYTES) {
        __builtin_prefetch(t.ahead + word / UNROLL * t.ahead_step, 0, 2);
        UNROLLED for (int n = 0; n < QUARTERS; n++)
            UNROLLED for (int i = 0; i < rows; i++)
                own[i][n] =
                    add_products(own[i][n], t.w + n * QUARTER_BYTES, t.x + i * t.x_stride, form);
    }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int n = 0; n < QUARTERS; n++) vst1q_s32(sums[i] + 4 * n, own[i][n]);
}

static void multiply_halfwords(const Tile *tile, TileSums sums) {
    WITH_ROWS(tile->rows, multiply_rows, *tile, HALFWORDS, sums)
}

#if defined(__ARM_FEATURE_DOTPROD) /* As on every Mac. */
static int has_dot_product(void) { return 1; }
#elif defined(__linux__)
static int has_dot_product(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#else
static int has_dot_product(void) { return 0; }
#endif

#if defined(__ARM_FEATURE_DOTPROD)
#define MAY_USE_DOT_PRODUCT
#elif defined(__clang__)
#define MAY_USE_DOT_PRODUCT __attribute__((target("dotprod")))
#else
#define MAY_USE_DOT_PRODUCT __attribute__((target("arch=armv8.2-a+dotprod")))
#endif

MAY_USE_DOT_PRODUCT static void multiply_dot_bytes(const Tile *tile, TileSums sums) {
    WITH_ROWS(tile->rows, multiply_rows, *tile, DOT_BYTES, sums)
}

static int uses_dot_product; /* Set before any kernel can be called. */

static void multiply_bytes(const Tile *tile, int byte_run, TileSums sums) {
    (void)byte_run;
    if (uses_dot_product) multiply_dot_bytes(tile, sums);
    else WITH_ROWS(tile->rows, multiply_rows, *tile, BYTES, sums)
}

/* An unaligned load brings a term's weight to the bottom of each word. */
INLINE void multiply_terms(const Tile *tile, int bytes, Terms terms, int count, int32_t *sums) {
    const int16x4_t mask = vdup_n_s16(bytes ? UINT8_MAX : -1);
    int32x4_t own[QUARTERS];
    UNROLLED for (int n = 0; n < QUARTERS; n++) own[n] = vld1q_s32(sums + 4 * n);
    for (int term = 0; term < count; term++) {
        const int8_t *w = (const int8_t *)tile->w + terms.offsets[term];
        UNROLLED for (int n = 0; n < QUARTERS; n++) {
            const int32x4_t words = vreinterpretq_s32_s8(vld1q_s8(w + n * QUARTER_BYTES));
            own[n] = vmlal_n_s16(own[n], vand_s16(vmovn_s32(words), mask), terms.values[term]);
        }
    }
    UNROLLED for (int n = 0; n < QUARTERS; n++) vst1q_s32(sums + 4 * n, own[n]);
}

const Kernels *neon_kernels(void) {
    uses_dot_product = has_dot_product();
    return &KERNELS;
}
#endif
