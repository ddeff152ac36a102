"""A dump of one tensor, from text or from NumPy, as integers."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np

from hwsim.errors import InputError
from hwsim.files import MIB, prefix_errors, read_text
from hwsim.ir.formats import Tensor
from hwsim.ir.graph import Array
from hwsim.verification.crosscheck.dump_text import DECIMAL, HEX_PREFIX, Words, find_words

RADIXES = {"hex": 16, "decimal": 10, "binary": 2}
INT64 = range(-(1 << 63), 1 << 63)
_TABLES = (".csv", ".tsv")
_BY_SUFFIX = {".hex": "hex", ".memh": "hex", ".dec": "decimal", ".memb": "binary"}
_UNKNOWN = re.compile(r"[xz]+|nan")
_OTHER_FILES = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a workbook: save it as CSV"),
    **dict.fromkeys((".vcd", ".fst"), "a waveform: print the results with $display or $writememh"),
}
# A dump may be longer than its tensor, as a memory or a log is, but only by so much.
_SPARE_VALUES = 500_000
_SPARE_WORDS, _WORDS_PER_VALUE = 1_500_000, 20
_SPARE_BYTES, _BYTES_PER_VALUE = 16 * MIB, 80
_MAX_DIGITS = 1 << 14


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
class ReadOptions:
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
            cure = "lower --skip" if len(dump.values) else "dump the results again"
            raise InputError(f"it holds no values to compare: {cure}")
        if self.transposed:
            values, known = (np.pad(a, (0, max(size - len(a), 0))) for a in (values, known))
            for part in (values, known):
                part[:size] = part[:size].reshape(-1, shape[-1], shape[-2]).mT.flatten()
        return Dump(values, known, dump.notes)


def max_values(expected: Tensor) -> int:
    return 2 * expected.codes.size + _SPARE_VALUES


def check_length(count: int, expected: Tensor, unit: str = "values") -> None:
    if count > max_values(expected):
        raise InputError(
            f"it has over {max_values(expected):,} {unit}, for a tensor of "
            f"{expected.codes.size:,} values: dump only that operation's results"
        )


def from_array(array: Array, expected: Tensor) -> Dump:
    """NaN stands for X."""
    check_length(array.size, expected)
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


def from_file(path: Path, expected: Tensor, options: ReadOptions) -> Dump:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _OTHER_FILES:
        raise InputError(f"{path} is {_OTHER_FILES[suffix]}")
    # Only digits matter, so a title in another encoding does no harm.
    limit = _SPARE_BYTES + _BYTES_PER_VALUE * expected.codes.size
    text = read_text(path, limit, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    with prefix_errors(path):
        return _from_text(text, suffix, expected, options)


def _from_text(text: str, suffix: str, expected: Tensor, options: ReadOptions) -> Dump:
    size = expected.codes.size
    check_length(text.count("\n"), expected, "lines")
    most_words = _SPARE_WORDS + _WORDS_PER_VALUE * size
    if any(islice(re.finditer(r"[^\s,;]+", text), most_words, None)):
        raise InputError(f"it has over {most_words:,} words: dump only that operation's results")
    width = expected.codes.shape[-2 if options.transposed else -1]
    found = find_words(text, suffix in _TABLES, width, size, options.column)
    if text.startswith("// 0x0") or any(word[0] == "@" for word in found.first_line):
        suffix = ".hex"
    words = _obey_addresses(found, expected)
    check_length(len(words), expected)
    distinct = list(dict.fromkeys(words))
    if len(longest := max(distinct, key=len, default="")) > _MAX_DIGITS:
        raise found.refusal(longest, f"has over {_MAX_DIGITS} digits: write one value a line")
    radix = options.radix or _radix(found, distinct, suffix, expected)
    if radix == "decimal":
        codes, how = {word: [_decimal(word, found)] for word in distinct}, "read as decimal"
    else:
        codes, how = _twos_complement(found, words, radix, expected, options.word_bits)
    for word, values in codes.items():
        if any(value is not None and value not in INT64 for value in values):
            raise found.refusal(word, "has over 64 bits: if it packs codes, give --word-bits")
    dump = Dump.of([code for word in words for code in codes[word]], (how, *found.notes))
    if found.doubt and len(dump.values) < size + options.skip:
        raise InputError(f"it has too few values, and {found.doubt}")
    return dump


def _obey_addresses(found: Words, expected: Tensor) -> list[str]:
    """The words in their places. Those that a memory file's `@address` passes over are unknown."""
    words: list[str] = []
    for word in found.words:
        if word[0] != "@":
            words.append(word)
        elif len(words) <= (address := int(word[1:], 16)) <= max_values(expected):
            words += ["x"] * (address - len(words))
        else:
            raise found.refusal(word, "is out of order: dump the words from address 0 upwards")
    if not words:
        raise InputError("it holds no values: dump the results again")
    return words


