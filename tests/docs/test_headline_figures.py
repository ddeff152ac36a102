"""The figures in the README's list of results are those in reports/.

Its table is written by scripts/publish/summaries.py, which tests/scripts/test_publish.py checks.
"""

import math
import re
from importlib import import_module

import pytest

from tests.docs.pages import ROOT

# Widths, sizes and names, which are not results.
NOT_FIGURES = r"w4a8|t5-small|\d+x\d+|\d+ bits|[A-Za-z][\w-]*\d\w*|each 16 weights"


def cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]


def column(page, heading, *beside):
    """The first cell and the figure of each row, in the page's first table with these headings."""
    text = (ROOT / "reports" / page).read_text(encoding="utf-8")
    tables = (list(map(cells, t.splitlines())) for t in re.findall(r"(?m)(?:^\|.*\n)+", text))
    headings, _, *rows = next(table for table in tables if {heading, *beside} <= set(table[0]))
    return [(row[0], float(row[headings.index(heading)])) for row in rows]


def quality(results):
    search, found = results.read("search-en-de/results.json"), results.points("search-en-de")
    chosen, baseline = found[search["chosen"]], found[search["search"]["baseline"]]
    share = chosen["energy_pj_per_token"] / baseline["energy_pj_per_token"]
    yield f"Allowed to lose {search['search']['max_bleu_loss']} BLEU"
    yield f"needs {share:.0%} of the energy"

    blocks = results.points("wmt14-en-de-blocks")
    wide, narrow = blocks["w4a8-b16"], blocks["w4a4-b16"]
    yield f"BLEU by {wide['bleu_delta']:+.2f} at {wide['bits_per_weight']:.2f} bits per weight"
    yield f"throughout by {narrow['bleu_delta']:+.2f}"

    gpt2, smollm2 = (results.perplexity_change(f"wikitext-2-{m}") for m in ("gpt2", "smollm2"))
    yield f"changes by {gpt2} for GPT-2 and by {smollm2} for SmolLM2-135M"
    labels, examples = (
        results.points("sst-2")["w8a8"],
        results.read("sst-2/results.json")["examples"],
    )
    yield f"for {examples - labels['changed']} of the {examples} examples"


def speed():
    ratio = next(
        r for name, r in column("performance.md", "Ratio", "Sentences/s") if name == "hwsim, 8 bits"
    )
    yield f"{ratio:.1f} times as fast as CTranslate2"
    yield f"takes {dict(column('performance.md', 'Now, seconds'))['The default sweep']:.0f} seconds"


def hardware(results):
    *smaller, (_, largest) = column("accelerator.md", "8 bits")
    ratios = [ratio for _, ratio in smaller]
    yield f"{min(ratios):.2f} to {max(ratios):.2f} times the roofline"
    yield f"and {largest:.2f} times on 128x128"
    yield f"FPGA at {results.read('synthesis/ecp5-accelerator.json')['fmax_mhz']:.0f} MHz"

    errors = [*results.held_out_errors("sky130"), *results.held_out_errors("asap7")]
    area, energy = (math.ceil(max(abs(float(e[n].rstrip("%"))) for e in errors)) for n in (1, 2))
    yield f"within {area}% and {energy}% of gate level"

    planted, caught, proved = results.mutation_counts("accelerator-mutation")
    yield f"caught {caught} of {planted} faults"
    yield f"and {proved} more are proved"
    planted, caught, _ = results.mutation_counts("mutation")
    yield f"units' testbenches caught {caught} of {planted}"


def system(results):
    run = results.read("soc/multi30k.json")
    total = {key: sum(line[key] for line in run["lines"]) for key in run["lines"][0]}
    yield f"takes {total['accelerator_cycles'] / total['estimated_cycles'] - 1:.1%} more cycles"
    yield f"meets timing at {run['clock_mhz']:.0f} MHz"
    rate = 1e6 * run["clock_mhz"] * total["output_tokens"] / total["system_cycles"]
    yield f"give {rate:.0f} tokens a second"


@pytest.fixture
def phrases(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "publish")
    results = import_module("summaries")
    return [*quality(results), *speed(), *hardware(results), *system(results)]


@pytest.fixture
def listed():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    section = text[text.index("## Results") : text.index("## Limits")]
    return " ".join(re.sub(r"\]\(\S+\)|\[", "", section[section.index("\n- ") :]).split())


def test_each_figure_is_that_of_its_report(phrases, listed):
    assert [phrase for phrase in phrases if phrase not in listed] == []


def test_no_figure_goes_unchecked(phrases, listed):
    for phrase in phrases:
        listed = listed.replace(phrase, "")
    assert re.findall(r"\S*\d\S*", re.sub(NOT_FIGURES, "", listed)) == []
