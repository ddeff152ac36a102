"""One build holds each fault as it would be planted alone, and the prover excuses no true fault."""

import random
import subprocess
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.pipeline import assign
from hwsim_rtl.ram import Ram
from hwsim_rtl.verilog import emit, place


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts" / "verification")
    return import_module


MIXED = """\
module mixed(a, b, y, z);
  input [3:0] a, b;
  output [7:0] y;
  output [7:0] z;
  reg [7:0] z;
  assign y[5:0] = $signed(a) + $signed(b);
  assign y[7:6] = a[0] ? 2'h2 : b[1:0];
  always @* begin
    z = $signed(a) >>> 1'h1;
    if (b[2]) begin
      z[3:0] = a & b;
    end
  end
endmodule
"""


def test_the_selector_gives_each_fault_its_own_behaviour(script, tmp_path):
    faults = script("faults").all_faults(MIXED, random.Random(0))
    alone = [MIXED, *(fault.planted(MIXED) for fault in faults)]
    text = script("fault_selector").with_selector(MIXED, faults, " parameter fault = 0;")
    text += "".join(each.replace("mixed", f"alone{n}") for n, each in enumerate(alone))
    text += "module bench; reg [8:0] i;\n"
    for n in range(len(alone)):
        text += f"wire [15:0] p{n}, q{n}; alone{n} a{n}(i[3:0], i[7:4], p{n}[7:0], p{n}[15:8]);\n"
        text += f"mixed #({n}) m{n}(i[3:0], i[7:4], q{n}[7:0], q{n}[15:8]);\n"
    shown = "".join(f'$display("{n} %h %h", p{n}, q{n});' for n in range(len(alone)))
    text += f"initial for (i = 0; i < 256; i = i + 1) begin #1 {shown} end endmodule\n"
    (tmp_path / "bench.v").write_text(text)
    subprocess.run(["iverilog", "-g2012", "-s", "bench", "bench.v"], cwd=tmp_path, check=True)
    output = subprocess.check_output(["vvp", "a.out"], cwd=tmp_path, text=True)
    rows = [line.split() for line in output.splitlines()]
    assert len(rows) == 256 * len(alone)
    assert all(planted == selected for _, planted, selected in rows)
    assert {"lost sign", "stuck condition", "wrong constant"} <= {fault.kind for fault in faults}


class Toy(wiring.Component):
    """A stage that writes to a memory, and a flag that rises only after 1,024 cycles."""

    valid: In(1)
    data: In(4)
    late: Out(1)
    square: Out(8)

    def elaborate(self, platform):
        m = Module()
        full, age = Signal(name="full"), Signal(11, name="age")
        held = Signal(4, name="held", reset_less=True)
        m.d.sync += [full.eq(self.valid), age.eq(age + 1)]
        with m.If(self.valid):
            m.d.sync += held.eq(self.data)
        ram = place(m, "ram", Ram(2, 4, holds="words"), platform)
        assign(m, ram, write_enable=full, write_data=held, read_enable=full)
        m.d.comb += [self.late.eq(age[10]), self.square.eq(ram.read_data * age[:4])]
        return m


def test_only_a_fault_that_can_never_show_is_proved(script):
    verilog, faults = emit(Toy(), "toy"), script("faults")
    circuit = SimpleNamespace(header="", verilog=verilog, module="toy")
    every = faults.all_faults(verilog.logic, random.Random(0))
    [counting] = {f.line: f for f in every if f.before.lstrip().startswith("age <=")}.values()
    late = faults.Fault(**vars(counting) | {"after": counting.before.replace(";", " & 11'h3ff;")})
    planted = [late, *every]
    prover = script("local_proof").Prover(circuit, planted)
    proved = [fault for fault in planted if prover.proves(fault, seconds=600)]
    # The stage may load in every cycle, since it is written only when it is full.
    assert [(f.before.strip(), f.after.strip()) for f in proved] == [
        ("if (valid) begin", "if (1'h1) begin")
    ]
    assert len(planted) > 15
