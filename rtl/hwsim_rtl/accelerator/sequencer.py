"""Fetches and decodes instructions, and hands them to the engines in order."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any

from amaranth import Array, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl import isa
from hwsim_rtl.accelerator.config import WINDOW_INSTRUCTIONS, AcceleratorConfig
from hwsim_rtl.accelerator.control import COMMAND, STATE
from hwsim_rtl.accelerator.dma import READ, first_word_cycles, read_counts
from hwsim_rtl.accelerator.engine import INSTRUCTION, Work, is_one_of
from hwsim_rtl.accelerator.legality import is_legal
from hwsim_rtl.isa import Engine
from hwsim_rtl.lanes import larger
from hwsim_rtl.pipeline import assign, count, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.verilog import place

# From one dispatch to the earliest next one, and from a dispatch to its engine's first busy cycle.
INTERVAL, HANDOVER = 6, 2
# From the dispatch of a `fetch` or a refill to the start of its read.
REQUEST = 1
# From the start of a program to its first dispatch.
LEAD_CYCLES = INTERVAL - 1


def work(c: AcceleratorConfig, name: str | None) -> Work:
    """The sequencer's own part of an instruction, or without a name a refill of the window."""
    if name == "halt":
        # Its dispatch and its stop, and the cycles before the program's first dispatch.
        return Work(2 + LEAD_CYCLES, {})
    if name not in ("fetch", None):
        return Work(INTERVAL, {})
    words = c.entry_words if name else WINDOW_INSTRUCTIONS * c.instruction_words
    return Work(INTERVAL + first_word_cycles(c) + words, read_counts(c, words * c.bus_bytes))


def scalar_result(name: str, i: Mapping[str, Any]) -> Any:
    """What a `compute` or a `minimum` with the fields `i` gives. They may be NumPy arrays."""
    if name == "minimum":
        return -larger(-i["address"], -i["target"])
    return (i["address"] + (i["index"] * i["factor"] >> i["shift"])) & 0xFFFFFFFF


class Window:
    """Which instructions the sequencer has at hand."""

    def __init__(self, config: AcceleratorConfig) -> None:
        self._size, self._addresses = config.window_bytes, range(0)

    def misses(self, address: int) -> bool:
        """Whether the instruction at `address` makes the sequencer refill, which it then has."""
        if address in self._addresses:
            return False
        self._addresses = range(address, address + self._size)
        return True

    def begin_loop(self, end_address: int) -> None:
        if end_address not in self._addresses:
            self._addresses = range(0)


