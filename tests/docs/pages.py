"""The manual's pages, and the code in them."""

import re
import shlex
from pathlib import Path
from string import Template

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("reports/*.md")), *sorted(ROOT.glob("docs/*.md"))]

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A command with its here-document, or else a line with its continuations.
_STATEMENT = re.compile(r"^[^\n]*<<(\w+)\n.*?^\1$|^(?:[^\n]*\\\n)*[^\n]+", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and the content of each fenced block."""
    return _FENCE.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def spans(page):
    """The code within sentences and tables."""
    return [" ".join(code.split()) for _, code in re.findall(r"(`+)([^`].*?)\1", prose(page), re.S)]


def statements(block):
    return [found[0].replace("\\\n", "") for found in _STATEMENT.finditer(block)]


def hwsim_commands(block):
    """The words after each `hwsim` of a shell block, up to a pipe or a redirection."""
    variables = dict(re.findall(r'^(\w+)="(.*?)"', block, re.MULTILINE))
    for statement in statements(block):
        if found := re.search(r"(?:^|[|&;(] *)hwsim (.*)", statement):
            command = Template(found[1]).safe_substitute(variables)
            yield shlex.split(re.split(r" 2?[<>|&]", command)[0], comments=True)
