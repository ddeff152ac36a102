"""Results as Python users get them."""

from pathlib import Path
from typing import Any

from hwsim.report.exports import as_markdown
from hwsim.results.folder import read_results
from hwsim.results.records import Results


class ResultsDict(dict[str, Any]):
    """The content of a results.json. A notebook shows it as a table."""

    @staticmethod
    def of(results: Results) -> "ResultsDict":
        return ResultsDict(results.to_dict())

    @property
    def record(self) -> Results:
        return Results.model_validate(self)

    @property
    def mismatched(self) -> list[str]:
        """The names of the points whose RTL check failed."""
        return [point.name for point in self.record.points if not point.rtl_check.passed]

    def __repr__(self) -> str:
        return f"<Results of {self['model']}: {', '.join(p['name'] for p in self['points'])}>"

    def _repr_markdown_(self) -> str:
        return as_markdown(self.record)


def load_results(path: str | Path) -> ResultsDict:
    """Read a results.json, or the one in a folder."""
    return ResultsDict.of(read_results(path))
