"""Changes to the vocabulary projection that alter the probability of no allowed token."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hwsim.ir.graph import LOGITS, TOKENS
from hwsim.models import network as n
from hwsim.models.forward import Example
from hwsim.quantization.widths import tied_tables

# Softmax gives this logit no probability. Unlike minus infinity, it makes no NaN in a loss.
_BANNED_LOGIT = -1e9
# A banned token's row is taken to be untrained if it is this much longer than any allowed one.
_UNTRAINED_LENGTH = 2.0


def without_banned(logits: Tensor, banned: Sequence[int]) -> Tensor:
    """Logits in which a banned token has no probability, and passes no gradient."""
    if not banned:
        return logits
    tokens = torch.tensor(banned, dtype=torch.long, device=logits.device)
    return logits.index_fill(-1, tokens, _BANNED_LOGIT)


def limit_banned_rows(
    network: n.Network, banned: Sequence[int], examples: Sequence[Example]
) -> n.Network:
    """Shrink banned tokens' untrained rows and biases, which would otherwise set others' ranges.

    An embedding that the examples read, as they do Marian's start token, is left as it is.
    """
    if not banned:
        return network
    logits = network.node(LOGITS, n.Linear)
    allowed = _allowed(len(logits.weight), banned)
    unread = ~allowed
    unread[[token for example in examples for side in example for token in side]] = False

    def limited(table: Tensor, rows: Tensor) -> Tensor:
        lengths = table.norm(dim=1)
        longest = lengths[allowed].max()
        untrained = rows & (lengths > _UNTRAINED_LENGTH * longest)
        return table * torch.where(untrained, longest / lengths, 1.0)[:, None]

    embeddings = [node for node in network.of_kind(n.Gather) if node.inputs == (TOKENS,)]
    tables = {id(node.table): limited(node.table, unread) for node in embeddings}
    changes = {node.name: {"table": tables[id(node.table)]} for node in embeddings}
    if id(logits.weight) in tables:
        weight = tables[id(logits.weight)]
    else:
        weight = limited(logits.weight, ~allowed)
    bias = logits.bias.clamp(logits.bias[allowed].min(), logits.bias[allowed].max())
    return network.changed({**changes, LOGITS: {"weight": weight, "bias": bias}})


def centre_vocabulary(network: n.Network, banned: Sequence[int]) -> n.Network:
    """Take out the mean of the allowed tokens' rows, since softmax ignores what all logits share.

    In T5 the largest channels of the last norm meet columns that are nearly constant, and those
    columns then need almost no range. An embedding that shares the table adds the row back.
    """
    table = network.node(LOGITS, n.Linear).weight
    mean_row = (table[_allowed(len(table), banned)] if banned else table).mean(0)
    centred = table - mean_row
    embeddings = {
        node.name: {"table": centred, "offset": mean_row} for node in tied_tables(network)
    }
    return network.changed({LOGITS: {"weight": centred}, **embeddings})


def _allowed(vocabulary: int, banned: Sequence[int]) -> Tensor:
    allowed = torch.ones(vocabulary, dtype=torch.bool)
    allowed[list(banned)] = False
    return allowed
