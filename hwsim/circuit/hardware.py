"""An accelerator that was generated earlier, and the hardware.json in its folder."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, with_config

from hwsim.cache import fingerprint
from hwsim.circuit.shortfalls import UnfitError
from hwsim.circuit.top_level import CONFIGURATION, Circuit, check_style
from hwsim.design import Design, Machine, Numerics
from hwsim.design.file import setting_name
from hwsim.design.machine import BOARD_SETTINGS
from hwsim.errors import InputError
from hwsim.files import check_format, prefix_errors, read_json, read_text, validated
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig

FORMAT = 1
DESCRIPTION = "hardware.json"
_WRITTEN_BY = "hwsim generate"
_RESTORE = "restore the file, or generate the folder again"
_HEADER_BYTES = 4096
_MAX_VERILOG_BYTES = 1 << 30


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class _Record:
    format: int
    written_by: str
    instruction_set: int
    configuration: str
    prefix: str
    reset: str
    design: dict[str, Any]
    parameters: AcceleratorConfig


@dataclass(frozen=True, repr=False)
class Hardware:
    """A generated accelerator. `run` and `estimate` take it in place of a `Machine`."""

    circuit: Circuit
    folder: Path

    def __repr__(self) -> str:
        return f"<Hardware {self.configuration} in {self.folder}>"

    @property
    def configuration(self) -> str:
        """The hash that its registers hold, and that each image for it has."""
        return self.circuit.configuration

    @property
    def machine(self) -> Machine:
        """With the widths that it was built with."""
        array = self.circuit.config.array
        widths = {
            "max_weight_bits": array.weight_bits,
            "max_activation_bits": array.activation_bits,
        }
        machine = self.circuit.design.machine
        return replace(machine, **widths, max_dot_length=machine.dot_length)

    def design_for(self, numerics: Numerics) -> Design:
        """Its machine under the numerics of a model that it can run."""
        if (numerics.probability_bits or 0) > self.circuit.config.array.activation_bits:
            numerics = replace(numerics, probability_passes=2)
        return Design(numerics, self.machine)

    def with_settings(self, settings: Mapping[str, Any]) -> "Hardware":
        """The same accelerator with another `dram`, `dram_channels` or `clock_mhz`."""
        self.check_settable(settings)
        return self.on_board(self.circuit.design.with_settings(settings).machine)

    def check_settable(self, keys: Iterable[str]) -> None:
        if fixed := [name for name in map(setting_name, keys) if name not in BOARD_SETTINGS]:
            raise InputError(
                f"the accelerator in {self.folder} is built, so {fixed[0]} cannot be set: "
                f"give only {', '.join(BOARD_SETTINGS)}"
            )

    def on_board(self, machine: Machine) -> "Hardware":
        """The same accelerator with the DRAM and the clock of `machine`."""
        design = self.circuit.design
        board = {key: getattr(machine, key) for key in BOARD_SETTINGS}
        design = replace(design, machine=replace(design.machine, **board))
        return replace(self, circuit=replace(self.circuit, design=design))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn the compiler's refusal of a model into a list of all that this hardware lacks."""
        try:
            yield
        except UnfitError as error:
            raise InputError(
                f"the accelerator in {self.folder} cannot run this model: "
                f"{'; '.join(map(str, error.lacks))}. Quantize the model to fit, or generate the "
                "hardware again with those settings, or with this model as one more --checkpoint"
            ) from error

    def read_verilog(self) -> str:
        """The folder's logic and memories, as they are now."""
        module = self.circuit.module
        names = f"{module}.v", f"{module}_memories.v"
        return "\n".join(read_text(self.folder / name, _MAX_VERILOG_BYTES) for name in names)


def description(circuit: Circuit) -> str:
    """The text of an accelerator's hardware.json."""
    record = _Record(
        format=FORMAT,
        written_by=_WRITTEN_BY,
        instruction_set=isa.VERSION,
        configuration=circuit.configuration,
        prefix=circuit.prefix,
        reset=circuit.reset,
        design=circuit.design.to_dict(),
        parameters=circuit.config,
    )
    content = asdict(record)
    return json.dumps(content | {"sha256": fingerprint(content)}, indent=1) + "\n"


def load_hardware(path: str | Path) -> Hardware:
    """The accelerator in a folder that `generate` wrote. `path` may also be its hardware.json."""
    path = Path(path).expanduser()
    file = path if path.suffix == ".json" and path.is_file() else path / DESCRIPTION
    if not file.exists():
        raise InputError(_why_not(path))
    content = read_json(file)
    with prefix_errors(file):
        hardware = Hardware(_circuit_of(content), file.parent)
    _check_verilog(hardware)
    return hardware


def as_hardware(hardware: Hardware | str | Path) -> Hardware:
    return hardware if isinstance(hardware, Hardware) else load_hardware(hardware)


def holds_accelerator(folder: Path) -> bool:
    """A folder from release 0.1.0 has only the Verilog to show it."""
    return (folder / DESCRIPTION).exists() or any(folder.glob("*_accelerator.v"))


def _why_not(folder: Path) -> str:
    cure = "give a folder that hwsim generate --top accelerator wrote"
    if folder.is_file():
        return f"{folder} is a file: {cure}"
    if not folder.is_dir():
        return f"there is no folder {folder}: {cure}"
    if holds_accelerator(folder):
        return (
            f"{folder} has no {DESCRIPTION}: restore it if it was lost; if the folder is from "
            "release 0.1.0, it has an older instruction set, so generate the accelerator again"
        )
    return f"{folder} holds no accelerator: {cure}"


def _circuit_of(content: Any) -> Circuit:
    if not isinstance(content, dict) or content.get("written_by") != _WRITTEN_BY:
        raise InputError(f"this is not the {DESCRIPTION} that hwsim generate writes: give that one")
    check_format(content.get("format"), FORMAT, "hardware")
    # A parameter that the Verilog does not have would give wrong results, and no error.
    if content.pop("sha256", None) != fingerprint(content):
        raise InputError(f"it was edited, so it may not describe the Verilog: {_RESTORE}")
    if (found := content.get("instruction_set")) != isa.VERSION:
        raise InputError(
            f"the accelerator has instruction set {found}, and this hwsim compiles for "
            f"{isa.VERSION}: use the hwsim that generated it, or generate it again"
        )
    record = validated(_Record, content, missing=_RESTORE)
    check_style(record.prefix, record.reset)
    design = Design.from_dict(record.design)
    circuit = Circuit("accelerator", design, record.parameters, record.prefix, record.reset)
    if circuit.configuration != record.configuration:
        raise InputError(f"its parameters do not give its configuration hash: {_RESTORE}")
    return circuit


def _check_verilog(hardware: Hardware) -> None:
    """Compiling needs no Verilog. But if the folder has it, it must be this accelerator's."""
    path = hardware.folder / f"{hardware.circuit.module}.v"
    if not path.is_file():
        return
    with path.open("rb") as file:
        stated = CONFIGURATION.search(file.read(_HEADER_BYTES).decode("latin-1"))
    if stated and stated[1] != hardware.configuration:
        raise InputError(
            f"{path} has the configuration {stated[1]}, and the {DESCRIPTION} beside it "
            f"{hardware.configuration}: put the files of one hwsim generate together"
        )
