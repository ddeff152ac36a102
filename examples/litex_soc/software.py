"""Compiles the firmware, which is firmware/, the generated driver and LiteX's start-up code."""

from pathlib import Path

from litex.soc.cores.cpu import vexriscv
from litex.soc.integration import builder, export
from litex.soc.integration.soc_core import SoCCore

from examples.litex_soc.protocol import OFFSETS
from examples.litex_soc.steps import run_step
from hwsim.circuit.hardware import Hardware

SOURCES = Path(__file__).resolve().parent / "firmware"
_TOOLCHAIN = "riscv64-unknown-elf"
_CORE = Path(vexriscv.__file__).parent
_OPTIONS = (
    *("-march=rv32im", "-misa-spec=2.2", "-mabi=ilp32", "-O2", "-Wall", "-Wextra", "-Werror"),
    *("-ffreestanding", "-nostdlib", "-Wl,--no-warn-rwx-segments"),
)


def compile_firmware(soc: SoCCore, hardware: Hardware, folder: Path) -> None:
    """Write `folder`/firmware.bin, for a SoC that has been finalized."""
    _write_headers(soc, folder / "generated")
    driver = hardware.folder.resolve()
    command = [f"{_TOOLCHAIN}-gcc", *_OPTIONS, "-T", SOURCES / "linker.ld", "-L."]
    command += [f"-D{name}_OFFSET={offset:#x}" for name, offset in OFFSETS.items()]
    command += ["-I", driver]
    for headers in (".", _CORE, Path(builder.soc_directory) / "software" / "include"):
        command += ["-isystem", headers]
    # The linker script finds the start-up code by its object's name.
    run_step([*command, "-c", _CORE / "crt0.S", "-o", "crt0.o"], folder, "firmware.log")
    sources = ["crt0.o", *sorted(SOURCES.glob("*.c")), driver / "hwsim_driver.c"]
    run_step([*command, *sources, "-lgcc", "-o", "firmware.elf"], folder, "firmware.log")
    copy = [f"{_TOOLCHAIN}-objcopy", "-O", "binary", "firmware.elf", "firmware.bin"]
    run_step(copy, folder, "objcopy.log")


def _write_headers(soc: SoCCore, folder: Path) -> None:
    csr_base = soc.mem_regions["csr"].origin
    files = {
        "csr.h": export.get_csr_header(soc.csr_regions, soc.constants, csr_base),
        "mem.h": export.get_mem_header(soc.mem_regions),
        "soc.h": export.get_soc_header(soc.constants),
        "regions.ld": export.get_linker_regions(soc.mem_regions),
    }
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
