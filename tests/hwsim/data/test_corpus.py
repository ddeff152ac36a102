import gzip

import pytest

from hwsim.data import read_lines, read_parallel, split_lines
from hwsim.errors import InputError

SENTENCES = ["Grüße aus Köln.", 'He said, "3 < 4".', "Ça va ?"]
CLEAN = "\n".join(SENTENCES) + "\n"
SGML = '<srcset setid="news" srclang="any">\n<doc docid="1">\n<seg id="1">Hello.</seg>\n'


def write(folder, *texts):
    paths = [folder / f"côté {number}.txt" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode())
    return paths


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "bom"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n", " \t\n"])
@pytest.mark.parametrize("terminated", [True, False])
def test_every_way_of_saving_gives_the_same_sentences(pack, mark, line_end, terminated):
    text = mark + line_end.join(SENTENCES) + line_end * terminated
    assert split_lines(pack(text.encode()), "text") == SENTENCES


def test_files_joined_with_their_byte_order_marks():
    assert split_lines(2 * CLEAN.encode("utf-8-sig"), "text") == 2 * SENTENCES


@pytest.mark.parametrize("inner", [*"\x85\u2028\u2029\r\v\f\x1c\t\xa0", "  "])
def test_any_white_space_inside_a_sentence_is_one_space(inner):
    assert split_lines(f"one{inner}two\nthree\n".encode(), "text") == ["one two", "three"]


@pytest.mark.parametrize(
    ("data", "lines"),
    [(b"", []), (b"\n", [""]), (b"\na\n \t\nb\n\n", ["", "a", "", "b", ""])],
)
def test_blank_lines_stay_in_place(data, lines):
    assert split_lines(data, "text") == lines


@pytest.mark.parametrize("line", ["<b>Bold</b> move.", "<doctor> is a tag.", ">>de<< Hello."])
def test_angle_brackets_are_text(line):
    assert split_lines(line.encode(), "text") == [line]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CLEAN.encode("utf-16"), "UTF-16"),
        ("Plain ASCII.\n".encode("utf-16-le"), "UTF-16"),
        ("Fine.\nGrüße.\n".encode("cp1252"), r"not UTF-8 \(byte 0xfc on line 2\)"),
        (b"\xef\xbb\xbfa\nb\n\xe9\n", r"not UTF-8 \(byte 0xe9 on line 3\)"),
        (SGML.encode(), "SGML"),
        (gzip.compress(b'\n<?xml version="1.0"?>\n<dataset/>'), "XML"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged gzip"),
    ],
    ids=["utf-16", "utf-16-no-mark", "cp1252", "bad-byte-after-mark", "sgml", "xml", "cut-gzip"],
)
def test_what_is_not_plain_text_is_refused_by_cause(data, cause):
    with pytest.raises(InputError, match=f"^standard input .*{cause}.*;") as refusal:
        split_lines(data, "standard input")
    assert "\n" not in str(refusal.value)


def test_gzip_is_known_by_content_not_by_name(tmp_path):
    (tmp_path / "packed.txt").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "unpacked.gz").write_bytes(CLEAN.encode())
    assert read_lines(tmp_path / "packed.txt") == read_lines(tmp_path / "unpacked.gz") == SENTENCES


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_an_unreadable_path_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_lines(tmp_path / name)


@pytest.mark.parametrize(
    "texts",
    [
        ("a\nb\n", "A\nB"),
        ("a\nb\n\n\n", "A\nB\n"),
        ("\na\n\nb\n", "\nA\n\nB\n"),
        ("a\n\nb\n", "A\nB\n\n"),
    ],
)
def test_blank_lines_that_only_space_the_text_are_dropped(tmp_path, capsys, texts):
    assert read_parallel(write(tmp_path, *texts)) == [["a", "b"], ["A", "B"]]
    assert capsys.readouterr().err == ""


def test_a_missing_translation_keeps_its_place_and_is_pointed_out(tmp_path, capsys):
    paths = write(tmp_path, "a\nb\nc\n", "A\n\nC\n")
    assert read_parallel(paths) == [["a", "b", "c"], ["A", "", "C"]]
    assert f"line 2 of {paths[1]} is blank" in capsys.readouterr().err


def test_blank_lines_at_different_places_are_ambiguous(tmp_path):
    with pytest.raises(InputError, match=r"line 2 of .*0.txt is blank.*; "):
        read_parallel(write(tmp_path, "a\n\nb\nc\n", "A\nB\n\nC\n"))


@pytest.mark.parametrize("short", ["A\nB\n", "A\nB\n\n"])
def test_unequal_files_are_refused_with_their_counts(tmp_path, short):
    with pytest.raises(InputError, match=r"0.txt has 3 lines, .*1.txt has 2 lines"):
        read_parallel(write(tmp_path, "a\nb\nc\n", short))


def test_a_file_without_text_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"1.txt holds no text"):
        read_parallel(write(tmp_path, "a\n", "\n \n"))
