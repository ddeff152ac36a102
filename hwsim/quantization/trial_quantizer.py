"""Quantizes one model in many ways that are tried and thrown away."""

from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import torch

from hwsim.cache import fingerprint
from hwsim.design import Numerics
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models import network as n
from hwsim.models.loading import Model
from hwsim.quantization.calibration.alignment import align_steps
from hwsim.quantization.calibration.calibrate import prepare
from hwsim.quantization.calibration.examples import calibration_examples
from hwsim.quantization.calibration.ranges import choose_encodings
from hwsim.quantization.plan import Encoding, Plan
from hwsim.quantization.quantizer import assemble
from hwsim.quantization.weights import plan_weights
from hwsim.quantization.widths import weight_bits

_REMEMBERED_PLANS = 3


class TrialQuantizer:
    """Gives what `quantize` gives without learning, but stores nothing on disk.

    Rounding the weights is most of the work, and is skipped where a change cannot affect it.
    All trials must have the scheme and the run-time stages of `numerics`.
    """

    def __init__(self, model: Model, numerics: Numerics, calibration: str | Path | None) -> None:
        examples = calibration_examples(model, calibration)
        self.model = model
        self.network, self._statistics = prepare(model, numerics, examples)
        self._plans: OrderedDict[str, Plan] = OrderedDict()

    @torch.no_grad()
    def plan(self, numerics: Numerics) -> Plan:
        network, statistics = self.network, self._statistics
        encodings = align_steps(network, choose_encodings(network, statistics, numerics), numerics)
        key = self._weights_key(encodings, numerics)
        if key not in self._plans:
            self._plans[key] = plan_weights(network, encodings, statistics, numerics)
        self._plans.move_to_end(key)
        if len(self._plans) > _REMEMBERED_PLANS:
            self._plans.popitem(last=False)
        return replace(self._plans[key], encodings=encodings)

    def checkpoint(self, numerics: Numerics) -> Checkpoint:
        return assemble(self.model, self.plan(numerics), numerics, {})

    def _weights_key(self, encodings: dict[str, Encoding], numerics: Numerics) -> str:
        """All that the weights depend on. A shift takes up a power of two in a result's step."""
        network, parts = self.network, []
        for node in network.of_kind(n.Linear):
            x, out = encodings[node.inputs[0]], encodings[node.name]
            parts += [x.step.numpy(), x.offset.numpy(), torch.frexp(out.step).mantissa.numpy()]
        holders = (node for node in network.nodes.values() if isinstance(node, n.Linear | n.Gather))
        widths = [weight_bits(network, numerics, node) for node in holders]
        blocks = [numerics.weight_blocks(bits) for bits in widths]
        return fingerprint(numerics.multiplier_bits, widths, blocks, *parts)
