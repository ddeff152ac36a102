"""Batches, threads and caches change no bit; long work can be watched and stopped."""

import random
import threading
from dataclasses import replace

import numpy as np
import pytest

from hwsim.backends import open_backend
from hwsim.backends.fast import batching, forcing
from hwsim.backends.fast.backend import FastBackend
from hwsim.backends.fast.binding import FASTEST
from hwsim.backends.fast.program import Program
from hwsim.design.limits import MAX_TOKENS
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.ir.graph import LOGITS
from tests.hwsim.backends.fast.random_graphs import Builder, attention
from tests.tiny_models import VOCABULARY, tiny_checkpoint


def random_sources(count, longest=20):
    pick = random.Random(count)
    return [pick.choices(range(VOCABULARY), k=pick.randint(1, longest)) for _ in range(count)]


def ending_early(family):
    """A checkpoint whose `end` is a token that it often gives, so that lengths vary."""
    checkpoint = tiny_checkpoint(family)
    outputs = FastBackend(checkpoint).decode(random_sources(30))
    seen = np.bincount([token for output in outputs for token in set(output.tokens[2:])])
    end = int(np.abs(seen - 15).argmin())
    return replace(checkpoint, generation=replace(checkpoint.generation, end=end))


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_sentence_alone_equals_itself_in_any_batch(family, beam, monkeypatch):
    checkpoint, sources = ending_early(family), random_sources(110 // beam)

    def decode(work, threads):
        return FastBackend(checkpoint, threads).decode(work, beam=beam, hash_logits=True)

    one = FastBackend(checkpoint, 1)
    alone = [one.decode([source], beam=beam, hash_logits=True)[0] for source in sources]
    assert {output.capped for output in alone} == {True, False}
    assert decode(sources, 1) == alone
    assert decode(sources[::-1], 3) == alone[::-1]
    # So little room that sentences wait for cells, and reuse those of others.
    monkeypatch.setattr(batching, "BATCH_ROWS", 9)
    monkeypatch.setattr(batching, "ENCODER_ROWS", 7)
    monkeypatch.setattr(batching, "SOURCE_CELLS_PER_ROW", 5)
    assert decode(sources, 2) == alone


def test_cached_decoding_equals_recomputation():
    checkpoint, [source] = tiny_checkpoint("t5"), random_sources(1)
    backend = FastBackend(checkpoint)
    [output] = backend.decode([source])
    tokens = [checkpoint.generation.start, *output.tokens[:-1]]
    logits = backend.forced_logits(source, tokens)
    assert logits.dtype == np.int32
    assert logits.argmax(axis=1).tolist() == output.tokens
    # Later tokens are masked, so they change nothing before them.
    changed = backend.forced_logits(source, [*tokens[:5], 50, 60])
    np.testing.assert_array_equal(changed[:5], logits[:5])


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_a_forced_sequence_alone_equals_itself_in_any_batch(family):
    checkpoint, targets = tiny_checkpoint(family), random_sources(23, 40)
    sources = random_sources(24, 60)[1:] if family == "t5" else [()] * len(targets)
    examples, one = list(zip(sources, targets, strict=True)), FastBackend(checkpoint, 1)
    alone = [one.forced_logits(*example).tolist() for example in examples]
    for backend in (one, FastBackend(checkpoint, 3)):
        assert [logits.tolist() for logits in backend.forced_logits_batch(examples)] == alone
    reference = open_backend(checkpoint, "reference").forced_logits_batch(examples[:2])
    assert [logits.tolist() for logits in reference] == alone[:2]
    assert one.forced_logits_batch([]) == []
    with pytest.raises(InputError, match="outside the vocabulary"):
        one.forced_logits_batch([examples[0], (sources[0], [VOCABULARY])])


def test_the_longest_source():
    checkpoint = tiny_checkpoint("t5")
    source = random.Random(0).choices(range(VOCABULARY), k=MAX_TOKENS)
    backend, tokens = FastBackend(checkpoint), [checkpoint.generation.start, 7]
    expected = open_backend(checkpoint, "reference").forced_logits(source, tokens)
    np.testing.assert_array_equal(backend.forced_logits(source, tokens), expected)
    assert backend.decode([source, [3]])[0].tokens[0] == expected[0].argmax()


@pytest.mark.parametrize(("family", "beam"), [("t5", 4), ("marian", 5), ("bart", 64)])
def test_beams_that_finish_at_different_steps(family, beam):
    checkpoint = ending_early(family)
    short = replace(checkpoint.generation, max_length=4 if beam == 64 else 12)
    checkpoint, sources = (
        replace(checkpoint, generation=short),
        random_sources(max(30 // beam, 1), 4),
    )
    expected = open_backend(checkpoint, "reference").decode(sources, beam=beam, hash_logits=True)
    assert any(parents != tuple(range(beam)) for o in expected for parents in o.parents[2:])
    assert FastBackend(checkpoint).decode(sources, beam=beam, hash_logits=True) == expected


def test_a_prompt_alone_equals_itself_in_any_batch(monkeypatch):
    checkpoint, prompts = tiny_checkpoint("llama"), random_sources(20, 96)
    prompts += [[5] * 96, [6] * 95]
    checkpoint = replace(checkpoint, generation=replace(checkpoint.generation, more_ends=range(9)))

    def continued(work, threads):
        backend = FastBackend(checkpoint, threads)
        return backend.continue_prompts(work, max_new_tokens=6, hash_logits=True)

    alone = [continued([prompt], 1)[0] for prompt in prompts]
    assert {output.capped for output in alone} == {True, False}
    assert [len(output.tokens) for output in alone[-2:]] == [1, 2]
    assert continued(prompts, 1) == alone
    # So little room that a prefill takes several calls, and prompts wait for cells.
    monkeypatch.setattr(batching, "BATCH_ROWS", 3)
    monkeypatch.setattr(batching, "ENCODER_ROWS", 19)
    monkeypatch.setattr(batching, "TARGET_CELLS_PER_ROW", 5)
    assert continued(prompts, 3) == alone
    assert continued([], 2) == []


def test_a_text_alone_gets_the_same_label_logits_as_in_any_batch():
    checkpoint, sequences, counted = tiny_checkpoint("bert"), random_sources(60, 96), []
    one = FastBackend(checkpoint, 1)
    alone = np.concatenate([one.classify([tokens]) for tokens in sequences])
    together = FastBackend(checkpoint, 3).classify(sequences, advance=counted.append)
    np.testing.assert_array_equal(together, alone)
    assert sum(counted) == len(sequences)
    assert one.classify([]).shape == (0, alone.shape[1])


def long_sequence(rows):
    """A forcer of three attentions, each with the one before as its keys, and their result."""
    build = Builder(0, rows=rows, rounding="half_up")
    q = x = build.input(Format(8), 16)
    for _ in range(3):
        cache = build.add(g.Append, [x], x.out)
        attention(build, q, cache, cache, 2, 8, True)
        x = build.fit_shift(replace(build.ops["decode"][-1], out=Format(62)), Format(8), 1)
    expected = build.check()
    return forcing.Forcer(Program(build.graph()), FASTEST), expected


def test_threads_that_share_a_sequence_change_no_bit():
    forcer, expected = long_sequence(400)
    assert len(np.unique(expected[-96:], axis=0)) > 1
    for threads in (1, 3, 4, 64):
        np.testing.assert_array_equal(forcer.logits([0], range(400), threads), expected)


def test_logits_are_overwritten_only_when_no_view_of_them_is_left():
    forcer, expected = long_sequence(9)
    kept = forcer.logits([0], range(9))[3:].T
    address = forcer.logits([0], [1] * 9).ctypes.data
    assert forcer.logits([0], [2] * 5).ctypes.data == address
    np.testing.assert_array_equal(kept, expected[3:].T)


def test_a_thread_does_not_wait_for_one_that_has_failed(monkeypatch):
    forcer, _ = long_sequence(200)
    decode_in_stages = forcing.Workspace.decode_in_stages

    def fail_first(workspace, rows, logits):
        if rows[0].position == 0:
            raise MemoryError
        return decode_in_stages(workspace, rows, logits)

    monkeypatch.setattr(forcing.Workspace, "decode_in_stages", fail_first)
    with pytest.raises(MemoryError):
        forcer.logits([0], range(200), threads=2)


def test_the_kernels_leave_the_rounding_of_floats_as_it_was():
    forcer, _ = long_sequence(1)
    # The source is encoded on this thread.
    ten = 10 * len(forcer.logits([0], [0]))
    assert 1 / float(ten) == 0.1


def test_progress_counts_each_sentence_once_on_the_calling_thread():
    calls = []
    backend = FastBackend(tiny_checkpoint("t5"), 2)
    backend.decode(random_sources(9), advance=lambda n: calls.append((n, threading.get_ident())))
    assert sum(n for n, _ in calls) == 9
    assert {caller for _, caller in calls} == {threading.get_ident()}
    assert backend.decode([]) == []


def test_an_interrupt_stops_the_threads_with_work_left(monkeypatch):
    begun, take = [], batching.Backlog.take
    monkeypatch.setattr(batching.Backlog, "take", lambda *a: begun.append(1) or take(*a))

    def interrupt(_):
        raise KeyboardInterrupt

    sources, before = random_sources(50) * 2000, threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        FastBackend(tiny_checkpoint("t5"), 2).decode(sources, advance=interrupt)
    assert len(begun) < len(sources) / 2
    assert threading.active_count() == before


def test_a_failure_in_a_thread_reaches_the_caller(monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(batching, "Workspace", fail)
    with pytest.raises(MemoryError):
        FastBackend(tiny_checkpoint("t5"), 2).decode(random_sources(4))


@pytest.mark.parametrize(
    "change",
    [{"start": VOCABULARY}, {"banned": (-1,)}, {"banned": tuple(range(VOCABULARY))}],
)
def test_special_tokens_beyond_the_vocabulary_are_refused(change):
    checkpoint = tiny_checkpoint("t5")
    damaged = replace(checkpoint, generation=replace(checkpoint.generation, **change))
    with pytest.raises(InputError, match="special tokens"):
        FastBackend(damaged).decode([[3]])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (LOGITS, {"inputs": ("encoder.final",)}),
        ("decoder.0.self.scores", {"inputs": ("decoder.0.self.q", "decoder.0.self.k")}),
        ("decoder.0.cross.scores", {"inputs": ("decoder.0.cross.q", "encoder.0.self.k")}),
        ("decoder.0.self.out", {"inputs": ("decoder.0.self.v_cache",)}),
        ("decoder.0.cross.scores", {"cross": False}),
        ("decoder.final", {"out": Format(17)}),
        ("decoder.0.self.context", {"group": 2}),
        ("decoder.0.self.context", {"max_keys": 2**20}),
    ],
)
def test_a_miswired_graph_is_refused(name, change):
    checkpoint = tiny_checkpoint("t5")
    graph = checkpoint.graph.mapped(lambda op: replace(op, **change) if op.name == name else op)
    with pytest.raises(InputError, match="not wired"):
        FastBackend(replace(checkpoint, graph=graph))
