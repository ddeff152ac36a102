"""One column of the array: multipliers, an adder tree and accumulators."""

from typing import Any

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import total, totals, trimmed
from hwsim_rtl.blocks import BlockConfig
from hwsim_rtl.ram import Ram
from hwsim_rtl.verilog import place

# What is summed before the first register: so many products, or so many bare codes.
PRODUCTS_PER_SUM, CODES_PER_SUM = 4, 16
# The sums that meet in each further stage of a tree.
FAN_IN = 8
# The segments whose sums meet in the stage that scales them.
SEGMENTS_PER_SUM = 2


def tree_stages(rows: int) -> int:
    """The stages between a tree's first and its last, which adds up at most four sums."""
    stages = 0
    while rows > 4 * PRODUCTS_PER_SUM * FAN_IN**stages:
        stages += 1
    return stages


def added_stages(rows: int, blocks: BlockConfig | None) -> int:
    """Those of a tree, or with blocks those of a segment's tree and those that scale the sums."""
    if blocks is None:
        return tree_stages(rows)
    size, joining = blocks.segment(rows), 0
    while rows > size * SEGMENTS_PER_SUM * FAN_IN**joining:
        joining += 1
    return tree_stages(size) + 1 + joining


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

    With `blocks`, the sum over each segment of the inputs is scaled by its `block_scales`, which
    come with the weights, and shifted by its `exponents`, which come with the activations. With
    `two_passes`, the sum for the `upper` halves of the activations is shifted into place.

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
        blocks: BlockConfig | None = None,
        two_passes: bool = False,
    ) -> None:
        self._block_rows, self._activation_bits = block_rows, activation_bits
        self._blocks, self._two_passes = blocks, two_passes
        row = range(block_rows)
        self.sum_bits = min(tile_sum_bits(rows, activation_bits, weight_bits), accumulator_bits)
        correction_bits, optional = self.sum_bits, {}
        if two_passes:
            correction_bits += activation_bits
            optional["upper"] = In(1)
        if blocks:
            segments = rows // blocks.segment(rows)
            optional["block_scales"] = In(data.ArrayLayout(blocks.scale_bits, segments))
            if blocks.exponent_bits:
                optional["exponents"] = In(data.ArrayLayout(blocks.exponent_bits, segments))
        super().__init__(
            {
                "swap": In(1),
                "weights": In(data.ArrayLayout(signed(weight_bits), rows)),
                "multiply": In(1),
                "activations": In(data.ArrayLayout(signed(activation_bits), rows)),
                "reduce": In(added_stages(rows, blocks) + 1),
                "activation_zero": In(signed(activation_bits)),
                "fetch": In(1),
                "fetch_row": In(row),
                "accumulate": In(1),
                "correction": In(signed(correction_bits)),
                "resume": In(1),
                "chain": In(1),
                "park": In(1),
                "finish": In(1),
                "row": In(row),
                "drain": In(1),
                "drain_row": In(row),
                "result": Out(accumulator_bits),
                **optional,
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bits = len(self.result)
        partials = Ram(self._block_rows, bits, holds="a column's partial sums")
        results = Ram(self._block_rows, bits, holds="a column's finished sums")
        place(m, "partials", partials, platform)
        place(m, "results", results, platform)

        weights = list(_register(m, "held_weights", self.weights, self.swap))
        if self._blocks:
            dot = self._scaled_dot(m, self._blocks, weights)
        else:
            dot = self._dot(m, "", list(self.activations), weights)
        if self._two_passes:
            dot = Mux(self.upper, dot.shift_left(self._activation_bits), dot)

        new_sum = Signal(bits)
        previous = _register(m, "previous", new_sum, self.accumulate & ~self.park & ~self.finish)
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

    def _dot(self, m: Module, name: str, codes: list[Value], weights: list[Value]) -> Value:
        """The sum of the products of some weights, and activations less their zero point."""
        products = [x * w for x, w in zip(codes, weights, strict=True)]
        stages = tree_stages(len(weights))
        sums, weight_sums = totals(products, PRODUCTS_PER_SUM), totals(weights, CODES_PER_SUM)
        for stage, enable in enumerate([self.multiply, *self.reduce[:stages]]):
            if stage:
                sums, weight_sums = totals(sums, FAN_IN), totals(weight_sums, FAN_IN)
            sums = _registers(m, f"{name}sum_{stage}", sums, enable)
            weight_sums = _registers(m, f"{name}weight_sum_{stage}", weight_sums, enable)
        dot = total(sums) - self.activation_zero * total(weight_sums)
        bits = min(tile_sum_bits(len(weights), len(codes[0]), len(weights[0])), self.sum_bits)
        return _register(m, f"{name}dot", trimmed(dot, bits), self.reduce[stages])

    def _scaled_dot(self, m: Module, blocks: BlockConfig, weights: list[Value]) -> Value:
        """Each segment has a tree of its own, whose sum is scaled before it joins the others."""
        size, codes = blocks.segment(len(weights)), list(self.activations)
        scaling = tree_stages(size) + 1
        scales, sums = _register(m, "held_scales", self.block_scales, self.swap), []
        for n, scale in enumerate(scales):
            name, inputs = f"segment_{n}_", slice(n * size, (n + 1) * size)
            dot = self._dot(m, name, codes[inputs], weights[inputs])
            if blocks.exponent_bits:
                scale = (scale + self.exponents[n])[: blocks.factor_bits.bit_length()]
            for stage, enable in enumerate([self.multiply, *self.reduce[:scaling]]):
                scale = _register(m, f"{name}scale_{stage}", scale, enable)
            sums.append(trimmed(blocks.apply(dot, scale), len(dot) + blocks.factor_bits))
        for stage, enable in enumerate(self.reduce[scaling:]):
            sums = totals(sums, FAN_IN if stage else SEGMENTS_PER_SUM)
            wrapped = [trimmed(each, len(self.result)) for each in sums]
            sums = _registers(m, f"scaled_sum_{stage}", wrapped, enable)
        return total(sums)


def _register(m: Module, name: str, value: Any, enable: Value) -> Any:
    held = Signal.like(value, name=name, reset_less=True)
    m.d.sync += held.eq(Mux(enable, value, held))
    return held


def _registers(m: Module, name: str, values: list[Value], enable: Value) -> list[Value]:
    return [_register(m, f"{name}_{n}", value, enable) for n, value in enumerate(values)]
