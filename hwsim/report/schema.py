"""The keys of results.json that rendering relies on, and their types."""

import re
from collections.abc import Iterable
from typing import Any

_NUMBER = (int, float)
_OPTIONAL_TEXT = (str, type(None))
# A point's name is also a folder's name and a spreadsheet's cell.
_POINT_NAME = re.compile(r"\w[\w.+-]*")


def _numbers(keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys.split(), _NUMBER)


def _lists(keys: str, item: Any) -> dict[str, Any]:
    return {key: [item] for key in keys.split()}


_PER_TOKEN = _numbers("cycles_per_token energy_pj_per_token onchip_energy_pj_per_token")
_PHASE = _numbers("cycles utilisation")
_SCORED = {
    **_numbers("bleu chrf capped tokens tokens_per_second dram_bytes ideal_compression"),
    **_numbers("weight_bytes matrix_bytes scale_bytes kv_cache_bytes peak_activation_bytes"),
    **{f"{part}_energy_pj_per_token": _NUMBER for part in ("mac", "logic", "sram", "dram")},
    **_PER_TOKEN,
    "cycles_basis": str,
    "encoder": _PHASE,
    "decoder": _PHASE,
    "machine": _numbers("rows columns sram_kib bus_bits clock_mhz"),
    "translations": _OPTIONAL_TEXT,
}
_POINT = {
    "name": _POINT_NAME,
    "scheme": re.compile(r"\w+"),
    **_numbers("weight_bits activation_bits residual_bits accumulator_bits"),
    **_numbers("bleu_delta overflows compression"),
    "kl": _NUMBER,
    "bleu_delta_ci": [_NUMBER],
    **_SCORED,
    "float32": {"weight_bytes": int, **_PER_TOKEN},
    "rtl_check": {"simulator": str, "compared": int, "mismatches": int},
    "numerics": dict,
    "calibration": {"name": str, "sha256": str},
    "learning": (dict, type(None)),
    "diagnostics": {
        "sentences": int,
        "products": {
            "name": [str],
            **_lists("accumulator_bits worst_case_bits provable_bits observed_bits overflows", int),
        },
        "tensors": {
            **_lists("name kind", str),
            **_lists("bits", int),
            **_lists("lowest highest snr_db saturated_share", (*_NUMBER, type(None))),
        },
    },
}
_RESULTS = {
    **dict.fromkeys(("model", "model_sha256", "pair", "bleu_signature", "chrf_signature"), str),
    "model_revision": _OPTIONAL_TEXT,
    **dict.fromkeys(("parameters", "sentences", "beam", "batch"), int),
    "testset": {"name": str, "sha256": str, "caveat": _OPTIONAL_TEXT},
    "technology": {"name": str},
    "tools": dict,
    "float": _SCORED,
    "points": [_POINT],
}


def first_fault(content: Any) -> str | None:
    """The place of the first value that is missing or of the wrong kind."""
    return next(iter(_faults(content, _RESULTS, "")), None)


def _faults(value: Any, expected: Any, place: str) -> Iterable[str]:
    if isinstance(expected, dict) and isinstance(value, dict):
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
