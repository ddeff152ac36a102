"""Where the optional run-time stages that `Numerics` asks for go: in front of linear layers."""

from hwsim.design import Numerics
from hwsim.design.blocks import MX_BLOCK
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.quantization.widths import tied_tables

# Powers of four, so that normalizing the transform is a shift.
_BLOCKS = (256, 64, 16, 4, 1)
# With hidden rotation most of the network's tensors are rotated, so the blocks are kept cheap.
_LARGEST_HIDDEN_BLOCK = 64


def rotated_tensors(network: n.Network, numerics: Numerics) -> dict[str, int]:
    """Those that linear layers read, each with the channels that are rotated together."""
    blocks = {name: _block(network, name, numerics) for name in _linear_inputs(network)}
    return {name: block for name, block in blocks.items() if block}


def turned_back(network: n.Network, rotated: str) -> dict[str, n.Gather]:
    """A tied table is stored rotated with the logits' input, so its rows are turned back.

    Gives each such table, by the name of the tensor that holds its rows.
    """
    if LOGITS not in (reader.name for reader in network.readers(rotated)):
        return {}
    return {network.readers(table.name)[0].name: table for table in tied_tables(network)}


def add_ranges(network: n.Network, numerics: Numerics) -> n.Network:
    """Give each token, or each block of one, a range of its own."""
    stages: list[n.Node] = []
    for source in _linear_inputs(network):
        name = source.removesuffix("_rotate") + "_range"
        if numerics.microscaling:
            stages.append(n.BlockRange(name, (source,), MX_BLOCK))
        elif numerics.token_ranges:
            stages.append(n.TokenRange(name, (source,)))
    return network.with_stages(stages)


def _block(network: n.Network, name: str, numerics: Numerics) -> int | None:
    """The channels of this tensor that are rotated together, or None if it is not rotated."""
    block = next(size for size in _BLOCKS if network.channels[name] % size == 0)
    if numerics.hidden_rotation:
        block = min(block, _LARGEST_HIDDEN_BLOCK)
    match network.nodes[name]:
        case n.Norm() | n.Rescale():
            return block if numerics.runtime_rotation else None
        case n.Context():
            return None  # Balancing the heads has rotated each one's values offline.
        case _:
            return block if numerics.hidden_rotation and block > 1 else None


def _linear_inputs(network: n.Network) -> list[str]:
    return list(dict.fromkeys(node.inputs[0] for node in network.of_kind(n.Linear)))
