"""Switching activity as SAIF and VCD, for the netlist that `exports.verilog` writes.

Some power tools annotate nets, and OpenSTA only pins. So both files have the top module's wires,
and under it a scope for each instance, with its pins.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import TextIO

import numpy as np

from hwsim import __version__
from hwsim.synthesis.netlist import Netlist, bit_names
from hwsim.synthesis.power import Switching

_SAIF_KEYWORD = re.compile(
    "SAIFILE|SAIFVERSION|DIRECTION|DESIGN|DATE|VENDOR|PROGRAM_NAME|VERSION|DIVIDER|TIMESCALE|"
    "DURATION|INSTANCE|NET|PORT|T[01XZBC]|IG"
)


def _half_period_ps(period_ns: float) -> int:
    return max(round(500 * period_ns), 1)


def _top_wires(netlist: Netlist) -> dict[str, int]:
    return bit_names(netlist.ports) | netlist.inner_wires()


def saif(netlist: Netlist, switching: Switching, period_ns: float) -> str:
    period_ps = 2 * _half_period_ps(period_ns)
    duration_ps = switching.cycles * period_ps
    high_ps = np.rint(switching.high_cycles * period_ps).astype(np.int64).tolist()
    activity = [
        f"(T0 {duration_ps - high}) (T1 {high}) (TX 0) (TC {count})"
        for high, count in zip(high_ps, switching.toggles.tolist(), strict=True)
    ]
    escaped = cache(_saif_name)

    # Pins too are listed under NET, since OpenSTA skips what is under PORT.
    def nets(wires: Mapping[str, int]) -> str:
        entries = (f"    ({escaped(name)} {activity[net]})\n" for name, net in wires.items())
        return f"(NET\n{''.join(entries)}  )"

    instances = "".join(
        f"  (INSTANCE {name} {nets(bit_names(pins))})\n" for name, _, pins in netlist.instances()
    )
    return (
        f'(SAIFILE\n(SAIFVERSION "2.0")\n(DIRECTION "backward")\n(DESIGN "{netlist.name}")\n'
        f'(PROGRAM_NAME "hwsim")\n(VERSION "{__version__}")\n(DIVIDER / )\n(TIMESCALE 1 ps)\n'
        f"(DURATION {duration_ps})\n(INSTANCE {netlist.name}\n  {nets(_top_wires(netlist))}\n"
        f"{instances})\n)\n"
    )


def _saif_name(name: str) -> str:
    if _SAIF_KEYWORD.fullmatch(name):
        # A reader drops the backslash, but only after it has told the name from its keyword.
        return f"{name[0]}\\{name[1:]}"
    return re.sub(r"\W", r"\\\g<0>", name)


class VcdRecorder:
    """A simulator's observer. Every net changes at the start of a cycle, and clocks at its middle.

    A pin shares the code of its net, so it adds no changes. A run has millions of those, so each
    cycle's are looked up and joined in one step.
    """

    def __init__(self, file: TextIO, netlist: Netlist, period_ns: float) -> None:
        self._file, self._half_ps, self._now_ps = file, _half_period_ps(period_ns), 0
        self._clocks, self._ticked = netlist.clock_nets, np.zeros(len(netlist.clock_nets), np.uint8)
        self._before = np.full(netlist.nets, 2, np.uint8)
        self._changes = np.full((2, netlist.nets), "", object)
        file.write(f"$version hwsim {__version__} $end\n$timescale 1 ps $end\n")
        self._open_scope(netlist.name, _top_wires(netlist))
        for name, _, pins in netlist.instances():
            self._open_scope(name, bit_names(pins))
            file.write("$upscope $end\n")
        # Some releases of OpenSTA read no change until they have met $dumpvars.
        file.write("$upscope $end\n$enddefinitions $end\n#0\n$dumpvars\n")

    def _open_scope(self, name: str, wires: Mapping[str, int]) -> None:
        self._file.write(f"$scope module {name} $end\n")
        for wire, net in wires.items():
            self._file.write(f"$var wire 1 {net:x} {wire.replace('[', ' [')} $end\n")
            self._changes[:, net] = f"0{net:x}\n", f"1{net:x}\n"

    def __call__(self, levels: np.ndarray, ticking: np.ndarray) -> None:
        now = levels.copy()
        for clocks in (self._ticked, 0):
            now[self._clocks] = clocks
            changed = np.flatnonzero(now != self._before)
            self._file.write("".join(self._changes[now[changed], changed]))
            if not self._now_ps:
                self._file.write("$end\n")
            self._before[:], self._now_ps = now, self._now_ps + self._half_ps
            self._file.write(f"#{self._now_ps}\n")
        self._ticked = ticking
