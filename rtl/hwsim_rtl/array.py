"""The weight-stationary MAC array, with zero points, bias and requantizer."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import (
    SHIFT_BITS,
    CodeFormat,
    ceil_div,
    check_range,
    extend,
    low_ones,
    total,
    totals,
)
from hwsim_rtl.column import CODES_PER_SUM, FAN_IN, Column, tree_stages
from hwsim_rtl.lanes import (
    Lane,
    check_lanes,
    count_beats,
    larger,
    per_lane,
    results_layout,
)
from hwsim_rtl.pipeline import Pipeline, assign, count, fired, hold_job, stream_of
from hwsim_rtl.repeater import FAN_OUT, repeat
from hwsim_rtl.requantizer import Requantizer, RequantizerConfig
from hwsim_rtl.verilog import place

OUTPUTS_BITS = 20
TILES_BITS = 16
GROUPS_BITS = 8


class Feed(NamedTuple):
    """The cycles between the final tiles of strips, if no strip had to wait for a drain.

    `first` counts from the cycle after the job, and the others from the strip before: to a whole
    strip, and to the last one of a group.
    """

    first: Any
    strip: Any
    last_strip: Any


@dataclass(frozen=True, kw_only=True)
class ArrayConfig:
    """`rows` is the length of a tile's dot products, and `columns` their number.

    `block_rows` is the most activation rows in a job. `weight_lanes` weights enter in a cycle, and
    must divide the size of a tile. `lanes` results leave in a cycle, and must divide `columns`.
    """

    rows: int = 16
    columns: int = 16
    block_rows: int = 32
    weight_lanes: int = 16
    lanes: int | None = None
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
        check_lanes(self.lanes)
        if self.columns % (self.lanes or 1):
            raise ValueError(f"{self.lanes} lanes do not divide {self.columns} columns")

    @property
    def tile_beats(self) -> int:
        """The transfers that bring in one tile of weights."""
        return self.rows * self.columns // self.weight_lanes

    @property
    def strip_chunks(self) -> int:
        """The beats of results in one row of a whole strip."""
        return self.columns // (self.lanes or 1)

    @property
    def repeated(self) -> bool:
        """Whether the columns are so many that a stage of repeaters drives them."""
        return self.columns > FAN_OUT

    @property
    def pipeline_stages(self) -> int:
        """The stages that a large array adds to keep its clock: in its trees, and of repeaters."""
        return tree_stages(self.rows) + (1 if self.repeated else 0)

    @property
    def mac_latency(self) -> int:
        """The cycles from a tile's last activations to the first read of its results."""
        return 4 + self.pipeline_stages

    @property
    def drain_latency(self) -> int:
        """The cycles from the read of a result to its transfer."""
        return 3 + Requantizer.latency

    def drain_wait(self, rows: Any) -> Any:
        """The least cycles between the drains of two strips.

        With lanes, a final tile's rows follow those of the last chunk. Without, they wait for all.
        """
        return self.mac_latency + (1 if self.lanes else rows)

    def feed(
        self,
        rows: Any,
        outputs: Any,
        tiles: Any,
        load: Any,
        last_tile_load: Any = None,
        last_strip_load: Any = None,
    ) -> Feed:
        """The feed if a tile takes `load` cycles to arrive, once the array is ready for it.

        The final tile of each strip, or all tiles of a group's last strip, may take fewer.
        """
        final = load if last_tile_load is None else last_tile_load
        short = load if last_strip_load is None else last_strip_load

        def strip(each: Any, final: Any) -> tuple[Any, Any]:
            """Its cycles behind another strip, and at the start of a job."""
            cycles = (tiles - 1) * larger(each, rows) + larger(final, rows)
            leading = _pick(tiles > 1, each, final)
            return cycles, cycles - larger(leading, rows) + leading

        whole, first_whole = strip(load, final)
        last, first_last = strip(short, _pick(short < final, short, final))
        return Feed(_pick(outputs > self.columns, first_whole, first_last), whole, last)

    def cycles(
        self, rows: Any, outputs: Any, tiles: Any, groups: Any = 1, feed: Feed | None = None
    ) -> Any:
        """The cycles from a job's transfer to that of its last result, if no stream stalls.

        Without a `feed`, a beat of weights comes every cycle. The arguments may be NumPy arrays.
        """
        feed = feed or self.feed(rows, outputs, tiles, self.tile_beats)
        whole_strips = (outputs - 1) // self.columns
        last_chunks = ceil_div(outputs - whole_strips * self.columns, self.lanes or 1)
        wait = self.drain_wait(rows)
        drain, last_drain = wait + rows * self.strip_chunks, wait + rows * last_chunks
        several = whole_strips > 0
        within = (whole_strips - 1) * larger(feed.strip, drain) + larger(feed.last_strip, drain)
        between = larger(_pick(several, feed.strip, feed.last_strip), last_drain)
        ending = rows + self.mac_latency + rows * last_chunks + self.drain_latency
        return feed.first + groups * several * within + (groups - 1) * between + ending


