"""A sweep from end to end: check the input, measure each point, and write the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hwsim import defaults, progress
from hwsim.design import Design
from hwsim.explore.experiment import Experiment
from hwsim.explore.grid import Running, Values, case_grid
from hwsim.explore.study import open_study
from hwsim.quantization.qat.options import Learning
from hwsim.report.notebook import ResultsDict
from hwsim.tasks.registry import task_of
from hwsim.tasks.task import DataOptions, Settings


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
    text: str | Path | None = None,
    examples: str | Path | None = None,
    limit: int | None = None,
    context: int | None = None,
    calibration: str | Path | None = None,
    learning: Learning | None = None,
    beam: int = 1,
    batch: int = 1,
    source_tokens: int | None = None,
    output_tokens: int | None = None,
    technology: str | Path | None = None,
    out: str | Path = defaults.SWEEP_FOLDER,
    overwrite: bool = False,
    scheduler: Any = None,
    threads: int | None = None,
) -> ResultsDict:
    """Measure each design of a grid, check its RTL, and write the report into `out`.

    The grid starts from `design`. Each width in `bits` overrides that, then `settings`, then each
    combination of the values in `vary`, which also takes `batch` and `beam`. Points that an earlier
    sweep of the same model and data left in `out` are kept. A failed RTL check is not raised: see
    `.mismatched`.

    The task follows from the model. A translation model takes sacreBLEU's `testset`, or `source`
    and `references`; `pair` is its own by default. A language model takes `text`, in windows of
    `context` tokens, and is costed for `output_tokens` after a prompt of `source_tokens`. Without
    data, both use a built-in sample. A classifier takes `examples`.

    `scheduler` is the address of a Dask scheduler, or a `distributed.Client`, whose workers then
    do the work. Without one, it runs on `threads` cores, by default all. They change no result.
    """
    cases = case_grid(design, bits, settings or {}, vary or {}, Running(batch, beam))
    options = DataOptions(testset, source, references, text, examples)
    task_at = {
        each: task_of(model, Settings(pair, each, context, source_tokens, output_tokens), options)
        for each in {beam, *(case.running.beam for case in cases)}
    }
    task = task_at[beam]
    data = task.load_data(options, limit)
    with open_study(
        model,
        task,
        cases,
        data,
        calibration=calibration,
        learning=learning,
        batch=batch,
        technology=technology,
        out=out,
        overwrite=overwrite,
        scheduler=scheduler,
        threads=threads,
    ) as study:
        experiments = {
            running: Experiment(study, data, task_at[running.beam], running.batch)
            for _, running in cases
        }

        def begin() -> None:
            # A beam changes float32's outputs too, and a batch changes none.
            for experiment in {running.beam: e for running, e in experiments.items()}.values():
                experiment.check_float()
            study.begin(experiments[cases[0].running], cases[0].design)

        # A setting that is stated at this model's default gives the same point as none.
        swept = {study.name_of(case): case for case in cases}
        jobs = [(experiments[case.running], case.design, None) for case in swept.values()]
        study.record(jobs, begin)
    if kept := [point.name for point in study.results.points if point.name not in swept]:
        progress.note(f"Kept from an earlier sweep in this folder: {', '.join(kept)}")
    return ResultsDict.of(study.results)
