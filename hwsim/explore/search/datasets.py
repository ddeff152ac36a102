"""The set that a search chooses on, and the one that it is then scored on."""

from collections.abc import Sequence
from pathlib import Path

from hwsim.errors import InputError
from hwsim.tasks.translation.testset import TestSet, leaked, load_testset

Paths = Sequence[str | Path] | str | Path


def load_sets(
    pair: str,
    development: tuple[str | None, str | Path | None, Paths],
    test: tuple[str | None, str | Path | None, Paths],
    limit: int | None,
) -> tuple[TestSet, TestSet | None]:
    """Each is given as sacreBLEU's name, a source and references.

    With no development set, it is the built-in sample. With no test set, there is none.
    """

    def load(name: str | None, source: str | Path | None, references: Paths) -> TestSet:
        listed = [references] if isinstance(references, str | Path) else references
        return load_testset(pair, name=name, source=source, references=listed, limit=limit)

    name, source, references = development
    if name is not None and (source or references):
        raise InputError(
            "two development sets were given; keep --devset, or --dev-source and --dev-reference"
        )
    if bool(source) != bool(references):
        missing = "--dev-reference" if source else "--dev-source"
        raise InputError(
            f"a development set needs sentences and their translations; add {missing} FILE"
        )
    if any(test) and not any(development):
        raise InputError(
            "a search never chooses on the test set; add --devset NAME, or --dev-source FILE and "
            "--dev-reference FILE"
        )
    chosen_on, scored_on = load(*development), load(*test) if any(test) else None
    if scored_on and (shared := leaked(scored_on.sources, chosen_on.sources)):
        raise InputError(
            f"{shared} of the {len(scored_on.sources)} test sentences are also in the "
            "development set; a search never chooses on the test set, so keep the two apart"
        )
    return chosen_on, scored_on


def unseen(sentences: Sequence[str], calibration: Sequence[str]) -> list[str]:
    """The sentences that the quantizer has not fitted itself to, or all if it has seen them all."""
    seen = set(calibration)
    return [s for s in sentences if s.strip() and s not in seen] or list(sentences)
