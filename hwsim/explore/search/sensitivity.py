"""How much each layer suffers at each width."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from hwsim.cache import NotCachedError, cached_json, fingerprint, reading_only
from hwsim.design import Design, Numerics
from hwsim.explore.runner import Runner
from hwsim.ir.graph import Array
from hwsim.models.forward import Example
from hwsim.quantization.calibration.examples import calibration_sample
from hwsim.quantization.layer_sensitivity import layer_sensitivities
from hwsim.quantization.layers import layers_of
from hwsim.quantization.trial_quantizer import TrialQuantizer

# The widths of a task share the float model's passes, and each holds a copy of the weights.
_WIDTHS_PER_TASK = 5


def measure_sensitivity(
    runner: Runner, widths: Sequence[Numerics], examples: Sequence[Example]
) -> Array:
    """`[layer, width]`: the KL in nats per token when only that layer is quantized."""
    entries = {
        width: partial(cached_json, "sensitivity", measurement_key(runner, width, examples))
        for width in widths
    }
    found = {}
    for width, entry in entries.items():
        with suppress(NotCachedError), reading_only():
            found[width] = entry(list)
    missing = [width for width in widths if width not in found]
    # Narrow activations may get run-time stages. Only neighbours with the same ones share passes.
    missing.sort(key=lambda width: width.activation_bits)

    def measure(start: int) -> dict[Numerics, list[float]]:
        some = missing[start : start + _WIDTHS_PER_TASK]
        measured = zip(some, runner.call(_sensitivities, some, examples), strict=True)
        return {width: entries[width](kls.copy) for width, kls in measured}

    for more in runner.map(measure, range(0, len(missing), _WIDTHS_PER_TASK)):
        found |= more
    return np.array([found[width] for width in widths]).T


def measurement_key(runner: Runner, numerics: Numerics, *more: Any) -> str:
    """The cache's key for what is measured on a trial quantization with these numerics."""
    settings = (Design(numerics).to_dict()["numerics"], numerics.widths)
    calibration = calibration_sample(runner.model, runner.calibration)
    return fingerprint(runner.model.digest, calibration, settings, *more)


def _sensitivities(
    runner: Runner, widths: Sequence[Numerics], examples: Sequence[Example]
) -> list[list[float]]:
    quantizer = TrialQuantizer(runner.model, runner.calibration)
    plans = [quantizer.plan(numerics) for numerics in widths]
    layers, banned = layers_of(runner.model.network), runner.model.generation.banned
    return layer_sensitivities(plans, widths[0].rounding, layers, examples, banned)
