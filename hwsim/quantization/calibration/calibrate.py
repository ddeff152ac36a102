"""From a float model and calibration text to a plan, with no learning."""

from collections.abc import Sequence

import torch

from hwsim.cache import fingerprint
from hwsim.design import Numerics
from hwsim.models.forward import Example
from hwsim.models.loading import Model
from hwsim.models.network import Network
from hwsim.quantization.calibration.alignment import align_steps
from hwsim.quantization.calibration.ranges import choose_encodings
from hwsim.quantization.calibration.sinks import weigh_sinks
from hwsim.quantization.calibration.statistics import Statistics, observe
from hwsim.quantization.plan import Plan
from hwsim.quantization.transforms.heads import balance_heads
from hwsim.quantization.transforms.runtime_stages import add_ranges, add_rotations
from hwsim.quantization.transforms.vocabulary import centre_vocabulary, limit_banned_rows
from hwsim.quantization.weights import plan_weights
from hwsim.quantization.widths import longest_sequence, run_time_ranges


@torch.no_grad()
def prepare(
    model: Model, numerics: Numerics, examples: Sequence[Example]
) -> tuple[Network, Statistics]:
    """A float network with the model's function, arranged to quantize well, and its statistics.

    Neither depends on any width, so a sweep's points share the work.
    """
    tuned, banned = numerics.scheme == "tuned", model.generation.banned
    positions = longest_sequence(numerics)

    def observed(network: Network, *stage: object, costs: bool = True) -> Statistics:
        key = fingerprint(model.digest, examples, positions, tuned, *stage)
        return observe(
            network, examples, banned, positions, key, costs=costs, weights=costs and tuned
        )

    network = limit_banned_rows(model.network, banned, examples)
    statistics = observed(network, "plain", costs=not tuned)
    if tuned:
        network = centre_vocabulary(balance_heads(network, statistics), banned)
    # The first statistics can choose the rotations, as balancing moves their inputs only by
    # float32's rounding. Without hidden rotation, checkpoints' bits depend on that rounding.
    if tuned and not numerics.hidden_rotation:
        statistics = observed(network, "balanced")
    rotations = bool(numerics.runtime_rotation), bool(numerics.hidden_rotation)
    if any(rotations):
        network = add_rotations(network, statistics, numerics)
        statistics = observed(network, "rotated", rotations)
    network = add_ranges(network, numerics)
    statistics |= {r.name: statistics[r.inputs[0]] for r in run_time_ranges(network)}
    if tuned and model.architecture.family == "bart":
        statistics = weigh_sinks(network, statistics)
    return network, statistics


@torch.no_grad()
def calibrate(model: Model, numerics: Numerics, examples: Sequence[Example]) -> Plan:
    network, statistics = prepare(model, numerics, examples)
    encodings = align_steps(network, choose_encodings(network, statistics, numerics), numerics)
    return plan_weights(network, encodings, statistics, numerics)
