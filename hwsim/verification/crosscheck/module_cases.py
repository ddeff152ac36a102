"""The products with which to check an array that a port map describes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from hwsim.circuit import sizing
from hwsim.design import Design
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.formats import MAX_INTERMEDIATE_BITS, MAX_SHIFT, Format, dot_product_bits
from hwsim.ir.graph import Array
from hwsim.verification.crosscheck.cases import Case
from hwsim.verification.crosscheck.corners import Envelope, Rng, product_case, product_cases
from hwsim.verification.stimulus.products import Product
from hwsim.verification.stimulus.real_tensors import golden_trace, real_products
from hwsim_rtl.benches.portmap import PortMap

# A product has at least this many results, so that a fault leaves a pattern.
_RESULTS = 16
# No requantized result outgrows this, so a wider port never saturates.
_WIDEST_RESULT = MAX_INTERMEDIATE_BITS - 1


def envelope(ports: PortMap, design: Design, widths: Mapping[str, Any]) -> Envelope:
    """What the array can take. `widths` are those that the bench found on its ports."""
    numerics, machine, lanes = design.numerics, design.machine, widths["lanes"]
    x = Format(numerics.activation_bits, ports.activations.signed)
    weight = Format(numerics.weight_bits, ports.weights.signed)
    bits = {name: lanes.get(name, (0, 0))[1] for name in ("bias", "multiplier", "shift")}

    outputs, steps = max(machine.columns, 2), widths["max_length"] or machine.dot_length
    tile_rows = machine.rows if ports.dataflow == "output_stationary" else 1
    rows = tile_rows * ceil(max(ceil(_RESULTS / outputs), 3) / tile_rows)
    inputs = machine.dot_length
    if not (ports.accumulates or (ports.partial_sums.data and not bits["bias"])):
        inputs = min(inputs, machine.rows)
    if ports.dataflow == "weight_stationary":
        rows = min(rows, steps)
    else:
        inputs = min(inputs, steps * machine.rows // tile_rows)

    if ports.is_raw:
        out = Format(dot_product_bits(x, weight, inputs) + 1)
    else:
        out = Format(min(widths["result_bits"], _WIDEST_RESULT), ports.results.signed)
    fixed = 0 if ports.is_raw else ports.shift.value
    return Envelope(
        x=x,
        weight=weight,
        out=out,
        rows=rows,
        tile_inputs=machine.rows,
        outputs=outputs,
        max_inputs=inputs,
        bias_bits=bits["bias"],
        multiplier_bits=min(bits["multiplier"], numerics.multiplier_bits),
        min_shift=fixed or 0,
        max_shift=min((1 << bits["shift"]) - 1, MAX_SHIFT) if fixed is None else fixed,
        shared=tuple(name for name, (count, _) in lanes.items() if count < machine.columns),
    )


def module_cases(
    ports: PortMap, limits: Envelope, design: Design, checkpoint: Checkpoint | None, seed: int
) -> list[Case]:
    rng = np.random.default_rng(seed)
    cases = list(product_cases("", limits, design.numerics, rng))
    if checkpoint:
        cases += _real_cases(limits, design, checkpoint, rng)
    return [as_given(case, ports) for case in cases]


def as_given(case: Case, ports: PortMap) -> Case:
    """The case as the array gives its results: it ends at the sums, if nothing comes after them."""
    return case.as_raw() if ports.is_raw and not ports.bias.data else case


def _real_cases(
    limits: Envelope, design: Design, checkpoint: Checkpoint, rng: Rng
) -> Iterator[Case]:
    """Codes of a real text, without block scales, and constants that suit the array's ports."""
    config = sizing.array_config(design)
    for product in real_products(golden_trace(checkpoint), config, rng):
        weight = on_lanes(product.weight, product.weight_format, limits.weight)
        weight = weight[:, : limits.max_inputs]
        for name, codes, of in _passes(product, config.activation_bits):
            x = on_lanes(codes, of, limits.x)[: limits.rows, : limits.max_inputs]
            yield product_case(name, x, weight, limits, design.numerics, rng)


def _passes(product: Product, bits: int) -> list[tuple[str, Array, Format]]:
    """The activations as multipliers of `bits` take them: whole, or probabilities in two halves."""
    if product.x_format.bits <= bits:
        return [(product.name, product.x, product.x_format)]
    high, low = np.divmod(product.x, 1 << bits)
    half = Format(bits, signed=False)
    return [(f"{product.name}, low half", low, half), (f"{product.name}, high half", high, half)]


def on_lanes(codes: Array, of: Format, lanes: Format) -> Array:
    """Codes of the other signedness have their top bit flipped, and wider ones lose low bits."""
    codes = codes.astype(np.int64) - of.lowest + replace(of, signed=lanes.signed).lowest
    return codes >> max(of.bits - lanes.bits, 0)
