"""The bench of an array that a port map describes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import Timer

from hwsim_rtl.benches.collector import Matrix, ResultPlaces
from hwsim_rtl.benches.driver import PERIOD_NS, ArrayDriver, HangError
from hwsim_rtl.benches.files import PortMapError, Scoreboard, read_vectors
from hwsim_rtl.benches.portmap import PortMap
from hwsim_rtl.benches.tiling import Product
from hwsim_rtl.benches.wires import find_port, signals

Changes = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """What a run gave. `values` reads its results again, as they were `delay` cycles later."""

    driver: ArrayDriver
    places: list[ResultPlaces]
    hung: bool

    def values(self, delay: int | None = None) -> list[Matrix]:
        return [self.driver.results.values(placed, delay) for placed in self.places]


class Bench:
    def __init__(
        self,
        dut: Any,
        ports: PortMap,
        board: Scoreboard,
        driver_type: type[ArrayDriver] = ArrayDriver,
    ) -> None:
        self.dut, self.ports, self.board, self.driver_type = dut, ports, board, driver_type
        # Long enough for any result that is late, or that should not come at all.
        self.quiet_cycles = 2 * ((ports.rows or 0) + (ports.columns or 0)) + 16

    async def play(self, driver: ArrayDriver, cases: Sequence[dict[str, Any]]) -> Outcome:
        places: list[ResultPlaces] = []
        await driver.reset()
        try:
            await driver.run([_product(case) for case in cases], places)
            await driver.idle(self.quiet_cycles)
        except HangError as hang:
            driver.board.compare(cases[len(places) - 1]["name"], "results", f"a hang: {hang}")
            return Outcome(driver, places[:-1], True)
        return Outcome(driver, places, False)

    async def check(self, run: dict[str, Any], cases: Sequence[dict[str, Any]]) -> Outcome:
        ports = self.ports.replace(overlap=run["overlap"])
        driver = self.driver_type(
            self.dut, ports, board=self.board, stall=run["stall"], seed=run["seed"]
        )
        if run["reset_after"]:
            await driver.reset()
            job = cocotb.start_soon(driver.run([_product(case) for case in cases], []))
            await Timer(run["reset_after"] * PERIOD_NS + 1, "ns")
            job.cancel()
        outcome = await self.play(driver, cases)
        for case, actual in zip(cases, outcome.values(), strict=False):
            self.board.compare_matrix(case["name"], case["expected"], actual)
        return outcome

    async def try_other_maps(self, cases: list[dict[str, Any]], hung: bool) -> Changes | None:
        """The results under other timing or one change to the map, if those are much better."""
        delays = sorted(range(-self.quiet_cycles, self.quiet_cycles), key=abs)
        trials = []
        for changes in _changes(self.ports, hung):
            try:
                ports = _changed(self.ports, {**changes, "gap": self.quiet_cycles})
                driver = self.driver_type(self.dut, ports)
            except PortMapError:
                continue
            outcome = await self.play(driver, cases[:1])
            if outcome.hung:
                continue
            for delay in delays:
                board = Scoreboard()
                board.compare_matrix("", cases[0]["expected"], outcome.values(delay)[0])
                trials.append((board.mismatches, changes, delay))
            if any(wrong == 0 for wrong, _, _ in trials):
                break
        wrong, changes, delay = min(trials, key=lambda trial: trial[0], default=(0, {}, 0))
        if not (changes or delay) or (wrong and 2 * wrong > trials[0][0]):
            return None
        driver = self.driver_type(self.dut, _changed(self.ports, changes))
        driver.results.delay = delay
        outcome = await self.play(driver, cases)
        return {"changes": changes, "delay": delay, "results": outcome.values()}


def _product(case: dict[str, Any]) -> Product:
    return Product(case["x"], case["weight"], case["constants"])


def _changes(ports: PortMap, hung: bool) -> Iterator[Changes]:
    """No change, and then each of the mistakes that are easy to make in a map."""
    yield {}
    if ports.reset:
        yield {"reset": ports.reset[1:] if ports.reset[0] == "!" else f"!{ports.reset}"}
    if hung:
        return
    streams = ("activations", "weights", "results")

    def flipped(key: str, *tables: str) -> Changes:
        old = getattr(getattr(ports, tables[0]), key)
        return {f"{table}.{key}": type(old)(not old) for table in tables}

    for key in ("msb_first", "skew"):
        yield from (flipped(key, stream) for stream in streams)
        yield flipped(key, "activations", "weights")
        if key == "msb_first":
            yield flipped(key, *streams)
        else:
            yield flipped(key, "activations", "results")
    for key in ("by_column", "reverse"):
        yield from (flipped(key, stream) for stream in ("weights", "results"))


def _changed(ports: PortMap, changes: Changes) -> PortMap:
    for path, value in changes.items():
        table, _, key = path.partition(".")
        changed: Any = getattr(ports, table).replace(**{key: value}) if key else value
        ports = ports.replace(**{table: changed})
    return ports.replace(overlap=False)


@cocotb.test()
async def replay(dut: Any) -> None:
    """Without runs, it only reports the widths of the ports."""
    vectors, board = read_vectors(), Scoreboard()
    try:
        ports = PortMap.from_dict(vectors["ports"])
        driver = ArrayDriver(dut, ports)
    except PortMapError as error:
        board.save(refusal=str(error))
        return
    if ports.clock:
        Clock(find_port(dut, ports.clock), PERIOD_NS, "ns").start(start_high=False)
    await driver.reset()
    findings: dict[str, Any] = {
        **driver.widths,
        "undriven": [name for name, port in signals(dut).items() if set(str(port.value)) == {"Z"}],
    }
    bench = Bench(dut, ports, board)
    for number, run in enumerate(vectors["runs"]):
        board.run = number
        cases = [vectors["cases"][n] for n in run["cases"]]
        outcome = await bench.check(run, cases)
        if board.run == 0:
            findings["results"] = outcome.values()
            if board.mismatches and vectors["try_other_maps"]:
                findings["better_map"] = await bench.try_other_maps(cases, outcome.hung)
        if board.mismatches:
            break
    board.save(**findings)
