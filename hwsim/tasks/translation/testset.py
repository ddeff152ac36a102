"""The sentences that a design is scored on."""

import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from http.client import HTTPException
from pathlib import Path

from hwsim.errors import InputError
from hwsim.files import FilePath
from hwsim.files.corpus import read_parallel
from hwsim.models.languages import parse_pair
from hwsim.tasks.task import TestSet, check_limit

_SAMPLE = Path(__file__).parent / "sample"
_SAMPLE_LANGUAGES = ("en", "de", "fr")
_SAMPLE_CAVEAT = (
    "The built-in sample is model-written and too small to decide on: "
    "use --testset, or --source and --reference."
)


def load_testset(
    pair: str,
    *,
    name: str | None = None,
    source: FilePath | None = None,
    references: Sequence[FilePath] = (),
    limit: int | None = None,
) -> TestSet:
    """A sacreBLEU set by `name`, the given files, or else the built-in sample.

    `limit` keeps the first sentences only.
    """
    check_limit(limit)
    caveat, is_own = None, source is not None
    paths: Sequence[FilePath]
    if name is not None:
        if source is not None or references:
            raise InputError(
                "two test sets were given; keep --testset, or --source and --reference"
            )
        paths = _sacrebleu_files(name, pair)
    elif source is not None and references:
        name, paths = Path(source).name, [source, *references]
    elif source is not None or references:
        missing = "--source" if references else "--reference"
        raise InputError(f"a test set needs sentences and their translations; add {missing} FILE")
    else:
        name, paths, caveat = "built-in sample", _sample_files(pair), _SAMPLE_CAVEAT
    # A few of sacreBLEU's sets lack a sentence, and are known to line up all the same.
    files = [lines[:limit] for lines in read_parallel(paths, allow_gaps=not is_own)]
    # BLEU counts an accent that is stored apart from its letter as a wrong word. A named set stays
    # as it is, so that its scores are those that others publish.
    if is_own:
        files = [[unicodedata.normalize("NFC", line) for line in lines] for lines in files]
    sources, *translations = files
    return TestSet(name, sources, translations, caveat)


def _sample_files(pair: str) -> list[Path]:
    source, target = parse_pair(pair)
    if source == target or not {source, target} <= set(_SAMPLE_LANGUAGES):
        raise InputError(
            f"the built-in sample has pairs of {', '.join(_SAMPLE_LANGUAGES)} but not {pair!r}; "
            "give --testset NAME, or --source FILE and --reference FILE"
        )
    return [_SAMPLE / f"news.{source}", _SAMPLE / f"news.{target}"]


def _sacrebleu_files(name: str, pair: str) -> list[str]:
    from sacrebleu.dataset import DATASETS
    from sacrebleu.utils import SACREBLEU_DIR

    if name not in DATASETS:
        if Path(name).is_file():
            cure = "give a file with --source and --reference"
        elif nearest := get_close_matches(name.lower(), DATASETS, n=1):
            cure = f"did you mean {nearest[0]!r}? `sacrebleu --list` names them all"
        else:
            cure = "`sacrebleu --list` names them all"
        raise InputError(f"sacreBLEU has no test set {name!r}; {cure}")
    dataset = DATASETS[name]
    if pair not in dataset.langpairs:
        pair = "-".join(parse_pair(pair))
    if pair not in dataset.langpairs:
        raise InputError(
            f"test set {name} has no pair {pair!r}; choose from {', '.join(dataset.langpairs)}"
        )
    try:
        return [dataset.get_source_file(pair), *dataset.get_reference_files(pair)]
    except (OSError, HTTPException) as error:
        raise InputError(
            f"cannot download test set {name} to {SACREBLEU_DIR} ({error}); check the network, "
            "or set SACREBLEU to a folder that holds it"
        ) from error
    except SystemExit as error:  # how sacreBLEU reports a bad certificate or checksum
        raise InputError(
            f"the download of test set {name} failed its checks; "
            f"delete {Path(SACREBLEU_DIR, name, 'raw')} and try again"
        ) from error
