"""Plays the runs of a vector file on a simulated netlist whose ports are streams."""

import random
from collections import deque
from typing import Any

from hwsim.synthesis.simulator import Simulator
from hwsim_rtl.benches.files import Scoreboard

# No unit goes this long without a transfer, even under stalls.
PATIENCE_CYCLES = 200


class _Stream:
    def __init__(self, simulator: Simulator, name: str, transfers: list[dict[str, Any]]) -> None:
        self.name, self.pending, self.offered = name, deque(transfers), False
        self.valid, self.ready = (simulator.ports[f"{name}_{end}"] for end in ("valid", "ready"))
        fields = (key for key in (transfers or [{}])[0] if key != "element")
        self.ports = {key: simulator.ports[f"{name}_{key}"] for key in fields}


def reset(simulator: Simulator) -> None:
    simulator.ports["rst"].value = 1
    simulator.settle()
    simulator.tick()
    simulator.ports["rst"].value = 0


def play(simulator: Simulator, run: dict[str, Any], board: Scoreboard) -> None:
    """Compare every result, and the cycles if the run gives them. An idle input holds still."""
    rng, stall = random.Random(run["seed"]), run["stall"]
    sources, sinks = (
        [_Stream(simulator, *stream) for stream in run[side].items()]
        for side in ("inputs", "outputs")
    )
    start = last_transfer = simulator.cycle
    while any(stream.pending for stream in (*sinks, *sources)):
        if simulator.cycle - last_transfer > PATIENCE_CYCLES:
            board.compare(run["name"], "its end", "a hang")
            break
        for source in sources:
            if not source.offered:
                _offer(source, bool(source.pending) and rng.random() >= stall)
        for sink in sinks:
            sink.offered = rng.random() >= stall
            sink.ready.value = sink.offered
        simulator.settle()
        taken = [source for source in sources if source.offered and source.ready.value]
        given = [sink for sink in sinks if sink.offered and sink.valid.value]
        for source in taken:
            source.offered = False
            source.pending.popleft()
        for sink in given:
            _compare(sink, board)
        simulator.tick()
        if taken or any(sink.pending for sink in given):
            last_transfer = simulator.cycle
    for source in sources:
        source.valid.value = 0
    if run["cycles"] is not None:
        board.compare(f"the cycles of {run['name']}", run["cycles"], simulator.cycle - start)


def idle(simulator: Simulator, cycles: int) -> None:
    for _ in range(cycles):
        simulator.settle()
        simulator.tick()


def _offer(source: _Stream, offered: bool) -> None:
    source.offered = source.valid.value = offered
    for key, port in source.ports.items() if offered else ():
        port.value = source.pending[0][key] % (1 << len(port))


def _compare(sink: _Stream, board: Scoreboard) -> None:
    if not sink.pending:
        board.compare(f"{sink.name}_valid", 0, 1)
        return
    expected = sink.pending.popleft()
    wanted = {key: expected[key] % (1 << len(port)) for key, port in sink.ports.items()}
    actual = {key: port.value for key, port in sink.ports.items()}
    key = max(wanted, key=lambda key: wanted[key] != actual[key])
    board.compare(f"{expected['element']}: {sink.name}_{key}", wanted[key], actual[key])
