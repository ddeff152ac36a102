"""One accelerator for several models."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from functools import reduce
from typing import Any

from hwsim.circuit import sizing
from hwsim.design import Design, Machine, Numerics
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Checkpoint
from hwsim_rtl.accelerator import AcceleratorConfig

# The hardware has one value of each, and another gives other bits.
_SAME = ("rounding", "reciprocal_bits", "norm_bits")
# Several units depend on each of these, and must agree even if only one model brings a unit.
_WIDEST = ("residual_bits", "multiplier_bits")


def shared_accelerator(
    machine: Machine, checkpoints: Sequence[Checkpoint]
) -> tuple[Design, AcceleratorConfig]:
    """The least accelerator that has all that each checkpoint's own would have.

    Its design has the first one's numerics, and a machine that is wide enough for all.
    """
    numerics, graphs = [c.numerics for c in checkpoints], [c.graph for c in checkpoints]
    _check_agreement(numerics)
    own = [
        machine.fitted(each, sizing.longest_dot_product(graph)[1])
        for each, graph in zip(numerics, graphs, strict=True)
    ]
    machine = replace(
        machine, **_greatest(own, "max_weight_bits", "max_activation_bits", "max_dot_length")
    )
    designs = [Design(replace(each, **_greatest(numerics, *_WIDEST)), machine) for each in numerics]
    configs = list(map(sizing.accelerator_config, designs, graphs))

    # The array takes weights in whole segments of a block, and short blocks can serve long ones.
    scaled = [each.array for each in configs if each.array.blocks]
    lanes = max(array.weight_lanes for array in scaled or [each.array for each in configs])
    size = min((array.blocks.size for array in scaled if array.blocks), default=None)
    config = reduce(_union, (_with_weight_port(each, lanes, size) for each in configs))
    # Token ranges, and rotations more so, keep whole rows in the scratchpad.
    roomiest = max(designs, key=_room)
    config = sizing.with_sram(config, roomiest, machine.sram_kib, *graphs)
    return Design(numerics[0], machine), config


def _check_agreement(numerics: Sequence[Numerics]) -> None:
    for key in _SAME:
        if len(values := dict.fromkeys(str(getattr(each, key)) for each in numerics)) > 1:
            raise InputError(
                f"one accelerator has one {key}, and the checkpoints have {' and '.join(values)}: "
                f"quantize them all with the same --set {key}"
            )
    if any(each.microscaling for each in numerics) and any(each.weight_block for each in numerics):
        raise InputError(
            "one accelerator has MX's block exponents or weight_block's scales, and not both: "
            "quantize the checkpoints with the same kind, or some with neither"
        )


def _greatest(records: Sequence[Any], *keys: str) -> dict[str, Any]:
    return {key: max(getattr(each, key) for each in records) for key in keys}


def _room(design: Design) -> tuple[bool, bool]:
    return bool(design.numerics.token_ranges), bool(design.numerics.runtime_rotation)


def _with_weight_port(config: AcceleratorConfig, lanes: int, size: int | None) -> AcceleratorConfig:
    blocks = config.array.blocks
    blocks = replace(blocks, size=size) if blocks and size else None
    # The depths are shared out again once the widths are known.
    depths: dict[str, Any] = dict.fromkeys(config.most_words, 2)
    return replace(config, array=replace(config.array, weight_lanes=lanes, blocks=blocks), **depths)


def _union(a: Any, b: Any) -> Any:
    """Each part that either has, at the greater of their widths."""
    if a is None or b is None:
        return b if a is None else a
    if is_dataclass(a) and not isinstance(a, type):
        names = (each.name for each in fields(a))
        return replace(a, **{name: _union(getattr(a, name), getattr(b, name)) for name in names})
    return max(a, b)
