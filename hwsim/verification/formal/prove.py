"""`prove`: the emitted Verilog against separate specifications, for all inputs."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hwsim import progress
from hwsim.circuit.top_level import UNITS, Circuit, make_circuit
from hwsim.design import Design
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.eda.yosys import require_yosys
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.verification.check import read_generated
from hwsim.verification.formal.arithmetic_proofs import Prover
from hwsim.verification.formal.handshake_proofs import (
    Rules,
    check_streams,
    offer_rules,
    result_rules,
)
from hwsim.verification.formal.outcome import (
    Counterexample,
    Deadline,
    FormalCheck,
    Proof,
    Status,
    Undecided,
)
from hwsim.verification.formal.row_unit_proofs import MOST_ROUNDS, RowUnitProver

# Gives what was covered, and a counterexample if there is one.
_Attempt = Callable[[Deadline], tuple[str, Counterexample | None]]
_Proof = Callable[[RowUnitProver], Counterexample | None]


def prove(
    design: Design,
    *,
    top: str = "array",
    checkpoint: Checkpoint | str | Path | None = None,
    verilog: str | Path | None = None,
    depth: int | None = None,
    seconds: float = 120.0,
) -> FormalCheck:
    """Prove the arithmetic for all inputs, and the handshakes for `depth` cycles after a reset.

    The array brings the MAC step, the requantizer in every rounding mode, and the saturating adder.
    The accelerator adds the proofs of each of its units, but not its AXI ports. Any other unit,
    and a unit's `verilog` file from `generate`, gets only the proofs of its own logic. The default
    `depth` lets the outputs stall.
    A proof that takes over `seconds` is unproved, and then the check has not passed.
    """
    if depth is not None and depth < 1:
        raise InputError(f"the depth cannot be {depth}: give a number of cycles from 1 up")
    if not 0 < seconds < math.inf:
        raise InputError(f"the time limit cannot be {seconds}: give a number of seconds above 0")
    if verilog is not None and top == "accelerator":
        raise InputError("an accelerator's file cannot be proved whole: give the file of one unit")
    version = require_yosys()
    checkpoint = None if checkpoint is None else as_checkpoint(checkpoint)
    circuit = make_circuit(design, top, checkpoint)
    if verilog is None:
        attempts = dict(_of_design(circuit, checkpoint, depth))
    else:
        attempts = dict(_of_unit(*read_generated(circuit, Path(verilog)), depth))
    proofs = (
        _attempt(name, attempts[name], seconds)
        for name in progress.track(attempts, "proving", " proofs")
    )
    return FormalCheck(version, circuit.configuration, tuple(proofs))


def _of_design(
    circuit: Circuit, checkpoint: Checkpoint | None, depth: int | None
) -> Iterator[tuple[str, _Attempt]]:
    design, tops = circuit.design, [circuit.top]
    if circuit.top == "array":
        tops += ["elementwise"]
    elif circuit.top == "accelerator":
        design = design.with_settings({"lanes": design.machine.accelerator_lanes})
        tops = ["array", *(unit for unit in UNITS if getattr(circuit.config, unit))]
    for top in tops:
        unit = make_circuit(design, top, checkpoint)
        yield from _of_unit(unit, unit.text, depth)
        if top == "array":
            for rounding in ROUNDING_MODES:
                if rounding != design.numerics.rounding:
                    other = _smallest_with_rounding(unit, rounding)
                    yield _requantizer(other, other.text)


def _smallest_with_rounding(array: Circuit, rounding: str) -> Circuit:
    """An array of one multiplier a lane, and at most two, with this one's requantizer widths."""
    requantizer = replace(array.config.requantizer, rounding=rounding)
    lanes = array.config.lanes and min(array.config.lanes, 2)
    shape = {"rows": 1, "columns": lanes or 1, "block_rows": 2, "weight_lanes": 1, "lanes": lanes}
    return replace(
        array, config=replace(array.config, requantizer=requantizer, blocks=None, **shape)
    )


