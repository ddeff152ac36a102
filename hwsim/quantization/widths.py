"""Resolves `Numerics` into a format for each tensor."""

from fnmatch import fnmatchcase

from hwsim.design import Numerics
from hwsim.errors import InputError, suggestion
from hwsim.ir.formats import LOGIT_BITS, Format
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n

Product = n.Linear | n.Scores | n.Context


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
        if isinstance(node, n.Append):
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
    return formats


def weight_bits(network: n.Network, numerics: Numerics, node: n.Linear | n.Gather) -> int:
    return numerics.operand_bits(LOGITS if node in tied_tables(network) else node.name)[0]


def _operand_bits(network: n.Network, numerics: Numerics, node: n.Node, product: Product) -> int:
    bits = numerics.operand_bits(product.name)[1]
    if isinstance(node, n.Softmax):
        return numerics.probability_bits or bits
    if isinstance(product, n.Scores | n.Context) and network.producers(product)[1] == node.name:
        return numerics.kv_bits or bits
    return bits


def _check_patterns(network: n.Network, numerics: Numerics) -> None:
    names = [name for name, node in network.nodes.items() if isinstance(node, Product | n.Gather)]
    for pattern, _ in numerics.widths:
        if not any(fnmatchcase(name, pattern) for name in names):
            cure = suggestion(pattern, names, f"give a name such as {names[-1]}, or one with *")
            raise InputError(f"the widths pattern {pattern!r} matches no matrix product: {cure}")
