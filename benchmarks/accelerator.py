"""How close the accelerator comes to its roofline, and how long it takes to cost and to generate.

    python benchmarks/accelerator.py

It prints Markdown, and exits with 1 if a target is missed. It needs only the models' configs.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from measuring import show_table

from hwsim import Design, Machine, Numerics, generate
from hwsim.cost.counting.workload import PREFILL, schedule
from hwsim.cost.estimate import estimate_config, integer_cost
from hwsim.cost.result import Estimate
from hwsim.cost.technologies.loading import load_technology
from hwsim.ir.graph import DECODE_STEP, Graph
from hwsim.models.outline import model_without_weights
from hwsim.quantization.recipes import for_model
from hwsim.quantization.shape_only import shape_only_graph
from hwsim.tasks.task import Decoded

MODEL = "google-t5/t5-small"
SMOLLM2, GPT2 = "HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"
FLAN, BART = "google/flan-t5-small", "facebook/bart-large-cnn"
SENTENCES = 3003
WIDTHS = (4, 6, 8, 12)


class Row(NamedTuple):
    """A machine and its work. The roofline is fixed here, so that it cannot drift."""

    side: int
    sram_kib: int
    bus_bits: int
    source_tokens: int
    output_tokens: int
    batch: int
    roofline_cycles: int = 0
    at_most: float = 0

    @property
    def machine(self) -> Machine:
        return Machine(
            rows=self.side, columns=self.side, sram_kib=self.sram_kib, bus_bits=self.bus_bits
        )

    def cost(self, graph: Graph) -> Estimate:
        decoded = [Decoded.from_lengths(self.source_tokens, self.output_tokens)] * self.batch
        workload = schedule(decoded, self.batch)
        return integer_cost(graph, Design(machine=self.machine), workload, load_technology())

    def over_roofline(self, model: str, bits: int) -> str:
        design = Design(Numerics(weight_bits=bits, activation_bits=bits), self.machine)
        lengths = {"source_tokens": self.source_tokens, "output_tokens": self.output_tokens}
        figures = estimate_config(model, design, **lengths, batch=self.batch).figures()
        return f"{figures.cycles / figures.roofline_cycles:.2f}"

    def cells(self) -> list[str]:
        sizes = f"{self.side}x{self.side}", f"{self.sram_kib:,}", f"{self.bus_bits:,}"
        return [*sizes, f"{self.source_tokens}, {self.output_tokens}", str(self.batch)]


HEADINGS = ("Array", "SRAM, KiB", "Bus", "Tokens in, out", "Batch")
TABLE = (
    Row(16, 256, 128, 32, 32, 1, 80_761_056, 1.05),
    Row(16, 256, 128, 32, 32, 32, 243_937_280, 1.3),
    Row(32, 1024, 256, 32, 32, 16, 53_783_680, 1.25),
    Row(32, 1024, 256, 256, 1, 1, 7_132_196, 1.35),
    Row(64, 4096, 512, 32, 32, 1, 17_812_865, 1.15),
    Row(64, 4096, 512, 32, 32, 16, 22_541_888, 1.35),
    Row(64, 4096, 512, 32, 32, 64, 38_024_800, 1.6),
    Row(64, 4096, 512, 256, 1, 1, 2_042_386, 1.5),
    Row(128, 8192, 1024, 32, 32, 16, 9_528_096, 1.7),
)
# The furthest from their rooflines that we know of, with their models and widths.
WORST = (
    (MODEL, 4, Row(48, 2048, 512, 32, 32, 32)),
    (MODEL, 6, Row(48, 2048, 512, 32, 32, 32)),
    (FLAN, 6, Row(64, 4096, 512, 32, 32, 64)),
    (BART, 12, Row(16, 256, 128, 32, 32, 32)),
)
# With the whole model on the chip, the second must be this many times as fast as the first.
NARROW_BUS, SPEEDUP = (Row(64, 1024, 128, 32, 32, 1), Row(64, 65536, 128, 32, 32, 1)), 5


class Phase(NamedTuple):
    """One phase of one input of so many `tokens`, and of 32 new ones."""

    model: str
    numerics: Numerics
    machine: Machine
    tokens: int
    phase: str
    at_most: float

    def cycles_and_roofline(self) -> tuple[int, int]:
        model = model_without_weights(self.model)
        design = Design(for_model(self.numerics, model), self.machine)
        workload = schedule([Decoded.from_lengths(self.tokens, 32)], 1, model.task)
        graph = shape_only_graph(self.model, self.numerics)
        activity = integer_cost(graph, design, workload, load_technology()).activities[self.phase]
        return activity.movement.cycles, activity.roofline_cycles


LARGE = Machine(rows=64, columns=64, sram_kib=4096, bus_bits=512)
BLOCKS = Numerics(weight_bits=4, activation_bits=8, weight_block=32)
PHASES = (
    Phase(SMOLLM2, Numerics(), LARGE, 512, PREFILL, 1.6),
    Phase(SMOLLM2, Numerics(), LARGE, 512, DECODE_STEP, 1.2),
    *(Phase(model, BLOCKS, Machine(), 32, DECODE_STEP, 1.1) for model in (MODEL, GPT2, SMOLLM2)),
    *(Phase(model, BLOCKS, Machine(), 512, DECODE_STEP, 1.1) for model in (GPT2, SMOLLM2)),
)


def phases_meet_targets() -> bool:
    met, lines = True, []
    for each in PHASES:
        cycles, roofline = each.cycles_and_roofline()
        case = each.model, Design(each.numerics, each.machine).name, str(each.tokens), each.phase
        lines.append([*case, f"{cycles:,}", f"{cycles / roofline:.2f}"])
        met &= cycles <= each.at_most * roofline
    headings = "Model", "Design", "Tokens in", "Phase", "Cycles", "Over the roofline"
    show_table("Language models and block scales", headings, lines)
    return met


def meets_targets(graph: Graph) -> bool:
    cycles = {row: row.cost(graph).cycles for row in TABLE}
    lines = [
        [*row.cells(), f"{cycles[row]:,}", *(row.over_roofline(MODEL, bits) for bits in WIDTHS)]
        for row in TABLE
    ]
    widths = (f"{bits} bits" for bits in WIDTHS)
    show_table("t5-small", [*HEADINGS, "Cycles at 8 bits", *widths], lines)
    small, large = (row.cost(graph).cycles for row in NARROW_BUS)
    print(f"\n64x64 with a 128-bit bus is {small / large:.1f} times as fast on 64 MiB as on 1 MiB.")
    within = (count <= row.at_most * row.roofline_cycles for row, count in cycles.items())
    return all(within) and small >= SPEEDUP * large


def show_worst() -> None:
    lines = [
        [model, str(bits), *row.cells(), row.over_roofline(model, bits)]
        for model, bits, row in WORST
    ]
    show_table("The worst cases", ["Model", "Bits", *HEADINGS, "Over the roofline"], lines)


def time_costing(graph: Graph) -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    # Lengths like those of news text: about 40 tokens, with a long tail.
    sources = 7 + rng.gamma(4, 9, SENTENCES).astype(int)
    outputs = (sources * rng.uniform(0.7, 1.3, SENTENCES)).astype(int)
    for batch, beam in ((1, 1), (16, 4)):
        decoded = [
            Decoded.from_lengths(int(n), int(m), beam)
            for n, m in zip(sources, outputs, strict=True)
        ]
        started = time.process_time()
        integer_cost(graph, Design(), schedule(decoded, batch), load_technology())
        seconds = time.process_time() - started
        yield [f"Costing {SENTENCES:,} sentences at batch {batch}, beam {beam}", f"{seconds:.1f}"]


def time_generating() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HWSIM_CACHE"] = folder
        started = time.process_time() + sum(os.times()[2:4])
        generate(Design().with_settings({"array": "64x64"}), f"{folder}/rtl", top="accelerator")
        seconds = time.process_time() + sum(os.times()[2:4]) - started
        return ["Generating a 64x64 accelerator, with an empty cache", f"{seconds:.1f}"]


if __name__ == "__main__":
    t5_small = shape_only_graph(MODEL, Design().numerics)
    met = meets_targets(t5_small) & phases_meet_targets()
    show_worst()
    times = [*time_costing(t5_small), time_generating()]
    show_table("The tool's own time", ["Work", "CPU seconds"], times)
    sys.exit(0 if met else 1)
