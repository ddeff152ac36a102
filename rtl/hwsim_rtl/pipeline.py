"""Pipeline registers without the bookkeeping."""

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
        for stage, registers in enumerate(self._registers):
            with self._m.If(self._advance):
                self._m.d.sync += self._valid[stage + 1].eq(self._valid[stage])
            with self._m.If(self._advance & self._valid[stage]):
                self._m.d.sync += registers

    @property
    def valid(self) -> Value:
        """Whether the current stage holds data."""
        return self._valid[-1]

    def step(self, **values: Any) -> None:
        stage = len(self._registers)
        self._values.update({name: (stage, value) for name, value in values.items()})
        self._registers.append([])
        self._valid.append(Signal(name=f"valid_{stage + 1}"))

    def __getattr__(self, name: str) -> Any:
        stage, value = self._values[name]
        while stage < len(self._registers):
            register = Signal.like(value, name=f"{name}_{stage + 1}", reset_less=True)
            self._registers[stage].append(register.eq(value))
            stage, value = stage + 1, register
        self._values[name] = stage, value
        return value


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
