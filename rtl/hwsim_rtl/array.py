"""The weight-stationary MAC array, with zero points, bias and requantizer."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import (
    SHIFT_BITS,
    CodeFormat,
    extend,
    low_ones,
    total,
    totals,
)
from hwsim_rtl.array_config import ArrayConfig
from hwsim_rtl.column import CODES_PER_SUM, FAN_IN, Column, added_stages
from hwsim_rtl.lanes import Lane, count_beats, per_lane, results_layout
from hwsim_rtl.pipeline import Pipeline, assign, count, fired, hold_job, stream_of
from hwsim_rtl.repeater import repeat
from hwsim_rtl.requantizer import Requantizer
from hwsim_rtl.verilog import place

OUTPUTS_BITS = 20
TILES_BITS = 16
GROUPS_BITS = 8


class MacArray(wiring.Component):
    """Computes `linear` of docs/numerics.md, one job after another.

    A job multiplies `rows` rows of activations by a matrix of `outputs` columns. The matrix comes
    in *strips* of `config.columns` outputs, and each strip in `tiles` tiles of `config.rows`
    inputs. While one tile serves every row, the next one loads.

    * `weights`: each tile, output by output, or input by input if `transposed`.
    * `activations`: for each tile of each strip, the matching slice of each row. Unused lanes hold
      the zero point, and then their weights do not matter.
    * `scales`: the constants of each beat of results, in the order of the results.
    * `results`: for each *chunk* of `config.lanes` outputs, a beat for each row.

    With lanes, a job is `groups` such products in a row, such as the heads of an attention, and a
    beat of weights that is `last` ends its tile early.

    With `config.passes`, a job may `split` its activations: each slice then comes as two beats,
    the lower halves and the upper ones. With `config.blocks`, a beat of weights that `has_scales`
    brings one for each of its segments. They last until they are replaced or the job ends.

    The multipliers are `activation_bits` by `weight_bits`. Unsigned codes become signed ones by
    flipping their top bit and that of their zero point, and zero points enter as corrections.
    """

    def __init__(self, config: ArrayConfig) -> None:
        self.config = c = config
        zeros = {"activation_zero": c.activation_bits, "weight_zero": c.weight_bits}
        job = {
            "rows": range(c.block_rows + 1),
            "outputs": OUTPUTS_BITS,
            "tiles": TILES_BITS,
            **({"groups": GROUPS_BITS} if c.lanes else {}),
            "transposed": 1,
            **({"split": 1} if c.passes else {}),
            "activation_signed": 1,
            "weight_signed": 1,
            **(zeros if c.zero_points else {}),
            "accumulator_bits": range(c.accumulator_bits + 1),
            "out": CodeFormat,
        }
        weights = {"codes": c.weight_lanes * c.weight_bits, **({"last": 1} if c.lanes else {})}
        activations = {"codes": c.rows * c.activation_bits}
        if c.blocks:
            weights |= c.blocks.fields(c.rows, c.weight_lanes)
        if c.exponent_bits:
            activations["exponents"] = c.segments * c.exponent_bits
        row_scale = {"row_multiplier": c.row_multiplier_bits, "row_shift": SHIFT_BITS}
        super().__init__(
            {
                "job": In(stream_of(**job)),
                "weights": In(stream_of(**weights)),
                "activations": In(stream_of(**activations)),
                "scales": In(stream_of(**per_lane(c.lanes, **c.requantizer.fields), **row_scale)),
                "results": Out(stream.Signature(results_layout(c.lanes))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        widths = c.activation_bits, c.weight_bits, c.accumulator_bits
        options = c.blocks, c.passes is not None
        self._platform = platform
        self._columns = [
            place(m, f"column_{n}", Column(c.rows, c.block_rows, *widths, *options), platform)
            for n in range(c.columns)
        ]
        job, _ = hold_job(m, self.job, fired(self.results) & self.results.payload.last)
        swap = Signal()
        loaded, first, final = self._load(m, job, swap)

        active = Signal()
        row = Signal(range(c.block_rows))
        tile_first = Signal(reset_less=True)
        tile_final = Signal(reset_less=True)
        tags: dict[str, Value] = {"row": row, "first": tile_first, "final": tile_final}
        row_done = fired(self.activations)
        if c.passes:
            upper = Signal()
            lower = job.split & ~upper
            with m.If(row_done):
                m.d.sync += upper.eq(lower)
            tags.update(
                lower=lower, upper=upper, first=tile_first & ~upper, final=tile_final & ~lower
            )
            row_done &= ~lower
        tags["last_row"] = last_row = count(m, row, job.rows, row_done)
        freeing, undrained = self._drain(m, job, self._accumulate(m, job, tags), row)

        # The tile in the multipliers makes way in the cycle of its last row. A final tile writes
        # over the results of the strip before, so it follows their drain.
        results_free = Signal(init=1)
        tile_done = row_done & last_row
        m.d.comb += [
            self.activations.ready.eq(active & ~(tile_final & undrained)),
            swap.eq(loaded & (~active | tile_done) & (~final | results_free)),
        ]
        with m.If(swap):
            m.d.sync += [active.eq(1), tile_first.eq(first), tile_final.eq(final)]
        with m.Elif(tile_done):
            m.d.sync += active.eq(0)
        with m.If(swap & final):
            m.d.sync += results_free.eq(0)
        with m.Elif(freeing):
            m.d.sync += results_free.eq(1)
        return m

    def _fan_out(
        self, m: Module, name: str, value: Value, loads: int, enable: Any = 1
    ) -> list[Value]:
        """`value` for each of `loads`. In a wide array it comes a cycle later, from repeaters."""
        if self.config.repeated:
            return repeat(m, name, value, loads, enable, self._platform)
        return [value] * loads

    def _broadcast(self, m: Module, enable: Any = 1, **ports: Value) -> None:
        for name, value in ports.items():
            copies = self._fan_out(m, name, value, len(self._columns), enable)
            for column, copy in zip(self._columns, copies, strict=True):
                m.d.comb += getattr(column, name).eq(copy)

    def _load(self, m: Module, job: Any, swap: Value) -> tuple[Value, Value, Value]:
        """Gather the next tile. Returns whether it is whole, and a strip's first or final one."""
        c, take = self.config, fired(self.weights)
        beat = Signal(range(c.tile_beats))
        last_beat = count(m, beat, c.tile_beats, take)
        if c.lanes:
            last_beat |= self.weights.payload.last
            with m.If(take & last_beat):
                m.d.sync += beat.eq(0)
        self._fill(m, job, beat, swap)
        if c.blocks:
            self._fill_scales(m, beat)

        tile = Signal(TILES_BITS)
        last_tile = count(m, tile, job.tiles, take & last_beat)
        strip_loaded = take & last_beat & last_tile
        outputs_left = Signal(OUTPUTS_BITS, reset_less=True)
        last_strip = outputs_left <= c.columns
        last_group = self._count_groups(m, "load_group", job, strip_loaded & last_strip)
        loading = Signal()
        with m.If(fired(self.job)):
            m.d.sync += [outputs_left.eq(self.job.payload.outputs), loading.eq(1)]
        with m.Elif(strip_loaded):
            m.d.sync += outputs_left.eq(Mux(last_strip, job.outputs, outputs_left - c.columns))
            m.d.sync += loading.eq(~(last_strip & last_group))

        loaded = Signal()
        first = Signal(reset_less=True)
        final = Signal(reset_less=True)
        m.d.comb += self.weights.ready.eq(loading & (~loaded | swap))
        with m.If(take & last_beat):
            m.d.sync += [loaded.eq(1), first.eq(tile == 0), final.eq(last_tile)]
        with m.Elif(swap):
            m.d.sync += loaded.eq(0)
        return loaded, first, final

    def _fill(self, m: Module, job: Any, beat: Value, swap: Value) -> None:
        """The registers of the next tile. The data follows the control by one cycle."""
        c, take = self.config, fired(self.weights)
        swapping = Signal()
        m.d.sync += swapping.eq(swap)
        self._broadcast(m, swap=swapping)
        # A tile that ends early leaves older weights in place. So that there are some, the first
        # beat after a reset fills the whole tile.
        empty = Signal(init=1)
        if c.lanes:
            m.d.sync += empty.eq(empty & ~take)

        incoming = _as_signed(self.weights.payload.codes, c.weight_bits, job.weight_signed)
        waiting = []
        with Pipeline(m, take) as p:
            p.step(weights=incoming, beat=beat, empty=empty)
            copies = self._fan_out(m, "weights", p.weights, c.tile_beats, p.valid)
            if c.repeated:
                p.step()
            for n, weights in enumerate(copies):
                part = Signal(len(incoming), name=f"next_tile_{n}", reset_less=True)
                chosen = (p.beat == n) | p.empty if c.lanes else p.beat == n
                m.d.sync += part.eq(Mux(p.valid & chosen, weights, part))
                waiting += _lanes(part, c.weight_bits)
        orders = self._fan_out(m, "transposed", job.transposed, c.columns)
        for n, (column, transposed) in enumerate(zip(self._columns, orders, strict=True)):
            by_output, by_input = waiting[n * c.rows : (n + 1) * c.rows], waiting[n :: c.columns]
            m.d.comb += column.weights.eq(Mux(transposed, Cat(by_input), Cat(by_output)))

    def _fill_scales(self, m: Module, beat: Value) -> None:
        """The next tile's block scales, in step with its weights. A job begins with none."""
        c, given = self.config, self.weights.payload
        starting = Signal()
        m.d.sync += starting.eq(fired(self.job))
        waiting = []
        with Pipeline(m, fired(self.weights) & given.has_scales) as p:
            p.step(block_scales=given.block_scales, scales_beat=beat)
            copies = self._fan_out(m, "block_scales", p.block_scales, c.tile_beats, p.valid)
            if c.repeated:
                p.step()
            for n, scales in enumerate(copies):
                part = Signal(len(scales), name=f"next_scales_{n}", reset_less=True)
                kept = Mux(starting, 0, part)
                m.d.sync += part.eq(Mux(p.valid & (p.scales_beat == n), scales, kept))
                waiting.append(part)
        by_column = _lanes(Cat(waiting), c.scale_bits(c.rows))
        for column, scales in zip(self._columns, by_column, strict=True):
            m.d.comb += column.block_scales.eq(scales)

    def _accumulate(self, m: Module, job: Any, tags: dict[str, Value]) -> Value:
        """Run the columns' stages. Returns whether a strip's last sum is being written."""
        c, column = self.config, self._columns[0]

        def zero(side: str, bits: int) -> Value:
            if not c.zero_points:
                return _as_signed(Const(0, bits), bits, job[f"{side}_signed"]).as_signed()
            held = Signal(signed(bits), name=f"{side}_zero", reset_less=True)
            m.d.sync += held.eq(_as_signed(job[f"{side}_zero"], bits, job[f"{side}_signed"]))
            return held

        x_zero, w_zero = zero("activation", c.activation_bits), zero("weight", c.weight_bits)
        codes = _as_signed(self.activations.payload.codes, c.activation_bits, job.activation_signed)
        # A one-row job, or an upper half, adds to the sum of the cycle before, which no memory
        # could return in time.
        one_row = job.rows == 1
        if c.exponent_bits:
            tags = {**tags, "exponents": self.activations.payload.exponents}
        with Pipeline(m, fired(self.activations), **tags) as p:

            def chained() -> Value:
                return one_row | p.upper if c.passes else one_row

            p.step(activations=codes)
            self._broadcast(m, multiply=p.valid)
            self._broadcast(m, p.valid, activations=p.activations)
            if c.exponent_bits:
                self._broadcast(m, p.valid, exponents=p.exponents)
            lanes = [lane.as_signed() for lane in _lanes(p.activations, c.activation_bits)]
            sums = totals(lanes, CODES_PER_SUM)
            sums = p.step_all("activation_sum", [sums[0] - x_zero * c.rows, *sums[1:]])
            reducing = [p.valid]
            for _ in range(added_stages(c.rows, c.blocks)):
                sums = p.step_all("activation_sum", totals(sums, FAN_IN))
                reducing.append(p.valid)
            self._broadcast(m, reduce=Cat(reducing), activation_zero=x_zero)
            self._broadcast(m, fetch=p.valid & ~p.first & ~chained(), fetch_row=p.row)

            correction = Signal(signed(column.sum_bits), name="correction")
            m.d.comb += correction.eq(total(sums) * w_zero)
            p.step(correction=correction)
            term, park = p.correction, p.valid & ~p.final & ~one_row
            if c.passes:
                term, park = Mux(p.upper, term.shift_left(c.activation_bits), term), park & ~p.lower
                self._broadcast(m, upper=p.upper)
            self._broadcast(m, accumulate=p.valid, correction=term, row=p.row)
            self._broadcast(m, resume=~p.first & ~chained(), chain=~p.first)
            self._broadcast(m, park=park, finish=p.valid & p.final)
            if c.repeated:
                p.step()
            return p.valid & p.final & p.last_row

    def _drain(self, m: Module, job: Any, strip_done: Value, next_row: Value) -> tuple[Value, Any]:
        """Read a finished strip, chunk by chunk.

        Returns whether the next final tile may now start, and whether `next_row` must still wait.
        """
        c, lanes = self.config, self.config.lanes or 1
        draining = Signal()
        advance = Signal(name="drain_advance")
        take = draining & advance
        row = Signal(range(c.block_rows), name="drain_row")
        last_row = count(m, row, job.rows, take)
        ends_group, used = count_beats(m, "group_chunk", job.outputs, c.lanes, take & last_row)
        last_group = self._count_groups(m, "drain_group", job, take & last_row & ends_group)
        chunk = Signal(range(c.strip_chunks))
        ends_strip = ends_group | (chunk == c.strip_chunks - 1)
        with m.If(take & last_row):
            m.d.sync += chunk.eq(Mux(ends_strip, 0, chunk + 1))
        drained = take & last_row & ends_strip
        m.d.sync += draining.eq(strip_done | (draining & ~drained))
        for n, column in enumerate(self._columns):
            assign(m, column, drain=take & (chunk == n // lanes), drain_row=row)

        with Pipeline(m, draining, advance, used=Cat(used)) as p:
            p.step(chunk=chunk, last=last_row & ends_group & last_group)
            results = [Array(each.result for each in self._columns[n::lanes]) for n in range(lanes)]
            sums = p.step_all("sum", [Value.cast(choices[p.chunk]) for choices in results])
            # The scales are wide, so they join as late as they can.
            ready = self._requantize(m, job, sums, p.used, p.last)
            m.d.comb += self.scales.ready.eq(p.valid & ready)
            m.d.comb += advance.eq(~p.valid | fired(self.scales))
        if c.lanes is None:
            return drained, 0
        # The next strip's rows follow those of the last chunk, one by one.
        return take & ends_strip & (row == 0), draining & (next_row >= row)

    def _requantize(
        self, m: Module, job: Any, sums: list[Value], used: Value, last: Value
    ) -> Value:
        """Send `sums` on with the scales that transfer. Returns whether there is room for them."""
        c = self.config
        m.submodules.requantizer = requantizer = Requantizer(
            c.requantizer, signed(c.accumulator_bits), c.row_multiplier_bits, c.lanes
        )
        wiring.connect(m, requantizer.o, wiring.flipped(self.results))
        mask, i = low_ones(job.accumulator_bits, c.accumulator_bits), requantizer.i.payload
        tags = {"used": used, "last": last, "scales": self.scales.payload}
        with Pipeline(m, fired(self.scales), requantizer.i.ready, **tags) as p:
            for n, value in enumerate(p.step_all("wrapped", [extend(x, mask, 1) for x in sums])):
                assign(m, Lane(i, n), value=value, used=p.used[n])
            m.d.comb += [i[name].eq(p.scales[name]) for name in p.scales.shape().members]
            m.d.comb += [i.last.eq(p.last), requantizer.i.valid.eq(p.valid)]
        m.d.comb += requantizer.out.eq(job.out)
        return requantizer.i.ready

    def _count_groups(self, m: Module, name: str, job: Any, when: Value) -> Value:
        """Returns whether the group is the job's last."""
        if self.config.lanes is None:
            return Const(1)
        return count(m, Signal(GROUPS_BITS, name=name), job.groups, when)


def _lanes(codes: Value, bits: int) -> list[Value]:
    return [codes[at : at + bits] for at in range(0, len(codes), bits)]


def _as_signed(codes: Value, bits: int, is_signed: Value) -> Value:
    """Take `2^(bits - 1)` from each lane if the codes are unsigned."""
    top_bits = sum(1 << at for at in range(bits - 1, len(codes), bits))
    return codes ^ Mux(is_signed, 0, Const(top_bits, len(codes)))
