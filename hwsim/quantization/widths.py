"""Resolves `Numerics` into a format for each tensor."""

from fnmatch import fnmatchcase

from torch import Tensor

from hwsim.design import Numerics
from hwsim.design.blocks import SCALED_CODE_BITS
from hwsim.design.limits import MAX_TOKENS
from hwsim.errors import InputError, suggestion
from hwsim.ir.formats import LOGIT_BITS, Format
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n

Product = n.Linear | n.Scores | n.Context
RunTimeRange = n.TokenRange | n.BlockRange
# The exponents of a block of activations span as much as those of a block of weights.
_BLOCK_EXPONENTS = 7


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
