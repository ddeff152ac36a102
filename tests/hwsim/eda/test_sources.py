import pytest

from hwsim.eda.sources import read_sources
from hwsim.errors import InputError


def test_includes_are_put_in_place_and_each_line_keeps_its_origin(tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc" / "a.vh").write_text('`include "a.vh"\nwire a;', "utf-8-sig")
    top = tmp_path / "top.v"
    top.write_text('// `include "a.vh"\n`include "a.vh"\n`include "absent.vh"\nwire b;')
    sources = read_sources([top, top], [tmp_path / "inc"], {"FAST": True})
    lines = sources.text.splitlines()
    assert [line for line in lines if line] == [
        "`define FAST 1",
        '// `include "a.vh"',
        "wire a;",
        '`include "absent.vh"',
        "wire b;",
    ]
    assert sources.place(lines.index("wire a;") + 1) == f"{tmp_path / 'inc' / 'a.vh'}:2"
    assert sources.place(lines.index("wire b;") + 1) == f"{top}:4"


def test_the_top_is_the_module_that_no_other_places(tmp_path):
    (tmp_path / "all.sv").write_text("""
        module pe; endmodule : pe
        module row; pe cells[3:0] (); endmodule
        module grid; row#(.N(2)) r(); /* top t(); */ endmodule
        // module old;
        module top; grid \\g.0 (); initial $display("top t()"); endmodule : top
    """)
    assert read_sources([tmp_path / "all.sv"]).roots() == ["top"]


def test_utf_16_is_refused_by_name(tmp_path):
    (tmp_path / "a.v").write_text("module a; endmodule", "utf-16")
    with pytest.raises(InputError, match="UTF-16"):
        read_sources([tmp_path / "a.v"])
