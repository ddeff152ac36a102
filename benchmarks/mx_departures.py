"""Count how often a model meets each of hwsim's departures from MX, which docs/formats.md lists."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from hwsim import InputError, Numerics, load_model, progress
from hwsim.backends.reference.executor import trace
from hwsim.design.numerics import parse_bits
from hwsim.ir import graph as g
from hwsim.models import network as n
from hwsim.models.forward import Example
from hwsim.quantization.calibration.calibrate import calibrate
from hwsim.quantization.calibration.examples import calibration_examples
from hwsim.quantization.lowering import lower
from hwsim.quantization.plan import Plan
from hwsim.quantization.recipes import for_model
from hwsim.quantization.weight_scales import by_block

_WINDOW_TOKENS = 128

# A departure, and whether each block or code of some tensor meets it.
Cases = Iterator[tuple[str, Tensor]]


def weight_cases(plan: Plan) -> Cases:
    matrices = {plan.weights[node.name]: node.table for node in plan.network.of_kind(n.Gather)}
    matrices |= {plan.weights[node.name]: node.weight for node in plan.network.of_kind(n.Linear)}
    for weights, matrix in matrices.items():
        assert weights.blocks
        wanted, element = weights.unrounded(matrix), weights.format
        peaks = by_block(wanted.abs(), weights.blocks.size).amax(-1)
        yield "Weight blocks below the window", (peaks > 0) & (peaks < -element.lowest / 2)
        yield "Weights at the lowest code", weights.codes == element.lowest
        nearest = wanted.round_().clamp_(element.lowest, element.highest)
        yield "Weights that GPTQ moved", weights.codes != nearest


def activation_cases(graph: g.Graph, example: Example) -> Cases:
    tensors = trace(graph, *example)
    for op in graph.ops.values():
        if isinstance(op, g.BlockRange):
            wide, narrow = tensors[op.inputs[0]], tensors[op.name]
            x, codes = torch.tensor(wide.centred), torch.tensor(narrow.codes)
            peaks = by_block(x.abs(), op.block).amax(-1)
            yield "Activation blocks below the floor", (peaks > 0) & (peaks < -op.out.lowest / 2)
            yield "Activation blocks at the ceiling", peaks >= wide.format.highest
            scaled = x / torch.tensor(narrow.exponents).exp2()
            to_even = scaled.round().clamp(op.out.lowest, op.out.highest)
            yield "Activations that are ties", scaled.frac().abs() == 0.5
            yield "Activations not rounded to even", codes != to_even
            yield "Activations at the lowest code", codes == op.out.lowest


def shares(plan: Plan, graph: g.Graph, examples: Sequence[Example]) -> dict[str, float]:
    counts: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.long))
    sources = [weight_cases(plan), *(activation_cases(graph, example) for example in examples)]
    for cases in progress.track(sources, "counting", "input"):
        for name, met in cases:
            counts[name] += torch.tensor([met.count_nonzero(), met.numel()])
    return {name: float(met / total) for name, (met, total) in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    option = parser.add_argument
    option("--model", required=True, help="a Hugging Face name or a folder")
    option("--text", required=True, help="to run on, in the form of a calibration file")
    option("--calibration", help="in place of the built-in calibration text")
    option("--bits", choices=("mxint8", "mxint6", "mxint4"), default="mxint8", help="the format")
    option("--limit", type=int, default=2, help=f"inputs, of at most {_WINDOW_TOKENS} tokens")
    options = parser.parse_args()

    model = load_model(options.model)
    numerics = for_model(Numerics(**parse_bits(options.bits)), model)
    examples = calibration_examples(model, options.text)[: options.limit]
    short = [tuple(tokens[:_WINDOW_TOKENS] for tokens in example) for example in examples]
    plan = calibrate(model, numerics, calibration_examples(model, options.calibration))
    print(f"| {options.bits} | {options.model} |\n|---|---:|")
    for name, share in shares(plan, lower(plan, numerics)[0], short).items():
        print(f"| {name} | {100 * share:.2g}% |")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
