"""Plays the runs of a vector file on a simulated netlist whose ports are streams."""

from typing import Any

from hwsim.synthesis.power import Switching
from hwsim.synthesis.simulator import Observer, Simulator
from hwsim_rtl.benches.files import Scoreboard
from hwsim_rtl.benches.player import Player, Stalls


class _Pins:
    def __init__(self, simulator: Simulator) -> None:
        self._ports = simulator.ports

    def width(self, port: str) -> int:
        return len(self._ports[port])

    def write(self, port: str, value: int) -> None:
        self._ports[port].value = value % (1 << self.width(port))

    def read(self, port: str) -> int:
        return self._ports[port].value


def reset(simulator: Simulator, level: int = 1) -> None:
    simulator.ports["rst"].value = level
    simulator.settle()
    simulator.tick()
    simulator.ports["rst"].value = 1 - level


def play(
    simulator: Simulator, run: dict[str, Any], board: Scoreboard, observer: Observer | None = None
) -> Switching:
    """What toggled up to the last transfer. The quiet cycles that follow are only checked."""
    player = Player(_Pins(simulator), run["inputs"], run["outputs"], Stalls.of(run), board)

    def cycle() -> None:
        player.drive()
        simulator.settle()
        player.sample()
        simulator.tick()

    before = simulator.switching()
    with simulator.observed(observer):
        while player.busy and not player.over:
            cycle()
    switching = simulator.switching() - before
    while not player.over:
        cycle()
    player.finish(run)
    return switching
