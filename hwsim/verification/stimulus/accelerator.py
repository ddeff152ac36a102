"""The scripts that check a whole accelerator, and their vector file."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from hwsim.circuit.top_level import Circuit
from hwsim.compiler import compile_graph
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Checkpoint
from hwsim.verification.stimulus import real_tensors, self_test
from hwsim.verification.stimulus.script import Script, task_script
from hwsim_rtl.accelerator.registers import BASE_ALIGNMENT

STALL = 0.3


def self_test_scripts(circuit: Circuit, seed: int) -> list[Script]:
    """Faults, a greedy translation and a prompt on a T5, and then batches.

    Those are of beams on a BART, of prompts on a language model, and of pairs on a classifier.
    """
    rng, config = np.random.default_rng(seed), circuit.config
    families = "t5", "bart", "llama" if config.rotary else "gpt2"
    classifier = "bert" if config.activation.height_bits else "distilbert"
    try:
        return [_self_test(circuit, family, rng) for family in (*families, classifier)]
    except InputError as error:
        raise InputError(f"this design cannot run even a miniature model: {error}") from error


def _self_test(circuit: Circuit, family: str, rng: np.random.Generator) -> Script:
    checkpoint = self_test.miniature(family, circuit.design.numerics, circuit.config, rng)
    source = rng.integers(self_test.VOCABULARY, size=self_test.SOURCE_TOKENS).tolist()
    is_first = family == "t5"
    sources = [source] if is_first else [source, source[1:]]
    if checkpoint.architecture.task == "language_model":
        sources = [source[1:], source[:1]]
    elif checkpoint.architecture.segments:
        source[1] = self_test.SEPARATOR
    executable = compile_graph(
        checkpoint.graph,
        circuit.design,
        banned=checkpoint.generation.banned,
        batch=len(sources),
        beam=2 if family == "bart" else 1,
        prefill=is_first,
        source_tokens=len(source),
        config=circuit.config,
    )
    return task_script(checkpoint, executable, circuit.configuration, sources, faults=is_first)


def sentence_script(circuit: Circuit, checkpoint: Checkpoint) -> Script:
    """The checkpoint's task on one real sentence, by greedy search."""
    executable = compile_graph(
        checkpoint.graph, circuit.design, banned=checkpoint.generation.banned, config=circuit.config
    )
    source = real_tensors.source_tokens(checkpoint)
    return task_script(checkpoint, executable, circuit.configuration, [source])


def vector_runs(scripts: Sequence[Script], seed: int) -> list[dict[str, Any]]:
    """Each image has a base of its own, and none has the base 0."""
    sizes = (script.memory_bytes + -script.memory_bytes % BASE_ALIGNMENT for script in scripts)
    bases = accumulate(sizes, initial=BASE_ALIGNMENT)
    return [
        {
            "name": script.name,
            "seed": seed + n,
            "stall": STALL,
            "base": next(bases),
            "memory_bytes": script.memory_bytes,
            "image": script.executable.image().hex(),
            "actions": script.actions,
        }
        for n, script in enumerate(scripts)
    ]
