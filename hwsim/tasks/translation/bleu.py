"""Translation quality: sacreBLEU's BLEU and chrF, each from 0 to 100."""

import re
from collections.abc import Sequence

import numpy as np

from hwsim.errors import InputError
from hwsim.models.languages import language
from hwsim.tasks.metric import Metric, Statistics

# Cantonese, Wu, Classical Chinese, Min, Hakka and Gan have codes of their own, but one script.
_WRITTEN_AS_CHINESE = {"yue", "wuu", "lzh", "nan", "hak", "gan"}
_NAMES = {"zh": "Chinese", "ja": "Japanese", "ko": "Korean"}


def _bleu(summed_statistics: Statistics) -> float:
    # sacreBLEU is slow to import, and costing a model does without it.
    from sacrebleu.metrics import BLEU

    length, reference_length, *ngrams = summed_statistics.tolist()
    matches, totals = ngrams[:4], ngrams[4:]
    return BLEU.compute_bleu(matches, totals, length, reference_length, smooth_method="exp").score


METRIC = Metric(
    name="BLEU",
    key="bleu",
    higher_is_better=True,
    of_sum=_bleu,
    decimals=2,
    default_max_loss=0.5,
    # References in another language, or shifted by a line, score from 0 to about 3.
    worst_plausible=5.0,
    # As measured on t5-small.
    usual_share_per_nat=0.6,
)


class Scorer:
    """Scores any number of systems against the same references.

    `references[r][i]` is the r-th reference for sentence i. `target_language`, in any spelling,
    selects the tokenizer as sacreBLEU's own command does for its short code.
    """

    def __init__(self, references: Sequence[Sequence[str]], target_language: str) -> None:
        from sacrebleu.metrics import BLEU, CHRF

        lengths = [len(reference) for reference in references]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise InputError(f"the references have {lengths} lines; give equal numbers above 0")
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
        # chrF's n-grams of a whole test set would take a hundred megabytes.
        self._chrf = CHRF(references=[reference[:1] for reference in references])
        self._references = references
        self._chrf_counts: dict[tuple[int, str], list[int]] = {}
        self.bleu_signature = str(self._bleu.get_signature())
        self.chrf_signature = str(self._chrf.get_signature())

    def statistics(self, translations: Sequence[str]) -> Statistics:
        """For each sentence: its length, the reference's, 4 n-gram matches and 4 n-gram totals."""
        # sacreBLEU's own significance tests take their statistics from this method.
        return np.array(self._bleu._extract_corpus_statistics(translations, None), dtype=np.int64)

    def chrf(self, translations: Sequence[str]) -> float:
        """Systems share many of their translations, and each is counted only once."""
        for index, translation in enumerate(translations):
            if (index, translation) not in self._chrf_counts:
                references = [[reference[index]] for reference in self._references]
                [counts] = self._chrf._extract_corpus_statistics([translation], references)
                self._chrf_counts[index, translation] = counts
        every = [self._chrf_counts[each] for each in enumerate(translations)]
        return self._chrf._aggregate_and_compute(every).score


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
