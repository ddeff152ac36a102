"""Each proof holds for a small unit, and refutes a fault that is planted in it."""

import re
from dataclasses import replace

import pytest

from hwsim import Design
from hwsim.circuit.top_level import make_circuit, with_unit
from hwsim.verification.formal.handshake_proofs import check_streams, offer_rules, result_rules
from hwsim.verification.formal.outcome import Deadline
from hwsim.verification.formal.row_unit_proofs import RowUnitProver

SETTINGS = {"bits": 4, "residual_bits": 6, "multiplier_bits": 2, "reciprocal_bits": 2}
SETTINGS |= {"activation_table_bits": 2}
LANES = {"lanes": 2, "block_rows": 2}
SECONDS = 600
# By proof: the unit, its shape, and a fault.
CASES = {
    "rotary": ("rotary", {}, r"= - ?(?=\$signed\(held)", "= + "),
    "hadamard": ("hadamard", {"max_rounds": 2, **LANES}, r"(?<=_delay_0\[8:0\]\)) - ", " + "),
    "block_range": ("block_range", {"block": 4, **LANES}, r"closed_3 \?", "1'h1 ?"),
    "odd_function": ("activation", {"height_bits": 7}, r" & negative_\d", " & 1'h0"),
    "token_step": (
        "token_range",
        {"max_step_bits": 10, "code_bits": 12},
        r" >= (?=_\d+_\[9:0\])",
        " > ",
    ),
}


def small(top, shape):
    circuit = make_circuit(with_unit(Design().with_settings(SETTINGS), top), top)
    return replace(circuit, config=replace(circuit.config, **shape))


@pytest.mark.parametrize("proof", CASES)
def test_the_arithmetic_is_proved_and_a_fault_refuted(proof):
    top, shape, pattern, replacement = CASES[proof]
    circuit = small(top, shape)
    faulty, count = re.subn(pattern, replacement, circuit.text, count=1)
    assert count == 1
    sound, wrong = (
        RowUnitProver(circuit, each, Deadline(SECONDS)) for each in (circuit.text, faulty)
    )
    assert getattr(sound, proof)() is None
    assert re.search(r"expected \S+, got \S+$", getattr(wrong, proof)().description)


@pytest.mark.parametrize("top", ["rotary", "hadamard", "block_range"])
def test_the_streams_are_proved(top):
    circuit = small(*CASES[top][:2])
    for rules in (offer_rules(circuit), result_rules(circuit)):
        assert check_streams(circuit, circuit.text, rules, None, Deadline(SECONDS))[1] is None
