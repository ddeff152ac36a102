"""The Pareto fronts: quality against energy, memory and area."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from hwsim.report.figures.scores import Series, finish_scores, plot_intervals, series_of
from hwsim.report.figures.style import COLOURS, INK, add_legend, lay_out, new_figure
from hwsim.report.notes import caption, subject
from hwsim.report.points import families, in_order, pareto_front, trials
from hwsim.report.recommendation import recommended
from hwsim.results.records import Results, Trial
from hwsim.tasks.metric import Metric

_FRONT_GREY = "#aeb8c2"
_BUDGET_GREEN = "#087a55"
# Points that lie closer than this cannot be told apart with a pointer.
_SPOT_INCHES = 0.11
# Among more, only the front is labelled.
_MOST_LABELS = 8
_ROLES = {"baseline": "unified width", "finalist": "searched"}


class Spot(NamedTuple):
    """Where these points lie, in shares of the figure's width and height."""

    left: float
    top: float
    names: list[str]


class _Cost(NamedTuple):
    title: str
    unit: str
    key: str
    scale: float = 1e6

    def of(self, point: Trial) -> float:
        return float(getattr(point, self.key) / self.scale)


_COSTS = (
    _Cost("Total energy", "µJ per {}", "energy_pj_per_token"),
    _Cost("On-chip energy", "µJ per {}", "onchip_energy_pj_per_token"),
    _Cost("Memory", "MB of model and any KV cache", "model_and_cache_bytes"),
    _Cost("Area", "mm² of logic, SRAM and any DRAM interfaces", "total_area_mm2", 1),
)


def draw_tradeoff(results: Results) -> Figure:
    groups = _by_role(results, in_order(results)) if results.search else families(results)
    notes = caption(results), results.testset.caveat
    return _draw(results, series_of(groups), results.float32.score, *notes)


def draw_trials(results: Results) -> Figure | None:
    """A figure of its own, since a score on one set says little of that on another."""
    if not (results.search and (tried := trials(results))):
        return None
    development = results.search.development
    notes = subject(results, development=True), development.caveat
    return _draw(results, series_of(_by_role(results, tried)), development.score, *notes)


def spots(figure: Figure) -> list[Spot]:
    """The places of the points, once the figure has been laid out."""
    found: list[Spot] = []
    width, height = figure.get_size_inches()
    for axes in figure.axes:
        for line in filter(lambda line: line.get_gid(), axes.lines):
            [(x, y)] = (axes.transData - figure.transFigure).transform(line.get_xydata())
            name = str(line.get_gid()).partition(":")[2]
            for spot in found:
                if math.hypot((spot.left - x) * width, (1 - spot.top - y) * height) < _SPOT_INCHES:
                    spot.names.append(name)
                    break
            else:
                found.append(Spot(x, 1 - y, [name]))
    return found


def _by_role(results: Results, points: Sequence[Trial]) -> dict[str, list[Trial]]:
    """The chosen design goes with the trials that it was one of."""
    roles = {point.name: point.role for point in (*points, *trials(results))}
    groups: dict[str, list[Trial]] = {label: [] for label in (*_ROLES.values(), "swept")}
    for point in points:
        groups[_ROLES.get(str(roles[point.name]), "swept")].append(point)
    return groups


def _draw(
    results: Results, series: list[Series], float_score: float, measured_on: str, caveat: str | None
) -> Figure:
    points = [point for each in series for point in each.points]
    costs = [cost._replace(unit=cost.unit.format(results.wording.unit)) for cost in _COSTS]
    method = "Bars are 95% intervals. Energy and area are estimated."
    figure = new_figure(7.2, f"{measured_on}. {method}", caveat)
    panels = figure.subplots(2, 2, sharey=True)
    choice, metric, budget = recommended(results), results.metric, results.goal.max_loss
    best = choice.name if choice else None
    for axes, cost in zip(panels.flat, costs, strict=True):
        _panel(axes, cost, series, best, metric)
        look = {"color": _BUDGET_GREEN, "linewidth": 1, "linestyle": ":"}
        axes.axhline(metric.loss(budget), label=f"the budget, {budget:g} {metric.name}", **look)
        finish_scores(axes, points, metric, float_score, budget)
        if not axes.get_subplotspec().is_first_col():
            axes.set_ylabel("")
    add_legend(figure, panels[0, 0])
    lay_out(figure)
    for axes, cost in zip(panels.flat, costs, strict=True):
        _name_points(axes, points, cost.of, best, metric)
    return figure


def _panel(axes: Axes, cost: _Cost, series: list[Series], best: str | None, metric: Metric) -> None:
    points = [point for each in series for point in each.points]
    front = pareto_front(points, cost.of, metric)
    # No design lies between two points, so the front is a staircase.
    xs = [*map(cost.of, front), max(map(cost.of, points))]
    ys = [point.delta for point in (*front, front[-1])]
    axes.step(xs, ys, where="post", color=_FRONT_GREY, linewidth=1.8, label="Pareto front")
    for label, members, look in series:
        plot_intervals(axes, list(map(cost.of, members)), members, look["color"])
        if len(series) <= len(COLOURS):
            axes.plot([], [], linestyle="", label=label, **look)
        for point in members:
            place = cost.of(point), point.delta
            fill, zorder = (look["color"], 4) if point in front else ("white", 3)
            gid = f"{cost.key}:{point.name}"
            axes.plot(*place, gid=gid, markerfacecolor=fill, zorder=zorder, **look)
    for point in filter(lambda point: point.name == best, points):
        ring: dict[str, Any] = {"markersize": 13, "markerfacecolor": "none", "color": INK}
        axes.plot(cost.of(point), point.delta, "o", label="recommended", **ring)
    axes.set(title=cost.title, xlabel=cost.unit)
    axes.margins(x=0.14)
    axes.locator_params(axis="x", nbins=5)


def _name_points(
    axes: Axes,
    points: Sequence[Trial],
    cost: Callable[[Trial], float],
    best: str | None,
    metric: Metric,
) -> None:
    """Label each point at the first of its corners that is free, or else not at all."""
    places = {point.name: (cost(point), point.delta) for point in points}
    # A label keeps further from other points than from its own, so that it is not taken for theirs.
    reach = 9 * axes.figure.dpi / 72
    centres = dict(zip(places, axes.transData.transform([*places.values()]), strict=True))
    taken: list[Bbox] = []
    front = pareto_front(points, cost, metric)
    for point in sorted(points, key=lambda point: (point.name != best, point not in front)):
        if len(points) > _MOST_LABELS and point not in front and point.name != best:
            return
        label = axes.annotate(
            point.label,
            places[point.name],
            xytext=(0, 0),
            textcoords="offset points",
            fontsize=8,
            bbox={"facecolor": "white", "linewidth": 0, "pad": 0.5, "alpha": 0.85},
            zorder=2.5,  # over the lines, and under the markers
        )
        others = [Bbox([at - reach, at + reach]) for n, at in centres.items() if n != point.name]
        gap = 8 if point.name == best else 5
        for x, y in ((1, -1), (-1, 1), (1, 1), (-1, -1)):
            label.set(ha="left" if x > 0 else "right", va="bottom" if y > 0 else "top")
            label.xyann = (gap * x, 4 * y)
            box = label.get_window_extent()
            is_inside = all(axes.bbox.contains(*corner) for corner in box.corners())
            if is_inside and not box.count_overlaps(taken + others):
                taken.append(box)
                break
        else:
            label.remove()
