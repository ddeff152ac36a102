"""Liberty's two small languages: its nested groups of attributes, and its Boolean functions."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

# These bound the time and the memory that any file can take. Real groups nest about 8 deep.
MAX_DEPTH = 32
MAX_TOKENS = 6_000_000
MAX_TOKEN_BYTES = 100_000
MAX_FUNCTION_CHARACTERS = 2_000

# No branch can fail once it has begun, so no input makes the search go back.
_TOKEN = re.compile(
    rb"""[ \t\f,]*(?:\\[ \t]*\r?\n?[ \t]*)?(?:
        (?P<mark>[(){}:;])\s*
      | (?P<quoted>"[^"]*(?:(?<=\\)"[^"]*){0,100}"?)
      | (?P<newline>[\r\n]\s*|\Z)
      | (?P<ignored>\\[ \t]*\r?\n?|,|/\*.*?(?:\*/|\Z)|//[^\r\n]*)
      | (?P<word>.[^\s(){}:;,"\\/]*(?:/(?![*/])[^\s(){}:;,"\\/]*){0,100})
    )""",
    re.VERBOSE | re.DOTALL,
)
_WORD, _NEWLINE = "word", "newline"
_PROGRESS_TOKENS = 50_000

NOT, XOR, AND, OR = "!", "^", "&", "|"
_BINDING = {NOT: 4, XOR: 3, AND: 2, OR: 1, "(": 0}
_BINARY = {"^": XOR, "&": AND, "*": AND, "|": OR, "+": OR}


@dataclass(slots=True)
class Group:
    """`kind (names) { ... }`. Quotes are gone, and a list of values is joined by spaces."""

    kind: str
    names: tuple[str, ...]
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Group"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""

    def text(self, key: str) -> str:
        """An attribute's last value, or nothing."""
        return self.attributes.get(key, "")

    def groups(self, kind: str) -> list["Group"]:
        return [child for child in self.children if child.kind == kind]


def parse(content: bytes, advance: Callable[[int], object] = lambda _: None) -> list[Group]:
    """A file's outermost groups, or a ValueError. `advance` is told of the bytes as they pass."""
    # Counting is much quicker than parsing, so it comes first.
    if len(content) > MAX_TOKENS and next(islice(_TOKEN.finditer(content), MAX_TOKENS, None), None):
        raise ValueError(f"it is past the limit of {MAX_TOKENS:,} words and marks")
    return _Parser(content, advance).groups()


class _Parser:
    """Holds one token, whose kind is a punctuation mark, `_WORD`, `_NEWLINE`, or "" at the end."""

    def __init__(self, content: bytes, advance: Callable[[int], object]) -> None:
        self._content, self._offset = content, 0
        self._tokens = self._scan(advance)
        self._kind = self._word = ""
        self._next()

    def groups(self) -> list[Group]:
        stack = [Group("file", ())]
        while self._kind:
            if self._kind in (";", _NEWLINE):
                self._next()
            elif self._kind == "}" and len(stack) > 1:
                stack.pop()
                self._next()
            elif group := self._statement(stack[-1]):
                stack[-1].children.append(group)
                stack.append(group)
                if len(stack) > MAX_DEPTH + 1:
                    raise ValueError(f"its groups nest over {MAX_DEPTH} deep {self._place()}")
        if len(stack) > 1:
            raise ValueError("it breaks off at its end")
        return stack[0].children

    def _statement(self, parent: Group) -> Group | None:
        """Store an attribute in `parent`, or return the group that opens."""
        key = self._word
        self._expect(_WORD)
        if self._accept(":"):
            # The semicolon is often left out, so the end of the line ends a value too.
            words = self._words_among(_WORD)
            if not words or self._kind not in (";", "}", _NEWLINE):
                raise self._broken()
        else:
            self._expect("(")
            words = self._words_among(_WORD, _NEWLINE, ":")
            self._expect(")")
            if self._accept("{"):
                return Group(key, tuple(words))
        parent.attributes[key] = " ".join(words)
        return None

    def _words_among(self, *kinds: str) -> list[str]:
        words = []
        while self._kind in kinds:
            if self._kind == _WORD:
                words.append(self._word)
            self._next()
        return words

    def _accept(self, kind: str) -> bool:
        self._pass_newlines()
        if self._kind != kind:
            return False
        self._next()
        return True

    def _expect(self, kind: str) -> None:
        if not self._accept(kind):
            raise self._broken()

    def _pass_newlines(self) -> None:
        while self._kind == _NEWLINE:
            self._next()

    def _next(self) -> None:
        self._kind, self._word = next(self._tokens, ("", ""))

    def _scan(self, advance: Callable[[int], object]) -> Iterator[tuple[str, str]]:
        told = 0
        for count, token in enumerate(_TOKEN.finditer(self._content), 1):
            kind = str(token.lastgroup)
            self._offset, end = token.span(kind)
            if count % _PROGRESS_TOKENS == 0:
                advance(end - told)
                told = end
            if kind == _NEWLINE:
                yield _NEWLINE, ""
            elif kind == "mark":
                yield token[kind].decode(), ""
            elif kind != "ignored":
                if end - self._offset > MAX_TOKEN_BYTES:
                    raise ValueError(f"a value has over {MAX_TOKEN_BYTES:,} bytes {self._place()}")
                yield _WORD, token[kind].strip(b'"').decode("utf-8", "replace")

    def _broken(self) -> ValueError:
        return ValueError(f"it breaks off {self._place()}")

    def _place(self) -> str:
        content, offset = self._content, self._offset
        if offset == len(content):
            return "at its end"
        start, number = content.rfind(b"\n", 0, offset) + 1, content.count(b"\n", 0, offset) + 1
        line = content[start : start + 200].partition(b"\n")[0].decode("utf-8", "replace")
        return f"at line {number}, {line.strip()[:60]!r}"


@lru_cache(maxsize=4096)
def postfix(function: str) -> tuple[str, ...]:
    """A Boolean function's names, constants and operators, each operator after its operands."""
    if len(function) > MAX_FUNCTION_CHARACTERS:
        raise ValueError(f"a Boolean function has over {MAX_FUNCTION_CHARACTERS:,} characters")
    malformed = ValueError(f"{function!r} is not a Boolean function")
    done: list[str] = []
    waiting: list[str] = []

    def finish(binding: int) -> None:
        while waiting and _BINDING[waiting[-1]] >= binding:
            done.append(waiting.pop())

    after_operand = False
    for token in re.findall(r"""[!'^&*|+()]|[^!'^&*|+()\s\\"]+""", function):
        follows_operand = token in _BINARY or token in ("'", ")")
        if follows_operand and not after_operand:
            raise malformed
        if after_operand and token not in ("'", ")"):
            # Two operands side by side are an AND.
            operator = _BINARY.get(token, AND)
            finish(_BINDING[operator])
            waiting.append(operator)
        if token == ")":
            finish(_BINDING[OR])
            if not waiting:
                raise malformed
            waiting.pop()
        elif token in (NOT, "("):
            waiting.append(token)
        elif token not in _BINARY:
            done.append(NOT if token == "'" else token)
        after_operand = token not in (*_BINARY, NOT, "(")
    finish(_BINDING[OR])
    if waiting or not after_operand:
        raise malformed
    return tuple(done)
