"""The tables that the pages take from the results in reports/. Running this file writes them anew.

Each stands between `<!-- summary: NAME -->` and `<!-- end -->`.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

from pages import REPORTS, fill, pages, steps
from runs import read_runs
from tabulate import tabulate

Json = dict[str, Any]
PAIRS = ("wmt14-en-de", "wmt14-en-fr")
# Its changes in BLEU, as EN-DE / EN-FR, and its compression.
PAPER_BLEU = {12: "about 0", 10: "about 0", 8: "-0.38 / -0.64", 6: "-6.59 / -5.23", 4: ""}
PAPER_COMPRESSION = {12: "2.67", 10: "3.2", 8: "4", 6: "5.33"}


def read(path: str) -> Json:
    return dict(json.loads((REPORTS / path).read_text(encoding="utf-8")))


def points(report: str) -> dict[str, Json]:
    """By name, with float32."""
    results = read(f"{report}/results.json")
    return {"float32": results["float"]} | {point["name"]: point for point in results["points"]}


def table(headers: Sequence[str], rows: Sequence[Sequence[object]], left: int = 1) -> str:
    sides = ["left"] * left + ["right"] * (len(headers) - left)
    return str(tabulate(rows, headers, "pipe", colalign=sides, disable_numparse=True))


def bleu_change(point: Json) -> str:
    return "{:+z.2f} ({:+z.2f} to {:+z.2f})".format(point["bleu_delta"], *point["bleu_delta_ci"])


def megabytes(point: Json) -> str:
    return f"{point['weight_bytes'] / 1e6:.1f}"


def microjoules(point: Json, key: str = "energy_pj_per_token") -> str:
    return f"{point[key] / 1e6:,.0f}"


def headline() -> str:
    labels = {
        "float32": "float32",
        **{f"w{bits}a{bits}": f"{bits} bits" for bits in (12, 10, 8, 6)},
        "w4a8-learned": "w4a8, `--learn`",
        "w4a4-learned": "4 bits, `--learn`",
    }
    german, french = map(points, PAIRS)
    rows = []
    for name, label in labels.items():
        point, both = german[name], (german[name], french[name])
        scores = [
            f"{each['bleu']:.2f}" if name == "float32" else bleu_change(each) for each in both
        ]
        energies = microjoules(point), microjoules(point, "onchip_energy_pj_per_token")
        cycles = f"{point['cycles_per_token'] / 1e6:.2f}"
        rows.append([label, *scores, megabytes(point), cycles, *energies])
    costs = "Model, MB", "Million cycles", "Energy, µJ", "Without DRAM, µJ"
    return table(["", "BLEU EN-DE", "BLEU EN-FR", *costs], rows)


def search() -> str:
    results, rows = read("search-en-de/results.json"), []
    for point in results["points"]:
        label = "The chosen one" if point["name"] == results["chosen"] else f"`{point['name']}`"
        figures = megabytes(point), bleu_change(point), point["verdict"], microjoules(point)
        rows.append([label, *figures])
    return table(["Design", "Model, MB", "ΔBLEU", "Verdict", "µJ per token"], rows)


def perplexity_change(report: str) -> str:
    found = points(report)
    return f"{found['w8a8']['perplexity'] / found['float32']['perplexity'] - 1:+.2%}"


def wikitext() -> str:
    rows = []
    for model, report in (("GPT-2", "wikitext-2-gpt2"), ("SmolLM2-135M", "wikitext-2-smollm2")):
        float32, point = (points(report)[name] for name in ("float32", "w8a8"))
        perplexities = (f"{each['perplexity']:.3f}" for each in (float32, point))
        change, kl = perplexity_change(report), f"{point['kl']:.2g}"
        rows.append([model, point["windows"], *perplexities, change, kl])
    return table(["Model", "Windows", "float32", "8 bits", "Change", "KL"], rows)


def t5_base() -> str:
    float32, point = (points("t5-base")[name] for name in ("float32", "w8a8"))
    row = f"{float32['bleu']:.2f}", bleu_change(point), f"{point['kl']:.2g}", megabytes(point)
    return table(["BLEU of float32", "ΔBLEU at 8 bits", "KL", "Model, MB"], [row], left=0)


def held_out_errors(library: str) -> list[tuple[str, str, str]]:
    """Each design that was kept out of the fit, with the errors of its area and energy."""
    page = (REPORTS / "synthesis" / library / "report.md").read_text(encoding="utf-8")
    first_table = page[page.index("\n|") :].split("\n\n")[0].strip().splitlines()[2:]
    rows = ([cell.strip() for cell in line.split("|")[1:]] for line in first_table)
    return [(cells[0], cells[3], cells[6]) for cells in rows]


def synthesis() -> str:
    both = zip(held_out_errors("sky130"), held_out_errors("asap7"), strict=True)
    rows = [[sky[0], sky[1], asap[1], sky[2], asap[2]] for sky, asap in both]
    return table(["Design", "Area, sky130", "Area, ASAP7", "Energy, sky130", "Energy, ASAP7"], rows)


def mutation_counts(name: str) -> tuple[int, int, int]:
    """The faults that were planted, caught, and proved to change nothing."""
    outcomes = [trial["outcome"] for trial in read(f"verification/{name}.json")["trials"]]
    return len(outcomes), outcomes.count("caught"), outcomes.count("proved equivalent")


def mutation() -> str:
    places = {"accelerator-mutation": "The accelerator's own modules", "mutation": "The units"}
    rows = []
    for name, place in places.items():
        planted, caught, proved = mutation_counts(name)
        counts = planted, caught, proved, planted - caught - proved
        share = f"{caught / (planted - proved):.1%}"
        rows.append([f"[{place}](verification/{name}.md)", *counts, share])
    headers = (
        "Planted in",
        "Faults",
        "Caught",
        "Proved harmless",
        "Others",
        "Caught, of the unproved",
    )
    return table(headers, rows)


def paper_bleu() -> str:
    german, french = map(points, PAIRS)

    def changes(name: str) -> str:
        if name not in german:
            return ""
        return f"{german[name]['bleu_delta']:+z.2f} / {french[name]['bleu_delta']:+z.2f}"

    rows = []
    for bits, paper in PAPER_BLEU.items():
        tuned = f"w{bits}a{bits}"
        names = f"{tuned}-uniform", f"{tuned}-uniform-learned", tuned, f"{tuned}-learned"
        sizes = " / ".join(megabytes(german[name]) for name in (names[0], tuned))
        rows.append([bits, paper, *map(changes, names), sizes])
    schemes = "`uniform`", "`uniform --learn`", "`tuned`", "`tuned --learn`"
    return table(["Bits", "The paper", *schemes, "MB, `uniform` / `tuned`"], rows)


def paper_sizes() -> str:
    estimate = read("paper-110m/estimate.json")
    rows = [[32, megabytes(estimate["float32"]), "", ""]]
    for (bits, paper), point in zip(PAPER_COMPRESSION.items(), estimate["points"], strict=True):
        rows.append([bits, megabytes(point), f"{point['compression']:.2f}", paper])
    return table(["Bits", "MB", "Compression", "In the paper"], rows)


def blocks() -> str:
    in_blocks, whole_rows = points("wmt14-en-de-blocks"), points("wmt14-en-de")
    rows = []
    for width in ("w4a8", "w4a4"):
        point, learned = in_blocks[f"{width}-b16"], whole_rows[f"{width}-learned"]
        figures = f"{point['bits_per_weight']:.2f}", bleu_change(point), f"{point['kl']:.2g}"
        rows.append([f"`{point['name']}`", *figures, f"{learned['bleu_delta']:+z.2f}"])
    headers = "Point", "Bits per weight", "ΔBLEU", "KL", "ΔBLEU with whole rows and `--learn`"
    return table(headers, rows)


def fpga() -> str:
    routed = read("synthesis/ecp5-accelerator.json")
    used = (f"{routed[key]:,}" for key in ("luts", "flip_flops", "dsps", "block_rams"))
    headers = "Device", "LUTs", "Flip-flops", "DSPs", "Block RAMs", "Maximum clock rate"
    return table(headers, [[routed["device"], *used, f"{routed['fmax_mhz']:.1f} MHz"]])


def runs() -> str:
    rows, ran = [], read_runs()
    for name, step in steps().items():
        run, page = ran.get(name, {}), step.page.relative_to(REPORTS)
        minutes = f"{run['cpu_seconds'] / 60:.1f}" if run else ""
        rows.append([f"[`{name}`]({page})", run.get("commit", ""), minutes])
    return table(["Step", "Commit", "CPU minutes"], rows, left=2)


SUMMARIES: list[Callable[[], str]] = [
    *(headline, search, wikitext, t5_base, synthesis, mutation),
    *(paper_bleu, paper_sizes, blocks, fpga, runs),
]


def by_label() -> dict[str, str]:
    return {f"summary: {summary.__name__}": summary() for summary in SUMMARIES}


def write_all() -> None:
    for label, content in by_label().items():
        for page in pages():
            fill(page, label, content)


if __name__ == "__main__":
    write_all()
