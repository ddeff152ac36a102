"""A search's findings in words."""

from collections.abc import Sequence

from hwsim.explore.search.goal import Figures, Goal, excess
from hwsim.report.recommendation import FEWEST_SENTENCES
from hwsim.results.schema import passed
from hwsim.tasks.translation.testset import TestSet

# Each objective's noun, the unit that it is shown in, and how many of its own units that is.
_SHOWN = {
    "energy": ("energy", "µJ a token", 1e6),
    "onchip-energy": ("on-chip energy", "µJ a token on the chip", 1e6),
    "memory": ("memory", "MB", 1e6),
    "area": ("area", "mm²", 1),
}
_VERDICTS = {
    "met": "meets the budget of {:g}",
    "unresolved": "leaves the budget of {:g} unresolved",
    "failed": "fails the budget of {:g}",
}
UNFINISHED = "The search has not finished: run the same command again."
FROM_SAMPLE = (
    "No design is recommended, because the built-in sample is model-written and too small to "
    "decide on: give --devset, or --dev-source and --dev-reference."
)


def progress_line(point: Figures, goal: Goal) -> str:
    return (
        f"{point['name']} on the {point['set']} set: BLEU {_change(point)}, KL {point['kl']:.2g}, "
        f"{_amount(point, goal)}: {point['verdict']}"
    )


def recommend(chosen: Figures, baseline: Figures, goal: Goal, scored_on: TestSet) -> str:
    """One sentence about two points that were scored on the same set."""
    machine, mean_bits = chosen["machine"], 32 / chosen["ideal_compression"]
    share = chosen[goal.objective] / baseline[goal.objective]
    doubts = _doubts(chosen, goal, scored_on)
    opening = "The search chose" if doubts or chosen["verdict"] == "failed" else "Build"
    where = scored_on.name + (", the set that it was chosen on," * (chosen["set"] != "test"))
    return (
        f"{opening} a {machine['rows']}x{machine['columns']} array of "
        f"{machine['max_weight_bits']}x{machine['max_activation_bits']}-bit multipliers with "
        f"{machine['sram_kib']:,} KiB of SRAM and a {machine['bus_bits']}-bit bus, for weights of "
        f"{mean_bits:.1f} bits on average: it needs {_amount(chosen, goal)}, {share:.2f} of the "
        f"{_SHOWN[goal.minimize][0]} of unified {baseline['weight_bits']} bits, and on {where} it "
        f"changes BLEU by {_change(chosen)}, which "
        f"{_VERDICTS[chosen['verdict']].format(goal.max_bleu_loss)}"
        f"{'; but ' * bool(doubts)}{', and '.join(doubts)}."
    )


def explain_none(trials: Sequence[Figures], goal: Goal) -> str:
    """Why none of the trials, which all have the held settings, will do."""
    within = [trial for trial in trials if not excess(trial, goal.limits)]
    if within:
        best = max(within, key=lambda trial: trial["bleu_delta"])
        which = "within the limits" if goal.limits else "that was tried"
        return (
            f"No design is recommended: the best {which} changes BLEU by {_change(best)} on the "
            f"development set, and the budget is {goal.max_bleu_loss:g}."
        )
    nearest = min(trials, key=lambda trial: excess(trial, goal.limits))
    return (
        "No design is recommended: none that was tried keeps to the limits, and the nearest has "
        f"{nearest['area_mm2']:.3g} mm² and a latency of {nearest['latency_ms']:.3g} ms."
    )


def _doubts(chosen: Figures, goal: Goal, scored_on: TestSet) -> list[str]:
    sentences = len(scored_on.sources)
    doubts = {
        "its Verilog differs from the golden model": not passed(chosen["rtl_check"]),
        "its latency there is over the limit": excess(chosen, goal.limits),
        f"a set of {sentences} is too small to rely on": sentences < FEWEST_SENTENCES,
    }
    return [doubt for doubt, holds in doubts.items() if holds]


def _amount(point: Figures, goal: Goal) -> str:
    _, unit, scale = _SHOWN[goal.minimize]
    amount = point[goal.objective] / scale
    return f"{amount:,.0f} {unit}" if amount >= 100 else f"{amount:.3g} {unit}"


def _change(point: Figures) -> str:
    lowest, highest = point["bleu_delta_ci"]
    return f"{point['bleu_delta']:+z.2f} ({lowest:+z.2f} to {highest:+z.2f})"
