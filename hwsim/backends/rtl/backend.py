"""The accelerator as a backend."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np

from hwsim.backends.decoding import Output
from hwsim.backends.guards import check_forced, check_prompts, check_search, check_sequences
from hwsim.backends.rtl.harness import build_harness, simulated_device
from hwsim.backends.rtl.host import Host
from hwsim.circuit.hardware import Hardware
from hwsim.circuit.top_level import make_circuit
from hwsim.compiler import Executable, compile_graph
from hwsim.compiler.segments import Entry
from hwsim.design import Design, Machine
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.graph import LOGITS, Array

T = TypeVar("T")


class RtlBackend:
    """`counters` holds the accelerator's counters for the last call, from its boot on.

    Of `Hardware` that was generated earlier, it simulates the Verilog that is in the folder.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        threads: int | None = None,
        machine: Machine | Hardware | None = None,
        batch: int = 1,
    ) -> None:
        self._checkpoint, self._batch = checkpoint, batch
        built = machine if isinstance(machine, Hardware) else None
        if isinstance(machine, Hardware):
            self._circuit = machine.circuit
        else:
            design = Design(checkpoint.numerics, machine or Machine())
            self._circuit = make_circuit(design, "accelerator", checkpoint)
        # A machine that is too small, or a model that is too large, is refused before the build.
        with built.explaining() if built else nullcontext():
            self._compiled().check_addressable()
        verilog = built.read_verilog() if built else self._circuit.text
        self._harness = build_harness(verilog, self._circuit.module, threads)
        self.counters: dict[str, int] = {}

    @property
    def cycles(self) -> int:
        return self.counters.get("cycles", 0)

    def decode(
        self,
        sources: Sequence[Sequence[int]],
        *,
        beam: int = 1,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        check_search(self._checkpoint, sources)
        rules = self._checkpoint.generation, self._checkpoint.graph.logit_fraction_bits
        with self._booted(beam=beam) as host:
            return self._in_batches(
                lambda batch: host.search(batch, *rules, beam, hash_logits), sources, advance
            )

    def continue_prompts(
        self,
        prompts: Sequence[Sequence[int]],
        *,
        max_new_tokens: int,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        check_prompts(self._checkpoint, prompts, max_new_tokens)
        rules = self._checkpoint.generation, max_new_tokens, hash_logits
        with self._booted() as host:
            return self._in_batches(
                lambda batch: host.continue_prompts(batch, *rules), prompts, advance
            )

    def classify(
        self, sequences: Sequence[Sequence[int]], *, advance: Callable[[int], object] | None = None
    ) -> Array:
        check_sequences(self._checkpoint, sequences)
        graph = self._checkpoint.graph
        with self._booted() as host:
            rows = self._in_batches(lambda batch: host.classify(batch, graph), sequences, advance)
        return np.array(rows, np.int32).reshape(-1, graph.channels[LOGITS])

    def forced_logits(self, source: Sequence[int], decoder_tokens: Sequence[int]) -> Array:
        check_forced(self._checkpoint.graph, source, decoder_tokens)
        with self._booted(steps=len(decoder_tokens), prefill=True) as host:
            if not len(source):
                return host.score(decoder_tokens)
            host.encode(source, 0)
            entries = [Entry(token, source_tokens=len(source)) for token in decoder_tokens]
            host.prefill(entries, 0, keep_logits=True)
            return host.logits(len(entries))

    def forced_logits_batch(
        self, examples: Sequence[tuple[Sequence[int], Sequence[int]]]
    ) -> list[Array]:
        return [self.forced_logits(*example) for example in examples]

    def _in_batches(
        self,
        run: Callable[[Sequence[Sequence[int]]], Iterable[T]],
        sequences: Sequence[Sequence[int]],
        advance: Callable[[int], object] | None,
    ) -> list[T]:
        results: list[T] = []
        for first in range(0, len(sequences), self._batch):
            batch = sequences[first : first + self._batch]
            results.extend(run(batch))
            if advance:
                advance(len(batch))
        return results

    def _compiled(self, **room: Any) -> Executable:
        graph, banned = self._checkpoint.graph, self._checkpoint.generation.banned
        design, config = self._circuit.design, self._circuit.config
        return compile_graph(graph, design, banned=banned, batch=self._batch, config=config, **room)

    @contextmanager
    def _booted(self, **room: Any) -> Iterator[Host]:
        executable = self._compiled(**room)
        with simulated_device(self._harness, executable) as device:
            self.counters = device.counters
            host = Host(executable, device)
            host.boot()
            yield host
