"""The one kind of memory in the design, behind a wrapper that a macro can replace."""

from typing import Any

from amaranth import Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out


class Ram(wiring.Component):
    """One write port and one read port, with a latency of one cycle and no initial contents.

    A word is `lanes` equal parts, each with its own write enable. `read_data` holds while
    `read_enable` is low. The design never uses a word that it read in the cycle of its writing.
    `holds` says what it is for, in the list of memories.
    """

    def __init__(self, depth: int, width: int, lanes: int = 1, *, holds: str) -> None:
        if depth < 1 or lanes < 1 or width < 1 or width % lanes:
            raise ValueError(
                f"there is no memory of {depth} words of {width} bits in {lanes} lanes"
            )
        self.depth, self.width, self.lanes, self.holds = depth, width, lanes, holds
        self.address_bits = max(depth - 1, 1).bit_length()
        super().__init__(
            {
                "write_enable": In(lanes),
                "write_address": In(self.address_bits),
                "write_data": In(width),
                "read_enable": In(1),
                "read_address": In(self.address_bits),
                "read_data": Out(width),
            }
        )

    @property
    def module_name(self) -> str:
        return f"ram_{self.depth}x{self.width}" + (f"_{self.lanes}lanes" if self.lanes > 1 else "")

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.words = words = memory.Memory(shape=self.width, depth=self.depth, init=[])
        write, read = words.write_port(granularity=self.width // self.lanes), words.read_port()
        m.d.comb += [
            write.en.eq(self.write_enable),
            write.addr.eq(self.write_address),
            write.data.eq(self.write_data),
            read.en.eq(self.read_enable),
            read.addr.eq(self.read_address),
            self.read_data.eq(read.data),
        ]
        return m

    def verilog(self, name: str) -> str:
        """The wrapper. Amaranth's own Verilog would spell out an initial value for every word."""
        lane_bits = self.width // self.lanes
        writes = ""
        for lane in range(self.lanes):
            part = f"[{lane * lane_bits} +: {lane_bits}]"
            writes += (
                f"    if (write_enable[{lane}]) words[write_address]{part} <= write_data{part};\n"
            )
        return (
            f"module {name} (\n"
            "  input clk,\n"
            f"  input [{self.lanes - 1}:0] write_enable,\n"
            f"  input [{self.address_bits - 1}:0] write_address,\n"
            f"  input [{self.width - 1}:0] write_data,\n"
            "  input read_enable,\n"
            f"  input [{self.address_bits - 1}:0] read_address,\n"
            f"  output reg [{self.width - 1}:0] read_data\n"
            ");\n"
            f"  (* no_rw_check *) reg [{self.width - 1}:0] words [0:{self.depth - 1}];\n"
            "  always @(posedge clk) begin\n"
            f"{writes}"
            "    if (read_enable) read_data <= words[read_address];\n"
            "  end\n"
            "endmodule\n"
        )
