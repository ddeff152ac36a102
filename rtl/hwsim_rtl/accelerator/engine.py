"""What the three engines have in common: their ports, their job, and the form of their timing."""

from collections.abc import Container
from typing import Any, NamedTuple

from amaranth import Cat, Module, Shape, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl import isa

# Every field of an instruction, with its register added in.
INSTRUCTION = wiring.Signature(
    {
        "opcode": Out(isa.OPCODE_BITS),
        **{name: Out(Shape(field.bits, field.signed)) for name, field in isa.FIELDS.items()},
    }
)
# `opcode` is that of the job which keeps the engine `busy`.
ENGINE_PORTS = {
    "instruction": In(INSTRUCTION),
    "issue": In(1),
    "busy": Out(1),
    "opcode": Out(isa.OPCODE_BITS),
}


class Work(NamedTuple):
    """An engine's busy cycles for one instruction, and what it adds to `registers.COUNTERS`.

    Both are exact with memory of a fixed latency, and depend neither on data nor on an address.
    They are NumPy arrays if the instruction's sizes are. The counts also have `dram_runs`, the runs
    of successive bytes that it moves over the bus, for which the RTL has no counter.
    """

    cycles: Any
    counts: dict[str, Any]


def busy_cycles(setup: int, working: Any) -> Any:
    """An engine's cycles, if its last part stops `working` so many cycles after `Job.start`."""
    return setup + 2 + working


def is_one_of(instruction: Any, *names: str) -> Value:
    return instruction.opcode.matches(*(isa.OPCODES[name].code for name in names))


class Job:
    """An engine's own copy of its instruction, with each field as an attribute.

    `start` comes `setup` cycles later, so `derive` may be that many deep. It is never an
    instruction that is not `built`.
    """

    def __init__(
        self,
        m: Module,
        ports: Any,
        engine: isa.Engine,
        setup: int,
        built: Container[str] = isa.OPCODES,
    ) -> None:
        self._m, self._ports = m, ports
        names, instruction = isa.run_by(engine), ports.instruction
        self._flags = {name: Signal(name=f"is_{name}") for name in names if name in built}
        self._fields = {
            key: Signal.like(getattr(instruction, key), name=key, reset_less=True)
            for name in names
            for key in isa.OPCODES[name].fields[1:]
        }
        with m.If(ports.issue):
            m.d.sync += ports.opcode.eq(instruction.opcode)
            m.d.sync += [flag.eq(is_one_of(instruction, n)) for n, flag in self._flags.items()]
            m.d.sync += [held.eq(getattr(instruction, key)) for key, held in self._fields.items()]
        self._setting_up = Signal(setup + 1, name="setting_up")
        m.d.sync += self._setting_up.eq(Cat(ports.issue, self._setting_up))
        self.start = self._setting_up[-1]

    def __getattr__(self, key: str) -> Signal:
        return self._fields[key]

    def is_a(self, *names: str) -> Value:
        return Cat(self._flags[name] for name in names if name in self._flags).any()

    def derive(self, name: str, value: Value) -> Signal:
        """`value` behind a register."""
        held = Signal.like(value, name=name, reset_less=True)
        with self._m.If(self._setting_up.any()):
            self._m.d.sync += held.eq(value)
        return held

    def busy_while(self, *working: Value) -> None:
        self._m.d.sync += self._ports.busy.eq(
            Cat(self._ports.issue, self._setting_up, working).any()
        )

    def give_format(self, out: Any) -> None:
        """Drive a unit's `CodeFormat` with that of the results."""
        fields = {"bits": self.out_bits, "signed": self.out_signed, "zero": self.out_zero}
        self._m.d.comb += [out[name].eq(value) for name, value in fields.items()]
