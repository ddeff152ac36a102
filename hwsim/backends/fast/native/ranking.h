/* The passes over the whole vocabulary that a search needs. decoding.py has the definition. */
#pragma once
#include "arithmetic.h"

enum { SCORE_FRACTION_BITS = 16, MASS_BITS = 30 };

static int is_banned(const Ranking *r, int token) {
    for (int n = 0; n < r->banned_count; n++)
        if (r->banned[n] == token) return 1;
    return 0;
}

/* Keeps `best` sorted, with the lower token first among equals. */
static void find_best(const Ranking *r, const int32_t *logits, int32_t *best) {
    enum { STRETCH = 128 };
    int64_t to_beat = INT64_MIN;
    int found = 0;
    for (int first = 0; first < r->vocabulary; first += STRETCH) {
        const int length = (int)min(STRETCH, r->vocabulary - first);
        const int32_t peak = largest_of(logits + first, length);
        for (int t = first; peak > to_beat && t < first + length; t++) {
            if (logits[t] <= to_beat || is_banned(r, t)) continue;
            found += found < r->wanted;
            int place = found - 1;
            for (; place > 0 && logits[best[place - 1]] < logits[t]; place--)
                best[place] = best[place - 1];
            best[place] = t;
            if (found == r->wanted) to_beat = logits[best[found - 1]];
        }
    }
}

static int64_t mass_between(const Ranking *r, const int32_t *logits, int32_t largest, int first,
                            int end) {
    /* Any logit this far below the largest adds nothing. */
    const uint32_t far = (uint32_t)(MASS_BITS + 1) << r->fraction_bits;
    const int up = SCORE_FRACTION_BITS - r->fraction_bits;
    int64_t total = 0;
    for (int t = first; t < end; t++) {
        const uint32_t below = (uint32_t)largest - (uint32_t)logits[t];
        const int32_t d = (int32_t)((below < far ? below : far) << up);
        total += r->mass_table[d >> 8 & 255] >> (d >> SCORE_FRACTION_BITS);
    }
    return total;
}

/* The banned tokens are in ascending order, and the runs between them are summed. */
static int64_t mass(const Ranking *r, const int32_t *logits, int32_t largest) {
    int64_t total = 0;
    int first = 0;
    for (int n = 0; n < r->banned_count; first = r->banned[n++] + 1)
        total += mass_between(r, logits, largest, first, r->banned[n]);
    return total + mass_between(r, logits, largest, first, r->vocabulary);
}

static void rank(const Ranking *r) {
    for (size_t i = 0; i < (size_t)r->row_count; i++) {
        const int32_t *logits = r->logits + i * padded(r->vocabulary);
        int32_t *best = r->tokens + i * r->wanted;
        find_best(r, logits, best);
        const int32_t largest = logits[best[0]];
        for (int n = 0; n < r->wanted; n++)
            r->distances[i * r->wanted + n] = (int64_t)largest - logits[best[n]];
        if (r->mass_table) r->masses[i] = mass(r, logits, largest);
    }
}
