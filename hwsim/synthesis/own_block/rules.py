"""What a user's block must not have. The gate simulator knows 0 and 1, and one rising edge."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn

from hwsim.eda.sources import Sources
from hwsim.errors import InputError
from hwsim_rtl.benches.files import PortMapError
from hwsim_rtl.benches.wires import no_such_port

_LATCHES = ("$dlatch", "$adlatch", "$dlatchsr", "$sr")
_TRI_STATES = ("$tribuf", "$_TBUF_")
_ASYNCHRONOUS_PINS = {"ARST", "ALOAD"}
# Yosys's warnings, each with the line or the signal that it names.
_FLOATING = re.compile(r"design\.v:(\d+): Warning: high-impedance state")
_LOOP = re.compile(r"found logic loop in module .*?^\s+wire (\S+)", re.DOTALL | re.MULTILINE)
_CONFLICT = re.compile(
    r"(?:conflicting drivers for \S+?\.|Driver-driver conflict for |"
    r"Drivers conflicting with a constant \S+ driver:\s+module input )(\S+)"
)
_Cell = Mapping[str, Any]


class FlatDesign:
    """The module `top` without its hierarchy, from Yosys's JSON."""

    def __init__(self, top: str, content: Mapping[str, Any], sources: Sources) -> None:
        self._top, self._sources = top, sources
        self.ports: dict[str, Any] = content["ports"]
        self._cells: dict[str, _Cell] = content["cells"]
        self._wires: dict[str, Any] = content["netnames"]

    @property
    def asynchronous_flops(self) -> int:
        pins = (cell["connections"] for cell in self._cells.values())
        return sum(len(each["Q"]) for each in pins if _ASYNCHRONOUS_PINS & set(each))

    def check(self, clock: str, log: str) -> None:
        """Refuse the first fault. `log` holds Yosys's warnings."""
        for name, port in self.ports.items():
            if port["direction"] == "inout":
                raise InputError(f"{name} is an inout port: make it an input and an output")
        if found := _FLOATING.search(log):
            place = self._sources.place(int(found[1]))
            raise InputError(f"{place}: a signal is tri-state, as it is given Z: use a multiplexer")
        for name, cell in self._cells.items():
            self._check_kind(name, cell)
        clock_bit = self._clock_bit(clock)
        for cell in self._cells.values():
            self._check_clocking(cell, clock, clock_bit)
        if found := _CONFLICT.search(log):
            raise InputError(f"{_plain(found[1])} has several drivers: give it one")
        if found := _LOOP.search(log):
            raise InputError(
                f"{_plain(found[1])} is in a combinational loop: break that with a register"
            )

    def _check_kind(self, name: str, cell: _Cell) -> None:
        kind, pins = cell["type"], cell["connections"]
        if not kind.startswith("$"):
            self._refuse(cell, f"{name} is a black box, {kind}: give that module's logic")
        if kind in _LATCHES:
            self._refuse(
                cell,
                f"{self._signal(pins['Q'])} is a latch: assign it in every branch, or make it a "
                "flip-flop with an enable, for which hwsim adds the clock gate",
            )
        if kind in _TRI_STATES:
            self._refuse(cell, f"{self._signal(pins['Y'])} is tri-state: use a multiplexer")

    def _clock_bit(self, clock: str) -> int | None:
        if not clock:
            return None
        if clock not in self.ports:
            raise no_such_port(self._top, clock, self.ports)
        port = self.ports[clock]
        if port["direction"] != "input" or len(port["bits"]) != 1:
            raise PortMapError(f"{clock} cannot be the clock: give an input of one bit")
        return int(port["bits"][0])

    def _check_clocking(self, cell: _Cell, clock: str, clock_bit: int | None) -> None:
        pins = cell["connections"]
        if any(clock_bit in bits for pin, bits in pins.items() if pin != "CLK"):
            self._refuse(
                cell,
                f"the clock {clock} goes through logic: take it straight to the flip-flops, and "
                "give them an enable, for which hwsim adds the clock gate",
            )
        if "CLK" not in pins:
            return
        if pins["CLK"] != [clock_bit]:
            cure = f"clock every flip-flop by {clock}" if clock else "name that in the port map"
            register, other = self._signal(pins["Q"]), self._signal(pins["CLK"])
            self._refuse(cell, f"{register} is clocked by {other}: {cure}")
        if not int(cell["parameters"]["CLK_POLARITY"], 2):
            register = self._signal(pins["Q"])
            self._refuse(cell, f"{register} is clocked by a falling edge: use the rising one")

    def _signal(self, bits: list[int | str]) -> str:
        """The shortest name that the RTL has for a wire with the first of `bits`."""
        names = (
            name
            for name, wire in self._wires.items()
            if not wire["hide_name"] and bits[0] in wire["bits"]
        )
        return min(names, key=len, default="a signal")

    def _refuse(self, cell: _Cell, message: str) -> NoReturn:
        line = re.match(r"design\.v:(\d+)", cell["attributes"].get("src", ""))
        raise InputError(f"{self._sources.place(int(line[1])) if line else self._top}: {message}")


def _plain(name: str) -> str:
    return name.lstrip("\\").rstrip(":")
