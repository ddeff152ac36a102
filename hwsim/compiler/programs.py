"""The programs that a host starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from hwsim.compiler.assembler import (
    COUNT,
    ROW,
    ROWS,
    SECOND_ARGUMENT,
    SIZE,
    THIRD_ARGUMENT,
    Assembler,
    plus,
)
from hwsim.compiler.buffers import Buffers, Needs
from hwsim.compiler.caches import Cache, CacheLayout
from hwsim.compiler.emitter import Emitter
from hwsim.compiler.linking import Program, link
from hwsim.compiler.memory_map import DESCRIPTOR_BYTES, Kind, MemoryMap
from hwsim.compiler.reordering import reorder
from hwsim.compiler.schedule import Attention, Schedule, attentions, layers_and_head
from hwsim.compiler.segments import Rows
from hwsim.compiler.stages import write_entry_point
from hwsim.ir import graph as g
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import FIELDS

# The most words that one `copy` moves, as a row or as that many rows.
_COPY_WORDS = (1 << FIELDS["columns"].bits) - 1


@dataclass(frozen=True)
class Capacity:
    """How many sentences and hypotheses there is room for at once, and how many tokens in each.

    `prompt_tokens` is the most that one `prefill` takes. Without any, there is no such program.
    A language model's sequences are hypotheses, and a classifier's texts are sentences.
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

    def block_rows(self, config: AcceleratorConfig, needs: Needs) -> int:
        """The rows that go through a stage together."""
        fitting, pair = needs.fitting_rows(config), 2 * config.block_rows
        # A layer of a language model's prompt has much for the vector engine to do between two
        # products, which only a second block can hide.
        if self.kind is Rows.PROMPT and self.schedule.kept and pair <= min(fitting, self.most_rows):
            return pair
        fitting = min(fitting, config.block_rows)
        if self.kind.are_apart:
            # A full batch is cut into equal blocks, so that none leaves the array idle.
            return ceil_div(self.most_rows, ceil_div(self.most_rows, fitting))
        return min(self.most_rows, fitting)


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
    def _attentions(self) -> dict[str, Attention]:
        return attentions(self.graph)

    @property
    def _translates(self) -> bool:
        return {g.ENCODE, g.DECODE_STEP} <= self.graph.entry_points.keys()

    @cached_property
    def passes(self) -> dict[str, Pass]:
        """By the names of their programs, which follow from the graph's entry points."""
        room, entry_points = self.capacity, self.graph.entry_points
        schedule = partial(Schedule, attentions=self._attentions)
        if g.ENCODE not in entry_points:
            layers, head = layers_and_head(entry_points[g.DECODE_STEP])
            scored = min(self.config.block_rows, room.prompt_tokens)
            return {
                "prefill": Pass(schedule(layers, kept=layers.output), Rows.PROMPT, room.steps),
                "score": Pass(schedule(head, kept=layers.output), Rows.KEPT, scored),
                "decode": Pass(
                    schedule(entry_points[g.DECODE_STEP]), Rows.SEQUENCES, room.hypotheses
                ),
            }
        kept = None if self._translates else entry_points[g.CLASSIFY].ops[0].inputs[0]
        encoding = schedule(entry_points[g.ENCODE], kept=kept)
        passes = {"encode": Pass(encoding, Rows.SOURCE, room.source_tokens)}
        if kept:
            head_schedule = schedule(entry_points[g.CLASSIFY], kept=kept)
            passes["classify"] = Pass(head_schedule, Rows.KEPT, room.sentences)
        else:
            decoding = schedule(entry_points[g.DECODE_STEP])
            passes["decode"] = Pass(decoding, Rows.HYPOTHESES, room.hypotheses)
        if room.sentences > 1:
            rows = room.sentences * room.source_tokens
            passes["encode_batch"] = Pass(encoding, Rows.SOURCES, rows)
        if room.prompt_tokens and not kept:
            passes["prefill"] = Pass(decoding, Rows.PROMPT, room.prompt_tokens)
        return passes

    @cached_property
    def caches(self) -> dict[str, Cache]:
        """By the name of the result that goes into each."""
        caches, room, encode = {}, self.capacity, self.passes.get("encode")
        encoded = encode.schedule.stage_of if encode else {}
        for attention in self._attentions.values():
            for name in (attention.keys, attention.values):
                of_source = name in encoded
                slots, tokens = (
                    (room.sentences, room.source_tokens)
                    if of_source
                    else (room.hypotheses, room.steps)
                )
                shape = attention.context.kv_heads, attention.width, tokens
                layout = CacheLayout(
                    self.config, self.graph.ops[name].out, name == attention.values, *shape
                )
                reader = attention.context.name
                key: tuple[object, ...] = (name,)
                if encode and reader in encoded:
                    key = encode.schedule.scratch_key(name, reader)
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
        """They follow the descriptor, one after another. `boot` is last: it depends on the rest."""
        c, drafts, address = self.config, {}, DESCRIPTOR_BYTES
        for name in (*self.passes, *(["fork"] if self._translates else []), "boot"):
            drafts[name] = a = self._assembler(name, address)
            if name == "boot":
                # The sequencer fetches a whole window, even from the last instruction on.
                longest = c.weight_banks * c.weight_sram_depth // _COPY_WORDS + 3
                self.memory.place(address + longest * c.instruction_bytes + c.window_bytes)
                self._boot(a)
            elif name == "fork":
                self._fork(a)
            else:
                self._write_program(name, block_rows, a)
            a.emit("halt")
            address = a.next_address
        return {name: link(name, a, c) for name, a in drafts.items()}

    def _assembler(self, name: str, address: int) -> Assembler:
        return Assembler(address, self.config.instruction_bytes, label=name)

    def _write_program(self, name: str, block_rows: Mapping[str, int], a: Assembler) -> None:
        """A language model's `prefill` goes on to `score` its last token."""
        first, rows = len(a.drafts), block_rows[name]
        self._write_pass(name, Buffers(self.config, rows), a)
        if not self._translates:
            block = min(rows, self.config.block_rows)
            reorder(a, first, self.config, {SIZE: rows, ROW: block, ROWS: block})
        if name == "prefill" and "score" in self.passes:
            a.emit("compute", result=SECOND_ARGUMENT.register, address=plus(COUNT, 2**32 - 1))
            a.emit("compute", result=COUNT.register, address=1)
            self._write_program("score", block_rows, a)

    def _write_pass(self, name: str, buffers: Buffers, a: Assembler) -> None:
        shared = self.graph, self.config, self.banned, self.memory, self.caches
        each = self.passes[name]
        rows = each.schedule, each.kind, each.most_rows
        write_entry_point(Emitter(*shared, *rows, not self._translates, buffers, a))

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
