/* Packs weights into panels, and measures them. weight_layout.py decides how. */
#include <string.h>

#include "arithmetic.h"

static void fill(void *panel, size_t bytes, int element_bytes, int value) {
    if (element_bytes == 1) memset(panel, value, bytes);
    else for (size_t n = 0; n < bytes / 2; n++) ((uint16_t *)panel)[n] = (uint16_t)value;
}

static void subtract(void *panel, size_t bytes, int element_bytes, int zero) {
    if (element_bytes == 1) for (size_t n = 0; n < bytes; n++) ((uint8_t *)panel)[n] -= zero;
    else for (size_t n = 0; n < bytes / 2; n++) ((uint16_t *)panel)[n] -= zero;
}

void pack_panels(const void *codes, int outputs, int inputs, int element_bytes, int zero,
                 int padding, void *panels) {
    const size_t row_bytes = (size_t)inputs * element_bytes, whole_words = row_bytes / WORD_BYTES;
    const size_t bytes = padded(inputs) * element_bytes * LANES;
    const char *row = codes;
    char *panel = panels;
    for (int first = 0; first < outputs; first += LANES, panel += bytes) {
        const int rows = min_word(LANES, outputs - first);
        if (rows * row_bytes < bytes) fill(panel, bytes, element_bytes, padding + zero);
        for (int j = 0; j < rows; j++, row += row_bytes) {
            char *to = panel + j * WORD_BYTES;
            UNROLLED for (size_t word = 0; word < whole_words; word++, to += PANEL_WORD_BYTES)
                memcpy(to, row + word * WORD_BYTES, WORD_BYTES);
            if (row_bytes % WORD_BYTES)
                memcpy(to, row + whole_words * WORD_BYTES, row_bytes % WORD_BYTES);
        }
        if (zero) subtract(panel, bytes, element_bytes, zero);
    }
}

int may_overflow(const int16_t *w, int panels, int words, int below, int above, int run) {
    for (int panel = 0; panel < panels; panel++)
        for (int first = 0; first < words; first += run) {
            uint32_t positive[2 * LANES] = {0}, negative[2 * LANES] = {0};
            for (int word = first; word < min(first + run, words); word++, w += 2 * LANES)
                for (int n = 0; n < 2 * LANES; n++) {
                    const int16_t part = w[n] > 0 ? w[n] : 0;
                    positive[n] += (uint16_t)part, negative[n] += (uint16_t)(part - w[n]);
                }
            for (int n = 0; n < 2 * LANES; n += 2) {
                const int64_t plus = (int64_t)positive[n] + positive[n + 1];
                const int64_t minus = (int64_t)negative[n] + negative[n + 1];
                if (max(above * plus + below * minus, below * plus + above * minus) > INT32_MAX)
                    return 1;
            }
        }
    return 0;
}

void find_square_limits(const uint8_t *w, int panels, int words, int run, int middle,
                        int32_t *limits) {
    /* They first hold the largest sum of squares of any output's weights in each lane. */
    const int count = (words + run - 1) / run * 2;
    for (int n = 0; n < count; n++) limits[n] = 1;
    for (int panel = 0; panel < panels; panel++)
        for (int first = 0; first < words; first += run) {
            int32_t squares[2 * LANES] = {0}, *own = limits + first / run * 2;
            for (int word = first; word < min(first + run, words); word++, w += 4 * LANES)
                for (int n = 0; n < 2 * LANES; n++) {
                    const int16_t a = w[2 * n] - middle, b = w[2 * n + 1] - middle;
                    squares[n] += a * a + b * b;
                }
            for (int n = 0; n < 2 * LANES; n += 2) {
                own[0] = max_word(own[0], squares[n]);
                own[1] = max_word(own[1], squares[n + 1]);
            }
        }
    for (int n = 0; n < count; n++) limits[n] = INT16_MAX * INT16_MAX / limits[n];
}
