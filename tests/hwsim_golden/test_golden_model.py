"""Whole models, on tiny random checkpoints that are built here from docs/numerics.md."""

import ast
import hashlib
import itertools
import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import hwsim_golden as golden
from hwsim_golden.checkpoint import read_checkpoint

WIDTH, VOCABULARY, MAX_LENGTH = 8, 11, 6
SOURCE, TARGET = [4, 9, 2, 1], [0, 7, 3]
SEGMENTS = [0, 0, 1, 1]  # the second token is the separator
CODES = {"bits": 8, "signed": True, "zero": 0}
OFFSET_CODES = {"bits": 8, "signed": False, "zero": 120}
FEATURES = ("norm", "norm_place", "positions", "embedding_norm")
FAMILIES = {
    "t5": ("rms", "before", "relative_bias", False),
    "marian": ("layer", "after", "table", False),
    "bart": ("layer", "after", "table", True),
}
MIXES = list(
    itertools.product(
        ("layer", "rms"), ("before", "after"), ("table", "relative_bias"), (False, True)
    )
)


class Tiny:
    """A checkpoint that computes each operation on SOURCE and TARGET as it is declared."""

    def __init__(
        self, family, feed_forward, layers=1, stages=False, features=None, blocks=False, **newer
    ):
        self.features = dict(zip(FEATURES, features or FAMILIES[family], strict=True)) | newer
        self.feed_forward, self.stages, self.blocks = feed_forward, stages, blocks
        self.random = torch.Generator().manual_seed(0)
        self.operations, self.tensors, self.codes, self.row_scales = {}, {}, {}, {}
        self.exponents = {}
        task = newer.get("task", "translation")
        generation = {"start": 0, "end": 1, "banned": [0, 1], "forced_first": 5}
        depths = {"encoder_layers": layers, "decoder_layers": layers}
        if task == "translation":
            self.tokens = (SOURCE, TARGET)
            memory = self.enter("encoder.final", self.stack("encoder", SOURCE, layers, None))
            h = self.enter("decoder.final", self.stack("decoder", TARGET, layers, memory))
        elif task == "language_model":
            self.tokens, depths["encoder_layers"] = (SOURCE,), 0
            generation = dict.fromkeys(generation) | {"banned": [], "more_ends": []}
            h = self.enter("decoder.final", self.stack("decoder", SOURCE, layers, None))
        else:
            self.tokens, depths["decoder_layers"] = (SOURCE,), 0
            generation = dict.fromkeys([*generation, "length_penalty", "early_stopping"])
            h = self.op("pooler.first", "first", self.stack("encoder", SOURCE, layers, None))
            h = self.linear("pooler.dense", self.enter("encoder.final", h))
            if newer["pooler"] == "tanh":
                bump = {"table": [90, 30, 9, 0], "segment_shift": 4, "height": 90}
                h = self.scaled("pooler.act", "activation", h, **bump)
        self.linear("logits", h, VOCABULARY, out={**CODES, "bits": 32})
        self.manifest = {
            "format": 2 if newer or blocks else 1,
            "architecture": {"family": family, "feed_forward": feed_forward}
            | self.features
            | depths,
            "generation": generation | {"max_length": MAX_LENGTH},
            "logit_fraction_bits": 4,
            "numerics": {"rounding": "half_even"},
        }
        for name, operation in self.operations.items():
            if task == "classification" and name.startswith(("pooler", "encoder.final", "logits")):
                entry_point = "classify"
            elif any(part in name for part in ("encoder", "cross.k", "cross.v")):
                entry_point = "encode"
            else:
                entry_point = "decode_step"
            self.manifest.setdefault(entry_point, []).append(operation)

    def model(self):
        return golden.Model(self.manifest, self.tensors)

    def draw(self, *shape):
        return torch.randint(-100, 100, shape, generator=self.random, dtype=torch.int8)

    def op(self, name, kind, *inputs, ids=None, out=OFFSET_CODES, **constants):
        entry = self.operations[name] = {"op": kind, "name": name, "inputs": inputs, "out": out}
        arguments = {"out": golden.Format(**out), "rounding": "half_even"}
        for key, value in constants.items():
            entry[key] = value
            arguments[key] = golden.Format(**value) if isinstance(value, dict) else value
            if isinstance(value, list | torch.Tensor):
                entry[key] = f"{name}/{key}"
                self.tensors[entry[key]] = torch.as_tensor(value)
        operands = [] if inputs else [ids]
        for source in inputs:
            operands += [self.codes[source], golden.Format(**self.operations[source]["out"])]
        if kind == "linear":
            arguments["row_scale"] = self.row_scales.get(inputs[0])
            arguments |= {"exponents": self.exponents.get(inputs[0]), "exponent_block": 5}
        if kind == "rotary":
            operands.append(list(range(len(operands[0]))))
        if kind == "first":
            operands, arguments = operands[:1], {}
        if kind == "context":
            operands[1] = self.row_scales[inputs[0]]
        if kind == "softmax":
            del operands[1]
        result = operands[0] if kind == "append" else getattr(golden, kind)(*operands, **arguments)
        if isinstance(result, tuple):
            result, scales = result
            (self.exponents if kind == "block_range" else self.row_scales)[name] = scales
        self.codes[name] = result
        return name

    def scaled(self, name, kind, *inputs, shift=2, **constants):
        return self.op(name, kind, *inputs, bias=[2], multiplier=[3], shift=[shift], **constants)

    def linear(self, name, x, outputs=WIDTH, out=OFFSET_CODES):
        product = {"weight": self.draw(outputs, WIDTH), "weight_format": {**CODES, "zero": -3}}
        product |= self.block_scales(outputs, "weight_format")
        return self.scaled(name, "linear", x, shift=9, accumulator_bits=24, out=out, **product)

    def block_scales(self, rows, format_key):
        if not self.blocks:
            return {}
        scales = {"block_scales": self.draw(rows, 3) % 2, "block": 3, "block_scaling": "exponent"}
        return scales | {format_key: CODES}

    def gather(self, name, ids, entries):
        table = {"table": self.draw(entries, WIDTH), "table_format": CODES}
        table |= self.block_scales(entries, "table_format")
        return self.op(name, "gather", ids=ids, multiplier=[3], shift=[2], **table)

    def add(self, name, a, b):
        return self.op(name, "add", a, b, left_shift=1, right_shift=0, shift=1)

    def norm(self, name, x):
        affine = {"gain": self.draw(WIDTH), "bias": self.draw(WIDTH), "shift": [11]}
        centred = self.features["norm"] == "layer"
        return self.op(name, "norm", x, centred=centred, epsilon=1, norm_bits=8, **affine)

    def enter(self, name, x):
        if self.features["norm_place"] == "before":
            x = self.norm(name, x)
        else:
            x = self.scaled(name, "rescale", x)
        if not self.stages:
            return x
        x = self.scaled(f"{name}_rotate", "rotate", x, shift=3, block=4, out=CODES)
        if self.blocks:
            return self.op(f"{name}_range", "block_range", x, out={**CODES, "bits": 5}, block=5)
        ranges = {"multiplier": 3, "shift": 7, "code_shift": 0, "reciprocal_bits": 8}
        return self.op(f"{name}_range", "token_range", x, out=CODES, **ranges)

    def attention(self, p, x, source):
        causal = p.startswith("decoder") and p.endswith("self")
        group = 2 if self.blocks else 1
        q = self.linear(f"{p}.q", x)
        k, v = (self.linear(f"{p}.{part}", source, WIDTH // group) for part in "kv")
        if self.features["positions"] == "rotary" and p.endswith("self"):
            turn = {"table": self.draw(MAX_LENGTH, WIDTH // 2), "shift": 8}
            q, k = (self.scaled(f"{part}_rotary", "rotary", part, **turn) for part in (q, k))
        if causal:
            k, v = self.op(f"{p}.k_cache", "append", k), self.op(f"{p}.v_cache", "append", v)
        product = {"heads": 2, "accumulator_bits": 24} | ({"group": 2} if self.blocks else {})
        s = self.op(
            f"{p}.scores", "scores", q, k, out=CODES, multiplier=[3, 5], shift=[12], **product
        )
        exponential = {"table": [255, 214, 180, 152], "fraction_bits": 2, "table_shift": 0}
        exponential |= {"sum_bits": 16, "reciprocal_bits": 8, "out": {**CODES, "signed": False}}
        bias = None
        if self.features["positions"] == "relative_bias" and p.endswith("self"):
            bias = self.draw(2, 3) // 16
        s = self.op(f"{p}.softmax", "softmax", s, causal=causal, position_bias=bias, **exponential)
        return self.op(f"{p}.context", "context", s, v, multiplier=[3], shift=[1], **product)

    def ffn(self, p, x):
        if self.feed_forward == "relu":
            return self.linear(f"{p}.up", x, out={**CODES, "signed": False})
        up = self.linear(f"{p}.up", x)
        act = self.scaled(f"{p}.act", "activation", up, table=[0, 9, 4, 0], segment_shift=4)
        if self.feed_forward == "table":
            return act
        return self.scaled(f"{p}.mul", "multiply", act, self.linear(f"{p}.gate", x), shift=6)

    def stack(self, side, tokens, layers, memory):
        x = self.gather(f"{side}.embed", tokens, VOCABULARY)
        x = self.scaled(f"{side}.embed_scale", "rescale", x)
        if self.features["positions"] == "table":
            position = self.gather(f"{side}.position", list(range(len(tokens))), MAX_LENGTH)
            x = self.add(f"{side}.embed_add", x, position)
        if self.features.get("segments"):
            segment = self.gather(f"{side}.segment", SEGMENTS[: len(tokens)], 2)
            self.operations[segment]["separator"] = tokens[1]
            x = self.add(f"{side}.segment_add", x, segment)
        if self.features["embedding_norm"]:
            x = self.norm(f"{side}.embed_norm", x)
        for n in range(layers):
            for sublayer in ("self", "cross", "ffn") if memory else ("self", "ffn"):
                p = f"{side}.{n}.{sublayer}"
                entered = self.enter(f"{p}.in", x)
                source = memory if sublayer == "cross" else entered
                body = (
                    self.ffn(p, entered)
                    if sublayer == "ffn"
                    else self.attention(p, entered, source)
                )
                x = self.add(f"{p}.add", x, self.linear(f"{p}.out", body))
                if self.features["norm_place"] == "after":
                    x = self.norm(f"{p}.norm", x)
        return x


@pytest.fixture(
    scope="module",
    params=[("t5", "relu", 2), ("t5", "gated", 1, True), ("marian", "table"), ("bart", "table")],
    ids=str,
)
def tiny(request):
    return Tiny(*request.param)


def test_every_operation_is_wired_as_the_page_says(tiny):
    trace = tiny.model().trace(SOURCE, TARGET)
    assert trace.keys() == tiny.codes.keys()
    for name, codes in tiny.codes.items():
        assert len(codes.unique()) > 2, f"{name} is too flat to show a miswiring"
        assert torch.equal(trace[name], codes), name
    assert trace["decoder.0.cross.softmax"].shape == (2, len(TARGET), len(SOURCE))


@pytest.mark.parametrize("features", MIXES, ids=str)
@pytest.mark.parametrize("family", ["t5", "any text"])
def test_the_features_mix_freely_whatever_the_family(family, features):
    tiny = Tiny(family, "gated", features=features)
    trace = tiny.model().trace(SOURCE, TARGET)
    assert trace.keys() == tiny.codes.keys()
    for name, codes in tiny.codes.items():
        assert torch.equal(trace[name], codes), name


@pytest.mark.parametrize("family", FAMILIES)
def test_without_features_the_family_stands_for_them(family):
    tiny = Tiny(family, "relu")
    for feature in FEATURES:
        del tiny.manifest["architecture"][feature]
    assert torch.equal(tiny.model().trace(SOURCE, TARGET)["logits"], tiny.codes["logits"])
    tiny.manifest["architecture"]["family"] = "pegasus"
    with pytest.raises(golden.CheckpointError, match="'pegasus' needs norm"):
        tiny.model()


@pytest.mark.parametrize("feature", [*FEATURES, "feed_forward"])
def test_an_unlisted_or_missing_feature_is_refused(feature):
    tiny = Tiny("t5", "relu")
    for value in ("other", None, 0, []):
        tiny.manifest["architecture"][feature] = value
        with pytest.raises(golden.CheckpointError, match=f"{feature} must be"):
            tiny.model()
    del tiny.manifest["architecture"][feature]
    with pytest.raises(golden.CheckpointError, match=f"lacks '{feature}'"):
        tiny.model()


def test_row_scales(tiny):
    found = tiny.model().row_scales(SOURCE, TARGET)
    assert found.keys() == tiny.row_scales.keys()
    for name, scale in tiny.row_scales.items():
        assert torch.equal(torch.stack(found[name]), torch.stack(scale)), name


def test_steps_of_any_size_agree_and_leave_their_state_alone(tiny):
    model = tiny.model()
    first, state = model.decode_step(model.encode(SOURCE), TARGET[0])
    model.decode_step(state, [8, 8])
    rest, _ = model.decode_step(state, TARGET[1:])
    assert rest.dtype == torch.int32
    assert torch.cat([first, rest]).tolist() == tiny.codes["logits"].tolist()


def test_searches_follow_the_logits():
    model, seen = Tiny("bart", "table").model(), []
    output = model.greedy(SOURCE, on_logits=seen.append)
    logits = model.trace(SOURCE, [0, *output[:-1]])["logits"]
    assert len(output) == MAX_LENGTH - 1
    assert torch.stack(seen).tolist() == logits.tolist()
    assert output == [5, *(row.index(max(row[2:]), 2) for row in logits[1:].tolist())]
    assert model.beam_search(SOURCE, 1) == output
    seen.clear()
    model.beam_search(SOURCE, 2, on_logits=seen.append)
    assert len(seen) == 1 + 1 + 2 + 2 + 2  # the forced token leaves one hypothesis


def test_a_file_loads_whatever_its_inputs_and_order(tmp_path):
    tiny, path = Tiny("marian", "relu"), tmp_path / "petit modèle.safetensors"
    for operation in tiny.operations.values():
        operation.update(inputs=["tokens"], cross=True, has_bias=False)
    tiny.manifest["entry_points"] = []
    tiny.manifest["encode"].reverse()
    save_file(tiny.tensors, path, metadata={"hwsim": json.dumps(tiny.manifest)})
    assert torch.equal(golden.load(path).trace(SOURCE, TARGET)["logits"], tiny.codes["logits"])
    save_file(tiny.tensors, path)
    with pytest.raises(golden.CheckpointError, match="hwsim manifest"):
        golden.load(path)


@pytest.mark.parametrize(
    ("family", "name", "change", "message"),
    [
        ("t5", "encoder.final", {"centred": True}, "encoder.final has centred = True"),
        ("bart", "decoder.embed_norm", {"centred": False}, "wiring says True"),
        ("t5", "decoder.0.self.softmax", {"causal": False}, "causal = False"),
        ("t5", "decoder.0.cross.softmax", {"causal": True}, "causal = True"),
        ("t5", "encoder.0.self.softmax", {"position_bias": None}, "has no position_bias"),
        ("t5", "decoder.0.cross.softmax", {"position_bias": "x"}, "has a position_bias"),
        ("bart", "decoder.0.self.softmax", {"position_bias": "x"}, "has a position_bias"),
        ("marian", "encoder.final", {"op": "norm"}, "wiring says 'rescale'"),
        ("t5", "logits", {"name": "head"}, "needs the linear logits"),
        ("t5", "logits", {"name": "decoder.final"}, "two operations"),
        ("t5", "logits", {"weight": "absent"}, "logits: its weight"),
        ("t5", "logits", {"out": CODES}, "32 bits"),
        ("t5", "decoder.0.self.k_cache", {"out": CODES}, "format of decoder.0.self.k"),
    ],
)
def test_an_operation_that_disagrees_is_refused(family, name, change, message):
    tiny = Tiny(family, "relu")
    tiny.operations[name].update(change)
    with pytest.raises(golden.CheckpointError, match=message):
        tiny.model()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"op": "rescale", "name": "encoder.spare"}, "does not use encoder.spare"),
        ({"op": "token_range", "name": "encoder.0.self.q_range"}, "only a linear"),
        ({"op": "rotate", "name": "encoder.0.self.softmax_rotate"}, "softmax's row scale"),
    ],
)
def test_an_operation_without_a_place_is_refused(extra, message):
    tiny = Tiny("t5", "relu")
    tiny.manifest["encode"].append(extra)
    with pytest.raises(golden.CheckpointError, match=message):
        tiny.model()


