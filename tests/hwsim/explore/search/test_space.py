import pytest

from hwsim import Design, InputError, Machine, Numerics
from hwsim.explore.search.space import Space, width_of


def widths(**settings):
    return [width_of(design.numerics) for design in Space.holding(None, settings).around(5)]


def test_what_is_held_narrows_the_widths_on_offer():
    assert widths() == "w3a8 w4a4 w4a6 w4a8 w5a5 w5a6 w5a8 w6a6 w6a8 w8a8".split()  # noqa: SIM905
    assert widths(bits="w4a7") == ["w4a7"]
    assert set(widths(weight_bits=4)) == {"w4a4", "w4a5", "w4a6", "w4a8"}
    assert set(widths(max_weight_bits=4)) == {"w3a4", "w4a4"}
    assert "w4a8" in widths(max_weight_bits=4, kv_bits=4)


@pytest.mark.parametrize("bits", [2, 16])
def test_widths_are_on_offer_at_both_ends_of_the_range(bits):
    offered = Space({}).around(bits)
    assert Design().with_settings({"bits": bits}) in offered
    assert len(offered) > 2


def test_a_file_holds_all_that_it_states_and_a_design_its_departures(tmp_path):
    (tmp_path / "my.toml").write_text('[machine]\narray = "16x16"\nsram_kib = 64\n')
    stated = Space.holding(tmp_path / "my.toml", {"sram_kib": "128", "accumulator_bits": "auto"})
    assert stated.held == {"rows": 16, "columns": 16, "sram_kib": 128, "accumulator_bits": None}
    design = Design(Numerics(residual_bits=16), Machine(rows=8))
    assert Space.holding(design, {}).held == {"residual_bits": 16, "rows": 8}


def test_settings_that_contradict_each_other_are_refused():
    with pytest.raises(InputError, match="raise max_weight_bits to 8"):
        Space.holding(None, {"bits": 8, "max_weight_bits": 6})


def test_a_baseline_is_unified_whatever_is_held_and_is_then_no_candidate():
    space = Space.holding(None, {"kv_bits": 4, "widths.logits": 6, "array": "4x4"})
    assert space.unified(8) == Design(machine=Machine(rows=4, columns=4))
    assert not space.contains(space.unified(8))
    assert space.contains(space.design(8, 8))


def test_a_held_pattern_wins_over_the_search():
    space = Space.holding(None, {"widths.*.up": "w7a7"})
    narrow, wide = (space.design(bits, bits).numerics for bits in (4, 6))
    mixed = space.mixed([(["a.q", "a.k"], narrow), (["a.o"], narrow), (["a.up", "a.gate"], wide)])
    found = [mixed.operand_bits(name)[0] for name in ("a.q", "a.k", "a.o", "a.gate", "a.up")]
    assert found == [4, 4, 4, 6, 7]
    assert space.contains(Design(mixed))
