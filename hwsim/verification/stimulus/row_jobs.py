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
    """`bias` and `masked` go with a softmax's scores, and `subtract` with an add.

    A rotary's row has a `position`, and a token range's may come with `known_peaks`.
    """

    op: g.Op
    inputs: list[tuple[g.Array, Format]]
    bias: g.Array | None = None
    masked: g.Array | None = None
    subtract: g.Array | bool = False
    position: int = 0
    known_peaks: bool = False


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
    job = {"columns": columns, **_job_fields(row, config)}
    if config.block_rows:
        count = rng.choice([1, 2, 3, 5, config.block_rows])
        job["rows"] = int(min(count, config.block_rows, max(_JOB_ELEMENTS // columns, 1)))
        rows += [similar_row(row, config, rng) for _ in range(job["rows"] - 1)]

    inputs: Transfers = {}
    outputs: Transfers = {}
    for n, each in enumerate(rows):
        name = f"{op.name}, row {n}" if config.block_rows else op.name
        for side, streams in (
            (inputs, _inputs(each, config)),
            (outputs, _outputs(each, config, name)),
        ):
            for stream, transfers in streams.items():
                side.setdefault(stream, []).extend(transfers)
    outputs["results"][-1]["last"] = 1
    passes, cycles = _passes_and_cycles(row, config, len(rows))
    inputs["elements"] *= passes
    return Job(op.name, {"job": [job], **inputs}, outputs, cycles)


def _passes_and_cycles(row: Row, config: Any, rows: int) -> tuple[int, int]:
    op, columns = row.op, len(row.inputs[0][0])
    match op:
        case g.Norm():
            return 2 + op.centred, config.cycles(columns, op.centred, rows)
        case g.Softmax():
            return 2, config.cycles(columns, rows)
        case g.TokenRange():
            return 2 - row.known_peaks, config.cycles(columns, rows, row.known_peaks)
        case g.Hadamard():
            return 1, config.cycles(columns, op.block.bit_length() - 1, rows)
    return 1, config.cycles(columns, rows)


def _inputs(row: Row, config: Any) -> Transfers:
    """One pass over a row."""
    codes = row.inputs[0][0]
    streams = {"elements": _element_fields(row, config)}
    if isinstance(row.op, g.Hadamard):
        streams["scales"] = _constants(row.op)
    inputs = {key: beats(config.lanes, len(codes), JUNK, **each) for key, each in streams.items()}
    if isinstance(row.op, g.TokenRange) and config.takes_peaks:
        inputs["peaks"] = [{"peak": int(np.abs(codes).max())}] if row.known_peaks else []
    return inputs


def _outputs(row: Row, config: Any, name: str) -> Transfers:
    codes, scale = golden_row(row, getattr(config, "requantizer", config).rounding)
    outputs = {"results": result_beats(name, codes, config.lanes)}
    if isinstance(row.op, g.BlockRange):
        for n, beat in enumerate(outputs["results"]):
            own = scale[n * (config.lanes or 1) // config.block :][: config.beat_blocks]
            beat["exponent"] = sum(each << k * config.exponent_bits for k, each in enumerate(own))
    elif scale:
        keys = ("multiplier", "shift") if isinstance(row.op, g.Softmax) else ("multiplier",)
        fields = dict(zip(keys, scale, strict=False))
        outputs["row_scales"] = [{"element": f"{name}, row scale", **fields}]
    return outputs


def similar_row(row: Row, config: Any, rng: np.random.Generator) -> Row:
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
    if isinstance(row.op, g.Rotary):
        row = replace(row, position=int(rng.integers(len(row.op.table))))
    return replace(row, inputs=inputs)


def _job_fields(row: Row, config: Any) -> dict[str, Any]:
    op = row.op

    def same(*names: str) -> dict[str, Any]:
        return {name: getattr(op, name) for name in names}

    if isinstance(op, g.Softmax):
        return same("fraction_bits", "table_shift", "sum_bits")
    if isinstance(op, g.TokenRange):
        job = same("multiplier", "shift", "code_shift") | out_fields(op.out)
        if config.max_step_bits:
            job |= same("step_bits")
        return job | {"known_peaks": int(row.known_peaks)} if config.takes_peaks else job
    codes, x_format = row.inputs[0]
    if isinstance(op, g.BlockRange):
        return {"max_exponent": op.max_exponent(x_format), **out_fields(op.out)}
    job = {"zero": x_format.zero, **out_fields(op.out)}
    if isinstance(op, g.Rotary):
        return job
    if isinstance(op, g.Hadamard):
        return job | {"rounds": op.block.bit_length() - 1}
    if isinstance(op, g.Norm):
        return job | same("centred", "epsilon") | {"factor": mean_factor(len(codes))}
    if isinstance(op, g.Activation):
        if config.height_bits:
            job |= {"odd": int(op.height is not None), "height": op.height or 0}
        return job | same("segment_shift") | {"segments": len(op.table) - 1}
    job["second_zero"], shifts = row.inputs[-1][1].zero, ("left_shift", "right_shift", "shift")
    if isinstance(op, g.Add):
        operation = elementwise.SUBTRACT if row.subtract else elementwise.ADD
        return job | same(*shifts) | {"operation": operation}
    operation = elementwise.RESCALE if isinstance(op, g.Rescale) else elementwise.MULTIPLY
    return job | dict.fromkeys(shifts, 0) | {"operation": operation}


def _element_fields(row: Row, config: Any) -> dict[str, Any]:
    op, fields = row.op, {"code": row.inputs[0][0]}
    if isinstance(op, g.TokenRange | g.BlockRange | g.Hadamard):
        return fields
    if isinstance(op, g.Softmax):
        extras = {"bias": row.bias, "masked": row.masked}
        return fields | {key: 0 if value is None else value for key, value in extras.items()}
    constants = _constants(op)
    if isinstance(op, g.Rotary):
        angles = np.resize(op.table[row.position], len(fields["code"]))
        return fields | {"angle": angles, **constants}
    if isinstance(op, g.Norm | g.Activation):
        return fields | constants
    if config.lanes:
        # A whole row subtracts by its job's operation, and single elements by their flags.
        constants["subtract"] = row.subtract if np.ndim(row.subtract) else 0
    return fields | {"bias": 0, "multiplier": 0, **constants, "second": row.inputs[-1][0]}


def _constants(op: g.Op) -> dict[str, Any]:
    return {k: v for k, v in vars(op).items() if k in ("bias", "multiplier", "shift", "gain")}


def golden_row(row: Row, rounding: str) -> tuple[g.Array, list[int]]:
    """The codes, and the row scale or the blocks' exponents, if there are any."""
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
    if isinstance(op, g.Rotary):
        operands.append([row.position])
    answer = golden_function(op)(*operands, **constants)
    codes, scale = answer if isinstance(answer, tuple) else (answer, ())
    if isinstance(op, g.BlockRange):
        [scale] = scale
    return codes.flatten().numpy(), [int(part) for part in scale]