def _pick(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_false + (if_true - if_false) * condition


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
            "activation_signed": 1,
            "weight_signed": 1,
            **(zeros if c.zero_points else {}),
            "accumulator_bits": range(c.accumulator_bits + 1),
            "out": CodeFormat,
        }
        weights = {"codes": c.weight_lanes * c.weight_bits, **({"last": 1} if c.lanes else {})}
        row_scale = {"row_multiplier": c.row_multiplier_bits, "row_shift": SHIFT_BITS}
        super().__init__(
            {
                "job": In(stream_of(**job)),
                "weights": In(stream_of(**weights)),
                "activations": In(stream_of(codes=c.rows * c.activation_bits)),
                "scales": In(stream_of(**per_lane(c.lanes, **c.requantizer.fields), **row_scale)),
                "results": Out(stream.Signature(results_layout(c.lanes))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        widths = c.activation_bits, c.weight_bits, c.accumulator_bits
        self._platform = platform
        self._columns = [
            place(m, f"column_{n}", Column(c.rows, c.block_rows, *widths), platform)
            for n in range(c.columns)
        ]
        job, _ = hold_job(m, self.job, fired(self.results) & self.results.payload.last)
        swap = Signal()
        loaded, first, final = self._load(m, job, swap)

        active = Signal()
        row = Signal(range(c.block_rows))
        tile_first = Signal(reset_less=True)
        tile_final = Signal(reset_less=True)
        last_row = count(m, row, job.rows, fired(self.activations))
        tags = {"row": row, "last_row": last_row, "first": tile_first, "final": tile_final}
        freeing, undrained = self._drain(m, job, self._accumulate(m, job, tags), row)

        # The tile in the multipliers makes way in the cycle of its last row. A final tile writes
        # over the results of the strip before, so it follows their drain.
        results_free = Signal(init=1)
        tile_done = fired(self.activations) & last_row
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
        # A one-row job adds to the sum of the cycle before, which no memory could return in time.
        one_row = job.rows == 1
        with Pipeline(m, fired(self.activations), **tags) as p:
            p.step(activations=codes)
            self._broadcast(m, multiply=p.valid)
            self._broadcast(m, p.valid, activations=p.activations)
            lanes = [lane.as_signed() for lane in _lanes(p.activations, c.activation_bits)]
            sums = totals(lanes, CODES_PER_SUM)
            sums = p.step_all("activation_sum", [sums[0] - x_zero * c.rows, *sums[1:]])
            reducing = [p.valid]
            for _ in range(tree_stages(c.rows)):
                sums = p.step_all("activation_sum", totals(sums, FAN_IN))
                reducing.append(p.valid)
            self._broadcast(m, reduce=Cat(reducing), activation_zero=x_zero)
            self._broadcast(m, fetch=p.valid & ~p.first & ~one_row, fetch_row=p.row)

            correction = Signal.like(column.correction, name="correction")
            m.d.comb += correction.eq(total(sums) * w_zero)
            p.step(correction=correction)
            self._broadcast(m, accumulate=p.valid, correction=p.correction, row=p.row)
            self._broadcast(m, resume=~p.first & ~one_row, chain=~p.first)
            self._broadcast(m, park=p.valid & ~p.final & ~one_row, finish=p.valid & p.final)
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
