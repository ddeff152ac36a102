"""`compare`: a user's dump against a folder of vectors."""

import io
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from hwsim.errors import InputError, suggestion
from hwsim.files import prefix_errors
from hwsim.ir.formats import Tensor
from hwsim.ir.graph import Array
from hwsim.progress import abridged, counted
from hwsim.verification.crosscheck.arrangements import Fit
from hwsim.verification.crosscheck.cases import RAW_SUFFIX, Case
from hwsim.verification.crosscheck.diagnosis import Diagnosis, diagnose
from hwsim.verification.crosscheck.dumps import (
    Dump,
    ReadOptions,
    check_length,
    from_array,
    from_file,
)
from hwsim.verification.crosscheck.vector_files import ARRAY_FILE_ERRORS, read_folder
from hwsim.verification.verdict import Mismatch, Verdict

_MAX_SPARE_VALUES = 20_000_000


@dataclass(frozen=True)
class _Archived:
    """An array in an .npz file. It is unpacked only if it is wanted, and of a fitting size."""

    path: Path
    member: zipfile.ZipInfo


@dataclass(frozen=True, repr=False)
class Comparison(Verdict):
    """The outcome of `compare`. `operations` are those of the dump, in the order of execution."""

    operations: tuple[str, ...]
    differing: tuple[str, ...]
    compared: int
    mismatches: int
    first_mismatch: Mismatch | None
    diagnosis: Diagnosis
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        where = counted(len(self.operations), "operation")
        if len(self.operations) == 1:
            where = self.operations[0]
        elif self.differing:
            where = f"{len(self.differing)} of {where}"
        explained = self.diagnosis.lines(several=len(self.operations) > 1)
        notes = (f"note: {note}" for note in self.notes)
        return self._text(f"values differ in {where}", *explained, *notes)


def compare(
    vectors: str | Path,
    dump: str | Path | ArrayLike | Mapping[str, ArrayLike],
    *,
    op: str | None = None,
    accumulators: bool = False,
    radix: str | None = None,
    column: str | None = None,
    word_bits: int | None = None,
    skip: int = 0,
    transposed: bool = False,
) -> Comparison:
    """Compare results with the folder that `write_vectors` wrote, and explain any difference.

    `dump` is a file, a folder of files that are named after their operations, an array, or arrays
    by name. `op` names a dump that does not name itself, and `accumulators` says that it holds raw
    sums. docs/cross-check.md describes the other options, which say how to read it.
    """
    options = ReadOptions(
        radix=radix, column=column, word_bits=word_bits, skip=skip, transposed=transposed
    )
    cases = {}
    for case in read_folder(Path(vectors)):
        if case.accumulators is not None:
            cases[case.name + RAW_SUFFIX] = case.as_raw()
        cases[case.name] = case
    sources, notes = _sources(dump, cases, op, accumulators)
    dumps, spare = {}, 0
    for name, source in sources.items():
        expected = cases[name].expected
        label = source if isinstance(source, Path) else f"the dump of {name}"
        if isinstance(source, Path) and source.suffix.lower() != ".npy":
            read = from_file(source, expected, options)
        else:
            with prefix_errors(label):
                read = from_array(_load(source, expected), expected)
        with prefix_errors(label):
            dumps[name] = options.arranged(read, expected.codes.shape)
        spare += max(len(dumps[name].values) - 2 * expected.codes.size, 0)
        if spare > _MAX_SPARE_VALUES:
            raise InputError("the dumps are far longer than their tensors: dump only the results")
    return compare_dumps(list(cases.values()), dumps, notes)


def compare_dumps(
    cases: Sequence[Case], dumps: Mapping[str, Dump], notes: Sequence[str] = ()
) -> Comparison:
    fits = {
        case: Fit.of(case.expected.codes, dumps[case.name]) for case in cases if case.name in dumps
    }
    differing = [case for case, fit in fits.items() if fit.mismatches]
    shown = (differing or list(fits))[0]
    notes = [*notes, *(f"{shown.name}: {note}" for note in dumps[shown.name].notes)]
    blank = len(dumps[shown.name].values) - shown.expected.codes.size
    if blank > 0 and not fits[shown].mismatches:
        notes.append(f"{shown.name}: the {blank} words after its end are zero or X, and left out")
    return Comparison(
        operations=tuple(case.name for case in fits),
        differing=tuple(case.name for case in differing),
        compared=sum(len(fit.wrong) + fit.surplus for fit in fits.values()),
        mismatches=sum(fit.mismatches for fit in fits.values()),
        first_mismatch=_first_mismatch(shown, fits[shown]) if differing else None,
        diagnosis=diagnose(cases, dumps),
        notes=tuple(notes),
    )


