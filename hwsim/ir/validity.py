"""The checks that make a graph safe to run: in-range constants and no 64-bit overflow."""

import numpy as np

from hwsim.design.limits import MAX_TOKENS
from hwsim.ir import graph as g
from hwsim.ir.formats import MAX_INTERMEDIATE_BITS, MAX_SHIFT, MAX_TOKEN_STEP, Format

INTERMEDIATE_LIMIT = 1 << (MAX_INTERMEDIATE_BITS - 1)


def value_peak(op: g.Op, ops: dict[str, g.Op]) -> int:
    """A bound on the magnitude that `op` hands to its requantizer, row scale included."""
    sources = [ops[name] for name in op.inputs if name in ops]
    match op, sources:
        case g.Gather(), _:
            return op.table_format.peak
        case g.Linear(), [g.TokenRange()]:
            return MAX_TOKEN_STEP << (op.accumulator_bits - 1)
        case g.Context(), [g.Softmax() as softmax, values]:
            total = softmax.out.peak * values.out.peak * MAX_TOKENS
            return min(total, 1 << (op.accumulator_bits - 1)) << softmax.reciprocal_bits
        case g.Linear() | g.Scores(), _:
            return 1 << (op.accumulator_bits - 1)
        case g.Multiply(), [left, right]:
            return left.out.peak * right.out.peak
        case g.Hadamard(), [source]:
            return source.out.peak * op.block
        case g.Activation(), [source]:
            return source.out.peak + _peak(op.table)
    return sources[0].out.peak


def check_graph(graph: g.Graph) -> None:
    """Raise ValueError, naming the operation, unless every backend can run `graph` exactly."""
    known = {g.TOKENS, g.POSITIONS}
    for op in graph.ops.values():
        if not known.issuperset(op.inputs):
            raise ValueError(f"{op.name} reads a result that does not exist yet")
        known.add(op.name)
    if graph.decode_step[-1].name != g.LOGITS:
        raise ValueError("the decoder does not end in logits")
    for op in graph.ops.values():
        if problem := _shape_problem(op, graph) or _range_problem(op, graph):
            raise ValueError(f"{op.name} has {problem}")


def _shape_problem(op: g.Op, graph: g.Graph) -> str | None:
    widths = [graph.channels[name] for name in op.inputs if name in graph.ops]
    columns = len(op.table) if isinstance(op, g.Gather) else graph.channels[op.name]
    for key, array in vars(op).items():
        if isinstance(array, np.ndarray):
            if array.dtype.kind not in "iu":
                return f"a {key} that is not integer"
            by_column = key in ("bias", "multiplier", "shift", "gain")
            if by_column and array.shape not in ((1,), (columns,)):
                return f"a {key} of the wrong length"
    match op:
        case g.Linear():
            fits = op.weight.shape[1:] == (widths[0],)
        case g.Scores():
            fits = widths[0] == widths[1] and widths[0] % op.heads == 0
        case g.Context():
            fits = widths[0] == op.heads and widths[1] % op.heads == 0
        case g.Softmax():
            fits = len(op.table).bit_count() == 1 and len(op.table) >> op.fraction_bits > 0
            if op.position_bias is not None:
                heads, offsets = op.position_bias.shape
                fits = fits and heads == widths[0] and offsets % 2 == 1
        case g.Hadamard():
            fits = op.block.bit_count() == 1 and widths[0] % op.block == 0
        case _:
            fits = len(set(widths)) <= 1
    return None if fits else "constants that do not fit its inputs"


def _range_problem(op: g.Op, graph: g.Graph) -> str | None:
    if isinstance(op, g.Linear) and not _holds(op.weight_format, op.weight):
        return "weights outside their format"
    if isinstance(op, g.Gather) and not _holds(op.table_format, op.table):
        return "entries outside their format"
    shift = np.asarray(getattr(op, "shift", 0))
    if shift.min() < 0 or shift.max() > MAX_SHIFT:
        return f"a shift outside 0 to {MAX_SHIFT}"
    if np.min(getattr(op, "multiplier", 0)) < 0:
        return "a negative multiplier"
    if _largest_intermediate(op, graph) >= INTERMEDIATE_LIMIT:
        return f"an intermediate wider than {MAX_INTERMEDIATE_BITS} bits"
    return None


def _largest_intermediate(op: g.Op, graph: g.Graph) -> int:
    peaks = [source.peak for source in graph.input_formats(op)]
    match op:
        case g.Requantizing():
            return (value_peak(op, graph.ops) + _peak(op.bias)) * _peak(op.multiplier)
        case g.Gather() | g.HeadProduct():
            return value_peak(op, graph.ops) * _peak(op.multiplier)
        case g.Add():
            return (peaks[0] << op.left_shift) + (peaks[1] << op.right_shift)
        case g.Norm():
            # Centring cannot raise a sum of squares by more than the rounding of the mean does.
            squares = graph.channels[op.name] * (peaks[0] + 2) ** 2 + op.epsilon
            return max(squares, (_peak(op.gain) << (op.norm_bits + 5)) + _peak(op.bias))
        case g.TokenRange():
            return peaks[0] * op.multiplier
    return 0


def _holds(code_format: Format, codes: g.Array) -> bool:
    return code_format.lowest <= int(codes.min()) and int(codes.max()) <= code_format.highest


def _peak(values: g.Array) -> int:
    return max(-int(values.min()), int(values.max()))
