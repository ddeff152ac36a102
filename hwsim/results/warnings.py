"""What a reader must know before relying on a run. Every view of the results shows these."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hwsim.progress import counted

Record = Mapping[str, Any]

# References in another language, or shifted by a line, score from 0 to about 3.
LOWEST_PLAUSIBLE_BLEU = 5.0


class Notice(NamedTuple):
    """The `headline` holds no text of the user's, so a figure or LaTeX can typeset it."""

    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline}: {self.detail}."


def failure(bleu: float, testset: str, pair: str) -> Notice | None:
    """The warning for a float32 score so low that the run says nothing about any design."""
    if bleu >= LOWEST_PLAUSIBLE_BLEU:
        return None
    return Notice(
        f"The run has failed, since float32 itself scores only {bleu:.2f} BLEU",
        f"check that the sources and references of {testset} are in the languages of --pair "
        f"{pair}, that they are not swapped, that they match line for line, and that the model "
        "was trained for this pair",
    )


def failure_in(results: Record) -> Notice | None:
    """A search has failed if it has on either of its sets."""
    scored = [{**results["testset"], "bleu": results["float"]["bleu"]}]
    if "search" in results:
        scored.append(results["search"]["development"])
    worst = min(scored, key=lambda testset: testset["bleu"])
    return failure(worst["bleu"], worst["name"], results["pair"])


def cut_off(rows: Sequence[Record], sentences: int) -> Notice | None:
    counts = ", ".join(f"{row['capped']:,} by {row['name']}" for row in rows if row.get("capped"))
    if not counts:
        return None
    return Notice(
        "Some translations were cut off at the length limit, and count only as far as they got",
        f"of {counted(sentences, 'sentence')}, {counts}",
    )


def notices(results: Record) -> list[Notice]:
    points = results["points"]
    found = (
        failure_in(results),
        cut_off([{**results["float"], "name": "float32"}, *points], results["sentences"]),
        *_different_texts(points),
        _leak(points),
        _unknown_tokens(results),
    )
    return [notice for notice in found if notice]


def warnings(results: Record) -> list[str]:
    """The notices as results.json holds them."""
    return list(map(str, notices(results)))


def _different_texts(points: Sequence[Record]) -> Iterator[Notice]:
    calibrated = {point["name"]: [point["calibration"]] for point in points}
    learned = {
        point["name"]: [*(learning["text"] or [point["calibration"]]), *learning["targets"]]
        for point in points
        if (learning := point.get("learning"))
    }
    for verb, files_of in (("were calibrated", calibrated), ("learned", learned)):
        groups: dict[tuple[str, ...], list[str]] = {}
        for name, files in files_of.items():
            groups.setdefault(tuple(file["sha256"] for file in files), []).append(name)
        if len(groups) > 1:
            uses = (f"{', '.join(g)} on {_named(files_of[g[0]])}" for g in groups.values())
            yield Notice(
                f"The points {verb} on different text, so they differ in more than their design",
                "; ".join(uses),
            )


def _named(files: Sequence[Record]) -> str:
    """With its hash, since two texts may have had one name."""
    return " and ".join(f"{file['name']} (hash {file['sha256'][:8]})" for file in files)


def _leak(points: Sequence[Record]) -> Notice | None:
    counts = ", ".join(f"{p['leaked']:,} for {p['name']}" for p in points if p.get("leaked"))
    if not counts:
        return None
    return Notice(
        "Test sentences are also in the text to calibrate or learn on, which flatters the scores",
        counts,
    )


def _unknown_tokens(results: Record) -> Notice | None:
    if not results.get("unknown_tokens"):
        return None
    return Notice(
        f"The sources hold {counted(results['unknown_tokens'], 'unknown token')}",
        "the model's vocabulary cannot spell that text, so no point and not float32 has read it",
    )
