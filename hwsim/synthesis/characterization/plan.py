"""The designs that a characterization measures, and those that it keeps back to test the fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from hwsim.circuit import sizing
from hwsim.circuit.top_level import Circuit, make_circuit
from hwsim.design import Design, Numerics
from hwsim.design.blocks import SCALED_CODE_BITS

# These tell the cost of a column, a row, a lane and a block scale from that of a multiplier.
SHAPES: tuple[dict[str, Any], ...] = (
    {"bits": "8", "array": "4x4"},
    {"bits": "8", "array": "4x32", "lanes": 2},
    {"bits": "4", "array": "64x2"},
    {"bits": "w4a8", "array": "32x2", "weight_block": 16},
    {"bits": "mxint8", "array": "16x4"},
)
HELD_OUT_SHAPES: tuple[dict[str, Any], ...] = (
    {"bits": "4", "array": "32x8", "lanes": 4, "weight_block": 16},
    {"bits": "mxint8", "array": "8x8", "lanes": 2},
)
# The machine that gets every unit. It is small, since its size is not what is measured.
EVERY_UNIT: dict[str, Any] = {"array": "8x8", "bus_bits": 64}
_ROTATED: dict[str, Any] = {
    "runtime_rotation": True,
    "hidden_rotation": True,
    "probability_passes": 2,
}


class Model(NamedTuple):
    """A miniature of one layer and so many `channels`, which reads `tokens` and writes the next."""

    family: str
    numerics: Numerics
    channels: int
    tokens: int


class Accelerator(NamedTuple):
    name: str
    circuit: Circuit
    models: list[Model]
    fitted: bool = True


class Array(NamedTuple):
    """A model of `narrower` numerics runs on it too, and leaves part of each multiplier unused."""

    design: Design
    fitted: bool = True
    narrower: Numerics | None = None


@dataclass(frozen=True)
class Plan:
    widths: list[Array]
    shapes: list[Array]
    accelerators: list[Accelerator]


def make_plan(design: Design, bits: Sequence[int], accelerator_bits: Sequence[int]) -> Plan:
    """`design` at each width, and variations that keep its other widths and its table sizes."""
    machine = replace(design.machine, max_weight_bits=None, max_activation_bits=None)
    arrays, accelerators = (
        [Design(design.numerics, machine).with_settings({"bits": str(n)}) for n in sorted({*each})]
        for each in (bits, accelerator_bits)
    )
    narrowest, held_out, *wider = arrays
    widths = [Array(narrowest), Array(held_out, fitted=False)]
    widths += [Array(b, narrower=a.numerics) for a, b in pairwise([narrowest, *wider])]
    plain = _plain(Design(design.numerics, machine))
    return Plan(
        widths,
        [
            *(Array(plain.with_settings(each)) for each in SHAPES),
            *(Array(plain.with_settings(each), fitted=False) for each in HELD_OUT_SHAPES),
        ],
        [
            *map(_translator, accelerators),
            with_every_unit(plain.with_settings(EVERY_UNIT)),
            _held_out_accelerator(plain),
        ],
    )


def _plain(design: Design) -> Design:
    """Without the settings that could clash with those of a variation."""
    names = ["scheme", "weight_block", "microscaling", "token_ranges", "token_step_bits", "widths"]
    names += ["probability_bits", "kv_bits", *_ROTATED]
    numerics = replace(design.numerics, **{name: getattr(Numerics, name) for name in names})
    return Design(numerics, replace(design.machine, lanes=None, block_rows=None))


def _translator(design: Design) -> Accelerator:
    circuit = make_circuit(design, "accelerator")
    return Accelerator(design.name, circuit, [Model("t5", design.numerics, 64, 16)])


def with_every_unit(design: Design) -> Accelerator:
    """No one design has both token ranges and MX, so this hardware runs a model of each."""
    # A token's step shares the array's row multiplier with softmax's reciprocal, and MX's blocks
    # are cut from wide codes.
    numerics = design.numerics
    widths = {
        "reciprocal_bits": max(numerics.reciprocal_bits, numerics.step_bits),
        "residual_bits": max(numerics.residual_bits, SCALED_CODE_BITS),
    }
    design = design.with_settings(_ROTATED | widths)
    ranged = design.with_settings({"bits": "8", "token_ranges": True})
    microscaled = design.with_settings({"bits": "mxint8"})
    config = replace(
        sizing.with_rotary(sizing.accelerator_config(microscaled)),
        token_range=sizing.accelerator_config(ranged).token_range,
    )
    models = [Model("llama", ranged.numerics, 64, 8), Model("gpt2", microscaled.numerics, 64, 8)]
    name = f"every-unit-{design.machine.name}"
    return Accelerator(name, Circuit("accelerator", microscaled, config), models)


def _held_out_accelerator(plain: Design) -> Accelerator:
    """A small Llama's, with more lanes, a wider bus and other blocks than any fitted one."""
    settings = {"bits": "w4a8", "weight_block": 32, "token_ranges": True, **_ROTATED}
    design = plain.with_settings({**settings, "array": "16x16", "lanes": 4, "bus_bits": 256})
    circuit = Circuit("accelerator", design, sizing.with_rotary(sizing.accelerator_config(design)))
    models = [Model("llama", design.numerics, 96, 12)]
    return Accelerator(design.name, circuit, models, fitted=False)
