"""The on-chip memory for whatever else fits: weights, parameters and caches, packed as in DRAM."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.arithmetic import total
from hwsim_rtl.pipeline import assign
from hwsim_rtl.ram import Ram
from hwsim_rtl.verilog import place


def read_port(c: AcceleratorConfig) -> wiring.Signature:
    """`address` counts bus words. `data` is one, in its low bits, or if `wide` one a bank."""
    address = range(c.weight_banks * c.weight_sram_depth)
    return wiring.Signature(
        {"enable": Out(1), "wide": Out(1), "address": Out(address), "data": In(8 * c.wide_bytes)}
    )


def write_port(c: AcceleratorConfig) -> wiring.Signature:
    address = range(c.weight_banks * c.weight_sram_depth)
    return wiring.Signature(
        {"strobes": Out(c.bus_bytes), "address": Out(address), "data": Out(c.bus_bits)}
    )


class WeightSram(wiring.Component):
    """Successive bus words lie in successive banks. It counts the bytes that are accessed."""

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = c = config
        super().__init__(
            {
                "reader": In(read_port(c)),
                "writer": In(write_port(c)),
                "weight_sram_reads": Out(range(c.wide_bytes + 1)),
                "weight_sram_writes": Out(range(c.bus_bytes + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, reader, writer = Module(), self.config, self.reader, self.writer
        bank_bits = (c.weight_banks - 1).bit_length()
        words = []
        for n in range(c.weight_banks):
            bank = Ram(c.weight_sram_depth, c.bus_bits, c.bus_bytes, holds="the weight SRAM")
            place(m, f"bank_{n}", bank, platform)
            assign(
                m,
                bank,
                read_enable=reader.enable & (reader.wide | (reader.address[:bank_bits] == n)),
                read_address=reader.address[bank_bits:],
                write_enable=Mux(writer.address[:bank_bits] == n, writer.strobes, 0),
                write_address=writer.address[bank_bits:],
                write_data=writer.data,
            )
            words.append(bank.read_data)
        first = Signal(bank_bits, reset_less=True)
        with m.If(reader.enable):
            m.d.sync += first.eq(reader.address)
        m.d.comb += reader.data.eq(Cat(Cat(words).word_select(first, c.bus_bits), words[1:]))
        m.d.sync += [
            self.weight_sram_reads.eq(
                Mux(reader.enable, Mux(reader.wide, c.wide_bytes, c.bus_bytes), 0)
            ),
            self.weight_sram_writes.eq(total(list(writer.strobes))),
        ]
        return m