def _radix(found: Words, distinct: list[str], suffix: str, expected: Tensor) -> str:
    """The radix that the words, or else the file's name, leave no doubt about."""
    known = [word for word in distinct if not _UNKNOWN.fullmatch(word)]
    if any(re.search(r"[-+.]", word) for word in known):
        return "decimal"
    # A digit for each bit of a code, and only 0 and 1 among them.
    bit_string = re.compile(f"[01xz_]{{{max(expected.format.bits, 4)},}}")
    if len(known) > 3 and all(map(bit_string.fullmatch, known)):
        return "binary"
    if not all(word.isdecimal() for word in known):
        return "hex"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    long = [word for word in known if len(word.lstrip("0")) > 1]
    padded = any(len(word) > 1 and word[0] == "0" for word in known)
    if not long or (suffix in _TABLES and not padded):
        return "decimal"
    raise found.refusal(long[0], "could be hex or decimal: give --radix hex, decimal or binary")


def _decimal(word: str, found: Words) -> int | None:
    if _UNKNOWN.fullmatch(word):
        return None
    if not DECIMAL.fullmatch(word):
        raise found.refusal(word, "is not a decimal number: use one radix, or give --column")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", word):
        raise found.refusal(word, "could be thousands or a fraction: save plain whole numbers")
    number = Decimal(word)
    if number != number.to_integral_value():
        raise found.refusal(word, "is not a whole number: dump codes, not real values")
    if int(number.as_tuple().exponent) > 0:
        raise found.refusal(word, "has lost digits, as in a spreadsheet: save every digit")
    return int(number)


def _twos_complement(
    found: Words, words: list[str], radix: str, expected: Tensor, word_bits: int | None
) -> tuple[dict[str, list[int | None]], str]:
    """The codes in each word, lane 0 first."""
    base, of = RADIXES[radix], expected.format
    step, all_ones = base.bit_length() - 1, f"{base - 1:x}"
    # For each word: its bits, and a mask of those that are X.
    parsed: dict[str, tuple[int, int]] = {}
    lengths = set()
    for word in dict.fromkeys(words):
        digits = HEX_PREFIX.sub("", word).replace("_", "")
        if _UNKNOWN.fullmatch(digits):
            parsed[word] = 0, -1
            continue
        if digits.strip("0123456789abcdef"[:base] + "xz"):
            raise found.refusal(word, f"is not a {radix} number: check --radix")
        value = int(re.sub("[xz]", "0", digits), base)
        parsed[word] = value, value ^ int(re.sub("[xz]", all_ones, digits), base)
        lengths.add(len(digits))

    room = step * max(lengths, default=1)
    used = max(value.bit_length() for value, _ in parsed.values())
    bits = word_bits or _word_bits(
        used, range(room - step + 1, room + 1), len(lengths) == 1, expected
    )
    lanes, mask = max(room // bits, math.ceil(used / bits), 1), (1 << bits) - 1
    check_length(lanes * len(words), expected)
    packed, rest = divmod(expected.codes.size, len(words))
    if not word_bits and packed > 1 and not rest and room >= packed * of.bits:
        raise InputError(
            f"its words seem to pack {packed} codes each: give the bits of one code, as in "
            f"--word-bits {room // packed}"
        )

    def code(value: int, unknown: int, lane: int) -> int | None:
        if unknown >> lane * bits & mask:
            return None
        value = value >> lane * bits & mask
        if (of.signed or bits > of.bits) and value >> bits - 1:
            return value - (1 << bits)
        return value

    codes = {w: [code(value, x, n) for n in range(lanes)] for w, (value, x) in parsed.items()}
    packing = f", {lanes} to a word" if lanes > 1 else ""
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
