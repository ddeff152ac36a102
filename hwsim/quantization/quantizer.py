"""The quantizer's entry point: calibrate, learn if asked, lower, and cache the checkpoint."""

from pathlib import Path

from hwsim.checkpoint import Checkpoint, load_checkpoint
from hwsim.data import calibration_text
from hwsim.design import Design, Numerics
from hwsim.errors import InputError
from hwsim.models import Model
from hwsim.models.baseline import float_examples
from hwsim.models.network import Network
from hwsim.quantization.calibration import calibrate, prepare
from hwsim.quantization.learning import Learning
from hwsim.quantization.lowering import lower
from hwsim.quantization.plan import Plan
from hwsim.quantization.widths import result_formats
from hwsim.storage import cached_file, cached_json, fingerprint

CALIBRATION_SENTENCES = 256
# Part of the cache's keys. Raise it when a change to the quantizer alters its output.
METHOD_VERSION = 1


def quantize(
    model: Model,
    numerics: Numerics,
    *,
    calibration: str | Path | None = None,
    learning: Learning | None = None,
) -> Checkpoint:
    """Quantize `model`, from a seeded sample of the source-language text in `calibration`."""
    result_formats(model.network, numerics)  # Refuses a bad pattern before the long work.
    sentences = calibration_text(calibration, model.pair.split("-")[0], CALIBRATION_SENTENCES)
    origin = {
        "model": model.name,
        "revision": model.revision,
        "pair": model.pair,
        "parameters": model.parameters,
        "calibration": Path(calibration).name if calibration else "built-in sample",
        "calibration_sentences": len(sentences),
        "calibration_sha256": fingerprint(sentences),
    }
    # Kept so that diagnostics can rebuild the float network that this checkpoint stands for.
    cached_json("calibration", fingerprint(sentences), lambda: sentences)

    def write(path: Path) -> None:
        plan = calibrate(model, numerics, float_examples(model, sentences))
        assemble(model, plan, numerics, origin).save(path)

    settings = Design(numerics).to_dict()["numerics"]
    key = fingerprint(METHOD_VERSION, model.digest, settings, numerics.widths, sentences, origin)
    return load_checkpoint(cached_file("checkpoints", key, ".safetensors", write))


def assemble(model: Model, plan: Plan, numerics: Numerics, origin: dict[str, object]) -> Checkpoint:
    graph, encodings = lower(plan, numerics)
    return Checkpoint(
        graph=graph,
        architecture=model.architecture,
        generation=model.generation,
        numerics=numerics,
        tokenizer=model.tokenizer,
        origin=origin,
        steps={name: encoding.step.numpy() for name, encoding in encodings.items()},
        offsets={name: encoding.offset.numpy() for name, encoding in encodings.items()},
    )


def float_counterpart(model: Model, checkpoint: Checkpoint) -> Network:
    """The float network whose results the checkpoint's codes stand for, name by name."""

    def missing() -> None:
        raise InputError("the checkpoint's calibration text is not in the cache: quantize it again")

    sentences = cached_json("calibration", checkpoint.origin["calibration_sha256"], missing)
    return prepare(model, checkpoint.numerics, float_examples(model, sentences))[0]
