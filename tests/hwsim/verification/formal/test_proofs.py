"""Small designs are proved, and a planted fault gives a counterexample that shows it."""

import json
import re

import pytest

import hwsim_golden as golden
from hwsim import Design, InputError, generate, prove
from hwsim.circuit.top_level import make_circuit
from hwsim.cli import main
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.verification.formal.arithmetic_proofs import Prover
from hwsim.verification.formal.handshake_proofs import check_streams, offer_rules, result_rules
from hwsim.verification.formal.outcome import Deadline

SETTINGS = {"bits": 4, "array": "2x1", "block_rows": 2, "max_dot_length": 4, "residual_bits": 6}
SETTINGS |= {"score_bits": 6, "multiplier_bits": 3, "reciprocal_bits": 2}
OPTIONS = [f"--set={key}={value}" for key, value in SETTINGS.items()]
DESIGN = Design().with_settings(SETTINGS)
LANES = DESIGN.with_settings({"array": "2x2", "lanes": 2})
SECONDS = 600


def planted(text, pattern, replacement):
    faulty, count = re.subn(pattern, replacement, text)
    assert count == 1
    return faulty


def refuted(proof, top, pattern, replacement):
    """The inputs of the counterexample, the value that it expected, and the one that it got."""
    circuit = make_circuit(DESIGN, top)
    faulty = planted(circuit.text, pattern, replacement)
    return numbers(proof(Prover(circuit, faulty, Deadline(SECONDS))))


def numbers(counterexample):
    expected, actual = re.search(r"expected (\S+), got (\S+)$", counterexample.description).groups()
    return counterexample.values, int(expected), int(actual)


def out_format(values):
    return golden.Format(values["out_bits"], bool(values["out_signed"]), values["out_zero"])


def requantized(values, rounding="half_up"):
    constants = {key: values[key] for key in ("bias", "multiplier", "shift")}
    return golden.requantize(
        [[values["value"]]],
        **constants,
        out=out_format(values),
        rounding=rounding,
        row_scale=([values["row_multiplier"]], [values["row_shift"]]),
    ).item()


@pytest.mark.parametrize(
    ("top", "rounding", "arithmetic"),
    [
        ("array", "half_even", ["MAC step", "requantizer, half_even"]),
        ("elementwise", "toward_zero", ["saturating adder"]),
    ],
)
def test_a_small_design_is_proved(top, rounding, arithmetic, tmp_path):
    design = DESIGN.with_settings({"rounding": rounding})
    check = prove(design, top=top, verilog=generate(design, tmp_path, top=top), seconds=SECONDS)
    names = [*arithmetic, f"handshakes of {top}", f"result count of {top}"]
    assert [(proof.name, proof.status) for proof in check.proofs] == [(n, "proved") for n in names]
    assert check.passed


@pytest.mark.parametrize("top", ["array", "elementwise"])
def test_a_small_design_with_lanes_is_proved(top, tmp_path):
    check = prove(LANES, top=top, verilog=generate(LANES, tmp_path, top=top), seconds=SECONDS)
    assert check.passed
    assert "in each of 2 lanes" in check.proofs[0].scope


def test_a_second_lane_that_takes_the_bias_of_the_first():
    circuit = make_circuit(LANES, "array")
    bits = circuit.config.requantizer.bias_bits
    faulty = planted(circuit.text, "= scales_bias;", f"= {{2{{scales_bias[{bits - 1}:0]}}}};")
    counterexample = Prover(circuit, faulty, Deadline(SECONDS)).requantizer()
    values, expected, actual = numbers(counterexample)
    assert counterexample.description.startswith("the code in lane 1")
    assert requantized(values) == expected != actual


def test_a_multiplier_that_is_wrong_for_one_pair_of_operands():
    x, w = "activations[3:0]", "held_weights[3:0]"
    product = re.escape(f"$signed({x}) * $signed({w})")
    wrong = rf"{x} == 4'd5 && {w} == 4'd13 ? 8'sd0 : \g<0>"
    values, expected, actual = refuted(Prover.mac_step, "array", product, wrong)
    assert (values["x"][0], values["weight"][0]) == (5, -3)
    total = values["partial_sum"] + sum(
        (code - values["x_zero"]) * (weight - values["weight_zero"])
        for code, weight in zip(values["x"], values["weight"], strict=True)
    )
    wrapped = golden.wrap([total, total - 5 * -3], values["accumulator_bits"])
    assert [expected, actual] == wrapped.tolist()


