"""A sweep from end to end: check the input, measure each point, and write the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hwsim import defaults, progress
from hwsim.design import Design
from hwsim.explore.experiment import Experiment
from hwsim.explore.grid import Values, design_grid
from hwsim.explore.study import open_study
from hwsim.quantization.qat.options import Learning
from hwsim.report.notebook import ResultsDict
from hwsim.tasks.registry import task_of
from hwsim.tasks.task import DataOptions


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
    learning: Learning | None = None,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
    out: str | Path = defaults.SWEEP_FOLDER,
    overwrite: bool = False,
    scheduler: Any = None,
) -> ResultsDict:
    """Measure each design of a grid, check its RTL, and write the report into `out`.

    `pair` is the model's own by default.

    The grid starts from `design`. Each width in `bits` overrides that, then `settings`, then each
    combination of the values in `vary`. The test set is sacreBLEU's `testset`, or `source` and
    `references`, or else the built-in sample. Points that an earlier sweep of the same model and
    data left in `out` are kept. A failed RTL check is not raised: see `.mismatched`.

    `scheduler` is the address of a Dask scheduler, or a `distributed.Client`, whose workers then
    do the work.
    """
    designs = design_grid(design, bits, settings or {}, vary or {})
    task = task_of(model, pair, beam)
    data = task.load_data(DataOptions(testset, source, references), limit)
    with open_study(
        model,
        task,
        designs,
        data,
        calibration=calibration,
        learning=learning,
        batch=batch,
        technology=technology,
        out=out,
        overwrite=overwrite,
        scheduler=scheduler,
    ) as study:
        experiment = Experiment(study, data)
        experiment.check_float()
        study.begin(experiment, designs[0].machine)
        study.record(experiment, dict.fromkeys(designs))
    swept = set(map(study.name_of, designs))
    if kept := [point.name for point in study.results.points if point.name not in swept]:
        progress.note(f"Kept from an earlier sweep in this folder: {', '.join(kept)}")
    return ResultsDict.of(study.results)
