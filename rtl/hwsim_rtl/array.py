"""The weight-stationary MAC array, with zero points, bias and requantizer."""

from dataclasses import dataclass
from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import (
    SHIFT_BITS,
    CodeFormat,
    ceil_div,
    check_range,
    extend,
    low_ones,
    total,
    trimmed,
)
from hwsim_rtl.column import Column
from hwsim_rtl.pipeline import Pipeline, count, fired
from hwsim_rtl.requantizer import RESULT, Requantizer, RequantizerConfig
from hwsim_rtl.verilog import place

OUTPUTS_BITS = 20
TILES_BITS = 16


@dataclass(frozen=True, kw_only=True)
class ArrayConfig:
    """`rows` is the length of a tile's dot products, and `columns` their number.

    `block_rows` is the most activation rows in a job. `weight_lanes` weights enter in a cycle, and
    must divide the size of a tile.
    """

    rows: int = 16
    columns: int = 16
    block_rows: int = 32
    weight_lanes: int = 16
    activation_bits: int = 8
    weight_bits: int = 8
    accumulator_bits: int = 29
    row_multiplier_bits: int = 12
    zero_points: bool = True
    requantizer: RequantizerConfig = RequantizerConfig()

    def __post_init__(self) -> None:
        for name, lowest, highest in (
            ("rows", 1, 256),
            ("columns", 1, 256),
            ("block_rows", 2, 1024),
            ("weight_lanes", 1, self.rows * self.columns),
            ("activation_bits", 2, 16),
            ("weight_bits", 2, 16),
            ("accumulator_bits", 4, 48),
            ("row_multiplier_bits", 1, 16),
        ):
            check_range(name, getattr(self, name), lowest, highest)
        if self.rows * self.columns % self.weight_lanes:
            raise ValueError(f"{self.weight_lanes} weight lanes do not divide a tile")

    @property
    def tile_beats(self) -> int:
        """The transfers that bring in one tile of weights."""
        return self.rows * self.columns // self.weight_lanes

    def cycles(self, rows: Any, outputs: Any, tiles: Any, first_load: Any, strip_load: Any) -> Any:
        """The cycles from a job's transfer to that of its last result, if no stream stalls.

        The first tile's weights take `first_load` cycles to arrive, and a whole strip's
        `strip_load`. The arguments may be NumPy arrays.
        """
        strips = ceil_div(outputs, self.columns)
        last_columns = outputs - (strips - 1) * self.columns
        first_strip = first_load + _larger(strip_load - first_load, (tiles - 1) * rows)
        drain = rows + MacArray.mac_latency + rows * self.columns
        period = _larger(_larger(strip_load, tiles * rows), drain)
        last_drain = rows + MacArray.mac_latency + rows * last_columns
        return first_strip + (strips - 1) * period + last_drain + MacArray.drain_latency


def _larger(a: Any, b: Any) -> Any:
    return a + (b - a) * (b > a)


