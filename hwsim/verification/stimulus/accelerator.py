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
from hwsim.verification.stimulus.script import Script, translation_script
from hwsim_rtl.accelerator.registers import BASE_ALIGNMENT

STALL = 0.3


def self_test_scripts(circuit: Circuit, seed: int) -> list[Script]:
    """Faults, a greedy translation and a prompt on a T5, and a batch of beams on a BART."""
    rng = np.random.default_rng(seed)
    try:
        return [_self_test(circuit, "t5", 1, rng), _self_test(circuit, "bart", 2, rng)]
    except InputError as error:
        raise InputError(f"this design cannot run even a miniature model: {error}") from error


def _self_test(circuit: Circuit, family: str, beam: int, rng: np.random.Generator) -> Script:
    checkpoint = self_test.miniature(family, circuit.design.numerics, circuit.config, rng)
    source = rng.integers(self_test.VOCABULARY, size=self_test.SOURCE_TOKENS).tolist()
    greedy = beam == 1
    sources = [source] if greedy else [source, source[1:]]
    executable = compile_graph(
        checkpoint.graph,
        circuit.design,
        banned=checkpoint.generation.banned,
        batch=len(sources),
        beam=beam,
        prefill=greedy,
        source_tokens=len(source),
        config=circuit.config,
    )
    return translation_script(checkpoint, executable, circuit.configuration, sources, greedy)


def sentence_script(circuit: Circuit, checkpoint: Checkpoint) -> Script:
    """The greedy translation of one real sentence."""
    executable = compile_graph(
        checkpoint.graph, circuit.design, banned=checkpoint.generation.banned
    )
    source = real_tensors.source_tokens(checkpoint)
    return translation_script(checkpoint, executable, circuit.configuration, [source])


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
