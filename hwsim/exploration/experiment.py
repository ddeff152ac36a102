"""Measures the float model and each design on one test set, and writes their files."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from hwsim import graph as g
from hwsim.checkpoint import Checkpoint
from hwsim.cost.estimation import Estimate, float32_cost, integer_cost
from hwsim.cost.technology import Technology
from hwsim.cost.workload import Decoded, Workload, decoded_in, schedule
from hwsim.data import TestSet
from hwsim.design import Design, Machine
from hwsim.diagnostics import diagnose
from hwsim.divergence import divergence
from hwsim.exploration import rtl
from hwsim.models import Model
from hwsim.models.baseline import FloatTranslation, translate_float
from hwsim.report.folder import FLOAT_TRANSLATIONS, point_folder
from hwsim.scoring import Score, Scorer, bleu_delta
from hwsim.storage import cached_json, fingerprint, replacing
from hwsim.translation import translate

_BESIDE_EACH_POINT = (
    "weight_bytes",
    "cycles_per_token",
    "energy_pj_per_token",
    "onchip_energy_pj_per_token",
)


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that the points of a sweep share. Its methods give the records of results.json."""

    model: Model
    float_graph: g.Graph
    testset: TestSet
    calibration: str | Path | None
    scorer: Scorer
    technology: Technology
    beam: int
    batch: int
    out: Path

    def measure_float(self, machine: Machine) -> dict[str, Any]:
        return {
            "bleu": self._float_score.bleu,
            "chrf": self._float_score.chrf,
            "capped": self._baseline.capped,
            "machine": asdict(machine),
            **self._float_cost(machine).figures(),
            "translations": FLOAT_TRANSLATIONS,
        }

    def write_float(self) -> None:
        _write_lines(self.out / FLOAT_TRANSLATIONS, self._baseline.translations)

    def measure(self, name: str, design: Design, checkpoint: Checkpoint) -> dict[str, Any]:
        """Everything about one point. Its files go into a folder of its own."""
        decoding = self._translate(checkpoint)
        kl = divergence(self.model, checkpoint, self.testset.sources)
        diagnostics = diagnose(self.model, checkpoint, self.testset.sources, self.calibration)
        workload = schedule([Decoded(*sentence) for sentence in decoding["decoded"]], self.batch)
        banned = checkpoint.generation.banned
        cost = integer_cost(checkpoint.graph, design, workload, self.technology, banned).figures()
        float_cost = self._float_cost(design.machine).figures()

        folder = point_folder(name)
        files = {
            "translations": f"{folder}/translations.txt",
            "checkpoint": f"{folder}/checkpoint.safetensors",
        }
        _write_lines(self.out / files["translations"], decoding["translations"])
        checkpoint.save(self.out / files["checkpoint"])
        design.save(self.out / folder / "design.toml")
        if (self.out / folder / "rtl").exists():
            shutil.rmtree(self.out / folder / "rtl")
        files["verilog"], check = rtl.write_and_check(design, checkpoint, self.out, f"{folder}/rtl")

        numerics, products = design.numerics, _columns(diagnostics.products)
        return {
            "scheme": numerics.scheme,
            "weight_bits": numerics.weight_bits,
            "activation_bits": numerics.activation_bits,
            "residual_bits": numerics.residual_bits,
            "accumulator_bits": max(products["accumulator_bits"]),
            **self._quality(decoding["translations"]),
            "kl": kl,
            "capped": decoding["capped"],
            "overflows": sum(products["overflows"]),
            "compression": float_cost["weight_bytes"] / cost["weight_bytes"],
            **cost,
            "float32": {key: float_cost[key] for key in _BESIDE_EACH_POINT},
            "rtl_check": check,
            **files,
            "checkpoint_sha256": checkpoint.digest,
            "numerics": {**asdict(numerics), "widths": dict(numerics.widths)},
            "machine": asdict(design.machine.fitted(numerics)),
            "diagnostics": {
                "sentences": diagnostics.sentences,
                "products": products,
                "tensors": _columns(diagnostics.tensors),
            },
        }

    def _translate(self, checkpoint: Checkpoint) -> Any:
        def compute() -> dict[str, Any]:
            result = translate(checkpoint, self.testset.sources, beam=self.beam)
            return {
                "translations": result.translations,
                "decoded": decoded_in(result),
                "capped": result.capped,
            }

        key = fingerprint(checkpoint.digest, self.testset.sources, self.beam)
        return cached_json("translations", key, compute)

    def _quality(self, translations: list[str]) -> Any:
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
        return float32_cost(
            self.float_graph, machine, self._float_workload, self.technology, self.model.parameters
        )

    @cached_property
    def _baseline(self) -> FloatTranslation:
        return translate_float(self.model, self.testset.sources, self.beam)

    @cached_property
    def _float_score(self) -> Score:
        return self.scorer.score(self._baseline.translations)

    @cached_property
    def _float_workload(self) -> Workload:
        lengths = zip(self._baseline.source_lengths, self._baseline.output_lengths, strict=True)
        return schedule([Decoded.from_lengths(*pair, self.beam) for pair in lengths], self.batch)


def _write_lines(path: Path, lines: Sequence[str]) -> None:
    with replacing(path) as draft:
        draft.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _columns(records: Sequence[Any]) -> dict[str, list[Any]]:
    """Records as one list for each field, with reals cut to four digits to keep the file small."""

    def short(value: Any) -> Any:
        return float(f"{value:.4g}") if isinstance(value, float) else value

    names = [column.name for column in fields(records[0])]
    return {name: [short(getattr(record, name)) for record in records] for name in names}
