"""The one sentence that a report opens with. A search's is written once, and stored."""

from collections.abc import Sequence

from hwsim.progress import counted
from hwsim.report.points import in_order
from hwsim.report.tables import figure
from hwsim.results.costs import Costs
from hwsim.results.goal import LIMITED, Goal, excess
from hwsim.results.records import Point, Results, Trial
from hwsim.results.warnings import failure_in
from hwsim.tasks.metric import Metric

UNFINISHED = "The search has not finished: run the same command again."
_FAILED = "No design is recommended, because float32 itself has failed at the task."
_VERDICTS = {
    "met": "meets the budget of {:g}",
    "unresolved": "leaves the budget of {:g} unresolved",
    "failed": "fails the budget of {:g}",
}


def recommended(results: Results) -> Point | None:
    """A search's choice, or a sweep's least energy with its whole interval inside the budget."""
    if failure_in(results):
        return None
    points, goal = in_order(results), results.goal
    if results.search:
        return next((point for point in points if point.name == results.chosen), None)
    if _objection(results):
        return None
    met = [point for point in _eligible(results) if goal.verdict(point.interval) == "met"]
    return min(met, key=goal.amount, default=None)


def recommendation(results: Results) -> str:
    if failure_in(results):
        return _FAILED
    if results.search:
        return results.search.recommendation
    if objection := _objection(results):
        return f"No design is recommended, because {objection}."
    best, goal, metric = recommended(results), results.goal, results.metric
    budget, testset = f"{goal.max_loss:g} {metric.name}", results.testset.name
    if best is None:
        nearest = min(_eligible(results), key=lambda point: max(map(metric.loss, point.interval)))
        return (
            f"No design is recommended: none that passed its RTL check is shown to lose at most "
            f"{budget} on {testset}, and the nearest, {nearest.label}, changes it by "
            f"{_change(nearest, metric)}."
        )
    share = best.energy_pj_per_token / best.float32.energy_pj_per_token
    return (
        f"Build {best.label}, which needs the least energy of the swept designs within {budget} of "
        f"float32: {_amount(best, goal)}, {share:.2f} of an ideal float32 machine's, for a "
        f"change of {_change(best, metric)} on {testset}."
    )


def for_choice(results: Results, chosen: Point, baseline: Point) -> str:
    """A search's sentence about two points that were scored on the same set."""
    goal, metric, machine = results.goal, results.metric, chosen.machine
    doubts = []
    if not chosen.rtl_check.passed:
        doubts.append("its Verilog differs from the golden model")
    for key, limit in goal.limits.items():
        if getattr(chosen, key) > limit:
            doubts.append(f"its {LIMITED[key][0]} there is over the limit")
    if results.examples < results.task_type.fewest_examples:
        doubts.append(f"a set of {results.examples} is too small to rely on")
    verdict, where = goal.verdict(chosen.interval), results.testset.name
    if chosen.set != "test":
        where += ", the set that it was chosen on,"
    opening = "The search chose" if doubts or verdict == "failed" else "Build"
    ending = f"; but {', and '.join(doubts)}." if doubts else "."
    lanes = f"{counted(chosen.lanes, 'lane')}, " if chosen.lanes else ""
    block = chosen.numerics.get("weight_block")
    blocks = f", in blocks of {block}" if block else ""
    bus = f"a {machine.bus_bits}-bit bus"
    if chosen.dram_channels:
        bus += f" to {counted(chosen.dram_channels, 'channel')} of {chosen.dram}"
    power = f"at {figure(chosen.power_w)} W, " if chosen.power_w else ""
    return (
        f"{opening} a {machine.rows}x{machine.columns} array of "
        f"{machine.max_weight_bits}x{machine.max_activation_bits}-bit multipliers with {lanes}"
        f"{machine.sram_kib:,} KiB of SRAM and {bus}, for weights of "
        f"{32 / chosen.ideal_compression:.1f} bits on average{blocks}: "
        f"{power}it needs {_amount(chosen, goal)}, "
        f"{goal.amount(chosen) / goal.amount(baseline):.2f} of the {goal.objective.noun} of "
        f"unified {baseline.weight_bits} bits, and on {where} it changes {metric.name} by "
        f"{_change(chosen, metric)}, which {_VERDICTS[verdict].format(goal.max_loss)}{ending}"
    )


def for_no_choice(results: Results, trials: Sequence[Trial]) -> str:
    """Why none of a search's trials, which all have the held settings, will do."""
    if failure_in(results):
        return _FAILED
    if results.search and results.search.development.caveat:
        return (
            "No design is recommended, because the built-in sample is model-written and too small "
            f"to decide on: give {results.wording.development_options}."
        )
    goal, metric = results.goal, results.metric
    if within := [trial for trial in trials if not excess(trial, goal.limits)]:
        best = min(within, key=lambda trial: metric.loss(trial.delta))
        which = "within the limits" if goal.limits else "that was tried"
        return (
            f"No design is recommended: the best {which} changes {metric.name} by "
            f"{_change(best, metric)} on the development set, and the budget is {goal.max_loss:g}."
        )
    nearest = min(trials, key=lambda trial: excess(trial, goal.limits))
    figures = (f"{figure(getattr(nearest, key))} {LIMITED[key][1]}" for key in goal.limits)
    return (
        "No design is recommended: none that was tried keeps to the limits, and the nearest takes "
        f"{' and '.join(figures)}."
    )


def progress_line(row: Trial, goal: Goal) -> str:
    metric = goal.metric
    line = (
        f"{row.name} on the {row.set} set: {metric.name} {metric.text(row.score)}, a change of "
        f"{_change(row, metric)}, KL {row.kl:.2g}, {_amount(row, goal)}"
    )
    if row.verdict:
        line += f"; it {_VERDICTS[row.verdict].format(goal.max_loss)}"
    if isinstance(row, Point):
        line += f"; the RTL {'equals' if row.rtl_check.passed else 'DIFFERS FROM'} the golden model"
    return line


def _eligible(results: Results) -> list[Point]:
    """The points that passed their RTL check, and were scored on enough examples."""
    fewest = results.task_type.fewest_examples
    return [p for p in in_order(results) if p.rtl_check.passed and results.examples_of(p) >= fewest]


def _objection(results: Results) -> str | None:
    if results.testset.caveat:
        return "the built-in sample is too small to decide on: sweep a real test set"
    if results.examples < (fewest := results.task_type.fewest_examples):
        examples = counted(fewest, results.wording.example)
        return f"deciding takes at least {examples}: sweep a larger test set"
    if not _eligible(results):
        return "none has passed its RTL check"
    return None


def _amount(costs: Costs, goal: Goal) -> str:
    return f"{figure(goal.amount(costs) / goal.objective.scale)} {goal.objective.unit}"


def _change(row: Trial, metric: Metric) -> str:
    return f"{metric.delta_text(row.delta)} ({metric.delta_text(*row.interval)})"
