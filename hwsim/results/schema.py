"""The keys of results.json that rendering relies on, and their types."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_NUMBER = (int, float)
_OPTIONAL_NUMBER = (*_NUMBER, type(None))
_OPTIONAL_TEXT = (str, type(None))
# A point's name is also a folder's name and a spreadsheet's cell.
_POINT_NAME = re.compile(r"\w[\w.+-]*")


class _Maybe(NamedTuple):
    """Null or absent in a published copy, in a sweep, or in an earlier release's results."""

    expected: Any


class _ByName(NamedTuple):
    """An object with any keys."""

    expected: Any


def _numbers(keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys.split(), _NUMBER)


def _lists(keys: str, item: Any) -> dict[str, Any]:
    return {key: [item] for key in keys.split()}


_PER_TOKEN = _numbers("cycles_per_token energy_pj_per_token onchip_energy_pj_per_token")
_PHASE = _numbers("cycles utilisation")
_PARTS = dict.fromkeys(("layers", "units"), _ByName(_numbers("cycles")))
_CHIP = {
    **dict.fromkeys(("area_mm2", "logic_area_mm2", "sram_area_mm2"), _Maybe(_NUMBER)),
    **dict.fromkeys(("clock_mhz", "latency_ms"), _Maybe(_NUMBER)),
    **dict.fromkeys(("tops_per_watt", "onchip_tops_per_watt"), _Maybe(_NUMBER)),
    **dict.fromkeys(("area_basis", "clock_basis"), _Maybe(str)),
    "area_by_unit_mm2": _Maybe(_ByName(_NUMBER)),
}
_TEXT = {"name": str, "sha256": str}
_CHANGED_SENTENCE = {
    **_numbers("number similarity chrf_delta"),
    **dict.fromkeys(("source", "reference", "float32", "translation"), str),
}
_SCORED = {
    **_numbers("bleu chrf capped tokens tokens_per_second dram_bytes ideal_compression"),
    **_numbers("weight_bytes matrix_bytes scale_bytes kv_cache_bytes peak_activation_bytes"),
    **{f"{part}_energy_pj_per_token": _NUMBER for part in ("mac", "logic", "sram", "dram")},
    **_PER_TOKEN,
    "cycles_basis": str,
    "encoder": _PHASE,
    "decoder": _PHASE,
    "machine": _numbers("rows columns sram_kib bus_bits clock_mhz"),
    **_CHIP,
}
_DESIGN = {
    "name": _POINT_NAME,
    **_numbers("bleu_delta kl"),
    "bleu_delta_ci": [_NUMBER],
    **_SCORED,
}
_POINT = {
    **_DESIGN,
    "scheme": re.compile(r"\w+"),
    **_numbers("weight_bits activation_bits residual_bits accumulator_bits"),
    **_numbers("overflows compression"),
    "translations": _OPTIONAL_TEXT,
    "breakdown": _Maybe(_ByName(_PARTS)),
    "changed_sentences": _Maybe([_CHANGED_SENTENCE]),
    "float32": {"weight_bytes": int, **_PER_TOKEN},
    "rtl_check": {"simulator": str, "compared": int, "mismatches": int},
    "numerics": dict,
    "calibration": _TEXT,
    "learning": _Maybe(_lists("text targets", _TEXT)),
    "leaked": _Maybe(int),
    "diagnostics": {
        "sentences": int,
        "products": {
            "name": [str],
            **_lists("accumulator_bits worst_case_bits provable_bits observed_bits overflows", int),
        },
        "tensors": {
            **_lists("name kind", str),
            **_lists("bits", int),
            **_lists("lowest highest snr_db saturated_share", _OPTIONAL_NUMBER),
        },
    },
}
_SEARCH = {
    **dict.fromkeys(("recommendation", "minimize"), str),
    "max_bleu_loss": _NUMBER,
    "held": dict,
    "development": {"name": str, "sentences": int, "bleu": _NUMBER, "caveat": _OPTIONAL_TEXT},
    "trials": [{**_DESIGN, "role": str, "predicted_kl": _OPTIONAL_NUMBER}],
    "internal_widths": [{"setting": str, **_numbers("default chosen kl")}],
    "sensitivity": {
        "sentences": int,
        **_lists("widths layers", str),
        "kl": [[_OPTIONAL_NUMBER]],
        "chosen": _Maybe([str]),
    },
}
_RESULTS = {
    **dict.fromkeys(("model", "model_sha256", "pair", "bleu_signature", "chrf_signature"), str),
    "model_revision": _OPTIONAL_TEXT,
    **dict.fromkeys(("parameters", "sentences", "beam", "batch"), int),
    "testset": {"name": str, "sha256": str, "caveat": _OPTIONAL_TEXT},
    "unknown_tokens": _Maybe(int),
    "technology": {"name": str},
    "tools": dict,
    "float": {**_SCORED, "translations": _OPTIONAL_TEXT},
    "points": [_POINT],
    "chosen": _Maybe(str),
    "search": _Maybe(_SEARCH),
}


def first_fault(content: Any) -> str | None:
    """The place of the first value that is missing or of the wrong kind."""
    return next(iter(_faults(content, _RESULTS, "")), None)


def _faults(value: Any, expected: Any, place: str) -> Iterable[str]:
    if isinstance(expected, _Maybe):
        if value is not None and value is not ...:
            yield from _faults(value, expected.expected, place)
    elif isinstance(expected, _ByName):
        keys = value if isinstance(value, dict) else ()
        yield from _faults(value, dict.fromkeys(keys, expected.expected), place)
    elif isinstance(expected, dict) and isinstance(value, dict):
        for key, inner in expected.items():
            yield from _faults(value.get(key, ...), inner, f"{place}.{key}".lstrip("."))
    elif isinstance(expected, list) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _faults(item, expected[0], f"{place}[{index}]")
    elif isinstance(expected, re.Pattern):
        if not (isinstance(value, str) and expected.fullmatch(value)):
            yield place
    elif isinstance(expected, dict | list) or not isinstance(value, expected):
        yield place


def passed(check: Mapping[str, Any]) -> bool:
    """A check that compared nothing has not passed."""
    return bool(check["compared"] > 0 and check["mismatches"] == 0)
