"""Resolves `Numerics` into a format for each tensor, and the widths within each operation."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from hwsim.design import Numerics
from hwsim.design.blocks import SCALED_CODE_BITS
from hwsim.design.limits import MAX_TOKENS
from hwsim.errors import InputError, suggestion
from hwsim.ir import graph as g
from hwsim.ir.formats import LOGIT_BITS, MAX_INTERMEDIATE_BITS, Format
from hwsim.ir.graph import LOGITS
from hwsim.ir.ops.base import Operands
from hwsim.models import network as n

if TYPE_CHECKING:
    from torch import Tensor

Product = n.Linear | n.Scores | n.Context
RunTimeRange = n.TokenRange | n.BlockRange
# The exponents of a block of activations span as much as those of a block of weights.
_BLOCK_EXPONENTS = 7
LOGIT_FRACTION_BITS = 16
LEAST_STEP_BITS = 8
# Beyond 2^this, the function is within 2e-6 of ReLU, or for tanh of 1.
_REACH_BITS = {"gelu": 3, "gelu_tanh": 3, "swish": 4, "tanh": 3}


def longest_sequence(numerics: Numerics) -> int:
    """The tokens for which attention is sized. Only in translation is `max_context` left unset."""
    return numerics.max_context or MAX_TOKENS


def run_time_ranges(network: n.Network) -> list[RunTimeRange]:
    return [node for node in network.nodes.values() if isinstance(node, RunTimeRange)]


def heads_of(network: n.Network, name: str, product: n.Scores | n.Context) -> int:
    """The heads of an operand of attention. Keys and values may have fewer than queries."""
    return product.heads // (product.group if network.producers(product)[1] == name else 1)


def by_query_head(shared: Tensor, product: n.Scores | n.Context) -> Tensor:
    """What goes with each channel of the keys or values, repeated for each query head."""
    if len(shared) == 1:
        return shared
    by_head = shared.unflatten(0, (product.heads // product.group, -1))
    return by_head.repeat_interleave(product.group, dim=0).flatten(0, 1)


def is_operand(network: n.Network, name: str) -> bool:
    return any(isinstance(reader, Product) for reader in network.readers(name))


def tied_tables(network: n.Network) -> list[n.Gather]:
    """The embeddings whose table is also the vocabulary projection."""
    vocabulary = network.node(LOGITS, n.Linear).weight
    return [node for node in network.of_kind(n.Gather) if node.table is vocabulary]


def result_formats(network: n.Network, numerics: Numerics) -> dict[str, Format]:
    """Each result's width and signedness. A tensor read by several products gets the widest."""
    _check_patterns(network, numerics)
    formats: dict[str, Format] = {}
    for name, node in network.nodes.items():
        readers = [reader for reader in network.readers(name) if isinstance(reader, Product)]
        if isinstance(node, n.Append | n.First):
            bits = formats[node.inputs[0]].bits
        elif readers:
            bits = max(_operand_bits(network, numerics, node, reader) for reader in readers)
        elif isinstance(node, n.Scores):
            bits = numerics.score_bits
        else:
            bits = LOGIT_BITS if name == LOGITS else numerics.residual_bits
        signed = not (isinstance(node, n.Softmax) or (isinstance(node, n.Linear) and node.relu))
        if isinstance(node, n.TokenRange):
            signed = formats[node.inputs[0]].signed
        formats[name] = Format(bits, signed)
        if isinstance(node, n.BlockRange):
            is_signed = formats[node.inputs[0]].signed
            wide_bits = min(bits + _BLOCK_EXPONENTS, SCALED_CODE_BITS)
            formats[node.inputs[0]] = Format(wide_bits if is_signed else wide_bits - 1, is_signed)
    return formats


def weight_bits(network: n.Network, numerics: Numerics, node: n.Linear | n.Gather) -> int:
    return numerics.operand_bits(LOGITS if node in tied_tables(network) else node.name)[0]


def table_rows(node: n.Gather, numerics: Numerics) -> int | None:
    """No position is reached beyond the context, so those rows are left out. None keeps all."""
    return numerics.max_context if g.POSITIONS in node.inputs else None


def accumulator_bits(op: g.Product, x: Operands, numerics: Numerics) -> int:
    return numerics.accumulator_bits or op.worst_case_bits(x, longest_sequence(numerics))


def multiplier_room(value_peak: int, multiplier_bits: int) -> int:
    """The multiplier bits that keep the product with such a value within 63 bits."""
    return min(multiplier_bits, MAX_INTERMEDIATE_BITS - 1 - value_peak.bit_length())


def usable_multiplier_bits(name: str, value_peak: int, numerics: Numerics) -> int:
    """`multiplier_room` for one operation, which is refused if it has none."""
    if (bits := multiplier_room(value_peak, numerics.multiplier_bits)) < 1:
        raise InputError(f"{name} needs over 63 bits: lower accumulator_bits")
    return bits


def most_token_steps(wide_bits: int, operand_bits: int, largest_step: int) -> int:
    """How many steps a token's range may take, given the width in which its row arrives."""
    return min(largest_step, 1 << max(wide_bits - operand_bits, 0))


def token_step_bits(wide: Format, narrow: Format, numerics: Numerics) -> int:
    steps = most_token_steps(wide.bits, narrow.bits, (1 << numerics.step_bits) - 1)
    return max((steps - 1).bit_length(), LEAST_STEP_BITS)


def exponential_shift(entry_bits: int, probability_bits: int) -> int:
    """The shift that takes the softmax table's first entry to the largest probability."""
    return max(entry_bits - probability_bits, 0)


def table_knots(
    function: n.ActivationFunction, step_exponent: int, index_bits: int
) -> tuple[int, int]:
    """The knots of an activation's table, and the shift of their spacing in its input's steps."""
    reach_bits = max(_REACH_BITS[function] - step_exponent, 0)
    segment_shift = max(reach_bits - index_bits, 0)
    return (1 << reach_bits - segment_shift) + 1, segment_shift


def tanh_height(x: Format) -> int:
    """The code of 1 in its table, which is stored in the input's width."""
    return 1 << (x.bits - 2)


def _operand_bits(network: n.Network, numerics: Numerics, node: n.Node, product: Product) -> int:
    bits = numerics.operand_bits(product.name)[1]
    if isinstance(node, n.Softmax):
        return numerics.probability_width(bits)
    if isinstance(product, n.Scores | n.Context) and network.producers(product)[1] == node.name:
        return numerics.kv_bits or bits
    return bits


def _check_patterns(network: n.Network, numerics: Numerics) -> None:
    names = [name for name, node in network.nodes.items() if isinstance(node, Product | n.Gather)]
    for pattern, _ in numerics.widths:
        if not any(fnmatchcase(name, pattern) for name in names):
            cure = suggestion(pattern, names, f"give a name such as {names[-1]}, or one with *")
            raise InputError(f"the widths pattern {pattern!r} matches no matrix product: {cure}")
