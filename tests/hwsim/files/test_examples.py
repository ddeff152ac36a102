import pytest

from hwsim.errors import InputError
from hwsim.files.examples import read_examples, read_texts

LABELS = ("NEGATIVE", "POSITIVE")
SINGLE = [(('"dull, he said',), 0), (('a "fine" café',), 1)]


def read(tmp_path, text, labels=LABELS):
    (tmp_path / "x").write_bytes(text.encode())
    return read_examples(tmp_path / "x", labels)


@pytest.mark.parametrize(
    "text",
    [
        'sentence\tlabel\n"dull, he said \t0\na "fine" café \t1\n',
        'sentence\tlabel\r\n"""dull, he said"\t0\r\n"a ""fine"" café"\t1\r\n',
        '\ufeff,Label,Text,id\n0,0.0,"""dull, he said",7\n\n1,1.0,"a ""fine""\ncafe\u0301",8\n,,,',
        'Films;;\n\n"review";"label";\r"""dull, he said";negative;\r"a ""fine"" café";Positive;',
    ],
)
def test_glue_s_form_and_a_spreadsheet_s_give_the_same_examples(tmp_path, text):
    assert read(tmp_path, text) == SINGLE


def test_bare_quotes_never_join_two_rows(tmp_path):
    text = 'sentence\tlabel\n"one\t0\ntwo"\t1\n'
    assert read(tmp_path, text) == [(('"one',), 0), (('two"',), 1)]


@pytest.mark.parametrize(
    "text",
    [
        "index\tquestion\tsentence\tlabel\n0\twho\tshe\t1",
        "hypothesis,genre,label,premise\nshe,news,1,who",
        "first,second,pair_id,label\nwho,she,x7,1",
    ],
)
def test_a_pair_is_read_in_its_order(tmp_path, text):
    assert read(tmp_path, text) == [(("who", "she"), 1)]


def test_labels_whose_names_are_numerals_go_by_name(tmp_path):
    assert read(tmp_path, "text,label\na,1\nb,2", ("1", "2")) == [(("a",), 0), (("b",), 1)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("good\t1\n", "no header with a label column"),
        ("text,label\n", "no examples"),
        ("text,label\na,0\nb,-1", "line 3 .* '-1': .*NEGATIVE, POSITIVE.* 0 to 1"),
        ("text,label\na,2", "line 2 .* '2'"),
        ("text,label\na, b,1", "line 2 .* 3 cells"),
        ("text,label\na,1\n,1", "line 3 .* no text"),
        ('label,text\n1,"a\n0,b', "line 2 .* cannot be read"),
        ("sentence2,label\na,1", "sentence2 alone"),
        ("idx,label\n1,1", "no column of text"),
        ("sentence,label,notes\na,1,check", "not clear .*sentence, notes"),
        ("text,label\n" + "a" * 200_000 + ",1", "line 2 .* cannot be read"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, text)


def test_texts_to_calibrate_on_need_no_valid_labels_and_no_header(tmp_path):
    (tmp_path / "table").write_text("sentence1,sentence2,label\na,b,-1\n")
    (tmp_path / "plain").write_text("a, b\n\nc\n")
    assert read_texts(tmp_path / "table") == [("a", "b")]
    assert read_texts(tmp_path / "plain") == [("a, b",), ("c",)]
