"""A real Dask scheduler and two worker processes on loopback, against a run on this machine."""

import json
import re
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from inspect import signature
from pathlib import Path
from unittest.mock import Mock

import dask_jobqueue
import pytest
from distributed import Client

import hwsim
from hwsim import InputError, Learning, Numerics
from hwsim.cli import main
from hwsim.exploration import cluster, connection, sweeping, worker
from hwsim.exploration.runner import Runner, open_runner
from hwsim.models import baseline
from tests.hwsim.exploration.processes import process, scheduler, stalling_worker, wait_until
from tests.hwsim.exploration.sweeps import SOURCES, files_of, tiny_sweep
from tests.tiny_models import tiny_calibration, tiny_model


class Cluster:
    def __init__(self, root, stack, workers):
        card, self.bait = root / "scheduler.json", root / "bait"
        self.scheduler = stack.enter_context(process(root / "scheduler", scheduler, card))
        wait_until(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
        self.address = json.loads(card.read_text())["address"]
        self.workers = {
            folder: stack.enter_context(process(folder, stalling_worker, self.address, self.bait))
            for folder in (root / f"worker {number}" for number in range(workers))
        }
        if workers:
            with Client(self.address, set_as_default=False) as client:
                client.wait_for_workers(workers, timeout=600)

    def stalled(self):
        return [own for folder, own in self.workers.items() if (folder / "stalled").exists()]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack, workers=2)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("HWSIM_CACHE", str(tmp_path / "cache"))


@contextmanager
def tiny_runner(address):
    model = tiny_model("marian")
    with open_runner(address, model, calibration=tiny_calibration()) as runner:
        yield runner


def test_a_worker_that_is_ended_in_mid_run_changes_no_result(
    running, empty_cache, tmp_path, monkeypatch
):
    monkeypatch.setattr(sweeping, "render", lambda results, root: None)
    command = [*tiny_sweep(tmp_path), "--bits=12"]
    assert main([*command, f"--out={tmp_path / 'local'}"]) == 0

    over = threading.Event()

    def end_the_worker_with_a_shard_in_hand():
        wait_until(lambda: running.stalled() or over.is_set())
        for stalled in running.stalled():
            stalled.kill()

    running.bait.touch()
    empty_cache()
    monkeypatch.setattr(cluster, "SENTENCES_A_SHARD", 1)
    monkeypatch.setattr(baseline, "_run", lambda *_: pytest.fail("the client translated"))
    threading.Thread(target=end_the_worker_with_a_shard_in_hand).start()
    try:
        status = main([*command, f"--out={tmp_path / 'far'}", f"--scheduler={running.address}"])
    finally:
        over.set()
    assert status == 0
    assert sorted(own.is_alive() for own in running.workers.values()) == [False, True]
    assert hwsim.load_results(tmp_path / "far") == hwsim.load_results(tmp_path / "local")
    assert files_of(tmp_path / "far") == files_of(tmp_path / "local")

    assert len(list(tmp_path.glob("cache/*/shards/*.json"))) == 1 + len(SOURCES)
    assert not list(tmp_path.glob("cache/*/statistics/*")), "the client calibrated"
    # What the cluster finished is in this machine's cache, for a run with or without it.
    monkeypatch.setattr(connection.Connection, "start", lambda *_: pytest.fail("work was sent"))
    assert main([*command, f"--out={tmp_path / 'far'}", f"--scheduler={running.address}"]) == 0
    assert main([*command, f"--out={tmp_path / 'again'}"]) == 0
    assert files_of(tmp_path / "again") == files_of(tmp_path / "local")


def test_workers_need_no_file_of_the_client(running, empty_cache, tmp_path, monkeypatch):
    # The workers have other working folders, where these paths lead nowhere.
    monkeypatch.chdir(tmp_path)
    for name in ("dév.en", "learn it.en"):
        (tmp_path / name).write_bytes(tiny_calibration().read_bytes())
    recipe = {"calibration": "dév.en", "learning": Learning(steps=1, text="learn it.en")}
    model, numerics = tiny_model("marian"), Numerics(weight_bits=4)
    here = Runner(model, **recipe).quantize(numerics)
    empty_cache()
    with open_runner(running.address, model, **recipe) as runner:
        there = runner.quantize(numerics)
    assert (there.digest, there.origin) == (here.digest, here.origin)


