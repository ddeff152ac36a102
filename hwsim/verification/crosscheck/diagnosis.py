"""Finds the fewest faults that reproduce a dump exactly, and too well for chance."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from hwsim import progress
from hwsim.ir import graph as g
from hwsim.ir.formats import Tensor, signed_bits
from hwsim.verification.crosscheck.arrangements import IN_ORDER, Arrangement, ArrangementFinder, Fit
from hwsim.verification.crosscheck.cases import Case
from hwsim.verification.crosscheck.dumps import Dump
from hwsim.verification.crosscheck.evidence import (
    CONSTANT,
    ENOUGH_BITS,
    ENOUGH_BITS_FOR_TIES,
    evidence_bits,
    find_stuck,
)
from hwsim.verification.crosscheck.faults import (
    ACCUMULATOR_BITS,
    NO_SUMS,
    Cause,
    Datapath,
    Fault,
    accumulator_fault,
    rounding_faults,
)

# The search gives up after this many operations that nothing explains.
MAX_FAILURES = 4
_TRIPLES_UP_TO = 1024
_UPSTREAM_WIDTHS = 8
_SHOWN = 6
_MIN_MENDED_VALUES = 6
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
            if not several:
                return ""
            return f" in {names[0]} and {len(names) - 1} more" if names[1:] else f" in {names[0]}"

        for explanation in self.explanations[:_SHOWN]:
            yield f"explained{among(explanation.operations)}:"
            yield from (f"  {cause}" for cause in explanation.causes)
            for causes in explanation.alternatives[:3]:
                rival = "; ".join(str(cause) for cause in causes if cause not in explanation.causes)
                yield f"  or, as these vectors cannot tell them apart, {rival}"
        if hidden := self.explanations[_SHOWN:]:
            yield f"and {len(hidden)} more explanations, which --json lists"
        if self.unexplained:
            yield f"unexplained{among(self.unexplained)}: the values point to no usual fault"
        yield from (f"  {clue}" if self.unexplained else clue for clue in self.clues)
        if self.settings:
            options = " ".join(f"--set {setting}" for setting in self.settings)
            yield f"reproduced exactly by: {options}"
            yield "  to measure what that costs in quality, add it to hwsim sweep"


@dataclass(frozen=True)
class _Candidate:
    faults: tuple[Fault, ...] = ()
    arrangement: Arrangement = IN_ORDER


def diagnose(cases: Sequence[Case], dumps: Mapping[str, Dump]) -> Diagnosis:
    """`cases` are in the order of execution. Those without a dump may feed those with one."""
    return _FaultSearch(cases, dumps).diagnosis()


class _FaultSearch:
    def __init__(self, cases: Sequence[Case], dumps: Mapping[str, Dump]) -> None:
        self.dumps, needed = dumps, set(dumps)
        for case in reversed(cases):
            if case.name in needed:
                needed.update(case.op.inputs)
        self.cases = {case.name: case for case in cases if case.name in needed}
        fits = {
            name: Fit.of(case.expected.codes, dumps[name])
            for name, case in self.cases.items()
            if name in dumps
        }
        self.differing = {name: fit for name, fit in fits.items() if fit.mismatches}
        self.stuck = find_stuck(self.differing)
        # Their operations may have read our inputs, or each other's results.
        linked = any(name in self.cases for c in self.cases.values() for name in c.op.inputs)
        self.chainings = (False, True) if linked else (False,)
        # The operations that a fault reproduces, but on too little evidence to name it.
        self.doubtful: dict[str, tuple[Cause, ...]] = {}

    def diagnosis(self) -> Diagnosis:
        pending, failures = list(self.differing), 0
        explanations: list[Explanation] = []
        settings: tuple[str, ...] = ()
        known: tuple[Fault, ...] = ()
        constant = {name for name, stuck in self.stuck.items() if stuck.cause.kind == CONSTANT}
        inherited: set[str] = set()
        if True in self.chainings and len(pending) > 1:
            fits = self._fits(_Candidate(), chained=True)
            inherited = {name for name, fit in fits.items() if not fit.mismatches} - constant
        for name in self.differing:
            if name not in pending or name in inherited | constant or failures == MAX_FAILURES:
                continue
            if not (outcome := self._explain(name, known)):
                if _most_faults(self.dumps[name]) > 1:
                    failures += 1
                continue
            candidate, others, fits = outcome
            causes = self._causes(candidate, name, fits[name])
            known = candidate.faults or known
            alike = [n for n in fits if self._causes(candidate, n, fits[n]) == causes]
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
        pending, downstream = [n for n in pending if n not in inherited], inherited & set(pending)
        stuck, unexplained = self._explain_stuck(pending)
        explanations += stuck
        if downstream:
            in_order = tuple(name for name in self.differing if name in downstream)
            explanations.append(Explanation(in_order, (INHERITED,)))
        clues = tuple(self._clues(unexplained[0])) if unexplained else ()
        return Diagnosis(tuple(explanations), unexplained, settings, clues)

    def _explain_stuck(self, names: list[str]) -> tuple[list[Explanation], tuple[str, ...]]:
        """Explains the operations that are wrong only where they are stuck. Returns the others."""
        groups: dict[tuple[Cause, ...], list[str]] = {}
        others = []
        for name in names:
            fit, stuck = self.differing[name], self.stuck.get(name)
            if stuck and not (fit.wrong & ~stuck.mask).any():
                groups.setdefault((stuck.cause, *fit.causes(IN_ORDER)), []).append(name)
            else:
                others.append(name)
        explanations = []
        for causes, group in groups.items():
            # A column may also stay at the end of its range because a fault drives it there.
            fit, rival = self.differing[group[0]], self.doubtful.get(group[0])
            out = self.cases[group[0]].expected.format
            saturated = np.isin(fit.actual[fit.wrong], [out.highest, out.lowest or out.highest])
            rivals = (rival,) if rival and saturated.all() else ()
            explanations.append(Explanation(tuple(group), causes, rivals))
        return explanations, tuple(others)

    def _clues(self, name: str) -> Iterator[str]:
        if name in self.stuck:
            yield f"{self.stuck[name].cause.description}, and other values are wrong too"
        elif name in self.doubtful:
            yield "too few values differ to tell a fault from chance: check more operations"
        yield from _clues(self.cases[name], self.dumps[name])

    def _explain(
        self, name: str, known: tuple[Fault, ...]
    ) -> tuple[_Candidate, list[_Candidate], dict[str, Fit]] | None:
        """Of the candidates that reproduce `name`, the one that reproduces most of the dump."""
        case = self.cases[name]
        candidates = _search(case, self.dumps[name], known)
        if not candidates and (fed := self._with_dumped_inputs(case)):
            candidates = _search(fed, self.dumps[name], known)
        if (
            not candidates
            and name == next(iter(self.differing))
            and len(self.cases) > len(self.dumps)
        ):
            candidates = list(self._upstream_candidates(case))
        outcomes = []
        for candidate in progress.track(candidates, "testing explanations", "explanation"):
            best: tuple[bool, dict[str, Fit]] = (False, {})
            for chained in self.chainings:
                if len(best[1]) < len(self.dumps):
                    fits = self._fits(candidate, chained)
                    if name in fits and len(fits) > len(best[1]):
                        best = chained, fits
            if best[1]:
                outcomes.append((candidate, *best))
        if not outcomes:
            return None
        candidate, chained, fits = max(outcomes, key=lambda outcome: len(outcome[2]))
        if not self._has_evidence(candidate, chained, fits):
            self.doubtful[name] = self._causes(candidate, name, fits[name])
            return None
        rivals = [rival for rival, _, theirs in outcomes if theirs.keys() == fits.keys()]
        return candidate, rivals, fits

    def _has_evidence(self, candidate: _Candidate, chained: bool, fits: dict[str, Fit]) -> bool:
        """Whether each part of `candidate` explains more of `fits` than chance would."""
        lesser = []
        if candidate.arrangement != IN_ORDER:
            lesser.append((replace(candidate, arrangement=IN_ORDER), ENOUGH_BITS))
        for fault in candidate.faults:
            others = tuple(other for other in candidate.faults if other is not fault)
            needed = ENOUGH_BITS_FOR_TIES if fault.cause.kind == "tie rule" else ENOUGH_BITS
            lesser.append((replace(candidate, faults=others), needed))
            if fault.stage == NO_SUMS.stage:
                lesser.append((replace(candidate, faults=(*others, NO_SUMS)), needed))
        # A fault that also foretells which operations stay right has that much more to its credit.
        credit = math.log2(len(fits)) if len(fits) == len(self.dumps) else 0
        for other, needed in lesser:
            without = self._run(other, chained)
            bits = sum(evidence_bits(without[name], self.stuck.get(name)) for name in fits)
            if bits + credit < needed:
                return False
        return True

    def _fits(self, candidate: _Candidate, chained: bool) -> dict[str, Fit]:
        """The dumped operations in which `candidate` leaves no wrong value."""
        return {n: fit for n, fit in self._run(candidate, chained).items() if not fit.wrong.any()}

    def _run(self, candidate: _Candidate, chained: bool) -> dict[str, Fit]:
        """Each dumped operation against what `candidate` would compute."""
        results: dict[str, Tensor] = {}
        fits = {}
        for name, case in self.cases.items():
            if not chained and name not in self.dumps:
                continue
            result = Datapath(_with_inputs(case, results)).run(candidate.faults)
            if name in self.dumps:
                fits[name] = Fit.of(result.codes, self.dumps[name], candidate.arrangement)
                if fits[name].wrong.any() and (theirs := self._dumped(name)) is not None:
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

    def _with_dumped_inputs(self, case: Case) -> Case | None:
        results = {
            name: replace(self.cases[name].expected, codes=theirs)
            for name in case.op.inputs
            if name in self.differing and (theirs := self._dumped(name)) is not None
        }
        return _with_inputs(case, results) if results else None

    def _upstream_candidates(self, case: Case) -> Iterator[_Candidate]:
        """Settings that could have gone to work in operations that the dump leaves out."""
        yield from (_Candidate((f,)) for f in rounding_faults(case.rounding) if f.cause.setting)
        sums = [c.accumulators for c in self.cases.values() if c.accumulators is not None]
        needed = max((signed_bits(int(s.min()), int(s.max())) for s in sums), default=0)
        for bits in range(needed - 1, needed - 1 - _UPSTREAM_WIDTHS, -1):
            if bits in ACCUMULATOR_BITS:
                yield _Candidate((accumulator_fault(bits, needed),))

    def _causes(self, candidate: _Candidate, name: str, fit: Fit) -> tuple[Cause, ...]:
        layout = candidate.arrangement.causes(self.cases[name].expected.codes.shape[-1])
        return (
            *(fault.cause for fault in candidate.faults),
            *layout,
            *fit.causes(candidate.arrangement),
        )


def _with_inputs(case: Case, results: Mapping[str, Tensor]) -> Case:
    pairs = zip(case.op.inputs, case.inputs, strict=True)
    return replace(case, inputs=tuple(results.get(name, ours) for name, ours in pairs))


def _most_faults(dump: Dump) -> int:
    """How many faults to combine. Among few values, some combination would fit by chance."""
    distinct = len(np.unique(dump.values[dump.known]))
    if distinct < 6:
        return 1
    return 2 if distinct < 12 or len(dump.values) > _TRIPLES_UP_TO else 3


def _search(case: Case, dump: Dump, known: tuple[Fault, ...]) -> list[_Candidate]:
    """All the smallest sets of faults that reproduce one operation.

    The faults that are `known` from earlier operations count as none.
    """
    if not Fit.of(case.expected.codes, dump).wrong.any():
        return [_Candidate()]
    datapath, finder = Datapath(case), ArrangementFinder(dump, case.expected.codes)
    faults = datapath.faults()
    for size in range(_most_faults(dump) + 1):
        sets = list(combinations(faults, size))
        if known and size < 2:
            sets = [(*known, *more) for more in sets] + sets
        sets = [s for s in sets if len({fault.stage for fault in s}) == len(s)]
        candidates = [
            _Candidate(chosen, arrangement)
            for chosen in progress.track(sets, f"examining {case.name}", "candidate")
            if (arrangement := finder.first(datapath.run(chosen).codes))
        ]
        if candidates:
            return [
                candidate for candidate in candidates if candidate.arrangement == IN_ORDER
            ] or candidates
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
    if (actual == actual[0]).all():
        yield f"every wrong value is {actual[0]}"
    elif flipped > 0 and flipped.bit_count() == 1:
        yield f"only bit {flipped.bit_length() - 1} is ever wrong"
    else:
        errors = actual - expected
        yield f"the errors run from {errors.min():+} to {errors.max():+}"
    left = {f.cause: Fit.of(datapath.run([f]).codes, dump).wrong for f in datapath.faults()}
    nearest = min(left, key=lambda cause: left[cause].sum())
    still_wrong = int(left[nearest].sum())
    mended = np.unique(fit.actual[fit.wrong & ~left[nearest]])
    if 2 * still_wrong <= wrong and len(mended) >= _MIN_MENDED_VALUES:
        yield f"{nearest.kind} ({nearest.description}) would leave {still_wrong} of {wrong} wrong"
