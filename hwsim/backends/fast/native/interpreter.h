/* Walks a program. Each instruction set includes this, and so gets its own compiled copy. */
#pragma once
#include "attention.h"
#include "linear.h"
#include "ranking.h"
#include "rowwise.h"

static void run(const Program *program, const Batch *batch) {
    const Rounding rounding = program->rounding;
    for (const Op *op = program->ops; op < program->ops + program->length; op++) {
        switch (op->kind) {
        case LINEAR: linear(op, batch, rounding); break;
        case APPEND: append(op, batch); break;
        case SCORES: WITH_ROUNDING(rounding, scores, op, batch); break;
        case SOFTMAX: WITH_ROUNDING(rounding, softmax, op, batch); break;
        case CONTEXT: WITH_ROUNDING(rounding, context, op, batch); break;
        default: WITH_ROUNDING(rounding, rowwise, op, batch);
        }
    }
}

static const Kernels KERNELS = {run, rank, spin};
