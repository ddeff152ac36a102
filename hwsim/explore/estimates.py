"""Estimates for a whole grid. They come one at a time, since each holds its model's graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hwsim import progress
from hwsim.circuit.hardware import Hardware, as_hardware
from hwsim.cost.estimate import check_runs, estimate_answers, estimate_config
from hwsim.cost.planning import PLANNED_TOKENS
from hwsim.cost.result import Estimate
from hwsim.cost.technologies.loading import load_technology
from hwsim.design import Design, Machine
from hwsim.explore.grid import Running, Values, case_grid
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.tasks.running import run


def estimate_grid(
    checkpoint: Checkpoint | str | Path,
    sentences: Sequence[str],
    *,
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Values] | None = None,
    max_new_tokens: int | None = None,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
    hardware: Hardware | str | Path | None = None,
) -> Iterator[Estimate]:
    """`estimate` on the machine with these `settings`, for each combination of those in `vary`.

    `vary` takes the machine's settings, `batch` and `beam`. The text is run once for each beam.
    On `hardware` that was generated earlier, only the DRAM and the clock can be set.
    """
    prices, checkpoint = load_technology(technology), as_checkpoint(checkpoint)
    usual = Running(batch, beam)
    cases = _machines(checkpoint, hardware, settings or {}, vary or {}, usual)
    for machine, running in cases:
        check_runs(checkpoint, machine, running.batch, running.beam)
    # The widest beam goes first, so that a model which takes none is refused at once.
    answers = {
        each: run(checkpoint, sentences, max_new_tokens=max_new_tokens, beam=each)
        for each in sorted({running.beam for _, running in cases}, reverse=True)
    }
    for machine, running in progress.track(cases, "costing", "design"):
        cost = estimate_answers(checkpoint, answers[running.beam], machine, running.batch, prices)
        yield replace(cost, name=cost.name + running.suffix(usual))


def _machines(
    checkpoint: Checkpoint,
    hardware: Hardware | str | Path | None,
    settings: Mapping[str, Any],
    vary: Mapping[str, Values],
    usual: Running,
) -> list[tuple[Machine | Hardware, Running]]:
    if hardware is None:
        cases = case_grid(Design(checkpoint.numerics), None, settings, vary, usual)
        for case in cases:
            checkpoint.check_numerics(case.design.numerics)
        return [(design.machine, running) for design, running in cases]
    built = as_hardware(hardware)
    built.check_settable(key for key in (*settings, *vary) if key not in Running._fields)
    cases = case_grid(built.circuit.design, None, settings, vary, usual)
    return [(built.on_board(design.machine), running) for design, running in cases]


def estimate_config_grid(
    model: str | Path,
    *,
    bits: Values | None = None,
    design: Design | str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Values] | None = None,
    source_tokens: int = PLANNED_TOKENS,
    output_tokens: int | None = None,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
) -> Iterator[Estimate]:
    """`estimate_config` for each point of a grid, which is given as it is to `sweep`."""
    usual = Running(batch, beam)
    cases = case_grid(design, bits, settings or {}, vary or {}, usual)
    for case in progress.track(cases, "costing", "design"):
        cost = estimate_config(
            model,
            case.design,
            source_tokens=source_tokens,
            output_tokens=output_tokens,
            technology=technology,
            **case.running._asdict(),
        )
        yield replace(cost, name=cost.name + case.running.suffix(usual))
