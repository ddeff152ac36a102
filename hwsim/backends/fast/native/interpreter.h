/* Walks a program. Each instruction set includes this, and so gets its own compiled copy. */
#pragma once
#include <fenv.h>

#include "attention.h"
#include "likelihood.h"
#include "linear.h"
#include "ranking.h"
#include "rowwise.h"

/* Not inlined, so that no arithmetic can be moved across the change of rounding direction. */
__attribute__((noinline)) static void run_op(const Op *op, const Batch *batch, Rounding rounding) {
    switch (op->kind) {
    case LINEAR: linear(op, batch, rounding); break;
    case APPEND: append(op, batch); break;
    case ATTEND: attend(op, batch, rounding); break;
    default: WITH_ROUNDING(rounding, rowwise, op, batch);
    }
}

static void run(const Program *program, const Batch *batch) {
    const int direction = fegetround();
    fesetround(FE_DOWNWARD); /* requantizer.h relies on it. */
    for (int n = 0; n < program->length; n++) run_op(&program->ops[n], batch, program->rounding);
    fesetround(direction);
}

static const Kernels KERNELS = {run, rank, log_mass, spin};
