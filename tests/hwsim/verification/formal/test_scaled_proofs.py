"""Two passes and block scales are proved, and a planted fault in either is refuted."""

import pytest

from hwsim.circuit.top_level import make_circuit
from hwsim.verification.formal.arithmetic_proofs import Prover
from hwsim.verification.formal.outcome import Deadline
from hwsim.verification.formal.solver import evaluate
from hwsim.verification.formal.terms import Terms
from tests.hwsim.verification.formal.test_proofs import DESIGN, SECONDS, numbers, planted

CASES = {
    "halves": (Prover.split_step, {"probability_passes": 2}, r"upper \? \{ dot", "1'b0 ? { dot"),
    "multipliers": (
        Prover.scaled_step,
        {"weight_block": 4, "array": "8x1", "bits": 2},
        r"\? held_scales\[7:4\]",
        "? held_scales[3:0]",
    ),
    "exponents": (Prover.scaled_step, {"bits": "mxint4"}, r" \+ exponents", " | exponents"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_true_array_is_proved_and_a_faulty_one_refuted(name):
    proof, settings, pattern, replacement = CASES[name]
    circuit = make_circuit(DESIGN.with_settings(settings), "array")
    assert proof(Prover(circuit, circuit.text, Deadline(SECONDS))) is None
    faulty = planted(circuit.text, pattern, replacement)
    _, expected, actual = numbers(proof(Prover(circuit, faulty, Deadline(SECONDS))))
    assert expected != actual


def test_a_power_of_two_has_its_value_for_every_exponent():
    terms = Terms()
    a, b = terms.unknown(2), terms.unknown(2)
    power = terms.power_of_two(terms.compute(a, "+", b))
    nodes = [bit >> 1 for bit in (*a[:2], *b[:2])]
    for chosen in range(16):
        ones = {node for n, node in enumerate(nodes) if chosen >> n & 1}
        assert evaluate(terms, [power], ones) == [1 << chosen % 4 + chosen // 4]
