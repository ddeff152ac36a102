"""Language models, classifiers and block formats on the accelerator's emitted Verilog."""

from dataclasses import replace

import pytest

from hwsim import Design, Machine, Numerics
from hwsim.backends import open_backend
from hwsim.backends.rtl.backend import RtlBackend
from hwsim.backends.rtl.harness import build_harness, simulated_device
from hwsim.circuit import sizing
from hwsim.circuit.top_level import make_circuit
from hwsim.compiler import compile_graph
from hwsim.compiler.segments import SECOND_TEXT, Entry
from hwsim.cost.counting import programs
from hwsim.cost.counting.cycles import count_workload
from hwsim.cost.counting.workload import schedule
from hwsim.tasks.task import Decoded
from hwsim.verification.stimulus.accelerator import self_test_scripts, sentence_script
from hwsim.verification.stimulus.script import task_script
from hwsim_rtl.benches.files import Scoreboard
from tests.equivalence.c_drivers import system_for
from tests.tiny_models import (
    CLASSIFIERS,
    LANGUAGE_MODELS,
    VOCABULARY,
    tiny_checkpoint,
    tiny_example,
)

# A prompt goes two blocks at a time, and its attention has more than one layout.
MACHINE = Machine(rows=4, columns=4, lanes=2, bus_bits=64, dram_latency_cycles=3, sram_kib=13)
PROMPTS = [[*range(20, 97)], [3], [61, 61, 14, 2, 9]]


@pytest.fixture(autouse=True)
def one_build_for_all_families(monkeypatch):
    """Every model gets the rotary unit, tanh and two passes, which otherwise only some bring."""
    fitting = sizing.accelerator_config

    def with_all(design, graph=None):
        design = replace(design, numerics=replace(design.numerics, probability_passes=2))
        config = sizing.with_rotary(fitting(design, graph))
        return replace(config, activation=replace(config.activation, height_bits=28))

    monkeypatch.setattr(sizing, "accelerator_config", with_all)


def predicted(checkpoint, decoded, batch):
    graph, task = checkpoint.graph, checkpoint.architecture.task
    design, banned = Design(checkpoint.numerics, MACHINE), checkpoint.generation.banned
    executable = compile_graph(graph, design, banned=banned, batch=batch)
    phases = count_workload(executable, schedule(decoded, batch, task), keep_logits=True)
    return programs.counters(programs.total([run for runs in phases.values() for run in runs]))


def test_the_machine_has_pairs_of_blocks_and_several_layouts():
    checkpoint = tiny_checkpoint("llama")
    executable = compile_graph(checkpoint.graph, Design(checkpoint.numerics, MACHINE))
    assert executable.block_rows["prefill"] == 2 * executable.config.block_rows
    loops = (each for each in executable.programs["prefill"].instructions if each.name == "loop")
    assert any(loop.fields["index"] for loop in loops)


@pytest.mark.parametrize(("family", "batch"), list(zip(LANGUAGE_MODELS, (2, 3, 1, 2), strict=True)))
def test_a_language_model_gives_the_golden_bits_in_the_predicted_cycles(family, batch):
    checkpoint, options = tiny_checkpoint(family), {"max_new_tokens": 4, "hash_logits": True}
    prompts = [prompt[: checkpoint.generation.max_length - 1] for prompt in PROMPTS]
    backend = RtlBackend(checkpoint, 1, MACHINE, batch)
    outputs = backend.continue_prompts(prompts, **options)
    assert outputs == open_backend(checkpoint, "golden").continue_prompts(prompts, **options)
    lengths = zip(map(len, prompts), (len(output.tokens) for output in outputs), strict=True)
    decoded = [Decoded.from_lengths(*each) for each in lengths]
    assert backend.counters == predicted(checkpoint, decoded, batch)


def test_every_token_of_a_whole_context_is_scored():
    checkpoint, tokens = tiny_checkpoint("llama"), range(96)
    actual = RtlBackend(checkpoint, 1, MACHINE).forced_logits((), tokens)
    assert (actual == open_backend(checkpoint, "golden").forced_logits((), tokens)).all()


@pytest.mark.parametrize(("family", "batch"), list(zip(CLASSIFIERS, (2, 1, 3), strict=True)))
def test_a_classifier_gives_the_golden_bits_in_the_predicted_cycles(family, batch):
    checkpoint, [pair] = tiny_checkpoint(family), tiny_example(family)
    sequences, backend = [pair[:5], pair, pair[-14:]], RtlBackend(checkpoint, 1, MACHINE, batch)
    expected = open_backend(checkpoint, "golden").classify(sequences)
    assert (backend.classify(sequences) == expected).all()
    decoded = [Decoded.from_lengths(len(each), 1) for each in sequences]
    assert backend.counters == predicted(checkpoint, decoded, batch)


