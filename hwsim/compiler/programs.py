"""The programs that a host starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hwsim.compiler.assembler import COUNT, SECOND_ARGUMENT, THIRD_ARGUMENT, Assembler
from hwsim.compiler.buffers import Buffers, Needs
from hwsim.compiler.caches import Cache, CacheLayout
from hwsim.compiler.emitter import Emitter
from hwsim.compiler.linking import Program, link
from hwsim.compiler.memory_map import Kind, MemoryMap
from hwsim.compiler.schedule import Schedule, attentions
from hwsim.compiler.segments import Rows
from hwsim.compiler.stages import write_entry_point
from hwsim.ir import graph as g
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.isa import FIELDS

# The most words that one `copy` moves, as a row or as that many rows.
_COPY_WORDS = (1 << FIELDS["columns"].bits) - 1


@dataclass(frozen=True)
class Capacity:
    """How many sentences and hypotheses there is room for at once, and how many tokens in each.

    `prompt_tokens` is the most that one `prefill` takes. Without any, there is no such program.
    """

    sentences: int
    hypotheses: int
    source_tokens: int
    steps: int
    prompt_tokens: int = 0


@dataclass(frozen=True)
class Pass:
    """A program that runs an entry point of the graph, on at most `most_rows` rows."""

    schedule: Schedule
    kind: Rows
    most_rows: int


@dataclass
class ProgramWriter:
    """Writes a graph's programs, and asks `memory` for all that they use."""

    graph: g.Graph
    config: AcceleratorConfig
    capacity: Capacity
    banned: Sequence[int]
    memory: MemoryMap = field(init=False)

    def __post_init__(self) -> None:
        self.memory = MemoryMap(self.config)

    @cached_property
    def passes(self) -> dict[str, Pass]:
        room, found = self.capacity, attentions(self.graph)
        encoding, decoding = (
            Schedule(self.graph.entry_points[name], found) for name in (g.ENCODE, g.DECODE_STEP)
        )
        passes = {
            "encode": Pass(encoding, Rows.SOURCE, room.source_tokens),
            "decode": Pass(decoding, Rows.HYPOTHESES, room.hypotheses),
        }
        if room.sentences > 1:
            passes["encode_batch"] = Pass(
                encoding, Rows.SOURCES, room.sentences * room.source_tokens
            )
        if room.prompt_tokens:
            passes["prefill"] = Pass(decoding, Rows.PROMPT, room.prompt_tokens)
        return passes

    @cached_property
    def caches(self) -> dict[str, Cache]:
        """By the name of the result that goes into each."""
        caches, room, encoding = {}, self.capacity, self.passes["encode"].schedule
        for attention in encoding.attentions.values():
            for name in (attention.keys, attention.values):
                of_source = name in encoding.stage_of
                slots, tokens = (
                    (room.sentences, room.source_tokens)
                    if of_source
                    else (room.hypotheses, room.steps)
                )
                shape = attention.context.heads, attention.width, tokens
                layout = CacheLayout(
                    self.config, self.graph.ops[name].out, name == attention.values, *shape
                )
                reader = attention.context.name
                key = encoding.scratch_key(name, reader) if reader in encoding.stage_of else (name,)
                size = slots * layout.slot_bytes
                region = self.memory.region(("cache", *key), f"{name}/cache", size, Kind.SCRATCH)
                caches[name] = Cache(layout, region, of_source)
        return caches

    def measure(self, name: str) -> Needs:
        """What a pass needs of the scratchpad. It leaves the `memory` unfit for `write`."""
        buffers = Buffers(self.config)
        self._write_pass(name, buffers, self._assembler(name, 0))
        return buffers.needs

    def write(self, block_rows: Mapping[str, int]) -> dict[str, Program]:
        """They lie one after another from address 0. `boot` is last: it depends on the rest."""
        c, drafts, address = self.config, {}, 0
        for name in (*self.passes, "fork", "boot"):
            drafts[name] = a = self._assembler(name, address)
            if name == "boot":
                # The sequencer fetches a whole window, even from the last instruction on.
                longest = c.weight_banks * c.weight_sram_depth // _COPY_WORDS + 3
                self.memory.place(address + longest * c.instruction_bytes + c.window_bytes)
                self._boot(a)
            elif name == "fork":
                self._fork(a)
            else:
                self._write_pass(name, Buffers(c, block_rows[name]), a)
            a.emit("halt")
            address = a.next_address
        return {name: link(name, a, c) for name, a in drafts.items()}

    def _assembler(self, name: str, address: int) -> Assembler:
        return Assembler(address, self.config.instruction_bytes, label=name)

    def _write_pass(self, name: str, buffers: Buffers, a: Assembler) -> None:
        shared = self.graph, self.config, self.banned, self.memory, self.caches
        each = self.passes[name]
        write_entry_point(Emitter(*shared, each.schedule, each.kind, each.most_rows, buffers, a))

    def _boot(self, a: Assembler) -> None:
        """Fill the weight SRAM. Scratch is cleared, because a beat reaches beyond the last key."""
        word, constants, scratch = (
            self.config.bus_bytes,
            self.memory.sram_constants,
            self.memory.sram_scratch,
        )
        for start in constants[:: _COPY_WORDS * word]:
            words = min((constants.stop - start) // word, _COPY_WORDS)
            a.emit("copy", address=start, target=start - constants.start, to_sram=1, columns=words)
        for start in scratch[:: _COPY_WORDS * word]:
            words = min((scratch.stop - start) // word, _COPY_WORDS)
            a.emit("copy", from_sram=1, target=start, to_sram=1, rows=words, group_stride=word)

    def _fork(self, a: Assembler) -> None:
        for name, cache in self.caches.items():
            if not cache.of_source:
                a.label = name
                with a.scope():
                    cache.fork(a, SECOND_ARGUMENT, THIRD_ARGUMENT, COUNT)
