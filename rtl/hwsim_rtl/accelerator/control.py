"""The host's registers, behind AXI4-Lite."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl import isa
from hwsim_rtl.accelerator import axi
from hwsim_rtl.accelerator.registers import (
    BASE_ALIGNMENT,
    COUNTERS,
    KEEP_LOGITS,
    OFFSETS,
    START,
    STATUS_BITS,
)

COUNTER_BITS = 48
INCREMENT_BITS = 18
COMMAND = wiring.Signature(
    {
        "start": Out(1),
        "program": Out(32),
        "arguments": Out(data.ArrayLayout(32, isa.ARGUMENTS)),
    }
)
STATE = wiring.Signature(
    {
        "busy": Out(1),
        "stopping": Out(1),
        "illegal": Out(1),
        "bus_error": Out(1),
        "address": Out(32),
    }
)


class Control(wiring.Component):
    """`registers.REGISTERS` lists them. Each counter adds its input in every cycle of a program."""

    def __init__(self, identifier: int) -> None:
        self._identifier = identifier
        super().__init__(
            {
                "axi": In(axi.lite()),
                "command": Out(COMMAND),
                "state": In(STATE),
                "base": Out(axi.ADDRESS_BITS),
                "keep_logits": Out(1),
                "interrupt": Out(1),
                **{name: In(INCREMENT_BITS) for name in COUNTERS},
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, bus, command, state = Module(), self.axi, self.command, self.state
        settings = {"base": self.base, "program": command.program}
        settings |= {f"argument_{n + 1}": value for n, value in enumerate(command.arguments)}

        m.d.sync += bus.awready.eq(bus.awvalid & bus.wvalid & ~bus.awready & ~bus.bvalid)
        m.d.sync += bus.bvalid.eq(bus.awready | (bus.bvalid & ~bus.bready))
        m.d.comb += bus.wready.eq(bus.awready)

        def written(name: str) -> Value:
            return bus.awready & ~state.busy & (bus.awaddr[2:] == OFFSETS[name] // 4)

        for name, setting in settings.items():
            with m.If(written(name)):
                m.d.sync += setting.eq(bus.wdata & (-BASE_ALIGNMENT if name == "base" else -1))
        with m.If(written("control")):
            m.d.sync += self.keep_logits.eq((bus.wdata & KEEP_LOGITS).any())
        m.d.comb += command.start.eq(written("control") & (bus.wdata & START).any())
        cleared = command.start | written("status")
        m.d.sync += self.interrupt.eq(state.stopping | (self.interrupt & ~cleared))

        errors = {name: getattr(state, name) & self.interrupt for name in ("illegal", "bus_error")}
        flags = {"busy": state.busy, "done": self.interrupt, **errors}
        readable = {
            "version": Const(isa.VERSION),
            "configuration_low": Const(self._identifier, 64)[:32],
            "configuration_high": Const(self._identifier, 64)[32:],
            "control": Mux(self.keep_logits, KEEP_LOGITS, 0),
            "status": Cat(flags[name] for name in STATUS_BITS),
            "instruction": state.address,
            **settings,
        }
        for name in COUNTERS:
            counter = Signal(COUNTER_BITS, name=f"total_{name}")
            m.d.sync += counter.eq(Mux(command.start, 0, counter + getattr(self, name)))
            readable |= {f"{name}_low": counter[:32], f"{name}_high": counter[32:]}

        m.d.comb += bus.arready.eq(~bus.rvalid)
        with m.If(bus.arvalid & bus.arready):
            m.d.sync += [bus.rvalid.eq(1), bus.rdata.eq(0)]
            with m.Switch(bus.araddr[2:]):
                for name, value in readable.items():
                    with m.Case(OFFSETS[name] // 4):
                        m.d.sync += bus.rdata.eq(value)
        with m.Elif(bus.rready):
            m.d.sync += bus.rvalid.eq(0)
        return m
