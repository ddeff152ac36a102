"""The NEON kernels under QEMU, against the reference: a share of test_kernels.py, and whole models.

One emulated processor has the dot-product extension. The other lacks it, and QEMU would stop there
at such an instruction.
"""

import os
import platform
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from hwsim.backends import open_backend
from hwsim.backends.fast import memory
from hwsim.backends.fast.backend import FastBackend
from hwsim.backends.fast.binding import INSTRUCTION_SETS, pointer
from hwsim.design import Numerics
from hwsim.design.numerics import ROUNDING_MODES
from tests.hwsim.backends.fast import emulated
from tests.hwsim.backends.fast import test_kernels as kernels
from tests.tiny_models import tiny_checkpoint

pytestmark = pytest.mark.skipif(
    platform.system() == "Darwin" and "neon" in INSTRUCTION_SETS,
    reason="every other test runs the NEON kernels on this Mac itself",
)

BASELINE, DOT_PRODUCT = "cortex-a53", "neoverse-n1"

# They differ only in how they multiply bytes.
ON_BOTH = {
    kernels.test_linear_at_every_pair_of_widths: [[2, 8]],
    kernels.test_linear_on_the_inputs_that_fill_its_lanes_most: [[8]],
    kernels.test_products_of_the_most_negative_values: [[4, 8], [511, 512, 513]],
    kernels.test_more_rows_than_one_block: [],
    kernels.test_attention: [[8], [True, False]],
}
ON_ONE = {
    kernels.test_linear_at_every_pair_of_widths: [[9, 12, 16]],
    kernels.test_linear_on_the_inputs_that_fill_its_lanes_most: [[12, 13, 14, 15, 16]],
    kernels.test_linear_on_inputs_that_are_mostly_zero: [[4, 8, 12, 16]],
    kernels.test_products_of_the_most_negative_values: [[12, 16], [511, 512, 513]],
    kernels.test_token_range_and_the_linear_that_reads_it: [],
    kernels.test_linear_with_block_scales: [[4, 8]],
    kernels.test_block_range_and_the_linear_that_reads_it: [[8]],
    kernels.test_the_largest_sum_of_microscaled_operands: [],
    kernels.test_row_operations: [kernels.ROW_OPERATIONS, ROUNDING_MODES],
    kernels.test_attention: [[3, 12, 16], [True, False]],
    kernels.test_causal_attention_over_several_chunks: [[8]],
    kernels.test_attention_on_a_few_of_many_keys: [[8, 15]],
    kernels.test_equal_scores_average_the_most_negative_value: [[12, 16], [12], [257], [1, 9]],
    kernels.test_ranking: [[1, 4], [BASELINE]],
}


@pytest.fixture(scope="module")
def machine():
    program = emulated.build(Path(os.environ["HWSIM_CACHE"]) / "neon")
    with ExitStack() as stack:
        shared = stack.enter_context(closing(emulated.SharedMemory()))
        started = {
            cpu: stack.enter_context(closing(emulated.EmulatedKernels(program, cpu, shared)))
            for cpu in (BASELINE, DOT_PRODUCT)
        }
        yield shared, started


@pytest.fixture
def cpu(request, machine, monkeypatch):
    """Makes an emulated processor the only instruction set, and checks that it gets work."""
    shared, started = machine
    shared.free_all()
    monkeypatch.setattr(memory, "allocate", shared.allocate)
    processor, native = started[request.param], INSTRUCTION_SETS.copy()
    calls = processor.calls
    INSTRUCTION_SETS.clear()
    INSTRUCTION_SETS[request.param] = processor
    yield request.param
    INSTRUCTION_SETS.clear()
    INSTRUCTION_SETS.update(native)
    assert processor.calls > calls


def cases(cpu, tests):
    return [
        pytest.param(cpu, test, choices, id=f"{cpu}-{test.__name__.removeprefix('test_')}")
        for test, choices in tests.items()
    ]


@pytest.mark.parametrize(
    ("cpu", "test", "choices"),
    [*cases(BASELINE, ON_BOTH), *cases(DOT_PRODUCT, ON_BOTH), *cases(BASELINE, ON_ONE)],
    indirect=["cpu"],
)
def test_kernel(cpu, test, choices):
    for arguments in product(*choices):
        test(*arguments)


@pytest.mark.parametrize("cpu", [BASELINE], indirect=True)
@pytest.mark.parametrize(("rounding", "expected"), kernels.TIES)
def test_ties(cpu, rounding, expected):
    for kind in kernels.TIED_KINDS:
        kernels.test_ties_and_rounding_into_saturation(kind, rounding, expected)


@pytest.mark.parametrize("cpu", [BASELINE], indirect=True)
def test_log_mass(cpu):
    logits = memory.aligned_copy(np.random.default_rng(0).integers(-3000, 3000, 1001), np.int32)
    log_mass = INSTRUCTION_SETS[cpu].log_mass(pointer(logits), len(logits), 8)
    assert log_mass == pytest.approx(np.log2(np.exp2(logits / 256).sum()), abs=1e-6)


@pytest.mark.parametrize("cpu", [BASELINE, DOT_PRODUCT], indirect=True)
@pytest.mark.parametrize("family", ["t5", "llama", "bert"])
def test_whole_model(cpu, family):
    checkpoint = tiny_checkpoint(family, Numerics())
    checkpoint = replace(checkpoint, generation=replace(checkpoint.generation, max_length=16))
    inputs = [list(range(5, 17)), [9, 4, 30]]

    def run(backend):
        if family == "bert":
            return backend.classify(inputs).tolist()
        if family == "llama":
            return backend.continue_prompts(inputs, max_new_tokens=3, hash_logits=True)
        return backend.decode(inputs[:1], beam=2, hash_logits=True)

    assert run(FastBackend(checkpoint, 1, cpu)) == run(open_backend(checkpoint, "reference"))
