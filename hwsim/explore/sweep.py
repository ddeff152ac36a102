"""A sweep from end to end: check the input, measure each point, and write the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwsim import defaults, progress
from hwsim.cost.estimate import float_shape_only_graph
from hwsim.cost.technologies.loading import load_technology
from hwsim.design import Design
from hwsim.design.limits import check_batch, check_beam
from hwsim.eda.simulators import require_simulator
from hwsim.explore import provenance
from hwsim.explore.grid import Values, design_grid
from hwsim.models.languages import parse_pair
from hwsim.report.rendering import render
from hwsim.results import folder
from hwsim.results.records import Results, conflict, load_results, merge
from hwsim.results.schema import passed
from hwsim.tasks.translation.bleu import Scorer
from hwsim.tasks.translation.testset import load_testset

if TYPE_CHECKING:
    from hwsim.quantization.qat.options import Learning


def sweep(
    model: str | Path = defaults.MODEL,
    pair: str | None = None,
    *,
    bits: Values | None = None,
    design: Design | str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Values] | None = None,
    testset: str | None = None,
    source: str | Path | None = None,
    references: Sequence[str | Path] | str | Path = (),
    limit: int | None = None,
    calibration: str | Path | None = None,
    learning: "Learning | None" = None,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
    out: str | Path = defaults.SWEEP_FOLDER,
    overwrite: bool = False,
    scheduler: Any = None,
) -> Results:
    """Measure each design of a grid, check its RTL, and write the report into `out`.

    `pair` is the model's own by default.

    The grid starts from `design`. Each width in `bits` overrides that, then `settings`, then each
    combination of the values in `vary`. The test set is sacreBLEU's `testset`, or `source` and
    `references`, or else the built-in sample. Points that an earlier sweep of the same model and
    data left in `out` are kept. A failed RTL check is not raised: see `Results.mismatched`.

    `scheduler` is the address of a Dask scheduler, or a `distributed.Client`, whose workers then
    do the work.
    """
    designs = design_grid(design, bits, settings or {}, vary or {})
    points = {design.name + (learning.suffix if learning else ""): design for design in designs}
    check_beam(beam)
    check_batch(batch)
    prices = load_technology(technology)
    pair = provenance.language_pair(model, pair)
    source_language, target_language = parse_pair(pair)
    references = [references] if isinstance(references, str | Path) else references
    data = load_testset(pair, name=testset, source=source, references=references, limit=limit)
    scorer = Scorer(data.references, target_language)
    recipe = provenance.describe_recipe(calibration, learning, source_language)
    require_simulator()

    with folder.open_folder(out) as output:
        # These import PyTorch, which takes seconds: all that can be refused without it has been.
        from hwsim.explore import preflight
        from hwsim.explore.cluster.runner import open_runner
        from hwsim.explore.experiment import Experiment
        from hwsim.models.loading import check_model, load_model

        check_model(model, pair)
        progress.note(f"Loading {model}")
        loaded = load_model(model, pair)
        preflight.check_designs(model, designs, batch, beam)
        preflight.check_texts(loaded, data.sources, calibration, learning)
        results = provenance.describe_run(loaded, data, scorer, prices, beam, batch)
        planned = {**results, "points": [{"name": name, **recipe} for name in points]}
        earlier = folder.earlier_results(output, overwrite, lambda old: conflict(old, planned))
        folder.check_points(output, points)

        with open_runner(scheduler, loaded, calibration=calibration, learning=learning) as runner:
            graph = float_shape_only_graph(model)
            experiment = Experiment(runner, graph, data, scorer, prices, beam, batch, output)
            results.update(float=experiment.measure_float(designs[0].machine), points=[])
            experiment.check_float()
            if earlier is None:
                output.clear()
            else:
                results = merge(earlier, results)
            folder.save(results, output)
            experiment.write_float()

            records = runner.map(lambda name: experiment.measure(name, points[name]), points)
            for number, record in enumerate(records, start=1):
                results = merge(results, Results(results, points=[record]))
                folder.save(results, output)
                progress.note(f"[{number}/{len(points)}] {_one_line(record)}")
        results = load_results(output.root)
        render(results, output)
    if kept := [point["name"] for point in results["points"] if point["name"] not in points]:
        progress.note(f"Kept from an earlier sweep in this folder: {', '.join(kept)}")
    return results


def _one_line(point: dict[str, Any]) -> str:
    verdict = "equals" if passed(point["rtl_check"]) else "DIFFERS FROM"
    return (
        f"{point['name']}: BLEU {point['bleu']:.2f} ({point['bleu_delta']:+z.2f}), "
        f"KL {point['kl']:.2g}; the RTL {verdict} the golden model"
    )
