"""The arithmetic proofs. Each sends jobs of unknown numbers through a unit's stream ports."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from typing import Any

from hwsim.circuit.top_level import Circuit
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.ir.formats import LOGIT_BITS
from hwsim.verification.formal.netlist import Netlist, read_netlist
from hwsim.verification.formal.outcome import Counterexample, Deadline, Undecided
from hwsim.verification.formal.simulation import Simulation, Transfer
from hwsim.verification.formal.solver import can_be_set, find
from hwsim.verification.formal.terms import FALSE, TRUE, Bit, Terms, Word, constant, resized
from hwsim_rtl.units import elementwise

_OUT = ("out_bits", "out_signed", "out_zero")
_CONSTANTS = ("bias", "multiplier", "shift")
_SCALE = ("row_multiplier", "row_shift", *_CONSTANTS)
_AS_LOGITS = {"out_bits": LOGIT_BITS, "out_signed": 1, "out_zero": 0}
_UNSCALED = {"row_multiplier": 1, "row_shift": 0, "shift": 0}
# The fields that only a unit with lanes has, as the proofs set them unless they say otherwise.
_WITH_LANES = {"job": {"rows": 1, "groups": 1}, "weights": {"last": 0}, "elements": {"subtract": 0}}
_ZERO = constant(0)
# Yosys takes seconds over each module of specification.v, and several proofs share one.
_netlists: dict[str, Netlist] = {}


@dataclass(frozen=True)
class _Claim:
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
        self._netlist = read_netlist(verilog, circuit.module, deadline)
        self._terms, self._lanes = Terms(algebra), circuit.config.lanes or 1
        self._mode = constant(ROUNDING_MODES.index(circuit.config.requantizer.rounding))

    def mac_step(self) -> Counterexample | None:
        """A tile's products join any partial sum, in each mix of signs, and in both tile orders.

        Then whole sums of two tiles show that a partial sum is kept, which a job of one row does
        in another way than a longer one, and that a sum wraps at any width that a job asks for.
        """
        columns, lanes = self._config.columns, self._lanes
        steps = [
            {"signs": signs, "rows": 2, "outputs": columns, "step": True, "wraps": False}
            for signs in product((True, False), repeat=2)
        ]
        sums = [
            {"signs": (True, True), "rows": rows, "outputs": lanes, "step": False, "wraps": False}
            for rows in (1, 2)
        ]
        for job in (*steps, *sums, {**steps[0], "outputs": lanes, "wraps": True}):
            self._terms = Terms(self._algebra)
            if counterexample := self._refute(self._products(**job)):
                return counterexample
        return None

    def requantizer(self) -> Counterexample | None:
        return self._in_each_lane(self._requantized)

    def adder(self) -> Counterexample | None:
        return self._in_each_lane(self._added)

    def _in_each_lane(self, claim: Callable[[int], _Claim]) -> Counterexample | None:
        for lane in range(self._lanes):
            self._terms = Terms(self._algebra)
            if counterexample := self._refute([claim(lane)]):
                return counterexample
        return None

    def _requantized(self, lane: int) -> _Claim:
        """Products of zero are added to any partial sum, so that any value gets requantized."""
        c, simulation = self._config, self._simulation()
        value = self._free_partial_sums(simulation, self._lanes)[lane]
        out = {key: self._unknown(f"job_{key}", key == "out_zero") for key in _OUT}
        # The second result only gives the pipeline something else to mix up with the first.
        scales = [{key: self._unknown(f"scales_{key}") for key in _SCALE} for _ in "12"]
        job = {"rows": 2, "outputs": self._lanes, "tiles": 2, "transposed": 0, **out}
        job |= {"activation_signed": 1, "weight_signed": 1, "accumulator_bits": c.accumulator_bits}
        job |= {"activation_zero": 0, "weight_zero": 0} if c.zero_points else {}
        zeros = {"weights": [{"codes": 0}] * 2 * c.tile_beats, "activations": [{"codes": 0}] * 4}
        constants = {key: self._unknown_lanes(f"scales_{key}", key == "bias") for key in _CONSTANTS}
        own = {key: words[lane] for key, words in constants.items()}
        inputs = {"value": value, **scales[0], **own, **out}
        scales[0] |= self._side_by_side("scales", constants)
        cycle, _ = self._play(simulation, {"job": [job], **zeros, "scales": scales}, 2)
        expected, legal = self._specified("requantize", **inputs, mode=self._mode)
        actual = self._code(simulation, cycle, lane)
        return _Claim(self._name("the code", lane), {**inputs}, legal, expected, actual)

    def _added(self, lane: int) -> _Claim:
        simulation = self._simulation()
        job = {key: self._unknown(f"job_{key}") for key in ("left_shift", "right_shift", "shift")}
        job |= {key: self._unknown(f"job_{key}", key == "out_zero") for key in _OUT}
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
        return _Claim(self._name("the code", lane), {**inputs}, legal, expected, actual)

    def _products(
        self, signs: tuple[bool, bool], rows: int, outputs: int, step: bool, wraps: bool
    ) -> list[_Claim]:
        """A job of two tiles. For a `step`, the first one's sum is replaced by an unknown."""
        c, terms, simulation = self._config, self._terms, self._simulation()

        def codes(side: int, count: int) -> list[Word]:
            bits = (c.activation_bits, c.weight_bits)[side]
            return [terms.unknown(bits, signs[side]) for _ in range(count)]

        x = [codes(0, 2 * c.rows) for _ in range(rows)]
        weights = [codes(1, 2 * c.rows) for _ in range(c.columns)]
        x_zero, weight_zero = (codes(side, 1)[0] if c.zero_points else _ZERO for side in (0, 1))
        starts = self._free_partial_sums(simulation, outputs) if step else [_ZERO] * outputs
        bits, fits = constant(c.accumulator_bits), TRUE
        if wraps:
            bits = self._unknown("job_accumulator_bits")
            fits = terms.compute(constant(c.accumulator_bits), "-", bits)[-1] ^ 1
        zeros = {"x_zero": x_zero, "weight_zero": weight_zero}

        def wanted(i: int, j: int) -> tuple[dict[str, Any], Word, Bit]:
            first, total = c.rows if step else 0, starts[j]
            for code, weight in zip(x[i][first:], weights[j][first:], strict=True):
                total, _ = self._specified("mac_step", sum=total, x=code, weight=weight, **zeros)
            inputs = {"partial_sum": starts[j], "x": x[i][first:], "weight": weights[j][first:]}
            inputs |= {**zeros, "accumulator_bits": bits}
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
        biases = {at: terms.compute(_ZERO, "-", word) for at, word in high.items()}

        lanes = self._lanes
        beats = [(i, j) for i, j in order if j % lanes == 0]

        def unscaled(i: int, first: int) -> Transfer:
            bias = [biases.get((i, first + lane), _ZERO) for lane in range(lanes)]
            constants = {"bias": bias, "multiplier": [constant(1)] * lanes}
            return {**_UNSCALED, **self._side_by_side("scales", constants)}

        transposed = signs[0] != signs[1]
        job: dict[str, Word | int] = {"rows": rows, "outputs": outputs, "tiles": 2}
        job |= {"transposed": transposed, **_AS_LOGITS}
        job |= {"activation_signed": signs[0], "weight_signed": signs[1], "accumulator_bits": bits}
        if c.zero_points:
            job |= {"activation_zero": x_zero, "weight_zero": weight_zero}
        halves = (slice(c.rows), slice(c.rows, None))
        tiles = [[column[half] for column in weights] for half in halves]
        if transposed:
            tiles = [list(map(list, zip(*tile, strict=True))) for tile in tiles]
        lines = [line for tile in tiles for line in tile]
        streams: dict[str, list[Transfer]] = {
            "job": [job],
            "weights": _packed([w for line in lines for w in line], c.weight_lanes, c.weight_bits),
            "activations": _packed(
                [code for half in halves for row in x for code in row[half]],
                c.rows,
                c.activation_bits,
            ),
            "scales": [unscaled(*beat) for beat in beats],
        }
        cycles = dict(zip(beats, self._play(simulation, streams, len(beats)), strict=True))

        def actual(i: int, j: int) -> Word:
            code = self._code(simulation, cycles[i, j - j % lanes], j % lanes)
            return terms.compute(code, "+", high.get((i, j), _ZERO))

        kinds = " by ".join("signed" if signed else "unsigned" for signed in signs)
        return [
            _Claim(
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
            fields = _WITH_LANES.get(name, {}).items()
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

    def _refute(self, claims: Sequence[_Claim]) -> Counterexample | None:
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


def _packed(codes: Sequence[Word], lanes: int, bits: int) -> list[Transfer]:
    """Transfers of `lanes` codes each, with the first in the lowest bits."""
    flat = [bit for code in codes for bit in resized(code, bits)]
    size = lanes * bits
    return [{"codes": tuple(flat[at : at + size])} for at in range(0, len(flat), size)]


def specified(
    function: str, inputs: dict[str, Word], terms: Terms, deadline: Deadline
) -> tuple[Word, Bit]:
    """The value of a module of specification.v, and whether its inputs are legal."""
    if function not in _netlists:
        text = files(__package__).joinpath("specification.v").read_text(encoding="utf-8")
        _netlists[function] = read_netlist(text, function, deadline)
    netlist = _netlists[function]
    simulation = Simulation(netlist, terms, deadline)
    simulation.drive(inputs)
    legal = simulation.read("legal")[0] if "legal" in netlist.ports else TRUE
    return simulation.read("y"), legal
