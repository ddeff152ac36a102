"""Reads a user's own module: its port map, and the Verilog that the map describes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hwsim.circuit.top_level import Circuit
from hwsim.design import Design, Machine
from hwsim.eda.simulators import PortError
from hwsim.eda.sources import Sources, read_sources, typed_path
from hwsim.errors import InputError
from hwsim.files import read_toml
from hwsim.ir.checkpoint import Checkpoint
from hwsim.verification.check import Files, listed, top_module
from hwsim_rtl.benches.files import PortMapError
from hwsim_rtl.benches.portmap import PortMap
from hwsim_rtl.benches.tiling import with_lane_counts

MapSource = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class OwnModule:
    """`design` has the module's size. `content` is that of `ports`, as a vector file holds it."""

    name: str
    sources: Sources
    design: Design
    ports: PortMap
    content: dict[str, Any]

    @property
    def has_our_streams(self) -> bool:
        return self.ports.dataflow == "hwsim"

    def names_for(self, circuit: Circuit) -> dict[str, str]:
        """The module's names for ports of `circuit`, whose streams it has."""
        ports = self.ports
        if unknown := set(ports.names) - {port.name for port in circuit.verilog.ports}:
            raise PortMapError(
                f"our {circuit.top} has no port {min(unknown)}: see hwsim generate's README.md"
            )
        return {"clk": ports.clock, "rst": ports.reset, **ports.names}


@contextmanager
def blaming_map(ports: MapSource) -> Iterator[None]:
    """Names the port map in what is found wrong with it."""
    try:
        yield
    except (PortMapError, PortError) as error:
        name = "the port map" if isinstance(ports, Mapping) else ports
        raise InputError(f"{name}: {error}") from error


def read_module(
    design: Design, source: MapSource, files: Files | None, top: str, checkpoint: Checkpoint | None
) -> OwnModule:
    """`files` are read after those that the map lists."""
    if checkpoint is not None:
        design = Design(checkpoint.numerics, design.machine)
    if isinstance(source, Mapping):
        content, folder = dict(source), Path()
    else:
        content, folder = read_toml(source, "port map"), Path(source).parent
    ports = PortMap.from_dict(content)
    design = _sized(design, ports)
    name, sources = _read_verilog(ports, folder, listed(files))
    if ports.dataflow == "hwsim":
        if top == "accelerator":
            raise PortMapError("a port map is for the array or a unit: choose another --top")
    elif top == "array":
        content = _with_sizes(content, design)
        ports = with_lane_counts(PortMap.from_dict(content))
    else:
        raise PortMapError(f'only dataflow = "hwsim" goes with --top {top}')
    return OwnModule(name, sources, design, ports, content)


def _sized(design: Design, ports: PortMap) -> Design:
    """The design with the map's size, if it gives one."""
    machine, default = design.machine, Machine()
    shape = ports.rows or machine.rows, ports.columns or machine.columns
    if (machine.rows, machine.columns) not in (shape, (default.rows, default.columns)):
        raise PortMapError(
            f"the array is {shape[0]}x{shape[1]} here, but {machine.rows}x{machine.columns} in the "
            "design: change one of them"
        )
    return replace(design, machine=replace(machine, rows=shape[0], columns=shape[1]))


def _with_sizes(content: dict[str, Any], design: Design) -> dict[str, Any]:
    """The map's content, with the sizes that it leaves to the design."""
    numerics, ports = design.numerics, PortMap.from_dict(content)
    sized = {**content, "rows": design.machine.rows, "columns": design.machine.columns}
    for key, bits in (("activations", numerics.activation_bits), ("weights", numerics.weight_bits)):
        stream = getattr(ports, key)
        if (stream.lane_bits or bits) < bits:
            raise PortMapError(
                f"{key}.lane_bits is {stream.lane_bits}, too few for {bits}-bit codes: give --bits"
            )
        table = content[key] if isinstance(content.get(key), Mapping) else {"data": stream.data}
        sized[key] = {"lane_bits": bits, **table}
    return sized


def _read_verilog(ports: PortMap, folder: Path, more: Sequence[Path]) -> tuple[str, Sources]:
    """The top module's name, and the text of all the files."""
    files = []
    for text in ports.files:
        path = typed_path(folder, text)
        matches = sorted(path.parent.glob(path.name)) if "*" in path.name else []
        files += matches or [path]
    if not (files := [*files, *more]):
        raise PortMapError("there is no Verilog: give --verilog FILE, or list its files")
    sources = read_sources(files, [typed_path(folder, p) for p in ports.include], ports.defines)
    if ports.top and ports.top not in sources.modules():
        found = ", ".join(sources.roots()) or "none"
        raise PortMapError(f"there is no module {ports.top}: the Verilog has {found}")
    return ports.top or top_module(sources, files), sources
