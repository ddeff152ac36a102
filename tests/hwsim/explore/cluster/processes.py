"""Processes for tests to end. They fork from one server, so PyTorch is imported once for all."""

import multiprocessing
import os
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dask
from distributed import versions
from distributed.cli import dask_scheduler, dask_worker

from hwsim import parallel
from hwsim.cli import main
from hwsim.tasks.translation import task

_LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "distributed.cli.dask_worker",
        "hwsim.cli",
        "hwsim.explore.cluster.worker",
        "hwsim.verification.stimulus",
        "transformers.models.marian.modeling_marian",
    ]
)


@contextmanager
def process(folder, target, *arguments):
    """Run `target` with `folder` as its working folder, and a cache of its own there."""
    folder.mkdir(exist_ok=True)
    started = _CONTEXT.Process(target=_run_in, args=(folder, target, arguments))
    started.start()
    try:
        yield started
    finally:
        started.kill()
        started.join()


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the wait was in vain"
        time.sleep(0.05)


def scheduler(card, *options):
    dask_scheduler.main(["--port=0", f"--scheduler-file={card}", *_LOOPBACK, *options])


def tls_scheduler(card):
    scheduler(card, "--protocol=tls")


def plain_worker(address, *options):
    dask_worker.main([address, "--no-nanny", "--nthreads=1", *_LOOPBACK, *options])


def batch_job(arguments):
    """A nanny would import PyTorch afresh."""
    dask_worker.main([*arguments, "--no-nanny"])


def with_environment(variables, target, *arguments):
    os.environ.update(variables)
    dask.config.refresh()
    target(*arguments)


def claiming_version(package, number, target, *arguments):
    """Dask reports this version, so that the tests need no second installation."""
    real = versions.get_package_info
    versions.get_package_info = lambda packages: {**real(packages), package: number}
    target(*arguments)


def threads_of_a_task(_):
    return parallel.threads()


def stalling_worker(address, bait):
    """The first worker to start a shard once `bait` exists takes it, and stops dead."""
    translate = task.translate

    def stalling(*arguments, **options):
        with suppress(FileNotFoundError):
            bait.rename("stalled")
            time.sleep(600)
        return translate(*arguments, **options)

    task.translate = stalling
    plain_worker(address)


def stalling_sweep(command):
    """It stops dead with half of the second point's translations on the disk."""
    write_text, written = Path.write_text, []

    def stalling(path, text, **options):
        if path.parent.name == "outputs":
            written.append(path)
            if len(written) == 2:
                write_text(path, text[: len(text) // 2])
                Path("stalled").touch()
                time.sleep(600)
        return write_text(path, text, **options)

    Path.write_text = stalling
    main(command)


def _run_in(folder, target, arguments):
    os.chdir(folder)
    os.environ["HWSIM_CACHE"] = str(folder / "cache")
    tempfile.tempdir = str(folder)
    with (folder / "log").open("w") as log:
        os.dup2(log.fileno(), 2)
    target(*arguments)
