import numpy as np
import pytest

from hwsim import Design, InputError, Numerics
from hwsim.explore.grid import Running, case_grid, design_grid


def names(design=None, bits=None, settings=None, vary=None):
    return [point.name for point in design_grid(design, bits, settings or {}, vary or {})]


def test_the_default_widths_apply_only_if_nothing_gives_one():
    assert names() == ["w6a6", "w8a8", "w10a10", "w12a12"]
    assert names(settings={"weight_bits": "5"}) == ["w5a8"]
    assert names(vary={"activation_bits": "5,7"}) == ["w8a5", "w8a7"]
    assert names(Design(Numerics(weight_bits=3))) == ["w3a8"]


@pytest.mark.parametrize("bits", ["6, W4A8,", [6, "w4a8", "w6a6"]])
def test_each_width_comes_once(bits):
    assert names(bits=bits) == ["w6a6", "w4a8"]


def test_every_combination_is_tried():
    assert names(bits=[6, 8], vary={"residual_bits": "12,24", "array": ["4x4"]}) == [
        "w6a6-res12-4x4",
        "w8a8-res12-4x4",
        "w6a6-4x4",
        "w8a8-4x4",
    ]


def test_a_batch_or_a_beam_that_is_not_the_usual_one_is_named():
    usual = Running(batch=4)
    cases = case_grid(None, 8, {}, {"batch": "4, 16,4", "beam": np.arange(1, 3)}, usual)
    assert [design.name + running.suffix(usual) for design, running in cases] == [
        "w8a8",
        "w8a8-beam2",
        "w8a8-batch16",
        "w8a8-batch16-beam2",
    ]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"batch": "1,0"}, "the batch cannot be 0: give 1 to 4096"),
        ({"batch": "1.5"}, "the batch cannot be '1.5'"),
        ({"beam": "9" * 5000}, "the beam cannot be"),
        ({"beam": ","}, "no values"),
        ({"batch": range(1, 4097), "beam": "1,2,3"}, "more than 10,000"),
    ],
)
def test_a_bad_batch_or_beam_is_refused(vary, message):
    with pytest.raises(InputError, match=message):
        case_grid(None, 8, {}, vary, Running())


def test_the_command_line_overrides_the_file(tmp_path):
    path = tmp_path / "design.toml"
    path.write_text("[numerics]\nweight_bits = 12\nnorm_bits = 9\n[machine]\nmax_weight_bits = 8")
    assert names(path, 6, {"norm_bits": "10"}) == ["w6a6-norm10-maxw8"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bits": "6,17"}, "out of range"),
        ({"bits": ","}, "no values"),
        ({"bits": 6, "vary": {"bits": "4,5"}}, "given twice"),
        ({"vary": {"residul_bits": "12"}}, "did you mean residual_bits"),
        ({"vary": {"rounding": "floor,nearest"}}, "one of half_up"),
    ],
)
def test_a_bad_grid_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        names(**arguments)


@pytest.mark.parametrize(
    "vary",
    [
        {"sram_kib": range(1, 10**12)},
        dict.fromkeys(("rows", "columns", "sram_kib"), ",".join(map(str, range(1, 201)))),
    ],
)
def test_a_huge_grid_is_refused_before_it_is_made(vary):
    with pytest.raises(InputError, match="more than 10,000 designs"):
        names(vary=vary)


def test_a_setting_is_suggested_only_when_it_is_near():
    with pytest.raises(InputError, match=r"'dataflow': the settings are weight_bits, .*, array$"):
        names(settings={"dataflow": "systolic"})


@pytest.mark.parametrize("key", ["rows", "clock_mhz", "bits", "array"])
@pytest.mark.parametrize(
    "value", ["9" * 400, "9" * 5000, "9" * 5000 + "x1", "[" * 5000, "nan"], ids=range(5)
)
def test_an_absurd_value_is_refused(key, value):
    with pytest.raises(InputError):
        names(settings={key: value})
