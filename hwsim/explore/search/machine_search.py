"""Chooses the machine for given numerics. It changes no bit, so only costs are counted."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations
from typing import Any

from hwsim import progress
from hwsim.circuit.sizing import longest_dot_product
from hwsim.design import Design, Machine
from hwsim.errors import InputError
from hwsim.explore.search.goal import Figures, Goal, excess
from hwsim.ir import graph as g

SIZES = {
    "rows": tuple(1 << n for n in range(1, 8)),
    "columns": tuple(1 << n for n in range(1, 8)),
    "sram_kib": tuple(1 << n for n in range(3, 19)),
    "bus_bits": tuple(1 << n for n in range(5, 11)),
}


def trimmed(design: Design, graph: g.Graph, held: Collection[str]) -> Machine:
    """The machine without the logic that this model never uses."""
    needs = {
        "max_dot_length": longest_dot_product(graph)[1],
        "zero_points": design.numerics.scheme == "uniform",
    }
    return _with(design.machine, {key: need for key, need in needs.items() if key not in held})


def smallest(machine: Machine, held: Collection[str]) -> Machine:
    return _with(machine, {key: sizes[0] for key, sizes in SIZES.items() if key not in held})


def choose_machine(
    figures_on: Callable[[Machine], Figures],
    starts: Sequence[Machine],
    held: Collection[str],
    goal: Goal,
    default_limits: Mapping[str, float],
) -> Machine:
    """Halve and double the sizes that are not held, for as long as that is an improvement.

    The goal's limits come first. The `default_limits` ones are kept too, unless that is impossible.
    `figures_on` may refuse a machine that the model does not fit, but not all of `starts`.
    """
    with progress.bar("choosing the machine", None, "machine") as bar:

        @cache
        def figures(machine: Machine) -> Figures | None:
            bar.update()
            try:
                return figures_on(machine)
            except InputError:
                return None

        def descend(among: Sequence[Machine], limits: Mapping[str, float]) -> tuple[Machine, float]:
            def rank(other: Machine) -> tuple[float, float]:
                found = figures(other)
                return (excess(found, limits), goal.cost(found)) if found else (float("inf"), 0)

            machine = min(among, key=rank)
            while True:
                # The wider moves are looked at only where the narrower ones gain nothing.
                bests = (min((machine, *moves(machine, held)), key=rank) for moves in _MOVES)
                better = next((best for best in bests if best != machine), None)
                if better is None:
                    return machine, rank(machine)[0]
                machine = better

        machine, over = descend(starts, {**default_limits, **goal.limits})
        return descend([machine], goal.limits)[0] if over else machine


def _single_steps(machine: Machine, held: Collection[str]) -> Iterator[Machine]:
    for key in (key for key in SIZES if key not in held):
        for size in (getattr(machine, key) // 2, getattr(machine, key) * 2):
            if size in SIZES[key]:
                yield _with(machine, {key: size})


def _trades(machine: Machine, held: Collection[str]) -> Iterator[Machine]:
    for less, more in permutations((key for key in SIZES if key not in held), 2):
        sizes = {less: getattr(machine, less) // 2, more: getattr(machine, more) * 2}
        if all(size in SIZES[key] for key, size in sizes.items()):
            yield _with(machine, sizes)


def _any_sram(machine: Machine, held: Collection[str]) -> Iterator[Machine]:
    """A little more SRAM may only cost more to read, where much more would hold the model."""
    if "sram_kib" not in held:
        yield from (replace(machine, sram_kib=size) for size in SIZES["sram_kib"])


_MOVES = (_single_steps, _trades, _any_sram)


def _with(machine: Machine, settings: Mapping[str, Any]) -> Machine:
    return replace(machine, **settings)
