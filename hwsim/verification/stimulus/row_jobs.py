"""One row of an operation as a unit's streams carry it, with the golden model's answer."""

from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np
import torch

from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.verification.stimulus.vectors import (
    Job,
    Transfers,
    golden_format,
    golden_function,
    out_fields,
)
from hwsim_rtl.units import elementwise
from hwsim_rtl.units.norm import mean_factor


@dataclass(frozen=True)
class Row:
    """`bias` and `masked` go with a softmax's scores, and `subtract` with an add."""

    op: g.Op
    inputs: list[tuple[g.Array, Format]]
    bias: g.Array | None = None
    masked: g.Array | None = None
    subtract: bool = False


def table_transfers(op: g.Op) -> list[dict[str, Any]]:
    """What fills the unit's table for `op`."""
    if isinstance(op, g.Softmax):
        return _transfers(len(op.table), index=np.arange(len(op.table)), entry=op.table)
    if isinstance(op, g.Activation):
        segments = len(op.table) - 1
        return _transfers(
            segments, index=np.arange(segments), start=op.table[:-1], end=op.table[1:]
        )
    return []


def row_job(row: Row, config: Any) -> Job:
    op, (x, x_format) = row.op, row.inputs[0]
    job: dict[str, Any] = {"columns": len(x), "zero": x_format.zero, **out_fields(op.out)}
    constants = {k: v for k, v in vars(op).items() if k in ("bias", "multiplier", "shift", "gain")}
    passes, cycles, row_scales = 1, None, {}
    codes, row_scale = _golden(row, (getattr(config, "requantizer", config)).rounding)
    match op:
        case g.Norm():
            job |= {"centred": op.centred, "epsilon": op.epsilon, "factor": mean_factor(len(x))}
            passes, cycles = 2 + op.centred, config.cycles(len(x), op.centred)
        case g.Activation():
            job |= {"segments": len(op.table) - 1, "segment_shift": op.segment_shift}
        case g.Softmax():
            job = {key: getattr(op, key) for key in ("fraction_bits", "table_shift", "sum_bits")}
            job["columns"], passes = len(x), 2
            constants = {
                key: 0 if (v := getattr(row, key)) is None else v for key in ("bias", "masked")
            }
            row_scales = dict(zip(("multiplier", "shift"), row_scale, strict=True))
        case g.TokenRange():
            del job["zero"]
            job |= {**constants, "code_shift": op.code_shift}
            passes, constants, row_scales = 2, {}, {"multiplier": row_scale[0]}
        case g.Rescale() | g.Multiply() | g.Add():
            second, second_format = row.inputs[-1]
            shifts = {
                k: getattr(op, k, 0) * isinstance(op, g.Add) for k in ("left_shift", "right_shift")
            }
            operations = {"rescale": elementwise.RESCALE, "multiply": elementwise.MULTIPLY}
            job |= {**shifts, "second_zero": second_format.zero}
            job["operation"] = operations.get(op.kind, elementwise.ADD + row.subtract)
            job["shift"] = op.shift if isinstance(op, g.Add) else 0
            constants = {"bias": 0, "multiplier": 0, **constants, "second": second}
        case g.Gather() | g.Product() | g.Append() | g.Hadamard():
            raise ValueError(f"no row unit runs a {op.kind}")
        case _:
            assert_never(op)

    last = np.arange(len(x)) == len(x) - 1
    results = _transfers(len(x), code=codes, last=last)
    outputs: Transfers = {
        "results": [{"element": f"{op.name}, column {j}", **r} for j, r in enumerate(results)]
    }
    if row_scales:
        outputs["row_scales"] = [{"element": f"{op.name}, row scale", **row_scales}]
    inputs = {"job": [job], "elements": _transfers(len(x), code=x, **constants) * passes}
    return Job(op.name, inputs, outputs, cycles or config.cycles(len(x)))


def _golden(row: Row, rounding: str) -> tuple[g.Array, list[int]]:
    """The codes, and the row scale if there is one."""
    op = row.op
    constants = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in op.constants.items()}
    constants |= {"out": golden_format(op.out), "rounding": rounding}
    operands = [part for x, f in row.inputs for part in ([x.tolist()], golden_format(f))]
    if row.subtract:
        x, x_format = row.inputs[1]
        operands[2:] = [(x_format.zero - x).tolist()], golden_format(Format(x_format.bits + 2))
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


def _transfers(count: int, **fields: Any) -> list[dict[str, Any]]:
    columns = [
        np.broadcast_to(values, count).astype(np.int64).tolist() for values in fields.values()
    ]
    return [dict(zip(fields, values, strict=True)) for values in zip(*columns, strict=True)]
