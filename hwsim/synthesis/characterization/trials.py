"""What an accelerator runs while its energy is measured: a miniature model, phase by phase."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hwsim.circuit.top_level import Circuit
from hwsim.compiler import Executable, compile_graph
from hwsim.compiler.segments import Entry
from hwsim.cost.counting import cycles
from hwsim.cost.counting.activity import Activity, CyclesAndTraffic
from hwsim.cost.counting.operations import count_work
from hwsim.cost.counting.tensor_sizes import Layout
from hwsim.cost.counting.timeline import timeline
from hwsim.cost.counting.workload import PREFILL, Workload, schedule
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.synthesis.bus_bench import busy_units
from hwsim.synthesis.characterization.plan import Model
from hwsim.tasks.task import Decoded
from hwsim.verification.stimulus.script import Action, Recorder
from hwsim.verification.stimulus.self_test import miniature
from hwsim_rtl.accelerator.sequencer import LEAD_CYCLES

VOCABULARY = 128
HEAD_CHANNELS = 32


class Start(NamedTuple):
    """One run of a program."""

    program: str
    arguments: tuple[int, ...]
    entries: list[Entry]


@dataclass(frozen=True)
class Trial:
    """The boot, an input and one decoding step. A last step only checks the logits."""

    model: Model
    checkpoint: Checkpoint
    executable: Executable
    phases: dict[str, list[Start]]
    last_step: Start

    def scripts(self) -> Iterator[list[Action]]:
        """One for each phase, and one for the last step."""
        recorder, address_of = (
            Recorder(self.checkpoint, self.executable),
            self.executable.address_of,
        )
        for starts in (*self.phases.values(), [self.last_step]):
            recorder.actions = []
            for start in starts:
                if start.entries:
                    recorder.write(address_of("entries"), np.array(start.entries, "<u4").tobytes())
                recorder.run(start.program, start.arguments, keep_logits=start is self.last_step)
                if start is self.last_step:
                    recorder.read(address_of("logits"), 4 * VOCABULARY)
            yield recorder.actions

    @property
    def workload(self) -> Workload:
        """The phases, as `hwsim estimate` would be asked for them."""
        task = self.checkpoint.architecture.task
        # A language model's first new token comes with its prompt.
        new_tokens = 1 if task == "translation" else 2
        return schedule([Decoded.from_lengths(self.model.tokens, new_tokens)], 1, task)

    def activities(self) -> dict[str, Activity]:
        """By phase."""
        layout, workload = Layout(self.checkpoint.graph, self.model.numerics), self.workload
        totals = cycles.timing(self.executable, workload).totals
        return {
            phase: Activity(count_work(layout, layout.ops(steps), steps), totals[phase], 0)
            for phase, steps in workload.steps.items()
        }

    def by_busy_unit(self, phase: str) -> dict[str, CyclesAndTraffic]:
        """A phase's cycles, divided up as the simulation divides them.

        An instruction's counts are spread evenly over its cycles.
        """
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for start in self.phases[phase]:
            spans = timeline(self.executable, *start)
            busy = busy_units(spans)
            for unit, cycles_of_unit in Counter(busy).items():
                counts[unit]["cycles"] += cycles_of_unit
            for span in spans:
                during = busy[span.start + LEAD_CYCLES : span.end + LEAD_CYCLES]
                for unit, shared in Counter(during).items():
                    share = shared / len(during)
                    counts[unit].update({n: round(share * x) for n, x in span.counts.items()})
        return {unit: cycles.movement_of(x, self.executable.config) for unit, x in counts.items()}


def make_trial(model: Model, circuit: Circuit) -> Trial:
    rng, length = np.random.default_rng(0), model.tokens
    checkpoint = miniature(
        model.family, model.numerics, circuit.config, rng, length + 2, **_sizes(model)
    )
    executable = compile_graph(
        checkpoint.graph,
        circuit.design,
        banned=checkpoint.generation.banned,
        config=circuit.config,
    )
    # The memory of the gate-level bench keeps up with the bus.
    executable = replace(executable, throttle=None)
    *source, first, second = rng.integers(VOCABULARY, size=length + 2).tolist()
    if checkpoint.architecture.task == "translation":
        phase, reading = g.ENCODE, "encode"
        step, last_step = (
            Start("decode", (1, n), [Entry(token, source_tokens=length)])
            for n, token in enumerate((first, second))
        )
    else:
        phase, reading = PREFILL, "prefill"
        step, last_step = (
            Start("decode", (1,), [Entry(token, source_tokens=length + n)])
            for n, token in enumerate((first, second))
        )
    read = Start(reading, (length, 0), [Entry(token) for token in source])
    phases = {phase: [Start("boot", (), []), read], g.DECODE_STEP: [step]}
    return Trial(model, checkpoint, executable, phases, last_step)


def _sizes(model: Model) -> dict[str, int]:
    """Entries of a transformers config."""
    width, heads = model.channels, model.channels // HEAD_CHANNELS
    shape = {"hidden_size": width, "num_attention_heads": heads}
    shape["max_position_embeddings"] = model.tokens + 2
    by_family = {
        "t5": {"d_model": width, "d_kv": HEAD_CHANNELS, "num_heads": heads, "d_ff": 2 * width},
        "gpt2": shape | {"n_inner": 2 * width},
        "llama": shape | {"intermediate_size": 2 * width, "head_dim": HEAD_CHANNELS},
    }
    return by_family[model.family] | {"vocab_size": VOCABULARY}
