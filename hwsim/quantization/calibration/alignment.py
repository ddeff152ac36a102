"""Widens steps until every scale in the datapath is one that the multipliers give exactly.

A linear layer needs none of this, since its weights' step takes up the difference. It matters most
for power-of-two scales, where a rounded multiplier could be wrong by a third.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from hwsim.design import Numerics
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.quantization.calibration.ranges import LN2
from hwsim.quantization.fixed_point import at_least, at_most, power_of_two_at_least
from hwsim.quantization.plan import Encoding
from hwsim.quantization.widths import (
    RunTimeRange,
    by_query_head,
    is_operand,
    longest_sequence,
    most_token_steps,
    multiplier_room,
    run_time_ranges,
    tied_tables,
)


def align_steps(
    network: n.Network, chosen: dict[str, Encoding], numerics: Numerics
) -> dict[str, Encoding]:
    encodings, bits = dict(chosen), numerics.multiplier_bits

    def set_step(name: str, step: Tensor) -> None:
        encodings[name] = replace(encodings[name], step=step)

    operands = [
        node
        for node in network.nodes.values()
        if is_operand(network, node.name) and not isinstance(node, n.Softmax)
    ]
    if bits == 1:
        for node in operands:
            set_step(node.name, power_of_two_at_least(encodings[node.name].step))
    for node in operands:
        step, reader = encodings[node.name].step, network.readers(node.name)[0]
        made_by = network.nodes[node.inputs[0]] if isinstance(node, RunTimeRange) else node
        if isinstance(reader, n.Scores) and reader.inputs[0] == node.name:
            keys = by_query_head(encodings[network.producers(reader)[1]].step, reader)
            unit = keys * reader.factor / LN2
            set_step(node.name, at_least(step * unit, bits) / unit)
        elif isinstance(made_by, n.Context):
            p, v = (encodings[name] for name in network.producers(made_by))
            total = p.format.peak * v.format.peak * longest_sequence(numerics)
            room = multiplier_room(total << numerics.reciprocal_bits, bits)
            unit = by_query_head(v.step, made_by)
            set_step(node.name, unit / at_most(unit / step, room))
        elif reader.name == LOGITS and tied_tables(network):
            # The table's steps must suit the logits and the embeddings alike. That fixes this
            # tensor's unit, which the last norm's gain can supply.
            mantissa = 2 * math.frexp(LN2 * tied_tables(network)[0].factor)[0]
            set_step(node.name, _widened(step, mantissa, bits))
            source: n.Node = node
            while not isinstance(source, n.Norm):
                source = network.nodes[source.inputs[0]]
                set_step(source.name, encodings[source.name].step * mantissa)
        elif not isinstance(made_by, n.Linear | n.Norm | n.Rotary):
            set_step(node.name, _widened(step, 1.0, bits))
    for rotary in network.of_kind(n.Rotary):
        # The projection's weights take up all but a power of two of the scale.
        mantissas = torch.frexp(encodings[rotary.name].step / rotary.after).mantissa
        wide = encodings[rotary.inputs[0]].step
        set_step(rotary.inputs[0], wide * 2 * mantissas)
    return with_token_sources(network, encodings)


def with_token_sources(network: n.Network, chosen: dict[str, Encoding]) -> dict[str, Encoding]:
    """Give the input of each run-time range the encoding that its finest step implies."""
    encodings = dict(chosen)
    for node in run_time_ranges(network):
        wide, narrow = encodings[node.inputs[0]].format, encodings[node.name]
        spare_bits = 0
        if isinstance(node, n.TokenRange):
            steps = most_token_steps(wide.bits, narrow.format.bits, narrow.most_steps)
            spare_bits = max(wide.bits - narrow.format.bits - math.ceil(math.log2(steps)), 0)
        encodings[node.inputs[0]] = Encoding(wide, narrow.step / 2**spare_bits, narrow.offset)
    return encodings


def _widened(step: Tensor, unit: float, bits: int) -> Tensor:
    """The next step into which a multiplier converts `unit` times any power of two."""
    headroom = 2.0**-40
    return unit * headroom / at_most(unit * headroom / step, bits)
