"""`synthesize`: a design in a library's cells, or in an FPGA."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwsim.circuit.top_level import make_circuit
from hwsim.cost.technologies.loading import load_technology
from hwsim.design import Design
from hwsim.eda.yosys import require_yosys
from hwsim.errors import InputError
from hwsim.files import output_folder
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.synthesis.fpga.flow import FpgaSynthesis, synthesize_fpga
from hwsim.synthesis.library import Paths, load_library

if TYPE_CHECKING:
    from hwsim.synthesis.result import AsicSynthesis


def synthesize(
    design: Design,
    *,
    top: str = "array",
    verilog: Paths | None = None,
    ports: str | Path | Mapping[str, Any] | None = None,
    liberty: Paths | None = None,
    fpga: str | None = None,
    checkpoint: Checkpoint | str | Path | None = None,
    clock_ns: float | None = None,
    dont_use: Sequence[str] = (),
    technology: str | Path | None = None,
    vcd: bool = False,
    route: bool = True,
    threads: int | None = None,
    out: str | Path | None = None,
) -> "AsicSynthesis | FpgaSynthesis":
    """Map `top` to the cells of the `liberty` files, or to an `ecp5`, `ice40` or `xilinx` `fpga`.

    With cells, the netlist is checked against the golden model, and its energy is simulated on a
    `checkpoint`'s tensors or on a default stimulus. A checkpoint's numerics replace the design's.
    `dont_use` has patterns of cells to avoid, and a `technology` file's SRAMs replace the fit.
    The folder `out` gets the netlist and its activity, and with `vcd` a waveform too.

    With `ports`, a port map's file or content, your own block is mapped, and ours beside it.
    `verilog` is its file, or several, to read after those that the map lists.

    An ECP5 design is also placed and routed, unless `route` is false.
    """
    if (liberty is None) == (fpga is None):
        raise InputError("give either --liberty with a cell library's files, or --fpga")
    only_for_cells: dict[str, Any] = {
        "--dont-use": dont_use,
        "--technology": technology,
        "--vcd": vcd,
        "--verilog": verilog,
        "--ports": ports,
    }
    for flag, given in only_for_cells.items():
        if given and fpga is not None:
            raise InputError(f"{flag} has no effect with --fpga: it goes with --liberty")
    if liberty is not None and not route:
        raise InputError("--no-route has no effect with --liberty")
    if verilog is not None and ports is None:
        raise InputError("--verilog needs --ports, a port map that says how to drive your block")
    if vcd and out is None:
        raise InputError("a waveform needs a folder: add --out")
    if threads is not None and threads < 1:
        raise InputError(f"threads cannot be {threads}: give a whole number from 1 up")
    check_clock(clock_ns)
    checkpoint = None if checkpoint is None else as_checkpoint(checkpoint)
    block = None
    if ports is not None:
        # This loads cocotb, for the cross-check's driver.
        from hwsim.synthesis.own_block.block import read_block

        block = read_block(design, ports, verilog, top, checkpoint)
    circuit = block.circuit if block else make_circuit(design, top, checkpoint)
    require_yosys()
    job = "fpga" if liberty is None else f"{block.module.name if block else circuit.module}_mapped"
    with output_folder(out, job) if out is not None else nullcontext() as folder:
        if liberty is None:
            return synthesize_fpga(
                circuit, str(fpga), clock_ns=clock_ns, route=route, folder=folder
            )
        srams = None if technology is None else load_technology(technology).sram
        library = load_library(liberty, dont_use)
        # The golden model needs PyTorch, which a bad file or an FPGA should not wait for.
        from hwsim.synthesis import asic

        target = asic.Target(library, asic.srams_for(library, srams), clock_ns, threads)
        if block:
            from hwsim.synthesis.own_block.comparing import synthesize_block

            return synthesize_block(block, target, checkpoint, folder, vcd)
        return asic.synthesize_asic(circuit, target, checkpoint, folder, vcd)


def check_clock(clock_ns: float | None) -> None:
    if clock_ns is not None and not 0 < clock_ns < float("inf"):
        raise InputError(f"the clock's period must be a positive number of ns, not {clock_ns:g}")
