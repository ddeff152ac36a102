"""The one sentence that a report opens with."""

from hwsim.report.points import in_order
from hwsim.report.tables import Record, figure, interval
from hwsim.results.schema import passed
from hwsim.results.warnings import failure_in

# A sweep is given no budget. A search is, and writes its own sentence.
SWEEP_BLEU_LOSS = 0.5
# A handful of sentences may all come out as in float32, which gives an interval of no width.
FEWEST_SENTENCES = 100
FAILED = "No design is recommended, because float32 itself has failed to translate."


def bleu_budget(results: Record) -> float:
    return float(results["search"]["max_bleu_loss"]) if "search" in results else SWEEP_BLEU_LOSS


def recommended(results: Record) -> Record | None:
    """A search's choice, or a sweep's least energy with its whole interval inside the budget."""
    if failure_in(results):
        return None
    points = in_order(results)
    if "search" in results:
        return next((point for point in points if point["name"] == results.get("chosen")), None)
    if _objection(results):
        return None
    sound = [p for p in points if passed(p["rtl_check"]) and _lowest(p) >= -SWEEP_BLEU_LOSS]
    return min(sound, key=lambda point: point["energy_pj_per_token"], default=None)


def recommendation(results: Record) -> str:
    if failure_in(results):
        return FAILED
    if "search" in results:
        return str(results["search"]["recommendation"])
    if objection := _objection(results):
        return f"No design is recommended, because {objection}."
    best, testset = recommended(results), results["testset"]["name"]
    if best is None:
        sound = [point for point in in_order(results) if passed(point["rtl_check"])]
        nearest = max(sound, key=_lowest)
        return (
            f"No design is recommended: none that passed its RTL check is shown to lose at most "
            f"{SWEEP_BLEU_LOSS:g} BLEU on {testset}, and the nearest, {nearest['label']}, changes "
            f"it by {_change(nearest)}."
        )
    energy_pj = best["energy_pj_per_token"]
    return (
        f"Build {best['label']}, which needs the least energy of the swept designs within "
        f"{SWEEP_BLEU_LOSS:g} BLEU of float32: {figure(energy_pj / 1e6)} µJ a token, "
        f"{energy_pj / best['float32']['energy_pj_per_token']:.2f} of float32's, for a change of "
        f"{_change(best)} on {testset}."
    )


def _objection(results: Record) -> str | None:
    if results["testset"]["caveat"]:
        return "the built-in sample is too small to decide on: sweep a real test set"
    if results["sentences"] < FEWEST_SENTENCES:
        return f"deciding takes at least {FEWEST_SENTENCES} sentences: sweep a larger test set"
    if not any(passed(point["rtl_check"]) for point in results["points"]):
        return "none has passed its RTL check"
    return None


def _lowest(point: Record) -> float:
    return float(point["bleu_delta_ci"][0])


def _change(point: Record) -> str:
    return f"{point['bleu_delta']:+z.2f} ({interval(point)})"
