"""From a float model and source-language text to a plan, with no learning."""

from collections.abc import Sequence
from pathlib import Path

import torch

from hwsim.cache import fingerprint
from hwsim.design import Numerics
from hwsim.models.forward import Example
from hwsim.models.loading import Model
from hwsim.models.network import Network, TokenRange
from hwsim.quantization.calibration.alignment import align_steps
from hwsim.quantization.calibration.ranges import choose_encodings
from hwsim.quantization.calibration.statistics import Statistics, observe
from hwsim.quantization.calibration.text import calibration_text
from hwsim.quantization.plan import Plan
from hwsim.quantization.transforms.heads import balance_heads
from hwsim.quantization.transforms.runtime_stages import add_rotations, add_token_ranges
from hwsim.quantization.transforms.vocabulary import centre_vocabulary, limit_banned_rows
from hwsim.quantization.weights import plan_weights

CALIBRATION_SENTENCES = 256


def calibration_sentences(model: Model, path: str | Path | None) -> list[str]:
    """A seeded sample of the text at `path`, or of the built-in text."""
    return calibration_text(path, model.source_language, CALIBRATION_SENTENCES)


@torch.no_grad()
def prepare(
    model: Model, numerics: Numerics, examples: Sequence[Example]
) -> tuple[Network, Statistics]:
    """A float network with the model's function, arranged to quantize well, and its statistics.

    Neither depends on any width, so a sweep's points share the work.
    """
    key = (model.digest, examples)
    tuned, banned = numerics.scheme == "tuned", model.generation.banned
    network = limit_banned_rows(model.network, banned, examples)
    if tuned:
        statistics = observe(network, examples, banned, fingerprint(*key, "plain"), weights=False)
        network = centre_vocabulary(balance_heads(network, statistics), banned)
    statistics = observe(
        network, examples, banned, fingerprint(*key, "balanced" if tuned else "plain"), tuned
    )
    if numerics.runtime_rotation:
        network = add_rotations(network, statistics, numerics)
        statistics = observe(network, examples, banned, fingerprint(*key, tuned, "rot"), tuned)
    if numerics.token_ranges:
        network = add_token_ranges(network)
        statistics |= {r.name: statistics[r.inputs[0]] for r in network.of_kind(TokenRange)}
    return network, statistics


@torch.no_grad()
def calibrate(model: Model, numerics: Numerics, examples: Sequence[Example]) -> Plan:
    network, statistics = prepare(model, numerics, examples)
    encodings = align_steps(network, choose_encodings(network, statistics, numerics), numerics)
    return plan_weights(network, encodings, statistics, numerics)
