/* The denominator of a softmax over the vocabulary, for measuring. It is no part of the model. */
#pragma once
#include "arithmetic.h"

/* 2^-(below / 2^fraction_bits), to within about 2^-22 of itself or 2^-FAR_OCTAVES. */
INLINE float power_below(uint32_t below, int fraction_bits, float step) {
    enum { FAR_OCTAVES = 64, MANTISSA_BITS = 23 };
    const uint32_t far = (uint32_t)FAR_OCTAVES << fraction_bits;
    const int32_t d = (int32_t)(below < far ? below : far), octaves = d >> fraction_bits;
    /* Taylor's series, about the middle of an octave. */
    const float z = (0.5f - (float)(d - (octaves << fraction_bits)) * step) * 0.69314718f;
    const float square = z * z, high = 1 / 24.f + z * (1 / 120.f) + square * (1 / 720.f);
    const float series = 1 + z + square * (0.5f + z * (1 / 6.f)) + square * square * high;
    union { float value; int32_t bits; } power = {0.70710678f * series};
    power.bits -= octaves << MANTISSA_BITS;
    return power.value;
}

static double log_mass(const int32_t *logits, int vocabulary, int fraction_bits) {
    /* The terms are added in stretches short enough for single precision. */
    enum { STRETCH = 16 * LANES };
    const uint32_t largest = (uint32_t)largest_of(logits, vocabulary);
    const float step = 1.0f / (float)(1 << fraction_bits);
    double mass = 0;
    for (int first = 0; first < vocabulary; first += STRETCH) {
        float terms[STRETCH];
        const int length = min_word(STRETCH, vocabulary - first);
        for (int n = 0; n < length; n++)
            terms[n] = power_below(largest - (uint32_t)logits[first + n], fraction_bits, step);
        for (int n = length; n < STRETCH; n++) terms[n] = 0;
        for (int half = STRETCH / 2; half; half /= 2)
            for (int n = 0; n < half; n++) terms[n] += terms[half + n];
        mass += terms[0];
    }
    return __builtin_log2(mass) + (double)(int32_t)largest * step;
}
