"""Finds the fewest faults that reproduce a dump exactly. Nothing less counts as an explanation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from hwsim import graph as g
from hwsim import progress
from hwsim.backends.reference.operations import Tensor
from hwsim.crosscheck.arrangements import IN_ORDER, Arrangement, Finder, Fit
from hwsim.crosscheck.cases import Case
from hwsim.crosscheck.dumps import Dump
from hwsim.crosscheck.faults import (
    ACCUMULATOR_BITS,
    Cause,
    Datapath,
    Fault,
    accumulator_fault,
    rounding_faults,
)
from hwsim.formats import signed_bits

# The search gives up after this many operations that nothing explains.
MAX_FAILURES = 4
_TRIPLES_UP_TO = 1024
_UPSTREAM_WIDTHS = 8
_SHOWN = 6
INHERITED = Cause("inherited", "right for its inputs, which already differ")


@dataclass(frozen=True)
class Explanation:
    """`causes` together reproduce these operations. So does each of `alternatives`."""

    operations: tuple[str, ...]
    causes: tuple[Cause, ...]
    alternatives: tuple[tuple[Cause, ...], ...] = ()


@dataclass(frozen=True)
class Diagnosis:
    """`settings` reproduce every value of the dump. `clues` are about the first unexplained one."""

    explanations: tuple[Explanation, ...] = ()
    unexplained: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    clues: tuple[str, ...] = ()

    def lines(self, several: bool) -> Iterator[str]:
        """The report. Of `several` operations, it says which ones each line is about."""

        def among(names: tuple[str, ...]) -> str:
            return (f" in {names[0]}" + f" and {len(names) - 1} more" * (len(names) > 1)) * several

        for explanation in self.explanations[:_SHOWN]:
            yield f"explained{among(explanation.operations)}:"
            yield from (f"  {cause}" for cause in explanation.causes)
            for causes in explanation.alternatives[:3]:
                rival = "; ".join(str(cause) for cause in causes if cause not in explanation.causes)
                yield f"  or, as these vectors cannot tell them apart, {rival}"
        if hidden := self.explanations[_SHOWN:]:
            yield f"and {len(hidden)} more explanations, which --json lists"
        if self.unexplained:
            yield f"unexplained{among(self.unexplained)}: no usual fault reproduces the values"
        yield from (f"{'  ' * bool(self.unexplained)}{clue}" for clue in self.clues)
        if self.settings:
            options = " ".join(f"--set {setting}" for setting in self.settings)
            yield f"reproduced exactly by: {options}"
            yield "  to measure what that costs in BLEU, add it to hwsim sweep"


@dataclass(frozen=True)
class _Guess:
    faults: tuple[Fault, ...] = ()
    arrangement: Arrangement = IN_ORDER


def diagnose(cases: Sequence[Case], dumps: Mapping[str, Dump]) -> Diagnosis:
    """`cases` are in the order of execution. Those without a dump may feed those with one."""
    return _Inquiry(cases, dumps).diagnosis()


class _Inquiry:
    def __init__(self, cases: Sequence[Case], dumps: Mapping[str, Dump]) -> None:
        self.dumps, needed = dumps, set(dumps)
        for case in reversed(cases):
            if case.name in needed:
                needed.update(case.op.inputs)
        self.cases = {case.name: case for case in cases if case.name in needed}
        self.differing = [
            name
            for name, case in self.cases.items()
            if name in dumps and Fit.of(case.expected.codes, dumps[name]).mismatches
        ]
        # Their operations may have read our inputs, or each other's results.
        linked = any(name in self.cases for c in self.cases.values() for name in c.op.inputs)
        self.wirings = (False, True)[: 1 + linked]

    def diagnosis(self) -> Diagnosis:
        pending, failures = list(self.differing), 0
        explanations: list[Explanation] = []
        settings: tuple[str, ...] = ()
        known: tuple[Fault, ...] = ()
        inherited = self._fits(_Guess(), True) if len(self.wirings) > 1 and pending[1:] else {}
        inherited = {name: fit for name, fit in inherited.items() if not fit.mismatches}
        for name in self.differing:
            if name not in pending or name in inherited or failures == MAX_FAILURES:
                continue
            if not (outcome := self._explain(name, known)):
                failures += _depth(self.dumps[name]) > 1
                continue
            guess, others, fits = outcome
            causes = self._causes(guess, name, fits[name])
            known = guess.faults or known
            alike = [n for n in fits if self._causes(guess, n, fits[n]) == causes]
            # A fault may show only in a later operation. Then one explanation serves for all.
            partial = [
                earlier
                for earlier in explanations
                if set(earlier.causes) < set(causes) and set(earlier.operations) <= set(alike)
            ]
            explanations = [earlier for earlier in explanations if earlier not in partial]
            covered = [n for earlier in partial for n in earlier.operations]
            covered += [n for n in pending if n in alike]
            rivals = (self._causes(other, name, fits[name]) for other in others)
            alternatives = tuple(rival for rival in dict.fromkeys(rivals) if rival != causes)
            explanations.append(Explanation(tuple(covered), causes, alternatives))
            pending = [n for n in pending if n not in covered]
            whole = len(fits) == len(self.dumps) and not any(f.mismatches for f in fits.values())
            if whole and all(cause.setting for cause in causes):
                settings = tuple(cause.setting for cause in causes if cause.setting)
        if followers := tuple(name for name in pending if name in inherited):
            explanations.append(Explanation(followers, (INHERITED,)))
        unexplained = tuple(name for name in pending if name not in inherited)
        clues = (
            _clues(self.cases[unexplained[0]], self.dumps[unexplained[0]]) if unexplained else ()
        )
        return Diagnosis(tuple(explanations), unexplained, settings, tuple(clues))

    def _explain(
        self, name: str, known: tuple[Fault, ...]
    ) -> tuple[_Guess, list[_Guess], dict[str, Fit]] | None:
        """Of the guesses that reproduce `name`, the one that reproduces most of the dump."""
        case = self.cases[name]
        guesses = _search(case, self.dumps[name], known)
        if not guesses and (fed := self._fed_by_dump(case)):
            guesses = _search(fed, self.dumps[name], known)
        if not guesses and name == self.differing[0] and len(self.cases) > len(self.dumps):
            guesses = list(self._upstream_guesses(case))
        outcomes = []
        for guess in progress.track(guesses, "testing explanations", "explanation"):
            options: list[dict[str, Fit]] = []
            for chained in self.wirings:
                if not options or len(options[0]) < len(self.dumps):
                    options.append(self._fits(guess, chained))
            if options := [fits for fits in options if name in fits]:
                outcomes.append((guess, max(options, key=len)))
        if not outcomes:
            return None
        best, fits = max(outcomes, key=lambda outcome: len(outcome[1]))
        return best, [guess for guess, rival in outcomes if rival.keys() == fits.keys()], fits

    def _fits(self, guess: _Guess, chained: bool) -> dict[str, Fit]:
        """The dumped operations in which `guess` leaves no wrong value."""
        results: dict[str, Tensor] = {}
        fits = {}
        for name, case in self.cases.items():
            if not chained and name not in self.dumps:
                continue
            result = Datapath(_fed(case, results)).run(guess.faults)
            if name in self.dumps:
                fit = Fit.of(result.codes, self.dumps[name], guess.arrangement)
                if not fit.wrong.any():
                    fits[name] = fit
                elif (theirs := self._dumped(name)) is not None:
                    result = replace(result, codes=theirs)
            if chained:
                results[name] = result
        return fits

    def _dumped(self, name: str) -> g.Array | None:
        """Their result, if it is whole and could be fed to another operation."""
        dump, ours = self.dumps[name], self.cases[name].expected
        values = dump.values[: ours.codes.size]
        whole = len(values) == ours.codes.size and dump.known[: len(values)].all()
        if whole and ours.format.lowest <= values.min() and values.max() <= ours.format.highest:
            return values.reshape(ours.codes.shape)
        return None

    def _fed_by_dump(self, case: Case) -> Case | None:
        results = {
            name: replace(self.cases[name].expected, codes=theirs)
            for name in case.op.inputs
            if name in self.differing and (theirs := self._dumped(name)) is not None
        }
        return _fed(case, results) if results else None

    def _upstream_guesses(self, case: Case) -> Iterator[_Guess]:
        """Settings that could have gone to work in operations that the dump leaves out."""
        yield from (_Guess((f,)) for f in rounding_faults(case.rounding) if f.cause.setting)
        sums = [c.accumulators for c in self.cases.values() if c.accumulators is not None]
        needed = max((signed_bits(int(s.min()), int(s.max())) for s in sums), default=0)
        for bits in range(needed - 1, needed - 1 - _UPSTREAM_WIDTHS, -1):
            if bits in ACCUMULATOR_BITS:
                yield _Guess((accumulator_fault(bits, needed),))

    def _causes(self, guess: _Guess, name: str, fit: Fit) -> tuple[Cause, ...]:
        layout = guess.arrangement.causes(self.cases[name].expected.codes.shape[-1])
        return (*(fault.cause for fault in guess.faults), *layout, *fit.causes(guess.arrangement))


def _fed(case: Case, results: Mapping[str, Tensor]) -> Case:
    pairs = zip(case.op.inputs, case.inputs, strict=True)
    return replace(case, inputs=tuple(results.get(name, ours) for name, ours in pairs))


def _depth(dump: Dump) -> int:
    """How many faults to combine. Among few values, some combination would fit by chance."""
    distinct = len(np.unique(dump.values[dump.known]))
    return 1 if distinct < 6 else 2 if distinct < 12 or len(dump.values) > _TRIPLES_UP_TO else 3


def _search(case: Case, dump: Dump, known: tuple[Fault, ...]) -> list[_Guess]:
    """All the smallest sets of faults that reproduce one operation.

    The faults that are `known` from earlier operations count as none.
    """
    datapath, finder = Datapath(case), Finder(dump, case.expected.codes)
    faults = datapath.faults()
    for size in range(_depth(dump) + 1):
        sets = list(combinations(faults, size))
        if known and size < 2:
            sets = [(*known, *more) for more in sets] + sets
        sets = [s for s in sets if len({fault.stage for fault in s}) == len(s)]
        guesses = [
            _Guess(chosen, arrangement)
            for chosen in progress.track(sets, f"examining {case.name}", "guess")
            if (arrangement := finder.first(datapath.run(chosen).codes))
        ]
        if guesses:
            return [guess for guess in guesses if guess.arrangement == IN_ORDER] or guesses
    return []


def _clues(case: Case, dump: Dump) -> Iterator[str]:
    """What can be said of differences that nothing reproduces."""
    codes, datapath = case.expected.codes, Datapath(case)
    fit = Fit.of(codes, dump)
    if len(dump.values) != codes.size:
        shape = " x ".join(map(str, codes.shape))
        yield f"the dump has {len(dump.values)} values, and the tensor {codes.size} ({shape})"
    if fit.unknown.any():
        yield f"{fit.unknown.sum()} of its values are X or Z"
    wrong = int(fit.wrong.sum())
    if wrong < 2:
        return
    indices = np.nonzero(fit.wrong.reshape(codes.shape))
    for axis, length, places in zip(case.axes, codes.shape, indices, strict=True):
        if length > 1 and (places == places[0]).all():
            yield f"every wrong value is in {axis} {places[0]}"
    actual, expected = fit.actual[fit.wrong], codes.ravel()[fit.wrong]
    flipped = int(np.bitwise_or.reduce(actual ^ expected))
    if flipped > 0 and flipped.bit_count() == 1:
        yield f"only bit {flipped.bit_length() - 1} is ever wrong"
    else:
        errors = actual - expected
        yield f"the errors run from {errors.min():+} to {errors.max():+}"
    left = {f.cause: Fit.of(datapath.run([f]).codes, dump).wrong.sum() for f in datapath.faults()}
    nearest = min(left, key=left.__getitem__)
    if 2 * left[nearest] <= wrong:
        yield f"{nearest.kind} ({nearest.description}) would leave {left[nearest]} of {wrong} wrong"
