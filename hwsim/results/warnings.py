"""What a reader must know before relying on a run. Every view of the results shows these."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hwsim.progress import counted
from hwsim.results.costs import Row
from hwsim.results.records import HashedFile, Point, Results, Setup


class Notice(NamedTuple):
    """The `headline` holds no text of the user's, so a figure or LaTeX can typeset it."""

    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline}: {self.detail}."


def failure(setup: Setup, score: float, testset: str) -> Notice | None:
    """The warning for a float32 score so bad that the run says nothing about any design."""
    metric = setup.metric
    if metric.is_plausible(score):
        return None
    only = "only" if metric.higher_is_better else "as much as"
    shown = f"{metric.text(score)} {metric.name}"
    return Notice(
        f"The run has failed, since float32 itself scores {only} {shown}",
        setup.wording.failure_advice.format(testset=testset, pair=setup.pair),
    )


def failure_in(results: Results) -> Notice | None:
    """A search has failed if it has on either of its sets."""
    scores = [(results.float32.score, results.testset.name)]
    if results.search:
        scores.append((results.search.development.score, results.search.development.name))
    return failure(results, *max(scores, key=lambda scored: results.metric.loss(scored[0])))


def cut_off(rows: Sequence[Row], sentences: int) -> Notice | None:
    counts = ", ".join(f"{row.capped:,} by {row.name}" for row in rows if row.capped)
    if not counts:
        return None
    return Notice(
        "Some translations were cut off at the length limit, and count only as far as they got",
        f"of {counted(sentences, 'sentence')}, {counts}",
    )


def notices(results: Results) -> list[Notice]:
    points = results.points
    found = (
        failure_in(results),
        cut_off([results.float32, *points], results.examples),
        *_different_texts(points),
        _different_beams(results),
        _two_accelerators(points),
        _leak(points),
        _unknown_tokens(results),
    )
    return [notice for notice in found if notice]


def warnings(results: Results) -> list[str]:
    """The notices as results.json holds them."""
    return list(map(str, notices(results)))


def _different_texts(points: Sequence[Point]) -> Iterator[Notice]:
    calibrated = {point.name: [point.calibration] for point in points}
    learned = {
        point.name: [*(learning.text or [point.calibration]), *learning.targets]
        for point in points
        if (learning := point.learning)
    }
    for verb, files_of in (("were calibrated", calibrated), ("learned", learned)):
        groups: dict[tuple[str, ...], list[str]] = {}
        for name, files in files_of.items():
            groups.setdefault(tuple(file.sha256 for file in files), []).append(name)
        if len(groups) > 1:
            uses = (f"{', '.join(g)} on {_named(files_of[g[0]])}" for g in groups.values())
            yield Notice(
                f"The points {verb} on different text, so they differ in more than their design",
                "; ".join(uses),
            )


def _named(files: Sequence[HashedFile]) -> str:
    """With its hash, since two texts may have had one name."""
    return " and ".join(f"{file.name} (hash {file.sha256[:8]})" for file in files)


def _different_beams(results: Results) -> Notice | None:
    if len(results.beams) == 1:
        return None
    return Notice(
        "The beams differ, and each point's change is from float32 with its own beam",
        "to choose a beam, compare the scores themselves",
    )


def _two_accelerators(points: Sequence[Point]) -> Notice | None:
    earlier = [point.name for point in points if point.lanes is None]
    if len(earlier) in (0, len(points)):
        return None
    return Notice(
        "Some points were costed on an earlier accelerator, so their costs are not comparable",
        f"measure {', '.join(earlier)} again",
    )


def _leak(points: Sequence[Point]) -> Notice | None:
    counts = ", ".join(f"{p.leaked:,} for {p.name}" for p in points if p.leaked)
    if not counts:
        return None
    return Notice(
        "Test lines are also in the text to calibrate or learn on, which flatters the scores",
        counts,
    )


def _unknown_tokens(results: Results) -> Notice | None:
    if not results.unknown_tokens:
        return None
    return Notice(
        f"The sources hold {counted(results.unknown_tokens, 'unknown token')}",
        "the model's vocabulary cannot spell that text, so no point and not float32 has read it",
    )
