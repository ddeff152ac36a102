"""The arithmetic proofs. Each sends jobs of unknown numbers through a unit's stream ports."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.resources import files
from itertools import product
from typing import Any

from hwsim.circuit.top_level import Circuit
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.ir.formats import LOGIT_BITS
from hwsim.verification.formal.netlist import Netlist, read_netlist
from hwsim.verification.formal.operands import Operands, Scaled, Split
from hwsim.verification.formal.outcome import Counterexample, Deadline, Undecided
from hwsim.verification.formal.simulation import Simulation, Transfer
from hwsim.verification.formal.solver import can_be_set, find
from hwsim.verification.formal.terms import (
    FALSE,
    TRUE,
    Bit,
    Terms,
    Word,
    as_word,
    constant,
    resized,
)
from hwsim_rtl.units import elementwise

OUT = ("out_bits", "out_signed", "out_zero")
CONSTANTS = ("bias", "multiplier", "shift")
_SCALE = ("row_multiplier", "row_shift", *CONSTANTS)
AS_LOGITS = {"out_bits": LOGIT_BITS, "out_signed": 1, "out_zero": 0}
_UNSCALED = {"row_multiplier": 1, "row_shift": 0, "shift": 0}
# The fields that only some units have, as the proofs set them unless they say otherwise.
_OPTIONAL = {
    "job": {"rows": 1, "groups": 1, "split": 0},
    "weights": {"last": 0, "has_scales": 0},
    "activations": {"exponents": 0},
    "elements": {"subtract": 0},
}
ZERO: Word = constant(0)
# Yosys takes seconds over each module of specification.v, and several proofs share one.
_netlists: dict[str, Netlist] = {}


@dataclass(frozen=True)
class Claim:
    """If `legal` is set, `actual` is `expected`. A counterexample shows the `inputs`."""

    subject: str
    inputs: dict[str, Word | list[Word]]
    legal: Bit
    expected: Word
    actual: Word


class Prover:
    """Each proof returns a counterexample, or None if there is none."""

    def __init__(
        self, circuit: Circuit, verilog: str, deadline: Deadline, algebra: bool = True
    ) -> None:
        self._config, self._deadline, self._algebra = circuit.config, deadline, algebra
        self._read = partial(read_netlist, verilog, circuit.module, deadline)
        self._terms, self._lanes = Terms(algebra), circuit.config.lanes or 1
        rounding = getattr(circuit.config, "requantizer", circuit.config).rounding
        self._mode = constant(ROUNDING_MODES.index(rounding))

    @cached_property
    def _netlist(self) -> Netlist:
        return self._read()

    def mac_step(self) -> Counterexample | None:
        """A tile's products join any partial sum, in each mix of signs, and in both tile orders.

        Then whole sums of two tiles show that a partial sum is kept, which a job of one row does
        in another way than a longer one, and that a sum wraps at any width that a job asks for.
        """
        return self._steps_and_sums(Operands, list(product((True, False), repeat=2)), wraps=True)

    def split_step(self) -> Counterexample | None:
        """The same for unsigned activations of twice the multipliers' width, in two passes."""
        return self._steps_and_sums(Split, [(False, False), (False, True)])

    def scaled_step(self) -> Counterexample | None:
        """The same for signed weights with any block scales, and activations with any exponents."""
        self._netlist = self._read(shifts=True)
        return self._steps_and_sums(Scaled, [(True, True), (False, True)])

    def _steps_and_sums(
        self, kind: type[Operands], mixes: Sequence[Any], wraps: bool = False
    ) -> Counterexample | None:
        """A step in each of the `mixes` of signs, and whole sums in the first."""
        columns, lanes = self._config.columns, self._lanes
        jobs = [(signs, 2, columns, True, False) for signs in mixes]
        jobs += [(mixes[0], rows, lanes, False, False) for rows in (1, 2)]
        if wraps:
            jobs.append((mixes[0], 2, lanes, True, True))
        for signs, rows, outputs, step, wrapping in jobs:
            self._terms = Terms(self._algebra)
            operands = kind(self._config, self._terms, signs, rows)
            if counterexample := self._refute(self._products(operands, outputs, step, wrapping)):
                return counterexample
        return None

    def requantizer(self) -> Counterexample | None:
        return self._in_each_lane(self._requantized)

    def adder(self) -> Counterexample | None:
        return self._in_each_lane(self._added)

    def _in_each_lane(self, claim: Callable[[int], Claim]) -> Counterexample | None:
        for lane in range(self._lanes):
            self._terms = Terms(self._algebra)
            if counterexample := self._refute([claim(lane)]):
                return counterexample
        return None

    def _requantized(self, lane: int) -> Claim:
        """Products of zero are added to any partial sum, so that any value gets requantized."""
        c, simulation = self._config, self._simulation()
        value = self._free_partial_sums(simulation, self._lanes)[lane]
        out = {key: self._unknown(f"job_{key}", key == "out_zero") for key in OUT}
        # The second result only gives the pipeline something else to mix up with the first.
        scales = [{key: self._unknown(f"scales_{key}") for key in _SCALE} for _ in "12"]
        job = {"rows": 2, "outputs": self._lanes, "tiles": 2, "transposed": 0, **out}
        job |= {"activation_signed": 1, "weight_signed": 1, "accumulator_bits": c.accumulator_bits}
        job |= {"activation_zero": 0, "weight_zero": 0} if c.zero_points else {}
        zeros = {"weights": [{"codes": 0}] * 2 * c.tile_beats, "activations": [{"codes": 0}] * 4}
        constants = {key: self._unknown_lanes(f"scales_{key}", key == "bias") for key in CONSTANTS}
        own = {key: words[lane] for key, words in constants.items()}
        inputs = {"value": value, **scales[0], **own, **out}
        scales[0] |= self._side_by_side("scales", constants)
        cycle, _ = self._play(simulation, {"job": [job], **zeros, "scales": scales}, 2)
        expected, legal = self._specified("requantize", **inputs, mode=self._mode)
        actual = self._code(simulation, cycle, lane)
        return Claim(self._name("the code", lane), {**inputs}, legal, expected, actual)

    def _added(self, lane: int) -> Claim:
        simulation = self._simulation()
        job = {key: self._unknown(f"job_{key}") for key in ("left_shift", "right_shift", "shift")}
        job |= {key: self._unknown(f"job_{key}", key == "out_zero") for key in OUT}
        zeros = {key: self._unknown(f"job_{key}", True) for key in ("zero", "second_zero")}
        codes = [
            {key: self._unknown_lanes(f"elements_{key}", True) for key in ("code", "second")}
            for _ in "12"
        ]
        whole_job = {"columns": 2 * self._lanes, "operation": elementwise.ADD, **job, **zeros}
        elements = [self._side_by_side("elements", beat) for beat in codes]
        cycle, _ = self._play(simulation, {"job": [whole_job], "elements": elements}, 2)
        inputs = {"a": codes[0]["code"][lane], "a_zero": zeros["zero"]}
        inputs |= {"b": codes[0]["second"][lane], "b_zero": zeros["second_zero"], **job}
        expected, legal = self._specified("add", **inputs, mode=self._mode)
        actual = self._code(simulation, cycle, lane)
        return Claim(self._name("the code", lane), {**inputs}, legal, expected, actual)

    def _products(self, operands: Operands, outputs: int, step: bool, wraps: bool) -> list[Claim]:
        """A job of two tiles. For a `step`, the first one's sum is replaced by an unknown."""
        c, terms, simulation = self._config, self._terms, self._simulation()
        rows = len(operands.x)
        starts = self._free_partial_sums(simulation, outputs) if step else [ZERO] * outputs
        bits, fits = constant(c.accumulator_bits), TRUE
        if wraps:
            bits = self._unknown("job_accumulator_bits")
            fits = terms.compute(constant(c.accumulator_bits), "-", bits)[-1] ^ 1

        def wanted(i: int, j: int) -> tuple[dict[str, Any], Word, Bit]:
            span = range(c.rows if step else 0, 2 * c.rows)
            total, shown = operands.add(self._specified, starts[j], i, j, span)
            inputs = {"partial_sum": starts[j], **shown, "accumulator_bits": bits}
            return inputs, *self._specified("wrap", x=total, bits=bits)

        # Rows take the same path, so after a step each column shows only one of them.
        order = [(i, j) for j in range(outputs) for i in range(rows)]
        sums = {(i, j): wanted(i, j) for i, j in order if not step or i == j % rows}
        # A code has only 32 bits, so the bias takes away any bits of the right sum above those.
        high = {
            at: (FALSE,) * (LOGIT_BITS - 1) + word[LOGIT_BITS - 1 :]
            for at, (_, word, _) in sums.items()
            if len(word) > LOGIT_BITS
        }
        for at in high:
            # Once the algebra has met the bits below those, it knows them for what is left.
            terms.compute(as_word(sums[at][1][: LOGIT_BITS - 1], signed=False), "+", ZERO)
        biases = {at: terms.compute(ZERO, "-", word) for at, word in high.items()}

        lanes = self._lanes
        beats = [(i, j) for i, j in order if j % lanes == 0]

        def unscaled(i: int, first: int) -> Transfer:
            bias = [biases.get((i, first + lane), ZERO) for lane in range(lanes)]
            constants = {"bias": bias, "multiplier": [constant(1)] * lanes}
            return {**_UNSCALED, **self._side_by_side("scales", constants)}

        job = {"rows": rows, "outputs": outputs, "tiles": 2, "accumulator_bits": bits, **AS_LOGITS}
        streams: dict[str, list[Any]] = {
            "job": [job | operands.job()],
            "weights": operands.weight_transfers(),
            "activations": operands.activation_transfers(),
            "scales": [unscaled(*beat) for beat in beats],
        }
        cycles = dict(zip(beats, self._play(simulation, streams, len(beats)), strict=True))

        def actual(i: int, j: int) -> Word:
            code = self._code(simulation, cycles[i, j - j % lanes], j % lanes)
            return terms.compute(code, "+", high.get((i, j), ZERO))

        kinds = " by ".join("signed" if signed else "unsigned" for signed in operands.signs)
        return [
            Claim(
                f"the sum in row {i}, column {j} of a {kinds} product",
                inputs,
                terms.both(legal, fits),
                expected,
                actual(i, j),
            )
            for (i, j), (inputs, expected, legal) in sums.items()
        ]

    def _simulation(self) -> Simulation:
        return Simulation(self._netlist, self._terms, self._deadline)

    def _unknown(self, port: str, signed: bool = False) -> Word:
        return self._terms.unknown(len(self._netlist.port(port)), signed)

    def _unknown_lanes(self, port: str, signed: bool) -> list[Word]:
        bits = len(self._netlist.port(port)) // self._lanes
        return [self._terms.unknown(bits, signed) for _ in range(self._lanes)]

    def _side_by_side(self, stream: str, fields: dict[str, list[Word]]) -> dict[str, Word]:
        """A word for each lane of each field, as the stream's ports carry them."""
        packed = {}
        for key, words in fields.items():
            bits = len(self._netlist.port(f"{stream}_{key}")) // self._lanes
            packed[key] = tuple(bit for word in words for bit in resized(word, bits))
        return packed

    def _play(
        self, simulation: Simulation, streams: Mapping[str, Sequence[Any]], results: int
    ) -> list[int]:
        completed = {}
        for name, transfers in streams.items():
            fields = _OPTIONAL.get(name, {}).items()
            defaults = {key: v for key, v in fields if f"{name}_{key}" in self._netlist.ports}
            completed[name] = [defaults | transfer for transfer in transfers]
        return simulation.play(completed, results)

    def _code(self, simulation: Simulation, cycle: int, lane: int) -> Word:
        return simulation.read(
            "results_code", cycle, slice(lane * LOGIT_BITS, (lane + 1) * LOGIT_BITS)
        )

    def _name(self, subject: str, lane: int) -> str:
        return f"{subject} in lane {lane}" if self._lanes > 1 else subject

    def _free_partial_sums(self, simulation: Simulation, columns: int) -> list[Word]:
        """Make each column read an unknown from its memory of partial sums."""
        sums = [self._terms.unknown(self._config.accumulator_bits, True) for _ in range(columns)]
        for n, word in enumerate(sums):
            # An instance gets a suffix if a wire has its name.
            wire = re.compile(rf"core\.column_{n}(_\d+_)?\.partials\.read_data")
            if (name := next(filter(wire.fullmatch, self._netlist.names), None)) is None:
                raise Undecided(f"column {n} of the Verilog has no memory named partials")
            simulation.force(name, word)
        return sums

    def _specified(self, function: str, **inputs: Word) -> tuple[Word, Bit]:
        return specified(function, inputs, self._terms, self._deadline)

    def _refute(self, claims: Sequence[Claim]) -> Counterexample | None:
        terms = self._terms
        wrong = [terms.both(c.legal, terms.differ(c.expected, c.actual)) for c in claims]
        if not can_be_set(terms, terms.any(wrong), self._deadline):
            return None
        for claim, goal in zip(claims, wrong, strict=True):
            lists = [each if isinstance(each, list) else [each] for each in claim.inputs.values()]
            shown = [claim.expected, claim.actual, *(word for words in lists for word in words)]
            if (found := find(terms, goal, shown, self._deadline)) is not None:
                expected, actual, *_ = found
                numbers = iter(found[2:])
                values = {
                    name: [next(numbers) for _ in each] if isinstance(each, list) else next(numbers)
                    for name, each in claim.inputs.items()
                }
                return Counterexample(f"{claim.subject}: expected {expected}, got {actual}", values)
        return None


def specified(
    function: str, inputs: dict[str, Word], terms: Terms, deadline: Deadline
) -> tuple[Word, Bit]:
    """The value of a module of specification.v, and whether its inputs are legal."""
    if function not in _netlists:
        text = files(__package__).joinpath("specification.v").read_text(encoding="utf-8")
        _netlists[function] = read_netlist(text, function, deadline, function == "scaled_step")
    netlist = _netlists[function]
    simulation = Simulation(netlist, terms, deadline)
    simulation.drive(inputs)
    legal = simulation.read("legal")[0] if "legal" in netlist.ports else TRUE
    return simulation.read("y"), legal