def test_a_requantizer_that_reads_its_multiplier_as_signed():
    values, expected, actual = refuted(
        Prover.requantizer, "array", r"\{ 1'h0, multiplier_1 \}", "multiplier_1"
    )
    assert values["multiplier"] >= 4
    as_signed = {**values, "multiplier": values["multiplier"] - 8}
    assert requantized(values) == expected != actual == requantized(as_signed)


def test_a_requantizer_that_breaks_ties_the_wrong_way():
    wanted = make_circuit(DESIGN.with_settings({"rounding": "half_even"}), "array")
    prover = Prover(wanted, make_circuit(DESIGN, "array").text, Deadline(SECONDS))
    values, expected, actual = numbers(prover.requantizer())
    assert requantized(values, "half_even") == expected == actual - 1
    assert requantized(values, "half_up") == actual


def test_an_adder_that_subtracts():
    values, expected, actual = refuted(Prover.adder, "elementwise", r"\(left_2\) \+", "(left_2) -")
    left = values["a"] - values["a_zero"] << values["left_shift"]
    right = values["b"] - values["b_zero"] << values["right_shift"]
    rounded = golden.round_shift([left + right, left - right], values["shift"], "half_up")
    codes = golden.saturate(rounded + values["out_zero"], out_format(values))
    assert expected != actual
    assert [expected, actual] == codes.tolist()


def test_a_file_whose_pipeline_ignores_a_stall_fails_with_a_trace(tmp_path, capsys):
    verilog = generate(DESIGN, tmp_path / "mes données", top="argmax", reset="async_low")
    command = ["verify", "--formal", "--top=argmax", *OPTIONS, f"--verilog={verilog}"]
    assert main(command) == 0
    assert "PASS: 1 of 1 proved" in capsys.readouterr().out

    verilog.write_text(planted(verilog.read_text(), r"results__ready \| ", "1'h1 | "))
    assert main([*command, "--json"]) == 1
    [proof] = json.loads(capsys.readouterr().out)["proofs"]
    trace = proof["counterexample"]["values"]
    # The element of cycle 1 is refused in cycle 4, and is gone or changed in cycle 5.
    assert (proof["status"], len(trace["results_valid"])) == ("refuted", 5)
    assert trace["elements_valid"][0] == trace["elements_ready"][0] == "1"
    assert (trace["results_valid"][:4], trace["results_ready"][3]) == ("0001", "0")


def test_a_unit_that_ends_its_job_early_keeps_its_offers_but_fails_the_count():
    circuit = make_circuit(DESIGN, "gather")
    faulty = planted(circuit.text, r"codes_left\) <= (?=.*'h1\b)", "codes_left) >= ")
    assert check_streams(circuit, faulty, offer_rules(circuit), 6, Deadline(SECONDS))[1] is None
    _, breach = check_streams(circuit, faulty, result_rules(circuit), 6, Deadline(SECONDS))
    assert breach.description == "a job has too few or too many results, in cycle 2 after a reset"
    assert breach.values["job_valid"][0] == breach.values["results_last"][1] == "1"


def test_a_depth_at_which_nothing_stalls_is_unproved():
    check = prove(DESIGN, top="argmax", depth=3)
    assert (check.passed, check.count("unproved")) == (False, 1)
    assert "raise the depth" in repr(check)


def test_proofs_that_run_out_of_time_are_unproved(capsys):
    assert main(["verify", "--formal", *OPTIONS, "--time-limit=0.01"]) == 1
    printed = capsys.readouterr().out
    for name in ("MAC step", "saturating adder", *(f"requantizer, {r}" for r in ROUNDING_MODES)):
        assert f"{name}: no answer within 0.01 s" in printed
    assert "UNPROVED: 0 of 11 proved" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 0}, "the depth cannot be 0"),
        ({"seconds": float("nan")}, "the time limit cannot be nan"),
        ({"top": "accelerator", "verilog": "a.v"}, "cannot be proved whole"),
        ({"checkpoint": "absent.safetensors"}, "absent.safetensors"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        prove(DESIGN, **options)
