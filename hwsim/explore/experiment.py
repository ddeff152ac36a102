"""Measures the float model and each design on one set of sentences, and writes their files."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property, partial
from operator import call
from typing import Any, Literal

from hwsim import progress
from hwsim.cache import cached_json, fingerprint
from hwsim.cost.counting.workload import Decoded, Workload, schedule
from hwsim.cost.estimate import Estimate, float32_cost, integer_cost
from hwsim.cost.technologies.loading import Technology
from hwsim.design import Design, Machine
from hwsim.explore import preflight, provenance
from hwsim.explore.runner import Decoding, Runner
from hwsim.files import OutputFolder
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.baseline import FloatTranslation
from hwsim.results.folder import FLOAT_TRANSLATIONS, point_folder
from hwsim.results.warnings import failure
from hwsim.tasks.translation.bleu import Score, Scorer, bleu_delta
from hwsim.tasks.translation.changes import describe_changes
from hwsim.tasks.translation.testset import TestSet

_BESIDE_EACH_POINT = (
    "weight_bytes",
    "cycles_per_token",
    "energy_pj_per_token",
    "onchip_energy_pj_per_token",
)


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that the points of a sweep share. Its methods give the records of results.json."""

    runner: Runner
    float_graph: g.Graph
    testset: TestSet
    scorer: Scorer
    technology: Technology
    beam: int
    batch: int
    out: OutputFolder
    role: Literal["test", "development"] = "test"

    def measure_float(self, machine: Machine) -> dict[str, Any]:
        return {
            "set": self.role,
            "bleu": self._float_score.bleu,
            "chrf": self._float_score.chrf,
            "capped": self._baseline.capped,
            "machine": asdict(machine),
            **self._float_cost(machine).figures(),
            "translations": FLOAT_TRANSLATIONS,
        }

    def check_float(self) -> bool:
        """Say what float32 scores, and whether that is enough to compare designs by."""
        bleu, name = self._float_score.bleu, self.testset.name
        progress.note(f"float32: BLEU {bleu:.2f} on {name}")
        if warning := failure(bleu, name, self.runner.model.pair):
            progress.note(f"warning: {warning}")
        return warning is None

    def write_float(self) -> None:
        self.out.write(FLOAT_TRANSLATIONS, _as_lines(self._baseline.translations))

    def quality(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """BLEU, and its change from float32's. It writes no file."""
        decoding = self._translate(checkpoint)
        return {"set": self.role, **self._score(decoding.translations), "capped": decoding.capped}

    def workload(self, checkpoint: Checkpoint) -> Workload:
        return schedule(self._translate(checkpoint).decoded, self.batch)

    def measure(
        self, name: str, design: Design, checkpoint: Checkpoint | None = None
    ) -> dict[str, Any]:
        """Everything about one point. Its files go into a folder of its own."""
        runner, sources = self.runner, self.testset.sources
        checkpoint = checkpoint or runner.quantize(design.numerics)
        steps: list[Callable[[], Any]] = [
            partial(self._translate, checkpoint),
            partial(runner.divergence, checkpoint, sources),
            partial(runner.diagnose, checkpoint, sources),
            partial(runner.check_rtl, checkpoint, design),
        ]
        decoding, kl, diagnostics, verilog = runner.map(call, steps)
        workload = self.workload(checkpoint)
        banned = checkpoint.generation.banned
        estimate = integer_cost(checkpoint.graph, design, workload, self.technology, banned)
        cost = estimate.figures()
        float_cost = self._float_cost(design.machine).figures()

        folder = point_folder(name)
        files = {
            "translations": f"{folder}/translations.txt",
            "checkpoint": f"{folder}/checkpoint.safetensors",
        }
        contents = {
            files["translations"]: _as_lines(decoding.translations),
            files["checkpoint"]: checkpoint.to_bytes(),
            f"{folder}/design.toml": design.to_toml(),
            **{f"{folder}/rtl/{name}": content for name, content in verilog.files.items()},
        }
        self.out.replace_all(contents, under=f"{folder}/")

        numerics, products = design.numerics, _columns(diagnostics.products)
        return {
            "name": name,
            "scheme": numerics.scheme,
            "weight_bits": numerics.weight_bits,
            "activation_bits": numerics.activation_bits,
            "residual_bits": numerics.residual_bits,
            "accumulator_bits": max(products["accumulator_bits"]),
            **self.quality(checkpoint),
            "kl": kl,
            **describe_changes(self.testset, self._baseline.translations, decoding.translations),
            "overflows": sum(products["overflows"]),
            "compression": float_cost["weight_bytes"] / cost["weight_bytes"],
            **cost,
            "breakdown": estimate.to_dict()["breakdown"],
            "float32": {key: float_cost[key] for key in _BESIDE_EACH_POINT},
            **verilog.record(f"{folder}/rtl"),
            **files,
            "checkpoint_sha256": checkpoint.digest,
            "numerics": {**asdict(numerics), "widths": dict(numerics.widths)},
            "machine": asdict(design.machine.fitted(numerics)),
            "diagnostics": {
                "sentences": diagnostics.sentences,
                "products": products,
                "tensors": _columns(diagnostics.tensors),
            },
            **self._recipe,
            "leaked": self._leaked,
        }

    def _translate(self, checkpoint: Checkpoint) -> Decoding:
        return self.runner.translate(checkpoint, self.testset.sources, self.beam)

    def _score(self, translations: list[str]) -> Any:
        def compute() -> dict[str, Any]:
            score = self.scorer.score(translations)
            change = bleu_delta(score, self._float_score)
            return {
                "bleu": score.bleu,
                "bleu_delta": change.delta,
                "bleu_delta_ci": change.interval,
                "chrf": score.chrf,
            }

        texts = (translations, self._baseline.translations, self.testset.references)
        key = fingerprint(self.scorer.bleu_signature, *texts)
        return cached_json("scores", key, compute)

    def _float_cost(self, machine: Machine) -> Estimate:
        parameters = self.runner.model.parameters
        return float32_cost(
            self.float_graph, machine, self.float_workload, self.technology, parameters
        )

    @cached_property
    def _recipe(self) -> dict[str, Any]:
        runner = self.runner
        language = runner.model.source_language
        return provenance.describe_recipe(runner.calibration, runner.learning, language)

    @cached_property
    def _leaked(self) -> int:
        """A search may calibrate on its development set."""
        runner, sources = self.runner, self.testset.sources if self.role == "test" else []
        return preflight.leaked_sentences(
            runner.model, sources, runner.calibration, runner.learning
        )

    @cached_property
    def _baseline(self) -> FloatTranslation:
        return self.runner.translate_float(self.testset.sources, self.beam)

    @cached_property
    def _float_score(self) -> Score:
        return self.scorer.score(self._baseline.translations)

    @cached_property
    def float_workload(self) -> Workload:
        lengths = zip(self._baseline.source_lengths, self._baseline.output_lengths, strict=True)
        return schedule([Decoded.from_lengths(*pair, self.beam) for pair in lengths], self.batch)


def _as_lines(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _columns(records: Sequence[Any]) -> dict[str, list[Any]]:
    """Records as one list for each field, with reals cut to four digits to keep the file small."""

    def short(value: Any) -> Any:
        return float(f"{value:.4g}") if isinstance(value, float) else value

    names = [column.name for column in fields(records[0])]
    return {name: [short(getattr(record, name)) for record in records] for name in names}
