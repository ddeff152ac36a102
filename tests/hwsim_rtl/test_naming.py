"""The names in generated Verilog, and the list of memories."""

import csv
import re

import pytest
from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim.circuit.top_level import UNITS, make_circuit
from hwsim.design import Design
from hwsim.export.rendering import render
from hwsim.synthesis.characterization.rtl_size import reference_circuits
from hwsim_rtl import emit


@pytest.fixture(scope="module")
def circuits():
    """The accelerator with every unit, an array with repeaters, and a unit that stands alone."""
    return [*reference_circuits(), make_circuit(Design(), "norm")]


def bodies(verilog):
    return dict(re.findall(r"(?ms)^module (\w+)(.*?)^endmodule", verilog.logic))


def instances(body):
    return {name: module for module, name in re.findall(r"(?m)^  (\w+) (\w+) \($", body)}


def test_no_name_carries_a_count_of_the_tool(circuits):
    for circuit in circuits:
        names = set(re.findall(r"\b[A-Za-z]\w*", circuit.verilog.logic))
        assert not [name for name in names if re.search(r"\d_$|^port_\d|unnamed", name)]


def test_modules_are_named_after_their_instances(circuits):
    modules = bodies(circuits[0].verilog)
    engine = "hwsim_accelerator_core_vector_engine"
    found = instances(modules[engine])
    for unit in set(UNITS) - {"gather", "append", "argmax"}:
        assert found[unit] == f"{engine}_{unit}"
    ports = re.findall(r"(?m)^  (?:input|output) (?:\S+ )*(\w+);", modules[f"{engine}_norm"])
    assert {"job__payload", "elements__ready", "elementwise__lane_1_product"} <= set(ports)


class Swap(wiring.Component):
    pair: In(data.StructLayout({"low": 2, "high": 3}))
    wide: In(8)
    total: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.total.eq(self.pair.as_value() + self.wide)
        return m


class Outer(wiring.Component):
    x: In(3)
    y: Out(8)

    def __init__(self, registers):
        self._registers = registers
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        m.submodules.swap = swap = Swap()
        value = self.x
        for _ in range(self._registers):
            delayed = Signal(3, name="swap")
            m.d.sync += delayed.eq(value)
            value = delayed
        m.d.comb += swap.pair.eq(Cat(Const(0, 2), value))
        m.d.comb += [swap.wide.eq(self.x), self.y.eq(swap.total)]
        return m


@pytest.mark.parametrize("registers", [1, 3])
def test_a_name_does_not_depend_on_the_rest_of_the_design(registers):
    modules = bodies(emit(Outer(registers), "top"))
    assert instances(modules["top_core"]) == {"swap": "top_core_swap"}
    assert re.search(rf"reg \[2:0\] swap__{registers + 1};", modules["top_core"])
    inputs = re.findall(r"(?m)^  input (?:\S+ )*(\w+);", modules["top_core_swap"])
    assert set(inputs) == {"clk", "rst", "pair__high", "wide__bits_2_to_0"}


def test_the_list_of_memories_has_the_path_and_the_purpose_of_each(circuits):
    circuit = circuits[0]
    modules = bodies(circuit.verilog)

    def memories(module, path=()):
        if module not in modules:
            yield ".".join(path), module
        for name, child in instances(modules.get(module, "")).items():
            yield from memories(child, (*path, name))

    rows = list(
        csv.DictReader(render("memories.csv", circuit, verilog=circuit.verilog).splitlines())
    )
    listed = {path: row for row in rows for path in row["instance_paths"].split()}
    assert {path: row["module"] for path, row in listed.items()} == dict(memories(circuit.module))
    assert all(len(row["instance_paths"].split()) == int(row["instances"]) for row in rows)
    assert "partial sums" in listed["core.stream_engine.array.column_1.partials"]["purpose"]
    assert listed["core.weight_sram.bank_0"]["purpose"] == "the weight SRAM"
