"""Language codes and pairs, however they are spelled."""

import re

from hwsim.errors import InputError

# In no standard, but in the names of models and corpora.
_INFORMAL = {"cn": "zh", "jap": "ja", "jp": "ja"}


def language(code: str) -> str:
    """The shortest standard code, without script or region: "zh" for "cmn_Hans" or "ZH-CN".

    What no standard knows, such as Marian's group "ROMANCE", is only put in lower case.
    """
    # It is slow to import, and costing a model does without it.
    from langcodes import Language, tag_is_valid

    name = re.split(r"[-_]", code.strip().lower())[0]
    if not tag_is_valid(name):
        return _INFORMAL.get(name, name)
    return Language.get(name).prefer_macrolanguage().language or name


def parse_pair(text: str) -> tuple[str, str]:
    """The source and the target `language` of a pair such as "en-de" or "eng-zh-Hans"."""
    from langcodes import tag_is_valid

    parts = text.strip().split("-")
    readings = [("-".join(parts[:cut]), "-".join(parts[cut:])) for cut in range(1, len(parts))]
    if len(readings) > 1:
        readings = [codes for codes in readings if all(map(tag_is_valid, codes))]
    if len(readings) != 1 or not all(re.fullmatch(r"[^\W_]\w*", part) for part in parts):
        raise InputError(f"{text!r} is not a language pair: write it as en-de or en-zh_CN")
    source, target = readings[0]
    return language(source), language(target)