def _of_unit(circuit: Circuit, text: str, depth: int | None) -> Iterator[tuple[str, _Attempt]]:
    c = circuit.config
    if circuit.top == "array":
        scope = (
            f"all inputs: {c.rows}x{c.columns} products of {c.activation_bits} by "
            f"{c.weight_bits} bits, {c.accumulator_bits}-bit sums{_in_lanes(c)}"
        )
        yield "MAC step", partial(_arithmetic, Prover.mac_step, circuit, text, scope)
        if c.passes:
            halves = f"{scope}, activations of {2 * c.activation_bits} bits"
            yield "two passes", partial(_arithmetic, Prover.split_step, circuit, text, halves)
        if c.blocks:
            blocks = f"{scope}, any {c.blocks.scaling} for each {c.segment} inputs"
            yield "block scales", partial(_arithmetic, Prover.scaled_step, circuit, text, blocks)
        yield _requantizer(circuit, text)
    if circuit.top == "elementwise":
        scope = f"all inputs: {c.code_bits}-bit codes, {c.requantizer.rounding}{_in_lanes(c)}"
        yield "saturating adder", partial(_arithmetic, Prover.adder, circuit, text, scope)
    for name, proof, covered in _row_unit_proofs(circuit.top, c):
        scope = f"all inputs: {c.code_bits}-bit codes, {covered}{_in_lanes(c)}"
        yield name, partial(_arithmetic, proof, circuit, text, scope)
    offers = offer_rules(circuit)
    yield f"handshakes of {circuit.top}", partial(_streams, circuit, text, offers, depth)
    if rules := result_rules(circuit):
        yield f"result count of {circuit.top}", partial(_streams, circuit, text, rules, depth)


def _row_unit_proofs(top: str, c: Any) -> Iterator[tuple[str, _Proof, str]]:
    """Each one's name, and what it covers."""
    if top == "rotary":
        yield "rotary", RowUnitProver.rotary, f"any angle, {c.requantizer.rounding}"
    if top == "hadamard":
        covered = f"blocks of 1 to {1 << min(c.max_rounds, MOST_ROUNDS)}, {c.requantizer.rounding}"
        yield "Hadamard transform", RowUnitProver.hadamard, covered
    if top == "block_range":
        yield (
            "block range",
            RowUnitProver.block_range,
            f"blocks of {c.block} and of 2, {c.rounding}",
        )
    if top == "activation" and c.height_bits:
        yield "odd function", RowUnitProver.odd_function, "at the knots, unscaled"
    if top == "token_range" and c.max_step_bits:
        covered = f"steps of 8 to {c.max_step_bits} bits, with a multiplier of 1"
        yield "token step", RowUnitProver.token_step, covered


def _requantizer(array: Circuit, text: str) -> tuple[str, _Attempt]:
    c, own = array.config, array.config.requantizer
    scope = (
        f"all inputs: {c.accumulator_bits}-bit sums, {own.bias_bits}-bit biases, "
        f"{c.row_multiplier_bits}- and {own.multiplier_bits}-bit multipliers{_in_lanes(c)}"
    )
    attempt = partial(_arithmetic, Prover.requantizer, array, text, scope)
    return f"requantizer, {own.rounding}", attempt


def _in_lanes(config: Any) -> str:
    return f", in each of {config.lanes} lanes" if (config.lanes or 1) > 1 else ""


def _arithmetic(
    proof: _Proof,
    circuit: Circuit,
    text: str,
    scope: str,
    deadline: Deadline,
) -> tuple[str, Counterexample | None]:
    return scope, proof(RowUnitProver(circuit, text, deadline))


def _streams(
    circuit: Circuit, text: str, rules: Rules, depth: int | None, deadline: Deadline
) -> tuple[str, Counterexample | None]:
    cycles, counterexample = check_streams(circuit, text, rules, depth, deadline)
    return f"all stalls, to a depth of {cycles} cycles", counterexample


def _attempt(name: str, attempt: _Attempt, seconds: float) -> Proof:
    start = time.monotonic()
    try:
        scope, counterexample = attempt(Deadline(seconds))
    except Undecided as reason:
        return Proof(name, "nothing", "unproved", time.monotonic() - start, reason=str(reason))
    status: Status = "refuted" if counterexample else "proved"
    return Proof(name, scope, status, time.monotonic() - start, counterexample)