def test_shards_join_in_order(running, empty_cache, monkeypatch):
    sentences = ["A long line of a few more words.", "", *SOURCES, "Yes."]
    monkeypatch.setattr(baseline, "_ROWS_A_BATCH", 4)
    monkeypatch.setattr(cluster, "SENTENCES_A_SHARD", 4)

    def translations(address):
        with tiny_runner(address) as runner:
            checkpoint = runner.quantize(Numerics())
            return runner.translate_float(sentences, 2), runner.translate(checkpoint, sentences, 2)

    here = translations(None)
    empty_cache()
    with Client(running.address, set_as_default=False) as client:
        assert translations(client) == here
        assert client.status == "running"


def test_points_that_share_their_numerics_share_the_work(running, empty_cache, monkeypatch):
    empty_cache()
    started, start = [], connection.Connection.start
    monkeypatch.setattr(
        connection.Connection, "start", lambda *given: started.append(given[1]) or start(*given)
    )
    with tiny_runner(running.address) as runner:
        checkpoints = runner.map(runner.quantize, [Numerics(weight_bits=5)] * 3)
        assert len({checkpoint.digest for checkpoint in checkpoints}) == 1
    assert started == ["quantize"]


def test_bad_input_found_by_a_worker_is_reported_as_it_is_here(running):
    with tiny_runner(running.address) as runner, pytest.raises(InputError, match="on each line"):
        runner.call(Runner.translate_float, ["word " * 200])


def test_a_worker_with_other_versions_is_refused(running, monkeypatch):
    versions = {**worker.versions(), "torch": "1.0"}
    monkeypatch.setattr(worker, "versions", lambda: versions)
    with tiny_runner(running.address) as runner, pytest.raises(InputError, match=r"has torch 2"):
        runner.call(Runner.translate_float, SOURCES)


def test_a_run_waits_for_workers_and_ends_with_its_scheduler(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(connection, "_PATIENCE_SECONDS", 0.1)
    with ExitStack() as stack:
        empty = Cluster(tmp_path, stack, workers=0)
        runner = stack.enter_context(tiny_runner(empty.address))
        results = runner.map(lambda text: runner.call(Runner.translate_float, text), [SOURCES])
        wait_until(lambda: "has no worker" in capsys.readouterr().err)
        empty.scheduler.kill()
        with pytest.raises(InputError, match=r"scheduler has gone.*the same command resumes"):
            next(results)


def test_an_interruption_ends_every_job(running):
    def endless(_):
        while True:
            runner.call(Runner.translate_float, SOURCES)

    with pytest.raises(KeyboardInterrupt), tiny_runner(running.address) as runner:
        runner.map(endless, range(40))
        time.sleep(0.1)
        raise KeyboardInterrupt
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("hwsim-job")]


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "odd://127.0.0.1:{port}", " "])
def test_a_scheduler_that_is_not_there(address, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        option = "--scheduler=" + address.format(port=deaf.getsockname()[1])
        assert main([*tiny_sweep(tmp_path), "--bits=3", option, f"--out={tmp_path / 'out'}"]) == 2
    assert "tcp://head:8786" in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_the_manual_asks_slurm_for_workers_of_one_thread(monkeypatch):
    """Nothing is started: the job script is only written."""
    manual = (Path(__file__).parents[3] / "docs" / "cluster.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    scripts, slurm, accepted = [], Mock(), signature(hwsim.sweep)

    def open_cluster(scheduler_options, **options):
        job = dask_jobqueue.slurm.SLURMJob("tcp://127.0.0.1:1", "worker", **options)
        scripts.append(job.job_script())
        return nullcontext(slurm)

    monkeypatch.setattr(dask_jobqueue, "SLURMCluster", open_cluster)
    monkeypatch.setattr(hwsim, "sweep", Mock(side_effect=accepted.bind))
    exec(example, {})
    assert "--nthreads 1 " in scripts[0]
    assert hwsim.sweep.call_args.kwargs["scheduler"] is slurm
