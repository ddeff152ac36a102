"""Where everything lies: in main memory, or in the on-chip weight SRAM."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum

from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.isa import WEIGHT_SRAM_BASE


class Kind(IntEnum):
    """In the order in which regions get a place in the weight SRAM: most read per byte first."""

    DECODER_CONSTANT = 0
    ENCODER_CONSTANT = 1
    SCRATCH = 2
    # A table of which only single entries are read, and what the host must reach, stay outside.
    TABLE = 3
    HOST = 4


@dataclass
class Region:
    """`content` makes a constant's bytes. One on chip is copied there from `image_offset`."""

    name: str
    size: int
    kind: Kind
    content: Callable[[], bytes] | None = None
    address: int = 0
    image_offset: int = 0

    @property
    def on_chip(self) -> bool:
        return self.address >= WEIGHT_SRAM_BASE


@dataclass
class MemoryMap:
    """Regions are asked for by key, and have addresses of 0 until `place` has run."""

    config: AcceleratorConfig
    regions: dict[Hashable, Region] = field(default_factory=dict)
    image_bytes: int = 0
    memory_bytes: int = 0
    # The weight SRAM begins with a word of zeros. Then come constants, and then scratch.
    sram_constants: range = range(0)
    sram_scratch: range = range(0)

    def region(
        self,
        key: Hashable,
        name: str,
        size: int,
        kind: Kind,
        content: Callable[[], bytes] | None = None,
    ) -> int:
        """The address of the region with this key, which is made if it is new."""
        size += -size % self.config.bus_bytes
        region = self.regions.setdefault(key, Region(name, size, kind, content))
        region.kind = min(region.kind, kind)
        return region.address

    def place(self, first_free: int) -> None:
        """Fill the weight SRAM, and lay out main memory from `first_free`, constants first.

        The weight SRAM takes a prefix of one fixed order, so a larger one never holds less.
        """
        word = self.config.bus_bytes
        ranked = sorted(self.regions.values(), key=lambda region: (region.kind, region.size))
        placed, constant_bytes, used = 0, word, word
        for region in ranked:
            if region.kind > Kind.SCRATCH or used + region.size > self.config.store_depth * word:
                break
            region.address = WEIGHT_SRAM_BASE + used
            placed, used = placed + 1, used + region.size
            constant_bytes = used if region.content else constant_bytes
        self.sram_constants = range(first_free, first_free + constant_bytes)
        self.sram_scratch = range(WEIGHT_SRAM_BASE + constant_bytes, WEIGHT_SRAM_BASE + used)

        for region in ranked[:placed]:
            region.image_offset = first_free + region.address - WEIGHT_SRAM_BASE
        self.image_bytes = self.memory_bytes = self.sram_constants.stop
        for region in sorted(ranked[placed:], key=lambda region: region.content is None):
            region.address = region.image_offset = self.memory_bytes
            self.memory_bytes += region.size
            self.image_bytes = self.memory_bytes if region.content else self.image_bytes
