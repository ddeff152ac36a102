"""The vector file of each top level: its random, corner and real jobs, in order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hwsim.circuit.top_level import Circuit
from hwsim.ir.checkpoint import Checkpoint
from hwsim.verification.stimulus import array, real_tensors, vectors
from hwsim.verification.stimulus.gather_append_argmax import MOVING_UNITS
from hwsim.verification.stimulus.products import array_job
from hwsim.verification.stimulus.row_jobs import Row, row_job, table_transfers
from hwsim.verification.stimulus.rows import ROW_UNITS, real_rows
from hwsim.verification.stimulus.wide_rows import WIDE_ROWS
from hwsim_rtl.benches.files import FORMAT

Runs = list[dict[str, Any]]


def make_vectors(circuit: Circuit, checkpoint: Checkpoint | None, seed: int) -> dict[str, Any]:
    """The accelerator's vectors are its self-test alone: a real model is too long for cocotb."""
    if circuit.top == "accelerator":
        # Only this needs transformers, which is slow to import.
        from hwsim.verification.stimulus.accelerator import self_test_scripts, vector_runs

        return vector_file(circuit, vector_runs(self_test_scripts(circuit, seed), seed))
    make = _array_runs if circuit.top == "array" else _unit_runs
    return vector_file(circuit, make(circuit, checkpoint, seed))


def vector_file(circuit: Circuit, runs: Runs) -> dict[str, Any]:
    bench = "accelerator" if circuit.top == "accelerator" else "streams"
    return {"format": FORMAT, "configuration": circuit.configuration, "bench": bench, "runs": runs}


def _array_runs(circuit: Circuit, checkpoint: Checkpoint | None, seed: int) -> Runs:
    rng, config = np.random.default_rng(seed), circuit.config
    stressed = array.random_products(config, rng)
    if config.lanes:
        stressed += array.attention_products(config, rng)
    stressed += array.split_products(config, rng) + array.scaled_products(config, rng)
    plain = array.corner_products(config, circuit.design.machine.dot_length)
    if checkpoint is not None:
        plain += real_tensors.real_products(real_tensors.golden_trace(checkpoint), config, rng)
    stressed_jobs = [array_job(product, config, rng) for product in stressed]
    plain_jobs = [array_job(product, config, rng) for product in plain]
    runs, rng = vectors.runs(stressed_jobs, plain_jobs, seed), _wide_rng(seed)
    wide = [array_job(product, config, rng) for product in array.wide_products(config, rng)]
    return [*runs, vectors.backed_up(wide, seed)]


def _unit_runs(circuit: Circuit, checkpoint: Checkpoint | None, seed: int) -> Runs:
    rng, config, top = np.random.default_rng(seed), circuit.config, circuit.top
    if top in MOVING_UNITS:
        stressed, wide = MOVING_UNITS[top]
        last = vectors.backed_up(list(wide(config, _wide_rng(seed))), seed)
        return [*vectors.runs(list(stressed(config, rng)), [], seed), last]

    blocks = np.random.default_rng([seed, 2])

    def after_their_table(rows: list[Row], arrange: Callable[[list[vectors.Job]], Runs]) -> Runs:
        jobs, table = [row_job(row, config, blocks) for row in rows], table_transfers(rows[0].op)
        if not table:
            return arrange(jobs)
        return [vectors.table_run(table, jobs[0]), *arrange(jobs)]

    random_rows = list(ROW_UNITS[top][0](config, rng))
    runs = after_their_table(random_rows, lambda jobs: vectors.runs(jobs, [], seed))
    for rows in WIDE_ROWS[top](config, _wide_rng(seed)):
        runs += after_their_table(rows, lambda jobs: [vectors.backed_up(jobs, seed)])
    if checkpoint:
        for row in real_rows(top, real_tensors.golden_trace(checkpoint), rng):
            runs += after_their_table([row], lambda jobs: vectors.runs([], jobs, seed))
    return runs


def _wide_rng(seed: int) -> np.random.Generator:
    """Apart from the other jobs' numbers, on which measured energies rest."""
    return np.random.default_rng([seed, 1])
