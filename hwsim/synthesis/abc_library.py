"""The library as ABC is shown it: its gates alone, in one small file and in fixed units.

Cells and pins are numbered, so no name that a user chose is ever read by Yosys or ABC.
"""

import numpy as np

from hwsim.synthesis.cells import FALL, GATE, RISE, Cell, Tables
from hwsim.synthesis.library import Library

_HEADER = """\
library (gates) {
delay_model : table_lookup;
time_unit : "1ns";
capacitive_load_unit (1, pf);
"""
# ABC rounds areas when it maps, so they are given in hundredths of a NAND.
_NAND_AREA = 100


def abc_liberty(library: Library) -> str:
    """`library.cells[n]` is `c<n>`, with the inputs `i0`, `i1` and on, and the output `y`."""
    scale = _NAND_AREA / (library.nand.area_um2 or 1)
    gates = {n: cell for n, cell in enumerate(library.cells) if _is_mappable(cell)}
    templates = "".join(_template(n, cell) for n, cell in gates.items())
    return _HEADER + templates + "".join(_cell(n, cell, scale) for n, cell in gates.items()) + "}\n"


def _is_mappable(cell: Cell) -> bool:
    return cell.kind == GATE and all(cell.sensitive(pin).any() for pin in range(len(cell.inputs)))


def _template(number: int, cell: Cell) -> str:
    down, across, _ = cell.arcs[0].delay
    return (
        f"lu_table_template (t{number}) {{\n"
        "variable_1 : input_net_transition; variable_2 : total_output_net_capacitance;\n"
        f"index_1 ({_quoted(down)}); index_2 ({_quoted(across)}); }}\n"
    )


def _cell(number: int, cell: Cell, area_scale: float) -> str:
    pins = range(len(cell.inputs))
    function = "|".join(
        "(" + "&".join(f"{'' if state >> pin & 1 else '!'}i{pin}" for pin in pins) + ")"
        for state in range(1 << len(pins))
        if cell.truth >> state & 1
    )
    inputs = "".join(
        f"pin (i{pin}) {{ direction : input; capacitance : {max(rise, fall):.6g}; "
        f"rise_capacitance : {rise:.6g}; fall_capacitance : {fall:.6g}; }}\n"
        for pin, (rise, fall) in enumerate(cell.capacitance_pf)
    )
    return (
        f"cell (c{number}) {{ area : {cell.area_um2 * area_scale:.6g};\n{inputs}"
        f'pin (y) {{ direction : output; function : "{function}";\n'
        + "".join(_timing(number, cell, pin) for pin in pins)
        + "}\n}\n"
    )


def _timing(number: int, cell: Cell, pin: int) -> str:
    """The worst of the pin's arcs at each point."""
    arcs = [arc for arc in cell.arcs if arc.pin == pin]
    inverts = {arc.pin_edge != arc.output_edge for arc in arcs}
    sense = "non"
    if len(inverts) == 1:
        sense = "negative" if True in inverts else "positive"
    down, across, _ = cell.arcs[0].delay
    text = f'timing () {{ related_pin : "i{pin}"; timing_sense : {sense}_unate;\n'
    for edge, word in ((RISE, "rise"), (FALL, "fall")):
        for key, part in ((f"cell_{word}", "delay"), (f"{word}_transition", "slew")):
            tables = [getattr(arc, part) for arc in arcs if arc.output_edge == edge]
            grid = np.ix_(np.arange(len(tables)), np.array(down), np.array(across))
            rows = ", ".join(map(_quoted, Tables(tables).at(*grid).max(axis=0)))
            text += f"{key} (t{number}) {{ values ({rows}); }}\n"
    return text + "}\n"


def _quoted(numbers: list[float]) -> str:
    return '"' + ", ".join(f"{number:.6g}" for number in numbers) + '"'
