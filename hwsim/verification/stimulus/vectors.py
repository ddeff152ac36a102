"""Arranges jobs into the runs of a vector file for the stream bench."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np
from numpy.typing import ArrayLike

import hwsim_golden
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.ir.graph import Array
from hwsim_golden import Format as GoldenFormat
from hwsim_rtl.arithmetic import ceil_div

Transfers = dict[str, list[dict[str, Any]]]

# A job this short is reset in each of its cycles. A longer one gets as many cycles in all.
_SWEPT_CYCLES = 32
# For lanes that a unit must ignore. Cut to any field's width, it is a large number or a clear flag.
JUNK = 0x3D7B_5F6D_7B5F_6D7A


@dataclass(frozen=True)
class Job:
    """The transfers of one job, by stream, and its cycles if nothing stalls."""

    name: str
    inputs: Transfers
    outputs: Transfers
    cycles: int


def runs(stressed: Sequence[Job], plain: Sequence[Job], seed: int) -> list[dict[str, Any]]:
    """Each job alone against the clock. Then `stressed` back to back, with stalls and resets."""
    rng = np.random.default_rng(seed)
    made = [_run(job.name, [job], cycles=job.cycles) for job in (*stressed, *plain)]
    for stall, jobs in ((0.2, stressed[0::2]), (0.6, stressed[1::2])):
        if jobs:
            name = f"jobs with {stall:.0%} stalls"
            made.append(_run(name, jobs, stall=stall, seed=int(rng.integers(1 << 31))))
    short = sorted(stressed, key=lambda job: job.cycles)[1:3]
    for job in short[:1]:
        resets = [1, *map(int, rng.integers(2, job.cycles, 3)), job.cycles - 2]
        made.append(_run(f"{job.name}, reset", [job], resets_after=resets, cycles=job.cycles))
    for job in sorted(stressed, key=lambda job: job.cycles)[:1]:
        # A whole job follows each reset, since what one leaves behind may take that long to show.
        for n in range(1, job.cycles, ceil_div(job.cycles**2, _SWEPT_CYCLES**2)):
            name = f"{job.name}, reset after {n}"
            made.append(_run(name, [job], resets_after=[n], cycles=job.cycles))
    for job in short[1:]:
        # The job that follows these resets is another, so what they leave behind is wrong for it.
        resets = [short[0].cycles + n for n in (3, *map(int, rng.integers(2, job.cycles, 3)))]
        made.append(_run(f"{job.name}, reset", short, resets_after=resets))
    return made


def backed_up(jobs: Sequence[Job], seed: int) -> dict[str, Any]:
    """The jobs back to back, with inputs that outrun the outputs, so that every stage fills."""
    return _run("jobs under back-pressure", jobs, stall=0.1, output_stall=0.4, seed=seed)


def table_run(table: list[dict[str, Any]], like: Job) -> dict[str, Any]:
    """Fills a unit's table, with the streams of `like` idle. The table outlasts runs and resets."""
    inputs: Transfers = {name: [] for name in like.inputs}
    outputs: Transfers = {name: [] for name in like.outputs}
    return _run("the table", [Job("", {**inputs, "table": table}, outputs, 0)], stall=0.2)


def _run(name: str, jobs: Sequence[Job], **settings: Any) -> dict[str, Any]:
    def joined(sides: list[Transfers]) -> Transfers:
        return {stream: [each for side in sides for each in side[stream]] for stream in sides[0]}

    return {
        "name": name,
        **{"seed": 0, "stall": 0.0, "resets_after": [], "cycles": None, **settings},
        "inputs": joined([job.inputs for job in jobs]),
        "outputs": joined([job.outputs for job in jobs]),
    }


def beats(lanes: int | None, count: int, padding: int = 0, **fields: Any) -> list[dict[str, Any]]:
    """The transfers of a row of `count` elements. Lanes past its end hold `padding`."""
    columns = []
    for values in fields.values():
        row = np.broadcast_to(values, count).astype(np.int64)
        if lanes:
            row = np.pad(row, (0, -count % lanes), constant_values=padding).reshape(-1, lanes)
        columns.append(row.tolist())
    return [dict(zip(fields, values, strict=True)) for values in zip(*columns, strict=True)]


def result_beats(name: str, codes: ArrayLike, lanes: int | None) -> list[dict[str, Any]]:
    """A row of results, of which none is marked as a job's last."""
    return [
        {"element": f"{name}, column {n * (lanes or 1)}", **beat, "last": 0}
        for n, beat in enumerate(beats(lanes, np.size(codes), code=codes))
    ]


def golden_format(code_format: Format) -> GoldenFormat:
    return GoldenFormat(code_format.bits, code_format.signed, code_format.zero)


def golden_function(op: g.Op) -> Callable[..., Any]:
    match op:
        case g.Gather():
            return hwsim_golden.gather
        case g.Rescale():
            return hwsim_golden.rescale
        case g.Linear():
            return hwsim_golden.linear
        case g.Append() | g.First():
            raise ValueError(f"{op.kind} computes nothing")
        case g.Rotary():
            return hwsim_golden.rotary
        case g.Scores():
            return hwsim_golden.scores
        case g.Softmax():
            return hwsim_golden.softmax
        case g.Context():
            return hwsim_golden.context
        case g.Add():
            return hwsim_golden.add
        case g.Multiply():
            return hwsim_golden.multiply
        case g.Norm():
            return hwsim_golden.norm
        case g.Activation():
            return hwsim_golden.activation
        case g.Hadamard():
            return hwsim_golden.rotate
        case g.TokenRange():
            return hwsim_golden.token_range
        case g.BlockRange():
            return hwsim_golden.block_range
        case _:
            assert_never(op)


def out_fields(out: Format) -> dict[str, int]:
    return {"out_bits": out.bits, "out_signed": int(out.signed), "out_zero": out.zero}


def random_format(rng: np.random.Generator, bits: int, zero_point: bool = True) -> Format:
    plain = Format(bits, bool(rng.integers(2)))
    return Format(bits, plain.signed, int(random_codes(rng, plain, ())) if zero_point else 0)


def random_codes(rng: np.random.Generator, of: Format, shape: int | tuple[int, ...]) -> Array:
    """Codes of which a fifth are at the ends of the format."""
    codes = rng.integers(of.lowest, of.highest, shape, endpoint=True)
    return np.where(rng.random(shape) < 0.2, rng.choice([of.lowest, of.highest], shape), codes)
