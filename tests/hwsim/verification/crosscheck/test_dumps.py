"""One tensor, as simulators, editors and spreadsheets save it."""

import numpy as np
import pytest

from hwsim.errors import InputError
from hwsim.ir.formats import Format, Tensor
from hwsim.verification.crosscheck.comparison import compare
from hwsim.verification.crosscheck.dumps import ReadOptions, from_file

CODES = [-32, 31, 10, -1, 0, 17]
EXPECTED = Tensor(np.reshape(CODES, (2, 3)), Format(6))
HEX = "20\n1f\n0a\n3f\n00\n11\n"


def lines(pattern, codes=CODES):
    return "".join(pattern.format(code, n=n) + "\n" for n, code in enumerate(codes))


def read(tmp_path, content, name="dump.txt", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    dump = from_file(tmp_path / name, EXPECTED, ReadOptions(**options))
    return [
        int(value) if known else None for value, known in zip(dump.values, dump.known, strict=True)
    ]


FORMS = {
    "hex": (HEX, {}),
    "Windows": ("\ufeff" + HEX.upper().replace("\n", "\r\n"), {}),
    "$writememh": ("// 0x00000000\n" + HEX, {}),
    "addresses": ("// format=hex\n@0 20 1f 0a\n@3 3f 00 11", {}),
    "extended to 32 bits": (lines("{:08x}", [code % 2**32 for code in CODES]), {}),
    "prefixed": (lines("6'h{:x}", [code % 64 for code in CODES]), {}),
    "$writememb": (lines("{:06b}", [code % 64 for code in CODES]), {}),
    "packed": ("0a1fe0\n1100ff\n", {"word_bits": 8}),
    "$display": ("VCD info: dumpfile a.vcd\n" + lines("{:5}") + "tb.v:9: $finish called", {}),
    "Questa": (lines("# y={}") + "# ** Note: $finish : tb.v(9)\n", {"column": "y"}),
    "labelled": (lines("y[{n}] = {}"), {"column": "y"}),
    "a log": ("reset\n" + lines("t={n} y={} valid=1"), {"column": "y"}),
    "words": ("start\n" + lines("cycle {n} gave {}") + "end", {"column": "4"}),
    "savetxt": (lines("{:.18e}"), {}),
    "pandas": (",0,1,2\n0,-32,31,10\n1,-1,0,17\n", {}),
    "Excel": ("sep=;\r\nRésultats;;\r\nun;deux;trois\r\n-32;31;10\r\n;;\r\n-1;0;17\r\n", {}),
    "quoted": ('"\N{MINUS SIGN}32","31","10"\n"-1","0","17"', {}),
    "tabs": ("-32\t31\t10\t\n-1\t0\t17\t\n", {}),
    "an index column": ("index,y\n" + lines("{n},{}"), {}),
    "a quoted newline": (
        "n,note,y\n" + lines('{n},"a, #1\n// b",{}'),
        {"column": "y", "name": "a.csv"},
    ),
    "a log with commas": (lines("t={n}, y={:4}, ok"), {"column": "y"}),
    "blank lines": ("y\n\n" + lines("{}\n"), {"name": "a.csv"}),
    "a column": ("Index,Value,Note\n" + lines("{n},{},looks right"), {"column": "Value"}),
}


@pytest.mark.parametrize(("content", "options"), FORMS.values(), ids=FORMS)
def test_every_form_reads_the_same(tmp_path, content, options):
    assert read(tmp_path, content, **options) == CODES


def test_x_and_z_are_unknown(tmp_path):
    assert read(tmp_path, "20\n0X\nzz\n@4\n00\n11") == [-32, None, None, None, 0, 17]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("20\n10\n11\n", "could be hex or decimal: give --radix"),
        ("#DIV/0!,31,10\n-1,0,17", "line 1: '#div/0!' is not a number"),
        ("about 3,31,10\n-1,0,17", "line 1: 'about 3' is not a number"),
        (",31,10\n-1,0,17", "line 1 has an empty cell"),
        ("-32,31,\n-1,0,17", "line 1 has an empty cell"),
        ("-1\n1.234\n", "thousands or a fraction"),
        ("-1\n0.5\n", "not a whole number"),
        ("-1\n1.23E+11\n", "has lost digits"),
        ("0a1fe0\n1100ff\n", "--word-bits 8"),
        (lines("t={n} y={}"), "line 1 is t=0, y=-32.*with --column"),
        (HEX.encode("utf-16"), "UTF-16"),
        ("[[-32  31  10]\n [ -1   0  17]]", "with --column"),
        ("20\n" * 300, "could be hex or decimal"),
        ("@ffffffffff 20", "out of order"),
        ("$date today $end", "no row of plain numbers"),
        ("-1\n1f\n", "line 2: '1f' is not a decimal number"),
        ("", "holds no values"),
    ],
)
def test_what_is_ambiguous_or_no_dump_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("row", range(len(CODES)))
@pytest.mark.parametrize(
    ("header", "pattern", "column"),
    [
        ("n,unit,y", "{n},mac array,{}", "y"),
        ("n;y;unit", "{n};{};mac", "2"),
        ("unit,y", "mac,{}", "y"),
        ("n,y", "{n},{}", None),
        ("y", '"{}"', "y"),
        ("y", '"{}"', None),
    ],
)
def test_an_empty_cell_is_refused_wherever_it_is(tmp_path, header, pattern, column, row):
    content = f"{header}\n" + lines(pattern, [*CODES[:row], "", *CODES[row + 1 :]])
    with pytest.raises(InputError, match=f"line {row + 2} has an empty cell"):
        read(tmp_path, content, "dump.csv", column=column)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("n,note,y\n0,a,-1\n1,a,7,5\n2,a,3\n", "line 3 has 4 cells, not 3"),
        ("n,note,y\n0,a,-1\n1,a\n2,a,3\n", "line 3 has an empty cell"),
        ('n,y,note\n0,-1,"a\n1,2,b\n', "line 2 is not valid CSV"),
        ("unit,y\nmac,n/a\nmac,-1\n", "line 2: 'n/a' is not a number"),
        ("n,y\n", "holds no values"),
        ("y,y\n-1,2\n", "several columns are named 'y'"),
        ("n y valid\n0 -1 1\n1 1\n2 5 1\n", "line 3 has 2 cells, not 3"),
        ("t=0 y=-1\nt=1 y=\n", "line 2 has an empty cell"),
        ("t=0 y=oops\nt=1 y=-1\n", "line 1: 'oops' is not a number"),
    ],
)
def test_a_damaged_row_is_never_dropped(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, column="y")


