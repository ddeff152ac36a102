import pytest

from hwsim.errors import InputError
from hwsim.models.languages import language, parse_pair

SPELLINGS = {
    "zh": "zh zho chi cmn zh_cn ZH-Hans zho_Hans cmn_Hant zh-TW cn",
    "ja": "ja jpn JA_jp jpn_Jpan ja_XX jap jp",
    "ko": "ko kor ko-KR kor_Hang",
    "de": "de deu ger de_DE",
    "romance": "ROMANCE",
}


@pytest.mark.parametrize(("code", "spellings"), SPELLINGS.items())
def test_every_usual_spelling_gives_the_short_code(code, spellings):
    assert {language(spelling) for spelling in spellings.split()} == {code}


@pytest.mark.parametrize(
    "text", ["en-zh", " EN-ZH ", "eng-zho", "en-zh_cn", "en-zh-Hans", "en-zh-cn", "en-US-zh-CN"]
)
def test_a_pair_is_read_with_scripts_and_regions(text):
    assert parse_pair(text) == ("en", "zh")


@pytest.mark.parametrize("text", ["", "en", "ende", "en_de", "en-", "en-de-fr", "en-d e", "en-_"])
def test_what_is_not_one_pair_is_refused(text):
    with pytest.raises(InputError, match="is not a language pair"):
        parse_pair(text)
