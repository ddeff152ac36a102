"""The parts of a network whose widths can be chosen one by one."""

from dataclasses import dataclass
from typing import Literal

from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.quantization.widths import tied_tables


@dataclass(frozen=True)
class Layer:
    """Nodes that share a width: the readers of one tensor, one attention, or one table."""

    kind: Literal["linear", "attention", "table"]
    nodes: tuple[str, ...]
    # The embeddings that are tied to the vocabulary projection, and so take its width.
    tied: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Such as `logits`, `encoder.0.self.q+k+v` or `decoder.*.cross.k+v`."""
        *stems, ends = zip(*(node.split(".") for node in self.nodes), strict=True)
        shared = (part[0] if len(set(part)) == 1 else "*" for part in stems)
        return ".".join([*shared, "+".join(dict.fromkeys(ends))])


def layers_of(network: n.Network) -> list[Layer]:
    """Every matrix product and table, each in one layer, in the order in which they run."""
    tied = tuple(node.name for node in tied_tables(network))
    members: dict[tuple[Literal["linear", "attention", "table"], object], list[str]] = {}
    for name, node in network.nodes.items():
        if isinstance(node, n.Linear):
            members.setdefault(("linear", node.inputs[0]), []).append(name)
        elif isinstance(node, n.Context):
            [scores] = network.nodes[node.inputs[0]].inputs
            members["attention", name] = [scores, name]
        elif isinstance(node, n.Gather) and name not in tied:
            members.setdefault(("table", id(node.table)), []).append(name)
    return [
        Layer(kind, tuple(nodes), tied if LOGITS in nodes else ())
        for (kind, _), nodes in members.items()
    ]
