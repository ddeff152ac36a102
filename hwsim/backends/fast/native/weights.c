/* The weights' side of the bound that byte_runs.h keeps to. */
#include "arithmetic.h"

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
