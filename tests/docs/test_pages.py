"""What can be checked of every page without running it."""

import ast
import inspect
import re

import pytest

import hwsim
from hwsim.backends import BACKENDS
from hwsim.circuit.top_level import TOPS
from hwsim.cli import options
from hwsim.cli.parser import build_parser
from hwsim.design.file import setting_name
from hwsim.explore.grid import Running, case_grid
from tests.docs.pages import PAGES, ROOT, blocks, hwsim_commands, prose, spans

PARSER, COMMANDS = build_parser()

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def check_command(words):
    arguments = PARSER.parse_args(words)
    assert getattr(arguments, "top", "array") in TOPS
    assert getattr(arguments, "backend", "fast") in BACKENDS
    arguments.design = None  # That file is the reader's.
    if "vary" in arguments:
        case_grid(**options.grid_from(arguments), usual=Running())
    elif "set" in arguments:
        options.design_from(arguments)


def anchors(page):
    """The names that GitHub gives to the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_commands_parse_and_name_valid_settings(page):
    for language, block in blocks(page):
        for words in hwsim_commands(block) if language in ("sh", "") else ():
            check_command(words)


@pytest.mark.parametrize(
    "block",
    [
        "hwsim sweep --bit 8",
        "echo a | hwsim translate  # no checkpoint",
        "hwsim sweep --bits 8 \\\n    --vary residual=8,12",
        'MORE="--set rounding=up"\nhwsim verify $MORE > log',
    ],
)
def test_a_wrong_command_would_be_found(block):
    [words] = hwsim_commands(block)
    with pytest.raises(hwsim.InputError):
        check_command(words)


@each_page
def test_sentences_name_real_commands_options_and_functions(page):
    for span in spans(page):
        if found := re.match(r"hwsim (\w+)", span):
            known = re.findall(r"--[\w-]+", COMMANDS[found[1]].format_help())
            assert set(re.findall(r"--[\w-]+", span)) <= set(known), span
        for key in re.findall(r"--(?:set|vary) '?([a-z][^=\s]*)=", span):
            assert key in Running._fields or setting_name(key)
        if found := re.match(r"hwsim\.(\w+)", span):
            assert hasattr(hwsim, found[1]) or (ROOT / "hwsim" / found[1]).is_dir(), span


@each_page
def test_python_examples_fit_the_signatures(page):
    for tree in (ast.parse(block) for language, block in blocks(page) if language == "python"):
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            if found := re.fullmatch(r"hwsim\.(\w+)", ast.unparse(call.func)):
                keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
                inspect.signature(getattr(hwsim, found[1])).bind(*call.args, **keywords)


@each_page
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_python_page_names_every_public_name():
    text = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in hwsim.__all__ if not re.search(rf"[`.]{name}\b", text)] == []
