"""The tables in real LaTeX, on a two-column page that is 7 inches wide."""

import subprocess

import pytest

from hwsim.report import tables
from hwsim.report.latex import as_latex
from tests.hwsim.report.stored import MARKUP, SEARCH, STORED, stored, troubled, typed, untroubled

PAPER = r"""\documentclass[twocolumn,%s]{article}
\usepackage{booktabs}
\setlength{\textwidth}{7in}\setlength{\oddsidemargin}{-0.25in}
\begin{document}
\begin{table*}\centering\input{results}\end{table*}
\begin{table*}\input{chip}\end{table*}
\end{document}
"""
LONG_NAMES = ["w16a16-uniform-toward_zero-pow2", "w4a4-sram1048576-256x256-bus1024"]


def typeset(results, folder, size="10pt"):
    """LaTeX's log."""
    results = typed(results)
    both = {"results": tables.summary(results), "chip": tables.chip_in_full("token")}
    for name, columns in both.items():
        (folder / f"{name}.tex").write_text(as_latex(results, columns), encoding="utf-8")
    (folder / "paper.tex").write_text(PAPER % size, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout
    return run.stdout


def widest():
    """A search with every column, each at its widest."""
    results = troubled(stored(SEARCH)) | {"model": MARKUP + " 模型"}
    results["float"].update(cycles_per_token=123_456_789, energy_pj_per_token=1.2e11)
    for point, name in zip(results["points"][1:], LONG_NAMES, strict=False):
        point["name"] = name
    for point in results["points"]:
        point.update(bleu=100, bleu_delta=-38.88, bleu_delta_ci=[-40.08, -36.66], kl=1.2e-6)
        point.update(verdict="unresolved", capped=12_345, weight_bytes=2.2e9, area_mm2=1234)
        point.update(onchip_energy_pj_per_token=1.2e10, latency_ms=123_456, bits_per_weight=16.25)
        point.update(power_w=0.00123, dram_channels=128, dram_gb_per_second=0.0123)
        point.update(roofline_tokens_per_second=1_234_567, first_token_ms=12_345)
        point["rtl_check"]["mismatches"] = 1
    return results


@pytest.mark.parametrize("path", [STORED, SEARCH], ids=["sweep", "search"])
def test_the_tables_fit(path, tmp_path):
    assert "Overfull" not in typeset(untroubled(stored(path)), tmp_path)


@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_the_widest_tables_fit(size, tmp_path):
    assert "Overfull" not in typeset(widest(), tmp_path, size)
