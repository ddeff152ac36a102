"""A program written by a test, with the bytes that it must leave.

Its code and data lie at random over all 4 GiB. Operands come through random registers, and the bits
that an instruction does not use are noise.
"""

from collections import Counter
from functools import cached_property

import numpy as np

from hwsim.compiler.execution import follow
from hwsim.compiler.packing import pack_rows
from hwsim.cost.counting.timeline import spans
from hwsim_rtl import isa
from hwsim_rtl.accelerator import registers
from hwsim_rtl.accelerator.config import BANKS
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Operand, Space

ADDRESSES = 1 << 32
# The last page is left unmapped, for bus errors.
MEMORY_BYTES = ADDRESSES - registers.BASE_ALIGNMENT
ALL_ENGINES = 7


def packed(values, bits):
    """Codes side by side, lowest bit first, in whole bytes."""
    return pack_rows([(np.reshape(values, (1, -1)), bits)], ceil_div(np.size(values) * bits, 8))


def wrapped(values, bits, signed=True):
    half = signed << bits - 1
    return (np.asarray(values, np.int64) + half) % (1 << bits) - half


def predicted(config, steps, keep_logits):
    """What every counter must read after these steps."""
    timeline = list(spans(config, steps, keep_logits))
    counts = sum((Counter(span.counts) for span in timeline), Counter(cycles=timeline[-1].end))
    return {name: counts[name] for name in registers.COUNTERS}


def assert_cleared(device):
    names = [name for name in registers.REGISTERS if not name.startswith(("version", "config"))]
    assert [name for name in names if device.get(name)] == []


def start(device, address, keep_logits=True, arguments=()):
    device.set("program", address)
    for n, value in enumerate(arguments, start=1):
        device.set(f"argument_{n}", value)
    device.set("control", registers.START | registers.KEEP_LOGITS * keep_logits)


def finish(device, counters):
    """The program under way must halt with these counters."""
    device.wait(counters["cycles"])
    assert device.get("status") == registers.DONE
    for name, count in counters.items():
        if not (device.stalls and name in registers.TIMED_COUNTERS):
            assert device.get(f"{name}_high") << 32 | device.get(f"{name}_low") == count, name


