"""A small Liberty file whose tables are planes, so that any figure can be worked out by hand.

With a slew `s` in ns and a load `c` in pF, and a cell's `size` from `GATES`:

    delay   = 0.02 * size + 0.1 * s + 2 * c      rising, and 0.01 less falling
    slew    = 0.03 + 4 * c
    energy  = 0.004 * size + 0.1 * c             rising, and 0.002 less falling

Each input has 0.002 pF, and a cell's area is 2 * size. The supply is 2 V.
"""

from typing import NamedTuple

GATES = {
    "INV": ("A", "!A", 1),
    "BUF": ("A", "A", 2),
    "NAND2": ("AB", "(A B)'", 2),
    "NOR2": ("AB", "!(A+B)", 2),
    "XOR2": ("AB", "A^B", 4),
    "AOI21": ("ABC", "!((A&B)|C)", 3),
}


class Units(NamedTuple):
    header: str
    ns: float
    pf: float
    nw: float
    volts: float


NANO = Units('"1ns"; capacitive_load_unit (1, pf); leakage_power_unit : "1nW"', 1, 1, 1, 1)
PICO = Units(
    '1ps; capacitive_load_unit (1.0, "ff"); leakage_power_unit : 10pW; voltage_unit : "100mV"',
    *(1e3, 1e3, 100, 10),
)
THRESHOLDS = "".join(
    f"{point}_threshold_pct_{edge} : {percent};\n"
    for point, percent in {"input": 50, "output": 50, "slew_lower": 10, "slew_upper": 90}.items()
    for edge in ("rise", "fall")
)


def liberty(cells=(*GATES, "DFF", "ICG"), units=NANO, name="tiny", ranges=False, wire_load=False):
    """With `ranges`, a pin has up to 0.003 pF rising and 0.004 falling. A wire has 0.005 a pin."""
    slews, loads = (0.01, 0.1, 0.5), (0.001, 0.01, 0.05)
    pj = units.pf * units.volts**2

    def numbers(values, unit):
        return '"' + ", ".join(f"{value * unit:.10g}" for value in values) + '"'

    def plane(key, template, unit, base, per_ns, per_pf):
        rows = (numbers([base + per_ns * s + per_pf * c for c in loads], unit) for s in slews)
        joined = ", \\\n".join(rows)
        return f"{key} ({template}) {{ values ({joined}); }}\n"

    def scalar(key, value):
        return f'{key} (scalar) {{ values ("{value:.10g}"); }}\n'

    def arc(pin, size, kind="timing_type : combinational"):
        return (
            f'timing () {{ related_pin : "{pin}"; {kind};\n'
            + plane("cell_rise", "delay", units.ns, 0.02 * size, 0.1, 2)
            + plane("cell_fall", "delay", units.ns, 0.02 * size - 0.01, 0.1, 2)
            + plane("rise_transition", "delay", units.ns, 0.03, 0, 4)
            + plane("fall_transition", "delay", units.ns, 0.03, 0, 4)
            + f'}}\ninternal_power () {{ related_pin : "{pin}";\n'
            + plane("rise_power", "energy", pj, 0.004 * size, 0, 0.1)
            + plane("fall_power", "energy", pj, 0.004 * size - 0.002, 0, 0.1)
            + "}\n"
        )

    def pin(name, more=""):
        if ranges:
            more += f"rise_capacitance_range ({0.001 * units.pf}, {0.003 * units.pf});\n"
            more += f"fall_capacitance_range ({0.001 * units.pf}, {0.004 * units.pf});\n"
        return f"pin ({name}) {{ direction : input; capacitance : {0.002 * units.pf}; {more}}}\n"

    def cell(name, size, body):
        leakage = f"cell_leakage_power : {size * units.nw};"
        return f"cell ({name}) {{\narea : {2 * size};\n{leakage}\n{body}}}\n"

    def output(name, more):
        return f"pin ({name}) {{ direction : output; {more}}}\n"

    setup = (
        'timing () { related_pin : "CK"; timing_type : setup_rising;\n'
        + scalar("rise_constraint", 0.05 * units.ns)
        + scalar("fall_constraint", 0.07 * units.ns)
        + "}\n"
    )
    clocking = f"internal_power () {{ {scalar('power', 0.01 * pj)} }}\n"
    made = {
        key: cell(
            key,
            size,
            # The inverter leaks three times as much while its input is high.
            f'leakage_power () {{ when : "A"; value : {3 * units.nw}; }}\n' * (key == "INV")
            + "".join(map(pin, inputs))
            + output("Y", f'function : "{function}";\n' + "".join(arc(p, size) for p in inputs)),
        )
        for key, (inputs, function, size) in GATES.items()
    }
    # As in real libraries, the only flop has an inverted output, and a reset that must be tied.
    made["DFF"] = cell(
        "DFF",
        8,
        'ff (IQ, IQN) { clocked_on : "CK"; next_state : "D"; clear : "!RN"; }\n'
        + pin("RN")
        + pin("D", setup)
        + pin("CK", clocking)
        + output("QN", f'function : "IQN";\n{arc("CK", 8, "timing_type : rising_edge")}'),
    )
    made["ICG"] = cell(
        "ICG",
        6,
        "clock_gating_integrated_cell : latch_posedge;\n"
        + pin("E", f"clock_gate_enable_pin : true;\n{setup}")
        + pin("CK", f"clock_gate_clock_pin : true;\n{clocking}")
        + output(
            "GCK", f"clock_gate_out_pin : true;\n{arc('CK', 6, 'timing_sense : positive_unate')}"
        ),
    )
    indices = f"index_1 ({numbers(slews, units.ns)}); index_2 ({numbers(loads, units.pf)});"
    load = "variable_2 : total_output_net_capacitance;"
    wires = ""
    if wire_load:
        wires = (
            f"wire_load (long) {{ capacitance : {0.005 * units.pf}; resistance : 1; slope : 1; "
            "fanout_length (1, 1); }\ndefault_wire_load : long;\ndefault_wire_load_mode : top;\n"
        )
    return (
        f"/* Made up, for tests. */\nlibrary ({name}) {{\ndelay_model : table_lookup;\n"
        f"time_unit : {units.header};\nnom_voltage : {2 * units.volts};\n{THRESHOLDS}{wires}"
        f"lu_table_template (delay) {{ variable_1 : input_net_transition; {load} {indices} }}\n"
        f"power_lut_template (energy) {{ variable_1 : input_transition_time; {load} {indices} }}\n"
        + "".join(made[key] for key in cells)
        + "}\n"
    )


# The modules of the cells, for a Verilog simulator.
MODELS = """\
module INV(input A, output Y); assign Y = !A; endmodule
module BUF(input A, output Y); assign Y = A; endmodule
module NAND2(input A, B, output Y); assign Y = !(A & B); endmodule
module NOR2(input A, B, output Y); assign Y = !(A | B); endmodule
module XOR2(input A, B, output Y); assign Y = A ^ B; endmodule
module AOI21(input A, B, C, output Y); assign Y = !(A & B | C); endmodule
module DFF(input CK, D, RN, output reg QN = 1); always @(posedge CK) QN <= !(D & RN); endmodule
module ICG(input CK, E, output GCK);
  reg open; always @* if (!CK) open = E; assign GCK = CK & open;
endmodule
"""
