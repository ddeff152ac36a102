"""Writes an engine's results to the scratchpad, beat by beat."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Value

from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.engine import Job
from hwsim_rtl.accelerator.loops import Loops
from hwsim_rtl.isa import Space
from hwsim_rtl.pipeline import Pipeline, assign


def word_of(element: Value, pitch: int) -> Value:
    """The word that holds an element, in a memory with `pitch` addresses in a word."""
    return element[(pitch - 1).bit_length() :]


def lane_of(element: Value, pitch: int) -> Value:
    return element[: (pitch - 1).bit_length()]


def next_element(c: AcceleratorConfig, job: Job, element: Value, lanes: Value) -> Value:
    """The place after a beat of `lanes` elements. The operands' words may end in a gap."""
    if c.operand_pitch == c.array.rows:
        return element + lanes
    lane = lane_of(element, c.operand_pitch)
    word_ends = (job.space == Space.OPERANDS) & (lane + lanes == c.array.rows)
    return Mux(word_ends, (element | c.operand_pitch - 1) + 1, element + lanes)


class ResultWriter:
    """Takes `job.rows` rows of `beats` beats, each of `lanes` codes: a power of two.

    They come row by row, or with `by_column` a beat of each row in turn. A beat of fewer lanes
    than the memories have is repeated across `codes`. It is written a cycle after it is `valid`.
    """

    def __init__(
        self,
        m: Module,
        config: AcceleratorConfig,
        job: Job,
        *,
        start: Value,
        beats: Value,
        lanes: Value,
        by_column: Any,
        valid: Value,
        codes: Sequence[Value],
    ) -> None:
        self._m, self._config, self._job, self._lanes = m, config, job, lanes
        outer, inner = Mux(by_column, beats, job.rows), Mux(by_column, job.rows, beats)
        loops = Loops(m, "results", start, valid, outer=outer, inner=inner)

        def stride(is_along: Any) -> Any:
            return lambda at: Mux(is_along, next_element(config, job, at, lanes), at + job.pitch)

        strides = {"outer": stride(by_column), "inner": stride(~Value.cast(by_column))}
        element = loops.address("element", len(job.destination), job.destination, **strides)
        with Pipeline(m, valid, element=element) as p:
            self.codes = p.step_all("result", codes)
            self.valid, self.element = p.valid, p.element
        self.active = loops.active

    def goes_to(self, *spaces: Space) -> Value:
        return self.valid & self._job.space.matches(*spaces)

    def write(
        self,
        port: Any,
        *spaces: Space,
        codes: Sequence[Value] | None = None,
        offset: Value | int = 0,
        when: Value | None = None,
        group: int = 1,
    ) -> None:
        """Drive a port of the scratchpad, if the results go to one of `spaces`, or else `when`.

        Each of the port's lanes stands for a `group` of elements, and takes the first one's code.
        """
        c, lanes, codes = self._config, len(port.enable), (codes or self.codes)[::group]
        pitch = c.operand_pitch if Space.OPERANDS in spaces else c.lanes
        first = lane_of(self.element, pitch)
        within = (self._lanes - 1)[: len(self._lanes)] | group - 1
        in_beat = Cat((n * group | within) == (first | within) for n in range(lanes))
        beat = Cat(code[: len(port.data) // lanes] for code in codes)
        assign(
            self._m,
            port,
            enable=Mux(self.goes_to(*spaces) if when is None else when, in_beat, 0),
            address=word_of(self.element, pitch) + offset,
            data=beat.replicate(lanes // len(codes)),
        )
