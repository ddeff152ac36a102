#!/bin/sh
# Provide what is named, if it is missing. Run from the top of the checkout.
#
#   venv        the virtual environment .venv, made with $PYTHON
#   compiler    a C compiler and the headers of .venv's Python, which the kernels need
#   icarus      Icarus Verilog
#   verilator   a Verilator that cocotb can use
#   opensta     OpenSTA, in which the tests read our netlists and constraints
#   latex       pdflatex with booktabs, in which the tests typeset our tables
#   qemu        QEMU and a compiler for 64-bit ARM, with which the tests run the NEON kernels
#   riscv       GCC for bare RISC-V, which compiles the firmware of examples/litex_soc
#   ninja       Ninja, with which LiteX builds its BIOS
#
# Programs come from the system's package manager, or from conda-forge into .tools/.
set -eu

VERILATOR_MINOR=36 # cocotb 2.1 needs 5.036
TOOLS=$PWD/.tools
PATH=$TOOLS/bin:$PATH

say() { printf 'setup: %s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null 2>&1; }

give_up() {
    say "$*"
    exit 3
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else has sudo && sudo "$@"; fi
}

from_system() {
    package=$1 brew_formula=$2
    shift 2 # The rest are options for apt-get.
    if has apt-get; then
        say "installing $package with apt-get"
        # One unreachable source fails the update, yet the package may still be there.
        as_root apt-get update -qq || true
        as_root apt-get install -y -qq "$@" "$package"
    elif has dnf; then
        say "installing $package with dnf"
        as_root dnf install -y "$package"
    elif has brew; then
        say "installing $brew_formula with brew"
        brew install "$brew_formula"
    else
        return 1
    fi
}

from_conda_forge() {
    for client in micromamba mamba conda; do
        has "$client" || continue
        if [ -d "$TOOLS/conda-meta" ]; then action=install; else action=create; fi
        say "installing $1 from conda-forge into .tools/ with $client"
        "$client" "$action" --yes --quiet --prefix "$TOOLS" \
            --override-channels --channel conda-forge "$1" && return
    done
    return 1
}

provide_venv() {
    .venv/bin/python -m pip --version >/dev/null 2>&1 && return
    python=${PYTHON:-python3}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        give_up "$python is not Python 3.11 or newer; name one, as in: make PYTHON=python3.12"
    # Debian and Ubuntu package this part of the standard library apart.
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
        { has apt-get && from_system python3-venv python; } ||
            give_up "$python cannot make a virtual environment; install its venv package"
    fi
    say "making the virtual environment .venv with $python"
    "$python" -m venv .venv
}

has_compiler() { [ -n "${CC:-}" ] || has cc; }

has_python_headers() {
    .venv/bin/python -c 'import os, sys, sysconfig
sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))'
}

provide_compiler() {
    has_compiler || from_system gcc gcc || true
    has_compiler || give_up "could not install a C compiler; install GCC or Clang, or set CC"
    # Linux distributions package the headers apart from the interpreter.
    if has apt-get; then headers=python3-dev; else headers=python3-devel; fi
    has_python_headers || from_system "$headers" python || true
    has_python_headers || give_up "Python.h is missing; install the headers of .venv's Python"
}

provide_icarus() {
    has iverilog || from_system iverilog icarus-verilog || from_conda_forge iverilog || true
    has iverilog ||
        give_up "could not install Icarus Verilog; install it so that iverilog is on PATH"
}

verilator_is_usable() {
    has verilator && verilator --version | {
        IFS=' .' read -r _ major minor _
        [ "$major" -gt 5 ] || { [ "$major" -eq 5 ] && [ "$minor" -ge $VERILATOR_MINOR ]; }
    }
}

provide_verilator() {
    verilator_is_usable && return
    # conda-forge comes first: Debian 12 and Ubuntu 24.04 carry releases that are too old.
    from_conda_forge "verilator>=5.0$VERILATOR_MINOR" ||
        has verilator || from_system verilator verilator || true
    hash -r
    verilator_is_usable ||
        say "no Verilator 5.0$VERILATOR_MINOR or newer could be installed, so the tests that" \
            "need it will fail; install micromamba or conda to get it from conda-forge. Going on."
}

provide_opensta() {
    has sta || from_system opensta opensta || true
    has sta || say "could not install OpenSTA, so the tests that need it will fail. Going on."
}

has_latex() { has pdflatex && kpsewhich booktabs.sty >/dev/null; }

provide_latex() {
    if has apt-get; then latex=texlive-latex-recommended; else latex=texlive-booktabs; fi
    has_latex || from_system "$latex" texlive --no-install-recommends || true
    has_latex || say "could not install LaTeX, so the tests that need it will fail. Going on."
}

has_qemu() { has qemu-aarch64 && has aarch64-linux-gnu-gcc; }

provide_qemu() {
    [ "$(uname)" = Linux ] || return 0 # A Mac runs those kernels itself.
    has qemu-aarch64 || from_system qemu-user qemu --no-install-recommends || true
    has aarch64-linux-gnu-gcc || from_system gcc-aarch64-linux-gnu gcc || true
    has_qemu || say "could not install QEMU and GCC for ARM, so their tests will fail. Going on."
}

provide_riscv() {
    has riscv64-unknown-elf-gcc ||
        from_system gcc-riscv64-unknown-elf riscv64-elf-gcc --no-install-recommends || true
    has riscv64-unknown-elf-gcc ||
        give_up "could not install GCC for RISC-V; put riscv64-unknown-elf-gcc on PATH"
}

provide_ninja() {
    has ninja || from_system ninja-build ninja || from_conda_forge ninja || true
    has ninja || give_up "could not install Ninja; install it so that ninja is on PATH"
}

for wanted in "$@"; do
    case $wanted in
    venv | compiler | icarus | verilator | opensta | latex | qemu | riscv | ninja)
        "provide_$wanted"
        ;;
    *)
        say "cannot provide '$wanted'; the top of $0 lists what it can"
        exit 2
        ;;
    esac
done
