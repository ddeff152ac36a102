"""The array as an Amaranth user takes it: alone, in Amaranth's own simulator."""

import re

import pytest
from amaranth.sim import Simulator

from hwsim_rtl import ArrayConfig, MacArray, RequantizerConfig, emit

SMALL = ArrayConfig(rows=2, columns=2, block_rows=2, weight_lanes=2, weight_bits=5)


def test_a_product_worked_by_hand():
    # x = [[1, 2, 3], [-4, 5, -128]], w = [[1, -2, 3], [-16, 0, 15]], and a bias of [100, -1].
    def lanes(bits, *pairs):
        return [{"codes": low % 2**bits | high % 2**bits << bits} for low, high in pairs]

    array, results = MacArray(SMALL), []
    formats = {"activation_signed": 1, "weight_signed": 1, "out": {"bits": 32, "signed": 1}}
    streams = {
        "job": [{"rows": 2, "outputs": 2, "tiles": 2, "accumulator_bits": 20, **formats}],
        "weights": lanes(5, (1, -2), (-16, 0), (3, 9), (15, 9)),
        "activations": lanes(8, (1, 2), (-4, 5), (3, 0), (-128, 0)),
        "scales": [{"bias": b, "multiplier": 1, "row_multiplier": 1} for b in (100, 100, -1, -1)],
    }

    def source(port, payloads):
        async def send(context):
            for payload in payloads:
                context.set(port.payload, payload)
                context.set(port.valid, 1)
                await context.tick().until(port.ready)
            context.set(port.valid, 0)

        return send

    async def sink(context):
        context.set(array.results.ready, 1)
        for _ in range(40):
            *_, valid, result = await context.tick().sample(
                array.results.valid, array.results.payload
            )
            results.extend([result.code] if valid else [])

    simulator = Simulator(array)
    simulator.add_clock(1e-6)
    for name, payloads in streams.items():
        simulator.add_testbench(source(getattr(array, name), payloads), background=True)
    simulator.add_testbench(sink)
    simulator.run()
    assert results == [6 + 100, -398 + 100, 29 - 1, -1856 - 1]


def test_the_verilog_is_plain_and_multiplies_at_the_stated_widths():
    verilog = emit(MacArray(SMALL), "mine")
    text = verilog.logic + verilog.memory_models
    assert all(name.startswith("mine") for name in re.findall(r"(?m)^module (\S+?) ?\(", text))
    assert not re.search(r"\binitial\b|\breg [^;\n]*=|\\|\.py|/home|/tmp", text)
    assert "$signed(activations[7:0]) * $signed(held_weights[4:0])" in text
    assert [(ram.depth, ram.width, ram.count) for ram in verilog.memories] == [(2, 29, 4)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ArrayConfig(rows=0),
        lambda: ArrayConfig(weight_bits=17),
        lambda: ArrayConfig(weight_lanes=24),
        lambda: RequantizerConfig(rounding="nearest"),
    ],
)
def test_bad_parameters_are_refused(make):
    with pytest.raises(ValueError, match=r"must be|do not divide"):
        make()
