from zlib import crc32

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwsim_rtl import isa


def values_of(name):
    def value(field):
        lowest = -(1 << field.bits - 1) * field.signed
        constant = st.integers(lowest, lowest + (1 << field.bits) - 1)
        with_register = st.builds(isa.Operand, st.integers(1, 15), constant)
        return constant | with_register if field.is_operand else constant

    fields = {key: value(isa.FIELDS[key]) for key in isa.OPCODES[name].fields}
    return st.tuples(st.just(name), st.fixed_dictionaries(fields))


@given(st.sampled_from(list(isa.OPCODES)).flatmap(values_of))
def test_every_instruction_reads_back_as_it_was_written(instruction):
    word = isa.encode(*instruction)
    assert word < 1 << isa.INSTRUCTION_BITS
    assert isa.decode(word) == instruction


def test_the_disassembly_leaves_out_defaults():
    fields = {"address": isa.Operand(3, 0x40), "rows": isa.Operand(5), "columns": 1, "space": 1}
    text = isa.disassemble(isa.encode("load", {**fields, "wait": 6}))
    assert text == "load wait=vector+store address=r3+0x40 rows=r5 space=operands"


def test_the_encoding_is_that_of_its_version():
    """Stored images depend on it. If this has to change, raise the version."""
    codes = [(name, opcode.code) for name, opcode in isa.OPCODES.items()]
    places = [(name, isa.OFFSETS[name], field.bits) for name, field in isa.FIELDS.items()]
    assert (isa.VERSION, crc32(repr((codes, places)).encode())) == (3, 0xF08A98C3)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("halt", {"rows": 1}),
        ("load", {"bits": 2048}),
        ("load", {"address": -1}),
        ("load", {"stride": isa.Operand(1)}),
        ("load", {"rows": isa.Operand(16)}),
    ],
)
def test_what_does_not_fit_is_refused(name, fields):
    with pytest.raises(ValueError, match=r"has no field|cannot hold"):
        isa.encode(name, fields)
