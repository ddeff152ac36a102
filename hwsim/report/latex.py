"""A table for a paper. It needs only booktabs, and fits the 7 inches of a two-column page."""

import re
import textwrap
from collections.abc import Sequence

from hwsim.report.notes import IDEAL_FLOAT, notes, price_notes, subject
from hwsim.report.points import with_float
from hwsim.report.tables import TIMES, Column, build
from hwsim.results.records import Results
from hwsim.results.warnings import notices, warnings

# A longer name takes further lines, as each word of a header does, to leave room for the figures.
_NAME_CHARACTERS = 14
_SYMBOLS = str.maketrans(
    {
        **{symbol: "\\" + symbol for symbol in "#%_"},
        **{"Δ": r"$\Delta$", "µ": r"$\mu$", "²": "$^2$", "…": r"\ldots{}", TIMES: r"$\times$"},
    }
)


def as_latex(results: Results, columns: Sequence[Column]) -> str:
    """The notes are comments, for the author to put into a caption. Warnings are typeset too."""
    rows = with_float(results)
    table = build(columns, rows)
    comments = (subject(results), *notes(results), *price_notes(rows[1:]), *warnings(results))
    remarks = " ".join([IDEAL_FLOAT, *(f"{notice.headline}." for notice in notices(results))])
    lines = [
        *("% " + " ".join(comment.split()) for comment in comments),
        r"\begingroup\fontsize{8}{10}\selectfont\setlength{\tabcolsep}{1.5pt}\noindent",
        r"\begin{tabular*}{\linewidth}{@{\extracolsep{\fill}}l"
        + "r" * (len(table.headers) - 1)
        + "@{}}",
        r"\toprule",
        _row(table.headers[:1] + [_header(header) for header in table.headers[1:]]),
        r"\midrule",
        *(_row([_name(name), *map(_figure, figures)]) for name, *figures in table.rows),
        r"\bottomrule",
        r"\end{tabular*}%",
        rf"\par\smallskip\noindent\parbox{{\linewidth}}{{{remarks}}}%",
        r"\endgroup",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _header(text: str) -> str:
    return _stacked(re.sub(r"/(?=\w\w)", "/ ", text).split(), "b", "r")


def _name(text: str) -> str:
    # textwrap does not break at a hyphen that follows a digit, as in w4a8-res12.
    lines = textwrap.wrap(re.sub("([-…])", r"\1 ", text), _NAME_CHARACTERS)
    return _stacked([re.sub("([-…]) ", r"\1", line) for line in lines], "t", "l")


def _figure(text: str) -> str:
    text = text.translate(_SYMBOLS).replace("MISMATCH", r"\textbf{differs}")
    return re.sub(r"(?<!\w)-(?=\d)", "$-$", text)


def _stacked(lines: Sequence[str], baseline: str, side: str) -> str:
    body = r"\\".join(line.translate(_SYMBOLS) for line in lines)
    if len(lines) == 1:
        return body
    return rf"\begin{{tabular}}[{baseline}]{{@{{}}{side}@{{}}}}{body}\end{{tabular}}"
