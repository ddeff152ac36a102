"""The driver's self-test, as the golden model answers it."""

import zlib

import numpy as np

from hwsim.backends.decoding import Search
from hwsim.compiler.descriptor import TEST_INPUT_TOKENS, TEST_OUTPUT_TOKENS, KnownAnswer
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint


def known_answer(checkpoint: Checkpoint) -> KnownAnswer:
    """The start of what the model makes of a short sentence."""
    # They need PyTorch, which the other top levels should not wait for.
    from hwsim.backends.golden import GoldenBackend
    from hwsim.verification.stimulus.real_tensors import source_tokens

    graph, generation, task = checkpoint.graph, checkpoint.generation, checkpoint.architecture.task
    length = min(TEST_INPUT_TOKENS, generation.max_length, graph.max_tokens)
    if checkpoint.tokenizer.files:
        tokens = source_tokens(checkpoint)[:length]
    else:
        vocabulary = graph.vocabulary(g.DECODE_STEP if task == "language_model" else g.ENCODE)
        tokens = np.linspace(0, vocabulary - 1, length, dtype=int).tolist()
    golden = GoldenBackend(checkpoint)
    if task == "classification":
        logits = golden.class_logits(tokens)
        return KnownAnswer(tokens, [int(logits.argmax())], _crc(logits))

    state = golden.encode(tokens if task == "translation" else ())
    search = Search(generation, tokens, 1, hash_logits=False, max_new_tokens=TEST_OUTPUT_TOKENS)
    read, rows = generation.opening(tokens), []
    while search.live:
        state, logits = golden.decode_step(state, read)
        rows.append(logits[-1])
        search.advance_on_logits(logits[-1:], graph.logit_fraction_bits)
        read = [hypothesis.tokens[-1] for hypothesis in search.live]
    return KnownAnswer(tokens, search.best(), _crc(np.stack(rows)))


def _crc(logits: g.Array) -> int:
    return zlib.crc32(logits.astype("<i4").tobytes())
