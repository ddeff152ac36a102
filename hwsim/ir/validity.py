"""The checks that make a graph safe to run: in-range constants and no 64-bit overflow."""

import numpy as np

from hwsim.ir import graph as g
from hwsim.ir.formats import MAX_INTERMEDIATE_BITS, MAX_SHIFT
from hwsim.ir.ops.base import Operands

INTERMEDIATE_LIMIT = 1 << (MAX_INTERMEDIATE_BITS - 1)


def check_graph(graph: g.Graph) -> None:
    """Raise ValueError, naming the operation, unless every backend can run `graph` exactly."""
    known = set(g.MODEL_INPUTS)
    for name, entry in graph.entry_points.items():
        for op in entry.ops:
            if not known.issuperset(op.inputs):
                raise ValueError(f"{op.name} reads a result that does not exist yet")
            if isinstance(op, g.HeadProduct) and op.cross != (op.inputs[1] in entry.inputs):
                raise ValueError(f"{op.name} does not read the keys or values that it claims to")
            if isinstance(op, g.Gather) and (g.SEGMENTS in op.inputs) != (op.separator is not None):
                raise ValueError(f"{op.name} must have a separator exactly if it reads segments")
            known.add(op.name)
        if entry.output not in known:
            raise ValueError(f"{name} does not make its output, {entry.output}")
    if list(graph.ops)[-1] != g.LOGITS:
        raise ValueError("the graph does not end in logits")
    for op in graph.ops.values():
        operands = graph.operands(op)
        if problem := _shape_problem(op, operands) or _range_problem(op, operands):
            raise ValueError(f"{op.name} has {problem}")


def _shape_problem(op: g.Op, operands: Operands) -> str | None:
    for key, array in op.constants.items():
        if isinstance(array, np.ndarray):
            if array.dtype.kind not in "iu":
                return f"a {key} that is not integer"
            by_column = key in ("bias", "multiplier", "shift", "gain")
            if by_column and array.shape not in ((1,), (op.columns(operands),)):
                return f"a {key} of the wrong length"
    return None if op.fits(operands) else "constants that do not fit its inputs"


def _range_problem(op: g.Op, operands: Operands) -> str | None:
    if op.matrix and (problem := op.matrix.problem()):
        return problem
    shift = op.constants.get("shift", 0)
    if np.min(shift) < 0 or np.max(shift) > MAX_SHIFT:
        return f"a shift outside 0 to {MAX_SHIFT}"
    if np.min(op.constants.get("multiplier", 0)) < 0:
        return "a negative multiplier"
    if op.largest_intermediate(operands) >= INTERMEDIATE_LIMIT:
        return f"an intermediate wider than {MAX_INTERMEDIATE_BITS} bits"
    return None
