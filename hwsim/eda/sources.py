"""A user's Verilog files as one text, so that no path of theirs reaches a tool or a makefile."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hwsim.errors import InputError
from hwsim.files import read_text

_STRING = r'"(?:\\.|[^"\\\n])*"'
_COMMENT_OR_STRING = rf"//[^\n]*|/\*.*?\*/|{_STRING}"
_INCLUDE = re.compile(rf'`include\s*"([^"\n]+)"|{_COMMENT_OR_STRING}', re.DOTALL)
_MODULE = re.compile(r"\bmodule\s+(?:automatic\s+|static\s+)?([A-Za-z_][\w$]*)", re.ASCII)


@dataclass(frozen=True)
class Sources:
    """`origins` has the file and line, such as `pe.v:12`, of each line of `text`."""

    text: str
    origins: tuple[str, ...] = ()

    def place(self, line: int) -> str:
        return self.origins[min(line, len(self.origins)) - 1] if self.origins else f"line {line}"

    def modules(self) -> list[str]:
        return list(dict.fromkeys(_MODULE.findall(self._code())))

    def roots(self) -> list[str]:
        """The modules that no other one places."""
        code = re.sub(r"\bendmodule\s*:\s*[\w$]+", "", _MODULE.sub("", self._code()))
        placed = set(re.findall(r"(?<![\w$.])([\w$]+)(?=\s*#|\s+[\w$\\]\S*\s*[(\[])", code))
        return [name for name in self.modules() if name not in placed]

    def without_tasks(self, names: Sequence[str]) -> "Sources":
        """With an empty block for each call of these system tasks. No line moves."""
        call = rf"(?<![\w$])\$(?:{'|'.join(names)})\s*(?:\((?:{_STRING}|[^;\"])*\)\s*)?;"

        def emptied(found: re.Match[str]) -> str:
            return " begin end" + "\n" * found[1].count("\n") if found[1] else found[0]

        text = re.sub(f"({call})|{_COMMENT_OR_STRING}", emptied, self.text, flags=re.DOTALL)
        return Sources(text, self.origins)

    def _code(self) -> str:
        return re.sub(_COMMENT_OR_STRING, " ", self.text, flags=re.DOTALL)


def read_sources(
    files: Sequence[Path],
    include: Sequence[Path] = (),
    defines: Mapping[str, int | str] | None = None,
) -> Sources:
    """`files` in order, with their includes in place. Those are sought beside them, too."""
    folders = [*include, *(file.parent for file in files)]
    lines = [
        (f"`define {name} {value if isinstance(value, str) else int(value)}", f"the define {name}")
        for name, value in (defines or {}).items()
    ]
    for file in {file.resolve(): file for file in files}.values():
        lines += _lines(file, folders, ())
    return Sources("".join(f"{line}\n" for line, _ in lines), tuple(at for _, at in lines))


def typed_path(folder: Path, text: str) -> Path:
    """A path from a file in `folder`, which may have been written on Windows."""
    return folder / text.replace("\\", "/")


def _lines(path: Path, folders: list[Path], within: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    """Each line and its origin, with the included files in place. `within` are including this."""
    text, start, line = _text(path), 0, 1
    within = (*within, path.resolve())
    for found in _INCLUDE.finditer(text):
        if not found[1]:
            continue
        places = (typed_path(folder, found[1]) for folder in (path.parent, *folders))
        # One that is missing may be under an `ifdef. If not, the simulator will say so.
        if included := next(filter(Path.is_file, places), None):
            before = text[start : found.start()].split("\n")
            yield from ((each, f"{path}:{n}") for n, each in enumerate(before, line))
            start, line = found.end(), line + len(before) - 1
            # Headers may include each other, behind guards.
            if included.resolve() not in within:
                yield from _lines(included, folders, within)
    yield from ((each, f"{path}:{n}") for n, each in enumerate(text[start:].split("\n"), line))


def _text(path: Path) -> str:
    if path.suffix.lower() in (".vhd", ".vhdl"):
        raise InputError(f"{path} is VHDL: convert it to Verilog, as with ghdl synth --out=verilog")
    # Only comments hold more than ASCII, so those in another encoding do no harm.
    return read_text(path, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
