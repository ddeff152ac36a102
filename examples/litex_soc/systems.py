"""The system on the ECPIX-5 board, and the same system with a model in place of its DRAM."""

from litedram.modules import MT41K256M16
from litedram.phy import ECP5DDRPHY
from litedram.phy.model import SDRAM_VERBOSE_STD, SDRAMPHYModel
from litex.build.generic_platform import Pins, Subsignal
from litex.build.io import CRG
from litex.build.sim import SimPlatform
from litex.soc.integration.soc_core import SoCCore
from litex_boards.platforms import lambdaconcept_ecpix5 as ecpix5_platform
from litex_boards.targets import lambdaconcept_ecpix5 as ecpix5
from migen import Mux

from examples.litex_soc.accelerator import add_accelerator
from hwsim.circuit.hardware import Hardware

BOARD = "LambdaConcept ECPIX-5 85F"
TOP = "soc"
L2_BYTES = 8192
# With its registers at the same places in both systems, one firmware runs on both.
_CSR_LOCATIONS = {"timer0": 4, "uart": 5}
_CORE = {"cpu_type": "vexriscv", "cpu_variant": "standard", "timer_uptime": True}


def board_system(hardware: Hardware) -> SoCCore:
    """The board's own system from litex-boards, whose BIOS trains the DRAM and loads the rest."""
    soc = ecpix5.BaseSoC(
        device="85F",
        sys_clk_freq=_clock_hz(hardware),
        with_led_chaser=False,
        integrated_rom_size=0x10000,
        l2_size=L2_BYTES,
        **_CORE,
    )
    _complete(soc, hardware)
    return soc


def simulated_system(hardware: Hardware) -> SoCCore:
    """It has no BIOS: the DRAM's model needs no training, so the core starts in the DRAM."""
    clock_hz = _clock_hz(hardware)
    platform = SimPlatform("SIM", _simulated_pins())
    soc = SoCCore(
        platform, clock_hz, cpu_reset_address=SoCCore.mem_map["main_ram"], uart_name="sim", **_CORE
    )
    soc.crg = CRG(platform.request("sys_clk"))

    # The model takes its clock ratio and its latencies from the board's real PHY.
    real_phy = ECP5DDRPHY(ecpix5_platform.Platform().request("ddram"), clock_hz)
    module = MT41K256M16(clock_hz, "1:2")
    # The checker rounds the clock's period down to picoseconds, but not its limits, and would find
    # four clocks to be shorter than tCCD. So it gets a period that is whole already.
    period_ps = 10**12 // (2 * clock_hz) + 0.001
    soc.ddrphy = SDRAMPHYModel(
        module,
        real_phy.settings,
        clk_freq=1e12 / (2 * period_ps),
        verbosity=SDRAM_VERBOSE_STD,  # This turns the checker of the DRAM's timing on.
    )
    soc.add_sdram("sdram", phy=soc.ddrphy, module=module, l2_cache_size=L2_BYTES)
    _complete(soc, hardware)

    # The harness measures the latency of the accelerator's reads on these pins.
    reads, ar, r = platform.request("reads"), soc.accelerator.memory.ar, soc.accelerator.memory.r
    soc.comb += reads.words_requested.eq(Mux(ar.valid & ar.ready, ar.len + 1, 0))
    soc.comb += reads.word_arrives.eq(r.valid & r.ready)
    return soc


def _complete(soc: SoCCore, hardware: Hardware) -> None:
    add_accelerator(soc, hardware)
    for name, location in _CSR_LOCATIONS.items():
        soc.csr.add(name, location)


def _clock_hz(hardware: Hardware) -> int:
    return round(1e6 * hardware.machine.clock_mhz)


def _simulated_pins() -> list[tuple]:
    serial = [
        Subsignal(f"{stream}_{name}", Pins(bits))
        for stream in ("source", "sink")
        for name, bits in (("valid", 1), ("ready", 1), ("data", 8))
    ]
    reads = [Subsignal("words_requested", Pins(9)), Subsignal("word_arrives", Pins(1))]
    return [("sys_clk", 0, Pins(1)), ("serial", 0, *serial), ("reads", 0, *reads)]
