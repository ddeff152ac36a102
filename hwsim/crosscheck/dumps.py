"""A dump of one tensor, from text or from NumPy, as integers."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np

from hwsim.backends.reference.operations import Tensor
from hwsim.crosscheck.dump_text import DECIMAL, UNKNOWN, Words, split_words
from hwsim.errors import InputError
from hwsim.graph import Array

RADIXES = {"hex": 16, "decimal": 10, "binary": 2}
_BY_SUFFIX = {".hex": "hex", ".memh": "hex", ".dec": "decimal", ".memb": "binary"}
_PREFIXES = {"hex": r"0x|\d*'s?h", "binary": r"0b(?=[01xz]{3})|\d*'s?b", "decimal": r"\d*'s?d"}
_OTHER_FILES = {
    b"PK": "a workbook or an archive: save it as CSV",
    b"\xd0\xcf": "a workbook: save it as CSV",
    b"\x1f\x8b": "compressed: unpack it",
    b"$date": "a waveform: print the results with $display or $writememh",
    b"$version": "a waveform: print the results with $display or $writememh",
}
# Among this many digits, hex would have shown a letter.
_SURELY_DECIMAL = 200
_LIMIT = 1 << 63


@dataclass(frozen=True, eq=False)
class Dump:
    """Flat `values`, 0 where they are not `known`. `notes` say how the file was read."""

    values: Array
    known: Array
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(values: list[int | None], notes: tuple[str, ...] = ()) -> "Dump":
        known = np.array([value is not None for value in values], bool)
        return Dump(np.array([value or 0 for value in values], np.int64), known, notes)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the user says of a dump. docs/cross-check.md describes each option."""

    radix: str | None = None
    column: str | None = None
    word_bits: int | None = None
    skip: int = 0
    transposed: bool = False

    def __post_init__(self) -> None:
        if self.radix not in (None, *RADIXES):
            raise InputError(f"there is no radix {self.radix!r}: choose from {', '.join(RADIXES)}")
        if self.word_bits is not None and not 2 <= self.word_bits <= 64:
            raise InputError(f"a code cannot have {self.word_bits} bits: give 2 to 64")
        if self.skip < 0:
            raise InputError(f"cannot skip {self.skip} values: give a whole number from 0 up")

    def arranged(self, dump: Dump, shape: tuple[int, ...]) -> Dump:
        """The dump without the values to skip, and row by row."""
        values, known, size = dump.values[self.skip :], dump.known[self.skip :], math.prod(shape)
        if not len(values):
            raise InputError(
                "it holds no values" + f" after the first {self.skip}" * bool(self.skip)
            )
        if self.transposed:
            values, known = (np.pad(a, (0, max(size - len(a), 0))) for a in (values, known))
            for part in (values, known):
                part[:size] = part[:size].reshape(-1, shape[-1], shape[-2]).mT.flatten()
        return Dump(values, known, dump.notes)


def from_array(array: Array) -> Dump:
    """NaN stands for X."""
    flat = array.ravel()
    if flat.dtype.kind not in "iuf":
        raise InputError(f"it holds {flat.dtype} values: save integer codes")
    known = ~np.isnan(flat)
    flat = np.where(known, flat, 0)
    if flat.dtype.kind == "f":
        if len(odd := flat[(flat != np.round(flat)) | np.isinf(flat)]):
            raise InputError(f"{odd[0]} is not a whole number: save codes, not real values")
        if flat.size and float(np.abs(flat).max()) > 2.0 ** (np.finfo(flat.dtype).nmant + 1):
            raise InputError(f"{flat.dtype} has rounded its largest codes: save them as integers")
    return Dump(flat.astype(np.int64), known)


def from_text(path: Path, expected: Tensor, reading: Reading) -> Dump:
    content = path.read_bytes()
    for start, what in _OTHER_FILES.items():
        if content.startswith(start):
            raise InputError(f"it is {what}")
    if b"\0" in content:
        raise InputError("it is binary or UTF-16: save it as UTF-8 text, or as .npy")
    # Only digits matter, so a title in another encoding does no harm.
    text = content.decode("utf-8-sig", errors="replace")
    shape = expected.codes.shape
    words = split_words(text, shape[-2 if reading.transposed else -1], shape, reading.column)
    distinct = list(dict.fromkeys(words.words))
    radix = reading.radix or _radix(words, distinct, path.suffix.lower(), expected)
    if radix == "decimal":
        codes = {word: [_decimal(word, words)] for word in distinct}
        how = "read as decimal"
    else:
        codes, how = _twos_complement(words, distinct, radix, expected, reading.word_bits)
    for word, values in codes.items():
        if any(value and not -_LIMIT <= value < _LIMIT for value in values):
            raise words.refusal(
                word, "has over 64 bits: if it packs several codes, give --word-bits"
            )
    return Dump.of([code for word in words.words for code in codes[word]], (how, *words.notes))


