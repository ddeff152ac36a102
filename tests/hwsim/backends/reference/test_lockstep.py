import numpy as np
import pytest

from hwsim.backends.reference import executor, lockstep, operations
from hwsim.ir import graph as g
from tests.tiny_models import tiny_checkpoint, tiny_example


@pytest.mark.parametrize("family", ["t5", "llama", "bert"])
def test_examples_that_are_traced_together_give_what_each_gives_alone(family, monkeypatch):
    monkeypatch.setattr(lockstep, "_WEIGHTS_AT_A_TIME", 1)
    graph, whole = tiny_checkpoint(family).graph, tiny_example(family)
    examples = [whole, tuple(tokens[:3] for tokens in whole)]
    alone, seen = [executor.trace(graph, *example) for example in examples], []
    for op, traced in lockstep.trace_together(graph, examples):
        seen.append(op.name)
        for (result, sums), state in zip(traced, alone, strict=True):
            assert np.array_equal(result.codes, state[op.name].codes)
            if isinstance(op, g.Product):
                inputs = [state[name] for name in op.inputs]
                assert np.array_equal(sums, operations.product_sums(op, inputs))
    assert seen == list(graph.ops)
