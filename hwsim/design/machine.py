"""Everything that changes only the cost."""

import math
import re
from dataclasses import dataclass, replace

from hwsim.design.dram import DramPart, chosen_dram, shipped_part
from hwsim.design.numerics import MAX_OPERAND_BITS, MIN_OPERAND_BITS, Numerics
from hwsim.design.settings import bounded, check_settings, non_default_tags, tagged
from hwsim.errors import InputError

MAX_ARRAY_SIDE = 256
DEFAULT_DOT_LENGTH, MAX_DOT_LENGTH = 4096, 16384
# By default the accelerator has a lane for every so many multipliers, up to a narrow head's width.
MULTIPLIERS_PER_LANE, MAX_DEFAULT_LANES = 128, 32
# The settings that are no part of the Verilog.
BOARD_SETTINGS = ("dram", "dram_channels", "clock_mhz")


def parse_array(text: str) -> tuple[int, int]:
    """Rows and columns from `16x16`."""
    found = re.fullmatch(r"\s*(\d{1,9})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*", text)
    if not found:
        raise InputError(f"{text!r} is not an array shape: write rows by columns, as in 16x16")
    return int(found[1]), int(found[2])


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The array, memories, bus and clock. A width left as None is the smallest that fits."""

    rows: int = bounded(16, 1, MAX_ARRAY_SIDE)
    columns: int = bounded(16, 1, MAX_ARRAY_SIDE)
    lanes: int | None = bounded(None, 1, MAX_ARRAY_SIDE, "lanes")
    block_rows: int | None = bounded(None, 2, 1024, "block")
    max_weight_bits: int | None = bounded(None, MIN_OPERAND_BITS, MAX_OPERAND_BITS, "maxw")
    max_activation_bits: int | None = bounded(None, MIN_OPERAND_BITS, MAX_OPERAND_BITS, "maxa")
    max_dot_length: int | None = bounded(None, 1, MAX_DOT_LENGTH, "dot")
    zero_points: bool = tagged(True, "nozero")
    sram_kib: int = bounded(256, 1, 1 << 20, "sram")
    bus_bits: int = bounded(128, 32, 1024, "bus")
    # A shipped part's name, or a part. A file's path is replaced by the part that the file holds.
    dram: str | DramPart = "lpddr4"
    dram_channels: int | None = bounded(None, 1, 1024, "channels")
    dram_latency_cycles: int = bounded(20, 1, 1000, "latency")
    clock_mhz: float = bounded(500.0, 1, 10000, "mhz")

    def __post_init__(self) -> None:
        check_settings(self)
        object.__setattr__(self, "dram", chosen_dram(self.dram))
        if self.bus_bits & (self.bus_bits - 1):
            raise InputError(f"bus_bits cannot be {self.bus_bits}: give a power of two")
        if self.lanes is not None and self._most_lanes % self.lanes:
            raise InputError(
                f"lanes cannot be {self.lanes}: give a power of two that divides both sides of "
                f"the {self.rows}x{self.columns} array, so at most {self._most_lanes}"
            )

    @property
    def _most_lanes(self) -> int:
        return math.gcd(self.rows, self.columns, MAX_ARRAY_SIDE)

    @property
    def accelerator_lanes(self) -> int:
        """`lanes`, or else the power of two that suits this array."""
        in_proportion = self.rows * self.columns // MULTIPLIERS_PER_LANE
        suited = min(in_proportion, self._most_lanes, MAX_DEFAULT_LANES)
        return self.lanes or 1 << max(suited.bit_length() - 1, 0)

    @property
    def dot_length(self) -> int:
        """`max_dot_length`, or else what it is without a model."""
        return self.max_dot_length or DEFAULT_DOT_LENGTH

    @property
    def dram_part(self) -> DramPart:
        return shipped_part(self.dram) if isinstance(self.dram, str) else self.dram

    @property
    def _channel_bytes_per_cycle(self) -> float:
        return 1e3 * self.dram_part.sustained_gb_per_second / self.clock_mhz

    @property
    def full_rate_channels(self) -> int:
        """The fewest channels that keep the bus fed."""
        # An exact match must not get one more for a floating-point error.
        return math.ceil(round(self.bus_bits / 8 / self._channel_bytes_per_cycle, 9)) or 1

    @property
    def channels(self) -> int:
        return self.dram_channels or self.full_rate_channels

    @property
    def dram_throttles(self) -> bool:
        return self.channels < self.full_rate_channels

    @property
    def dram_bytes_per_cycle(self) -> float:
        """What main memory sustains, which is at most the width of the bus."""
        if self.dram_throttles:
            return self.channels * self._channel_bytes_per_cycle
        return self.bus_bits / 8

    def has_verilog_of(self, other: "Machine") -> bool:
        """Whether the two differ only in their `BOARD_SETTINGS`."""
        return replace(self, **{key: getattr(other, key) for key in BOARD_SETTINGS}) == other

    def fitted(self, numerics: Numerics, longest_dot: int = 0) -> "Machine":
        """This machine with its widths filled in. Refuses numerics that do not fit it.

        `longest_dot` is the most terms in a dot product of the model, if there is one.
        """
        widths = [*numerics.linear_widths, numerics.attention_widths]
        activation_bits = max(a for _, a in widths)
        bits_per_pass = math.ceil(numerics.probability_width(activation_bits) / numerics.passes)
        needed_dot = min(max(longest_dot, DEFAULT_DOT_LENGTH), MAX_DOT_LENGTH)
        # Keys and values enter the array as weights do, and probabilities as activations do.
        needed = {
            "max_weight_bits": max(numerics.kv_bits or activation_bits, *(w for w, _ in widths)),
            "max_activation_bits": max(activation_bits, bits_per_pass),
        }
        for key, bits in needed.items():
            if (getattr(self, key) or bits) < bits:
                raise InputError(f"{numerics.name} does not fit the machine: raise {key} to {bits}")
        if numerics.scheme == "uniform" and not self.zero_points:
            raise InputError("the uniform scheme needs zero points: set zero_points=true")
        return replace(
            self,
            max_dot_length=self.max_dot_length or needed_dot,
            block_rows=self.block_rows or 2 * self.rows,
            max_weight_bits=self.max_weight_bits or needed["max_weight_bits"],
            max_activation_bits=self.max_activation_bits or needed["max_activation_bits"],
        )

    @property
    def name(self) -> str:
        """Its departures from the default machine; empty for that machine."""
        default_shape = (self.rows, self.columns) == (Machine.rows, Machine.columns)
        shape = [] if default_shape else [f"{self.rows}x{self.columns}"]
        skip = ["rows", "columns"]
        if self.max_dot_length == DEFAULT_DOT_LENGTH:
            skip.append("max_dot_length")
        words = shape + non_default_tags(self, skip)
        if self.dram != Machine.dram:
            words.append(self.dram if isinstance(self.dram, str) else self.dram.tag)
        return "-".join(words)
