"""The accelerator as a backend."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from hwsim.backends.decoding import Output
from hwsim.backends.guards import check_forced, check_search
from hwsim.backends.rtl.harness import build_harness, simulated_device
from hwsim.backends.rtl.host import Host
from hwsim.circuit.top_level import make_circuit
from hwsim.compiler import compile_graph
from hwsim.compiler.emitter import Entry
from hwsim.design import Design, Machine
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.generation import MAX_STEPS
from hwsim.ir.graph import Array


class RtlBackend:
    """`counters` holds the accelerator's counters for the last call, from its boot on."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        threads: int | None = None,
        machine: Machine | None = None,
        batch: int = 1,
    ) -> None:
        self._checkpoint, self._batch = checkpoint, batch
        self._design = Design(checkpoint.numerics, machine or Machine())
        # A machine that is too small is refused before the build.
        compile_graph(checkpoint.graph, self._design, batch=batch)
        circuit = make_circuit(self._design, "accelerator", checkpoint)
        self._harness = build_harness(circuit.text, circuit.module, threads)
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
        generation, graph, outputs = self._checkpoint.generation, self._checkpoint.graph, []
        with self._booted(beam, MAX_STEPS) as host:
            for first in range(0, len(sources), self._batch):
                batch = sources[first : first + self._batch]
                outputs += host.search(
                    batch, generation, graph.logit_fraction_bits, beam, hash_logits
                )
                if advance:
                    advance(len(batch))
        return outputs

    def forced_logits(self, source: Sequence[int], decoder_tokens: Sequence[int]) -> Array:
        check_forced(self._checkpoint.graph, source, decoder_tokens)
        rows = []
        with self._booted(1, len(decoder_tokens)) as host:
            host.encode(source, 0)
            for position, token in enumerate(decoder_tokens):
                host.decode([Entry(token, source_tokens=len(source))], position, keep_logits=True)
                rows.append(host.logits(1))
        return np.concatenate(rows)

    @contextmanager
    def _booted(self, beam: int, steps: int) -> Iterator[Host]:
        graph, banned = self._checkpoint.graph, self._checkpoint.generation.banned
        executable = compile_graph(
            graph, self._design, banned=banned, batch=self._batch, beam=beam, steps=steps
        )
        with simulated_device(self._harness, executable) as device:
            self.counters = device.counters
            host = Host(executable, device)
            host.boot()
            yield host
