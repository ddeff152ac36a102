"""The designs that a search may choose from, given the settings that the user holds fixed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hwsim.design import Design, Numerics
from hwsim.design.blocks import MX_MAX_BITS
from hwsim.design.file import flatten, merge_settings, read_settings, stated_fields
from hwsim.design.numerics import MAX_OPERAND_BITS, MIN_OPERAND_BITS
from hwsim.errors import InputError

BASELINE_BITS = 8
# The weight and activation bits that a layer may take, less those of the unified width that just
# misses the budget. Each costs a quantization to measure. Activations are cheap, so they lean wide.
_OFFSETS = ((-2, 3), (-1, -1), (-1, 1), (-1, 3), (0, 0), (0, 1), (0, 3), (1, 1), (1, 3), (3, 3))
# Wider weights lose too little to pay for block scales.
_WIDEST_IN_BLOCKS = 8
# A unified baseline ignores these, since they would make it something else.
_TIED_TO_OPERANDS = {
    *("weight_bits", "activation_bits", "probability_bits", "kv_bits", "widths"),
    *("accumulator_bits", "sum_bits", "max_weight_bits", "max_activation_bits", "microscaling"),
}


@dataclass(frozen=True)
class Space:
    """`held` has a value for each field that the user set. None is a derived one."""

    held: dict[str, Any]

    def __post_init__(self) -> None:
        self.design(BASELINE_BITS, BASELINE_BITS)  # Refuses settings that contradict each other.

    @staticmethod
    def holding(design: Design | str | Path | None, settings: Mapping[str, Any]) -> "Space":
        """A `Design` holds only its departures from the default, and a file all that it states."""
        if isinstance(design, Design):
            stated, usual = flatten(design.to_dict()), flatten(Design().to_dict())
            base = {key: value for key, value in stated.items() if value != usual.get(key)}
        else:
            base = {} if design is None else read_settings(design)
        return Space(stated_fields(merge_settings(base, settings)))

    def design(self, weight_bits: int, activation_bits: int) -> Design:
        """The design that is nearest to this width everywhere, and has every held value."""
        widest = MX_MAX_BITS if self.held.get("microscaling") else MAX_OPERAND_BITS
        widest_weight = min(self.held.get("max_weight_bits") or widest, widest)
        widest_activation = min(self.held.get("max_activation_bits") or widest, widest)
        if not self.held.get("kv_bits"):  # Keys and values enter the array as weights do.
            widest_activation = min(widest_activation, widest_weight)
        widths = {
            "weight_bits": min(max(weight_bits, MIN_OPERAND_BITS), widest_weight),
            "activation_bits": min(max(activation_bits, MIN_OPERAND_BITS), widest_activation),
        }
        return Design().with_settings({**widths, **self.held})

    def around(self, bits: int) -> list[Design]:
        """A design for each width on offer near this unified one."""
        return list(dict.fromkeys(self.design(bits + w, bits + a) for w, a in _OFFSETS))

    def unified(self, bits: int) -> Design:
        """A baseline: one width for all operands, and nothing optimized."""
        others = {key: value for key, value in self.held.items() if key not in _TIED_TO_OPERANDS}
        return Design().with_settings({"bits": bits, **others})

    def may_choose_blocks(self, numerics: Numerics) -> bool:
        """Whether the block size is free, and blocks are worth a trial at this width."""
        if "weight_block" in self.held or numerics.scheme != "tuned" or numerics.microscaling:
            return False
        return numerics.weight_bits <= _WIDEST_IN_BLOCKS

    def contains(self, design: Design) -> bool:
        """Whether the design has every held value."""
        with suppress(InputError):
            return design.with_settings(self.held) == design
        return False

    def mixed(self, choices: Sequence[tuple[Sequence[str], Numerics]]) -> Numerics:
        """Numerics that give each group of products the width of its own numerics."""
        usual = Counter(numerics for _, numerics in choices).most_common(1)[0][0]
        patterns = {
            name: width_of(numerics)
            for names, numerics in choices
            for name in names
            # Under MX, attention has the same width whatever the others have.
            if numerics.operand_bits(name) != usual.operand_bits(name)
        }
        return replace(usual, widths=tuple(merge_settings(patterns, dict(usual.widths)).items()))


def width_of(numerics: Numerics) -> str:
    return f"w{numerics.weight_bits}a{numerics.activation_bits}"