class Sequencer(wiring.Component):
    """Runs the scalar instructions itself, and `issue`s each of the others to its engines.

    Instructions come from a window, which is refilled from the next one on when the program leaves
    it, or begins a loop that ends outside it. A refill is dispatched as a `fetch` would be.

    After an error, the instructions under way run to their end, which leaves the bus idle.
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = config
        super().__init__(
            {
                "command": In(COMMAND),
                "state": Out(STATE),
                "has_bus": Out(1),
                "start_read": Out(1),
                "read": Out(READ),
                "words": In(stream_of(data=config.bus_bits)),
                "bus_error": In(1),
                "instruction": Out(INSTRUCTION),
                "issue": Out(len(Engine)),
                "busy": In(len(Engine)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, i, state = Module(), self.config, self.instruction, self.state
        self._window_start = Signal.like(state.address, name="window_start", reset_less=True)
        self._missed = missed = Signal(name="missed")
        stale = Signal()
        filled = Signal()
        dispatching = Signal()

        # What the dispatch needs to know, two cycles after the decode.
        settling = Signal()
        legal, halts, fetches, leaves_window = (
            Signal(name=n, reset_less=True) for n in ("legal", "halts", "fetches", "leaves_window")
        )
        engines = Signal(len(Engine), reset_less=True)
        with m.If(settling):
            m.d.sync += [
                legal.eq(is_legal(c, i)),
                halts.eq(is_one_of(i, "halt")),
                fetches.eq(is_one_of(i, "fetch")),
                leaves_window.eq(is_one_of(i, "loop") & self._is_outside(i.address)),
                engines.eq(_engines_of(i)),
            ]
        next_address = Signal.like(state.address, name="next_address", reset_less=True)
        m.d.sync += self.issue.eq(0)
        with m.If(self.bus_error):
            m.d.sync += state.bus_error.eq(1)

        with m.FSM() as fsm:
            with m.State("idle"), m.If(self.command.start):
                m.d.sync += [state.illegal.eq(0), state.bus_error.eq(0), stale.eq(1)]
                m.d.sync += state.address.eq(self.command.program)
                m.next = "locate"
            with m.State("locate"):
                m.d.sync += missed.eq(stale | self._is_outside(state.address))
                m.next = "receive"
            with m.State("receive"):
                m.next = "decode"
            with m.State("decode"):
                m.next = "multiply"
            with m.State("multiply"):
                m.next = "shift"
            with m.State("shift"):
                m.next = "dispatch"
            with m.State("dispatch"):
                stops = state.bus_error | (~missed & (halts | ~legal))
                awaited = Mux(missed, Engine.STREAM.value, i.wait | engines)
                with m.If((self.busy & Mux(stops, -1, awaited)).any()):
                    m.next = "dispatch"
                with m.Elif(stops):
                    m.d.sync += state.illegal.eq(~state.bus_error & ~legal)
                    m.next = "stop"
                with m.Elif(missed):
                    m.d.sync += [self._window_start.eq(state.address), stale.eq(0)]
                    m.next = "request"
                with m.Else():
                    m.d.comb += dispatching.eq(1)
                    m.d.sync += [state.address.eq(next_address), stale.eq(leaves_window)]
                    with m.If(fetches):
                        m.next = "request"
                    with m.Else():
                        m.d.sync += self.issue.eq(Mux(i.rows.any(), engines, 0))
                        m.next = "locate"
            with m.State("request"):
                m.next = "fill"
            with m.State("fill"), m.If(filled):
                m.next = "locate"
            with m.State("stop"):
                m.next = "idle"
        m.d.comb += [
            settling.eq(fsm.ongoing("multiply") | fsm.ongoing("shift")),
            self.start_read.eq(fsm.ongoing("request")),
            self.has_bus.eq(fsm.ongoing("request") | fsm.ongoing("fill")),
            state.stopping.eq(fsm.ongoing("stop")),
            state.busy.eq(~fsm.ongoing("idle")),
        ]

        window, entries = self._fill(m, platform, filled)
        offset = (state.address - self._window_start)[(c.instruction_bytes - 1).bit_length() :]
        assign(m, window, read_enable=fsm.ongoing("locate"), read_address=offset)
        fetched = Signal(isa.INSTRUCTION_BITS, reset_less=True)
        with m.If(fsm.ongoing("receive") & ~missed):
            m.d.sync += fetched.eq(window.read_data)
        registers = self._run_scalars(m, settling, dispatching, entries, next_address)
        self._decode(m, fsm.ongoing("decode"), fetched, registers)
        return m

    def _is_outside(self, address: Value) -> Value:
        return (address - self._window_start)[: len(address)] >= self.config.window_bytes

    def _fill(self, m: Module, platform: Any, filled: Signal) -> tuple[Ram, Ram]:
        """Read into the window, or into the entry memory, which keeps an address's low bits."""
        c, read, missed = self.config, self.read, self._missed
        window = Ram(
            WINDOW_INSTRUCTIONS, isa.INSTRUCTION_BITS, c.instruction_words, holds="instructions"
        )
        entries = Ram(c.entry_depth, c.bus_bits, holds="the host's entries for a block of tokens")
        place(m, "window", window, platform)
        place(m, "entries", entries, platform)
        window_words = WINDOW_INSTRUCTIONS * c.instruction_words
        length = Mux(missed, window_words, c.entry_words)
        assign(m, read, address=Mux(missed, self._window_start, self.instruction.address))
        assign(m, read.segments, groups=1, strips=1, tiles=1, last_length=length)

        word, arriving = Signal(range(max(window_words, c.entry_words))), self.words.valid
        m.d.comb += [self.words.ready.eq(1), filled.eq(arriving & count(m, word, length, arriving))]
        part_bits = (c.instruction_words - 1).bit_length()
        assign(
            m,
            window,
            write_enable=Mux(arriving & missed, 1 << word[:part_bits], 0),
            write_address=word[part_bits:],
            write_data=self.words.payload.data.replicate(c.instruction_words),
        )
        first = self.instruction.address[(c.bus_bytes - 1).bit_length() :]
        assign(m, entries, write_enable=arriving & ~missed, write_address=first + word)
        m.d.comb += entries.write_data.eq(self.words.payload.data)
        return window, entries

    def _run_scalars(
        self, m: Module, settling: Value, dispatching: Value, entries: Ram, next_address: Signal
    ) -> Array:
        """Work out the `result`, the `size` and the next address. Returns the registers."""
        c, i = self.config, self.instruction
        byte_bits = (c.bus_bytes - 1).bit_length()
        product = Signal(len(i.index) + len(i.factor), reset_less=True)
        left = Signal(signed(len(i.rows) + 1), reset_less=True)
        # The result is the sum of these two.
        base = Signal(32, reset_less=True)
        addend = Signal(32, reset_less=True)
        entry = i.address + i.index * isa.ENTRY_BYTES
        assign(
            m, entries, read_enable=settling & is_one_of(i, "read"), read_address=entry[byte_bits:]
        )
        with m.If(settling):
            jumps = is_one_of(i, "repeat") & (left > 0)
            m.d.sync += [
                product.eq(i.index * i.factor),
                addend.eq(product >> i.shift),
                left.eq(i.rows - i.index),
                next_address.eq(Mux(jumps, i.address, self.state.address + c.instruction_bytes)),
            ]
            with m.If(is_one_of(i, "loop", "repeat")):
                m.d.sync += base.eq(i.index)
            with m.Elif(is_one_of(i, "read")):
                m.d.sync += base.eq(entries.read_data.word_select(entry[2:byte_bits], 32))
            with m.Else():
                m.d.sync += base.eq(
                    Mux(is_one_of(i, "minimum") & (i.target < i.address), i.target, i.address)
                )

        retiring = Signal()
        m.d.sync += retiring.eq(dispatching)
        result, size = base + addend, Mux(left < i.step, left, i.step)
        registers = [Signal(32, name=f"r{n}") for n in range(1, 1 << isa.REGISTER_BITS)]
        for n, register in enumerate(registers, start=1):
            with m.If(retiring & (i.result == n)):
                m.d.sync += register.eq(result)
            with m.Elif(retiring & (i.size == n)):
                m.d.sync += register.eq(size[: len(i.step)])
        with m.If(self.command.start):
            arguments = zip(registers, self.command.arguments, strict=False)
            m.d.sync += [register.eq(value) for register, value in arguments]
        return Array([Const(0, 32), *registers])

    def _decode(self, m: Module, decoding: Value, fetched: Value, registers: Array) -> None:
        opcode = fetched[: isa.OPCODE_BITS]
        with m.If(decoding):
            m.d.sync += self.instruction.opcode.eq(opcode)
        for name, field in isa.FIELDS.items():
            encoded = fetched[isa.OFFSETS[name] :][: field.encoded_bits]
            value = encoded[: field.bits]
            if field.is_operand:
                value += Value.cast(registers[encoded[field.bits :]])
            users = (each.code for each in isa.OPCODES.values() if name in each.fields)
            present = opcode.matches(*users)
            held = Signal(field.bits, name=f"field_{name}", reset_less=True)
            with m.If(decoding):
                m.d.sync += held.eq(Mux(present, value, field.default))
            m.d.comb += getattr(self.instruction, name).eq(held)


def _engines_of(instruction: Any) -> Value:
    masks = (
        Mux(is_one_of(instruction, n), each.engines.value, 0) for n, each in isa.OPCODES.items()
    )
    return reduce(or_, masks)
