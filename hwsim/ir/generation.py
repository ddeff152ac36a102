"""The rules of greedy and beam search, which the float and the integer model share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hwsim import progress

MAX_STEPS = 256

# A token and its log-probability, in any one unit. Greedy search gives it as 0.
Candidate = tuple[int, float]


@dataclass(frozen=True)
class Generation:
    """The special tokens, limits and rules of decoding, for the float and the integer model.

    Only a translation model has a `start`, and a classifier has nothing but `max_length`.
    """

    start: int | None
    end: int | None
    banned: tuple[int, ...]
    forced_first: int | None
    max_length: int
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = True
    # The model's settings that hwsim does not follow, each as "name=value".
    ignored: tuple[str, ...] = ()
    more_ends: tuple[int, ...] = ()

    @property
    def ends(self) -> tuple[int, ...]:
        """Every token that ends a text."""
        return self.more_ends if self.end is None else (self.end, *self.more_ends)

    def opening(self, source: Sequence[int]) -> Sequence[int]:
        """What the decoder reads before it chooses a token: `start`, or else the prompt."""
        return source if self.start is None else [self.start]

    def decoder_input(self, source: Sequence[int], output: Sequence[int]) -> list[int]:
        """All that the decoder has read by the time that it has chosen `output`."""
        return [*self.opening(source), *output[:-1]]

    def step_limit(self, source_tokens: int, max_new_tokens: int = MAX_STEPS) -> int:
        """The most tokens that a source or a prompt of this length may yield."""
        if self.start is None:
            return min(max_new_tokens, self.max_length - source_tokens + 1)
        return min(2 * source_tokens + 16, max_new_tokens, self.max_length - 1)

    def note_ignored(self) -> None:
        if self.ignored:
            names = ", ".join(self.ignored)
            progress.note(f"note: these generation settings of the model are not followed: {names}")


class Hypothesis(NamedTuple):
    """`tokens` begins with `start`, or with a prompt's last token.

    `parent` indexes the live hypotheses of the step before.
    """

    tokens: tuple[int, ...]
    score: float
    parent: int


def candidate_count(beam: int) -> int:
    """How many of one hypothesis's tokens can matter. In a beam, one of them may be `end`."""
    return 1 if beam == 1 else beam + 1


class BeamSearch:
    """The search for one source or prompt, over once `live` is empty. A beam of 1 is greedy."""

    def __init__(
        self,
        generation: Generation,
        source: Sequence[int],
        beam: int,
        max_new_tokens: int = MAX_STEPS,
    ) -> None:
        self.generation, self.beam = generation, beam
        self.live = [Hypothesis((generation.opening(source)[-1],), 0, 0)]
        # For each step, and each hypothesis run in it: which one of the step before it continues.
        self.parents: list[tuple[int, ...]] = []
        self._step_limit = generation.step_limit(len(source), max_new_tokens)
        self._finished: list[Hypothesis] = []

    @property
    def steps(self) -> int:
        """The steps taken so far. In translation, also the position of the last token read."""
        return len(self.parents)

    @property
    def forced(self) -> int | None:
        """The only token that the coming step allows, if there is one."""
        return None if self.parents else self.generation.forced_first

    def advance(self, candidates: Sequence[Sequence[Candidate]]) -> None:
        """Take one step, given the best allowed tokens of each live hypothesis."""
        self.parents.append(tuple(hypothesis.parent for hypothesis in self.live))
        ranking = sorted(
            (-(hypothesis.score + log_probability), parent, token)
            for parent, hypothesis in enumerate(self.live)
            for token, log_probability in candidates[parent]
        )
        survivors: list[Hypothesis] = []
        for rank, (cost, parent, token) in enumerate(ranking):
            extended = Hypothesis((*self.live[parent].tokens, token), -cost, parent)
            if token not in self.generation.ends:
                survivors.append(extended)
                if len(survivors) == self.beam:
                    break
            elif rank < self.beam:
                self._finished.append(extended)

        self.live = survivors
        if self.steps >= self._step_limit:
            self._finished += survivors
            self.live = []
        elif survivors and len(self._finished) >= self.beam and self._gives_up(survivors[0]):
            self.live = []

    def best(self) -> list[int]:
        """The new tokens of a search that is over."""
        return list(max(self._finished, key=self._merit).tokens[1:])

    def _merit(self, hypothesis: Hypothesis, length: int | None = None) -> float:
        """What hypotheses of different lengths are compared by."""
        length = length or len(hypothesis.tokens) - 1
        return float(hypothesis.score / length**self.generation.length_penalty)

    def _gives_up(self, leader: Hypothesis) -> bool:
        """Whether to stop, given the best live hypothesis and enough finished ones."""
        if self.generation.early_stopping is True:
            return True
        hopeful = self.generation.early_stopping == "never" and self.generation.length_penalty > 0
        to_beat = sorted(map(self._merit, self._finished))[-self.beam]
        return self._merit(leader, self._step_limit if hopeful else None) <= to_beat