def _radix(words: Words, distinct: list[str], suffix: str, expected: Tensor) -> str:
    known = [word for word in distinct if not UNKNOWN.fullmatch(word)]
    for radix, prefix in _PREFIXES.items():
        if known and all(re.match(f"-?({prefix})", word) for word in known):
            return radix
    signed = next((word for word in known if re.search(r"[-+.]", word)), None)
    lettered = next((word for word in known if not DECIMAL.fullmatch(word)), None)
    if signed and lettered and signed != lettered:
        raise words.refusal(
            lettered, f"is hex, but {signed!r} is decimal: use one radix, or give --column"
        )
    if signed:
        return "decimal"
    lengths = {len(word) for word in known}
    bits = min(lengths, default=0) >= max(expected.format.bits, 4)
    if bits and len(lengths) == 1 and len(known) > 3 and not "".join(known).strip("01xz_"):
        return "binary"
    if lettered or words.is_memory or any("e" in word for word in known):
        return "hex"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    long = [word for word in known if len(word.lstrip("0")) > 1]
    padded = any(len(word) > 1 and word[0] == "0" for word in known)
    digits = sum(len(word.lstrip("0")) for word in words.words if word.isdigit())
    if not long or (not padded and (suffix in (".csv", ".tsv") or digits >= _SURELY_DECIMAL)):
        return "decimal"
    raise words.refusal(long[0], "could be hex or decimal: give --radix hex or --radix decimal")


def _decimal(word: str, words: Words) -> int | None:
    if UNKNOWN.fullmatch(word):
        return None
    text = re.sub(_PREFIXES["decimal"], "", word)
    if not DECIMAL.fullmatch(text):
        raise words.refusal(word, "is not a decimal number: check --radix")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", text):
        raise words.refusal(word, "could be thousands or a fraction: save plain whole numbers")
    number = Decimal(text)
    if number != number.to_integral_value():
        raise words.refusal(word, "is not a whole number: dump codes, not real values")
    if int(number.as_tuple().exponent) > 0:
        raise words.refusal(word, "has lost digits, as in a spreadsheet: save every digit")
    return int(number)


def _twos_complement(
    words: Words, distinct: list[str], radix: str, expected: Tensor, word_bits: int | None
) -> tuple[dict[str, list[int | None]], str]:
    """The codes in each word, lane 0 first."""
    base, of = RADIXES[radix], expected.format
    step, all_ones = base.bit_length() - 1, f"{base - 1:x}"
    prefix = re.compile(f"^(?:{_PREFIXES[radix]})")
    # For each word: its bits, a mask of those that are X, and its sign if it is written with one.
    parsed: dict[str, tuple[int, int, int]] = {}
    lengths = set()
    for word in distinct:
        digits = prefix.sub("", word.removeprefix("-")).replace("_", "")
        try:
            if UNKNOWN.fullmatch(digits):
                parsed[word] = 0, -1, 1
                continue
            value = int(re.sub("[xz]", "0", digits), base)
            unknown = value ^ int(re.sub("[xz]", all_ones, digits), base)
        except ValueError:
            raise words.refusal(word, f"is not a {radix} number: check --radix") from None
        parsed[word] = value, unknown, -1 if word[0] == "-" else 1
        lengths.add(len(digits))

    room = step * max(lengths, default=1)
    used = max(value.bit_length() for value, _, _ in parsed.values())
    if any(sign < 0 for _, _, sign in parsed.values()):
        signed = {w: [None if x else sign * value] for w, (value, x, sign) in parsed.items()}
        return signed, f"read as {radix} with signs"
    bits = word_bits or _word_bits(
        used, range(room - step + 1, room + 1), len(lengths) == 1, expected
    )
    lanes, mask = max(room // bits, -(-used // bits), 1), (1 << bits) - 1
    packed, rest = divmod(expected.codes.size, len(words.words))
    if not word_bits and packed > 1 and not rest and room >= packed * of.bits:
        raise InputError(
            f"its words seem to pack {packed} codes each: give the bits of one code, as in "
            f"--word-bits {room // packed}"
        )

    def code(value: int, unknown: int, lane: int) -> int | None:
        value = value >> lane * bits & mask
        negative = (of.signed or bits > of.bits) and value >> bits - 1
        return None if unknown >> lane * bits & mask else value - (negative << bits)

    codes = {w: [code(value, x, n) for n in range(lanes)] for w, (value, x, _) in parsed.items()}
    packing = f", {lanes} to a word" * (lanes > 1)
    return codes, f"read as {radix} codes of {bits} bits{packing}"


def _word_bits(used: int, widths: range, padded: bool, expected: Tensor) -> int:
    """The width of the words. The digits allow any of `widths`, and a negative code shows which."""
    bits = expected.format.bits
    if widths[-1] < bits:
        # Either the leading zeros are left out, or the register is narrower than ours.
        is_natural = not (expected.codes >> widths[-1]).any()
        if is_natural or not padded or not expected.format.signed:
            return bits
    elif bits in widths and used <= bits:
        return bits
    return used if used in widths else widths[-1]
