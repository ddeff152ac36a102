"""Cuts a matrix product into the jobs of an array, and each job into beats."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hwsim_rtl.benches.files import PortMapError
from hwsim_rtl.benches.portmap import CONSTANTS, Constant, PortMap, Tile

T = TypeVar("T")
# A result's row and column, or None in a lane beyond the matrix.
Element = tuple[int, int] | None


@dataclass(frozen=True)
class Product:
    """`x` is [rows, inputs], and `weight` [outputs, inputs]. `constants` go with the outputs."""

    x: list[list[int]]
    weight: list[list[int]]
    constants: dict[str, list[int]] = field(default_factory=dict)

    @staticmethod
    def of(x: Any, weight: Any, **constants: Any) -> "Product":
        """From lists, arrays or tensors. A single constant serves every output."""
        x, weight = ([[int(code) for code in row] for row in matrix] for matrix in (x, weight))
        if len({len(row) for row in (*x, *weight)}) != 1 or not (x and weight and x[0]):
            raise ValueError("x must be [rows, inputs], and weight [outputs, inputs]")
        columns = {}
        for name, given in constants.items():
            if given is not None:
                listed = given.tolist() if hasattr(given, "tolist") else given
                values = list(map(int, listed if isinstance(listed, Iterable) else [listed]))
                if len(values) not in (1, len(weight)):
                    raise ValueError(f"{name} must have one value, or one for each output")
                columns[name] = values * (len(weight) // len(values))
        return Product(x, weight, columns)


@dataclass(frozen=True)
class Step:
    """One beat of activations, the weights that go with it, and the results that it completes."""

    activations: list[int]
    weights: list[int] | None
    first: bool
    last: bool
    sums: list[Element]
    results: list[list[Element]]


@dataclass(frozen=True)
class Job:
    """The beats of weights to `load`, and then the steps."""

    load: list[list[int]]
    steps: list[Step]
    constants: dict[str, list[int]]


def with_lane_counts(ports: PortMap) -> PortMap:
    """The map with its lanes counted. Refuses one that no array could follow."""
    rows, columns, flow = ports.rows, ports.columns, ports.dataflow
    x, w, y = ports.activations, ports.weights, ports.results
    if not (rows and columns):
        raise PortMapError("the array has no size: give rows and columns")
    stationary, whole = flow == "weight_stationary", rows * columns
    w_lanes = {"dot_product": whole, "output_stationary": columns}.get(flow)
    w = w.replace(lanes=w.lanes or w_lanes or (rows if w.by_column else columns))
    y_size = whole if flow == "output_stationary" else columns
    y = y.replace(lanes=y.lanes or (rows if y.by_column and y_size == whole else columns))
    assert w.lanes and y.lanes
    timings = bool(y.valid) + bool(y.done) + (y.latency is not None)
    refusals = {
        'its dataflow is "hwsim", which this driver does not speak': flow == "hwsim",
        'names is for dataflow = "hwsim": name the ports in their own tables': ports.names,
        "activations, weights and results each need their data": not (x.data and w.data and y.data),
        f"activations.lanes must be {rows}, the rows": x.lanes not in (None, rows),
        f"weights.lanes must be {w_lanes} in this dataflow": w_lanes not in (None, w.lanes),
        f"weights.lanes must divide the tile's {whole}": whole % w.lanes,
        f"results.lanes must divide the {y_size} results of a step": y_size % y.lanes,
        f"partial_sums.lanes must be {columns}": ports.partial_sums.lanes not in (None, columns),
        "results need exactly one of valid, done and latency": timings != 1,
        "results.ready needs results.valid": y.ready and not y.valid,
        "results.read goes with done or latency: with valid, call it ready": y.read and y.valid,
        "results.done and results.read allow no overlap": ports.overlap and (y.done or y.read),
        "a stream with ready needs valid, and can have no skew": any(
            s.ready and (s.skew or not s.valid) for s in (x, w, y)
        ),
        "weights that take several beats to load need weights.valid": (
            stationary and w.lanes < whole and not w.valid
        ),
        "nothing starts a new sum: give activations.first, last or clear": (
            flow == "output_stationary" and not (ports.accumulates or ports.reset)
        ),
        "partial_sums is for raw results, where the array keeps no sums itself": (
            ports.partial_sums.data
            and (ports.accumulates or not ports.is_raw or flow == "output_stationary")
        ),
        "a multiplier needs a shift: give its data or its value": (
            ports.is_raw and ports.multiplier != Constant()
        ),
        "only shift can have a value, and then it has no data": (
            {ports.bias.value, ports.multiplier.value} != {None}
            or (ports.shift.data and ports.shift.value is not None)
        ),
    }
    for name in CONSTANTS:
        lanes = getattr(ports, name).lanes
        refusals[f"{name}.lanes must be 1 or {columns}"] = lanes not in (None, 1, columns)
    for reason, applies in refusals.items():
        if applies:
            raise PortMapError(reason)
    if flow == "output_stationary" and not ports.accumulates:
        x = x.replace(clear=ports.reset)
    by_column = {
        name: lanes.replace(lanes=lanes.lanes or columns)
        for name in (*CONSTANTS, "partial_sums")
        if (lanes := getattr(ports, name)).data
    }
    return ports.replace(activations=x.replace(lanes=rows), weights=w, results=y, **by_column)


def jobs(product: Product, ports: PortMap) -> Iterator[Job]:
    """`ports` has its lane counts. Lanes beyond the matrices hold zeros."""
    assert ports.rows and ports.columns
    for start in range(0, len(product.weight), ports.columns):
        outputs = _span(start, ports.columns, len(product.weight))
        constants = {
            name: [values[start if j is None else j] for j in outputs]
            for name, values in product.constants.items()
        }
        if ports.dataflow == "output_stationary":
            parts = _output_stationary_jobs(product, outputs, ports)
        else:
            parts = _tile_by_tile_jobs(product, outputs, ports)
        for load, steps in parts:
            yield Job(load, steps, constants)


_LoadsAndSteps = Iterator[tuple[list[list[int]], list[Step]]]


def _output_stationary_jobs(
    product: Product, outputs: list[int | None], ports: PortMap
) -> _LoadsAndSteps:
    """Each multiplier keeps one result, and a step brings it one input."""
    assert ports.rows
    inputs = len(product.x[0])
    for start in range(0, len(product.x), ports.rows):
        rows = _span(start, ports.rows, len(product.x))
        results = _beats([[_element(i, j) for j in outputs] for i in rows], ports.results)
        steps = [
            Step(
                [_code(product.x, i, k) for i in rows],
                [_code(product.weight, j, k) for j in outputs],
                first=k == 0,
                last=k == inputs - 1,
                sums=[],
                results=results if k == inputs - 1 else [],
            )
            for k in range(inputs)
        ]
        yield [], steps


def _tile_by_tile_jobs(
    product: Product, outputs: list[int | None], ports: PortMap
) -> _LoadsAndSteps:
    """Each multiplier has one weight of a tile, and a step brings a row's inputs to that tile."""
    assert ports.rows
    size = len(product.x[0])
    tiles = [_span(start, ports.rows, size) for start in range(0, size, ports.rows)]
    loads = [
        _beats([[_code(product.weight, j, k) for j in outputs] for k in tile], ports.weights)
        for tile in tiles
    ]

    def step(i: int, t: int, weights: list[int] | None) -> Step:
        sums, last = [_element(i, j) for j in outputs], t == len(tiles) - 1
        results = _beats([sums], ports.results) if last or not ports.accumulates else []
        codes = [_code(product.x, i, k) for k in tiles[t]]
        return Step(codes, weights, t == 0, last, sums, results)

    if ports.dataflow == "dot_product":
        for i in range(len(product.x)):
            steps = [step(i, t, load[0]) for t, load in enumerate(loads)]
            # A partial sum can go back in only once it has come out.
            for part in _chunks(steps, 1 if ports.partial_sums.data else len(steps)):
                yield [], part
        return
    depth = ports.depth or (1 if ports.accumulates else len(product.x))
    for rows in _chunks(range(len(product.x)), depth):
        for t, load in enumerate(loads):
            yield load, [step(i, t, None) for i in rows]


def _beats(grid: list[list[T]], stream: Tile) -> list[list[T]]:
    assert stream.lanes
    lines: Any = zip(*grid, strict=True) if stream.by_column else grid
    beats = _chunks([item for line in lines for item in line], stream.lanes)
    return beats[::-1] if stream.reverse else beats


def _chunks(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _span(start: int, size: int, end: int) -> list[int | None]:
    return [n if n < end else None for n in range(start, start + size)]


def _code(matrix: list[list[int]], row: int | None, column: int | None) -> int:
    return 0 if row is None or column is None else matrix[row][column]


def _element(row: int | None, column: int | None) -> Element:
    return None if row is None or column is None else (row, column)
