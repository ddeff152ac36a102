"""The MAC array's parameters, and the cycles that its jobs take."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hwsim_rtl.arithmetic import ceil_div, check_range
from hwsim_rtl.blocks import BlockConfig
from hwsim_rtl.column import added_stages
from hwsim_rtl.lanes import check_lanes, larger
from hwsim_rtl.repeater import FAN_OUT
from hwsim_rtl.requantizer import Requantizer, RequantizerConfig


class Feed(NamedTuple):
    """The cycles between the final tiles of strips, if no strip had to wait for a drain.

    `first` counts from the cycle after the job, and the others from the strip before: to a whole
    strip, and to the last one of a group.
    """

    first: Any
    strip: Any
    last_strip: Any


@dataclass(frozen=True, kw_only=True)
class ArrayConfig:
    """`rows` is the length of a tile's dot products, and `columns` their number.

    `block_rows` is the most activation rows in a job. `weight_lanes` weights enter in a cycle, and
    must divide the size of a tile. `lanes` results leave in a cycle, and must divide `columns`.
    With `passes=2`, a job's activations may be twice as wide as the multipliers. With `blocks`,
    its operands may have block scales.
    """

    rows: int = 16
    columns: int = 16
    block_rows: int = 32
    weight_lanes: int = 16
    lanes: int | None = None
    activation_bits: int = 8
    weight_bits: int = 8
    accumulator_bits: int = 29
    row_multiplier_bits: int = 12
    zero_points: bool = True
    requantizer: RequantizerConfig = RequantizerConfig()
    passes: int | None = None
    blocks: BlockConfig | None = None

    def __post_init__(self) -> None:
        for name, lowest, highest in (
            ("rows", 1, 256),
            ("columns", 1, 256),
            ("block_rows", 2, 1024),
            ("weight_lanes", 1, self.rows * self.columns),
            ("activation_bits", 2, 16),
            ("weight_bits", 2, 16),
            ("accumulator_bits", 4, 48),
            ("row_multiplier_bits", 1, 16),
        ):
            check_range(name, getattr(self, name), lowest, highest)
        if self.rows * self.columns % self.weight_lanes:
            raise ValueError(f"{self.weight_lanes} weight lanes do not divide a tile")
        check_lanes(self.lanes)
        if self.columns % (self.lanes or 1):
            raise ValueError(f"{self.lanes} lanes do not divide {self.columns} columns")
        if self.passes not in (None, 2):
            raise ValueError(f"passes must be 2 or None, not {self.passes}")
        if self.blocks:
            self.blocks.check_lanes(self.rows, self.weight_lanes)

    @property
    def segment(self) -> int:
        """The inputs of a column whose products are summed before they are scaled."""
        return self.blocks.segment(self.rows) if self.blocks else self.rows

    @property
    def segments(self) -> int:
        return self.rows // self.segment

    @property
    def exponent_bits(self) -> int:
        """The width of the exponent of a segment's activations, or 0 if they have none."""
        return self.blocks.exponent_bits if self.blocks else 0

    def scale_bits(self, codes: int) -> int:
        """The bits of the block scales that go with so many weights."""
        return codes // self.segment * self.blocks.scale_bits if self.blocks else 0

    def strip_bits(self, tiles: int, bits: int, scaled: bool) -> int:
        """A strip's codes of `bits` bits, and if it is `scaled` the scales that its tiles bring."""
        weights = self.rows * self.columns
        bringing = ceil_div(tiles, self.blocks.period(self.rows)) if self.blocks and scaled else 0
        return tiles * weights * bits + bringing * self.scale_bits(weights)

    @property
    def tile_beats(self) -> int:
        """The transfers that bring in one tile of weights."""
        return self.rows * self.columns // self.weight_lanes

    @property
    def strip_chunks(self) -> int:
        """The beats of results in one row of a whole strip."""
        return self.columns // (self.lanes or 1)

    @property
    def repeated(self) -> bool:
        """Whether the columns are so many that a stage of repeaters drives them."""
        return self.columns > FAN_OUT

    @property
    def pipeline_stages(self) -> int:
        """The stages that an array adds to keep its clock: in its columns, and of repeaters."""
        return added_stages(self.rows, self.blocks) + (1 if self.repeated else 0)

    @property
    def mac_latency(self) -> int:
        """The cycles from a tile's last activations to the first read of its results."""
        return 4 + self.pipeline_stages

    @property
    def drain_latency(self) -> int:
        """The cycles from the read of a result to its transfer."""
        return 3 + Requantizer.latency

    def drain_wait(self, rows: Any, passes: int = 1) -> Any:
        """The least cycles between the drains of two strips.

        With lanes, a final tile's rows follow those of the last chunk. Without, they wait for all.
        """
        return self.mac_latency + (passes - 1) * rows + (1 if self.lanes else rows)

    def feed(
        self,
        beats: Any,
        outputs: Any,
        tiles: Any,
        load: Any,
        last_tile_load: Any = None,
        last_strip_load: Any = None,
    ) -> Feed:
        """The feed if a tile takes `load` cycles to arrive, once the array is ready for it.

        The final tile of each strip, or all tiles of a group's last strip, may take fewer. Each
        tile serves so many `beats` of activations.
        """
        final = load if last_tile_load is None else last_tile_load
        short = load if last_strip_load is None else last_strip_load

        def strip(each: Any, final: Any) -> tuple[Any, Any]:
            """Its cycles behind another strip, and at the start of a job."""
            cycles = (tiles - 1) * larger(each, beats) + larger(final, beats)
            leading = _pick(tiles > 1, each, final)
            return cycles, cycles - larger(leading, beats) + leading

        whole, first_whole = strip(load, final)
        last, first_last = strip(short, _pick(short < final, short, final))
        return Feed(_pick(outputs > self.columns, first_whole, first_last), whole, last)

    def cycles(
        self,
        rows: Any,
        outputs: Any,
        tiles: Any,
        groups: Any = 1,
        feed: Feed | None = None,
        passes: int = 1,
    ) -> Any:
        """The cycles from a job's transfer to that of its last result, if no stream stalls.

        Without a `feed`, a beat of weights comes every cycle. The arguments may be NumPy arrays.
        """
        feed = feed or self.feed(passes * rows, outputs, tiles, self.tile_beats)
        whole_strips = (outputs - 1) // self.columns
        last_chunks = ceil_div(outputs - whole_strips * self.columns, self.lanes or 1)
        wait = self.drain_wait(rows, passes)
        drain, last_drain = wait + rows * self.strip_chunks, wait + rows * last_chunks
        several = whole_strips > 0
        within = (whole_strips - 1) * larger(feed.strip, drain) + larger(feed.last_strip, drain)
        between = larger(_pick(several, feed.strip, feed.last_strip), last_drain)
        ending = passes * rows + self.mac_latency + rows * last_chunks + self.drain_latency
        return feed.first + groups * several * within + (groups - 1) * between + ending


def _pick(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_false + (if_true - if_false) * condition
