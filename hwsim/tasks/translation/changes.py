"""The translations that quantization changed most."""

from collections.abc import Sequence
from typing import Any

from hwsim.tasks.task import TestSet

MOST_SENTENCES = 10


def describe_changes(
    testset: TestSet, baseline: Sequence[str], translations: Sequence[str]
) -> dict[str, Any]:
    """How many translations differ from the baseline's, and those that are least like it."""
    from sacrebleu.metrics import CHRF  # Costing a model should not wait for it.

    chrf = CHRF()
    similarity = {
        index: chrf.sentence_score(ours, [theirs]).score
        for index, (ours, theirs) in enumerate(zip(translations, baseline, strict=True))
        if ours != theirs
    }

    def describe(index: int) -> dict[str, Any]:
        references = [reference[index] for reference in testset.references]
        before, after = (
            chrf.sentence_score(texts[index], references).score
            for texts in (baseline, translations)
        )
        return {
            "number": index + 1,
            "similarity": round(similarity[index], 1),
            "chrf_delta": round(after - before, 1),
            "source": testset.sources[index],
            "reference": references[0],
            "float32": baseline[index],
            "translation": translations[index],
        }

    least_alike = sorted(similarity, key=similarity.__getitem__)[:MOST_SENTENCES]
    return {"changed": len(similarity), "changed_sentences": list(map(describe, least_alike))}
