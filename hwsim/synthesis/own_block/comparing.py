"""Measures a user's block and ours on the same operands, at the same clock."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hwsim.files import OutputFolder
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.formats import Format
from hwsim.ir.graph import Array
from hwsim.progress import counted
from hwsim.synthesis import asic, output_files
from hwsim.synthesis.gate_level import MappedCircuit, Target
from hwsim.synthesis.own_block.block import Block
from hwsim.synthesis.own_block.stand_ins import MappedArray, MappedBlock, MappedStreams
from hwsim.synthesis.result import AsicSynthesis, BlockSynthesis
from hwsim.verification.crosscheck.corners import Envelope
from hwsim.verification.crosscheck.module_cases import on_lanes
from hwsim.verification.stimulus.products import Product


def synthesize_block(
    block: Block,
    target: Target,
    checkpoint: Checkpoint | None,
    folder: OutputFolder | None,
    vcd: bool,
) -> BlockSynthesis:
    output_files.check(folder, block.module.name, vcd)
    own = (MappedStreams if block.module.has_our_streams else MappedArray)(block, target)
    ours = MappedCircuit(block.circuit, target)
    own.period_ns = ours.period_ns = max(own.period_ns, ours.period_ns)

    exercise, recoded = partial(asic.exercise, checkpoint=checkpoint), []
    if isinstance(own, MappedArray):
        given = asic.array_layers(block.circuit, checkpoint)
        products = [_for_lanes(product, own.limits) for product in given.products]
        exercise = partial(asic.exercise_array, layers=replace(given, products=products))
        recoded = [
            new.name for new, old in zip(products, given.products, strict=True) if new is not old
        ]
    with output_files.recording(folder, own, vcd) as recorder:
        run = exercise(own, observer=recorder)
    our_result = asic.describe(ours, exercise(ours))

    result = BlockSynthesis(
        **vars(asic.describe(own, run)),
        module=block.module.name,
        ours=our_result,
        differences=list(_differences(own, our_result)),
        notes=list(_notes(own, recoded)),
    )
    output_files.write(folder, own, run.switching, result, vcd)
    return result


def _for_lanes(product: Product, limits: Envelope) -> Product:
    """The product itself, or else one with codes that the user's lanes can carry."""
    if not _fits(product.x_format, limits.x):
        x, x_format = _recoded(product.x, product.x_format, limits.x)
        product = replace(product, x=x, x_format=x_format)
    if not _fits(product.weight_format, limits.weight):
        weight, weight_format = _recoded(product.weight, product.weight_format, limits.weight)
        product = replace(product, weight=weight, weight_format=weight_format)
    return product


def _fits(of: Format, lanes: Format) -> bool:
    return lanes.lowest <= of.lowest and of.highest <= lanes.highest


def _recoded(codes: Array, of: Format, lanes: Format) -> tuple[Array, Format]:
    if not of.signed and of.zero == 0:
        # A ReLU's zeros toggle little, so they must stay zeros: its codes only lose low bits.
        return codes >> of.highest.bit_length() - lanes.highest.bit_length(), lanes
    return on_lanes(codes, of, lanes), lanes


def _differences(own: MappedBlock, ours: AsicSynthesis) -> Iterator[str]:
    ports, config = own.block.module.ports, own.circuit.config
    if not isinstance(own, MappedArray):
        if ours.srams:
            yield "Our memories are SRAM macros, and any of yours are flip-flops."
        return
    flow = "takes a whole tile of weights with each beat"
    if ports.dataflow != "dot_product":
        flow = f"is {ports.dataflow.replace('_', '-')}"
    if not ports.overlap:
        flow += ", and empties before its next job"
    yield f"Yours {flow}. Ours is weight-stationary, and loads a tile while it uses the one before."

    sums = "Yours keeps its sums in flip-flops."
    if ports.partial_sums.data:
        sums = "Yours is fed its partial sums, and what stores them is not counted."
    elif not ports.accumulates:
        sums = "Yours sums one tile, and what adds up the tiles is not counted."
    yield (
        f"{sums} Ours keeps the {config.accumulator_bits}-bit partial sums of {config.block_rows} "
        "rows in SRAM."
    )

    requantizer_um2 = sum(
        unit.logic_area_um2 for name, unit in ours.units.items() if "requantizer" in name
    )
    results = "gives raw sums, with no requantizer" if ports.is_raw else "requantizes its sums"
    yield (
        f"Yours {results}. Ours requantizes {counted(config.lanes or 1, 'result')} per cycle, in "
        f"{requantizer_um2:,.0f} µm²."
    )

    extras = {
        "signed or unsigned operands": True,
        "transposed weights": True,
        "a scale for each row": True,
        "zero points": config.zero_points,
        "block scales": config.blocks,
        "activations of double width": config.passes,
    }
    listed = ", ".join(name for name, has in extras.items() if has)
    yield f"Ours also has logic for what a port map cannot describe: {listed}."
    if (config.weight_bits, config.activation_bits) != (own.limits.weight.bits, own.limits.x.bits):
        yield (
            f"Our multipliers take {config.weight_bits} by {config.activation_bits} bits, for the "
            f"design's widest operands. Yours take {own.limits.weight.bits} by {own.limits.x.bits}."
        )


def _notes(own: MappedBlock, recoded: list[str]) -> Iterator[str]:
    netlist = own.netlist
    if recoded:
        yield (
            "Both arrays got operands that were changed to fit the sign and width of your lanes, "
            f"in: {', '.join(recoded)}."
        )
    if count := own.block.elaborated.asynchronous_flops:
        yield (
            f"The asynchronous set or reset of {counted(count, 'flip-flop')} is built from a gate "
            "on each side of a plain flip-flop, which acts the same in every cycle."
        )
    if count := len(netlist.initial):
        yield (
            f"The initial values of {counted(count, 'flip-flop')} are simulated, but a chip and "
            "the exported netlist have none."
        )
    undriven = [
        name
        for name, handle in own.block.dut.handles.items()
        if handle.port.is_input
        and not handle.is_driven
        and np.isin(netlist.input_ports[name], netlist.inputs).any()
    ]
    if undriven:
        yield f"Held at 0, since the port map gives them no key or tie: {', '.join(undriven)}."
