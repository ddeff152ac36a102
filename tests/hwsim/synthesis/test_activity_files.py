"""Every pin that OpenSTA finds in the exported netlist has its net's activity, in both files."""

import re
from collections import Counter

import pytest
from vcd.reader import TokenKind, tokenize

import hwsim
from hwsim import Design
from hwsim.synthesis.activity_files import _saif_name
from hwsim.synthesis.gate_level import MappedCircuit
from tests.hwsim.synthesis.test_opensta import opensta
from tests.tiny_library import liberty

TOP = "hwsim_argmax"
LIST_PINS = """\
foreach pin [get_pins */*] {
  if {[get_property $pin direction] != "internal"} {
    puts "pin [get_full_name $pin] [get_full_name [$pin net]]"
  }
}
foreach port [get_ports *] { puts "port [get_full_name $port]" }"""
# What OpenSTA's SAIF scanner takes for a name.
SAIF_NAME = re.compile(r"[A-Za-z_][\w$\[\]\\.]*")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("activity")
    (folder / "cells.lib").write_text(liberty())
    design = Design().with_settings({"bits": 3, "array": "2x2"})
    test_runs = MappedCircuit.test_runs
    with pytest.MonkeyPatch.context() as patch:
        # One run, so that the waveform has no seams.
        patch.setattr(MappedCircuit, "test_runs", lambda *given: test_runs(*given)[:1])
        hwsim.synthesize(design, top="argmax", liberty=folder / "cells.lib", vcd=True, out=folder)
    return folder


def read_saif(path):
    """The duration, and each entry's high time and toggles by its path below the top."""
    stack = [[]]
    for token in re.findall(r"[()]|[^\s()]+", path.read_text()):
        if token == "(":
            stack.append([])
        else:
            item = stack.pop() if token == ")" else token
            stack[-1].append(item)
    [[[_, *header, (_, top, *contents)]]] = stack
    duration = next(int(group[1]) for group in header if group[0] == "DURATION")

    def entries(scope, groups):
        for kind, *rest in groups:
            if kind == "INSTANCE":
                yield from entries(f"{rest[0]}/", rest[1:])
                continue
            assert kind == "NET"
            for name, *states in rest:
                assert SAIF_NAME.fullmatch(name) and not re.search(r"(?<!\\)[][]", name)
                counts = {state: int(count) for state, count in states}
                assert counts["T0"] + counts["T1"] == duration
                yield scope + name.replace("\\", ""), (counts["T1"], counts["TC"])

    assert top == TOP
    return duration, dict(entries("", contents))


def test_every_pin_has_the_activity_of_its_net(folder):
    duration, activity = read_saif(folder / f"{TOP}_mapped.saif")
    log = opensta(folder, ["cells.lib", f"{TOP}_mapped_memories.lib"], TOP, [LIST_PINS])
    net_of = dict(re.findall(r"(?m)^pin (\S+) (\S+)$", log))
    assert set(net_of) == {name for name in activity if "/" in name}
    assert set(re.findall(r"(?m)^port (\S+)$", log)) < set(activity)
    assert any(pin.endswith("/read_data[1]") for pin in net_of)

    activity |= {"one_": (duration, 0), "zero_": (0, 0)}
    assert {pin: activity[pin] for pin in net_of} == {p: activity[n] for p, n in net_of.items()}
    assert sum(activity[pin][1] > 0 for pin in net_of) > len(net_of) / 2


def test_another_reader_finds_the_same_toggles_in_the_waveform(folder):
    duration, activity = read_saif(folder / f"{TOP}_mapped.saif")
    codes, changes, scopes, kinds = {}, Counter(), [], []
    with (folder / f"{TOP}_mapped.vcd").open("rb") as file:
        for token in tokenize(file):
            kinds.append(token.kind)
            if token.kind is TokenKind.SCOPE:
                scopes.append(token.scope.ident)
            elif token.kind is TokenKind.UPSCOPE:
                scopes.pop()
            elif token.kind is TokenKind.VAR:
                codes["/".join([*scopes[1:], token.var.ref_str])] = token.var.id_code
            elif token.kind is TokenKind.CHANGE_SCALAR:
                changes[token.scalar_change.id_code] += 1
    assert token.time_change == duration
    assert kinds.index(TokenKind.DUMPVARS) < kinds.index(TokenKind.CHANGE_SCALAR)
    assert set(codes) == set(activity) and set(codes.values()) == set(changes)
    # A first value is no toggle, and the waveform lacks those at the two ends of a run.
    excess = [toggles - (changes[codes[name]] - 1) for name, (_, toggles) in activity.items()]
    assert min(excess) == 0 and max(excess) <= 2


def test_a_name_is_never_a_keyword_of_saif():
    assert list(map(_saif_name, ["TC", "TCK", "a$b[3]"])) == [r"T\C", "TCK", r"a\$b\[3\]"]