def test_optional_keys_are_read_and_unneeded_ones_ignored():
    tiny = Tiny("t5", "relu")
    plain = read_checkpoint(tiny.manifest, tiny.tensors).generation
    assert (plain.length_penalty, plain.early_stopping) == (1, True)
    tiny.manifest["sha256"] = "0" * 64
    tiny.manifest["generation"] |= {"length_penalty": 0.6, "early_stopping": "never"}
    tiny.manifest["generation"]["ignored"] = {"no_repeat_ngram_size": 3}
    given = read_checkpoint(tiny.manifest, tiny.tensors).generation
    assert (given.length_penalty, given.early_stopping) == (0.6, "never")


@pytest.mark.parametrize(
    ("key", "value"),
    [("length_penalty", value) for value in ("1", None, True, float("nan"), 100.5, -101, 2**1024)]
    + [("early_stopping", value) for value in ("always", None, 1)],
    ids=lambda value: str(value)[:14],
)
def test_a_bad_search_setting_is_refused(key, value):
    tiny = Tiny("t5", "relu")
    tiny.manifest["generation"][key] = value
    with pytest.raises(golden.CheckpointError, match=key):
        tiny.model()


@pytest.mark.parametrize("depth", [500, 5000, 100_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_a_deeply_nested_manifest_is_refused(tmp_path, depth, opening, closing):
    path, nest = tmp_path / "deep.safetensors", opening * depth + "0" + closing * depth
    save_file({"x": torch.zeros(1)}, path, metadata={"hwsim": f'{{"format": {nest}}}'})
    with pytest.raises(golden.CheckpointError, match="nested too deeply"):
        golden.load(path)


def test_a_manifest_that_is_no_object_is_refused():
    with pytest.raises(golden.CheckpointError, match="not a JSON object"):
        golden.Model([], {})


def test_a_newer_format_is_refused():
    with pytest.raises(golden.CheckpointError, match="format 3"):
        golden.Model({"format": 3}, {})


@pytest.mark.parametrize(
    ("source", "message"),
    [([], "one or more"), ([2] * 7, "max_length"), ([11], "encoder.embed: there is no entry 11")],
)
def test_a_bad_source_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        Tiny("t5", "relu").model().encode(source)


TASKS = {
    "translation": {"task": "translation"},
    "language_model": {"task": "language_model"},
    "tanh": {"task": "classification", "pooler": "tanh"},
    "relu": {"task": "classification", "pooler": "relu"},
}


def modern(task, **changes):
    """Blocks, groups, rotary positions and segments, all at once."""
    newer = {"positions": "rotary", "segments": True} | TASKS[task] | changes
    return Tiny("t5", "gated", stages=True, blocks=True, **newer)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("positions", ["table", "relative_bias", "rotary"])
@pytest.mark.parametrize("place", ["before", "after"])
def test_every_task_is_wired_as_the_page_says(task, positions, place):
    tiny = modern(task, positions=positions, norm_place=place, embedding_norm=True)
    trace, exponents = tiny.model().trace(*tiny.tokens), tiny.model().exponents(*tiny.tokens)
    for found, expected in ((trace, tiny.codes), (exponents, tiny.exponents)):
        assert found.keys() == expected.keys()
        for name, codes in expected.items():
            assert torch.equal(found[name], codes), name
    assert len(trace["logits"].unique()) > 2


@pytest.mark.parametrize("cut", [1, 2, 3])
def test_a_state_carries_its_position_and_segment(cut):
    tiny = modern("language_model")
    model = tiny.model()
    head, state = model.decode_step(model.start(), SOURCE[:cut])
    tail, _ = model.decode_step(state, SOURCE[cut:])
    assert torch.cat([head, tail]).tolist() == tiny.codes["logits"].tolist()


def test_a_second_separator_starts_no_third_segment():
    rows = modern("tanh").model().trace([9, 4, 9, 4])["encoder.segment"].tolist()
    assert rows[0] != rows[1] == rows[2] == rows[3]


@pytest.mark.parametrize(("length", "most", "steps"), [(1, 9, 6), (4, 2, 2), (6, 9, 1), (3, 0, 0)])
def test_a_prompt_is_continued_up_to_either_limit(length, most, steps):
    model, prompt, seen = modern("language_model").model(), (SOURCE * 2)[:length], []
    output = model.continue_prompt(prompt, most, on_logits=seen.append)
    rows = model.trace(prompt + output[:-1])["logits"][length - 1 :][:steps].tolist()
    assert len(output) == steps
    assert [row.tolist() for row in seen] == rows
    assert output == [row.index(max(row)) for row in rows]


def test_a_continuation_obeys_ends_and_bans():
    tiny = modern("language_model")
    token = tiny.model().continue_prompt(SOURCE, 9)[0]
    plain = tiny.manifest["generation"]
    for change in ({"end": token}, {"more_ends": [99, token]}):
        tiny.manifest["generation"] = plain | change
        assert tiny.model().continue_prompt(SOURCE, 9) == [token]
    tiny.manifest["generation"] = plain | {"end": SOURCE[-1], "banned": [token, SOURCE[-1]]}
    output = tiny.model().continue_prompt(SOURCE, 9)
    assert len(output) == 3
    assert token not in output


def test_a_classifier_has_one_row_of_logits():
    tiny = modern("tanh")
    logits = tiny.model().classify(SOURCE)
    assert (logits.dtype, logits.shape) == (torch.int32, (1, VOCABULARY))
    assert logits.tolist() == tiny.codes["logits"].tolist()


def test_digests():
    one = hashlib.sha256(bytes.fromhex("01000000 feffffff 00000080")).digest()
    assert golden.digest([torch.tensor([1, -2]), [-(2**31)]]) == one
    both = hashlib.sha256(one + hashlib.sha256().digest()).hexdigest()
    assert golden.logits_sha256([one, golden.digest([])]) == both


@pytest.mark.parametrize(
    ("task", "method", "arguments", "message"),
    [
        ("translation", "start", [], "start is for the task language_model"),
        ("translation", "continue_prompt", [SOURCE, 1], "this model's is translation"),
        ("translation", "trace", [SOURCE], "needs decoder_tokens"),
        ("language_model", "encode", [SOURCE], "encode is for"),
        ("language_model", "greedy", [SOURCE], "greedy is for"),
        ("language_model", "classify", [SOURCE], "classify is for"),
        ("language_model", "trace", [SOURCE, TARGET], "decoder_tokens is for"),
        ("language_model", "continue_prompt", [[], 1], "one or more"),
        ("language_model", "continue_prompt", [[2] * 7, 0], "max_length"),
        ("language_model", "continue_prompt", [SOURCE, -1], "negative"),
        ("tanh", "beam_search", [SOURCE, 2], "beam_search is for"),
        ("tanh", "decode_step", [None, 1], "decode_step is for"),
        ("tanh", "classify", [[2] * 7], "max_length"),
    ],
)
def test_a_wrong_call_is_explained(task, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(modern(task).model(), method)(*arguments)


@pytest.mark.parametrize(
    ("task", "part", "change", "message"),
    [
        ("tanh", "architecture", {"task": "summary"}, "task must be"),
        ("tanh", "architecture", {"pooler": None}, "pooler must be"),
        ("tanh", "architecture", {"pooler": "relu"}, "does not use pooler.act"),
        ("tanh", "architecture", {"decoder_layers": 1}, "decoder_layers must be 0"),
        ("tanh", "architecture", {"segments": 1}, "segments must be"),
        ("tanh", "architecture", {"segments": False}, "does not use encoder.segment"),
        ("tanh", "pooler.act", {"height": None}, "no height"),
        ("tanh", "pooler.first", {"out": CODES}, "must have the format"),
        ("tanh", "encoder.segment", {"separator": None}, "separator must be"),
        ("relu", "architecture", {"pooler": "tanh"}, "needs the activation pooler.act"),
        ("translation", "generation", {"start": None}, "start must be an integer"),
        ("language_model", "architecture", {"pooler": "tanh"}, "pooler must be"),
        ("language_model", "architecture", {"encoder_layers": 1}, "encoder_layers must be 0"),
        ("language_model", "architecture", {"decoder_layers": -1}, "whole number"),
        ("language_model", "generation", {"forced_first": 0}, "forced_first must be null"),
        ("language_model", "generation", {"more_ends": ["1"]}, "more_ends must be"),
        ("language_model", "decoder.0.self.k_rotary", {"name": "k"}, "needs the rotary"),
        ("language_model", "decoder.0.self.scores", {"group": None}, "group must be"),
        ("language_model", "decoder.final_range", {"op": "rotate"}, "wiring says"),
        ("language_model", "decoder.embed", {"block": 4}, "embed: block_scales has shape"),
        ("language_model", "logits", {"block_scaling": "multiplier"}, "logits: .* 1 to 16"),
        ("language_model", "logits", {"block_scales": "absent"}, "its block_scales"),
    ],
)
def test_an_invalid_manifest_of_format_2_is_refused(task, part, change, message):
    tiny = modern(task)
    (tiny.manifest | tiny.operations)[part].update(change)
    with pytest.raises(golden.CheckpointError, match=message):
        tiny.model()


def test_the_golden_model_imports_nothing_that_it_checks():
    imported = set()
    for path in Path(golden.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    assert imported - sys.stdlib_module_names == {"hwsim_golden", "safetensors", "torch"}
