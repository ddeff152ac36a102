"""The arithmetic proofs of the units that turn and range a row, and of the odd activation."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from hwsim.verification.formal.arithmetic_proofs import (
    AS_LOGITS,
    CONSTANTS,
    OUT,
    ZERO,
    Claim,
    Prover,
)
from hwsim.verification.formal.outcome import Counterexample, Undecided
from hwsim.verification.formal.simulation import Simulation, Transfer
from hwsim.verification.formal.terms import (
    TRUE,
    Bit,
    Terms,
    Word,
    as_word,
    constant,
    resized,
)
from hwsim_rtl.arithmetic import ceil_div

# The algebra's time grows with the square of a Hadamard block, so no longer one is proved.
MOST_ROUNDS = 6
_NO_ROW_SCALE = {"row_multiplier": constant(1), "row_shift": ZERO}

_Columns = Mapping[str, Sequence[Word]]


class RowUnitProver(Prover):
    def rotary(self) -> Counterexample | None:
        return self._first_refuted(partial(self._turned, n) for n in range(max(self._lanes, 2)))

    def hadamard(self) -> Counterexample | None:
        """Every sum of each length of block, and then the requantizer in each lane."""
        most = min(self._config.max_rounds, MOST_ROUNDS)
        sums = (partial(self._sums, rounds) for rounds in range(most + 1))
        return self._first_refuted([*sums, *(partial(self._scaled, n) for n in range(self._lanes))])

    def block_range(self) -> Counterexample | None:
        return self._first_refuted([self._exponents_rise, self._blocks])

    def odd_function(self) -> Counterexample | None:
        return self._first_refuted(partial(self._reflected, n) for n in range(self._lanes))

    def token_step(self) -> Counterexample | None:
        return self._first_refuted([self._step])

    def _first_refuted(self, jobs: Iterable[Callable[[], list[Claim]]]) -> Counterexample | None:
        for claims in jobs:
            self._terms = Terms(self._algebra)
            if counterexample := self._refute(claims()):
                return counterexample
        return None

    def _turned(self, column: int) -> list[Claim]:
        columns, even = 2 * max(self._lanes, 2), column - column % 2
        zero, out = self._unknown("job_zero", True), self._unknown_format()
        fields = self._unknown_columns("elements", columns, "code", "angle", *CONSTANTS)
        codes = self._results({"zero": zero, **out}, columns, elements=fields)
        inputs = dict(zip(("even", "odd"), fields["code"][even:], strict=False))
        inputs |= dict(zip(("cos", "sin"), fields["angle"][even:], strict=False))
        inputs |= {"zero": zero, "is_odd": constant(column % 2)}
        value, _ = self._specified("rotary", **inputs)
        return [self._requantizes(value, inputs, fields, out, column, codes(column))]

    def _sums(self, rounds: int) -> list[Claim]:
        """The sums as they stand in the network's last stage when their `scales` are taken."""
        block, lanes, simulation = 1 << rounds, self._lanes, self._simulation()
        # Two blocks show that one follows another. For the longest, one must do.
        columns = max(min(2 * block, 1 << MOST_ROUNDS), lanes)
        zero = self._unknown("job_zero", True)
        fields = self._unknown_columns("elements", columns, "code")
        scales = self._unknown_columns("scales", columns, *CONSTANTS)
        job: Transfer = {"zero": zero, "rounds": rounds}
        self._results(job, columns, simulation, elements=fields, scales=scales)
        cycles = _cycles_with(simulation, "scales_ready")
        wires = [self._wire(f"distance_1_{lane}") for lane in range(lanes)]
        actual = [simulation.read_wire(wire, cycle) for cycle in cycles for wire in wires]
        if len(actual) != columns:
            raise Undecided(f"the unit takes scales for {len(actual)} of {columns} results")

        x = [self._terms.compute(code, "-", zero) for code in fields["code"]]
        blocks = (x[at : at + block] for at in range(0, columns, block))
        sums = [w for each in blocks for w in hadamard_sums(each, self._specified)]
        inputs: dict[str, Word | list[Word]] = {"x": fields["code"], "zero": zero}
        return [
            Claim(f"the sum in column {n}, with blocks of {block}", inputs, TRUE, *pair)
            for n, pair in enumerate(zip(sums, actual, strict=True))
        ]

    def _scaled(self, column: int) -> list[Claim]:
        """Any sum in the network's last stage gives the right code."""
        simulation, columns, out = self._simulation(), 2 * self._lanes, self._unknown_format()
        value = self._terms.unknown(self._config.stages[-1][1], True)
        simulation.force(self._wire(f"distance_1_{column}"), value)
        fields = self._unknown_columns("elements", columns, "code")
        scales = self._unknown_columns("scales", columns, *CONSTANTS)
        codes = self._results(
            {"rounds": 0, **out}, columns, simulation, elements=fields, scales=scales
        )
        return [self._requantizes(value, {"value": value}, scales, out, column, codes(column))]

    def _reflected(self, column: int) -> list[Claim]:
        """Each code is on a knot, and the table may give anything there. The multiplier is 1."""
        c, simulation, columns = self._config, self._simulation(), self._lanes
        knots = [self._terms.unknown(c.knot_bits, True) for _ in ("start", "end")]
        entry = tuple(bit for knot in knots for bit in resized(knot, c.knot_bits))
        simulation.force(self._wire(rf"segments_{column}(_\d+_)?\.read_data"), entry)
        simulation.force("table_valid", ZERO)
        job = {
            key: self._unknown(f"job_{key}", key != "segments")
            for key in ("zero", "segments", "height")
        }
        out = {key: constant(value) for key, value in AS_LOGITS.items()}
        fields = self._unknown_columns("elements", columns, "code", "bias")
        fields |= {"multiplier": [constant(1)] * columns, "shift": [ZERO] * columns}
        settings: Transfer = {**job, **out, "odd": 1, "segment_shift": 0}
        codes = self._results(settings, columns, simulation, elements=fields)
        inputs = {"x": fields["code"][column], "knot": knots[0], **job}
        value, _ = self._specified("odd_function", **inputs)
        return [self._requantizes(value, inputs, fields, out, column, codes(column))]

    def _step(self) -> list[Claim]:
        """A row of two elements, whose peak is multiplied by 1."""
        simulation, terms = self._simulation(), self._terms
        simulation.force("row_scales_ready", constant(1))
        job = {key: self._unknown(f"job_{key}") for key in ("shift", "step_bits")}
        job["multiplier"] = constant(1)
        fields = self._unknown_columns("elements", 2, "code")
        beats = self._beats("elements", fields)
        self._play(simulation, {"job": [{"columns": 2, **job}], "elements": 2 * beats}, len(beats))
        cycle, *_ = _cycles_with(simulation, "row_scales_valid")
        step = as_word(
            resized(simulation.read("row_scales_multiplier", cycle), self._config.step_bits), False
        )
        expected, legal = self._specified("token_step", peak=self._peak(fields["code"]), **job)
        built = terms.compute(constant(self._config.step_bits), "-", job["step_bits"])[-1] ^ 1
        inputs: dict[str, Word | list[Word]] = {"x": fields["code"], **job}
        return [Claim("the row's step", inputs, terms.both(legal, built), expected, step)]

    def _exponents_rise(self) -> list[Claim]:
        """A fact of the specification: a block's exponent is the largest of its elements' own."""
        c, terms = self._config, self._terms
        peak, x = terms.unknown(c.code_bits), terms.unknown(c.code_bits, True)
        formats = {
            "highest": terms.unknown(c.code_bits - 1),
            "out_bits": self._unknown("job_out_bits"),
        }
        whole = self._exponent([peak, x], formats)
        parts = self._peak([self._exponent([each], formats) for each in (peak, x)])
        return [Claim("a block's exponent", {"peak": peak, "x": x, **formats}, TRUE, whole, parts)]

    def _exponent(self, codes: Sequence[Word], formats: dict[str, Word]) -> Word:
        return self._specified("block_exponent", peak=self._peak(codes), **formats)[0]

    def _blocks(self) -> list[Claim]:
        """A beat or a block, whichever is longer, and then a short block of two elements.

        All codes of a lane take the same path, so only the first and the last beat's are claimed.
        """
        c, terms, simulation = self._config, self._terms, self._simulation()
        columns, out_bits = max(c.block, self._lanes) + 2, self._unknown("job_out_bits")
        x = self._unknown_columns("elements", columns, "code")["code"]
        formats = {"highest": terms.unknown(c.code_bits - 1), "out_bits": out_bits}
        largest = self._exponent([formats["highest"]], formats)
        built = terms.any(largest[c.exponent_bits :]) ^ 1
        job = {"columns": columns, "max_exponent": largest, **AS_LOGITS, "out_bits": out_bits}
        beats = self._beats("elements", {"code": x})
        cycles = self._play(simulation, {"job": [job], "elements": beats}, len(beats))

        own = [self._exponent([code], formats) for code in x]
        wanted = [self._peak(own[at : at + c.block]) for at in range(0, columns, c.block)]
        built = terms.both(built, self._specified("block_code", out_bits=out_bits)[1])
        inputs: dict[str, Word | list[Word]] = {"x": x, **formats}
        claims = []
        for n, code in enumerate(x):
            beat, lane = divmod(n, self._lanes)
            at = lane // c.block * c.exponent_bits
            word = simulation.read(
                "results_exponent", cycles[beat], slice(at, at + c.exponent_bits)
            )
            exponent = as_word(resized(word, c.exponent_bits), False)
            subject = f"the exponent of column {n}"
            claims.append(Claim(subject, inputs, built, wanted[n // c.block], exponent))
            if beat in (0, len(beats) - 1):
                operands = {"x": code, "exponent": exponent, "out_bits": out_bits}
                expected, _ = self._specified("block_code", **operands, mode=self._mode)
                actual = self._code(simulation, cycles[beat], lane)
                claims.append(Claim(f"the code in column {n}", inputs, built, expected, actual))
        return claims

    def _peak(self, codes: Sequence[Word]) -> Word:
        peak = ZERO
        for code in codes:
            peak, _ = self._specified("peak_step", peak=peak, x=code)
        return peak

    def _requantizes(
        self,
        value: Word,
        inputs: dict[str, Word],
        fields: _Columns,
        out: dict[str, Word],
        column: int,
        actual: Word,
    ) -> Claim:
        scale = {**{key: fields[key][column] for key in CONSTANTS}, **out}
        expected, legal = self._specified(
            "requantize", value=value, **scale, **_NO_ROW_SCALE, mode=self._mode
        )
        return Claim(f"the code in column {column}", {**inputs, **scale}, legal, expected, actual)

    def _unknown_format(self) -> dict[str, Word]:
        return {key: self._unknown(f"job_{key}", key == "out_zero") for key in OUT}

    def _unknown_columns(self, stream: str, columns: int, *keys: str) -> dict[str, list[Word]]:
        def unknown(key: str) -> Word:
            bits = len(self._netlist.port(f"{stream}_{key}")) // self._lanes
            return self._terms.unknown(bits, key not in ("multiplier", "shift"))

        return {key: [unknown(key) for _ in range(columns)] for key in keys}

    def _beats(self, stream: str, fields: _Columns) -> list[Transfer]:
        """Lanes beyond the row's end hold unknowns of their own."""
        columns = len(next(iter(fields.values())))
        junk = self._unknown_columns(stream, -columns % self._lanes, *fields)
        whole = {key: [*words, *junk[key]] for key, words in fields.items()}
        return [
            self._side_by_side(stream, {k: v[at : at + self._lanes] for k, v in whole.items()})
            for at in range(0, columns, self._lanes)
        ]

    def _results(
        self,
        job: Transfer,
        columns: int,
        simulation: Simulation | None = None,
        **streams: _Columns,
    ) -> Callable[[int], Word]:
        """Play a job of one row. Returns a function that gives the code in any column."""
        played = simulation or self._simulation()
        transfers = {name: self._beats(name, fields) for name, fields in streams.items()}
        transfers["job"] = [{"columns": columns, **job}]
        cycles = self._play(played, transfers, ceil_div(columns, self._lanes))
        return lambda n: self._code(played, cycles[n // self._lanes], n % self._lanes)

    def _wire(self, pattern: str) -> str:
        names = filter(re.compile(rf"core\.{pattern}").fullmatch, self._netlist.names)
        if (name := next(names, None)) is None:
            raise Undecided(f"the Verilog has no wire that matches {pattern}")
        return name


def _cycles_with(simulation: Simulation, flag: str) -> list[int]:
    return [n for n in range(1, simulation.cycle + 1) if simulation.read(flag, n)[0] == TRUE]


def hadamard_sums(x: Sequence[Word], specified: Callable[..., tuple[Word, Bit]]) -> list[Word]:
    """The values `w` of one block."""
    if len(x) == 1:
        return list(x)
    lower, upper = (hadamard_sums(half, specified) for half in (x[: len(x) // 2], x[len(x) // 2 :]))
    return [
        specified("hadamard_halves", lower=a, upper=b, m_bit=constant(m_bit))[0]
        for m_bit in (0, 1)
        for a, b in zip(lower, upper, strict=True)
    ]
