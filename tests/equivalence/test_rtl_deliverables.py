"""The accelerator's folder, as a physical-design team would use it.

Its bench compares every logit with the golden model, and the counters with the cycle model.
"""

import csv
import random
import re
import shutil
import subprocess
import sys

import pytest

from hwsim.circuit.top_level import make_circuit
from hwsim.cli import main
from hwsim.design import Design
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.errors import InputError
from hwsim.export.deliverables import accelerator_files
from hwsim.files import output_folder
from hwsim_rtl.verilog import RESETS
from tests.equivalence.self_tests import MODELS, keep_self_tests
from tests.tiny_models import tiny_checkpoint

SMALL = ["--array=2x2", "--set=bus_bits=64", "--set=dram_latency_cycles=2", "--set=sram_kib=16"]


def run(command, folder):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def run_bench(folder):
    built = run(["iverilog", "-o", "bench.vvp", "-f", "files.f", "bench/bench.v"], folder)
    assert (built.returncode, built.stderr) == (0, "")
    return run(["vvp", "bench.vvp"], folder)


def lint(folder):
    return run(["verilator", "--lint-only", "-Wall", "lint.vlt", "-f", "files.f"], folder)


def random_settings(seed):
    rng = random.Random(seed)
    settings = {
        "array": f"{rng.randint(1, 9)}x{rng.randint(1, 9)}",
        "block_rows": rng.randint(2, 4),
        "bus_bits": 1 << rng.randint(5, 10),
        "dram_latency_cycles": rng.randint(1, 12),
        "sram_kib": rng.choice([6, 16, 200]),
        "max_dot_length": 32,
        "bits": f"w{rng.randint(2, 16)}a{rng.randint(2, 16)}",
        "rounding": ROUNDING_MODES[seed % 5],
        "scheme": rng.choice(["tuned", "uniform"]),
        "table_index_bits": rng.randint(1, 5),
        "activation_table_bits": rng.randint(2, 5),
        "token_ranges": seed % 3 == 1,
        "runtime_rotation": seed % 4 == 1,
    }
    optional = {
        "kv_bits": (2, 16),
        "probability_bits": (2, 16),
        "residual_bits": (10, 24),
        "accumulator_bits": (10, 30),
        "multiplier_bits": (1, 24),
        "score_bits": (6, 24),
        "exponential_bits": (2, 24),
        "sum_bits": (2, 32),
        "reciprocal_bits": (2, 16),
        "norm_bits": (4, 20),
    }
    return settings | {
        key: rng.randint(*ends) for key, ends in optional.items() if rng.random() < 0.5
    }


# Icarus is slow, so one machine runs the whole self-test, and each of the others one of its models.
SELF_TESTS = {0: ["bart"], 1: ["language model"], 2: MODELS, 3: ["t5"], 4: ["classifier"]}


@pytest.mark.parametrize("seed", SELF_TESTS)
def test_bits_and_counters_on_random_machines_widths_and_shapes(seed, tmp_path, monkeypatch):
    keep_self_tests(monkeypatch, SELF_TESTS[seed])
    design = Design().with_settings(random_settings(seed))
    circuit = make_circuit(design, "accelerator", reset=RESETS[seed % len(RESETS)])
    for name, content in accelerator_files(circuit, None, 1, 1, seed).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    compared = re.match(r"PASS: (\d+) comparisons", run_bench(tmp_path).stdout)
    assert int(compared[1]) > 60 * len(SELF_TESTS[seed])
    assert lint(tmp_path).stderr == ""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("hand-off")
    tiny_checkpoint("bart").save(out / "bart.safetensors")
    options = ["--top=accelerator", "--prefix=npu", "--beam=3", f"--out={out}"]
    assert main(["generate", *SMALL, *options, f"--checkpoint={out / 'bart.safetensors'}"]) == 0
    return out


