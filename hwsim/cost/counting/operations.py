"""Adds up the multiplications and additions that each operation states for itself."""

from hwsim.cost.counting.activity import OperationCounts
from hwsim.cost.counting.tensor_sizes import Layout
from hwsim.cost.counting.workload import Steps
from hwsim.ir import graph as g
from hwsim.ir.ops.counts import Arithmetic, addition, multiplication


def count_work(layout: Layout, ops: tuple[g.Op, ...], steps: Steps) -> OperationCounts:
    """The arithmetic of some operations, over all the steps of a phase."""
    macs, rectified, split, array, logic = 0, 0, 0, Arithmetic(), Arithmetic()
    for op in ops:
        logic += _logic(layout, op, steps)
        if isinstance(op, g.Product):
            in_op = int(layout.macs(op, steps).sum())
            macs += in_op
            array += _macs(layout, op, in_op)
            if isinstance(op, g.Linear) and reads_relu(layout.graph, op.name):
                rectified += in_op
            if isinstance(op, g.Context) and op.passes > 1:
                split += in_op
    return OperationCounts(macs, array, logic, rectified, split)


def _macs(layout: Layout, op: g.Product, macs: int) -> Arithmetic:
    if layout.numerics is None:
        return Arithmetic(float_multiplies=1, float_adds=1) * macs
    # The additions are as wide as the array that makes them, so pricing counts those.
    left, right = op.operand_formats(layout.graph.operands(op))
    return multiplication(left.bits, right.bits) * macs


def _logic(layout: Layout, op: g.Op, steps: Steps) -> Arithmetic:
    """All the arithmetic of `op` outside the array, over all the steps."""
    elements, rows = int(layout.elements(op, steps).sum()), int(layout.rows(op, steps).sum())
    # Each logit is compared once, in the search for the largest.
    comparisons = elements if op.name == g.LOGITS else 0
    if layout.numerics is None:
        each = op.float_arithmetic() or Arithmetic()
        return each * elements + Arithmetic(float_adds=comparisons)
    x = layout.graph.operands(op)
    own = op.element_arithmetic(x, layout.numerics) * elements + op.row_arithmetic(x) * rows
    return own + addition(op.out.bits) * comparisons


def reads_relu(graph: g.Graph, linear: str) -> bool:
    """Whether a linear layer's input is what a ReLU leaves: mostly zeros, which toggle little."""
    reader = graph.ops[linear]
    # MX's codes are signed, whatever they stand for.
    if isinstance(source := graph.ops.get(reader.inputs[0]), g.BlockRange):
        reader = source
    activations = graph.input_formats(reader)[0]
    return not activations.signed and activations.zero == 0
