"""The programs of language models and classifiers. tests/equivalence holds them to the RTL."""

from dataclasses import replace

import numpy as np
import pytest
import transformers

from benchmarks.accelerator import GPT2, LARGE, MODEL, PHASES, SMOLLM2
from hwsim import Design, InputError, Machine, Numerics
from hwsim.circuit.sizing import accelerator_config
from hwsim.compiler import compile_graph
from hwsim.compiler.segments import Entry
from hwsim.cost.counting import programs
from hwsim.cost.counting.timeline import counts_of, timeline
from hwsim.models.outline import model_without_weights
from hwsim.quantization.recipes import for_model
from hwsim.quantization.shape_only import shape_only_graph
from hwsim.verification.hazards import find_hazards
from tests.throttles import throttled
from tests.tiny_models import CLASSIFIERS, LANGUAGE_MODELS, tiny_checkpoint

SMOLLM2_SHAPE = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SMOLLM2_SHAPE |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
SMOLLM2_SHAPE |= {"max_position_embeddings": 8192, "tie_word_embeddings": True}
# Llama-3-8B has 32 such layers.
LARGE_SHAPE = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 1}
LARGE_SHAPE |= {"num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 8192}


def from_config(config, folder, numerics=Numerics(), machine=Machine()):  # noqa: B008
    config.save_pretrained(folder)
    filled = for_model(numerics, model_without_weights(folder))
    return shape_only_graph(folder, numerics), Design(filled, machine)


def compiled(family, machine, numerics=Numerics(), **room):  # noqa: B008
    checkpoint = tiny_checkpoint(family, numerics)
    return compile_graph(checkpoint.graph, Design(checkpoint.numerics, machine), **room)


def runs_of(executable):
    if "classify" in executable.programs:
        lengths = [1, 19, 9]
        batch = [Entry(5, n, slot, size) for slot, size in enumerate(lengths) for n in range(size)]
        return [
            ("encode", (29, 2), batch),
            ("encode_batch", (29,), batch),
            ("classify", (3, 0), []),
        ]
    prompt = [Entry(5, 1)] * 45
    return [
        ("prefill", (45, 0), prompt),
        ("prefill", (7, 50), prompt[:7]),
        ("score", (2, 3), []),
        ("decode", (3,), [Entry(5, slot, 0, position) for slot, position in enumerate([60, 1, 8])]),
    ]


@pytest.mark.parametrize("seed", range(14))
def test_no_program_has_a_hazard_and_both_cycle_models_agree(seed):
    rng, families = np.random.default_rng(seed), (*LANGUAGE_MODELS, *CLASSIFIERS)
    lanes = int(rng.choice([1, 2, 4, 8]))
    rows, columns = (lanes * int(side) for side in rng.integers(1, 4, size=2))
    sizes = {"sram_kib": int(rng.choice([10, 16, 256])), "bus_bits": int(rng.choice([32, 512]))}
    machine = Machine(rows=rows, columns=columns, lanes=lanes, **sizes)
    numerics = Numerics(probability_passes=2) if seed == 1 else Numerics()
    executable = compiled(families[seed % len(families)], machine, numerics, batch=3)
    for run in runs_of(executable):
        assert list(find_hazards(executable.config, executable.follow(*run))) == []
        for each in (executable, throttled(executable, seed)):
            at_once, one_by_one = programs.count_run(each, *run), counts_of(timeline(each, *run))
            assert programs.counters(at_once) == programs.counters(one_by_one)


@pytest.mark.parametrize("phase", PHASES[:5], ids=lambda each: f"{each.model} {each.phase}")
def test_a_phase_keeps_close_to_its_roofline(phase, tmp_path):
    configs = {
        MODEL: transformers.T5Config(),
        GPT2: transformers.GPT2Config(),
        SMOLLM2: transformers.LlamaConfig(**SMOLLM2_SHAPE),
    }
    configs[phase.model].save_pretrained(tmp_path)
    cycles, roofline = phase._replace(model=tmp_path).cycles_and_roofline()
    assert roofline < cycles <= phase.at_most * roofline


@pytest.mark.parametrize("kv_bits", [4, 8])
def test_decoding_reads_each_key_and_value_once_for_its_group(kv_bits):
    """The tiny Llama has two layers, each with two groups of two heads of 8 channels."""
    machine = Machine(rows=8, columns=8, bus_bits=32, sram_kib=10)
    executable = compiled("llama", machine, Numerics(kv_bits=kv_bits))

    def read(position):
        counts = programs.count_run(executable, "decode", (1,), [Entry(0, 0, 0, position)])
        return counts["read_bytes"] + counts["weight_sram_reads"]

    assert read(40) - read(32) == 8 * 2 * 2 * 2 * 8 * kv_bits // 8


def test_a_prompt_has_logits_for_one_token_and_skips_most_masked_keys():
    executable = compiled("gpt2", Machine(rows=4, columns=4))
    run = programs.count_runs(executable, "prefill", np.array([[96, 0]]))
    assert run["logits", "array"]["array_results"] == 97
    # Two heads make their scores in blocks of 8 tokens, and then 24 channels of context.
    scores = 2 * sum(8 * keys for keys in range(8, 97, 8))
    assert run["decoder.0.self.context", "array"]["array_results"] == scores + 96 * 24


@pytest.mark.parametrize("machine", [Machine(), LARGE], ids=["default", "large"])
def test_the_widest_rows_and_the_longest_prompt_fit(machine, tmp_path):
    graph, design = from_config(transformers.LlamaConfig(**LARGE_SHAPE), tmp_path, machine=machine)
    executable = compile_graph(graph, design)
    counts = programs.total([programs.count_runs(executable, "prefill", np.array([[4096, 0]]))])
    assert counts["array_results"] > 4096 * 2 * 14336
    assert len(executable.programs["prefill"].instructions) < 1000 and executable.code
    with pytest.raises(InputError, match="add --set max_dot_length=14336"):
        accelerator_config(replace(design, machine=Machine(max_dot_length=4096)), graph)


def test_an_image_beyond_the_addresses_is_counted_and_cannot_be_made():
    machine = Machine(rows=4, columns=4)
    small, large = (compiled("gpt2", machine, batch=n, source_tokens=16384) for n in (1, 4096))
    assert small.addressable and not large.addressable
    steps = (
        programs.count_run(each, "decode", (1,), [Entry(0, 0, 0, 9)]) for each in (small, large)
    )
    assert len({counts["array_weights"] for counts in steps}) == 1
    with pytest.raises(InputError, match="the accelerator addresses 4"):
        large.image()


def test_only_translation_has_a_beam():
    with pytest.raises(InputError, match="only translation has a beam search"):
        compiled("gpt2", Machine(), beam=2)
