"""A real Dask scheduler and two worker processes on loopback, against a run on this machine."""

import json
import os
import pickle
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from inspect import signature
from pathlib import Path

import dask
import pytest
from distributed import Client, Security

import hwsim
from hwsim import InputError, Learning, Numerics
from hwsim.cli import main
from hwsim.explore import study
from hwsim.explore.cluster import connection, worker
from hwsim.explore.cluster.runner import open_runner
from hwsim.explore.runner import Runner
from hwsim.models import baseline
from hwsim.tasks.registry import task_of
from hwsim.tasks.task import DataOptions, Settings
from hwsim.tasks.translation.task import TranslationTask
from tests.hwsim.explore.cluster import processes
from tests.hwsim.explore.cluster.processes import process, scheduler, stalling_worker, wait_until
from tests.hwsim.explore.sweeps import SOURCES, files_of, tiny_sweep
from tests.tiny_models import tiny_calibration, tiny_checkpoint, tiny_folder, tiny_model

TASK = TranslationTask("en-de")

MANUAL = (Path(__file__).parents[4] / "docs" / "cluster.md").read_text(encoding="utf-8")


class Cluster:
    def __init__(self, root, stack, workers=0, scheduler=(scheduler,)):
        self.root, self.stack = root, stack
        card, self.bait = root / "scheduler.json", root / "bait"
        self.scheduler = stack.enter_context(process(root / "scheduler", *scheduler, card))
        wait_until(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
        self.address = json.loads(card.read_text())["address"]
        self.workers = {
            folder: stack.enter_context(process(folder, stalling_worker, self.address, self.bait))
            for folder in (root / f"worker {number}" for number in range(workers))
        }
        if workers:
            with Client(self.address, set_as_default=False) as client:
                client.wait_for_workers(workers, timeout=600)

    def add_worker(self, *options, wrapper=()):
        command = (*wrapper, processes.plain_worker, self.address, *options)
        return self.stack.enter_context(process(self.root / "added", *command))

    def stalled(self):
        return [own for folder, own in self.workers.items() if (folder / "stalled").exists()]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack, workers=2)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def empty(tmp_path, stack, monkeypatch):
    """A scheduler without workers, which a run checks often."""
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0.1)
    return Cluster(tmp_path, stack)


@pytest.fixture
def wait_for_note(monkeypatch):
    # Another thread writes the notes, and capsys can lose what arrives while it is being read.
    said = []
    monkeypatch.setattr(connection.progress, "note", said.append)

    def is_said(pattern):
        return re.search(pattern, "\n".join(said), re.DOTALL)

    return lambda pattern: wait_until(partial(is_said, pattern), seconds=120)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("HWSIM_CACHE", str(tmp_path / "cache"))


@contextmanager
def tiny_runner(address):
    model = tiny_model("marian")
    with open_runner(address, model, calibration=tiny_calibration()) as runner:
        yield runner


def start_translating(runner):
    return runner.map(lambda text: runner.call(Runner.run_float, TASK, text), [SOURCES])


def test_a_worker_that_is_ended_in_mid_run_changes_no_result(
    running, empty_cache, tmp_path, monkeypatch
):
    monkeypatch.setattr(study, "render", lambda results, root: None)
    command = [*tiny_sweep(tmp_path), "--bits=12"]
    assert main([*command, f"--out={tmp_path / 'local'}"]) == 0

    over = threading.Event()

    def end_the_worker_with_a_shard_in_hand():
        wait_until(lambda: running.stalled() or over.is_set())
        for stalled in running.stalled():
            stalled.kill()

    running.bait.touch()
    empty_cache()
    monkeypatch.setattr(TranslationTask, "examples_per_shard", 1)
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
    monkeypatch.setattr(baseline, "_ROWS_PER_BATCH", 4)
    monkeypatch.setattr(TranslationTask, "examples_per_shard", 4)

    def translations(address):
        with tiny_runner(address) as runner:
            checkpoint = runner.quantize(Numerics())
            task = TranslationTask("en-de", beam=2)
            return runner.run_float(task, sentences), runner.run(task, checkpoint, sentences)

    here = translations(None)
    empty_cache()
    with Client(running.address, set_as_default=False) as client:
        assert translations(client) == here
        assert client.status == "running"


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_the_other_tasks_give_what_they_give_locally(family, running, empty_cache, monkeypatch):
    model, checkpoint = tiny_model(family), tiny_checkpoint(family)
    task = task_of(tiny_folder(family), Settings(), DataOptions())
    sources = [[5, 9, n] for n in range(3)] if family == "gpt2" else ["Rain.", "a\tb", "Snow."]
    monkeypatch.setattr(type(task), "examples_per_shard", 2)

    def runs(address):
        with open_runner(address, model) as runner:
            return runner.run_float(task, sources), runner.run(task, checkpoint, sources)

    local = runs(None)
    empty_cache()
    assert runs(running.address) == local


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
        runner.call(Runner.run_float, TASK, ["word " * 200])


