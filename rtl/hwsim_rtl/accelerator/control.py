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
        base = Signal.like(self.base, name="written_base")
        settings = {"base": base, "program": command.program}
        settings |= {f"argument_{n + 1}": value for n, value in enumerate(command.arguments)}

        m.d.sync += bus.awready.eq(bus.awvalid & bus.wvalid & ~bus.awready & ~bus.bvalid)
        m.d.sync += bus.bvalid.eq(bus.awready | (bus.bvalid & ~bus.bready))
        m.d.comb += bus.wready.eq(bus.awready)

        def written(name: str) -> Value:
            return bus.awready & ~state.busy & (bus.awaddr[2:] == OFFSETS[name] // 4)

        for name, setting in settings.items():
            with m.If(written(name)):
                m.d.sync += setting.eq(bus.wdata)
        with m.If(written("control")):
            m.d.sync += self.keep_logits.eq((bus.wdata & KEEP_LOGITS).any())

        # A start from an unaligned base ends here, so the sequencer and memory never see it.
        offset_bits = (BASE_ALIGNMENT - 1).bit_length()
        starting = written("control") & (bus.wdata & START).any()
        refusing = starting & base[:offset_bits].any()
        m.d.comb += self.base[offset_bits:].eq(base[offset_bits:])
        m.d.comb += command.start.eq(starting & ~refusing)
        ran, refused = Signal(name="ran"), Signal(name="refused")
        m.d.sync += ran.eq(state.stopping | (ran & ~starting))
        m.d.sync += refused.eq(refusing | (refused & ~starting))
        lowered = starting | written("status")
        m.d.sync += self.interrupt.eq(state.stopping | refusing | (self.interrupt & ~lowered))

        errors = {name: getattr(state, name) & ran for name in ("illegal", "bus_error")}
        flags = {"busy": state.busy, "done": ran | refused, **errors, "unaligned": refused}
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
            m.d.sync += counter.eq(Mux(starting, 0, counter + getattr(self, name)))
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