def test_the_bench_fails_on_a_mutated_design(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    # The bench need go no further than the first logits.
    bench, script = tmp_path / "bench" / "bench.v", tmp_path / "bench" / "script.hex"
    peek, steps = re.search(r"PEEK = (\d)", bench.read_text())[1], script.read_text().splitlines()
    steps = steps[: [step[0] for step in steps].index(peek) + 20]
    script.write_text("\n".join(steps))
    bench.write_text(re.sub(r"STEPS = \d+", f"STEPS = {len(steps)}", bench.read_text()))

    text = (folder / "npu_accelerator.v").read_text()
    mutated = text.replace("$signed(activations[7:0]) *", "activations[7:0] *")
    assert mutated != text
    (tmp_path / "npu_accelerator.v").write_text(mutated)
    result = run_bench(tmp_path)
    assert result.returncode != 0
    assert re.search(r"line \d+ of script.hex: expected", result.stdout)


def test_it_synthesizes_without_latches_and_with_the_listed_memories(folder):
    # In a process of its own, since an assertion within Yosys would end this one.
    script = (
        "read_verilog npu_accelerator.v npu_accelerator_memories.v; "
        "synth -flatten -top npu_accelerator -run :fine -noshare -nofsm; check -assert; "
        "tee -o cells.txt stat"
    )
    program = f"from pyosys import libyosys as y; y.run_pass({script!r}, y.Design())"
    assert run([sys.executable, "-c", program], folder).returncode == 0
    cells = {
        name: int(n)
        for n, name in re.findall(r"(\d+) +\$(\w+)", (folder / "cells.txt").read_text())
    }
    assert not [name for name in cells if re.search("latch|div|mod|pow", name)]
    with (folder / "memories.csv").open() as listed:
        assert cells["mem_v2"] == sum(int(row["instances"]) for row in csv.DictReader(listed))


def test_no_register_has_an_initial_value(folder):
    text = "".join((folder / name).read_text() for name in (folder / "files.f").read_text().split())
    assert not re.search(r"\binitial\b|\breg [^;\n]*=", text)
    assert all(name.startswith("npu_") for name in re.findall(r"(?m)^module (\w+)", text))


def test_the_header_describes_the_image(folder):
    (folder / "driver.c").write_text(
        '#include <stdio.h>\n#include "npu_accelerator.h"\n'
        'int main(void) { printf("%zu %u %u %u %x", sizeof(struct npu_entry), NPU_IMAGE_BYTES,'
        " NPU_CACHE_SLOTS, NPU_FORCED_FIRST_TOKEN, NPU_PROGRAM_DECODE); }\n"
    )
    assert run(["cc", "-Wall", "-Werror", "driver.c", "-o", "driver"], folder).stderr == ""
    *numbers, decode = run(["./driver"], folder).stdout.split()
    assert list(map(int, numbers)) == [16, (folder / "image.bin").stat().st_size, 3, 0]
    assert re.search(
        rf"decode:\n  ; .*\n  0*{decode}  loop ", (folder / "programs.txt").read_text()
    )


def test_the_readme_leads_from_text_to_the_driver(folder):
    page = (folder / "README.md").read_text()
    [recipe] = re.findall(r"(?ms)^```python\n(.*?)^```", page)
    printed = run([sys.executable, "-I", "-c", recipe + "print(encode('Rain fell.'))"], folder)
    assert printed.stdout == f"{tiny_checkpoint('bart').tokenize(['Rain fell.'])[0]}\n"
    declared = (folder / "npu_driver.h").read_text()
    calls = set(re.findall(r"`npu_(?!accelerator)(\w+)`", page))
    assert "self_test" in calls and all(f"npu_{call}(" in declared for call in calls)
    assert "## What the memory system must provide" in page


@pytest.mark.parametrize("name", ["npu_driver.c", "tokenizer/tokenizer.json"])
def test_an_edited_driver_or_tokenizer_is_not_replaced(name, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / name).write_text("mine")
    with pytest.raises(InputError, match="was changed"), output_folder(copy, "generate") as out:
        out.replace_all({name: (folder / name).read_bytes()})
    assert (copy / name).read_text() == "mine"
