"""Keys and values in main memory, already in the order of the array's tiles."""

from dataclasses import dataclass

from hwsim.compiler.assembler import Assembler, Value, plus
from hwsim.compiler.packing import padded_bytes
from hwsim.ir.formats import Format
from hwsim_rtl.accelerator.config import AcceleratorConfig, cache_bits
from hwsim_rtl.arithmetic import ceil_div


@dataclass(frozen=True)
class Cache:
    """One slot is `[head][strip][tile][line]`, and a token adds one line to some of the tiles.

    Keys are the outputs of `scores`, so a strip is `columns` tokens and a line is `rows` channels.
    Values are the inputs of `context`, whose tiles go input by input, so a strip is `columns`
    channels of every token, and so is a line.
    """

    config: AcceleratorConfig
    format: Format
    is_values: bool
    heads: int
    width: int
    tokens: int
    address: int = 0

    @property
    def line_codes(self) -> int:
        return self.config.array.columns if self.is_values else self.config.array.rows

    @property
    def bits(self) -> int:
        return cache_bits(self.format.bits, self.line_codes)

    @property
    def line_bytes(self) -> int:
        return self.line_codes * self.bits // 8

    @property
    def strip_bytes(self) -> int:
        a, inputs = self.config.array, self.tokens if self.is_values else self.width
        return padded_bytes(ceil_div(inputs, a.rows) * a.rows * a.columns * self.bits, self.config)

    @property
    def strips(self) -> int:
        return ceil_div(self.width if self.is_values else self.tokens, self.config.array.columns)

    @property
    def head_bytes(self) -> int:
        return self.strips * self.strip_bytes

    @property
    def slot_bytes(self) -> int:
        return self.heads * self.head_bytes

    def slot(self, a: Assembler, slot: Value) -> Value:
        return a.linear(self.address, (slot, self.slot_bytes))

    def operand(self, slot_address: Value, head: int) -> dict[str, Value]:
        """The fields of a `matmul` whose weights are one head of a slot."""
        return {
            "address": plus(slot_address, head * self.head_bytes),
            "stride": self.strip_bytes,
            "bits": self.bits,
            "signed": self.format.signed,
            "second_zero": self.format.zero,
            "transposed": self.is_values,
        }

    def append(self, a: Assembler, source: Value, slot: Value, position: Value) -> None:
        """Store one token's row. To the instruction, each head is a row."""
        tile_lines = self.config.array.columns
        terms, run_stride = [(slot, self.slot_bytes), (position, self.line_bytes)], self.strip_bytes
        if not self.is_values:
            run_stride = tile_lines * self.line_bytes
            terms.append((a.quotient(position, tile_lines), self.strip_bytes - run_stride))
        a.emit(
            "store",
            source=source,
            rows=self.heads,
            columns=self.width,
            source_pitch=self.width,
            target=a.linear(self.address, *terms),
            row_stride=self.head_bytes,
            run=self.line_codes,
            run_stride=run_stride,
            bits=self.bits,
        )

    def fork(self, a: Assembler, parent: Value, child: Value, tokens: Value) -> None:
        """Copy the first `tokens` of one slot to another."""
        word, columns = self.config.bus_bytes, self.config.array.columns
        words: Value
        if self.is_values:
            rows, stride = self.heads * self.strips, self.strip_bytes
            words = a.quotient(a.linear(word - 1, (tokens, self.line_bytes)), word)
        else:
            rows, stride = self.heads, self.head_bytes
            strips = a.quotient(plus(tokens, columns - 1), columns)
            words = a.linear(0, (strips, self.strip_bytes // word))
        ends = {"address": self.slot(a, parent), "target": self.slot(a, child)}
        a.emit("copy", **ends, rows=rows, columns=words, stride=stride, row_stride=stride)
