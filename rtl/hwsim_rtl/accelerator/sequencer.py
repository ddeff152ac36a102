"""Fetches, decodes and issues instructions, one at a time."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl import isa
from hwsim_rtl.accelerator import instruction
from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.control import COMMAND, STATE
from hwsim_rtl.accelerator.dma import read_stream
from hwsim_rtl.accelerator.instruction import PRODUCTS, ROW_BY_ROW, Opcodes, is_one_of
from hwsim_rtl.arithmetic import CODE_BITS
from hwsim_rtl.array import OUTPUTS_BITS
from hwsim_rtl.pipeline import assign, count, fired, stream_of
from hwsim_rtl.units.rows import COLUMNS_BITS

# The cycles of an instruction that are neither its fetch nor its work: one to decode, three for
# all that is derived from its fields to settle, and one to see that the work is over.
SEQUENCER_CYCLES = 5


class Sequencer(wiring.Component):
    """Runs the scalar instructions itself, and `issue`s each of the others to the datapath.

    An instruction waits for every earlier write to be answered, so a program sees its own writes.
    After a bus error the instruction under way runs to its end, which leaves the bus idle.
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = config
        super().__init__(
            {
                "command": In(COMMAND),
                "state": Out(STATE),
                "reads": Out(read_stream()),
                "words": In(stream_of(data=config.bus_bits)),
                "has_bus": Out(1),
                "writing": In(1),
                "bus_error": In(1),
                "instruction": Out(instruction.signature()),
                "settling": Out(1),
                "issue": Out(1),
                "busy": In(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, i, state = Module(), self.config, self.instruction, self.state
        is_a = Opcodes(m, i)
        registers = [Const(0, 32)]
        registers += [Signal(32, name=f"r{n}") for n in range(1, 1 << isa.REGISTER_BITS)]
        fetched = Signal(c.instruction_words * c.bus_bits, reset_less=True)
        word = Signal(range(c.instruction_words))
        product = Signal(len(i.index) + len(i.factor), reset_less=True)
        quotient = Signal(32, reset_less=True)
        left = Signal(signed(len(i.rows) + 1), reset_less=True)
        legal = Signal(reset_less=True)
        receiving = Signal()
        # An instruction writes its `result` and `size` registers as it ends.
        result = Signal(32, reset_less=True)
        size = Signal(len(i.run), reset_less=True)
        retiring = Signal()
        next_address = Signal.like(state.address, reset_less=True)

        last_word = count(m, word, c.instruction_words, receiving & self.words.valid)
        with m.If(self.settling):
            m.d.sync += [product.eq(i.index * i.factor), quotient.eq(product >> i.shift)]
            m.d.sync += [left.eq(i.rows - i.index), legal.eq(self._is_legal())]
        m.d.sync += self.issue.eq(0)
        m.d.comb += self.words.ready.eq(1)
        assign(m, self.reads.payload, segments=1, words=c.instruction_words, address=state.address)
        with m.If(self.bus_error):
            m.d.sync += state.bus_error.eq(1)

        with m.FSM() as fsm:
            with m.State("idle"), m.If(self.command.start):
                arguments = zip(registers[1:], self.command.arguments, strict=False)
                m.d.sync += [register.eq(value) for register, value in arguments]
                m.d.sync += [state.illegal.eq(0), state.bus_error.eq(0)]
                m.d.sync += [state.address.eq(self.command.program), self.has_bus.eq(1)]
                m.next = "fetch"
            with m.State("fetch"):
                m.d.comb += self.reads.valid.eq(1)
                m.next = "receive"
            with m.State("receive"), m.If(self.words.valid):
                m.d.sync += fetched.eq(Cat(fetched[c.bus_bits :], self.words.payload.data))
                with m.If(last_word):
                    m.next = "decode"
            with m.State("decode"):
                m.d.sync += self.settling.eq(1)
                m.next = "classify"
            with m.State("classify"):
                m.next = "count beats"
            with m.State("count beats"):
                m.next = "check"
            with m.State("check"), m.If(~self.writing):
                failed = state.bus_error | self.bus_error
                m.d.sync += self.settling.eq(0)
                with m.If(failed | ~legal | is_a("halt")):
                    m.d.sync += state.illegal.eq(~failed & ~legal)
                    m.next = "stop"
                with m.Else():
                    m.d.sync += [self.issue.eq(1), self.has_bus.eq(is_a("read"))]
                    m.next = "issue"
            with m.State("stop"):
                m.next = "idle"
            with m.State("issue"):
                m.d.comb += self.reads.valid.eq(is_a("read"))
                assign(m, self.reads.payload, address=i.address, words=1)
                m.next = "work"
            with m.State("work"), m.If(~self.busy):
                m.d.comb += retiring.eq(1)
                m.d.sync += [state.address.eq(next_address), self.has_bus.eq(1)]
                m.next = "fetch"
        m.d.comb += [
            receiving.eq(fsm.ongoing("receive")),
            state.stopping.eq(fsm.ongoing("stop")),
            state.busy.eq(~fsm.ongoing("idle")),
        ]

        self._decode(m, fsm.ongoing("decode"), fetched, Array(registers))

        looping = is_a("loop", "repeat")
        with m.If(self.issue):
            jump = is_a("repeat") & (left > 0)
            m.d.sync += [
                result.eq(Mux(looping, i.index, i.address + quotient)),
                size.eq(Mux(left < i.run, left, i.run)),
                next_address.eq(Mux(jump, i.address, state.address + c.instruction_bytes)),
            ]
        with m.Elif(fired(self.words)):
            lane = i.address[2 : (c.bus_bytes - 1).bit_length()]
            m.d.sync += result.eq(self.words.payload.data.word_select(lane, 32))
        for n, register in enumerate(registers[1:], start=1):
            with m.If(retiring & (i.result == n)):
                m.d.sync += register.eq(result)
            with m.Elif(retiring & (i.size == n)):
                m.d.sync += register.eq(size)
        return m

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

    def _is_legal(self) -> Value:
        """Whether the instruction exists, and asks for nothing that could leave a unit waiting."""
        c, i = self.config, self.instruction
        built = [name for name in isa.OPCODES if name != "range" or c.token_range]
        limits = {
            (*PRODUCTS, "argmax"): i.rows <= c.array.block_rows,
            PRODUCTS: i.columns < 1 << OUTPUTS_BITS,
            (*PRODUCTS, "gather"): (i.bits >= 2) & (i.bits <= c.stored_weight_bits),
            (*ROW_BY_ROW, "gather"): i.columns < 1 << COLUMNS_BITS,
            ("gather",): i.index < c.array.columns,
            ("load",): i.bits <= c.element_bits,
            ("store",): i.bits <= CODE_BITS,
        }
        return Cat(
            is_one_of(i, *built),
            i.space < len(isa.Space),
            *(size.any() for size in (i.rows, i.columns, i.inputs, i.run, i.bits)),
            *(~is_one_of(i, *names) | holds for names, holds in limits.items()),
        ).all()
