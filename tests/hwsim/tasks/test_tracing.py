import numpy as np
import pytest

import hwsim
from hwsim import InputError, Numerics
from hwsim.backends import open_backend
from hwsim.models.forward import Forward
from hwsim.quantization.calibration.calibrate import prepare
from hwsim.quantization.calibration.examples import calibration_examples
from tests.tiny_models import LABELS, tiny_calibration, tiny_checkpoint, tiny_model

TEXT = "Rain fell."
WIDE = {"weight_bits": 16, "activation_bits": 16}
each_design = pytest.mark.parametrize(
    ("family", "numerics"),
    [
        ("t5-gated", Numerics(**WIDE)),
        ("marian", Numerics(**WIDE, scheme="uniform")),
        ("bart", Numerics(weight_bits=12, activation_bits=12, token_ranges=True)),
    ],
)


def tokens_of(checkpoint, trace):
    return trace.source_tokens, [checkpoint.generation.start, *trace.output_tokens[:-1]]


@pytest.fixture(scope="module")
def trace():
    return hwsim.trace(tiny_checkpoint(), TEXT)


@each_design
def test_every_code_is_the_golden_model_s(family, numerics):
    checkpoint = tiny_checkpoint(family, numerics)
    trace = hwsim.trace(checkpoint, TEXT)
    source, read = tokens_of(checkpoint, trace)
    golden = open_backend(checkpoint, "golden").model.trace(source, read)

    assert list(trace) == list(checkpoint.graph.ops)
    assert trace.keys() == golden.keys()
    for name, op in trace.items():
        tokens = source if name.startswith("encoder.") else read
        known = {**golden, "tokens": tokens, "positions": range(len(tokens))}
        assert tuple(x.name for x in op.inputs) == checkpoint.graph.ops[name].inputs
        for tensor in (*op.inputs, op.output):
            assert np.array_equal(tensor.codes, known[tensor.name]), name
    assert [trace.translation] == hwsim.translate(checkpoint, [TEXT]).translations


@each_design
def test_every_real_value_follows_the_float_model(family, numerics):
    model, checkpoint = tiny_model(family), tiny_checkpoint(family, numerics)
    trace = hwsim.trace(checkpoint, TEXT)
    text = calibration_examples(model, tiny_calibration())
    network, _ = prepare(model, checkpoint.numerics, text)

    errors = {}
    for node, result in Forward(network).results([tokens_of(checkpoint, trace)]):
        op = trace[node.name]
        true = result.detach().numpy().reshape(op.output.codes.shape)
        if op.kind == "softmax":
            true = true / true.sum(axis=-1, keepdims=True)
        errors[op.name] = np.linalg.norm(op.output.real - true) / np.linalg.norm(true)
    assert errors.keys() == trace.keys()
    assert {name: error for name, error in errors.items() if error > 0.02} == {}


def test_a_prompt_is_traced_with_its_new_tokens():
    checkpoint = tiny_checkpoint("llama")
    trace = hwsim.trace(checkpoint, TEXT, max_new_tokens=3)
    golden = open_backend(checkpoint, "golden").model
    assert trace.output_tokens == golden.continue_prompt(trace.source_tokens, 3)
    assert [trace.continuation] == hwsim.run(checkpoint, [TEXT], max_new_tokens=3).outputs

    read = trace.source_tokens + trace.output_tokens[:-1]
    for name, codes in golden.trace(read).items():
        assert np.array_equal(trace[name].output.codes, codes), name
    _, positions = trace["decoder.1.self.k_rotary"].inputs
    assert positions.codes.tolist() == list(range(len(read)))
    assert len(hwsim.trace(checkpoint, TEXT).output_tokens) == 4


def test_a_pair_is_traced_with_its_segments():
    checkpoint = tiny_checkpoint("bert")
    trace = hwsim.trace(checkpoint, f"{TEXT}\tPrices rose.")
    for name, codes in open_backend(checkpoint, "golden").model.trace(trace.source_tokens).items():
        assert np.array_equal(trace[name].output.codes, codes), name
    assert (trace.label, trace.translation) == (LABELS[trace["logits"].output.codes.argmax()], None)

    [first] = checkpoint.tokenize([TEXT])
    [segments] = trace["encoder.segment"].inputs
    assert segments.codes.tolist() == [0] * len(first) + [1] * (len(segments.codes) - len(first))
    with pytest.raises(InputError, match="is for a language model"):
        hwsim.trace(checkpoint, TEXT, max_new_tokens=2)


def test_real_values_include_the_blocks_exponents():
    trace = hwsim.trace(tiny_checkpoint("llama", Numerics(microscaling=True)), TEXT)
    ranges = [op for op in trace.values() if op.kind == "block_range"]
    assert any(op.output.exponents.any() for op in ranges)
    for op in ranges:
        [x], y = op.inputs, op.output
        assert (np.abs(y.real - x.real) <= 1.001 * y.scale * 2.0**y.exponents).all(), op.name


def test_a_layer_can_be_worked_out_from_its_constants(trace):
    op = trace["encoder.0.ffn.up"]
    [x], y, constants = op.inputs, op.output, op.constants
    sums = (x.codes - x.zero_point) @ constants["weight"].T + constants["bias"]
    shift = constants["shift"].astype(np.int64)
    rounded = (sums * constants["multiplier"] + (1 << shift >> 1)) >> shift
    assert not y.signed
    assert np.array_equal(np.clip(rounded + y.zero_point, 0, 2**y.bits - 1), y.codes)
    with pytest.raises(ValueError, match="read-only"):
        constants["weight"][0] = 0


def test_a_path_gives_the_same_trace(trace, tmp_path):
    tiny_checkpoint().save(tmp_path / "tiny.safetensors")
    again = hwsim.trace(str(tmp_path / "tiny.safetensors"), TEXT)
    assert np.array_equal(again["logits"].output.codes, trace["logits"].output.codes)


def test_a_wrong_name_gets_a_near_one(trace):
    with pytest.raises(InputError, match=r"did you mean encoder\.0\.ffn\.up\?"):
        trace["encoder.0.fnn.up"]
    with pytest.raises(InputError, match=r"no operation 0: list\(trace\)"):
        trace[0]
    assert "zebra" not in trace


@pytest.mark.parametrize("text", ["", " \n", [TEXT], None])
def test_it_takes_one_sentence(text):
    with pytest.raises(InputError, match="give one, as a string"):
        hwsim.trace(tiny_checkpoint(), text)


def test_it_prints_a_summary_and_no_arrays(trace):
    assert repr(trace).startswith(f"<Trace of {len(trace)} operations")
    kind, inputs, output, constants = repr(trace["encoder.0.ffn.up"]).splitlines()
    assert kind == "linear encoder.0.ffn.up"
    assert f"int8 [{len(trace.source_tokens)}, " in inputs and "uint8" in output
    assert "weight" in constants
