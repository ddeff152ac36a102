"""The generated Verilog as a LiteX peripheral."""

from types import SimpleNamespace
from typing import Any

from litedram.frontend.axi import LiteDRAMAXI2Native
from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface
from migen import ClockSignal, Instance, ResetSignal, Signal

import hwsim
from examples.litex_soc.widener import Widener
from hwsim.circuit.hardware import Hardware

MODULE = "hwsim_accelerator"
# VexRiscv does not cache the upper half of its addresses.
REGISTERS = 0x8000_0000
REGISTER_ADDRESS_BITS = 8

_REQUEST = ("id", "addr", "len", "size", "burst", "cache", "prot")
_AXI = {
    "aw": _REQUEST,
    "w": ("data", "strb", "last"),
    "b": ("id", "resp"),
    "ar": _REQUEST,
    "r": ("id", "data", "resp", "last"),
}
_AXI_LITE = {
    "aw": ("addr",),
    "w": ("data", "strb"),
    "b": ("resp",),
    "ar": ("addr",),
    "r": ("data", "resp"),
}


class Accelerator(LiteXModule):
    """`control` is its AXI4-Lite slave, and `memory` its AXI4 master."""

    def __init__(self, bus_bits: int) -> None:
        self.control = AXILiteInterface()
        self.memory = AXIInterface(data_width=bus_bits)
        # LiteX looks for a peripheral's interrupt under this name.
        self.ev = SimpleNamespace(irq=Signal())

        control = _ports("s_axil", self.control, _AXI_LITE, master=False)
        for name in ("i_s_axil_awaddr", "i_s_axil_araddr"):
            control[name] = control[name][:REGISTER_ADDRESS_BITS]
        self.specials += Instance(
            MODULE,
            i_clk=ClockSignal(),
            i_rst=ResetSignal(),
            o_irq=self.ev.irq,
            **control,
            **_ports("m_axi", self.memory, _AXI, master=True),
        )


def add_accelerator(soc: SoCCore, hardware: Hardware) -> None:
    """Add what `hwsim.load_hardware` returned to a SoC that has LiteDRAM."""
    if (hardware.circuit.module, hardware.circuit.reset) != (MODULE, "sync"):
        raise hwsim.InputError(
            "the example wires up the default names and reset: generate the accelerator "
            "without --prefix and --reset"
        )
    bus_bits = hardware.machine.bus_bits
    port = soc.sdram.crossbar.get_port()
    if 2 * bus_bits != port.data_width:
        raise hwsim.InputError(
            f"the accelerator's bus has {bus_bits} bits, which is not half of LiteDRAM's port: "
            f"generate it with --set bus_bits={port.data_width // 2}"
        )
    soc.accelerator = accelerator = Accelerator(bus_bits)
    wide = AXIInterface(data_width=port.data_width)
    soc.accelerator_widener = Widener(accelerator.memory, wide)
    soc.accelerator_port = LiteDRAMAXI2Native(
        wide, port, base_address=soc.bus.regions["main_ram"].origin
    )
    registers = SoCRegion(origin=REGISTERS, size=1 << REGISTER_ADDRESS_BITS, cached=False)
    soc.bus.add_slave("accelerator", accelerator.control, registers)
    soc.irq.add("accelerator")
    for name in (hardware.folder / "files.f").read_text(encoding="utf-8").split():
        soc.platform.add_source(str((hardware.folder / name).resolve()))


def _ports(
    prefix: str, bus: Any, channels: dict[str, tuple[str, ...]], *, master: bool
) -> dict[str, Any]:
    """A bus's signals, under the names by which Migen's `Instance` knows ports and directions."""
    ports = {}
    for name, fields in channels.items():
        channel = getattr(bus, name)
        sends = master != (name in ("b", "r"))
        forward, backward = ("o", "i") if sends else ("i", "o")
        for field in (*fields, "valid"):
            ports[f"{forward}_{prefix}_{name}{field}"] = getattr(channel, field)
        ports[f"{backward}_{prefix}_{name}ready"] = channel.ready
    return ports
