"""The driver as source. tests/equivalence runs it on the RTL."""

import re
import subprocess

import pytest

from hwsim import Design
from hwsim.circuit.top_level import make_circuit
from hwsim.compiler import compile_graph
from hwsim.compiler.descriptor import FIELDS
from hwsim.compiler.memory_map import CACHE_LINE_BYTES, DESCRIPTOR_BYTES, Kind
from hwsim.export.driver import c_header, driver_files
from tests.docs.pages import ROOT, blocks
from tests.equivalence.c_drivers import driver
from tests.tiny_models import tiny_checkpoint

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Wshadow", "-Werror", "-ffreestanding"]
C99, CPP = ["cc", "-std=c99"], ["c++", "-x", "c++", "-std=c++11"]


def write_sources(folder, prefix, family=None):
    checkpoint = family and tiny_checkpoint(family)
    circuit = make_circuit(Design(), "accelerator", checkpoint, prefix)
    executable = checkpoint and compile_graph(checkpoint.graph, circuit.design)
    header = {f"{circuit.module}.h": c_header(circuit, checkpoint, executable)}
    for name, text in (header | driver_files(circuit)).items():
        (folder / name).write_text(text)


def output_of(command, folder):
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout


@pytest.mark.parametrize(
    ("compiler", "family"),
    [([*C99, "-O2"], "t5"), ([*C99, "-Os"], "gpt2"), ([*CPP, "-O2"], "bert"), (CPP, None)],
)
def test_it_builds_without_warnings_or_libraries_beside_any_header(compiler, family, tmp_path):
    write_sources(tmp_path, "npu", family)
    output_of([*compiler, *STRICT, "-fno-stack-protector", "-c", "npu_driver.c"], tmp_path)
    assert output_of(["nm", "--undefined-only", "npu_driver.o"], tmp_path) == ""
    names = output_of(["nm", "--extern-only", "-j", "npu_driver.o"], tmp_path).split()
    assert "npu_open" in names and all(name.startswith("npu_") for name in names)


def test_one_models_header_never_hides_anothers(tmp_path):
    write_sources(tmp_path, "npu", "t5")
    (tmp_path / "other").mkdir()
    write_sources(tmp_path / "other", "npu", "gpt2")

    def build(*headers, macro):
        source = "".join(f'#include "{each}"\n' for each in headers) + f"int value = {macro};\n"
        (tmp_path / "main.c").write_text(source)
        command = [*C99, *STRICT, "-fsyntax-only", "main.c"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    assert build("other/npu_accelerator.h", "npu_driver.h", macro="NPU_MAX_CONTEXT") == ""
    assert build("npu_driver.h", "npu_accelerator.h", macro="NPU_MAX_STEPS") == ""
    hidden = build("npu_driver.h", "other/npu_accelerator.h", macro="NPU_MEMORY_BYTES")
    assert "include only one, before npu_driver.h" in hidden


def test_the_listings_of_the_manual_build(tmp_path):
    write_sources(tmp_path, "hwsim", "t5")
    listings = [text for language, text in blocks(ROOT / "docs" / "driver.md") if language == "c"]
    (tmp_path / "firmware.c").write_text("".join(listings))
    output_of([*C99, "-Wall", "-Wextra", "-Werror", "-c", "firmware.c"], tmp_path)
    assert "hwsim_translate" in output_of(["nm", "firmware.o"], tmp_path)


def test_each_result_has_its_own_text_and_is_in_the_manual():
    library, results = driver()
    texts = {library.hwsim_result_text(n) for n in range(len(results) + 1)}
    assert len(texts) == len(results) + 1
    named = re.findall(r"HWSIM_(\w+)", (ROOT / "docs" / "driver.md").read_text(encoding="utf-8"))
    assert set(results) <= set(named)


def test_the_descriptor_fits_its_room():
    assert 4 * sum(field.words for field in FIELDS.values()) <= DESCRIPTOR_BYTES


@pytest.mark.parametrize("family", ["t5", "gpt2", "bert"])
def test_no_cache_line_of_the_hosts_regions_holds_anything_else(family):
    checkpoint = tiny_checkpoint(family)
    design = Design(checkpoint.numerics).with_settings({"bus_bits": 32, "sram_kib": 32})
    memory = compile_graph(checkpoint.graph, design, batch=3).memory

    def lines(region):
        last = region.address + region.size - 1
        return set(range(region.address // CACHE_LINE_BYTES, last // CACHE_LINE_BYTES + 1))

    regions = [region for region in memory.regions.values() if not region.on_chip]
    hosts = [region for region in regions if region.kind is Kind.HOST]
    assert (len(hosts), memory.memory_bytes % CACHE_LINE_BYTES) == (3, 0)
    for host in hosts:
        assert [each.name for each in regions if lines(each) & lines(host)] == [host.name]
