"""A user's block as gates, which takes the same runs and products as a circuit of ours."""

from itertools import product as every_pair
from typing import Any

import numpy as np

from hwsim.ir.checkpoint import Checkpoint
from hwsim.synthesis import stream_bench
from hwsim.synthesis.flattening import Naming
from hwsim.synthesis.gate_level import MappedCircuit, Target
from hwsim.synthesis.own_block import port_bench
from hwsim.synthesis.own_block.block import Block
from hwsim.synthesis.own_block.elaboration import module_as_written
from hwsim.synthesis.power import Switching
from hwsim.synthesis.simulator import Observer
from hwsim.verification.crosscheck.corners import product_case
from hwsim.verification.crosscheck.module_cases import as_given, envelope, module_cases
from hwsim.verification.crosscheck.module_runs import bench_case, vector_file
from hwsim.verification.stimulus.products import Product


class MappedBlock(MappedCircuit):
    def __init__(self, block: Block, target: Target) -> None:
        self.block, self._design = block, block.module.design
        naming = Naming(block.clock, module_as_written)
        super().__init__(block.circuit, target, block.elaborated.verilog, naming)


class MappedStreams(MappedBlock):
    """A block with the streams of one of ours, under other names and with any latency."""

    def _connect(self) -> None:
        ports, names = self._simulator.ports, self.block.names
        for name in self.block.module.ports.tie:
            ports[name].value = self.block.dut[name].word
        self._simulator.ports = {ours: ports[own.removeprefix("!")] for ours, own in names.items()}
        stream_bench.reset(self._simulator, level=0 if names["rst"].startswith("!") else 1)

    def play(self, run: dict[str, Any], observer: Observer | None = None) -> Switching:
        return super().play({**run, "cycles": None}, observer)


class MappedArray(MappedBlock):
    """An array of any make, driven as its port map says. `limits` are the products it can take."""

    def _connect(self) -> None:
        dut, self._ports = self.block.dut, self.block.module.ports
        widths = port_bench.try_map(dut, self._ports)
        self.limits = envelope(self._ports, self._design, widths)
        self._most_rows = widths["max_length"] if self._ports.dataflow == "weight_stationary" else 0
        dut.connect(self._simulator, self.block.elaborated.bit_orders)

    def test_runs(self, checkpoint: Checkpoint | None = None) -> list[dict[str, Any]]:
        cases = module_cases(self._ports, self.limits, self._design, checkpoint, seed=0)
        vectors = vector_file(self.block.module.content, cases, seed=0)
        return [
            {**run, "cases": [vectors["cases"][n] for n in run["cases"]]}
            for run in vectors["runs"]
            if not run["reset_after"]
        ]

    def play(self, run: dict[str, Any], observer: Observer | None = None) -> Switching:
        return port_bench.play(self.block.dut, self._ports, run, self._board, observer)

    def multiply(self, product: Product, observer: Observer | None = None) -> Switching:
        """The product's codes, in as many parts as the array needs, with constants that suit it."""
        x, weight = (codes.astype(np.int64) for codes in (product.x, product.weight))
        numerics, rng, cases = self._design.numerics, np.random.default_rng(0), []
        row_parts = _slices(len(x), self._most_rows or len(x))
        for rows, inputs in every_pair(row_parts, _slices(x.shape[1], self.limits.max_inputs)):
            operands = x[rows, inputs], weight[:, inputs]
            case = product_case(product.name, *operands, self.limits, numerics, rng)
            cases.append(bench_case(as_given(case, self._ports), self._ports))
        plain = {"stall": 0.0, "seed": 0, "reset_after": 0, "overlap": self._ports.overlap}
        return self.play({**plain, "cases": cases}, observer)


def _slices(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]