def test_row_numbers_never_stand_in_for_a_damaged_row(tmp_path):
    (tmp_path / "a.csv").write_text("row,u,v\n0,#N/A,2\n1,-3,4\n2,5,6\n")
    with pytest.raises(InputError, match="line 2: '#n/a' is not a number"):
        from_file(tmp_path / "a.csv", Tensor(np.zeros((3, 2), int), Format(6)), ReadOptions())


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "a workbook"), ("a.vcd", "a waveform")])
def test_other_files_are_refused_by_name(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, b"PK\x03\x04", name)


def test_a_dump_far_longer_than_its_tensor_is_refused(corners, tmp_path):
    (tmp_path / "lines.hex").write_text("0\n" * 600_000)
    (tmp_path / "cells.csv").write_text("0," * 1_600_000)
    (tmp_path / "word.hex").write_text("a" * 20_000)
    np.savez_compressed(tmp_path / "packed.npz", y=np.zeros(600_000, np.int8))
    with (tmp_path / "claimed.npy").open("wb") as file:
        header = {"descr": "<i8", "fortran_order": False, "shape": (1 << 40,)}
        np.lib.format.write_array_header_1_0(file, header)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="has over"):
            compare(corners, path, op="linear.signed.one_tile")


def test_npy_files_are_named_by_their_operation_and_never_unpickled(corners, tmp_path):
    name = "linear.signed.one_tile"
    expected = np.load(corners / "vectors.npz")[f"{name}/expected"]
    np.save(tmp_path / f"{name}.npy", np.asfortranarray(expected, ">f4"))
    assert compare(corners, tmp_path).passed
    np.save(tmp_path / f"{name}.npy", expected.astype(object))
    with pytest.raises(InputError, match="no plain NumPy array"):
        compare(corners, tmp_path)
