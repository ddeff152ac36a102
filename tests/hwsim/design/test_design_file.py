from pathlib import Path

import numpy as np
import pytest

from hwsim import Design, InputError, Machine, Numerics, load_design

TEXT = """\
format = 1

[numerics]
bits = "w4a6"
scheme = "uniform"
token_ranges = true

[numerics.widths]
"decoder.*" = 8
"decoder.0.*" = "w5a7"

[machine]
array = "8x4"
clock_mhz = 750
"""
WIDTHS = (("decoder.*", "w8a8"), ("decoder.0.*", "w5a7"))
DESIGN = Design(
    Numerics(weight_bits=4, activation_bits=6, scheme="uniform", token_ranges=True, widths=WIDTHS),
    Machine(rows=8, columns=4, clock_mhz=750),
)


def load(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_bytes(text.encode())
    return load_design(path)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("format = 1", ""),
        TEXT.replace('"uniform"', '"Uniform"').replace("750", '"750"').replace("8x4", "8 X 4"),
    ],
)
def test_a_file_as_people_save_it(text, tmp_path):
    assert load(tmp_path, text) == DESIGN


@pytest.mark.parametrize("design", [Design(), DESIGN])
def test_a_saved_design_reads_back(design, tmp_path):
    design.save(tmp_path / "saved.toml")
    assert load_design(tmp_path / "saved.toml") == design


def test_settings_as_typed():
    design = DESIGN.with_settings({"kv_bits": "5", "machine.rows": " 2", "token_ranges": "False"})
    assert (design.numerics.kv_bits, design.machine.rows) == (5, 2)
    assert design.numerics.token_ranges is False
    assert design.with_settings({"kv_bits": "auto"}).numerics.kv_bits is None


def test_settings_as_a_notebook_gives_them():
    given = Numerics(residual_bits=np.arange(20)[12], token_ranges=np.True_, widths={"logits": 6})
    plain = Numerics(residual_bits=12, token_ranges=True, widths=(("logits", "w6a6"),))
    assert repr(given) == repr(plain)


def test_a_pattern_that_is_set_again_wins():
    assert DESIGN.numerics.operand_bits("decoder.0.ffn.up") == (5, 7)
    again = DESIGN.with_settings({"widths.decoder.*": "3"})
    assert again.numerics.operand_bits("decoder.0.ffn.up") == (3, 3)


def test_the_name_shows_every_departure():
    settings = {"bits": 4, "probability_bits": 8, "multiplier_bits": 1, "array": "8x4"}
    assert Design().with_settings(settings).name == "w4a4p8-pow2-8x4"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("token_ranges", "token_range", "did you mean token_ranges"),
        ("clock_mhz", "residual_bits", "did you mean numerics.residual_bits"),
        ("[machine]", "[machines]", "did you mean machine.array"),
        ('"w4a6"', "17", "give 2 to 16 bits"),
        ('"w4a6"', "[6, 8]", "write it as 8 or w4a8"),
        ('"w4a6"', "w4a6", "not valid TOML.*line 4"),
        ("= 750", "=\N{NO-BREAK SPACE}750", r"mend 'clock_mhz =\\xa0750'"),
        (TEXT, "# to do", "holds no settings"),
        ("750", "0", "a number from 1 to 10000"),
        ("true", '"yes"', "true or false"),
        ('"uniform"', '["uniform"]', "one of tuned, uniform"),
        ('"8x4"', "8", "rows by columns"),
        ('"decoder.*" = 8', "decoder.ffn = 8", "quoted patterns"),
        ("clock_mhz = 750", "max_weight_bits = 4", "raise max_weight_bits to 8"),
        ('bits = "w4a6"', 'weight_bits = 5\nbits = "w4a6"', "bits and weight_bits"),
        ("clock_mhz = 750", "rows = 2", "array and rows"),
        ("format = 1", "format = 2", "upgrade hwsim"),
    ],
)
def test_a_fault_is_named(old, new, message, tmp_path):
    with pytest.raises(InputError, match=f"mine.toml.*{message}"):
        load(tmp_path, TEXT.replace(old, new))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        load_design(tmp_path / "absent.toml")


def test_the_manual_lists_every_setting_and_its_example_loads(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "design.md").read_text(encoding="utf-8")
    listed = "".join(line.split("|")[1] for line in manual.splitlines() if line.startswith("|"))
    settings = [*vars(Numerics()), *vars(Machine())]
    assert [name for name in settings if f"`{name}`" not in listed] == []
    example = manual.partition("```toml")[2].partition("```")[0]
    assert load(tmp_path, example).machine.rows == 32
