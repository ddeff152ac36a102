"""The working memories. Nothing arbitrates: a program must give each port one user at a time."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator.config import BANKS, AcceleratorConfig
from hwsim_rtl.accelerator.registers import MEMORIES
from hwsim_rtl.arithmetic import SHIFT_BITS, total
from hwsim_rtl.isa import Space
from hwsim_rtl.pipeline import assign
from hwsim_rtl.ram import Ram
from hwsim_rtl.verilog import place


def write_counts(space: int, elements: Any) -> dict[str, Any]:
    """What writing so many elements adds to the counters. The units' tables are not counted."""
    if space == Space.LOGITS:
        return {"vectors_writes": BANKS * elements}
    memory = Space(space).name.lower()
    return {f"{memory}_writes": elements} if memory in MEMORIES else {}


_CONTENTS = {
    "vectors": "the vectors (activations that enter no matrix product)",
    "operands": "the operands (activations that enter a matrix product)",
    "requant_params": "the requantizer's parameters",
    "vector_params": "the vector engine's parameters",
    "row_scales": "the scales of softmax rows and of tokens",
    "exponents": "the operands' block exponents",
}


class Shapes:
    """The ports of each memory, as their users see them. Addresses count words."""

    def __init__(self, c: AcceleratorConfig) -> None:
        a = c.array
        self.row_scale = data.StructLayout(
            {"multiplier": a.row_multiplier_bits, "shift": SHIFT_BITS}
        )
        # The words, the lanes in a word, and the bits in a lane.
        self.sizes = {
            "vectors": (BANKS * c.vector_depth, c.lanes, c.code_bits),
            "operands": (BANKS * c.operand_depth, a.rows, a.activation_bits),
            "requant_params": (c.requant_params_depth, c.lanes, c.requant_params_bits),
            "vector_params": (c.vector_params_depth, c.lanes, c.vector_params_bits),
            "row_scales": (c.row_scale_slots * c.block_rows, 1, self.row_scale.size),
        }
        # How many read ports and write ports the engines have to each.
        self.ports = {
            "vectors": (4, 3),
            "operands": (2, 3 if c.splits_probabilities else 2),
            "requant_params": (1, 1),
            "vector_params": (1, 1),
            "row_scales": (1, 1),
        }
        if c.block_range:
            lanes, bits = a.rows // c.exponent_lanes, c.block_range.exponent_bits
            self.sizes["exponents"] = BANKS * c.operand_depth, lanes, bits
            self.ports["exponents"] = 1, 1

    def reader(self, memory: str) -> wiring.Signature:
        """`data` comes a cycle after `enable`, and holds until the next read."""
        words, lanes, bits = self.sizes[memory]
        members = {"enable": Out(1), "address": Out(range(words))}
        if memory == "vector_params":
            # The lanes below this one read the next word, so that a read may begin at any record.
            members["first_lane"] = Out(range(lanes))
        return wiring.Signature({**members, "data": In(data.ArrayLayout(bits, lanes))})

    def writer(self, memory: str) -> wiring.Signature:
        words, lanes, bits = self.sizes[memory]
        members = {"enable": Out(lanes), "address": Out(range(words)), "data": Out(lanes * bits)}
        return wiring.Signature(members)


class Scratchpad(wiring.Component):
    """Each memory has a lane for each element of a beat. It counts the lanes that are accessed.

    * *vectors* holds wide codes, for the vector engine, and *operands* the array's activations.
      Each bank of either has a read port and a write port of its own.
    * *requant_params* holds the array's constants for each column, and *vector_params* the other
      units', with the position biases. *row_scales* holds a scale for each row.
    * *exponents* holds those of the operands' blocks, at the operands' own addresses.
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self._shapes = shapes = Shapes(config)
        members = {}
        for memory, (readers, writers) in shapes.ports.items():
            lanes = shapes.sizes[memory][1]
            members[f"{memory}_readers"] = In(shapes.reader(memory)).array(readers)
            members[f"{memory}_writers"] = In(shapes.writer(memory)).array(writers)
            if memory in MEMORIES:
                members[f"{memory}_reads"] = Out(range(BANKS * lanes + 1))
                members[f"{memory}_writes"] = Out(range(BANKS * lanes + 1))
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        for memory, (words, lanes, bits) in self._shapes.sizes.items():
            readers, writers = (
                getattr(self, f"{memory}_{side}") for side in ("readers", "writers")
            )
            holds = _CONTENTS[memory]
            if memory == "vector_params":
                rams = [Ram(words, bits, holds=holds) for _ in range(lanes)]
                _side_by_side(m, rams, readers[0], writers[0])
            else:
                banks = BANKS if len(readers) > 1 else 1
                rams = [Ram(words // banks, lanes * bits, lanes, holds=holds) for _ in range(banks)]
                _crossbar(m, memory, rams, readers, writers)
            for n, ram in enumerate(rams):
                place(m, f"{memory}_{n}", ram, platform)
            if memory in MEMORIES:
                self._count(m, memory, rams)
        return m

    def _count(self, m: Module, memory: str, rams: Sequence[Ram]) -> None:
        reading = Signal(len(rams), name=f"{memory}_reading")
        writing = Signal(len(rams) * rams[0].lanes, name=f"{memory}_writing")
        m.d.sync += [
            reading.eq(Cat(ram.read_enable for ram in rams)),
            writing.eq(Cat(ram.write_enable for ram in rams)),
            getattr(self, f"{memory}_reads").eq(total(list(reading)) * rams[0].lanes),
            getattr(self, f"{memory}_writes").eq(total(list(writing))),
        ]


def _side_by_side(m: Module, rams: Sequence[Ram], reader: Any, writer: Any) -> None:
    """A memory for each lane, so that each can read at an address of its own."""
    next_word = reader.address + 1
    for n, ram in enumerate(rams):
        address = Mux(n < reader.first_lane, next_word, reader.address)
        assign(m, ram, read_enable=reader.enable, read_address=address)
        assign(m, ram, write_enable=writer.enable[n], write_address=writer.address)
        m.d.comb += [
            ram.write_data.eq(writer.data.word_select(n, ram.width)),
            reader.data[n].eq(ram.read_data),
        ]


def _crossbar(m: Module, name: str, rams: Sequence[Ram], readers: Any, writers: Any) -> None:
    """Send each port to the bank that holds its address."""
    depth = rams[0].depth

    def bank_of(port: Any) -> Value:
        return total([Const(0), *(port.address >= n * depth for n in range(1, len(rams)))])

    def chosen(ports: Any, bank: int, field: str) -> Value:
        values = [Value.cast(getattr(port, field)) for port in ports]
        if field == "address":
            # Before the choice, so that the subtraction runs beside the comparison.
            values = [value - bank * depth for value in values]
        if len(ports) == 1:
            return values[0]
        wanted = (port.enable.any() & (bank_of(port) == bank) for port in ports)
        return reduce(or_, (Mux(w, value, 0) for w, value in zip(wanted, values, strict=True)))

    for n, ram in enumerate(rams):
        for side, ports in (("read", readers), ("write", writers)):
            for field in ("enable", "address"):
                m.d.comb += getattr(ram, f"{side}_{field}").eq(chosen(ports, n, field))
        m.d.comb += ram.write_data.eq(chosen(writers, n, "data"))
    words = Cat(ram.read_data for ram in rams)
    for n, reader in enumerate(readers):
        bank = Signal(range(len(rams)), name=f"{name}_bank_{n}", reset_less=True)
        with m.If(reader.enable):
            m.d.sync += bank.eq(bank_of(reader))
        m.d.comb += reader.data.eq(words.word_select(bank, rams[0].width))
