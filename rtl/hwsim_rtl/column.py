"""One column of the array: multipliers, an adder tree and accumulators."""

from typing import Any

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import total, totals, trimmed
from hwsim_rtl.ram import Ram
from hwsim_rtl.verilog import place

# What is summed before the first register: so many products, or so many bare codes.
PRODUCTS_PER_SUM, CODES_PER_SUM = 4, 16
# The sums that meet in each further stage of a tree.
FAN_IN = 8


def tree_stages(rows: int) -> int:
    """The stages between a tree's first and its last, which adds up at most four sums."""
    stages = 0
    while rows > 4 * PRODUCTS_PER_SUM * FAN_IN**stages:
        stages += 1
    return stages


def tile_sum_bits(rows: int, activation_bits: int, weight_bits: int) -> int:
    """The width of a sum of `rows` products of a weight and an activation less its zero point."""
    return (rows * ((1 << activation_bits) - 1) << weight_bits - 1).bit_length() + 1


class Column(wiring.Component):
    """Accumulates `sum(x * w) - activation_zero * sum(w) - correction` for each row of a block.

    Operands are signed. The array drives these steps in successive cycles:

    1. `multiply`: `activations` meet the weights that the last `swap` took in.
    2. `reduce`: the products are summed. It has a bit for each stage of the tree, and during the
       last one `fetch` reads the row's partial sum.
    3. `accumulate`: the new sum starts from zero, from the row's partial sum (`resume`) or from
       the previous sum (`chain`). `park` saves it as a partial sum, and `finish` as a result;
       with neither it becomes the previous sum.

    Results have a memory of their own, so that they drain while the next strip accumulates.
    """

    module_name = "column"

    def __init__(
        self,
        rows: int,
        block_rows: int,
        activation_bits: int,
        weight_bits: int,
        accumulator_bits: int,
    ) -> None:
        self._block_rows = block_rows
        row = range(block_rows)
        sum_bits = min(tile_sum_bits(rows, activation_bits, weight_bits), accumulator_bits)
        super().__init__(
            {
                "swap": In(1),
                "weights": In(data.ArrayLayout(signed(weight_bits), rows)),
                "multiply": In(1),
                "activations": In(data.ArrayLayout(signed(activation_bits), rows)),
                "reduce": In(tree_stages(rows) + 1),
                "activation_zero": In(signed(activation_bits)),
                "fetch": In(1),
                "fetch_row": In(row),
                "accumulate": In(1),
                "correction": In(signed(sum_bits)),
                "resume": In(1),
                "chain": In(1),
                "park": In(1),
                "finish": In(1),
                "row": In(row),
                "drain": In(1),
                "drain_row": In(row),
                "result": Out(accumulator_bits),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bits = len(self.result)
        partials = place(m, "partials", Ram(self._block_rows, bits), platform)
        results = place(m, "results", Ram(self._block_rows, bits), platform)

        def register(name: str, value: Any, enable: Value) -> Any:
            held = Signal.like(value, name=name, reset_less=True)
            m.d.sync += held.eq(Mux(enable, value, held))
            return held

        def registers(name: str, values: list[Value], enable: Value) -> list[Value]:
            return [register(f"{name}_{n}", value, enable) for n, value in enumerate(values)]

        weights = list(register("held_weights", self.weights, self.swap))
        products = [x * w for x, w in zip(self.activations, weights, strict=True)]
        sums = registers("sum_0", totals(products, PRODUCTS_PER_SUM), self.multiply)
        weight_sums = registers("weight_sum_0", totals(weights, CODES_PER_SUM), self.multiply)
        for stage, enable in enumerate(self.reduce[:-1], start=1):
            sums = registers(f"sum_{stage}", totals(sums, FAN_IN), enable)
            weight_sums = registers(f"weight_sum_{stage}", totals(weight_sums, FAN_IN), enable)
        tile_sum = total(sums) - self.activation_zero * total(weight_sums)
        dot = register("dot", trimmed(tile_sum, len(self.correction)), self.reduce[-1])

        new_sum = Signal(bits)
        previous = register("previous", new_sum, self.accumulate & ~self.park & ~self.finish)
        start = Mux(self.resume, partials.read_data, Mux(self.chain, previous, 0))
        m.d.comb += [
            new_sum.eq(start + dot - self.correction),
            partials.read_enable.eq(self.fetch),
            partials.read_address.eq(self.fetch_row),
            results.read_enable.eq(self.drain),
            results.read_address.eq(self.drain_row),
            self.result.eq(results.read_data),
        ]
        for ram, enable in ((partials, self.park), (results, self.finish)):
            m.d.comb += [
                ram.write_enable.eq(enable),
                ram.write_address.eq(self.row),
                ram.write_data.eq(new_sum),
            ]
        return m
