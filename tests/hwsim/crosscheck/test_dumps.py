"""One tensor, as simulators, editors and spreadsheets save it."""

import numpy as np
import pytest

from hwsim.backends.reference.operations import Tensor
from hwsim.crosscheck import compare
from hwsim.crosscheck.dumps import Reading, from_text
from hwsim.errors import InputError
from hwsim.formats import Format

CODES = [-32, 31, 10, -1, 0, 17]
EXPECTED = Tensor(np.reshape(CODES, (2, 3)), Format(6))
HEX = "20\n1f\n0a\n3f\n00\n11\n"


def lines(pattern, codes=CODES):
    return "".join(pattern.format(code, n=n) + "\n" for n, code in enumerate(codes))


def read(tmp_path, content, name="dump.txt", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    dump = from_text(tmp_path / name, EXPECTED, Reading(**options))
    return [
        int(value) if known else None for value, known in zip(dump.values, dump.known, strict=True)
    ]


FORMS = {
    "hex": (HEX, {}),
    "Windows": ("\ufeff" + HEX.upper().replace("\n", "\r\n") + "\x1a", {}),
    "$writememh": ("// 0x00000000\n" + HEX, {}),
    "addresses": ("// format=hex\n@0 20 1f 0a\n@3 3f 00 11", {}),
    "extended to 32 bits": (lines("{:08x}", [code % 2**32 for code in CODES]), {}),
    "prefixed": (lines("6'h{:x}", [code % 64 for code in CODES]), {}),
    "$writememb": (lines("{:06b}", [code % 64 for code in CODES]), {}),
    "packed": ("0a1fe0\n1100ff\n", {"word_bits": 8}),
    "$display": ("VCD info: dumpfile a.vcd\n" + lines("{:5}") + "tb.v:9: $finish called", {}),
    "Questa": (lines("# {}") + "# ** Note: $finish : tb.v(9)\n", {}),
    "labelled": (lines("y[{n}] = {}"), {}),
    "a log": ("reset\n" + lines("t={n} y={} valid=1"), {"column": "y"}),
    "words": ("start\n" + lines("cycle {n} gave {}") + "end", {"column": "4"}),
    "savetxt": (lines("{:.18e}"), {}),
    "printed array": ("[[-32  31  10]\n [ -1   0  17]]", {}),
    "pandas": (",0,1,2\n0,-32,31,10\n1,-1,0,17\n", {}),
    "Excel": (b"sep=;\r\nR\xe9sultats;;\r\nun;deux;trois\r\n-32;31;10\r\n;;\r\n-1;0;17\r\n", {}),
    "quoted": ('"\N{MINUS SIGN}32","31","10"\n"-1","0","17"', {}),
    "tabs": ("-32\t31\t10\t\n-1\t0\t17\t\n", {}),
    "a wrapped list": ("{-32, 31,\n10, -1,\n0, 17}", {}),
    "a column": ("Index,Value,Note\n" + lines("{n},{},looks right"), {"column": "Value"}),
}


@pytest.mark.parametrize(("content", "options"), FORMS.values(), ids=FORMS)
def test_every_form_reads_the_same(tmp_path, content, options):
    assert read(tmp_path, content, **options) == CODES


def test_x_and_z_are_unknown(tmp_path):
    assert read(tmp_path, "20\n1X\nzz\n@4\n00\n11") == [-32, None, None, None, 0, 17]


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
        (lines("t={n} y={}"), "choose the results from t, y with --column"),
        (HEX.encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04", "save it as CSV"),
        ("$date today $end", "a waveform"),
        ("", "holds no values"),
    ],
)
def test_what_is_ambiguous_or_no_dump_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_npy_files_are_named_by_their_operation_and_never_unpickled(corners, tmp_path):
    name = "linear.signed.one_tile"
    expected = np.load(corners / "vectors.npz")[f"{name}/expected"]
    np.save(tmp_path / f"{name}.npy", np.asfortranarray(expected, ">f4"))
    assert compare(corners, tmp_path).passed
    np.save(tmp_path / f"{name}.npy", expected.astype(object))
    with pytest.raises(InputError, match="no plain NumPy array"):
        compare(corners, tmp_path)
