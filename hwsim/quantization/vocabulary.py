"""Centres the vocabulary projection, without changing any probability.

Softmax ignores what all logits share, so the table's mean row can go. In T5 the largest channels of
the last norm meet columns that are nearly constant, and those columns then need almost no range.
"""

from hwsim.graph import LOGITS
from hwsim.models import network as n
from hwsim.quantization.widths import tied_tables


def centre_vocabulary(network: n.Network) -> n.Network:
    """An embedding that shares the table adds the mean row back, as a bias."""
    table = network.node(LOGITS, n.Linear).weight
    mean_row = table.mean(0)
    centred = table - mean_row
    embeddings = {
        node.name: {"table": centred, "offset": mean_row} for node in tied_tables(network)
    }
    return network.changed({LOGITS: {"weight": centred}, **embeddings})