@pytest.mark.parametrize("name", ["python", "torch", "tokenizers", "hwsim code"])
def test_a_worker_with_other_versions_is_refused_before_it_unpickles(name, running, monkeypatch):
    refusal = re.escape(f"has {name} {worker.VERSIONS[name]}, and this machine has 1.0")
    monkeypatch.setitem(worker.VERSIONS, name, "1.0")
    with connection.connect(running.address) as link, pytest.raises(InputError, match=refusal):
        list(link.results([link.start("task", 0, b"not a pickle", b"nor this")]))


def test_no_bytecode_is_sent(running, monkeypatch):
    """Dask would send a nested function as bytecode, which plain pickle refuses to do."""
    sent = []
    monkeypatch.setattr(Client, "submit", lambda _, *call, **options: sent.append(call))
    with connection.connect(running.address) as link:
        link.start("task", 0)
    assert b"hwsim.explore.cluster.worker:perform" in pickle.dumps(sent)


@pytest.mark.parametrize(
    ("package", "number", "named"),
    [("python", "3.9.1.final.0", "Python 3.9,"), ("distributed", "2021.1", "distributed 2021.1,")],
)
def test_a_scheduler_with_other_versions_is_refused(package, number, named, tmp_path, stack):
    other = (processes.claiming_version, package, number, scheduler)
    address = Cluster(tmp_path, stack, scheduler=other).address
    with pytest.raises(InputError, match=f"the scheduler has {named}"):
        stack.enter_context(connection.connect(address))


def test_a_worker_on_another_python_is_refused_when_it_joins(empty):
    with connection.connect(empty.address) as link:
        never = link._client.submit(bytes, workers="absent")
        empty.add_worker(wrapper=(processes.claiming_version, "python", "3.9.1.final.0"))
        with pytest.raises(InputError, match=r"the worker tcp.* has Python 3\.9,"):
            next(link.results([never]))


def test_omp_num_threads_sets_the_threads_of_a_task(empty):
    # The second is what Dask's nanny adds.
    variables = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "1"}
    empty.add_worker(wrapper=(processes.with_environment, variables))
    with tiny_runner(empty.address) as runner:
        assert runner.call(processes.threads_of_a_task) == 2


def test_a_paused_worker_is_named_and_ends_a_run_that_it_stalls(empty, monkeypatch, capsys):
    monkeypatch.setattr(connection, "_MAX_STALLED_CHECKS", 3)
    empty.add_worker("--memory-limit=10MiB")
    with Client(empty.address, set_as_default=False) as client:
        wait_until(lambda: "'paused'" in str(dict(client.scheduler_info(n_workers=-1))))
    with tiny_runner(empty.address) as runner, pytest.raises(InputError, match="more memory"):
        next(start_translating(runner))
    assert capsys.readouterr().err.count("is paused near its memory limit of 10.00 MiB") == 1


def test_a_worker_that_is_restarted_for_its_memory_is_named(empty, wait_for_note):
    with connection.connect(empty.address) as link:
        empty.add_worker("--nanny", "--memory-limit=10MiB")
        wait_until(lambda: link._client.get_events("worker-restart-memory"))
        link._monitor.check(now=True)
    wait_for_note(r"The worker tcp\S+ passed its memory limit")


