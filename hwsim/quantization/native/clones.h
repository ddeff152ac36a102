#pragma once
#include "loops.h"

/* x86 gets a second copy of a function with 256-bit vectors, which the loader picks if it can. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define CLONED __attribute__((target_clones("fma", "default")))
#else
#define CLONED
#endif

#define INLINE static inline __attribute__((always_inline))

/* A NaN comes out as `lowest`, so the result can always be converted to an integer. */
INLINE float clamp(float x, float lowest, float highest) {
    x = x > lowest ? x : lowest;
    return x < highest ? x : highest;
}

INLINE size_t lesser(size_t a, size_t b) { return a < b ? a : b; }
