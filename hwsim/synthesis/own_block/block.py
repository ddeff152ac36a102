"""A user's block, read and tried against its port map. All is refused here, before the mapping."""

from dataclasses import dataclass, replace

from hwsim.circuit.sizing import longest_dot_product
from hwsim.circuit.top_level import Circuit, make_circuit
from hwsim.design import Design
from hwsim.ir.checkpoint import Checkpoint
from hwsim.synthesis.own_block.elaboration import Elaborated, elaborate
from hwsim.synthesis.own_block.port_bench import GateModule, try_map
from hwsim.verification.check import Files
from hwsim.verification.crosscheck.module_files import (
    MapSource,
    OwnModule,
    blaming_map,
    read_module,
)
from hwsim_rtl.benches.files import PortMapError


@dataclass(frozen=True)
class Block:
    """`circuit` is ours of the same shape and widths.

    If the block has its streams, `names` has the block's name for each of its ports but the clock.
    """

    module: OwnModule
    elaborated: Elaborated
    clock: str
    dut: GateModule
    circuit: Circuit
    names: dict[str, str]


def read_block(
    design: Design, ports: MapSource, files: Files | None, top: str, checkpoint: Checkpoint | None
) -> Block:
    with blaming_map(ports):
        module = read_module(design, ports, files, top, checkpoint)
        circuit = make_circuit(_our_design(module, checkpoint), top, checkpoint)
        names = module.names_for(circuit) if module.has_our_streams else {}
        clock = names.pop("clk", module.ports.clock)
        elaborated = elaborate(module, clock)
        dut = GateModule(elaborated.verilog, clock)
        if module.has_our_streams:
            names = _stream_ports(dut, circuit, names)
            for name, level in module.ports.tie.items():
                dut[name].value = level % (1 << len(dut[name]))
        else:
            try_map(dut, module.ports)
    return Block(module, elaborated, clock, dut, circuit, names)


def _our_design(module: OwnModule, checkpoint: Checkpoint | None) -> Design:
    """An array with short sums takes a layer in parts, but ours must hold the model's longest."""
    design = module.design
    if checkpoint is None or module.has_our_streams:
        return design
    if longest_dot_product(checkpoint.graph)[1] <= design.machine.dot_length:
        return design
    return replace(design, machine=replace(design.machine, max_dot_length=None))


def _stream_ports(dut: GateModule, circuit: Circuit, given: dict[str, str]) -> dict[str, str]:
    ours = [port for port in circuit.verilog.ports if port.name != "clk"]
    names = {port.name: given.get(port.name) or port.name for port in ours}
    if not given["rst"] and "rst_n" in dut.handles:
        names["rst"] = "!rst_n"
    for port in ours:
        handle = dut[names[port.name].removeprefix("!")]
        if handle.port.is_input != port.is_input:
            raise PortMapError(f"{handle.port.name} does not have the direction of our {port.name}")
        handle.is_driven = port.is_input
    return names
