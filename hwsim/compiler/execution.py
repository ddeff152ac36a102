"""Follows an encoded program as the sequencer does, without computing any tensor."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hwsim.compiler.segments import Entry
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.accelerator.sequencer import Window, scalar_result

_DEFAULTS = {key: field.default for key, field in isa.FIELDS.items()}


class Step(NamedTuple):
    """An instruction as it is dispatched, with every field, and after a refill if it `missed`."""

    address: int
    name: str
    fields: dict[str, int]
    missed: bool


def follow(
    config: AcceleratorConfig,
    code: bytes,
    address: int,
    arguments: Sequence[int] = (),
    entries: Sequence[Entry] = (),
    entries_address: int = 0,
) -> Iterator[Step]:
    """The steps of the program at `address` of `code`, up to its `halt`."""
    size, window = config.instruction_bytes, Window(config)
    registers = dict(enumerate(arguments, start=1))
    words = np.ravel(entries).tolist()

    @cache
    def decoded(at: int) -> tuple[str, dict[str, Any], dict[str, isa.Operand]]:
        name, fields = isa.decode(int.from_bytes(code[at : at + size], "little"))
        operands = {key: each for key, each in fields.items() if isinstance(each, isa.Operand)}
        return name, {**_DEFAULTS, **fields}, operands

    while True:
        name, fields, operands = decoded(address)
        i = fields.copy()
        for key, (register, constant) in operands.items():
            i[key] = (registers.get(register, 0) + constant) % (1 << isa.FIELDS[key].bits)
        yield Step(address, name, i, window.misses(address))
        address += size
        match name:
            case "halt":
                return
            case "compute" | "minimum":
                registers[i["result"]] = scalar_result(name, i)
            case "read":
                offset = i["address"] + isa.ENTRY_BYTES * i["index"] - entries_address
                registers[i["result"]] = words[offset // 4]
            case "loop" | "repeat":
                left = i["rows"] - i["index"]
                registers |= {i["size"]: min(left, i["step"]), i["result"]: i["index"]}
                if name == "loop":
                    window.begin_loop(i["address"])
                elif left > 0:
                    address = i["address"]
