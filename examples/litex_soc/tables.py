"""The example's figures, as Markdown."""

from collections.abc import Mapping, Sequence
from typing import Any

Figures = Mapping[str, Any]
_RESOURCES = {
    "luts": "LUTs",
    "flip_flops": "Flip-flops",
    "dsps": "DSPs",
    "block_rams": "Block RAMs",
}


def total(lines: Sequence[Mapping[str, int]]) -> dict[str, int]:
    return {key: sum(line[key] for line in lines) for key in lines[0]}


def run_table(run: Figures) -> str:
    lines, latency = run["lines"], run["read_latency_cycles"]
    rows = [_cycles(str(number), line, run) for number, line in enumerate(lines, 1)]
    return (
        _cycles_table("Line", [*rows, _cycles("All", total(lines), run)])
        + f"\n\nThe clock is {run['clock_mhz']:g} MHz. A read's first word took "
        f"{latency['least']} cycles at least, and {latency['mean']:.1f} on average."
    )


def check_table(runs: Mapping[str, Figures]) -> str:
    rows = [_cycles(name, total(run["lines"]), run) for name, run in runs.items()]
    return _cycles_table("Model", rows)


def bitstream_table(bitstream: Figures) -> str:
    rows = []
    for key, name in _RESOURCES.items():
        used, available = (bitstream["resources"][key][part] for part in ("used", "available"))
        rows.append([name, f"{used:,}", f"{available:,}", f"{used / available:.0%}"])
    clocks = [
        [f"`{name}`", f"{rates['required_mhz']:.1f}", f"{rates['achieved_mhz']:.1f}"]
        for name, rates in bitstream["clocks"].items()
    ]
    return (
        _table([bitstream["device"], "Used", "Available", "Share"], rows)
        + "\n\n"
        + _table(["Clock", "Required, MHz", "Achieved, MHz"], clocks)
    )


def _cycles_table(first: str, rows: list[list[str]]) -> str:
    cycles = ["Estimated cycles", "Simulated cycles", "Difference", "With the firmware"]
    return _table([first, "Tokens in", "Tokens out", *cycles, "Tokens/s"], rows)


def _cycles(name: str, line: Mapping[str, int], run: Figures) -> list[str]:
    counts = ("input_tokens", "output_tokens", "estimated_cycles", "accelerator_cycles")
    seconds = line["system_cycles"] / (1e6 * run["clock_mhz"])
    return [
        name,
        *(f"{line[key]:,}" for key in counts),
        f"{line['accelerator_cycles'] / line['estimated_cycles'] - 1:+.1%}",
        f"{line['system_cycles']:,}",
        f"{line['output_tokens'] / seconds:,.0f}",
    ]


def _table(headers: list[str], rows: list[list[str]]) -> str:
    rule = "|---|" + "---:|" * (len(headers) - 1)
    head, *body = (f"| {' | '.join(row)} |" for row in [headers, *rows])
    return "\n".join([head, rule, *body])
