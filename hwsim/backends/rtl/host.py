"""What a host does for each task: it fills in entries, starts programs, and reads the results."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from hwsim.backends.decoding import Output, Search
from hwsim.compiler.executable import Executable
from hwsim.compiler.segments import SECOND_TEXT, Entry, separator
from hwsim.ir import graph as g
from hwsim.ir.generation import Generation
from hwsim.ir.graph import Array


class Device(Protocol):
    """An accelerator, and the main memory that holds its image."""

    def write(self, address: int, content: bytes) -> None: ...

    def read(self, address: int, size: int) -> bytes: ...

    def run(self, program: str, arguments: Sequence[int], keep_logits: bool) -> None:
        """Start a program, and wait until it halts."""


class Host:
    def __init__(self, executable: Executable, device: Device) -> None:
        self.executable, self.device = executable, device

    def boot(self) -> None:
        self.device.run("boot", (), False)

    def encode(self, source: Sequence[int], sentence_slot: int) -> None:
        self._write_entries([Entry(token) for token in source])
        self.device.run("encode", (len(source), sentence_slot), False)

    def encode_batch(self, sources: Sequence[Sequence[int]]) -> None:
        """Encode the sources into the slots from 0 on, in one pass over the weights."""
        if len(sources) == 1:
            return self.encode(sources[0], 0)
        entries = [
            Entry(token, position, slot, len(source))
            for slot, source in enumerate(sources)
            for position, token in enumerate(source)
        ]
        self._write_entries(entries)
        self.device.run("encode_batch", (len(entries),), False)

    def fork(self, tokens: int, parent_slot: int, child_slot: int) -> None:
        self.device.run("fork", (tokens, parent_slot, child_slot), False)

    def decode(self, entries: Sequence[Entry], position: int, keep_logits: bool) -> None:
        self._write_entries(entries)
        self.device.run("decode", (len(entries), position), keep_logits)

    def prefill(self, entries: Sequence[Entry], position: int, keep_logits: bool) -> None:
        """Decode successive tokens of one hypothesis, from `position` on."""
        self._write_entries(entries)
        self.device.run("prefill", (len(entries), position), keep_logits)

    def argmax_out(self, rows: int) -> Array:
        return np.frombuffer(
            self.device.read(self.executable.address_of("argmax_out"), 4 * rows), "<u4"
        )

    def logits(self, rows: int) -> Array:
        """`[rows, vocabulary]`."""
        size = 4 * rows * self.executable.vocabulary
        content = self.device.read(self.executable.address_of("logits"), size)
        return np.frombuffer(content, "<i4").reshape(rows, -1)

    def score(self, tokens: Sequence[int]) -> Array:
        """A language model's logits after each token."""
        self.prefill([Entry(token) for token in tokens], 0, keep_logits=False)
        logits, most = [], self.executable.scored_tokens
        for first in range(0, len(tokens), most):
            rows = min(most, len(tokens) - first)
            self.device.run("score", (rows, first), True)
            logits.append(self.logits(rows))
        return np.concatenate(logits)

    def classify(self, sequences: Sequence[Sequence[int]], graph: g.Graph) -> Array:
        """The logits of one batch of texts or pairs."""
        if (end := separator(graph)) is not None:
            sequences = [list(SECOND_TEXT * g.segments(each, end) + each) for each in sequences]
        self.encode_batch(sequences)
        self.device.run("classify", (len(sequences), 0), True)
        return self.logits(len(sequences))

    def continue_prompts(
        self,
        prompts: Sequence[Sequence[int]],
        generation: Generation,
        max_new_tokens: int,
        hash_logits: bool,
    ) -> list[Output]:
        """Continue one batch. Each prompt is read by itself, and then they all step together."""
        searches = [Search(generation, each, 1, hash_logits, max_new_tokens) for each in prompts]
        for slot, (prompt, search) in enumerate(zip(prompts, searches, strict=True)):
            self.prefill([Entry(token, slot) for token in prompt], 0, hash_logits)
            self._choose_greedily([search], hash_logits)
        while live := {slot: search for slot, search in enumerate(searches) if search.live}:
            self._write_entries(
                [
                    Entry(each.live[0].tokens[-1], slot, 0, len(prompts[slot]) + each.steps - 1)
                    for slot, each in live.items()
                ]
            )
            self.device.run("decode", (len(live),), hash_logits)
            self._choose_greedily(list(live.values()), hash_logits)
        return [search.output() for search in searches]

    def search(
        self,
        sources: Sequence[Sequence[int]],
        generation: Generation,
        logit_fraction_bits: int,
        beam: int,
        hash_logits: bool,
    ) -> list[Output]:
        """Translate one batch. Its sentences step together, and each leaves when it is finished."""
        searches = [Search(generation, source, beam, hash_logits) for source in sources]
        self.encode_batch(sources)
        slots = [[n * beam] for n in range(len(sources))]
        while live := [(n, search) for n, search in enumerate(searches) if search.live]:
            position, entries = live[0][1].steps, []
            for n, search in live:
                own = range(n * beam, (n + 1) * beam)
                slots[n] = self._inherit([slots[n][h.parent] for h in search.live], own, position)
                for hypothesis, slot in zip(search.live, slots[n], strict=True):
                    entries.append(Entry(hypothesis.tokens[-1], slot, n, len(sources[n])))
            keep_logits = beam > 1 or hash_logits
            self.decode(entries, position, keep_logits)
            if beam == 1:
                self._choose_greedily([search for _, search in live], keep_logits)
                continue
            logits = self.logits(len(entries))
            for n, search in live:
                rows = [row for row, entry in enumerate(entries) if entry.sentence_slot == n]
                search.advance_on_logits(logits[rows], logit_fraction_bits)
        return [search.output() for search in searches]

    def _choose_greedily(self, searches: Sequence[Search], has_logits: bool) -> None:
        """Give each search the best token of its row."""
        best = self.argmax_out(len(searches))
        logits = self.logits(len(searches)) if has_logits else np.empty((len(searches), 0))
        for search, token, row in zip(searches, best.tolist(), logits, strict=True):
            search.record(row)
            search.advance([[(token if search.forced is None else search.forced, 0)]])

    def _inherit(self, parents: list[int], own: range, tokens: int) -> list[int]:
        """A parent's first child carries on in its slot. The others get a copy, in a free one."""
        free = [slot for slot in own if slot not in parents]
        slots: list[int] = []
        for parent in parents:
            slots.append(free.pop() if parent in slots else parent)
            if slots[-1] != parent:
                self.fork(tokens, parent, slots[-1])
        return slots

    def _write_entries(self, entries: Sequence[Entry]) -> None:
        self.device.write(self.executable.address_of("entries"), np.array(entries, "<u4").tobytes())
