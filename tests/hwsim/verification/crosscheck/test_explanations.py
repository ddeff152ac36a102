"""Each usual fault is planted in a dump, by plain Python that shares nothing with the search."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest

from hwsim.cli import main
from hwsim.design import Design
from hwsim.verification.crosscheck.comparison import compare
from hwsim.verification.crosscheck.vectors import write_vectors

HALF = Fraction(1, 2)
RANDOM = "linear.signed.several_tiles"


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def hardware(
    folder,
    name,
    rounding=lambda value: math.floor(value + HALF),
    limit=lambda code: min(max(code, -128), 127),
    product=lambda x, w: x * w,
    accumulator_bits=64,
    bias=lambda b: b,
    weights=lambda w: w,
):
    with np.load(folder / "vectors.npz") as arrays:
        x, b, m, s = (
            arrays[f"{name}/{key}"].tolist() for key in ("x", "bias", "multiplier", "shift")
        )
        w = weights(arrays[f"{name}/weight"]).tolist()

    def result(row, j):
        total = signed(sum(map(product, row, w[j])), accumulator_bits)
        return limit(rounding(Fraction((total + bias(b[j])) * m[j], 1 << s[j])))

    return np.array([[result(row, j) for j in range(len(w))] for row in x])


def names(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    return [operation["name"] for operation in manifest["operations"]]


def kinds(comparison):
    assert not comparison.passed
    assert not comparison.diagnosis.unexplained
    [explanation] = comparison.diagnosis.explanations
    return [cause.kind for cause in explanation.causes]


def hex_dump(folder, codes):
    path = folder / "dump.hex"
    path.write_text("".join("xx\n" if c is None else f"{c & 255:02x}\n" for c in np.ravel(codes)))
    return path


def test_faultless_hardware_passes(corners):
    comparison = compare(corners, {name: hardware(corners, name) for name in names(corners)})
    assert (comparison.passed, comparison.diagnosis.explanations) == (True, ())
    assert comparison.compared > 150


def away(value):
    return math.floor(abs(value) + HALF) * (1 if value > 0 else -1)


FAULTS = [
    ("truncation", RANDOM, {"rounding": math.floor}, "rounding=floor"),
    ("truncation", RANDOM, {"rounding": math.trunc}, "rounding=toward_zero"),
    ("tie rule", "linear.signed.ties", {"rounding": round}, "rounding=half_even"),
    ("tie rule", "linear.signed.ties", {"rounding": away}, "rounding=half_away"),
    ("tie rule", "linear.signed.ties", {"rounding": lambda v: math.ceil(v - HALF)}, None),
    ("wrapping", "linear.signed.saturation", {"limit": lambda code: signed(code, 8)}, None),
    ("short accumulator", RANDOM, {"accumulator_bits": 16}, "accumulator_bits=16"),
    ("sign extension", RANDOM, {"product": lambda x, w: x % 256 * w}, None),
    ("sign extension", RANDOM, {"product": lambda x, w: x * (w % 256)}, None),
    ("constant output", RANDOM, {"product": lambda x, w: x * w % 65536}, None),
    ("sign extension", RANDOM, {"bias": lambda b: b % 65536}, None),
    ("missing bias", RANDOM, {"bias": lambda b: 0}, None),
    ("transposition", RANDOM, {"weights": lambda w: w.reshape(w.shape[::-1]).T}, None),
]


@pytest.mark.parametrize(("kind", "name", "fault", "setting"), FAULTS)
def test_an_arithmetic_fault_is_named(corners, tmp_path, kind, name, fault, setting):
    right, wrong = hardware(corners, name), hardware(corners, name, **fault)
    comparison = compare(corners, hex_dump(tmp_path, wrong), op=name)
    assert kinds(comparison) == [kind]
    assert comparison.diagnosis.settings == ((setting,) if setting else ())
    row, column = np.argwhere(right != wrong)[0]
    assert str(comparison.first_mismatch) == (
        f"{name}, row {row}, column {column}: "
        f"expected {right[row, column]}, got {wrong[row, column]}"
    )
    assert comparison.mismatches == np.count_nonzero(right != wrong)


@pytest.mark.parametrize(
    ("kind", "arrange", "words", "options"),
    [
        ("transposition", lambda y: y.T, "column by column", {"transposed": True}),
        ("offset", lambda y: [0, 0, 0, *y.flat], "3 values late", {"skip": 3}),
        ("offset", lambda y: [*[None] * 10, *y.flat], "10 values (2 rows) late", {"skip": 10}),
        ("offset", lambda y: [0, *y.flat[:-1]], "1 value late", None),
        ("offset", lambda y: [*y.flat[2:], 0, 0], "2 values early", None),
        ("lane order", lambda y: y[:, ::-1], "5 columns is reversed", None),
        ("X values", lambda y: [*y.flat[:7], None, *y.flat[8:]], "expected", None),
        ("X values", lambda y: [None] * y.size, "got X", None),
        ("length", lambda y: y[:-1], "ends before", None),
    ],
)
def test_a_fault_of_order_or_timing_is_named(corners, tmp_path, kind, arrange, words, options):
    dump = hex_dump(tmp_path, arrange(hardware(corners, RANDOM)))
    comparison = compare(corners, dump, op=RANDOM)
    assert kinds(comparison) == [kind]
    assert words in str(comparison)
    if options:
        assert compare(corners, dump, op=RANDOM, **options).passed


def test_several_faults_at_once(corners):
    wrong = hardware(corners, RANDOM, rounding=math.floor, bias=lambda b: 0).T
    assert kinds(compare(corners, wrong, op=RANDOM)) == [
        "truncation",
        "missing bias",
        "transposition",
    ]


def test_the_settings_that_are_printed_reproduce_the_dump(corners, tmp_path, capsys):
    faults = {"rounding": math.floor, "accumulator_bits": 20}
    np.savez(tmp_path / "dump.npz", **{n: hardware(corners, n, **faults) for n in names(corners)})
    assert main(["compare", str(corners), str(tmp_path / "dump.npz")]) == 1
    printed = capsys.readouterr().out.partition("reproduced exactly by: ")[2].splitlines()[0]
    assert printed == "--set rounding=floor --set accumulator_bits=20"
    again = ["--array=4x4", "--op=linear.signed", f"--out={tmp_path / 'again'}"]
    assert main(["vectors", *again, *printed.split()]) == 0
    capsys.readouterr()
    assert main(["compare", str(tmp_path / "again"), str(tmp_path / "dump.npz"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mismatches"] == 0


def test_raw_sums_of_a_short_accumulator(corners):
    with np.load(corners / "vectors.npz") as arrays:
        sums = arrays[f"{RANDOM}/x"].astype(int) @ arrays[f"{RANDOM}/weight"].T
    assert compare(corners, sums, op=RANDOM, accumulators=True).passed
    comparison = compare(corners, signed(sums, 15), op=RANDOM, accumulators=True)
    assert comparison.diagnosis.settings == ("accumulator_bits=15",)


def test_raw_sums_show_a_fault_that_saturates_every_result(corners):
    with np.load(corners / "vectors.npz") as arrays:
        products = arrays[f"{RANDOM}/x"].astype(int)[:, None] * arrays[f"{RANDOM}/weight"]
    sums = (products % 65536).sum(axis=2)
    assert kinds(compare(corners, sums, op=RANDOM, accumulators=True)) == ["sign extension"]


def test_no_explanation_is_invented(corners):
    wrong = hardware(corners, RANDOM)
    wrong[:, 2] ^= 4
    diagnosis = compare(corners, wrong, op=RANDOM).diagnosis
    assert (diagnosis.explanations, diagnosis.unexplained) == ((), (RANDOM,))
    assert diagnosis.clues == ("every wrong value is in column 2", "only bit 2 is ever wrong")
    noise = np.random.default_rng(0).integers(-128, 128, wrong.shape)
    assert compare(corners, noise, op=RANDOM).diagnosis.explanations == ()


def right_results(folder, name, raw):
    with np.load(folder / "vectors.npz") as arrays:
        return arrays[f"{name}/{'accumulators' if raw else 'expected'}"]


def named(comparison):
    assert not comparison.passed
    assert not comparison.diagnosis.settings
    return {cause.kind for each in comparison.diagnosis.explanations for cause in each.causes}


def dead_lane(y):
    return np.where(np.arange(y.shape[1]) == 0, 0, y)


DEGENERATE = {
    "all zero": (lambda y: 0 * y, "constant output"),
    "all ones": (lambda y: 0 * y - 1, "constant output"),
    "saturated": (lambda y: 0 * y + 127, "constant output"),
    "a value in each lane": (lambda y: 0 * y + np.arange(y.shape[1]), "constant output"),
    "all X": (lambda y: y * np.nan, "X values"),
    "a dead lane": (dead_lane, "stuck lane"),
}


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(("damage", "kind"), DEGENERATE.values(), ids=DEGENERATE)
def test_a_degenerate_output_is_called_what_it_is(corners, damage, kind, raw):
    dumps = {name: damage(right_results(corners, name, raw)) for name in names(corners)}
    assert named(compare(corners, dumps, accumulators=raw)) == {kind}
    assert named(compare(corners, {RANDOM: dumps[RANDOM]}, accumulators=raw)) == {kind}
    for name in ("one_input", "ties", "sum_of_4096"):
        name = f"linear.signed.{name}"
        assert named(compare(corners, {name: dumps[name]}, accumulators=raw)) <= {kind}


def test_results_that_ignore_the_sums_are_no_short_accumulator(corners):
    dumps = {n: hardware(corners, n, product=lambda x, w: 0) for n in names(corners)}
    assert named(compare(corners, dumps)) == {"constant output"}


def test_one_value_that_is_off_by_one_proves_no_fault(corners):
    name = "linear.signed.one_input"
    right = hardware(corners, name)
    for column in range(right.size):
        for error in (-1, 1):
            wrong = right + error * (np.arange(right.size) == column)
            assert named(compare(corners, wrong, op=name)) == set()
    floored = compare(corners, hardware(corners, name, rounding=math.floor), op=name)
    assert "too few values differ" in floored.diagnosis.clues[0]


def test_a_fault_is_not_carried_over_to_an_operation_that_is_all_x(corners):
    blank = "linear.signed.saturation"
    dumps = {RANDOM: hardware(corners, RANDOM, rounding=math.floor), blank: np.full(25, np.nan)}
    found = compare(corners, dumps).diagnosis.explanations
    assert [[cause.kind for cause in each.causes] for each in found] == [
        ["truncation"],
        ["X values"],
    ]


def test_another_rounding_in_every_other_unit(tmp_path):
    for mode in ("half_up", "floor"):
        design = Design().with_settings({"rounding": mode, "token_ranges": True})
        units = ["rescale", "multiply", "add", "norm", "activation", "softmax", "token_range"]
        write_vectors(design, tmp_path / mode, ops=units)
    comparison = compare(tmp_path / "half_up", tmp_path / "floor" / "vectors.npz")
    assert {name.partition(".")[0] for name in comparison.differing} == set(units)
    assert comparison.diagnosis.settings == ("rounding=floor",)
