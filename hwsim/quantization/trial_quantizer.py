"""Quantizes one model in many ways that are tried and thrown away."""

from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from threading import Lock

import torch

from hwsim import parallel
from hwsim.cache import fingerprint
from hwsim.design import Numerics
from hwsim.design.numerics import FAMILY_SETTINGS
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models import network as n
from hwsim.models.loading import Model
from hwsim.quantization.calibration.alignment import align_steps
from hwsim.quantization.calibration.calibrate import prepare
from hwsim.quantization.calibration.examples import calibration_examples
from hwsim.quantization.calibration.ranges import choose_encodings
from hwsim.quantization.calibration.statistics import Statistics
from hwsim.quantization.plan import Encoding, Plan
from hwsim.quantization.quantizer import assemble
from hwsim.quantization.recipes import for_model
from hwsim.quantization.weights import plan_weights
from hwsim.quantization.widths import weight_bits

_REMEMBERED_PLANS = 3


class TrialQuantizer:
    """Gives what `quantize` gives without learning, but stores nothing on disk.

    Rounding the weights is most of the work, and is skipped where a change cannot affect it.
    Several threads may use one.
    """

    def __init__(self, model: Model, calibration: str | Path | None) -> None:
        self.model = model
        self._examples = calibration_examples(model, calibration)
        self._prepared: dict[str, tuple[n.Network, Statistics]] = {}
        self._plans: OrderedDict[str, Plan] = OrderedDict()
        self._lock = Lock()

    @parallel.cores()
    def plan(self, numerics: Numerics) -> Plan:
        numerics = for_model(numerics, self.model)
        with parallel.holding(self._lock):
            network, statistics = self._prepare(numerics)
            chosen = choose_encodings(network, statistics, numerics)
            encodings = align_steps(network, chosen, numerics)
            key = _weights_key(network, encodings, numerics)
            if key not in self._plans:
                self._plans[key] = plan_weights(network, encodings, statistics, numerics)
            self._plans.move_to_end(key)
            if len(self._plans) > _REMEMBERED_PLANS:
                self._plans.popitem(last=False)
            return replace(self._plans[key], encodings=encodings)

    def checkpoint(self, numerics: Numerics) -> Checkpoint:
        return assemble(self.model, self.plan(numerics), for_model(numerics, self.model), {})

    def _prepare(self, numerics: Numerics) -> tuple[n.Network, Statistics]:
        """Trials with the same run-time stages share a network. Only the latest is kept."""
        settings = ("scheme", "microscaling", "max_context", *FAMILY_SETTINGS)
        key = fingerprint(
            [getattr(numerics, name) for name in settings], bool(numerics.weight_block)
        )
        if key not in self._prepared:
            self._plans.clear()
            self._prepared = {key: prepare(self.model, numerics, self._examples)}
        return self._prepared[key]


def _weights_key(network: n.Network, encodings: dict[str, Encoding], numerics: Numerics) -> str:
    """All that the weights depend on. A shift takes up a power of two in a result's step."""
    parts = []
    for node in network.of_kind(n.Linear):
        x, out = encodings[node.inputs[0]], encodings[node.name]
        parts += [x.step.numpy(), x.offset.numpy(), torch.frexp(out.step).mantissa.numpy()]
    holders = (node for node in network.nodes.values() if isinstance(node, n.Linear | n.Gather))
    widths = [weight_bits(network, numerics, node) for node in holders]
    return fingerprint(numerics.multiplier_bits, numerics.weight_block, widths, *parts)
