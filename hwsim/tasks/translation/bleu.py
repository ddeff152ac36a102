"""Translation quality: sacreBLEU's BLEU and chrF, and the uncertainty of a BLEU difference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics import BLEU, CHRF

from hwsim.errors import InputError
from hwsim.models.languages import language

RESAMPLES = 1000
# Cantonese, Wu, Classical Chinese, Min, Hakka and Gan have codes of their own, but one script.
_WRITTEN_AS_CHINESE = {"yue", "wuu", "lzh", "nan", "hak", "gan"}
_NAMES = {"zh": "Chinese", "ja": "Japanese", "ko": "Korean"}


@dataclass(frozen=True)
class Score:
    """Corpus scores from 0 to 100."""

    bleu: float
    chrf: float
    # A row for each sentence: its length, the reference's, 4 n-gram matches and 4 n-gram totals.
    sentence_statistics: NDArray[np.int64] = field(repr=False, compare=False)


@dataclass(frozen=True)
class BleuDelta:
    """A system's BLEU less the baseline's, and the 95% interval of that difference."""

    delta: float
    interval: tuple[float, float]


class Scorer:
    """Scores any number of systems against the same references.

    `references[r][i]` is the r-th reference for sentence i. `target_language`, in any spelling,
    selects the tokenizer as sacreBLEU's own command does for its short code.
    """

    def __init__(self, references: Sequence[Sequence[str]], target_language: str) -> None:
        lengths = [len(reference) for reference in references]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise InputError(f"the references have {lengths} lines; give equal numbers above 0")
        self._sentences = lengths[0]
        code = language(target_language)
        if code in _WRITTEN_AS_CHINESE:
            code = "zh"
        for written in map(_east_asian_language, references):
            if written and written != code:
                raise InputError(
                    f"the references are in {_NAMES[written]}, but the target language is "
                    f"{target_language}, so BLEU would not find their words; end --pair with "
                    f"-{written}, or give other references"
                )
        try:
            self._bleu = BLEU(trg_lang=code, references=references)
        except RuntimeError as error:  # Japanese and Korean need a word segmenter
            raise InputError(
                f"BLEU for {target_language!r} needs a tokenizer that is not installed; "
                f"run pip install 'sacrebleu[{code}]'"
            ) from error
        self._chrf = CHRF(references=references)
        self.bleu_signature = str(self._bleu.get_signature())
        self.chrf_signature = str(self._chrf.get_signature())

    def score(self, translations: Sequence[str]) -> Score:
        if len(translations) != self._sentences:
            raise InputError(
                f"got {len(translations)} translations for {self._sentences} references; "
                "give one for each"
            )
        # sacreBLEU's own significance tests take their statistics from this method.
        rows = self._bleu._extract_corpus_statistics(translations, None)
        statistics = np.array(rows, dtype=np.int64)
        chrf = self._chrf.corpus_score(translations, None).score
        return Score(_bleu(statistics.sum(axis=0)), chrf, statistics)


def bleu_delta(system: Score, baseline: Score, seed: int = 0) -> BleuDelta:
    """Compare two scores on the same sentences by the paired bootstrap (Koehn 2004).

    Both systems are scored on each resample, so how hard its sentences are cancels out.
    """
    ours, theirs = system.sentence_statistics, baseline.sentence_statistics
    sentences = len(ours)
    if len(theirs) != sentences:
        raise InputError(
            f"cannot pair {sentences} sentences with {len(theirs)}; score both on one test set"
        )
    rng = np.random.default_rng(seed)
    deltas = np.empty(RESAMPLES)
    for resample in range(RESAMPLES):
        times_drawn = np.bincount(rng.integers(sentences, size=sentences), minlength=sentences)
        deltas[resample] = _bleu(times_drawn @ ours) - _bleu(times_drawn @ theirs)
    low, high = np.percentile(deltas, [2.5, 97.5])
    return BleuDelta(system.bleu - baseline.bleu, (float(low), float(high)))


def _east_asian_language(sentences: Sequence[str]) -> str | None:
    """The language of text that is plainly Chinese, Japanese or Korean, by its script."""
    text = "".join(sentences)
    han, kana, hangul = (
        re.subn(f"[{letters}]", "", text)[1]
        for letters in ("\u3400-\u9fff", "\u3041-\u30fa", "\uac00-\ud7a3")
    )
    # A third of the letters is most of the words, since one character stands for several letters.
    if 3 * (han + kana + hangul) <= sum(map(str.isalpha, text)):
        return None
    if hangul > han + kana:
        return "ko"
    return "ja" if 10 * kana > han else "zh"


def _bleu(summed_statistics: NDArray[np.int64]) -> float:
    length, reference_length, *ngrams = summed_statistics.tolist()
    matches, totals = ngrams[:4], ngrams[4:]
    return BLEU.compute_bleu(matches, totals, length, reference_length, smooth_method="exp").score
