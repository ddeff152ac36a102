"""scripts/setup.sh on pretend machines, whose PATH holds only stand-ins that log their calls."""

import shutil
import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).parents[2] / "scripts" / "setup.sh"
CP, MKDIR = shutil.which("cp"), shutil.which("mkdir")
OLD_VERILATOR = "echo 'Verilator 5.006 2023-01-22 rev (Debian 5.006-3)'"
NEW_VERILATOR = "echo 'Verilator 5.036 2025-04-27 rev v5.036'"
INSTALL_ICARUS = f'case "$*" in *install*) {CP} stock/iverilog bin/;; esac'
INSTALL_TOOLS = f"{MKDIR} -p .tools/bin .tools/conda-meta; {CP} stock/* .tools/bin/"


@pytest.fixture
def setup(tmp_path):
    checkout = tmp_path / "mon dépôt"

    def program(path, body):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def run(wanted, programs, user_id=0):
        program(checkout / "stock/iverilog", "")
        program(checkout / "stock/verilator", NEW_VERILATOR)
        program(checkout / "stock/cc", "")
        program(checkout / ".venv/bin/python", "test -e Python.h")
        program(checkout / "bin/id", f"echo {user_id}")
        for name, body in programs.items():
            log = "" if name == "verilator" else f'echo "{name} $*" >>calls\n'
            program(checkout / "bin" / name, log + body)
        (checkout / "calls").touch()
        environment = {"PATH": str(checkout / "bin")}
        done = subprocess.run(
            [SETUP, *wanted.split()], cwd=checkout, env=environment, capture_output=True, text=True
        )
        return done.returncode, done.stderr, (checkout / "calls").read_text()

    return run


def test_nothing_is_installed_when_all_is_there(setup):
    programs = {"iverilog": "", "verilator": NEW_VERILATOR, "apt-get": "", "conda": ""}
    assert setup("icarus verilator", programs) == (0, "", "")


@pytest.mark.parametrize(
    ("manager", "package"),
    [("apt-get", "iverilog"), ("dnf", "iverilog"), ("brew", "icarus-verilog")],
)
def test_icarus_comes_from_the_system_and_is_announced(setup, manager, package):
    status, said, calls = setup("icarus", {manager: INSTALL_ICARUS, "conda": ""})
    assert (status, said) == (0, f"setup: installing {package} with {manager}\n")
    assert calls.endswith(f" {package}\n")


def test_an_ordinary_user_goes_through_sudo(setup):
    status, _, calls = setup("icarus", {"dnf": INSTALL_ICARUS, "sudo": '"$@"'}, user_id=1000)
    assert (status, calls) == (0, "sudo dnf install -y iverilog\ndnf install -y iverilog\n")


def test_without_sudo_icarus_comes_from_conda_forge(setup):
    status, _, calls = setup("icarus", {"apt-get": "", "conda": INSTALL_TOOLS}, user_id=1000)
    assert status == 0
    assert calls.startswith("conda create") and calls.endswith("conda-forge iverilog\n")


def test_no_way_to_get_icarus_is_a_failure(setup):
    status, said, _ = setup("icarus", {})
    assert status == 3
    assert "could not install Icarus Verilog" in said


def test_an_old_verilator_is_superseded_from_conda_forge(setup):
    status, said, calls = setup(
        "verilator", {"verilator": OLD_VERILATOR, "micromamba": INSTALL_TOOLS}
    )
    assert (status, said.count("\n")) == (0, 1)
    assert calls.endswith("conda-forge verilator>=5.036\n")


def test_an_old_verilator_without_conda_is_reported_and_set_up_goes_on(setup):
    status, said, calls = setup("verilator", {"verilator": OLD_VERILATOR, "apt-get": ""})
    assert (status, calls) == (0, "")
    assert "no Verilator 5.036 or newer" in said and "install micromamba or conda" in said


def test_an_old_python_is_refused(setup):
    status, said, _ = setup("venv", {"python3": "exit 1"})
    assert status == 3
    assert "not Python 3.11 or newer" in said


def test_the_kernels_get_a_compiler_and_headers_once(setup):
    install = f'case "$*" in *gcc) {CP} stock/cc bin/;; *python3-dev) : >Python.h;; esac'
    announced = "setup: installing gcc with apt-get\nsetup: installing python3-dev with apt-get\n"
    assert setup("compiler", {"apt-get": install})[:2] == (0, announced)
    assert setup("compiler", {"apt-get": install})[:2] == (0, "")


@pytest.mark.parametrize(("programs", "lack"), [({}, "a C compiler"), ({"cc": ""}, "Python.h")])
def test_no_way_to_build_the_kernels_is_a_failure(setup, programs, lack):
    status, said, _ = setup("compiler", programs)
    assert status == 3
    assert lack in said