class Program:
    def __init__(self, config, seed):
        self.c, self.rng = config, np.random.default_rng(seed)
        self.origin = self.anywhere(config.instruction_bytes)
        self.base = self.anywhere(registers.BASE_ALIGNMENT)
        self.words, self.given, self.expected = [], {}, []
        self.entries, self.entries_address = (), 0
        self.arguments = [self.number(32) for _ in range(isa.ARGUMENTS)]
        # The registers whose values are known here.
        self.known = dict(enumerate([0, *self.arguments]))
        for register in range(len(self.known), 1 << isa.REGISTER_BITS):
            value = self.number(32)
            self.emit("compute", result=register, address=value)
            self.known[register] = value

    def number(self, bits):
        return int(self.rng.integers(1 << bits))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def anywhere(self, alignment=1):
        return self.number(32) // alignment * alignment

    @property
    def next_address(self):
        return self.origin + len(self.words) * self.c.instruction_bytes

    def encode(self, name, **fields):
        fields = {"wait": ALL_ENGINES, **fields}
        unused = (1 << isa.INSTRUCTION_BITS) - (1 << isa.OPCODE_BITS)
        for key in isa.OPCODES[name].fields:
            field = isa.FIELDS[key]
            unused &= ~((1 << field.encoded_bits) - 1 << isa.OFFSETS[key])
            value = fields.get(key, field.default)
            if not isinstance(value, Operand):
                fields[key] = value = int(value)
                if field.is_operand:
                    register, held = self.pick(*self.known.items())
                    fields[key] = Operand(register, (value - held) % (1 << field.bits))
        noise = int.from_bytes(self.rng.bytes(isa.INSTRUCTION_BITS // 8))
        return isa.encode(name, fields) | noise & unused

    def emit(self, name, **fields):
        self.words.append(self.encode(name, **fields))

    def scatter(self, pieces, alignment):
        """Lay out nested lists of bytes. Returns the first address, and a stride for each level."""
        pieces = np.array(pieces, object)
        first, *strides = (self.anywhere(alignment) for _ in range(pieces.ndim + 1))
        for at, piece in np.ndenumerate(pieces):
            self.given[int(first + np.dot(at, strides)) % ADDRESSES] = piece
        return first, *strides

    def expect(self, address, content):
        """These bytes must be written, and their neighbours left alone."""
        address, noise = (address - 1) % ADDRESSES, self.rng.bytes(len(content) + 2)
        self.given[address] = noise
        self.expected.append((len(self.words), address, noise[:1] + content + noise[-1:]))

    def to_sram(self, pieces, alignment):
        """As `scatter`, but side by side in the weight SRAM. Returns None if they do not fit."""
        c, pieces = self.c, np.array(pieces, object)
        size = ceil_div(max(map(len, pieces.flat)), alignment) * alignment
        room = c.weight_sram_depth * c.wide_bytes - size * pieces.size
        if room < 0:
            return None
        target = int(self.rng.integers(room + 1)) // alignment * alignment
        address, stride = self.scatter([each.ljust(size) for each in pieces.flat], c.bus_bytes)
        shape = {"rows": pieces.size, "columns": size // c.bus_bytes, "group_stride": size}
        self.emit("copy", address=address, stride=stride, target=target, to_sram=1, **shape)
        return target, *(size * stride // pieces.itemsize for stride in pieces.strides)

    def place(self, pieces, wide=False):
        """In either memory. Returns the fields that point there, and the strides."""
        alignment = self.c.wide_bytes if wide else self.c.bus_bytes
        on_chip = self.pick(wide, True) and self.to_sram(pieces, alignment)
        address, *strides = on_chip or self.scatter(pieces, self.c.bus_bytes)
        fields = {"address": address, "from_sram": bool(on_chip)}
        return fields | ({"wide": 1} if wide and on_chip else {}), *strides

    def room(self, space, rows, columns, part=0, parts=1):
        """A first element and a pitch, within one of so many equal parts of a memory."""
        c = self.c
        depth, lanes, pitch = {
            Space.VECTORS: (BANKS * c.vector_depth, c.lanes, c.lanes),
            Space.LOGITS: (c.vector_depth, c.lanes, c.lanes),
            Space.OPERANDS: (BANKS * c.operand_depth, c.array.rows, c.operand_pitch),
            Space.REQUANT_PARAMS: (c.requant_params_depth, c.lanes, c.lanes),
            Space.VECTOR_PARAMS: (c.vector_params_depth, c.lanes, c.lanes),
        }[space]
        depth, words = depth // parts, ceil_div(columns, lanes)
        step = int(self.rng.integers(words, depth // rows + 1))
        last = depth - words - (rows - 1) * step
        # Often at an edge, where the banks meet.
        edges = 0, last, min(depth // 2, last), min(depth // 2 - 1, last)
        first = self.pick(*edges, *self.rng.integers(last + 1, size=6).tolist())
        return (part * depth + first) * pitch, step * pitch

    def load(self, space, room, rows, bits, signed=True, **more):
        """`rows` are matrices of codes, or of records as lists of fields."""
        fields = rows if isinstance(rows, list) else [(rows, bits)]
        count, columns = fields[0][0].shape
        size = ceil_div(columns * bits, 8)
        content = pack_rows(fields, size)
        where, stride = self.place([content[n * size :][:size] for n in range(count)])
        shape = {"rows": count, "columns": columns, "destination": room[0], "pitch": room[1]}
        self.emit(
            "load", **where, **shape, stride=stride, space=space, bits=bits, signed=signed, **more
        )

    def compare(self, space, room, values, bits=None):
        """Store a matrix in some way, and expect `values`."""
        c, (count, columns) = self.c, values.shape
        held = c.array.activation_bits if space is Space.OPERANDS else c.code_bits
        values = wrapped(values, held, signed=space is not Space.OPERANDS)
        bits = bits or (held if space is Space.OPERANDS else 32)
        single, joined, grouped = (self.pick(False, True) for _ in range(3))
        values = np.pad(values, ((0, 0), (0, 0 if single else -columns % c.bus_lanes)))
        groups = values[:, None] if grouped else values[None]
        target, group_stride, stride = (self.anywhere() for _ in range(3))
        for n, group in enumerate(groups):
            for row, run in enumerate([group] if joined else group):
                self.expect(target + n * group_stride + row * stride, packed(run, bits))
        shape = {"groups": len(groups), "rows": count // len(groups), "columns": columns}
        shape |= {"source": room[0], "source_pitch": room[1], "group_pitch": room[1]}
        where = {"target": target, "stride": stride, "group_stride": group_stride}
        self.emit("store", **shape, **where, space=space, bits=bits, single=single, joined=joined)

    @cached_property
    def code(self):
        words = [*self.words, self.encode("halt")]
        return b"".join(word.to_bytes(self.c.instruction_bytes, "little") for word in words)

    def __getitem__(self, span):
        return self.code[span.start - self.origin : span.stop - self.origin]

    @cached_property
    def steps(self):
        entries = self.entries, self.entries_address
        return list(follow(self.c, self, self.origin, self.arguments, *entries))

    @cached_property
    def counters(self):
        return predicted(self.c, self.steps, keep_logits=True)

    def start(self, device):
        for address, content in {**self.given, self.origin: self.code}.items():
            device.write(address, content)
        device.move(self.base)
        start(device, self.origin, arguments=self.arguments)

    def __call__(self, device):
        self.start(device)
        finish(device, self.counters)
        assert device.get("instruction") == self.next_address
        for number, address, content in self.expected:
            assert device.read(address, len(content)) == content, f"instruction {number}"
