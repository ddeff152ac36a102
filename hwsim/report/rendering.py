"""Writes every view of the results."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from hwsim.errors import InputError
from hwsim.files import OutputFolder
from hwsim.report import exports, tables
from hwsim.report.latex import as_latex
from hwsim.report.notebook import ResultsDict
from hwsim.results import folder
from hwsim.results.merging import incompatibility, merge, published, with_warnings
from hwsim.results.records import Results


def write_report(
    results: str | Path | Sequence[str | Path], out: str | Path, *, overwrite: bool = False
) -> ResultsDict:
    """Render one or more results.json of the same model and data into `out`, as one report.

    It writes no sentence, checkpoint or Verilog, so `out` can be published as it is. Only results
    that are rendered in their own folder keep their paths, and the sentences that changed most.
    A language model's results may differ in their `limit`.
    """
    paths = list(
        map(folder.results_file, [results] if isinstance(results, str | Path) else results)
    )
    parts = [folder.read_results(path) for path in paths]
    if not any(part.points for part in parts):
        raise InputError("the results hold no finished point: run the sweep again")
    for later in range(len(parts)):
        for earlier in range(later):
            if reason := _conflict(parts[earlier], parts[later]):
                raise InputError(
                    f"{paths[earlier]} cannot join {paths[later]}, which has {reason}: "
                    "report them apart"
                )

    with folder.open_folder(out) as output:
        in_place = [path.resolve() == (output.root / folder.FILE_NAME).resolve() for path in paths]
        # Paths are relative to their own results.json, and mean nothing beside another.
        parts = [p if here else published(p) for p, here in zip(parts, in_place, strict=True)]
        # A search goes last, so that its recommendation and its own points hold.
        merged = with_warnings(reduce(merge, sorted(parts, key=lambda part: bool(part.search))))
        if any(in_place):
            output.check(folder.VIEWS)
            own = parts[in_place.index(True)].float32.outputs
            merged.float32 = merged.float32.replace(outputs=own)
        elif not folder.earlier_results(output, overwrite, lambda old: _loss(old, merged)):
            output.clear()
        if in_place != [True]:
            folder.save(merged, output)
        render(merged, output)
    return ResultsDict.of(merged)


def render(results: Results, output: OutputFolder) -> None:
    # matplotlib takes a second to import, and reading results does not need it.
    from hwsim.report.figures import draw_all
    from hwsim.report.page import as_html

    output.write(folder.CSV, exports.as_csv(results))
    output.write(folder.MARKDOWN, exports.as_markdown(results))
    output.write(folder.LATEX, as_latex(results, tables.summary(results)))
    output.write(folder.CHIP_LATEX, as_latex(results, tables.chip_in_full(results.wording.unit)))
    drawings = draw_all(results)
    for name, drawing in drawings.items():
        for suffix, content in drawing.files.items():
            output.write(f"{folder.FIGURES}/{name}.{suffix}", content)
    output.write(folder.PAGE, as_html(results, drawings))


def _conflict(old: Results, new: Results) -> str | None:
    return incompatibility(old, new, {point.name: point for point in new.points})


def _loss(old: Results, new: Results) -> str | None:
    """What would be lost if `new` took the place of `old`."""
    if old.float32.outputs is not None:
        return "a sweep's own files"
    if old.search and not new.search:
        return "a search's recommendation"
    names = {point.name for point in new.points}
    dropped = [point.name for point in old.points if point.name not in names]
    return _conflict(old, new) or (f"the further point {dropped[0]}" if dropped else None)
