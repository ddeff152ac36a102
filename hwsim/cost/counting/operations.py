"""The multiplications and additions in each operation, read off docs/numerics.md.

A comparison counts as an addition, and so does rounding with saturation. Shifts and look-ups in
small tables are not counted.
"""

from hwsim.cost.counting.activity import Arithmetic, Work
from hwsim.cost.counting.gate_counts import is_rectified
from hwsim.cost.counting.tensor_sizes import Layout
from hwsim.cost.counting.workload import Steps
from hwsim.ir import graph as g
from hwsim.ir.formats import MAX_TOKEN_STEP


def count_work(layout: Layout, ops: tuple[g.Op, ...], steps: Steps) -> Work:
    """The arithmetic of one entry point, over all its steps."""
    macs, rectified, array, logic = 0, 0, Arithmetic(), Arithmetic()
    for op in ops:
        logic += _logic(layout, op, steps)
        if isinstance(op, g.Linear | g.HeadProduct):
            in_op = int(count_macs(layout, op, steps).sum())
            macs += in_op
            array += _one_mac(layout, op) * in_op
            if isinstance(op, g.Linear) and is_rectified(layout.graph.input_formats(op)[0]):
                rectified += in_op
    return Work(macs, array, logic, rectified)


def count_macs(layout: Layout, op: g.Op, steps: Steps) -> g.Array:
    """The useful multiply-accumulates of `op` in each step."""
    match op:
        case g.Linear():
            return steps.rows * op.weight.size
        case g.HeadProduct():
            return layout.pairs(op, steps) * layout.graph.channels[op.inputs[1]]
    return 0 * steps.rows


def _one_mac(layout: Layout, op: g.Linear | g.HeadProduct) -> Arithmetic:
    if layout.numerics is None:
        return Arithmetic(float_multiplies=1, float_adds=1)
    inputs = layout.graph.input_formats(op)
    right = op.weight_format if isinstance(op, g.Linear) else inputs[1]
    return _multiply(inputs[0].bits, right.bits) + _add(op.accumulator_bits)


def _logic(layout: Layout, op: g.Op, steps: Steps) -> Arithmetic:
    """All the arithmetic of `op` outside the array, over all the steps."""
    elements, rows = int(layout.elements(op, steps).sum()), int(steps.rows.sum())
    if layout.numerics is None:
        return _float_element(op) * elements
    each = _integer_element(op, layout.graph, layout.numerics.multiplier_bits)
    if op.name == g.LOGITS:
        each += _add(op.out.bits)  # the search for the largest
    return each * elements + _integer_row(op, layout.graph) * rows


def _integer_element(op: g.Op, graph: g.Graph, multiplier_bits: int) -> Arithmetic:
    def requantize(bits: int, row_scale_bits: int = 0) -> Arithmetic:
        wide = bits + row_scale_bits
        scale_bits = multiplier_bits if multiplier_bits > 1 else 0
        bias = _add(wide) if isinstance(op, g.Requantizing) else Arithmetic()
        scaling = _multiply(bits, row_scale_bits) + _multiply(wide, scale_bits)
        return bias + scaling + _add(wide + scale_bits)

    if isinstance(op, g.Gather):
        return requantize(op.table_format.bits)
    source = graph.ops[op.inputs[0]]
    x = source.out.bits
    match op:
        case g.Linear() if isinstance(source, g.TokenRange):
            return requantize(op.accumulator_bits, MAX_TOKEN_STEP.bit_length())
        case g.Context() if isinstance(source, g.Softmax):
            return requantize(op.accumulator_bits, source.reciprocal_bits)
        case g.Linear() | g.Scores():
            return requantize(op.accumulator_bits)
        case g.Rescale():
            return requantize(x)
        case g.Softmax():
            largest_and_distance = _add(x) * (2 + (op.position_bias is not None))
            return largest_and_distance + _add(op.out.bits + op.table_shift) + _add(op.sum_bits)
        case g.Add():
            return _add(op.out.bits) * 2
        case g.Multiply():
            y = graph.ops[op.inputs[1]].out.bits
            return _multiply(x, y) + requantize(x + y)
        case g.Norm():
            n = op.norm_bits
            variance = _add(x) * (2 * op.centred) + _multiply(x, x) + _add(2 * x)
            normalized = _multiply(x, n) + _add(x + n)
            return variance + normalized + _multiply(n + 5, n + 1) + _add(2 * n + 5) * 2
        case g.Activation():
            return _add(x) * 3 + _multiply(x, op.segment_shift) + requantize(x)
        case g.Hadamard():
            stages = op.block.bit_length() - 1
            return _add(x + stages) * stages + requantize(x + stages)
        case g.TokenRange():
            return _add(x) + _multiply(x, op.reciprocal_bits) + _add(x + op.reciprocal_bits)
    return Arithmetic()


def _integer_row(op: g.Op, graph: g.Graph) -> Arithmetic:
    """A reciprocal or a square root takes one subtraction for each bit of its result."""
    match op:
        case g.Softmax():
            return _add(op.sum_bits) * op.reciprocal_bits * graph.channels[op.name]
        case g.Norm():
            return _add(op.norm_bits) * (2 * op.norm_bits)
        case g.TokenRange():
            return _add(MAX_TOKEN_STEP.bit_length()) * op.reciprocal_bits
    return Arithmetic()


def _float_element(op: g.Op) -> Arithmetic:
    match op:
        case g.Softmax():
            multiplies, adds = 1, 3 + (op.position_bias is not None)
        case g.Norm():
            multiplies, adds = 3, 1 + 3 * op.centred
        case g.Activation():
            multiplies, adds = 1, 3
        case g.Context() | g.Multiply():
            multiplies, adds = 1, 0
        case _:
            multiplies, adds = 0, int(isinstance(op, g.Add) or op.name == g.LOGITS)
    return Arithmetic(float_multiplies=multiplies, float_adds=adds)


def _multiply(left_bits: int, right_bits: int) -> Arithmetic:
    return Arithmetic(partial_products=left_bits * right_bits)


def _add(bits: int) -> Arithmetic:
    return Arithmetic(adder_bits=bits)