def test_a_run_says_what_it_waits_for_and_ends_with_its_scheduler(
    empty, wait_for_note, monkeypatch
):
    only = empty.add_worker()
    with tiny_runner(empty.address) as runner:
        runner.call(Runner.run_float, TASK, SOURCES)
        runner._connection._monitor.check(now=True)
        only.kill()
        results = start_translating(runner)
        wait_for_note(r"The worker tcp\S+ has gone.*has no worker")
        monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
        os.kill(empty.scheduler.pid, signal.SIGSTOP)
        wait_for_note("does not answer")
        empty.scheduler.kill()
        with pytest.raises(InputError, match=r"scheduler has gone.*the same command resumes"):
            next(results)


def test_a_run_without_a_scheduler_needs_no_dask():
    program = "import sys, hwsim.explore.cluster.runner; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_an_interruption_ends_every_job(running):
    def endless(_):
        while True:
            runner.call(Runner.run_float, TASK, SOURCES)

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


def test_a_port_that_accepts_and_says_nothing_is_no_scheduler(stack, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    _, port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()
    with pytest.raises(InputError, match="cannot reach a Dask scheduler"):
        stack.enter_context(connection.connect(f"tcp://127.0.0.1:{port}"))


def assert_strangers_are_turned_away(address, certificate):
    """They know the port and the public certificate, but not the key."""
    assert address.startswith("tls://127.0.0.1:")
    own = Security.temporary()
    own.tls_ca_file = certificate
    with pytest.raises(OSError):
        Client(address, security=own, timeout=2, set_as_default=False)
    for attempt in (address, address.replace("tls://", "tcp://")):
        with pytest.raises(InputError, match="needs the scheduler's certificate"):
            ExitStack().enter_context(connection.connect(attempt))


def test_the_slurm_recipe_admits_only_its_owner(tmp_path, stack, monkeypatch):
    """One worker of the recipe's job runs on loopback, with a stand-in for sbatch."""
    script = tmp_path / "job.sh"
    for name, body in {"sbatch": f'cp "$1" "{script}"; echo 1', "scancel": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    accepted, translated = signature(hwsim.sweep), []

    def sweep(**options):
        accepted.bind(**options)
        slurm = options["scheduler"]
        wait_until(lambda: script.exists() and "--tls-key" in script.read_text())
        command = shlex.split(script.read_text().partition("dask_worker")[2])
        assert command[command.index("--nthreads") + 1] == "1"
        assert Path(command[command.index("--tls-key") + 1]).stat().st_mode & 0o077 == 0
        job = [*command, "--nworkers=1", f"--local-directory={tmp_path}"]
        with process(tmp_path / "job", processes.batch_job, job), tiny_runner(slurm) as runner:
            translated.append(runner.call(Runner.run_float, TASK, SOURCES))
            [worker_address] = slurm.scheduler.workers
            for address in (slurm.scheduler_address, worker_address):
                assert_strangers_are_turned_away(address, slurm.security.tls_ca_file)

    monkeypatch.setattr(hwsim, "sweep", sweep)
    [recipe] = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    exec(recipe.replace('"ib0"', '"lo"').replace("jobs=4", "jobs=1"), {})
    assert translated == [Runner(tiny_model("marian")).run_float(TASK, SOURCES)]


def test_a_tls_address_works_with_the_manuals_certificate(tmp_path, stack):
    commands = "".join(re.findall(r"```sh\n(.*?)```", MANUAL.partition("## TLS")[2], re.DOTALL))
    shell = subprocess.run(
        ["sh", "-ec", f"{commands}env"],
        env={"HOME": str(tmp_path), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
        check=True,
    )
    variables = dict(re.findall(r"^(DASK_\w+)=(.*)", shell.stdout, re.MULTILINE))
    wrapper = (processes.with_environment, variables)
    secure = Cluster(tmp_path, stack, scheduler=(*wrapper, processes.tls_scheduler))
    secure.add_worker(wrapper=wrapper)
    assert_strangers_are_turned_away(secure.address, str(tmp_path / "dask-tls" / "cert.pem"))
    settings = {name[5:].lower().replace("__", "."): value for name, value in variables.items()}
    with dask.config.set(settings), tiny_runner(secure.address) as runner:
        assert runner.call(Runner.run_float, TASK, SOURCES).outputs
