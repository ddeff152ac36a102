import gzip
import io

import pytest

from hwsim import InputError
from hwsim.files import MIB, decode_text, read_json, read_text, read_toml
from hwsim.files.reading import MAX_NESTING


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_gzip_and_a_byte_order_mark_change_nothing(pack, encoding):
    assert decode_text(io.BytesIO(pack("Grüße\r\n".encode(encoding))), "x") == "Grüße\r\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_holds_for_the_unpacked_text(pack):
    assert len(decode_text(io.BytesIO(pack(b"a" * MIB)), "x", MIB)) == MIB
    with pytest.raises(InputError, match="x holds more than the limit of 1 MiB"):
        decode_text(io.BytesIO(pack(b"a" * (MIB + 1))), "x", MIB)


def test_a_gzip_of_four_gigabytes_is_refused_without_unpacking_it(tmp_path):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"a" * 16 * MIB) * 256)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_text(tmp_path / "bomb.gz")


def test_a_file_without_end_is_refused():
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_text("/dev/zero")


@pytest.mark.parametrize("depth", [MAX_NESTING + 2, 400, 20_000])
@pytest.mark.parametrize(
    "nested",
    [
        lambda depth: "a = " + "[" * depth + "]" * depth,
        lambda depth: "a = " + "{a = " * depth + "1" + "}" * depth,
        lambda depth: "a" + ".a" * depth + " = 1",
        lambda depth: "[a" + ".a" * depth + "]",
    ],
)
def test_deep_toml_is_refused(nested, depth, tmp_path):
    (tmp_path / "deep").write_text(nested(depth))
    with pytest.raises(InputError, match="nested more than 32 deep"):
        read_toml(tmp_path / "deep", "design")


@pytest.mark.parametrize("depth", [MAX_NESTING + 2, 400, 20_000])
def test_deep_json_is_refused(depth, tmp_path):
    (tmp_path / "deep").write_text('{"a": ' * depth + "1" + "}" * depth)
    with pytest.raises(InputError, match="nested more than 32 deep"):
        read_json(tmp_path / "deep")


def test_dots_in_comments_and_numbers_are_no_nesting(tmp_path):
    (tmp_path / "flat").write_text(f"# {'.' * 99}\na = [{'1.5, ' * 99}]")
    assert read_toml(tmp_path / "flat", "design") == {"a": [1.5] * 99}
