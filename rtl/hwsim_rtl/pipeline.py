"""Pipeline registers without the bookkeeping."""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream


class Pipeline:
    """Stages that all move together whenever `advance` is high.

    `step` ends a stage and names what it computed. Reading a name gives that value at the current
    stage, through as many registers as it takes. Data registers have no reset, and hold still
    while their stage is empty. They join the module at the end of the `with` block.
    """

    def __init__(self, m: Module, valid: Any, advance: Any = 1, **values: Any) -> None:
        self._m = m
        self._advance = Value.cast(advance)
        self._valid = [Value.cast(valid)]
        self._values = {name: (0, value) for name, value in values.items()}
        self._registers: list[list[Any]] = []

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *error: object) -> None:
        for valid, registers in zip(self._valid, self._registers, strict=False):
            with self._m.If(self._advance & valid):
                self._m.d.sync += registers

    @property
    def valid(self) -> Value:
        """Whether the current stage holds data."""
        return self._valid[-1]

    def step(self, **values: Any) -> None:
        self._end_stage(self.valid, values)

    def step_all(self, name: str, values: Sequence[Any]) -> list[Any]:
        """End a stage that computed a list of values. Returns them as the next stage sees them."""
        named = {f"{name}_{n}": value for n, value in enumerate(values)}
        self.step(**named)
        return [getattr(self, each) for each in named]

    def reduce(self, terms: Sequence[Any], combine: Callable[[Any, Any], Any]) -> Any:
        """Combine a power of two of `terms` in a tree, with a stage for each level."""
        while len(terms) > 1:
            terms = self.step_all("node", list(map(combine, terms[::2], terms[1::2])))
        return terms[0]

    def fold(self, name: str, terms: Sequence[Value], combine: Any, start: Value) -> None:
        """Combine `start` with the `terms` of each beat from `row_start` to `row_end`.

        The stages after this one see one item a row, with the result as `name`.
        """
        term, row_start = self.reduce(terms, combine), self.row_start
        folded = Signal(start.shape(), name=name, reset_less=True)
        self._end_stage(self.valid & self.row_end, {})
        self._registers[-1].append(folded.eq(combine(Mux(row_start, start, folded), term)))
        self._values[name] = len(self._registers), folded

    def iterate(self, times: int, update: Callable[..., Any], unrolled: bool, **state: Any) -> None:
        """Register `state`, and then replace it `times` times by `update(**state)`, once a cycle.

        Unless it is `unrolled` into stages, items must come over `times` cycles apart.
        """

        def updated() -> dict[str, Value]:
            old = {name: getattr(self, name) for name in state}
            return {name: new[: len(old[name])] for name, new in update(**old).items()}

        if unrolled:
            self.step(**state)
            for _ in range(times):
                self.step(**updated())
            return
        m, entering = self._m, self.valid
        steps_left = Signal(range(times + 1))
        self._end_stage(steps_left == 1, state)
        with m.If(self._advance & (steps_left != 0)):
            m.d.sync += [getattr(self, name).eq(new) for name, new in updated().items()]
            m.d.sync += steps_left.eq(steps_left - 1)
        with m.If(self._advance & entering):
            m.d.sync += steps_left.eq(times)

    def _end_stage(self, passing: Value, values: dict[str, Any]) -> None:
        stage = len(self._registers)
        self._values.update({name: (stage, value) for name, value in values.items()})
        self._registers.append([])
        self._valid.append(Signal(name=f"valid_{stage + 1}"))
        with self._m.If(self._advance):
            self._m.d.sync += self.valid.eq(passing)

    def __getattr__(self, name: str) -> Any:
        stage, value = self._values[name]
        while stage < len(self._registers):
            register = Signal.like(value, name=f"{name}_{stage + 1}", reset_less=True)
            self._registers[stage].append(register.eq(value))
            stage, value = stage + 1, register
        self._values[name] = stage, value
        return value


def offer(m: Module, port: Any, valid: Value, advance: Value) -> Value:
    """Offer a stage of a pipeline that has other outputs too. Returns whether it may move on."""
    taken = Signal()
    m.d.comb += port.valid.eq(valid & ~taken)
    m.d.sync += taken.eq(~advance & (taken | fired(port)))
    return port.ready | ~port.valid


def skid(m: Module, moving: Signal, advance: Any, valid: Any, payload: Any) -> tuple[Value, Value]:
    """Let a stall reach a pipeline one cycle late, so that no path runs from its sink to it.

    The pipeline ends in `valid` and `payload`, and must move whenever `moving`, which this drives,
    is high. Returns the two as they would be had it moved with `advance`: no cycle is lost.
    """
    stalled = Signal(name=f"{moving.name}_stalled")
    kept_valid = Signal(name=f"{moving.name}_kept_valid")
    kept = Signal(len(Value.cast(payload)), name=f"{moving.name}_kept", reset_less=True)
    m.d.comb += moving.eq(~stalled)
    m.d.sync += stalled.eq(~advance)
    with m.If(moving):
        m.d.sync += kept_valid.eq(valid)
    with m.If(moving & valid & ~advance):
        m.d.sync += kept.eq(payload)
    return Mux(stalled, kept_valid, valid), Mux(stalled, kept, payload)


def with_registered_ready(m: Module, source: Any, name: str) -> Any:
    """A stream with the transfers of `source`, whose `ready` then comes from a register."""
    sink = stream.Signature(source.payload.shape()).create(path=(name,))
    moving = Signal(name=name)
    valid, payload = skid(m, moving, sink.ready | ~sink.valid, source.valid, source.payload)
    m.d.comb += [source.ready.eq(moving), sink.valid.eq(valid), sink.payload.eq(payload)]
    return sink


def count(m: Module, counter: Signal, length: Any, when: Any) -> Value:
    """Step `counter` from 0 to `length - 1` and round again. Returns whether it is at its last."""
    last = Signal(name=f"{counter.name}_last")
    m.d.comb += last.eq(counter + 1 == length)
    with m.If(when):
        m.d.sync += counter.eq(counter + 1)
        with m.If(last):
            m.d.sync += counter.eq(0)
    return last


def fired(port: Any) -> Value:
    """Whether a stream transfers in this cycle."""
    return port.valid & port.ready


def join(m: Module, source: Any, sink: Any) -> None:
    """Connect the handshake of two streams whose payloads are wired apart."""
    m.d.comb += [sink.valid.eq(source.valid), source.ready.eq(sink.ready)]


def stream_of(**fields: Any) -> stream.Signature:
    """A stream whose payload has these fields."""
    return stream.Signature(data.StructLayout(fields))


def hold_job(m: Module, port: Any, done: Any) -> tuple[Any, Signal]:
    """Take one job at a time from a stream, until `done`. Returns it, and whether there is one."""
    job = Signal(port.payload.shape(), name="current", reset_less=True)
    busy = Signal()
    m.d.comb += port.ready.eq(~busy)
    with m.If(fired(port)):
        m.d.sync += [job.eq(port.payload), busy.eq(1)]
    with m.Elif(done):
        m.d.sync += busy.eq(0)
    return job, busy


def assign(m: Module, target: Any, /, **values: Any) -> None:
    """Drive the named fields or ports of `target`."""
    m.d.comb += [getattr(target, name).eq(value) for name, value in values.items()]
