"""The row units' wide multipliers. They are most of a lane's area, so units can share them."""

from collections import defaultdict
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value

from hwsim_rtl.arithmetic import CodeFormat, trimmed
from hwsim_rtl.lanes import LaneResult, pack, results_layout
from hwsim_rtl.pipeline import Pipeline
from hwsim_rtl.requantizer import narrow

# Whether a unit has operands for a multiplier in this cycle, and those operands by name.
_Request = tuple[Value, dict[str, Value]]
_ZERO = Const(0, 1)


class Multipliers:
    """In each lane, a plain multiplier and a scaling one, which ends in the unit's `results`.

    Units that get the same `Multipliers` must have the same lanes and rounding, and only one of
    them may hold a job at a time. The circuit becomes part of the one that is elaborated last.
    All of their pipelines move with `advance`.
    """

    def __init__(self) -> None:
        self.advance = Signal(name="advance")
        self._users = 0
        self._units: list[tuple[Any, Value, Value]] = []
        self._outputs: list[Any] = []
        self._factors: dict[int, list[_Request]] = defaultdict(list)
        self._products: dict[int, list[Signal]] = defaultdict(list)
        self._scalings: dict[int, list[_Request]] = defaultdict(list)

    def reserve(self) -> "Multipliers":
        """Count one more unit, which must `connect` at the end of its elaboration."""
        self._users += 1
        return self

    def multiply(self, m: Module, lane: int, valid: Value, a: Value, b: Value) -> Value:
        """`a * b`, two stages later."""
        self._factors[lane].append(_request(m, f"lane_{lane}_factor", valid, a=a, b=b))
        product = Signal(trimmed(a * b).shape(), name=f"lane_{lane}_product")
        self._products[lane].append(product)
        return product

    def scale(self, m: Module, lane: int, valid: Value, last: Value, **operands: Value) -> None:
        """Make a result of `(value * multiplier + addend) / 2^shift`, in the job's output format.

        It leaves four stages later. An operand that is left out is zero.
        """
        request = _request(m, f"lane_{lane}_scaling", valid, last=last, **operands)
        self._scalings[lane].append(request)

    def connect(self, m: Module, unit: Any, out: Any, rounding: str, *outputs: Any) -> None:
        """Give `unit` the results of its jobs. Its further `outputs` can stall the pipelines."""
        self._units.append((unit, ~unit.job.ready, Value.cast(out)))
        self._outputs += [unit.results, *outputs]
        if len(self._units) == self._users:
            self._build(m, unit.config.lanes, rounding)

    def _build(self, m: Module, lanes: int | None, rounding: str) -> None:
        m.d.comb += self.advance.eq(Cat(port.ready | ~port.valid for port in self._outputs).all())
        for lane, requests in self._factors.items():
            valid, factors = _chosen(requests)
            with Pipeline(m, valid, self.advance) as p:
                p.step(**factors)
                p.step(product=trimmed(p.a * p.b))
                m.d.comb += [product.eq(p.product) for product in self._products[lane]]

        out = Signal(CodeFormat, reset_less=True)
        busy, formats = _chosen([(busy, {"out": each}) for _, busy, each in self._units])
        with m.If(busy):
            m.d.sync += out.eq(formats["out"])
        ends = [self._scale(m, each, out, rounding) for each in self._scalings.values()]
        results = Signal(results_layout(lanes))
        valid = pack(m, results, ends)
        for unit, busy, _ in self._units:
            m.d.comb += [unit.results.payload.eq(results), unit.results.valid.eq(valid & busy)]

    def _scale(self, m: Module, requests: list[_Request], out: Any, rounding: str) -> LaneResult:
        valid, operands = _chosen(requests)
        with Pipeline(m, valid, self.advance) as p:
            p.step(**operands)
            wide = p.value * p.multiplier
            p.step(wide=trimmed(wide + p.addend if "addend" in operands else wide))
            return narrow(p, out, rounding)


def _request(m: Module, stem: str, valid: Value, **operands: Value) -> _Request:
    """Signals in the unit's own module, so that the logic which drives them stays there."""
    signals = {
        name: Signal(value.shape(), name=f"{stem}_{name}") for name, value in operands.items()
    }
    m.d.comb += [signals[name].eq(value) for name, value in operands.items()]
    return valid, signals


def _chosen(requests: list[_Request]) -> _Request:
    """The request that is valid, if any is."""
    (valid, chosen), *others = requests
    for other_valid, other in others:
        valid |= other_valid
        chosen = {
            name: Mux(other_valid, other.get(name, _ZERO), chosen.get(name, _ZERO))
            for name in chosen | other
        }
    return valid, chosen
