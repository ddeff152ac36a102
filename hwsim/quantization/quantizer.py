"""The quantizer's entry point: calibrate, learn if asked, lower, and cache the checkpoint."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from hwsim import parallel
from hwsim.cache import cached_file, entry_path, fingerprint, remove
from hwsim.design import Design, Numerics
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Checkpoint, load_checkpoint
from hwsim.models.loading import Model
from hwsim.quantization.calibration.calibrate import calibrate
from hwsim.quantization.calibration.examples import calibration_examples, calibration_sample
from hwsim.quantization.lowering import lower
from hwsim.quantization.plan import Plan
from hwsim.quantization.qat.distillation import learn
from hwsim.quantization.qat.options import Learning
from hwsim.quantization.qat.training_text import training_examples, training_sample
from hwsim.quantization.recipes import for_model
from hwsim.quantization.widths import result_formats


@parallel.cores()
def quantize(
    model: Model,
    numerics: Numerics,
    *,
    calibration: str | Path | None = None,
    learning: Learning | None = None,
) -> Checkpoint:
    """Quantize `model`, from a fixed sample of the text in `calibration`.

    The settings that `numerics` leaves open become those of the model's family.
    """
    _check_types(model, numerics, calibration, learning)
    numerics = for_model(numerics, model)
    result_formats(model.network, numerics)  # Refuses a bad pattern before the long work.
    sample = calibration_sample(model, calibration)
    origin: dict[str, object] = {
        "model": model.name,
        "revision": model.revision,
        "pair": model.pair,
        "parameters": model.parameters,
        "calibration": Path(calibration).name if calibration else "built-in sample",
        "calibration_sentences": len(sample),
    }
    text = training_sample(model, learning, calibration) if learning else []
    if learning:
        origin["learning"] = {
            **vars(learning),
            "text": [Path(path).name for path in learning.text],
            "targets": [Path(path).name for path in learning.targets],
            "sentences": len(text),
        }
    settings = (Design(numerics).to_dict()["numerics"], numerics.widths)
    key = fingerprint(model.digest, settings, sample, text, origin)

    def write(path: Path) -> None:
        saved = entry_path("learning", key, ".pt")
        plan = calibrate(model, numerics, calibration_examples(model, calibration))
        if learning:
            plan = learn(model, plan, numerics, learning, training_examples(model, text), saved)
        path.write_bytes(assemble(model, plan, numerics, origin).to_bytes())
        remove(saved)

    return load_checkpoint(cached_file("checkpoints", key, ".safetensors", write))


def _check_types(model: object, numerics: object, calibration: object, learning: object) -> None:
    def refusal(name: str, value: object, cure: str) -> InputError:
        return InputError(f"{name} cannot be of type {type(value).__name__}: give {cure}")

    if not isinstance(model, Model):
        cure = (
            "hwsim.load_model(NAME), where NAME is a Hugging Face name or a save_pretrained folder"
        )
        raise refusal("model", model, cure)
    if not isinstance(numerics, Numerics):
        raise refusal("numerics", numerics, "hwsim.Numerics(...), or a design's .numerics")
    if not isinstance(calibration, str | PathLike | None):
        raise refusal("calibration", calibration, "the path of a file of text")
    if not isinstance(learning, Learning | None):
        raise refusal("learning", learning, "hwsim.Learning(...) or None")


def assemble(model: Model, plan: Plan, numerics: Numerics, origin: dict[str, object]) -> Checkpoint:
    graph, encodings = lower(plan, numerics)
    max_length = numerics.context(model.generation.max_length)
    return Checkpoint(
        graph=graph,
        architecture=model.architecture,
        generation=replace(model.generation, max_length=max_length),
        numerics=numerics,
        tokenizer=model.tokenizer,
        origin=origin,
        labels=model.labels,
        steps={name: encoding.step.numpy() for name, encoding in encodings.items()},
        offsets={name: encoding.offset.numpy() for name, encoding in encodings.items()},
    )
