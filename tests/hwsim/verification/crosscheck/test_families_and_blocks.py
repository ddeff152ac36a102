"""Vectors of language models, classifiers and block scales, and the faults that go with them."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from hwsim.cli import main
from hwsim.design import Design, Numerics
from hwsim.errors import InputError
from hwsim.ir.formats import Format
from hwsim.verification.crosscheck.comparison import compare
from hwsim.verification.crosscheck.corners import Envelope
from hwsim.verification.crosscheck.faults import Datapath
from hwsim.verification.crosscheck.module import verify_module
from hwsim.verification.crosscheck.module_cases import _real_cases
from hwsim.verification.crosscheck.vector_files import read_folder
from hwsim.verification.crosscheck.vectors import write_vectors
from hwsim.verification.stimulus.real_tensors import golden_trace
from tests.hwsim.verification.crosscheck.test_vectors import EXAMPLE, manifest_of, run_bench
from tests.tiny_models import LABELS, tiny_checkpoint

PAIR = "Rain fell.\tPrices rose."
BLOCKS = Numerics(weight_bits=4, weight_block=16, probability_passes=2)
MX = Numerics(microscaling=True)
MODELS = {"blocks": ("llama", BLOCKS), "mx": ("llama", MX), "pair": ("bert", Numerics())}
DESIGNS = {"block corners": BLOCKS, "mx corners": MX}
NEW_CORNERS = ["*block*", "rotary", "tanh"]
each_folder = pytest.mark.parametrize("source", [*MODELS, *DESIGNS])


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    @cache
    def folder(source):
        out = tmp_path_factory.mktemp("vectors")
        if source in DESIGNS:
            design = Design(DESIGNS[source]).with_settings({"array": "4x4"})
            return write_vectors(design, out, ops=NEW_CORNERS).parent
        ops = ["*.0.*", "*.embed*", "*.final*", "logits"]
        if source == "pair":
            ops += ["encoder.segment", "pooler"]
        return write_vectors(tiny_checkpoint(*MODELS[source]), out, text=PAIR, ops=ops).parent

    return folder


def arrays_of(folder, name):
    [operation] = [each for each in manifest_of(folder)["operations"] if each["name"] == name]
    with np.load(folder / "vectors.npz") as arrays:
        return {
            role: arrays[t["array"]].astype(np.int64) for role, t in operation["tensors"].items()
        }


@each_folder
def test_the_folder_alone_is_enough_to_compute_each_result(vectors, source):
    assert manifest_of(vectors(source))["format"] == 2
    for case in read_folder(vectors(source)):
        result = Datapath(case).run([])
        assert np.array_equal(result.centred, case.expected.centred), case.name
        if case.accumulators is not None:
            assert np.array_equal(Datapath(case.as_raw()).run([]).codes, case.accumulators)


@each_folder
def test_every_fault_of_every_operation_can_be_tried(vectors, source):
    for case in read_folder(vectors(source)):
        datapath = Datapath(case)
        for fault in datapath.faults():
            assert datapath.run([fault]).codes.shape == case.expected.codes.shape


def test_a_folder_that_needs_nothing_new_keeps_format_1(corners, tmp_path):
    assert manifest_of(corners)["format"] == 1
    assert json.loads(write_vectors(Design(), tmp_path).read_text())["format"] == 1


def test_a_prompt_gets_the_new_tokens_that_are_asked_for(tmp_path):
    tiny_checkpoint(*MODELS["blocks"]).save(tmp_path / "llama.safetensors")
    out, options = tmp_path / "out", ["--op=logits", "--op=*.0.self.q_rotary", "--max-new-tokens=2"]
    command = ["vectors", str(tmp_path / "llama.safetensors"), f"--out={out}", *options]
    assert main([*command, "--text=Rain\n fell. "]) == 0
    manifest = manifest_of(out)
    rows = len(manifest["source_tokens"]) + 1
    logits, rotary = arrays_of(out, "logits"), arrays_of(out, "decoder.0.self.q_rotary")
    assert logits["expected"][rows - 2 :].argmax(axis=1).tolist() == manifest["output_tokens"]
    assert (rotary["positions"].tolist(), len(rotary["table"])) == (list(range(rows)), rows)
    assert "continuation" in manifest
    with pytest.raises(InputError, match="only a checkpoint"):
        write_vectors(Design(), out, max_new_tokens=2)


def test_a_pair_has_segments_and_a_label(vectors):
    folder = vectors("pair")
    assert manifest_of(folder)["label"] == LABELS[arrays_of(folder, "logits")["expected"].argmax()]
    segments = arrays_of(folder, "encoder.segment")["indices"].tolist()
    assert (segments[0], segments[-1], segments) == (0, 1, sorted(segments))


def test_the_corners_have_every_scale_and_the_largest_sums(vectors):
    blocks = arrays_of(vectors("block corners"), "linear.blocks.every_scale")
    assert sorted(blocks["block_scales"].flat) == list(range(1, 17))
    mx = arrays_of(vectors("mx corners"), "linear.blocks.every_scale")
    assert sorted(mx["block_scales"].flat) == sorted(mx["exponents"].flat) == list(range(8))
    sums = arrays_of(vectors("mx corners"), "linear.blocks.sum_of_4096")["accumulators"]
    assert sums.tolist() == [[4096 * (-128 << 7) * (w << 7) for w in (-128, 127)]]


# Models of a unit that read nothing but the bench's own memories and parameters.
UNIT = """
function automatic longint narrowed(input longint v, input int j);
  longint y, top, bottom;
  int s;
  s = shift[j];
  y = (v + bias[j]) * longint'(multiplier[j]);
  y = ((y + ((64'sd1 <<< s) >>> 1)) >>> s) + EXPECTED_ZERO;
  top = (64'sd1 <<< EXPECTED_BITS - EXPECTED_SIGNED) - 1;
  bottom = EXPECTED_SIGNED ? -top - 1 : 0;
  return y > top ? top : y < bottom ? bottom : y;
endfunction
longint sum, a, b, c, s;
int at;
initial begin
  @(negedge rst);
  for (int i = 0; i < ROWS; i++) for (int j = 0; j < COLUMNS; j++) begin %s end
end
"""
LINEAR = """
sum = 0;
for (int k = 0; k < INPUTS; k++) begin
  a = x[i * INPUTS + k];
  b = weight[j * INPUTS + k];
  s = block_scales[j * ((INPUTS + BLOCK - 1) / BLOCK) + k / BLOCK];
  sum += a * (BLOCK_SCALING == "exponent" ? b <<< s : b * s) %s;
end
check(i * COLUMNS + j, narrowed(%s, j));
"""
EXPONENT = "<<< exponents[i * ((INPUTS - 1) / EXPONENT_BLOCK + 1) + k / EXPONENT_BLOCK]"
ROTARY = """
a = x[i * COLUMNS + j / 2 * 2];
b = x[i * COLUMNS + j / 2 * 2 + 1];
a -= X_ZERO;
b -= X_ZERO;
at = positions[i] * TABLE_WIDTH + j / 2 * 2 % TABLE_WIDTH;
c = table_codes[at];
s = table_codes[at + 1];
check(i * COLUMNS + j, narrowed(j % 2 ? a * s + b * c : a * c - b * s, j));
"""


@pytest.mark.parametrize(
    ("source", "name", "body"),
    [
        ("block corners", "linear.blocks.block_and_one", LINEAR % ("", "sum")),
        ("blocks", "logits", LINEAR % ("", "sum * longint'(row_multiplier[i])")),
        ("mx", "decoder.0.ffn.out", LINEAR % (EXPONENT, "sum")),
        ("mx", "decoder.0.self.k_rotary", ROTARY),
    ],
    ids=["corner", "multipliers", "exponents", "rotary"],
)
def test_a_unit_in_verilog_passes_its_bench(vectors, tmp_path, source, name, body):
    (tmp_path / "dut.svh").write_text(UNIT % body)
    (tmp_path / "empty.v").touch()
    run = run_bench(vectors(source) / name, tmp_path, tmp_path / "empty.v")
    assert run.stdout.startswith("PASS"), run.stdout
    assert compare(vectors(source), vectors(source) / name / "dump.hex").passed


@pytest.mark.parametrize("source", ["mx", "pair"])
def test_the_bench_of_every_kind_of_operation_runs(vectors, tmp_path, source):
    (tmp_path / "dut.svh").write_text(
        "initial begin @(negedge rst); for (int n = 0; n < RESULTS; n++) check(n, expected[n]); end"
    )
    (tmp_path / "empty.v").touch()
    operations = manifest_of(vectors(source))["operations"]
    for name in {(each["op"], *each["constants"]): each["name"] for each in operations}.values():
        run = run_bench(vectors(source) / name, tmp_path, tmp_path / "empty.v")
        assert run.stdout.startswith("PASS"), name


def explained(folder, name, dump, raw=False):
    [explanation] = compare(folder, dump, op=name, accumulators=raw).diagnosis.explanations
    [cause] = explanation.causes
    return str(cause)


@pytest.mark.parametrize(
    ("source", "factors", "has_exponents", "words"),
    [
        ("block corners", lambda s: s**0, False, "block scales: the blocks' scales are not"),
        ("block corners", lambda s: s - 1, False, "one less"),
        ("block corners", lambda s: 0 * s + s[:, :1], False, "first block"),
        ("mx corners", lambda s: 2 << s, True, "one more"),
        ("mx corners", lambda s: 1 << s, False, "missing exponents"),
    ],
)
def test_a_fault_in_the_scales_is_named(vectors, source, factors, has_exponents, words):
    name, block = "linear.blocks.several_blocks", DESIGNS[source].weight_block or 32
    a = arrays_of(vectors(source), name)
    x, owner = a["x"], np.arange(a["x"].shape[1]) // block
    if has_exponents:
        x = x << a["exponents"][:, owner]
    sums = x @ (a["weight"] * factors(a["block_scales"])[:, owner]).T
    assert words in explained(vectors(source), name, sums, raw=True)


@pytest.mark.parametrize("words", ["the other way", "width / 2"])
def test_a_fault_in_rotary_is_named(vectors, words):
    folder, name = vectors("mx"), "decoder.0.self.q_rotary"
    a = arrays_of(folder, name)
    rows, width = a["table"].shape
    x, angles = a["x"].reshape(rows, -1, width), (a["table"][:, 0::2] + 1j * a["table"][:, 1::2])
    if words == "the other way":
        z = (x[..., 0::2] + 1j * x[..., 1::2]) * angles.conj()[:, None]
        turned = np.stack([z.real, z.imag], axis=-1)
    else:
        z = (x[..., : width // 2] + 1j * x[..., width // 2 :]) * angles[:, None]
        turned = np.concatenate([z.real, z.imag], axis=-1)
    scaled = (turned.reshape(rows, -1).astype(np.int64) + a["bias"]) * a["multiplier"]
    codes = (scaled + (1 << a["shift"] >> 1) >> a["shift"]).clip(-128, 127)
    assert words in explained(folder, name, codes)


def test_heads_that_are_shared_in_turn_are_named(vectors):
    folder, name = vectors("mx"), "decoder.0.self.scores"
    a = arrays_of(folder, name)
    queries = np.split(a["q"], len(a["expected"]), axis=1)
    keys = np.split(a["k"], a["k"].shape[1] // queries[0].shape[1], axis=1)
    sums = np.stack([q @ keys[head % len(keys)].T for head, q in enumerate(queries)])
    assert explained(folder, name, sums, raw=True).startswith("head grouping")


def test_another_rounding_is_found_in_every_new_corner(vectors, tmp_path):
    theirs = Design(MX).with_settings({"array": "4x4", "rounding": "floor"})
    write_vectors(theirs, tmp_path, ops=NEW_CORNERS)
    comparison = compare(vectors("mx corners"), tmp_path / "vectors.npz")
    assert {"linear", "block_range", "rotary", "tanh"} <= {
        n.split(".")[0] for n in comparison.differing
    }
    assert comparison.diagnosis.settings == ("rounding=floor",)


@pytest.mark.parametrize(("source", "last"), [("mx", "decoder.0.ffn.out"), ("pair", "logits")])
def test_a_setting_is_found_through_many_operations(tmp_path, source, last):
    ours, options = tiny_checkpoint(*MODELS[source]), {"text": PAIR}
    if source == "mx":
        options["max_new_tokens"] = 1
    theirs = replace(
        ours,
        graph=replace(ours.graph, rounding="floor"),
        numerics=replace(ours.numerics, rounding="floor"),
    )
    write_vectors(ours, tmp_path / "ours", **options)
    write_vectors(theirs, tmp_path / "theirs", **options)
    every = compare(tmp_path / "ours", tmp_path / "theirs" / "vectors.npz")
    assert last in every.differing
    assert every.diagnosis.settings == ("rounding=floor",)


def test_an_own_array_gets_both_halves_of_the_probabilities():
    checkpoint, half = tiny_checkpoint(*MODELS["blocks"]), Format(8, signed=False)
    sizes = {"rows": 3, "tile_inputs": 4, "outputs": 4, "max_inputs": 64}
    limits = Envelope(x=half, weight=Format(8), out=Format(8), **sizes)
    cases = _real_cases(limits, Design(checkpoint.numerics), checkpoint, np.random.default_rng(0))
    low, high = [case for case in cases if case.name.endswith(" half")][:2]
    context, head, _ = low.name.split(", ", 2)
    p = golden_trace(checkpoint).codes[context.replace("context", "softmax")]
    whole = (high.inputs[0].codes << 8) + low.inputs[0].codes
    assert np.array_equal(whole, p[int(head.removeprefix("head ")), -3:])


def test_an_own_array_is_checked_on_the_codes_of_blocks_and_is_told_so():
    check = verify_module(
        Design().with_settings({"max_dot_length": 8}),
        EXAMPLE / "ports.toml",
        verilog=[EXAMPLE / "array.v", EXAMPLE / "mended.v"],
        checkpoint=tiny_checkpoint(*MODELS["mx"]),
    )
    assert check.passed
    assert "not on block scales" in str(check)
