"""The script that regenerates reports/, on a page of its own, and the real pages' steps."""

import json
import re
import subprocess
import sys
from hashlib import sha256
from importlib import import_module

import pytest

from tests.docs.pages import ROOT

PAGE = """\
Before.

<!-- step: grow -->
```sh
echo grown >> "$DIARY"
cat seed.txt > out/plant.txt
```

<!-- step: harvest, needs grow -->
```sh
echo harvested >> "$DIARY"
test ! -e "$DIARY.storm"
cat plant.txt
```

<!-- output: harvest -->

stale

<!-- end -->

After.
"""


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "publish")
    return import_module


@pytest.fixture
def regenerate(script, monkeypatch, tmp_path):
    """Runs the script on PAGE, and gives the steps that it ran."""
    module, runs, diary = script("regenerate"), script("runs"), tmp_path / "diary"
    (tmp_path / "data" / "deep").mkdir(parents=True)
    (tmp_path / "data" / "deep" / "seed.txt").write_text(r"| wheat \1 |")
    (tmp_path / "page.md").write_text(PAGE)
    (tmp_path / "runs.json").write_text("{}")
    monkeypatch.setenv("DIARY", str(diary))
    monkeypatch.setattr(script("pages"), "pages", lambda: [tmp_path / "page.md"])
    monkeypatch.setattr(module, "ROOT", tmp_path)
    monkeypatch.setattr(module, "WORK", tmp_path / "work")
    monkeypatch.setattr(module.summaries, "write_all", lambda: None)
    monkeypatch.setattr(runs, "RUNS", tmp_path / "runs.json")
    monkeypatch.setattr(runs, "code_digest", lambda: "first")
    monkeypatch.setattr(runs, "commit", lambda: "0123abc")

    def run(*steps):
        diary.write_text("")
        monkeypatch.setattr(sys, "argv", ["regenerate", "--data", str(tmp_path / "data"), *steps])
        module.main()
        return diary.read_text().split()

    return run


def test_a_step_gets_its_inputs_and_its_output_replaces_the_old(regenerate, tmp_path):
    assert regenerate("harvest") == ["grown", "harvested"]
    assert (tmp_path / "page.md").read_text() == PAGE.replace("stale", r"| wheat \1 |")


def test_a_stopped_run_goes_on_from_the_step_that_failed(regenerate, tmp_path):
    (tmp_path / "diary.storm").touch()
    with pytest.raises(SystemExit, match="harvest failed"):
        regenerate()
    assert (tmp_path / "page.md").read_text() == PAGE
    assert list(json.loads((tmp_path / "runs.json").read_text())) == ["grow"]
    (tmp_path / "diary.storm").unlink()
    assert regenerate() == ["harvested"]
    assert regenerate() == []


def test_other_commands_or_other_code_run_again(regenerate, script, monkeypatch, tmp_path):
    regenerate()
    (tmp_path / "page.md").write_text(PAGE.replace("cat plant", "tac plant"))
    assert regenerate() == ["harvested"]
    monkeypatch.setattr(script("runs"), "code_digest", lambda: "second")
    assert regenerate() == ["grown", "harvested"]


def test_the_code_is_the_sources_without_what_steps_write(script, monkeypatch, tmp_path):
    runs = script("runs")
    monkeypatch.setattr(runs, "ROOT", tmp_path)
    runs.git("init", "--quiet")
    (tmp_path / "hwsim" / "cost" / "technologies").mkdir(parents=True)
    (tmp_path / ".gitignore").write_text("*.so")

    def is_code(name):
        before = runs.code_digest()
        (tmp_path / name).write_text("new")
        return runs.code_digest() != before

    assert all(map(is_code, ["hwsim/a.py", "hwsim/cost/technologies/45nm.toml", "constraints.txt"]))
    assert not any(map(is_code, [*runs.CHARACTERIZED, "hwsim/kernels.so", "README.md"]))


def test_no_step_is_costed_with_a_technology_that_another_writes(script):
    """Otherwise a new characterization would have to outdate it."""
    steps = script("pages").steps().values()
    assert [
        step.name for step in steps if re.search("--technology|technology=", step.commands)
    ] == []


def test_every_published_step_is_valid_shell(script):
    steps = script("pages").steps()
    assert {step.needs for step in steps.values()} <= {None, *steps}
    subprocess.run(["bash", "-n", "-c", "".join(s.commands for s in steps.values())], check=True)


def test_every_folder_of_results_comes_from_a_step(script):
    commands = "".join(step.commands for step in script("pages").steps().values())
    folders = [path.name for path in (ROOT / "reports").iterdir() if path.is_dir()]
    assert [name for name in folders if f"reports/{name}" not in commands] == []


def test_every_report_has_the_record_that_lets_hwsim_replace_it():
    for results in ROOT.glob("reports/*/results.json"):
        record = results.with_name(".hwsim-results.sha256").read_text()
        assert f"{sha256(results.read_bytes()).hexdigest()}  results.json" in record


def test_no_step_leaves_its_working_folder_in_a_page(script):
    work = script("regenerate").WORK.relative_to(ROOT).as_posix()
    assert [page for page in script("pages").pages() if work in page.read_text("utf-8")] == []


def test_the_summaries_on_the_pages_are_those_of_the_results(script):
    pages, texts = script("pages"), script("summaries").by_label()
    for label, content in texts.items():
        [page] = [page for page in pages.pages() if f"<!-- {label} -->" in page.read_text("utf-8")]
        text = page.read_text("utf-8")
        assert text == pages.filled(text, label, content), "run scripts/publish/summaries.py"
