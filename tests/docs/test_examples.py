"""Runs the tutorials and the Python page from top to bottom, as a reader would.

A tiny model stands in for each real one, and a few sentences for WMT and for the built-in samples.
A `text` block must be in the output of the block before it.
"""

import ast
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sacrebleu.dataset import DATASETS

from hwsim.cli import main
from hwsim.quantization.calibration import text as calibration_text
from hwsim.report import figures
from hwsim.tasks.translation import testset
from tests.docs.pages import ROOT, blocks, hwsim_commands, prose, statements
from tests.tiny_models import tiny_folder

DEVELOPMENT = ["Rain fell.", "It is late.", "She won."]
TEST = ["Snow fell.", "He left."]
BUILT_IN = {"calibration.en": DEVELOPMENT, "news.en": TEST, "news.de": TEST}
# Verilator takes half a minute to build it. equivalence/test_rtl_accelerator.py runs this command.
SLOW = "--backend rtl"


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Follows a page in a new folder. Returns what each command printed and each cell showed."""
    work, corpora = tmp_path / "my données", tmp_path / "sacrebleu"
    shutil.copytree(ROOT / "examples", work / "examples")
    # A folder is preferred to a download of the same name.
    shutil.copytree(tiny_folder("t5"), work / "google-t5" / "t5-small")
    for name, lines in BUILT_IN.items():
        write_lines(tmp_path / name, lines)
    monkeypatch.setattr(calibration_text, "_SAMPLE", tmp_path / "calibration.en")
    monkeypatch.setattr(testset, "_SAMPLE", tmp_path)
    for name, lines in (("wmt13", DEVELOPMENT), ("wmt14/full", TEST)):
        monkeypatch.setattr(DATASETS[name], "_outdir", str(corpora / name))
        for field in DATASETS[name].fieldnames("en-de"):
            write_lines(Path(DATASETS[name]._get_txt_file_path("en-de", field)), lines)
    monkeypatch.setenv("SACREBLEU", str(corpora))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(work)
    # Drawing would take longer than all else, and the report's own tests do it.
    blank = figures.Drawing({"svg": b"<svg/>"}, [])
    drawn = set(figures._FIGURES) - {"trials", "sensitivity"}  # Only a search has these two.
    monkeypatch.setattr(figures, "draw_all", lambda _: dict.fromkeys(drawn, blank))

    def command(statement):
        """`hwsim` runs in this process, which has already imported PyTorch."""
        if statement.startswith("hwsim "):
            [words] = hwsim_commands(statement)
            redirected = shlex.split(statement.partition(" < ")[2], comments=True)
            text = Path(*redirected).read_bytes() if redirected else b""
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
            capsys.readouterr()
            status, printed, complaint = main(words), *capsys.readouterr()
        else:
            run = subprocess.run(["bash", "-ec", statement], capture_output=True, text=True)
            status, printed, complaint = run.returncode, run.stdout, run.stderr
        assert status == statement.endswith("# exits with 1"), f"{statement}\n{printed}{complaint}"
        return printed

    def follow(name):
        outputs, variables = {}, {}
        for language, block in blocks(ROOT / "docs" / name):
            if language == "sh":
                quick = (statement for statement in statements(block) if SLOW not in statement)
                outputs |= {statement: command(statement) for statement in quick}
            elif language == "python":
                capsys.readouterr()
                outputs[block] = cell(block, variables) + capsys.readouterr().out
            else:
                assert block in list(outputs.values())[-1]
        return outputs

    return follow


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def cell(block, variables):
    """What a notebook would show: the value of a last expression."""
    tree = ast.parse(block)
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<cell>", "exec"), variables)
    value = last and eval(ast.unparse(last), variables)
    if value is None:
        return ""
    return value._repr_markdown_() if hasattr(value, "_repr_markdown_") else repr(value)


def output_of(outputs, words):
    [output] = (output for code, output in outputs.items() if words in code)
    return output


def test_explore_widths(follow):
    outputs = follow("tutorial-widths.md")
    page = Path("out/widths/report.html").read_text(encoding="utf-8")
    assert all(name in page for name in ("w4a4", "w8a8", "w6a6-floor-8x8"))
    assert len(output_of(outputs, "hwsim translate").splitlines()) == 4
    assert Path("out/wmt14/report.html").is_file()
    assert Path("out/search/report.html").is_file()


def test_a_language_model(follow):
    shutil.copytree(tiny_folder("gpt2"), "openai-community/gpt2")
    write_lines(Path("dev.txt"), DEVELOPMENT * 9)
    write_lines(Path("test.txt"), TEST * 20)
    outputs = follow("tutorial-language-model.md")
    page = Path("out/gpt2/report.html").read_text(encoding="utf-8")
    assert all(name in page for name in ("w8a8", "w4a8-b32", "mxint6"))
    assert output_of(outputs, "--max-new-tokens 8").count("\n") == 2
    hashes = [
        json.loads(text)["logits_sha256"] for code, text in outputs.items() if "--hash" in code
    ]
    assert hashes[0] == hashes[1]
    assert Path("out/both/report.html").is_file()


def test_size_a_machine(follow):
    printed = [text for code, text in follow("tutorial-sizing.md").items() if "estimate" in code]
    tables = re.findall(
        r"^\| Point .*?\n\n", prose(ROOT / "docs" / "tutorial-sizing.md"), re.M | re.S
    )
    for table, output in zip(tables, printed, strict=True):
        headers, _, *rows = (line.strip("| ").split(" | ") for line in table.strip().splitlines())
        assert all(f"  {header}" in output for header in headers[1:])
        assert all(f"\n{row[0].strip('`')} " in output for row in rows)


def test_generate_rtl(follow):
    outputs = follow("tutorial-rtl.md")
    assert output_of(outputs, "hwsim verify").startswith("PASS")
    assert json.loads(output_of(outputs, "hwsim estimate"))["name"] == "w6a6-8x4"
    promised = re.findall(r"^\| (`.*`) \|", prose(ROOT / "docs" / "tutorial-rtl.md"), re.MULTILINE)
    names = ", ".join(promised).replace("`", "").split(", ")
    assert [name for name in names if not Path("out/npu", name).exists()] == []


def test_cross_check(follow):
    outputs = follow("cross-check.md")
    assert "transposition" in output_of(outputs, "hwsim.compare(")


def test_python_and_what_a_notebook_shows(follow):
    outputs = follow("python.md")
    for call, shown in {
        "hwsim.translate(": r"Translation\(translations=\[[^][]*\], decode_seconds=[^][]*\)",
        "hwsim.estimate(": r"<Estimate w6a6-8x4: .* MB; a token takes [\d,]+ cycles and .*>",
        "hwsim.sweep(": r"(?s).*\n\| w4a4-8x4 .*",
        "hwsim.trace(": r"(?s).*encoder\.0\.ffn\.up.*",
        "hwsim.verify(": r"PASS: 0 of \d+ comparisons .*",
        "hwsim.synthesize(": r"(?s)argmax on Lattice iCE40.*LUTs.*",
        "hwsim.compare(": r"PASS: 0 of \d+ values differ in encoder.0.ffn.up",
    }.items():
        assert re.fullmatch(shown, output_of(outputs, call)), call
