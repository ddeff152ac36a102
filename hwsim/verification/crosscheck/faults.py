"""The usual ways in which hardware departs from docs/numerics.md, and what each would compute."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hwsim.backends.reference import operations
from hwsim.backends.reference.arithmetic import exact_product, round_shift, saturate, wide, wrap
from hwsim.design.numerics import ROUNDING_MODES, Rounding
from hwsim.ir import graph as g
from hwsim.ir.formats import MAX_INTERMEDIATE_BITS, Format, Tensor, peak_of, signed_bits
from hwsim.verification.crosscheck.cases import Case, operand_names, spread

ACCUMULATOR_BITS = range(4, 49)
_UNLIMITED = Format(MAX_INTERMEDIATE_BITS)
_ROUNDINGS = {
    "floor": "the low bits are dropped, not rounded",
    "toward_zero": "the magnitude's low bits are dropped, not rounded",
    "half_up": "results round to nearest, with ties upwards",
    "half_even": "results round to nearest, with ties to even",
    "half_away": "results round to nearest, with ties away from zero",
    "half_down": "results round to nearest, with ties downwards",
    "half_toward_zero": "results round to nearest, with ties towards zero",
}
_BLOCK_SCALES = {
    "ignored": "the blocks' scales are not applied",
    "first": "the scale of a row's first block serves the whole row",
    "one more": "each block's scale is taken as one more than it is",
    "one less": "each block's multiplier is taken as one less than it is",
}
_TURNS = {
    "sign": "each pair is turned the other way",
    "halves": "channel m of a head is paired with m + width / 2, not with its neighbour",
}


@dataclass(frozen=True)
class Cause:
    """A `kind` is named in docs/cross-check.md. A `setting` is as typed after `--set`."""

    kind: str
    description: str
    setting: str | None = None
    remedy: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}: {self.description}" + (f"; {self.remedy}" if self.remedy else "")


@dataclass(frozen=True)
class Fault:
    """A `value` for one `stage` of the datapath. A stage has one fault at most."""

    stage: str
    value: Any
    cause: Cause


# What any accumulator that is far too short comes close to. It is a yardstick, and never named.
NO_SUMS = Fault("accumulator", 0, Cause("no sums", "every sum is zero"))


def rounding_faults(ours: Rounding) -> list[Fault]:
    def fault(mode: str, description: str) -> Fault:
        kind = "tie rule" if ours.startswith("half") else "rounding"
        setting = f"rounding={mode}" if mode in ROUNDING_MODES else None
        cause = Cause(kind if mode.startswith("half") else "truncation", description, setting)
        return Fault("rounding", mode, cause)

    return [fault(*entry) for entry in _ROUNDINGS.items() if entry[0] != ours]


def accumulator_fault(bits: int, ours: int) -> Fault:
    kind = "short accumulator" if bits < ours else "long accumulator"
    cause = Cause(kind, f"the sums wrap at {bits} bits", f"accumulator_bits={bits}")
    return Fault("accumulator", bits, cause)


class Datapath:
    """One case under any faults. The costly part, the products, is kept from call to call."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._sums: dict[Any, g.Array] = {}

    def faults(self) -> list[Fault]:
        """Every fault that this operation could have."""
        case, op, out = self.case, self.case.op, self.case.expected.format
        found = [] if case.raw else rounding_faults(case.rounding)

        def add(stage: str, value: Any, kind: str, description: str) -> None:
            found.append(Fault(stage, value, Cause(kind, description)))

        if not case.raw and not isinstance(op, g.Softmax | g.TokenRange | g.Append | g.First):
            add(
                "limit", "wrap", "wrapping", f"results wrap at {out.bits} bits, and do not saturate"
            )
            add("limit", "symmetric", "symmetric range", f"results stop at {-out.highest}")
            add("shift", True, "sign extension", "the right shift fills with zeros (>> for >>>)")
        if isinstance(op, g.Linear | g.HeadProduct):
            sums = self._products({})
            needed = signed_bits(int(sums.min()), int(sums.max()))
            # If our own sums wrap, an accumulator that is wide enough differs too.
            widest = needed if op.accumulator_bits < needed else needed - 1
            widths = (n for n in ACCUMULATOR_BITS if n <= widest)
            found += [accumulator_fault(n, op.accumulator_bits) for n in widths]
        if not case.raw and np.any(getattr(op, "bias", 0)):
            add("bias", 0, "missing bias", "the bias is not added")
            for bits in (8, 12, 16, 20, 24, 32):
                add("bias", bits, "sign extension", f"the {bits}-bit bias is extended with zeros")
        operands = self._operands()
        groups: list[tuple[str, ...]] = [(name,) for name in operands]
        if len(operands) > 1:
            groups.append(tuple(operands))
        for names in groups:
            wrong = {True: "read as unsigned", False: "read as signed"}
            reading = ", and ".join(f"{n} is {wrong[operands[n].format.signed]}" for n in names)
            add("signs", (names, True), "sign extension", reading)
            if case.accumulators is not None:
                # Such sums may outgrow our accumulator, and theirs may be wider.
                add("signs", (names, False), "sign extension", reading)
        if isinstance(op, g.Linear):
            for wraps in (True, False):
                description = "each product is extended with zeros before it is added"
                add("signs", ((), wraps), "sign extension", description)
            add("weights", True, "transposition", "weight is read as [inputs, outputs]")
        if op.matrix and op.matrix.blocks:
            for value, description in _BLOCK_SCALES.items():
                if value != "one less" or op.matrix.block_scaling == "multiplier":
                    add("scales", value, "block scales", description)
        if case.inputs[0].exponents is not None:
            add("exponents", True, "missing exponents", "the exponents of x are not applied")
        if isinstance(op, g.Rotary):
            for value, description in _TURNS.items():
                add("turn", value, "rotary", description)
        if isinstance(op, g.HeadProduct) and 1 < op.group < op.heads:
            shared = f"h mod {op.kv_heads}, not floor(h / {op.group})"
            add("group", True, "head grouping", f"query head h reads the shared head {shared}")
        if any(x.format.zero for x in operands.values()):
            add("zeros", True, "missing zero point", "the operands' zero points are not subtracted")
        if out.zero:
            add("out_zero", True, "missing zero point", "the result's zero point is not added")
        shown = (
            "signed, but not extended by its sign" if out.signed else "unsigned, but sign-extended"
        )
        add("result", True, "sign extension", f"the {out.bits}-bit result is {shown}")
        return found

    def run(self, faults: Iterable[Fault]) -> Tensor:
        case, op, out = self.case, self.case.op, self.case.expected.format
        at = {fault.stage: fault.value for fault in faults}
        mode = at.get("rounding", case.rounding)
        inner = mode if mode in ROUNDING_MODES else case.rounding
        if isinstance(op, g.Append | g.First):
            result = operations.evaluate(op, case.inputs, inner)
        elif isinstance(op, g.Softmax | g.TokenRange):
            result = operations.evaluate(op, [*self._read(at).values()], inner)
        elif case.raw:
            result = Tensor(self._accumulators(at), out)
        else:
            unrounded, shift = self._unrounded(at, inner)
            rounded = _round(unrounded, shift, mode)
            if "shift" in at:
                rounded = np.where(rounded < 0, rounded + (1 << 61), rounded)
            zero = 0 if "out_zero" in at else out.zero
            exponents = shift if isinstance(op, g.BlockRange) else None
            result = Tensor(_limit(rounded + zero, out, at), out, exponents=exponents)
        return replace(result, codes=_other_sign(result.codes, out)) if "result" in at else result

    def _operands(self) -> dict[str, Tensor]:
        op = self.case.op
        if isinstance(op, g.Gather):
            return {"table": Tensor(op.table[self.case.inputs[0].codes], op.table_format)}
        operands = dict(zip(operand_names(op), self.case.inputs, strict=True))
        operands.pop("positions", None)
        if isinstance(op, g.Linear):
            operands["weight"] = Tensor(op.weight, op.weight_format)
        return operands

    def _read(self, at: Mapping[str, Any]) -> dict[str, Tensor]:
        """The operands as the faulty hardware takes them."""
        operands = self._operands()
        for name, x in operands.items():
            if name in at.get("signs", [()])[0]:
                x = replace(x, codes=_other_sign(x.codes, x.format))
            if name == "weight" and "weights" in at:
                x = replace(x, codes=x.codes.reshape(x.codes.shape[::-1]).T)
            if "exponents" in at:
                x = replace(x, exponents=None)
            operands[name] = replace(x, format=replace(x.format, zero=0)) if "zeros" in at else x
        return operands

    def _with_block_scales(self, values: g.Array, at: Mapping[str, Any]) -> g.Array:
        """The weights, or the gathered rows of a table, times their blocks' factors."""
        op, fault = self.case.op, at.get("scales")
        matrix = op.matrix
        if not matrix or not matrix.blocks or matrix.block_scales is None or fault == "ignored":
            return values
        rows = self.case.inputs[0].codes if isinstance(op, g.Gather) else slice(None)
        scales = wide(matrix.block_scales[rows]) + {"one more": 1, "one less": -1}.get(
            fault or "", 0
        )
        factors = scales if matrix.blocks.scaling == "multiplier" else 1 << scales
        if fault == "first":
            return values * factors[:, :1]
        return values * spread(factors, matrix.blocks.size, values.shape[1])

    def _products(self, at: Mapping[str, Any]) -> g.Array:
        op, misread = self.case.op, at.get("signs", [None])[0]
        key = (
            misread,
            *(at.get(stage) for stage in ("weights", "zeros", "scales", "exponents", "group")),
        )
        if key not in self._sums:
            left, right = self._read(at).values()
            if isinstance(op, g.HeadProduct) and "group" in at:
                op, right = (
                    replace(op, group=1),
                    replace(right, codes=np.tile(right.codes, op.group)),
                )
            if isinstance(op, g.Scores):
                sums = operations.score_sums(op, left, right)
            elif isinstance(op, g.Context):
                sums = operations.context_sums(op, left, right)
            else:
                x, w = left.centred, self._with_block_scales(right.centred, at).T
                sums = exact_product(x, w, max(peak_of(x) * peak_of(w), 1))
                if misread == ():
                    negatives = exact_product(x < 0, w > 0, 1) + exact_product(x > 0, w < 0, 1)
                    sums += negatives << left.format.bits + right.format.bits
            self._sums[key] = sums
        return self._sums[key]

    def _accumulators(self, at: Mapping[str, Any]) -> g.Array:
        assert isinstance(self.case.op, g.Linear | g.HeadProduct)
        if at.get("accumulator") == NO_SUMS.value:
            return np.zeros_like(self._products(at))
        wraps = at.get("signs", (None, True))[1]
        ours = self.case.op.accumulator_bits if wraps else MAX_INTERMEDIATE_BITS - 1
        return wrap(self._products(at), at.get("accumulator", ours))

    def _unrounded(self, at: Mapping[str, Any], rounding: Rounding) -> tuple[g.Array, Any]:
        """What reaches the last rounding, and its shift."""
        op: Any = self.case.op
        x, bias = self.case.inputs[0], wide(getattr(op, "bias", 0))
        if "bias" in at:
            bias = bias % (1 << at["bias"])
        if isinstance(op, g.Scores):
            multiplier, shift = (wide(a)[:, None, None] for a in (op.multiplier, op.shift))
            return self._accumulators(at) * multiplier, shift
        if isinstance(op, g.Linear | g.Context):
            sums = self._accumulators(at)
            r, e = x.row_scale or (wide(1), wide(0))
            if isinstance(op, g.Context):
                r, e = (part[..., 0].T.repeat(sums.shape[1] // op.heads, axis=1) for part in (r, e))
            return (sums * r + bias) * wide(op.multiplier), wide(op.shift) + e
        operands = self._read(at)
        if isinstance(op, g.Gather):
            multiplier, shift = (
                wide(np.broadcast_to(by_row, len(op.table))[x.codes, None])
                for by_row in (op.multiplier, op.shift)
            )
            return self._with_block_scales(operands["table"].centred, at) * multiplier, shift
        if isinstance(op, g.BlockRange):
            return operands["x"].centred, operations.block_range(
                op, operands["x"], rounding
            ).exponents
        if isinstance(op, g.Rotary):
            turned = _turned(op, operands["x"], self.case.inputs[1].codes, at.get("turn"))
            return (turned + bias) * wide(op.multiplier), op.shift
        changes: Any = {"bias": bias} if hasattr(op, "bias") else {}
        unshifted = replace(op, out=_UNLIMITED, shift=0, **changes)
        return operations.evaluate(unshifted, [*operands.values()], rounding).codes, op.shift


def _turned(op: g.Rotary, x: Tensor, positions: g.Array, fault: str | None) -> g.Array:
    """What a rotary hands to its requantizer."""
    table, order = wide(op.table), np.arange(x.codes.shape[1])
    if fault == "sign":
        table = table * np.resize([1, -1], table.shape[1])
    if fault == "halves":
        order = order.reshape(-1, 2, table.shape[1] // 2).swapaxes(1, 2).ravel()
    plain = replace(
        op, out=_UNLIMITED, bias=wide(0), multiplier=wide(1), shift=wide(0), table=table
    )
    turned = operations.rotary(plain, replace(x, codes=x.codes[:, order]), positions, "floor")
    return turned.codes[:, np.argsort(order)]


def _round(value: g.Array, shift: Any, mode: Any) -> g.Array:
    if mode == "half_down":
        return -round_shift(-value, shift, "half_up")
    if mode == "half_toward_zero":
        return np.sign(value) * _round(np.abs(value), shift, "half_down")
    return round_shift(value, shift, mode)


def _limit(codes: g.Array, out: Format, at: Mapping[str, Any]) -> g.Array:
    if at.get("limit") == "wrap":
        return (codes - out.lowest) % (1 << out.bits) + out.lowest
    return saturate(np.maximum(codes, -out.highest) if "limit" in at else codes, out)


def _other_sign(codes: g.Array, of: Format) -> g.Array:
    """The same bits, read as unsigned if they are signed, and as signed if not."""
    return wide(codes) % (1 << of.bits) if of.signed else wrap(wide(codes), of.bits)
