"""What an accelerator lacks in order to run a graph. docs/compile.md tabulates these rules.

They read the graph's own formats and constants, and not the settings that it was quantized with.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, assert_never

import numpy as np

from hwsim.design.machine import MAX_DOT_LENGTH
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.formats import Format, width_of
from hwsim.ir.matrix import Matrix
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.units.token_range import STEP_BITS

# In place of a setting, for what only the model itself can ask of `generate`.
BY_CHECKPOINT = "--checkpoint"


class Shortfall(NamedTuple):
    """`setting` would give the hardware `what` it lacks. A greater `size` says more of the same."""

    what: str
    text: str
    setting: str
    size: int = 0

    def __str__(self) -> str:
        return f"{self.text} ({self.setting})"


Found = Iterator[Shortfall]


class UnfitError(InputError):
    """A graph that the accelerator cannot run, with all that the accelerator `lacks`."""

    def __init__(self, message: str, lacks: Sequence[Shortfall] = ()) -> None:
        super().__init__(message)
        self.lacks = lacks


def shortfalls(graph: g.Graph, config: AcceleratorConfig, keys: int) -> list[Shortfall]:
    """Each thing once, for attention over so many `keys`.

    With none, and a scratchpad that holds a row, the results are exact.
    """
    worst: dict[str, Shortfall] = {}
    found = [*_equal("rounding", graph.rounding, config.array.requantizer.rounding, "rounding")]
    for op in graph.ops.values():
        found += _of_operation(op, graph, config, keys)
    for each in found:
        if each.what not in worst or each.size > worst[each.what].size:
            worst[each.what] = each
    return list(worst.values())


def _at_least(what: str, bits: int, has: int, key: str | None, value: int | None = None) -> Found:
    if bits > has:
        setting = f"{key}={value or bits}" if key else BY_CHECKPOINT
        yield Shortfall(what, f"{what} need {bits} bits, and it has {has}", setting, bits)


def _equal(what: str, needs: Any, has: Any, key: str) -> Found:
    if needs != has:
        yield Shortfall(what, f"its {what} must be exactly {needs}, and is {has}", f"{key}={needs}")


def _missing(what: str, setting: str = BY_CHECKPOINT) -> Shortfall:
    return Shortfall(what, f"it has no {what}", setting)


def _of_operation(op: g.Op, graph: g.Graph, c: AcceleratorConfig, keys: int) -> Found:
    inputs = graph.input_formats(op)
    match op:
        case g.Linear() | g.Scores() | g.Context():
            yield from _of_product(op, graph, c, keys)
        case g.Gather():
            yield from _of_matrix(op.matrix, c)
            yield from _of_unit(op, c.elementwise, c, op.matrix.scaled_format)
        case g.Rescale() | g.Add() | g.Multiply():
            yield from _of_unit(op, c.elementwise, c, *inputs)
        case g.Softmax():
            yield from _of_softmax(op, inputs[0], c)
        case g.Norm():
            yield from _of_unit(op, c.norm, c, *inputs)
            yield from _equal("norm's precision", op.norm_bits, c.norm.norm_bits, "norm_bits")
        case g.Activation():
            yield from _of_unit(op, c.activation, c, *inputs)
            yield from _of_activation(op, c)
        case g.Rotary() if c.rotary:
            yield from _of_unit(op, c.rotary, c, *inputs)
        case g.Rotary():
            yield _missing("rotary unit")
        case g.Hadamard() if c.hadamard:
            yield from _of_unit(op, c.hadamard, c, *inputs)
            if op.block > (longest := 1 << c.hadamard.max_rounds):
                text = f"a Hadamard transform has {op.block} channels, and it takes {longest}"
                yield Shortfall("Hadamard blocks", text, BY_CHECKPOINT, op.block)
        case g.Hadamard():
            yield _missing("Hadamard unit", "runtime_rotation=true")
        case g.TokenRange():
            yield from _of_token_range(op, inputs[0], c)
        case g.BlockRange():
            yield from _of_block_range(op, inputs[0], c)
        case g.Append() | g.First():
            pass  # They move what another operation has made.
        case _:
            assert_never(op)


def _of_product(op: g.Product, graph: g.Graph, c: AcceleratorConfig, keys: int) -> Found:
    a, x = c.array, graph.operands(op)
    left, right = op.operand_formats(x)
    if op.matrix:
        yield from _of_matrix(op.matrix, c)
    else:
        yield from _at_least("keys and values", right.bits, a.weight_bits, "max_weight_bits")
    if not isinstance(op, g.Context):
        yield from _at_least("activations", left.bits, a.activation_bits, "max_activation_bits")
    if (left.zero or right.zero) and not a.zero_points:
        yield _missing("logic for zero points", "zero_points=true")
    if (length := op.dot_length(x, keys)) > MAX_DOT_LENGTH:
        text = f"a dot product has {length} terms, and no accelerator takes over {MAX_DOT_LENGTH}"
        yield Shortfall("dot products", text, "a narrower model", length)
    # A narrower accumulator does as well if no input can make it wrap. Proving that reads all the
    # weights, so it comes last.
    if min(op.accumulator_bits, op.worst_case_bits(x, keys)) > a.accumulator_bits:
        bits = min(op.accumulator_bits, op.provable_bits(x, keys))
        yield from _at_least("sums of products", bits, a.accumulator_bits, "accumulator_bits")
    yield from _of_multiplier(op, a.requantizer.multiplier_bits)
    if isinstance(op, g.Linear):
        yield from _at_least("the layers' biases", width_of(op.bias), a.requantizer.bias_bits, None)


def _of_matrix(matrix: Matrix, c: AcceleratorConfig) -> Found:
    a, blocks = c.array, matrix.blocks
    yield from _at_least("weights", matrix.format.bits, a.weight_bits, "max_weight_bits")
    if blocks is None:
        return
    is_mx = blocks.scaling == "exponent"
    setting = "microscaling=true" if is_mx else f"weight_block={blocks.size}"
    if a.blocks is None or a.blocks.scaling != blocks.scaling:
        yield _missing("block exponents" if is_mx else "block scales", setting)
    # A longer block is stored as several of the hardware's, each with the same scale.
    elif blocks.size % (shortest := a.segment * a.blocks.period(a.rows)):
        text = f"{blocks.size} weights share a scale, and its blocks have {shortest}"
        yield Shortfall("block size", text, setting)


def _of_multiplier(op: g.Op | g.Product, has: int) -> Found:
    bits = int(np.max(getattr(op, "multiplier", 0))).bit_length()
    yield from _at_least("the scales' multipliers", bits, has, "multiplier_bits")


def _of_inputs(has: int, c: AcceleratorConfig, *inputs: Format) -> Found:
    """They wait in the vectors, whose codes are signed. So an unsigned one needs a bit more."""
    for each in inputs:
        bits, what = each.bits + (not each.signed), "activations outside the matrix products"
        yield from _at_least(what, bits, min(has, c.code_bits), "residual_bits", each.bits)


def _of_unit(op: g.Op, unit: Any, c: AcceleratorConfig, *inputs: Format) -> Found:
    """What the units that end in the vector engine's multipliers have in common."""
    yield from _of_inputs(unit.code_bits, c, *inputs)
    if isinstance(op, g.Scaling):
        yield from _of_multiplier(op, unit.requantizer.multiplier_bits)
    if isinstance(op, g.Requantizing | g.Norm):
        has = getattr(unit, "requantizer", unit).bias_bits
        yield from _at_least("the vector units' biases", width_of(op.bias), has, None)