class MacArray(wiring.Component):
    """Computes `linear` of docs/numerics.md, one job after another.

    A job multiplies `rows` rows of activations by a matrix of `outputs` columns. The matrix comes
    in *strips* of `config.columns` outputs, and each strip in `tiles` tiles of `config.rows`
    inputs. While one tile serves every row, the next one loads.

    * `weights`: each tile, output by output, or input by input if `transposed`.
    * `activations`: for each tile of each strip, the matching slice of each row. Unused lanes hold
      the zero point, and then their weights do not matter.
    * `scales`: the constants of each result, in the order of the results.
    * `results`: output by output, and within an output row by row. One a cycle at most.

    The multipliers are `activation_bits` by `weight_bits`. Unsigned codes become signed ones by
    flipping their top bit and that of their zero point, and zero points enter as corrections.
    """

    # From a tile's last activations to the first read of its results, and from there to the port.
    mac_latency = 4
    drain_latency = 3 + Requantizer.latency

    def __init__(self, config: ArrayConfig) -> None:
        self.config = c = config
        zeros = {"activation_zero": c.activation_bits, "weight_zero": c.weight_bits}
        job = {
            "rows": range(c.block_rows + 1),
            "outputs": OUTPUTS_BITS,
            "tiles": TILES_BITS,
            "transposed": 1,
            "activation_signed": 1,
            "weight_signed": 1,
            **(zeros if c.zero_points else {}),
            "accumulator_bits": range(c.accumulator_bits + 1),
            "out": CodeFormat,
        }
        row_scale = {"row_multiplier": c.row_multiplier_bits, "row_shift": SHIFT_BITS}

        def port(**fields: Any) -> stream.Signature:
            return stream.Signature(data.StructLayout(fields))

        super().__init__(
            {
                "job": In(port(**job)),
                "weights": In(port(codes=c.weight_lanes * c.weight_bits)),
                "activations": In(port(codes=c.rows * c.activation_bits)),
                "scales": In(port(**c.requantizer.fields, **row_scale)),
                "results": Out(stream.Signature(RESULT)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        widths = c.activation_bits, c.weight_bits, c.accumulator_bits
        columns = [
            place(m, f"column_{n}", Column(c.rows, c.block_rows, *widths), platform)
            for n in range(c.columns)
        ]
        job = Signal(self.job.payload.shape(), name="current", reset_less=True)
        idle = Signal(init=1)
        m.d.comb += self.job.ready.eq(idle)
        with m.If(fired(self.job)):
            m.d.sync += [job.eq(self.job.payload), idle.eq(0)]
        with m.If(fired(self.results) & self.results.payload.last):
            m.d.sync += idle.eq(1)

        swap = Signal()
        results_free = Signal(init=1)
        loaded, first, final = self._load(m, job, swap, columns)

        # The tile in the multipliers makes way in the cycle of its last row.
        active = Signal()
        row = Signal(range(c.block_rows))
        tile_first = Signal(reset_less=True)
        tile_final = Signal(reset_less=True)
        last_row = count(m, row, job.rows, fired(self.activations))
        tile_done = fired(self.activations) & last_row
        m.d.comb += [
            self.activations.ready.eq(active),
            swap.eq(loaded & (~active | tile_done) & (~final | results_free)),
        ]
        with m.If(swap):
            m.d.sync += [active.eq(1), tile_first.eq(first), tile_final.eq(final)]
        with m.Elif(tile_done):
            m.d.sync += active.eq(0)

        tags = {"row": row, "last_row": last_row, "first": tile_first, "final": tile_final}
        strip_done = self._accumulate(m, job, tags, columns)
        drained = self._drain(m, job, strip_done, columns)
        with m.If(swap & final):
            m.d.sync += results_free.eq(0)
        with m.Elif(drained):
            m.d.sync += results_free.eq(1)
        return m

    def _load(self, m: Module, job: Any, swap: Value, columns: list[Column]) -> tuple[Value, ...]:
        """Gather the next tile. Returns whether it is whole, and a strip's first or final one."""
        c = self.config
        loaded = Signal()
        first = Signal(reset_less=True)
        final = Signal(reset_less=True)
        beat = Signal(range(c.tile_beats))
        tile = Signal(TILES_BITS)
        outputs_left = Signal(signed(OUTPUTS_BITS + 1))
        take = fired(self.weights)
        last_beat = count(m, beat, c.tile_beats, take)
        last_tile = count(m, tile, job.tiles, take & last_beat)
        m.d.comb += self.weights.ready.eq((outputs_left > 0) & (~loaded | swap))
        with m.If(fired(self.job)):
            m.d.sync += outputs_left.eq(self.job.payload.outputs)
        with m.If(take & last_beat):
            m.d.sync += [loaded.eq(1), first.eq(tile == 0), final.eq(last_tile)]
            with m.If(last_tile):
                m.d.sync += outputs_left.eq(outputs_left - c.columns)
        with m.Elif(swap):
            m.d.sync += loaded.eq(0)

        # The data follows the control by one cycle, behind a register.
        incoming = _as_signed(self.weights.payload.codes, c.weight_bits, job.weight_signed)
        waiting = []
        swapping = Signal()
        m.d.sync += swapping.eq(swap)
        with Pipeline(m, take) as p:
            p.step(weights=incoming, beat=beat)
            for n in range(c.tile_beats):
                part = Signal(len(incoming), name=f"next_tile_{n}", reset_less=True)
                m.d.sync += part.eq(Mux(p.valid & (p.beat == n), p.weights, part))
                waiting += _lanes(part, c.weight_bits)
        for n, column in enumerate(columns):
            by_output, by_input = waiting[n * c.rows : (n + 1) * c.rows], waiting[n :: c.columns]
            m.d.comb += [
                column.swap.eq(swapping),
                column.weights.eq(Mux(job.transposed, Cat(by_input), Cat(by_output))),
            ]
        return loaded, first, final

    def _accumulate(
        self, m: Module, job: Any, tags: dict[str, Value], columns: list[Column]
    ) -> Value:
        """Run the columns' three stages. Returns whether a strip's last sum is being written."""
        c = self.config

        def zero(side: str, bits: int) -> Value:
            code = job[f"{side}_zero"] if c.zero_points else Const(0, bits)
            return _as_signed(code, bits, job[f"{side}_signed"]).as_signed()

        def broadcast(**controls: Value) -> None:
            m.d.comb += [getattr(to, name).eq(v) for name, v in controls.items() for to in columns]

        x_zero, w_zero = zero("activation", c.activation_bits), zero("weight", c.weight_bits)
        codes = _as_signed(self.activations.payload.codes, c.activation_bits, job.activation_signed)
        # A one-row job adds to the sum of the cycle before, which no memory could return in time.
        one_row = job.rows == 1
        with Pipeline(m, fired(self.activations), **tags) as p:
            p.step(activations=codes)
            broadcast(multiply=p.valid, activations=p.activations)
            lanes = [lane.as_signed() for lane in _lanes(p.activations, c.activation_bits)]
            p.step(activation_sum=total(lanes) - x_zero * c.rows)
            broadcast(reduce=p.valid, activation_zero=x_zero)
            broadcast(fetch=p.valid & ~p.first & ~one_row, fetch_row=p.row)
            p.step(correction=trimmed(p.activation_sum * w_zero, len(columns[0].correction)))
            broadcast(accumulate=p.valid, correction=p.correction, row=p.row)
            broadcast(resume=~p.first & ~one_row, chain=~p.first)
            broadcast(park=p.valid & ~p.final & ~one_row, finish=p.valid & p.final)
            return p.valid & p.final & p.last_row

    def _drain(self, m: Module, job: Any, strip_done: Value, columns: list[Column]) -> Value:
        """Requantize a finished strip. Returns whether its last sum is being read."""
        c = self.config
        m.submodules.requantizer = requantizer = Requantizer(
            c.requantizer, signed(c.accumulator_bits), c.row_multiplier_bits
        )
        wiring.connect(m, requantizer.o, wiring.flipped(self.results))

        draining = Signal()
        advance = Signal(name="drain_advance")
        take = draining & advance
        row = Signal(range(c.block_rows), name="drain_row")
        output = Signal(OUTPUTS_BITS)
        column = Signal(range(c.columns))
        last_row = count(m, row, job.rows, take)
        last_output = count(m, output, job.outputs, take & last_row)
        last_column = last_output | (column == c.columns - 1)
        with m.If(take & last_row):
            m.d.sync += column.eq(Mux(last_column, 0, column + 1))
        drained = take & last_row & last_column
        m.d.sync += draining.eq(strip_done | (draining & ~drained))
        for n, each in enumerate(columns):
            m.d.comb += [each.drain.eq(take & (column == n)), each.drain_row.eq(row)]

        with Pipeline(m, draining, advance) as p:
            p.step(column=column, last=last_row & last_output)
            p.step(sum=Value.cast(Array(each.result for each in columns)[p.column]))
            # The scales are wide, so they join as late as they can.
            m.d.comb += self.scales.ready.eq(p.valid & requantizer.i.ready)
            m.d.comb += advance.eq(~p.valid | fired(self.scales))
            wrapped = extend(p.sum, low_ones(job.accumulator_bits, len(p.sum)), 1)
            tags = {"sum": wrapped, "last": p.last, "scales": self.scales.payload}
        with Pipeline(m, fired(self.scales), requantizer.i.ready) as p:
            p.step(**tags)
            i = requantizer.i.payload
            m.d.comb += [i[name].eq(p.scales[name]) for name in p.scales.shape().members]
            m.d.comb += [i.value.eq(p.sum), i.last.eq(p.last), requantizer.i.valid.eq(p.valid)]
        m.d.comb += requantizer.out.eq(job.out)
        return drained


def _lanes(codes: Value, bits: int) -> list[Value]:
    return [codes[at : at + bits] for at in range(0, len(codes), bits)]


def _as_signed(codes: Value, bits: int, is_signed: Value) -> Value:
    """Take `2^(bits - 1)` from each lane if the codes are unsigned."""
    top_bits = sum(1 << at for at in range(bits - 1, len(codes), bits))
    return codes ^ Mux(is_signed, 0, Const(top_bits, len(codes)))
