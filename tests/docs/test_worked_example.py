"""Redoes the arithmetic of docs/worked-example.md, and compares it with the tool's figures."""

import json
import math
import re
from functools import reduce

import pytest

import hwsim
from hwsim.cli import main, options
from hwsim.cli.parser import build_parser
from hwsim.cost.counting import gate_counts, memories
from hwsim.cost.pricing.memories import access_ns, leakage_mw
from hwsim.explore.grid import design_grid
from tests.docs.pages import ROOT, blocks, hwsim_commands, prose

PAGE = ROOT / "docs" / "worked-example.md"
ROWS = [
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in prose(PAGE).splitlines()
    if re.match(r"\| .*\d", line)
]
COUNTS = [row for row in ROWS if len(row) == 2]
STEPS = [row for row in ROWS if len(row) in (3, 4)]
MEMORIES = [row for row in ROWS if len(row) == 7]
DATA_FILES = [
    "cost/technologies/45nm.toml",
    "cost/technologies/cacti-45nm.toml",
    "design/dram_parts/lpddr4.toml",
]
# Units, and the sizes that the page gives the model and the machine.
PLAIN_NUMBERS = {1, 2, 6, 8, 9, 10, 12, 19, 32, 64, 128, 256, 500, 1000}
OPERATORS = {"\N{MULTIPLICATION SIGN}": "*", "÷": "/", "\N{MINUS SIGN}": "-", "^": "**", ",": ""}


def numbers(text):
    return [float(each.replace(",", "")) for each in re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", text)]


def calculated(arithmetic):
    return eval(arithmetic.translate(str.maketrans(OPERATORS)), {"log": math.log10})


def rounded(value):
    return float(f"{value:.4g}")


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """The page's command, for the page's model."""
    (_, config), (_, command) = blocks(PAGE)
    folder = tmp_path_factory.mktemp("small")
    (folder / "config.json").write_text(config)
    [words] = hwsim_commands(command)
    return [str(folder) if word == "small" else word for word in words]


@pytest.fixture(scope="module")
def cost(words):
    arguments = build_parser()[0].parse_args(words)
    [design] = design_grid(**options.grid_from(arguments))
    lengths = options.picked(arguments, "source_tokens", "output_tokens")
    return hwsim.estimate_config(arguments.model, design, **lengths)


def test_each_result_is_its_arithmetic_rounded():
    for _, arithmetic, result, *_ in STEPS:
        decimals = len(result.split()[0].partition(".")[2])
        assert [round(calculated(arithmetic), decimals)] == numbers(result), arithmetic


def test_each_number_is_a_count_a_published_figure_or_an_earlier_result(cost):
    config, table = cost.chip.config, cost.chip.technology.sram
    known = PLAIN_NUMBERS | {rounded(access_ns(config, table)), rounded(leakage_mw(config, table))}
    known.update(*(numbers((ROOT / "hwsim" / name).read_text("utf-8")) for name in DATA_FILES))
    known.update(*(numbers(" ".join(row[1:])) for row in COUNTS + MEMORIES))
    for _, arithmetic, result, *_ in STEPS:
        assert set(numbers(arithmetic)) <= known, arithmetic
        known.update(numbers(result))


def test_the_counts_are_those_of_the_tool(cost):
    work, movement, config = cost.total.work, cost.total.movement, cost.chip.config
    gates = {unit: sum(terms.values()) for unit, terms in gate_counts.unit_gates(config).items()}
    assert [numbers(value)[0] for _, value in COUNTS] == [
        movement.cycles,
        movement.dram_bytes,
        movement.dram_written_bytes,
        movement.dram_runs,
        movement.array_weights,
        movement.array_results,
        work.logic.partial_products,
        work.logic.adder_bits,
        config.array.accumulator_bits,
        round(gates.pop("array")),
        round(sum(gates.values())),
    ]

    listed = memories.main_memories(config)
    listed |= {"queue": memories.read_queue(config), "sums": memories.sum_memory(config.array)}
    for row, (name, memory) in zip(MEMORIES, listed.items(), strict=True):
        word = cost.chip.technology.sram.memory(memory.words, memory.bits)
        expected = [memory.words, memory.bits, rounded(word.read_pj), rounded(word.write_pj)]
        if name in movement.sram_read_bits:
            expected += [movement.sram_read_bits[name], movement.sram_write_bits[name]]
        assert numbers(" ".join(row[1:])) == expected


def test_the_command_prints_the_results_of_the_page(words, capsys):
    assert main(words) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["clock_mhz"], printed["dram_channels"]) == (500, 1)
    by_hand = {row[3].strip("`"): numbers(row[2])[0] for row in STEPS if any(row[3:])}
    assert "joules_per_token" in by_hand
    by_tool = {key: reduce(dict.get, key.split("."), printed) for key in by_hand}
    # The page keeps four digits.
    assert by_hand == pytest.approx(by_tool, rel=5e-4)
