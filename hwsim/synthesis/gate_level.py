"""A circuit as gates, and what can be run on it. Whatever it computes is compared as it goes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from hwsim import progress
from hwsim.backends.rtl.host import Host
from hwsim.cache import fingerprint
from hwsim.circuit.top_level import Circuit
from hwsim.compiler import Executable, compile_graph
from hwsim.compiler.segments import Entry
from hwsim.cost.counting.timeline import timeline
from hwsim.cost.technologies.sram import SramTable
from hwsim.ir.checkpoint import Checkpoint
from hwsim.synthesis import stream_bench
from hwsim.synthesis.bus_bench import GateDevice, Stopped
from hwsim.synthesis.flattening import OUR_NAMING, Naming, flatten
from hwsim.synthesis.library import Library
from hwsim.synthesis.mapping import EFFORTS, Mapper, split
from hwsim.synthesis.power import PowerModel, Switching, UnitEnergies
from hwsim.synthesis.simulator import Observer, Simulator
from hwsim.synthesis.timing import Timing
from hwsim.verification.stimulus import real_tensors, vectors
from hwsim.verification.stimulus.bench_vectors import make_vectors
from hwsim.verification.stimulus.products import Product, array_job
from hwsim.verification.stimulus.script import Action, task_script
from hwsim.verification.verdict import RtlCheck
from hwsim_rtl.accelerator.sequencer import LEAD_CYCLES
from hwsim_rtl.benches.files import Scoreboard
from hwsim_rtl.verilog import Verilog

# Any token of the miniature models that is not special.
_MINIATURE_TOKEN = 2


@dataclass(frozen=True)
class Target:
    """What circuits are mapped to, and for."""

    library: Library
    srams: SramTable
    clock_ns: float | None = None
    threads: int | None = None


def close_timing(
    verilog: Verilog,
    library: Library,
    srams: SramTable,
    clock_ns: float | None,
    threads: int,
    naming: Naming = OUR_NAMING,
) -> Timing:
    """Map for the least area, and then speed up the modules that miss the clock.

    `Timing.netlist` is the first netlist that meets `clock_ns`, or else the fastest.
    """
    modules, mapper = split(verilog), Mapper(library, clock_ns, threads)
    efforts = dict.fromkeys(modules, 0)
    parts = mapper.map(modules, efforts)
    best = timing = Timing(flatten(verilog, modules, parts, library, naming), srams)
    while clock_ns is not None and timing.period_ns > clock_ns:
        late = sorted(timing.late_modules(clock_ns))
        raised = {name: efforts[name] + 1 for name in late if efforts[name] + 1 < len(EFFORTS)}
        if not raised:
            break
        efforts |= raised
        parts |= mapper.map(modules, raised)
        timing = Timing(flatten(verilog, modules, parts, library, naming), srams)
        best = min(best, timing, key=lambda each: each.period_ns)
    return best


class MappedCircuit:
    """With `verilog`, a user's module stands in for the circuit."""

    def __init__(
        self,
        circuit: Circuit,
        target: Target,
        verilog: Verilog | None = None,
        naming: Naming = OUR_NAMING,
    ) -> None:
        self.circuit, self.target = circuit, target
        what = verilog.top if verilog else f"the {circuit.top} of {circuit.design.name}"
        progress.note(f"mapping {what}")
        self.verilog, threads = verilog or circuit.verilog, target.threads or os.cpu_count() or 1
        self.timing = close_timing(
            self.verilog, target.library, target.srams, target.clock_ns, threads, naming
        )
        self.netlist = self.timing.netlist
        self.period_ns = max(target.clock_ns or 0, self.timing.period_ns)
        self.configuration = fingerprint(verilog.logic)[:16] if verilog else circuit.configuration
        self._simulator, self._board = Simulator(self.netlist), Scoreboard(self.configuration)
        self._connect()

    def _connect(self) -> None:
        """Make the simulator ready for the first run."""
        stream_bench.reset(self._simulator)

    @cached_property
    def _power(self) -> PowerModel:
        return PowerModel(self.timing, self.target.srams)

    def energies(self, switching: Switching) -> UnitEnergies:
        return self._power.energies(switching, self.period_ns)

    @property
    def check(self) -> RtlCheck:
        """All that has been compared with the golden model so far."""
        return RtlCheck.of("gates", asdict(self._board))

    def play(self, run: dict[str, Any], observer: Observer | None = None) -> Switching:
        """One run of a vector file."""
        return stream_bench.play(self._simulator, run, self._board, observer)

    def test_runs(self, checkpoint: Checkpoint | None = None) -> list[dict[str, Any]]:
        """The runs of `hwsim verify`, less those that reset a job half way."""
        runs = make_vectors(self.circuit, checkpoint, seed=0)["runs"]
        return [run for run in runs if not run["resets_after"]]

    def multiply(self, product: Product, observer: Observer | None = None) -> Switching:
        """One job of the array."""
        job = array_job(product, self.circuit.config, np.random.default_rng(0))
        [run] = vectors.runs([], [job], seed=0)
        return self.play(run, observer)

    def rest(self, cycles: int) -> Switching:
        """Cycles in which no input changes."""
        before = self._simulator.switching()
        for _ in range(cycles):
            self._simulator.settle()
            self._simulator.tick()
        return self._simulator.switching() - before

    def perform(
        self, executable: Executable, scripts: Iterable[list[Action]]
    ) -> Iterator[dict[str, Switching]]:
        """The accelerator plays each script in turn. Yields its cycles, by the busy unit."""
        with self._device(executable) as device:
            for actions in scripts:
                device.play(actions, self._board)
                yield device.take_spent()

    def self_test(self) -> None:
        """The accelerator translates with a miniature T5."""
        checkpoint = self._miniature()
        source = [_MINIATURE_TOKEN, _MINIATURE_TOKEN + 1]
        executable = self._compile(checkpoint, source_tokens=len(source))
        script = task_script(checkpoint, executable, self.circuit.configuration, [source])
        with self._device(executable) as device:
            device.play(script.actions, self._board)

    def first_product(
        self, checkpoint: Checkpoint | None, observer: Observer | None = None
    ) -> tuple[Switching, int]:
        """The accelerator takes one token to the end of the encoder's first matrix product.

        Returns its cycles and the MACs. Nothing has left the chip by then.
        """
        token = real_tensors.source_tokens(checkpoint)[-2:][0] if checkpoint else _MINIATURE_TOKEN
        executable = self._compile(checkpoint or self._miniature(d_model=256, d_kv=128), 1)
        run = "encode", (1, 0), [Entry(token)]
        end = next(span.end for span in timeline(executable, *run) if span.name == "matmul")
        product = next(step.fields for step in executable.follow(*run) if step.name == "matmul")
        with self._device(executable) as device:
            host = Host(executable, device)
            host.boot()
            device.take_spent()
            device.stop_at = LEAD_CYCLES + end
            with suppress(Stopped), self._simulator.observed(observer):
                host.encode([token], 0)
        return together(device.take_spent().values()), product["inputs"] * product["columns"]

    def _miniature(self, **sizes: int) -> Checkpoint:
        # Only this needs transformers, which is slow to import.
        from hwsim.verification.stimulus.self_test import miniature

        numerics, rng = self.circuit.design.numerics, np.random.default_rng(0)
        return miniature("t5", numerics, self.circuit.config, rng, **sizes)

    def _compile(self, checkpoint: Checkpoint, source_tokens: int) -> Executable:
        return compile_graph(
            checkpoint.graph,
            self.circuit.design,
            banned=checkpoint.generation.banned,
            source_tokens=source_tokens,
            config=self.circuit.config,
        )

    @contextmanager
    def _device(self, executable: Executable) -> Iterator[GateDevice]:
        with progress.bar("simulating gates", None, " cycles") as bar:
            yield GateDevice(self._simulator, executable, bar.update)


def together(parts: Iterable[Switching]) -> Switching:
    return reduce(add, parts)
