"""Registers that divide a large fan-out among them."""

from typing import Any

from amaranth import Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.verilog import place

# The parts of the array that one register drives.
FAN_OUT = 16


class Repeater(wiring.Component):
    """A register in a module of its own, so that synthesis does not merge its copies."""

    def __init__(self, bits: int) -> None:
        self.module_name = f"repeater_{bits}"
        super().__init__({"enable": In(1), "i": In(bits), "o": Out(bits)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        held = Signal(len(self.i), reset_less=True)
        with m.If(self.enable):
            m.d.sync += held.eq(self.i)
        m.d.comb += self.o.eq(held)
        return m


def repeat(
    m: Module, name: str, value: Value, loads: int, enable: Any, platform: Any
) -> list[Value]:
    """`value` a cycle later for each of `loads`, of which `FAN_OUT` share a register."""
    copies: list[Value] = []
    for first in range(0, loads, FAN_OUT):
        repeater = place(m, f"{name}_repeater_{first // FAN_OUT}", Repeater(len(value)), platform)
        m.d.comb += [repeater.i.eq(value), repeater.enable.eq(enable)]
        copies += [repeater.o] * FAN_OUT
    return copies[:loads]
