"""What can be refused once the model is known, before anything is translated."""

from collections.abc import Sequence
from pathlib import Path
from sys import maxsize

from hwsim import progress
from hwsim.cost.estimate import check_fit
from hwsim.design import Design
from hwsim.models.baseline import tokenize
from hwsim.models.loading import Model
from hwsim.quantization.calibration.calibrate import calibration_sentences
from hwsim.quantization.calibration.text import calibration_text
from hwsim.quantization.qat.distillation import choose_text
from hwsim.quantization.qat.options import Learning
from hwsim.quantization.shape_only import shape_only_graph
from hwsim.tasks.translation.testset import leaked


def check_designs(name: str | Path, designs: Sequence[Design], batch: int, beam: int) -> None:
    """Refuse numerics that cannot be lowered for this model, and a machine that it does not fit."""
    for numerics in progress.track({d.numerics: None for d in designs}, "checking", "design"):
        graph = shape_only_graph(name, numerics)
        for design in designs:
            if design.numerics == numerics:
                check_fit(graph, design, batch, beam)


def check_texts(
    model: Model, sources: Sequence[str], calibration: str | Path | None, learning: Learning | None
) -> None:
    """Refuse a line that is too long, and warn if the quantizer would see the test set."""
    every_line = calibration_text(calibration, model.source_language, maxsize)
    training_pairs = [source for source, _ in choose_text(learning, every_line)] if learning else []
    tokenize(model, [*sources, *calibration_sentences(model, calibration), *training_pairs])
    if shared := leaked_sentences(model, sources, calibration, learning):
        progress.note(
            f"warning: {shared} of the {len(sources)} test sentences are also in the text to "
            "calibrate or learn on, which flatters the scores; keep the two apart"
        )


def leaked_sentences(
    model: Model, sources: Sequence[str], calibration: str | Path | None, learning: Learning | None
) -> int:
    learned_on = [source for source, _ in learning.pairs()] if learning else []
    calibrated_on = calibration_text(calibration, model.source_language, maxsize)
    return leaked(sources, [*calibrated_on, *learned_on])
