"""Measures the float model and each design on one set of examples."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from hwsim import parallel, progress
from hwsim.cache import cached_json, fingerprint
from hwsim.circuit.sizing import array_config, longest_dot_product
from hwsim.cost.counting.workload import Workload, schedule
from hwsim.cost.estimate import FLOAT_NUMERICS, float32_cost, integer_cost
from hwsim.cost.pricing.chip import Chip, size_chip
from hwsim.cost.result import Estimate
from hwsim.design import Design, Machine
from hwsim.explore.grid import Case, Running
from hwsim.explore.study import Study
from hwsim.ir.checkpoint import Checkpoint
from hwsim.results import folder, records
from hwsim.results.costs import Costs, MachineRecord
from hwsim.results.records import Point, Role, Scored, Trial
from hwsim.results.warnings import failure
from hwsim.tasks.metric import Statistics
from hwsim.tasks.task import Decoded, Run, Task, TestSet


@dataclass(frozen=True, eq=False)
class Experiment:
    """Its methods give the rows of results.json.

    A sweep has one for each batch and beam, and a search one for each set.
    """

    study: Study
    data: TestSet
    # The study's task, with this experiment's beam.
    task: Task
    batch: int
    set: records.SetRole = "test"

    def name_of(self, design: Design) -> str:
        return self.study.name_of(Case(design, Running(self.batch, self.task.beam)))

    def scheduled(self, decoded: list[Decoded]) -> Workload:
        return schedule(self.task.costed(decoded, self.batch), self.batch, self.task.name)

    @property
    def float_score(self) -> float:
        return self.task.metric.score(self._float_scores[0])

    @parallel.shared_property
    def float_workload(self) -> Workload:
        return self.scheduled(self._float_run.decoded)

    def check_float(self) -> bool:
        """Say what float32 scores, and whether that is enough to compare designs by."""
        metric, score, name = self.task.metric, self.float_score, self.data.name
        progress.note(f"float32: {metric.name} {metric.text(score)} on {name}")
        if warning := failure(self.study.setup, score, name):
            progress.note(f"warning: {warning}")
        return warning is None

    def float_row(self, design: Design) -> Scored:
        """On the machine of `design`, and at the clock that it reaches."""
        study, machine = self.study, design.machine
        numerics = study.filled(design.numerics)
        chip = size_chip(Design(numerics, machine), study.technology, study.graph_of(numerics))
        further: dict[str, Any] = self._float_scores[1]
        return Scored(
            set=self.set,
            score=self.float_score,
            examples=len(self.data.sources),
            capped=self._float_run.capped,
            batch=self.batch,
            beam=self.task.beam,
            machine=MachineRecord(**asdict(machine)),
            outputs=folder.FLOAT_OUTPUTS,
            **further,
            **self._float_costs(machine, chip).stated(),
        )

    def write_float(self) -> None:
        self.study.out.write(folder.FLOAT_OUTPUTS, _as_lines(self._float_run.outputs))

    def quality(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The fields of a `Trial` that hold its scores, and their change from float32's."""
        task, outputs = self.task, self._run(checkpoint).outputs

        def compute() -> dict[str, Any]:
            statistics, further = task.score(self.data, outputs)
            score = task.metric.score(statistics)
            interval = task.metric.interval(statistics, self._float_scores[0])
            delta = score - self.float_score
            return {"score": score, "delta": delta, "interval": interval, **further}

        key = fingerprint(repr(task), outputs, self._float_run.outputs, self.data.references)
        return dict(cached_json("scores", key, compute))

    def cost(self, design: Design, checkpoint: Checkpoint) -> Estimate:
        """For the lengths that this checkpoint really decodes."""
        workload, banned = self.workload(checkpoint), checkpoint.generation.banned
        built = replace(design, numerics=checkpoint.numerics)
        return integer_cost(checkpoint.graph, built, workload, self.study.technology, banned)

    def workload(self, checkpoint: Checkpoint) -> Workload:
        return self.scheduled(self._run(checkpoint).decoded)

    def trial(
        self, design: Design, checkpoint: Checkpoint, costs: Costs, kl: float, role: Role | None
    ) -> Trial:
        """It writes no file. Only a search gives a `role`."""
        numerics, examples = checkpoint.numerics, len(self.data.sources)
        _, longest_dot = longest_dot_product(checkpoint.graph)
        trial = Trial(
            name=self.name_of(design),
            set=self.set,
            **self.quality(checkpoint),
            capped=self._run(checkpoint).capped,
            examples=examples,
            batch=self.batch,
            beam=self.task.beam,
            float_score=self.float_score,
            kl=kl,
            kl_examples=min(examples, self.task.probe.kl_examples),
            **costs.stated(),
            numerics={**asdict(numerics), "widths": dict(numerics.widths)},
            machine=MachineRecord(**asdict(design.machine.fitted(numerics, longest_dot))),
        )
        if role is None:
            return trial
        verdict = self.study.setup.goal_at(self.float_score).verdict(trial.interval)
        return trial.replace(role=role, verdict=verdict, memory_bytes=costs.model_and_cache_bytes)

    def point(self, design: Design, role: Role | None) -> tuple[Point, dict[str, str | bytes]]:
        """Everything about one design, and the files of its folder."""
        study, runner, sources = self.study, self.study.runner, self.data.sources
        checkpoint = study.quantize(design.numerics)
        built = replace(design, numerics=checkpoint.numerics)

        def measure() -> tuple[Run, Estimate, Trial]:
            divergence = partial(runner.divergence, checkpoint, sources)
            kl, run = runner.in_turn(divergence, partial(self._run, checkpoint))
            estimate = self.cost(design, checkpoint)
            return run, estimate, self.trial(design, checkpoint, estimate.figures(), kl, role)

        verilog, diagnostics, (run, estimate, trial) = runner.together(
            partial(runner.check_rtl, checkpoint, built),
            partial(runner.diagnose, checkpoint, sources),
            measure,
        )

        own = folder.point_folder(trial.name)
        outputs_file = folder.outputs_file(trial.name, self.task)
        checkpoint_file = f"{own}/checkpoint.safetensors"
        timeline_file = f"{own}/{folder.TIMELINE}"
        contents = {
            outputs_file: _as_lines(run.outputs),
            checkpoint_file: checkpoint.to_bytes(),
            f"{own}/design.toml": built.to_toml(),
            timeline_file: estimate.timeline(),
            **{f"{own}/rtl/{name}": content for name, content in verilog.files.items()},
        }

        float32 = self._float_costs(design.machine, estimate.chip)
        beside = float32.model_dump(include={*records.FloatCosts.model_fields})
        array = array_config(built, checkpoint.graph)
        point = Point(
            **trial.stated(),
            scheme=built.numerics.scheme,
            weight_bits=built.numerics.weight_bits,
            activation_bits=built.numerics.activation_bits,
            residual_bits=built.numerics.residual_bits,
            accumulator_bits=array.accumulator_bits,
            image_bytes=estimate.image_bytes,
            dram_part=design.machine.dram_part.to_dict(),
            **self.task.compare(self.data, self._float_run.outputs, run.outputs),
            overflows=sum(diagnostics.products.overflows),
            compression=float32.weight_bytes / trial.weight_bytes,
            bottleneck=estimate.bottleneck,
            timeline=timeline_file,
            breakdown=estimate.breakdown(),
            float32=records.FloatCosts(**beside),
            **verilog.record(f"{own}/rtl"),
            outputs=outputs_file,
            checkpoint=checkpoint_file,
            checkpoint_sha256=checkpoint.digest,
            diagnostics=diagnostics,
            **study.recipe.stated(),
            leaked=study.leaked,
        )
        return point, contents

    def _run(self, checkpoint: Checkpoint) -> Run:
        return self.study.runner.run(self.task, checkpoint, self.data.sources)

    @parallel.shared_property
    def _float_run(self) -> Run:
        return self.study.runner.run_float(self.task, self.data.sources)

    @parallel.shared_property
    def _float_scores(self) -> tuple[Statistics, dict[str, float]]:
        return self.task.score(self.data, self._float_run.outputs)

    def _float_costs(self, machine: Machine, beside: Chip) -> Costs:
        graph, study = self.study.graph_of(FLOAT_NUMERICS), self.study
        workload, parameters = self.float_workload, study.setup.parameters
        cost = float32_cost(graph, machine, workload, study.technology, parameters, beside)
        return cost.figures()


def _as_lines(outputs: Sequence[Any]) -> str:
    return "".join(f"{output}\n" for output in outputs)
