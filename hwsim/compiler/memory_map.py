"""Where everything lies: in main memory, or in the on-chip weight SRAM."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum

from hwsim_rtl.accelerator import AcceleratorConfig

# The image begins with this much room for its descriptor.
DESCRIPTOR_BYTES = 512
# The longest cache line that a host may have. Each of its regions has whole lines to itself: a line
# of entries that the host wrote back would otherwise overwrite the results that share it.
CACHE_LINE_BYTES = 256


class Kind(IntEnum):
    """In the order in which regions get a place in the weight SRAM: most read per byte first."""

    DECODER_CONSTANT = 0
    ENCODER_CONSTANT = 1
    SCRATCH = 2
    # What is seldom read, such as the embeddings, and what the host must reach, stay outside.
    SELDOM_READ = 3
    HOST = 4


@dataclass(eq=False)
class Region:
    """`content` makes a constant's bytes. One on chip is copied there from `image_offset`."""

    name: str
    size: int
    kind: Kind
    content: Callable[[], bytes] | None = None
    on_chip: bool = False
    address: int = 0
    image_offset: int = 0


@dataclass
class MemoryMap:
    """Regions are asked for by key, and have no addresses until `place` has run."""

    config: AcceleratorConfig
    regions: dict[Hashable, Region] = field(default_factory=dict)
    image_bytes: int = 0
    memory_bytes: int = 0
    # The weight SRAM begins with a word of zeros and the constants, which lie here in the image.
    sram_constants: range = range(0)
    # Scratch follows them, at these addresses of the weight SRAM.
    sram_scratch: range = range(0)

    def region(
        self,
        key: Hashable,
        name: str,
        size: int,
        kind: Kind,
        content: Callable[[], bytes] | None = None,
    ) -> Region:
        """The region with this key, which is made if it is new, and grows to the largest `size`."""
        size += -size % self.config.bus_bytes
        if region := self.regions.get(key):
            region.kind, region.size = min(region.kind, kind), max(region.size, size)
        else:
            region = self.regions[key] = Region(name, size, kind, content)
        return region

    def place(self, first_free: int) -> None:
        """Fill the weight SRAM, and lay out main memory from `first_free`, constants first.

        The weight SRAM takes a prefix of one fixed order, so a larger one never holds less.
        """
        c = self.config
        ranked = sorted(self.regions.values(), key=lambda region: (region.kind, region.size))
        constant_bytes = used = c.bus_bytes
        for region in ranked:
            # A region of whole wide words begins in the first bank, so that it can be read by them.
            start = used + (-used % c.wide_bytes if region.size % c.wide_bytes == 0 else 0)
            if (
                region.kind > Kind.SCRATCH
                or start + region.size > c.weight_sram_depth * c.wide_bytes
            ):
                break
            region.on_chip, region.address, region.image_offset = True, start, first_free + start
            used = start + region.size
            constant_bytes = used if region.content else constant_bytes
        self.sram_constants = range(first_free, first_free + constant_bytes)
        self.sram_scratch = range(constant_bytes, used)

        self.image_bytes = self.memory_bytes = self.sram_constants.stop
        outside = (region for region in ranked if not region.on_chip)
        for region in sorted(outside, key=lambda region: region.content is None):
            line = CACHE_LINE_BYTES if region.kind is Kind.HOST else 1
            region.address = region.image_offset = self.memory_bytes + -self.memory_bytes % line
            self.memory_bytes = region.address + region.size + -region.size % line
            self.image_bytes = self.memory_bytes if region.content else self.image_bytes
