import gzip
import io
import random

import pytest

from hwsim.errors import InputError
from hwsim.files import corpus, decode_text
from hwsim.files.corpus import MAX_LINE_CHARACTERS, read_lines, read_parallel

SENTENCES = ["Grüße aus Köln.", 'He said, "3 < 4".', "Ça va ?"]
CLEAN = "\n".join(SENTENCES) + "\n"
SGML = '<srcset setid="news" srclang="any">\n<doc docid="1">\n<seg id="1">Hello.</seg>\n'


def split_lines(data, name):
    return corpus.split_lines(decode_text(io.BytesIO(data), name), name)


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
    ],
)
def test_blank_lines_that_only_space_the_text_are_dropped(tmp_path, capsys, texts):
    assert read_parallel(write(tmp_path, *texts)) == [["a", "b"], ["A", "B"]]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("texts", "line", "file"),
    [
        (("a\n\nc\nd\n", "A\nB\nC\n\n"), 2, 0),
        (("a\n\nb\n", "A\nB\n"), 2, 0),
        (("a\nb\nc\n", "A\nB\n\n"), 3, 1),
        (("a\nb\n", "\nA\nB\n"), 1, 1),
        (("a\nb\nc\n", "A\nB\nC\n", "A\n \t\nC\n"), 2, 2),
    ],
)
def test_a_line_that_is_blank_in_only_some_files_is_refused(tmp_path, texts, line, file):
    with pytest.raises(InputError, match=rf"^line {line} is blank in \S+ {file}.txt but not"):
        read_parallel(write(tmp_path, *texts))


def test_a_published_set_keeps_its_gaps(tmp_path):
    paths = write(tmp_path, "a\nb\nc\n", "A\n\nC\n")
    assert read_parallel(paths, allow_gaps=True) == [["a", "b", "c"], ["A", "", "C"]]


def test_sentences_are_only_ever_paired_with_those_of_the_same_line(tmp_path):
    rng, accepted = random.Random(0), 0
    for _ in range(300):
        sides = [[rng.choice([f"{n}\n", "\n"]) for n in range(rng.randint(2, 4))] for _ in "ab"]
        try:
            sources, references = read_parallel(write(tmp_path, *map("".join, sides)))
        except InputError:
            continue
        accepted += 1
        assert sources == references == "".join(sides[0]).split() == "".join(sides[1]).split()
    assert accepted > 10


def test_unequal_files_are_refused_with_their_counts(tmp_path):
    with pytest.raises(InputError, match=r"0.txt has 3 lines, .*1.txt has 2 lines"):
        read_parallel(write(tmp_path, "a\nb\nc\n", "A\nB\n"))


def test_a_line_that_is_too_long_is_refused_by_its_number():
    longest = "a" * MAX_LINE_CHARACTERS
    with pytest.raises(InputError, match=r"^line 3 of text has 32,769 characters"):
        corpus.split_lines(f"{longest}\n\n{longest}a\n", "text")


def test_the_number_of_lines_is_limited(monkeypatch):
    monkeypatch.setattr(corpus, "MAX_LINES", 2)
    assert corpus.split_lines("a\nb\n", "text") == ["a", "b"]
    with pytest.raises(InputError, match="text has more than 2 lines"):
        corpus.split_lines("a\nb\nc", "text")


def test_a_file_without_text_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"1.txt holds no text"):
        read_parallel(write(tmp_path, "a\n", "\n \n"))
