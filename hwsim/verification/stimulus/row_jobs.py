"""Rows of an operation as a unit's streams carry it, with the golden model's answer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.verification.stimulus.vectors import (
    JUNK,
    Job,
    Transfers,
    beats,
    golden_format,
    golden_function,
    out_fields,
    result_beats,
)
from hwsim_rtl.units import elementwise
from hwsim_rtl.units.norm import mean_factor

# A job gets no further rows beyond this many elements.
_JOB_ELEMENTS = 600


@dataclass(frozen=True)
class Row:
    """`bias` and `masked` go with a softmax's scores, and `subtract` with an add."""

    op: g.Op
    inputs: list[tuple[g.Array, Format]]
    bias: g.Array | None = None
    masked: g.Array | None = None
    subtract: g.Array | bool = False


def table_transfers(op: g.Op) -> list[dict[str, Any]]:
    """What fills the unit's table for `op`."""
    if isinstance(op, g.Softmax):
        return beats(None, len(op.table), index=np.arange(len(op.table)), entry=op.table)
    if isinstance(op, g.Activation):
        count = len(op.table) - 1
        return beats(None, count, index=np.arange(count), start=op.table[:-1], end=op.table[1:])
    return []


def row_job(row: Row, config: Any, rng: np.random.Generator) -> Job:
    """A job of `row` and, if the unit takes several rows, of others like it."""
    op, columns, rows = row.op, len(row.inputs[0][0]), [row]
    job = {"columns": columns, **_job_fields(row)}
    if config.block_rows:
        count = rng.choice([1, 2, 3, 5, config.block_rows])
        job["rows"] = int(min(count, config.block_rows, max(_JOB_ELEMENTS // columns, 1)))
        rows += [_similar(row, config, rng) for _ in range(job["rows"] - 1)]

    elements: list[dict[str, Any]] = []
    outputs: Transfers = {"results": []}
    for n, each in enumerate(rows):
        name = f"{op.name}, row {n}" if config.block_rows else op.name
        codes, row_scale = golden_row(each, getattr(config, "requantizer", config).rounding)
        elements += beats(config.lanes, columns, JUNK, **_element_fields(each, config))
        outputs["results"] += result_beats(name, codes, config.lanes)
        if row_scale:
            keys = ("multiplier", "shift") if isinstance(op, g.Softmax) else ("multiplier",)
            scale = {"element": f"{name}, row scale", **dict(zip(keys, row_scale, strict=False))}
            outputs.setdefault("row_scales", []).append(scale)
    outputs["results"][-1]["last"] = 1

    if isinstance(op, g.Norm):
        passes, cycles = 2 + op.centred, config.cycles(columns, op.centred, len(rows))
    else:
        passes, cycles = 2 if "row_scales" in outputs else 1, config.cycles(columns, len(rows))
    return Job(op.name, {"job": [job], "elements": elements * passes}, outputs, cycles)


def _similar(row: Row, config: Any, rng: np.random.Generator) -> Row:
    """Codes that are nearer to their zero points, so that the row's constants stay legal."""
    columns, scale = len(row.inputs[0][0]), 2.0 ** -rng.integers(4)
    inputs = [
        (of.zero + ((codes - of.zero) * scale * rng.random(columns)).astype(np.int64), of)
        for codes, of in row.inputs
    ]
    if row.masked is not None:
        row = replace(row, masked=rng.permutation(row.masked))
    if isinstance(row.op, g.Add) and config.lanes and row.subtract is False:
        row = replace(row, subtract=rng.random(columns) < 0.5)
    return replace(row, inputs=inputs)


def _job_fields(row: Row) -> dict[str, Any]:
    op = row.op

    def same(*names: str) -> dict[str, Any]:
        return {name: getattr(op, name) for name in names}

    if isinstance(op, g.Softmax):
        return same("fraction_bits", "table_shift", "sum_bits")
    if isinstance(op, g.TokenRange):
        return same("multiplier", "shift", "code_shift") | out_fields(op.out)
    codes, x_format = row.inputs[0]
    job = {"zero": x_format.zero, **out_fields(op.out)}
    if isinstance(op, g.Norm):
        return job | same("centred", "epsilon") | {"factor": mean_factor(len(codes))}
    if isinstance(op, g.Activation):
        return job | same("segment_shift") | {"segments": len(op.table) - 1}
    job["second_zero"], shifts = row.inputs[-1][1].zero, ("left_shift", "right_shift", "shift")
    if isinstance(op, g.Add):
        operation = elementwise.SUBTRACT if row.subtract else elementwise.ADD
        return job | same(*shifts) | {"operation": operation}
    operation = elementwise.RESCALE if isinstance(op, g.Rescale) else elementwise.MULTIPLY
    return job | dict.fromkeys(shifts, 0) | {"operation": operation}


def _element_fields(row: Row, config: Any) -> dict[str, Any]:
    op, fields = row.op, {"code": row.inputs[0][0]}
    if isinstance(op, g.TokenRange):
        return fields
    if isinstance(op, g.Softmax):
        extras = {"bias": row.bias, "masked": row.masked}
        return fields | {key: 0 if value is None else value for key, value in extras.items()}
    constants = {k: v for k, v in vars(op).items() if k in ("bias", "multiplier", "shift", "gain")}
    if isinstance(op, g.Norm | g.Activation):
        return fields | constants
    if config.lanes:
        # A whole row subtracts by its job's operation, and single elements by their flags.
        constants["subtract"] = row.subtract if np.ndim(row.subtract) else 0
    return fields | {"bias": 0, "multiplier": 0, **constants, "second": row.inputs[-1][0]}


def golden_row(row: Row, rounding: str) -> tuple[g.Array, list[int]]:
    """The codes, and the row scale if there is one."""
    op = row.op
    constants = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in op.constants.items()}
    constants |= {"out": golden_format(op.out), "rounding": rounding}
    operands = [part for x, f in row.inputs for part in ([x.tolist()], golden_format(f))]
    if np.any(row.subtract):
        x, x_format = row.inputs[1]
        addend = np.where(row.subtract, x_format.zero - x, x - x_format.zero)
        operands[2:] = [addend.tolist()], golden_format(Format(x_format.bits + 2))
    if isinstance(op, g.Softmax):
        # The one query is at the last position, so key j has the bias at index j.
        biases = None if row.bias is None else [np.pad(row.bias, (0, len(row.bias) - 1)).tolist()]
        masked = None if row.masked is None else torch.tensor(row.masked)
        operands, constants = (
            [operands[:1]],
            {**constants, "position_bias": biases, "masked": masked},
        )
    answer = golden_function(op)(*operands, **constants)
    codes, row_scale = answer if isinstance(answer, tuple) else (answer, ())
    return codes.flatten().numpy(), [int(part) for part in row_scale]
