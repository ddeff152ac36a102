"""Lets the cross-check's bench drive gates, which stand in for a module under cocotb."""

from collections.abc import Awaitable, Coroutine, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from hwsim.synthesis.power import Switching
from hwsim.synthesis.simulator import Observer, Simulator
from hwsim_rtl.benches.collector import ResultPlaces
from hwsim_rtl.benches.driver import ArrayDriver
from hwsim_rtl.benches.files import PortMapError, Scoreboard
from hwsim_rtl.benches.mapped import Bench
from hwsim_rtl.benches.portmap import PortMap
from hwsim_rtl.benches.tiling import Product
from hwsim_rtl.benches.wires import no_such_port
from hwsim_rtl.verilog import Port, Verilog


class Handle:
    """A port as cocotb has it: it is written as a number, and read as bits."""

    def __init__(self, port: Port) -> None:
        self.port, self.word, self.is_driven = port, 0, False

    def __len__(self) -> int:
        return self.port.bits

    @property
    def value(self) -> Any:
        return f"{self.word:0{len(self)}b}"

    @value.setter
    def value(self, word: int) -> None:
        if not self.port.is_input:
            raise PortMapError(f"{self.port.name} is an output, so the bench cannot drive it")
        self.word, self.is_driven = word, True


class GateModule:
    """The ports of a module, and a clock cycle to await.

    Until it is connected to gates, a cycle does nothing. That is enough to try a port map on it.
    """

    def __init__(self, verilog: Verilog, clock: str) -> None:
        self._name = verilog.top
        self.handles = {port.name: Handle(port) for port in verilog.ports if port.name != clock}
        self.simulator: Simulator | None = None

    def __getitem__(self, name: str) -> Handle:
        if name not in self.handles:
            raise no_such_port(self._name, name, self.handles)
        return self.handles[name]

    def connect(self, simulator: Simulator, bit_orders: Mapping[str, np.ndarray]) -> None:
        self.simulator, nets = simulator, simulator.netlist.ports
        wired = [
            (handle, simulator.port(nets[name][bit_orders[name]]))
            for name, handle in self.handles.items()
        ]
        self._inputs = [(handle, port) for handle, port in wired if handle.port.is_input]
        self._outputs = [(handle, port) for handle, port in wired if not handle.port.is_input]

    def __await__(self) -> Generator[None, None, None]:
        if self.simulator:
            for handle, port in self._inputs:
                port.value = handle.word
            self.simulator.settle()
            for handle, port in self._outputs:
                handle.word = port.value
            self.simulator.tick()
        yield from ()


class _Driver(ArrayDriver):
    def _edge_of(self, dut: GateModule) -> Awaitable[None]:
        return dut


def try_map(module: GateModule, ports: PortMap) -> dict[str, Any]:
    """Refuse a map that does not fit the module's ports. Returns `ArrayDriver.widths`."""
    driver = _Driver(module, ports)
    _finish(driver.reset())
    return driver.widths


def play(
    module: GateModule,
    ports: PortMap,
    run: dict[str, Any],
    board: Scoreboard,
    observer: Observer | None = None,
) -> Switching:
    """What toggled up to the last result, without the reset before or the quiet cycles after."""
    simulator, marks = module.simulator, []
    assert simulator

    class MeteredDriver(_Driver):
        async def run(self, products: Sequence[Product], places: list[ResultPlaces]) -> None:
            assert simulator
            marks.append(simulator.switching())
            try:
                with simulator.observed(observer):
                    await super().run(products, places)
            finally:
                marks.append(simulator.switching())

    _finish(Bench(module, ports, board, MeteredDriver).check(run, run["cases"]))
    before, after = marks
    return after - before


def _finish(coroutine: Coroutine[Any, Any, Any]) -> None:
    """A cycle of gates is over once it is awaited, so the coroutine never has to wait."""
    for trigger in coroutine.__await__():
        raise RuntimeError(f"gates have no {trigger} to wait for")
