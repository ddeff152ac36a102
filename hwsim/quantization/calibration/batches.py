"""Deals examples into batches that fit in memory."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from hwsim.models import network as n
from hwsim.models.forward import Example


def leading(examples: Sequence[Example], tokens: int) -> list[Example]:
    """The first sequences, up to the one that reaches this many tokens in all."""
    before = accumulate((len(sequence) for (sequence,) in examples), initial=0)
    return [example for example, seen in zip(examples, before, strict=False) if seen < tokens]


def in_batches(examples: Sequence[Example], sequences: int, tokens: int) -> list[list[Example]]:
    """Runs of at most this many sequences and, unless they are translations, padded tokens."""
    batches: list[list[Example]] = []
    for example in examples:
        joined = [*batches[-1], example] if batches else [example]
        padded = len(joined) * max(len(each[0]) for each in joined)
        if batches and len(joined) <= sequences and (is_translation(example) or padded <= tokens):
            batches[-1] = joined
        else:
            batches.append([example])
    return batches


def is_translation(example: Example) -> bool:
    return len(example) == 2


def at_all_positions(
    network: n.Network, batches: list[list[Example]], positions: int
) -> Iterator[tuple[n.Network, list[Example]]]:
    """Each batch, with a network whose rotary positions start later than for the batch before.

    Attention depends only on the distance between positions, so this changes nothing but the
    angles of the queries and keys. Short windows then show the ranges of a whole context.
    """
    for number, batch in enumerate(batches):
        spare = max(positions - max(len(example[0]) for example in batch), 0)
        start = spare * number // max(len(batches) - 1, 1)
        tables = {node.name: {"table": node.table[start:]} for node in network.of_kind(n.Rotary)}
        yield network.changed(tables) if tables else network, batch