def _of_softmax(op: g.Softmax, scores: Format, c: AcceleratorConfig) -> Found:
    unit, a = c.softmax, c.array
    score_bits = max(scores.bits, 0 if op.position_bias is None else width_of(op.position_bias))
    has = min(unit.score_bits, c.code_bits)
    yield from _at_least("attention scores", score_bits, has, "score_bits")
    # Only one entry of the table for each value of a score's fraction is ever read.
    what = "the addresses of softmax's table"
    yield from _at_least(what, op.fraction_bits, unit.index_bits, "table_index_bits")
    entry_bits = int(op.table.max()).bit_length()
    yield from _at_least("exponentials", entry_bits, unit.exponential_bits, "exponential_bits")
    yield from _of_reciprocal(op.reciprocal_bits, unit.reciprocal_bits)
    has = min(unit.probability_bits, (a.passes or 1) * a.activation_bits)
    for each in _at_least("probabilities", op.out.bits, has, "probability_bits"):
        in_halves = a.activation_bits < op.out.bits <= 2 * a.activation_bits
        yield each._replace(setting=f"{each.setting}, probability_passes=2") if in_halves else each


def _of_reciprocal(bits: int, has: int) -> Found:
    return _equal("reciprocals' precision", bits, has, "reciprocal_bits")


def _of_activation(op: g.Activation, c: AcceleratorConfig) -> Found:
    unit, index_bits = c.activation, (len(op.table) - 2).bit_length()
    what = "the addresses of the activation function's table"
    yield from _at_least(what, index_bits, unit.index_bits, "activation_table_bits")
    what = "the entries of the activation function's table"
    yield from _at_least(what, width_of(op.table), unit.knot_bits, None)
    if op.height is None:
        return
    if unit.height_bits is None:
        yield _missing("tanh")
    else:
        yield from _at_least(
            "tanh's values", abs(op.height).bit_length() + 1, unit.height_bits, None
        )


def _of_token_range(op: g.TokenRange, codes: Format, c: AcceleratorConfig) -> Found:
    if (unit := c.token_range) is None:
        steps = f", token_step_bits={op.step_bits}" if op.step_bits > STEP_BITS else ""
        yield _missing("unit for token ranges", f"token_ranges=true{steps}")
        return
    yield from _of_inputs(unit.code_bits, c, codes)
    yield from _of_multiplier(op, unit.multiplier_bits)
    yield from _of_reciprocal(op.reciprocal_bits, unit.reciprocal_bits)
    has = min(unit.step_bits, c.array.row_multiplier_bits)
    yield from _at_least("the tokens' scales", op.step_bits, has, "token_step_bits")


def _of_block_range(op: g.BlockRange, codes: Format, c: AcceleratorConfig) -> Found:
    if (unit := c.block_range) is None or unit.block != op.block:
        yield _missing("block exponents", "microscaling=true")
        return
    yield from _of_inputs(unit.code_bits, c, codes)
    bits = op.max_exponent(codes).bit_length()
    yield from _at_least("the activations' block exponents", bits, unit.exponent_bits, None)