def test_the_driver_continues_a_prompt():
    checkpoint = tiny_checkpoint("llama")
    golden, context = open_backend(checkpoint, "golden"), checkpoint.generation.max_length
    # The second reaches the end of the context after two tokens.
    prompts = [PROMPTS[2], list(range(1, context))]
    expected = [output.tokens for output in golden.continue_prompts(prompts, max_new_tokens=3)]
    with system_for(checkpoint, MACHINE, cached=True) as system:
        assert (system.open(), system.call("self_test")) == ("OK", "OK")
        assert [system.search("continue_prompt", each, 3) for each in prompts] == expected
        assert system.search("continue_prompt", [5] * (context + 1), 3) == "BAD_LENGTH"
        assert system.search("continue_prompt", [VOCABULARY], 3) == "BAD_TOKEN"
        assert system.search("translate", [5], 3) == "WRONG_TASK"
        assert system.try_program("decode", (1,), [Entry(5, 0, 0, context)]) == "BAD_LENGTH"

        assert system.try_program("prefill", (3, 0), list(map(Entry, (7, 8, 9)))) == "OK"
        assert system.try_program("score", (2, 2)) == "BAD_LENGTH"
        assert system.try_program("score", (2, 1), keep_logits=True) == "OK"
        scored = golden.forced_logits((), (7, 8, 9))[1:].tolist()
        assert [system.logits(row) for row in range(3)] == [*scored, None]


def test_the_driver_classifies_a_pair():
    checkpoint, [pair] = tiny_checkpoint("bert"), tiny_example("bert")
    [expected] = open_backend(checkpoint, "golden").classify([pair])
    with system_for(checkpoint, MACHINE, cached=True) as system:
        assert (system.open(), system.call("self_test")) == ("OK", "OK")
        assert (system.classify(pair), system.logits(0)) == (expected.argmax(), expected.tolist())
        assert system.classify([]) == system.classify([5] * 97) == "BAD_LENGTH"
        assert system.classify([VOCABULARY]) == system.classify([SECOND_TEXT]) == "BAD_TOKEN"
        assert system.try_program("classify", (1, 1)) == "BAD_SLOT"


def play(circuit, scripts):
    board, harness = Scoreboard(circuit.configuration), build_harness(circuit.text, circuit.module)
    for script in scripts:
        spare = script.memory_bytes - script.executable.memory.memory_bytes
        with simulated_device(harness, script.executable, spare_bytes=spare) as device:
            device.play(script.actions, board)
    assert (board.first_mismatch, board.compared > 60 * len(scripts)) == (None, True)


def circuit_for(numerics=Numerics()):  # noqa: B008
    return make_circuit(Design(machine=MACHINE), "accelerator", tiny_checkpoint("llama", numerics))


def test_the_scripts_of_verify_serve_each_task():
    circuit = circuit_for()
    scripts = self_test_scripts(circuit, seed=0)
    assert [script.name for script in scripts[2:]] == ["miniature llama", "miniature bert"]
    sentences = [sentence_script(circuit, tiny_checkpoint(each)) for each in ("llama", "bert")]
    play(circuit, scripts + sentences)


FORMATS = {
    "blocks": Numerics(weight_bits=4, activation_bits=8, weight_block=8, probability_passes=2),
    "mx": Design().with_settings({"bits": "mxint6"}).numerics,
}


@pytest.mark.parametrize("name", FORMATS)
def test_the_miniatures_have_the_designs_block_format(name):
    circuit = circuit_for(FORMATS[name])
    scripts = self_test_scripts(circuit, seed=0)
    assert all("block_scaled=1" in script.executable.listing() for script in scripts)
    play(circuit, scripts)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("family", ["t5", "marian", "gpt2", "llama", "bert"])
def test_block_formats_give_the_golden_bits_and_the_predicted_counters(family, name):
    circuit = circuit_for(FORMATS[name])
    checkpoint, source = tiny_checkpoint(family, FORMATS[name]), tiny_example(family)[0][:18]
    # A model with random weights never ends a translation by itself.
    checkpoint = replace(checkpoint, generation=replace(checkpoint.generation, max_length=18))
    sources = [source[:2], source]
    room = {"banned": checkpoint.generation.banned, "batch": 2, "config": circuit.config}
    executable = compile_graph(checkpoint.graph, circuit.design, source_tokens=18, **room)
    play(circuit, [task_script(checkpoint, executable, circuit.configuration, sources)])
