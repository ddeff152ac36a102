"""One column of the array: multipliers, an adder tree and accumulators."""

from typing import Any

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import total, trimmed
from hwsim_rtl.ram import Ram
from hwsim_rtl.verilog import place

# Products that are summed before the first register.
GROUP = 4


def tile_sum_bits(rows: int, activation_bits: int, weight_bits: int) -> int:
    """The width of a sum of `rows` products of a weight and an activation less its zero point."""
    return (rows * ((1 << activation_bits) - 1) << weight_bits - 1).bit_length() + 1


class Column(wiring.Component):
    """Accumulates `sum(x * w) - activation_zero * sum(w) - correction` for each row of a block.

    Operands are signed. The array drives the three stages in successive cycles:

    1. `multiply`: `activations` meet the weights that the last `swap` took in.
    2. `reduce`: the products are summed, and with `fetch` the row's partial sum is read.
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
                "reduce": In(1),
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

        weights = list(register("held_weights", self.weights, self.swap))
        products = [x * w for x, w in zip(self.activations, weights, strict=True)]
        groups = [
            register(f"group_{at // GROUP}", total(products[at : at + GROUP]), self.multiply)
            for at in range(0, len(products), GROUP)
        ]
        weight_sum = register("weight_sum", total(weights), self.multiply)
        tile_sum = total(groups) - self.activation_zero * weight_sum
        dot = register("dot", trimmed(tile_sum, len(self.correction)), self.reduce)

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
