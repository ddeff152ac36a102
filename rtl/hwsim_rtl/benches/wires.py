"""A module's ports as a port map sees them: flags of either polarity, and buses of lanes."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from cocotb.handle import ArrayObject, ValueObjectBase

from hwsim_rtl.benches.files import PortMapError

# Every simulation would wait for pydantic, though only those with a port map need it.
if TYPE_CHECKING:
    from hwsim_rtl.benches.portmap import Lanes

_INVERT = str.maketrans("01", "10")


def find_port(dut: Any, name: str) -> Any:
    try:
        return dut[name]
    except KeyError:
        raise no_such_port(dut._name, name, signals(dut)) from None


def no_such_port(module: str, name: str, ports: Iterable[str]) -> PortMapError:
    nearest = get_close_matches(name, list(ports), n=1)
    cure = f": did you mean {nearest[0]}?" if nearest else ""
    return PortMapError(f"{module} has no port {name}{cure}")


def signals(dut: Any) -> dict[str, Any]:
    """The ports and other signals at the top of a module."""
    found = (each for each in dut if isinstance(each, ValueObjectBase))
    return {each._name: each for each in found if not isinstance(each, ArrayObject)}


class Wires:
    """Ports side by side as one word, the first lowest. An unpacked array is its elements."""

    def __init__(self, dut: Any, names: Sequence[str]) -> None:
        self.name = ", ".join(names)
        self._ports = [(p, len(p)) for name in names for p in _elements(find_port(dut, name))]
        self.width = sum(width for _, width in self._ports)
        self._driven: int | None = None

    def write(self, word: int) -> None:
        # Writes are slow, so one that changes nothing is left out.
        if word != self._driven:
            self._driven = word
            for port, width in self._ports:
                port.value = word % (1 << width)
                word >>= width

    def read(self) -> str:
        """The bits, highest first."""
        return "".join(str(port.value) for port, _ in reversed(self._ports))


def _elements(port: Any) -> Iterator[Any]:
    if isinstance(port, ArrayObject):
        for index in sorted(port.range):
            yield from _elements(port[index])
    else:
        yield port


class Bus:
    """Lanes on wires. With a `skew`, lane n is written n times that many cycles late."""

    def __init__(self, wires: Wires, lanes: int, msb_first: bool = False, skew: int = 0) -> None:
        self.wires, self.lanes, self.bits, self.skew = wires, lanes, wires.width // lanes, skew
        self._order = range(lanes)[::-1] if msb_first else range(lanes)
        self.lag = skew * (lanes - 1)
        self._recent: deque[Sequence[int]] = deque(maxlen=self.lag + 1)
        self.forget()

    @staticmethod
    def of(dut: Any, key: str, spec: "Lanes") -> "Bus":
        assert spec.lanes
        wires = Wires(dut, spec.data)
        if wires.width != spec.lanes * (spec.lane_bits or wires.width // spec.lanes):
            each = f" of {spec.lane_bits} bits" if spec.lane_bits else ""
            raise PortMapError(
                f"{wires.name} has {wires.width} bits, which are not {spec.lanes} lanes{each}: "
                f"check the array's size and widths, or give {key}.lanes or {key}.lane_bits"
            )
        return Bus(wires, spec.lanes, spec.msb_first, getattr(spec, "skew", 0))

    def forget(self) -> None:
        """Drop the lanes that are still on their way."""
        self._recent.extend([[0] * self.lanes] * (self.lag + 1))

    def write(self, codes: Sequence[int] | None, inverted: int = 0) -> None:
        """One cycle's codes, or None for zeros. The bits that `inverted` has set are active low.

        A bus with a skew is written in every cycle.
        """
        self._recent.appendleft(codes or [0] * self.lanes)
        word, mask = 0, (1 << self.bits) - 1
        for lane, place in enumerate(self._order):
            word |= (self._recent[lane * self.skew][lane] & mask) << place * self.bits
        self.wires.write(word ^ inverted)

    def lane(self, word: str, lane: int) -> str:
        """One lane's bits in a word that was read."""
        end = len(word) - self._order[lane] * self.bits
        return word[end - self.bits : end]


class Flag:
    """A control of a bus: one bit that goes with lane 0, or one bit for each lane."""

    def __init__(
        self, dut: Any, names: Sequence[str], lanes: int = 1, msb_first: bool = False, skew: int = 0
    ) -> None:
        wires = Wires(dut, [name.removeprefix("!") for name in names])
        if wires.width not in (1, lanes):
            widths = f"1 or {lanes}" if lanes > 1 else "1"
            raise PortMapError(f"{wires.name} has {wires.width} bits, but a flag has {widths}")
        self.name, self.bus = ", ".join(names), Bus(wires, wires.width, msb_first, skew)
        self._active_low: list[bool] = []
        for name in names:
            self._active_low += [name.startswith("!")] * Wires(dut, [name.removeprefix("!")]).width
        self._inverted = sum(low << place for place, low in enumerate(self._active_low))

    def write(self, active: bool) -> None:
        self.write_lanes([active] * self.bus.lanes)

    def write_lanes(self, active: Sequence[bool]) -> None:
        self.bus.write(active, self._inverted)

    def read(self) -> list[str]:
        """Each lane's bit, with 1 for active."""
        pairs = zip(self.bus.wires.read(), reversed(self._active_low), strict=True)
        word = "".join(bit.translate(_INVERT) if low else bit for bit, low in pairs)
        return [self.bus.lane(word, lane) for lane in range(self.bus.lanes)]
