"""Random Liberty text: what is well formed reads back, and what is not is refused in one line."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hwsim import InputError
from hwsim.synthesis.liberty_syntax import Group, parse, postfix
from hwsim.synthesis.library import load_library
from tests.tiny_library import liberty

WORDS = st.text("abXY019_.-[]", min_size=1, max_size=4)
VALUES = WORDS | st.text("a1 ,;:(){}/*\né", max_size=6)
GAPS = st.sampled_from(["", " ", "\t", " \\\n ", " \\\r\n", "/* ; } \n */"])
ENDS = st.sampled_from([";", " ;\r\n", "\n", "; // a { note\n"])
PIECES = re.findall(r"\w+|\W", liberty(["INV", "BUF", "NAND2", "DFF", "ICG"], ranges=True))


def groups(children):
    names = st.lists(VALUES, max_size=2).map(tuple)
    return st.builds(Group, WORDS, names, st.dictionaries(WORDS, VALUES, max_size=3), children)


def written(group, draw):
    def value(text):
        bare = re.fullmatch(r"[\w.\[\]-]+", text) and draw(st.booleans())
        return draw(GAPS) + (text if bare else f'"{text}"') + draw(GAPS)

    text = f"{group.kind}{draw(GAPS)}({','.join(map(value, group.names))}){draw(GAPS)}{{"
    for key, content in group.attributes.items():
        form = draw(st.sampled_from([":{}", "({})"]))
        text += key + draw(GAPS) + form.format(value(content)) + draw(ENDS)
    return text + "".join(written(child, draw) for child in group.children) + "}"


@settings(max_examples=40)
@given(
    st.recursive(groups(st.builds(list)), lambda g: groups(st.lists(g)), max_leaves=4), st.data()
)
def test_groups_read_back_however_they_are_laid_out(group, data):
    assert parse(written(group, data.draw).encode()) == [group]


@settings(max_examples=100)
@given(st.randoms(use_true_random=True), st.integers(1, 3))
def test_a_damaged_library_loads_or_is_refused_in_one_line(tmp_path_factory, rng, faults):
    pieces = list(PIECES)
    for _ in range(faults):
        stray = rng.choice(["", "\\", "/*", "\0", "é", "-1", "1e999", rng.choice(PIECES)])
        pieces[rng.randrange(len(pieces))] = stray
    path = tmp_path_factory.getbasetemp() / "damaged.lib"
    path.write_text("".join(pieces), encoding="utf-8")
    try:
        assert load_library(path).flop.inputs
    except InputError as error:
        assert "damaged.lib" in str(error) and "\n" not in str(error)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("A + B * C", "A B C & |"),
        ("A B ^ C", "A B C ^ &"),
        ("!A B'", "A ! B ! &"),
        ("(A|B)'(!(C))", "A B | ! C ! &"),
        ("!A^B ^ 1", "A ! B ^ 1 ^"),
        ("A !!D[0]", "A D[0] ! ! &"),
    ],
)
def test_not_binds_first_then_xor_then_and_then_or(function, expected):
    assert postfix(function) == tuple(expected.split())


@pytest.mark.parametrize("function", ["", "A &", "& A", "(A", "A)", "()", "A | | B", "'A", "A !"])
def test_a_malformed_function_is_refused(function):
    with pytest.raises(ValueError, match="not a Boolean function"):
        postfix(function)
