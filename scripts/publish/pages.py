"""The steps that the pages of reports/ give, and the parts of a page that a program writes.

A step is a shell block with a comment on the line before it, as in `<!-- step: NAME -->` or
`<!-- step: NAME, needs OTHER -->`. What it prints goes between `<!-- output: NAME -->` and
`<!-- end -->`, if its page has those lines.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REPORTS = ROOT / "reports"

_STEP = re.compile(
    r"^<!-- step: ([\w-]+)(?:, needs ([\w-]+))? -->\n```sh\n(.*?)^```$", re.MULTILINE | re.DOTALL
)


@dataclass(frozen=True)
class Step:
    name: str
    # A step whose `out` folder has some of this one's inputs.
    needs: str | None
    commands: str
    page: Path


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(REPORTS.glob("*.md")), *sorted(REPORTS.glob("*/*.md"))]


def steps() -> dict[str, Step]:
    found = {}
    for page in pages():
        for name, needs, commands in _STEP.findall(page.read_text(encoding="utf-8")):
            if name in found:
                raise ValueError(f"{page} and {found[name].page} both have a step {name}")
            found[name] = Step(name, needs or None, commands, page)
    return found


def filled(page: str, label: str, content: str) -> str:
    """The page with `content` after the comment `label`, in place of what was there."""
    opening = f"<!-- {label} -->\n"
    before, found, rest = page.partition(opening)
    if not found:
        return page
    return f"{before}{opening}\n{content.strip()}\n\n{rest[rest.index('<!-- end -->') :]}"


def fill(page: Path, label: str, content: str) -> None:
    old = page.read_text(encoding="utf-8")
    if (new := filled(old, label, content)) != old:
        page.write_text(new, encoding="utf-8")