def _first_mismatch(case: Case, fit: Fit) -> Mismatch:
    codes = case.expected.codes
    if not fit.differing.any():
        return Mismatch(f"{case.name}, after its end", "nothing", counted(fit.surplus, "value"))
    n = int(fit.differing.argmax())
    actual: int | str = int(fit.actual[n])
    if fit.missing[n] or fit.unknown[n]:
        actual = "nothing" if fit.missing[n] else "X"
    index = tuple(map(int, np.unravel_index(n, codes.shape)))
    return Mismatch(f"{case.name}, {case.element(index)}", int(codes[index]), actual)


def _sources(
    dump: Any, cases: Mapping[str, Case], op: str | None, accumulators: bool
) -> tuple[dict[str, Any], list[str]]:
    """The file or the array of each operation in the dump, and notes on what is left out."""
    if op is not None and op not in cases:
        cure = suggestion(op, cases, f"give a name such as {next(iter(cases))}")
        raise InputError(f"the vectors have no operation {op!r}: {cure}")
    parts, alone = _parts(dump)
    plain = [name for name, case in cases.items() if not case.raw]
    sources: dict[str, Any] = {}
    labels: dict[str, str] = {}
    unnamed = []
    for label, (names, source) in parts.items():
        name = next((name for name in names if name in cases), None)
        if alone:
            name = op or name or (plain[0] if len(plain) == 1 else None)
        if name is None:
            unnamed.append(label)
            continue
        if accumulators or f".{names[0]}".endswith(RAW_SUFFIX):
            name = name.removesuffix(RAW_SUFFIX) + RAW_SUFFIX
            if name not in cases:
                raise InputError(f"{name.removesuffix(RAW_SUFFIX)} has no accumulators")
        if op not in (None, name, name.removesuffix(RAW_SUFFIX)):
            continue
        if name in sources:
            raise InputError(f"{labels[name]} and {label} both hold {name}: give one of them")
        labels[name] = label
        sources[name] = source
        if isinstance(source, Path) and source.suffix.lower() == ".npz":
            raise InputError(f"{label} holds named arrays: give it as the dump, not its folder")
    if not sources and alone:
        raise InputError(
            f"the vectors hold {len(plain)} operations: say which one the dump is, as in "
            f"--op {plain[0]}"
        )
    if not sources:
        raise InputError(
            f"the dump has nothing named after {op or 'an operation of the vectors'}: "
            f"name each file or array as in {op or plain[0]}"
        )
    if unnamed:
        return sources, [f"not compared, as no operation has that name: {abridged(unnamed, 3)}"]
    return sources, []


def _parts(dump: Any) -> tuple[dict[str, tuple[list[str], Any]], bool]:
    """For each file or array, the names that it may go by. Also whether it was given alone."""
    if isinstance(dump, str | Path):
        path = Path(dump)
        if path.is_dir():
            ours = ("manifest.json", "vectors.npz")
            files = [p for p in path.iterdir() if p.is_file() and p.name not in ours]
            files += path.glob("*/dump.*")
            return {str(p): (_names(p), p) for p in sorted(files) if p.name[0] != "."}, False
        if not path.exists():
            raise InputError(f"there is no dump at {path}: check the path")
        if path.suffix.lower() != ".npz":
            return {str(path): (_names(path), path)}, True
        with prefix_errors(path), _numpy_errors(), zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        dump = {each.filename.removesuffix(".npy"): _Archived(path, each) for each in members}
    if isinstance(dump, Mapping):
        names = {key: key.removesuffix("/expected").replace("/", ".") for key in dump}
        return {key: ([names[key]], dump[key]) for key in dump}, len(dump) == 1
    return {"the array": ([""], dump)}, True


def _names(path: Path) -> list[str]:
    return [path.stem, path.name, path.absolute().parent.name]


def _load(source: Any, expected: Tensor) -> Array:
    with _numpy_errors():
        if isinstance(source, Path):
            with source.open("rb") as file:
                return _read_npy(file, expected)
        if isinstance(source, _Archived):
            with zipfile.ZipFile(source.path) as archive, archive.open(source.member) as member:
                return _read_npy(member, expected)
        return np.asarray(source)


def _read_npy(file: IO[bytes], expected: Tensor) -> Array:
    """The header is checked first, so that a huge array is never loaded."""
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    # A header is far shorter than this, whatever length it claims.
    shape, _, dtype = read_header(io.BytesIO(file.read(1 << 14)))
    check_length(math.prod(shape) * math.ceil(dtype.itemsize / 8), expected)
    file.seek(0)
    return npy.read_array(file)


@contextmanager
def _numpy_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ARRAY_FILE_ERRORS as error:
        raise InputError(
            "it is cut short, or is no plain NumPy array: save it with numpy.save"
        ) from error
