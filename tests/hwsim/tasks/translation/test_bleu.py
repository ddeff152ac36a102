import math
import random

import numpy as np
import pytest
import sacrebleu

from hwsim.errors import InputError
from hwsim.tasks import metric
from hwsim.tasks.translation.bleu import METRIC, Scorer
from hwsim.tasks.translation.testset import load_testset

REFERENCE = load_testset("en-de", limit=30).references[0]


def bleu_of(scorer, translations):
    return METRIC.score(scorer.statistics(translations))


def drop_words(sentences, share, seed):
    rng = random.Random(seed)
    return [" ".join(w for w in line.split() if rng.random() >= share) for line in sentences]


@pytest.mark.parametrize("references", [[REFERENCE], [REFERENCE, drop_words(REFERENCE, 0.3, 9)]])
@pytest.mark.parametrize("share", [0.0, 0.2, 0.9, 1.0])
def test_scores_and_signatures_are_sacrebleus(references, share):
    translations = drop_words(REFERENCE, share, 0)
    bleu, chrf = sacrebleu.BLEU(), sacrebleu.CHRF()
    scorer = Scorer(references, "de")
    assert bleu_of(scorer, translations) == bleu.corpus_score(translations, references).score
    assert scorer.chrf(translations) == chrf.corpus_score(translations, references).score
    assert scorer.bleu_signature == str(bleu.get_signature())
    assert scorer.chrf_signature == str(chrf.get_signature())


def test_bleu_worked_out_on_paper():
    # Every n-gram matches, so only the brevity penalty for 4 words against 5 is left.
    assert bleu_of(Scorer([["a b c d e"]], "de"), ["a b c d"]) == pytest.approx(
        100 * math.exp(1 - 5 / 4)
    )


def test_chinese_is_split_into_characters():
    scorer = Scorer([["今天天气很好"]], "zh")
    assert "tok:zh" in scorer.bleu_signature
    assert bleu_of(scorer, ["今天天气很"]) == pytest.approx(100 * math.exp(1 - 6 / 5))


def test_a_missing_word_segmenter_names_its_package(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    with pytest.raises(InputError, match=r"sacrebleu\[ja\]"):
        Scorer([["こんにちは"]], "ja")


def test_the_interval_equals_rescoring_each_resample_from_its_text(monkeypatch):
    monkeypatch.setattr(metric, "RESAMPLES", 40)
    system, baseline = drop_words(REFERENCE, 0.3, 1), drop_words(REFERENCE, 0.1, 2)
    rng = np.random.default_rng(5)
    deltas = []
    for _ in range(40):
        drawn = rng.integers(len(REFERENCE), size=len(REFERENCE))
        ours, theirs, truth = ([text[i] for i in drawn] for text in (system, baseline, REFERENCE))
        deltas.append(
            sacrebleu.corpus_bleu(ours, [truth]).score
            - sacrebleu.corpus_bleu(theirs, [truth]).score
        )
    scorer = Scorer([REFERENCE], "de")
    interval = METRIC.interval(scorer.statistics(system), scorer.statistics(baseline), seed=5)
    assert interval == list(np.percentile(deltas, [2.5, 97.5]))


def test_a_worse_system_has_an_interval_below_zero_and_its_equal_has_none():
    scorer = Scorer([REFERENCE], "de")
    worse, baseline = (scorer.statistics(drop_words(REFERENCE, share, 0)) for share in (0.3, 0.1))
    interval = METRIC.interval(worse, baseline)
    assert interval[0] < METRIC.score(worse) - METRIC.score(baseline) < interval[1] < 0
    assert METRIC.interval(worse, baseline) == interval != METRIC.interval(worse, baseline, seed=1)
    assert METRIC.interval(baseline, baseline) == [0, 0]


def test_mismatched_counts_are_refused():
    for references in ([], [[]], [["a"], ["a", "b"]]):
        with pytest.raises(InputError, match="give equal numbers above 0"):
            Scorer(references, "de")


CHINESE = ["今天早上我们一起去了图书馆。", "这台 GPU 的功耗比预期低很多。"]
JAPANESE = ["今朝、私たちは一緒に図書館へ行きました。"]
KOREAN = ["오늘 아침 우리는 함께 도서관에 갔다."]


@pytest.mark.parametrize("code", ["zh", "zho", "cmn_Hans", "zh_cn", "ZH-Hant", "yue"])
def test_every_spelling_of_chinese_gives_its_tokenizer(code):
    translations = ["今天下午我们一起去了图书馆。", CHINESE[1]]
    expected = sacrebleu.corpus_bleu(translations, [CHINESE], tokenize="zh").score
    assert bleu_of(Scorer([CHINESE], code), translations) == pytest.approx(expected)
    assert expected > 70


@pytest.mark.parametrize(
    ("references", "code", "name"),
    [
        ([CHINESE], "de", "Chinese"),
        ([CHINESE], "jpn", "Chinese"),
        ([["Eins.", "Zwei."], CHINESE], "de", "Chinese"),
        ([JAPANESE], "zh", "Japanese"),
        ([KOREAN], "kr", "Korean"),
    ],
)
def test_east_asian_references_under_another_code_are_refused(references, code, name):
    with pytest.raises(InputError, match=f"references are in {name}, but .* {code}"):
        Scorer(references, code)


def test_a_quoted_name_leaves_the_language_as_it_is():
    assert "tok:13a" in Scorer([["Die Stadt 北京 liegt im Norden."]], "deu").bleu_signature
