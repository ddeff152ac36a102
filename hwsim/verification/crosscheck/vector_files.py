"""The folder of vectors: `$readmemh` files, vectors.npz, a bench for each operation, a manifest."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import cache
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from hwsim import progress
from hwsim.errors import InputError
from hwsim.files import OutputFolder, check_format, prefix_errors, read_json
from hwsim.files.templates import templates
from hwsim.ir import graph as g
from hwsim.ir.formats import Format, Tensor
from hwsim.verification.crosscheck.cases import Case, operand_names, spread

FORMAT = 2
# The operations, tensors and constants that a reader of format 1 would refuse or overlook.
_SINCE_FORMAT_2 = frozenset(
    {"first", "rotary", "block_range", "block_scales", "exponents", "group", "height", "step_bits"}
)
MANIFEST, ARRAYS, BENCH = "manifest.json", "vectors.npz", "bench.sv"
_MARK = "hwsim vectors"
# Constants take the same width in every operation, because $readmemh does not extend a sign.
_WORD, _WIDE = Format(32), Format(64)
_BYTE = Format(8, False)
_STORED_AS = {"bias": _WIDE, "multiplier": Format(32, False), "shift": _BYTE, "block_scales": _BYTE}
_ROW_SCALE = {"row_multiplier": _STORED_AS["multiplier"], "row_shift": _STORED_AS["shift"]}
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_CHUNK = 1 << 18
# What NumPy and zipfile raise on a damaged file.
ARRAY_FILE_ERRORS = (
    *(OSError, EOFError, ValueError, TypeError, RuntimeError, MemoryError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, TokenError),
)


def write_folder(
    folder: OutputFolder,
    cases: Sequence[Case],
    about: Mapping[str, Any],
    scales: Mapping[str, Mapping[str, g.Array]],
) -> None:
    """`about` goes in the manifest. `scales` has each result's `step` and `offset`, if known."""
    arrays: dict[str, g.Array] = {}
    stored: dict[int, str] = {}

    def describe(case: Case, role: str, codes: g.Array, of: Format, result: str) -> dict[str, Any]:
        key = f"{case.name}/{role}"
        if role in ("weight", "table", "block_scales"):  # a tied embedding is written once
            key = stored.setdefault(id(codes), key)
        arrays[key] = codes
        entry = {"file": f"{key}.hex", "array": key, "shape": list(codes.shape), **asdict(of)}
        for part, values in scales.get(result, {}).items():
            if (values == values.flat[0]).all():
                entry[part] = float(values.flat[0])
            else:
                entry[part] = f"{result}/{part}"
                arrays[f"{result}/{part}"] = values
        return entry

    operations = []
    for case in cases:
        if not re.fullmatch(r"\w[\w.]*", case.name, re.ASCII):
            raise InputError(f"{case.name!r} cannot name a folder: quantize the model again")
        tensors = {tensor[0]: describe(case, *tensor) for tensor in _tensors(case)}
        operations.append({**_heading(case), "tensors": tensors})
    used = {
        key for each in operations for key in (each["op"], *each["constants"], *each["tensors"])
    }
    number = FORMAT if used & _SINCE_FORMAT_2 else 1
    manifest = {"format": number, "written_by": _MARK, **about, "operations": operations}

    # A tied embedding is named by several operations, and written once.
    tensors = {t["file"]: t for operation in operations for t in operation["tensors"].values()}
    benches = {f"{operation['name']}/{BENCH}": operation for operation in operations}
    folder.check([MANIFEST, ARRAYS, *tensors, *benches])
    folder.clear()
    folder.write(MANIFEST, json.dumps(manifest, indent=1, ensure_ascii=False))
    for name, tensor in progress.track(tensors.items(), "writing vectors", "file"):
        with folder.writing(name) as draft:
            _write_hex(draft, arrays[tensor["array"]], tensor["bits"])
    bench = templates(__package__).get_template(f"{BENCH}.jinja")
    rounding = about["numerics"]["rounding"]
    for name, operation in benches.items():
        folder.write(name, bench.render(operation=operation, rounding=rounding))
    # The arrays come last, so that `compare` refuses a folder that was never finished.
    with folder.writing(ARRAYS) as draft:
        np.savez(draft, **arrays)  # type: ignore[arg-type]


def read_folder(folder: Path) -> list[Case]:
    """The cases, in the order of execution."""
    manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    if not isinstance(manifest, dict) or "operations" not in manifest:
        raise InputError(f"{folder} has no {MANIFEST} of ours: give the --out of hwsim vectors")
    with prefix_errors(folder / MANIFEST):
        found = manifest.get("format")
        check_format(found, 1 if found == 1 else FORMAT, "vectors")
    try:
        with np.load(folder / ARRAYS) as file:
            # We store the arrays as they are, so they take no more memory than their file.
            unpacked = sum(member.file_size for member in file.zip.infolist())
            if unpacked > max((folder / ARRAYS).stat().st_size, 1 << 28):
                raise ValueError(f"{ARRAYS} unpacks to {unpacked:,} bytes")
            array, rounding = cache(file.__getitem__), manifest["numerics"]["rounding"]
            return [_case(entry, array, rounding) for entry in manifest["operations"]]
    except (*ARRAY_FILE_ERRORS, LookupError, AttributeError) as error:
        raise InputError(
            f"the vectors in {folder} are incomplete ({error}): run hwsim vectors again"
        ) from error


def _heading(case: Case) -> dict[str, Any]:
    op = case.op
    constants = {key: value for key, value in op.constants.items() if isinstance(value, int | str)}
    if isinstance(op, g.Gather) and op.separator is not None:
        constants["separator"] = op.separator
    if isinstance(op, g.Linear) and case.exponent_block:
        constants["exponent_block"] = case.exponent_block
    return {"name": op.name, "op": op.kind, "inputs": op.inputs, "constants": constants}


def _tensors(case: Case) -> Iterator[tuple[str, g.Array, Format, str]]:
    """Each tensor's role, codes and format, and the result that it is, if any."""
    op, codes = case.op, case.expected.codes
    for role, x, source in zip(operand_names(op), case.inputs, op.inputs, strict=True):
        yield role, x.codes, x.format, source
    for prefix, x in (("", case.inputs[0]), ("expected_", case.expected)):
        for (role, of), part in zip(_ROW_SCALE.items(), x.row_scale or (), strict=False):
            yield prefix + role, part[..., 0], of, ""
        if x.exponents is not None:
            yield f"{prefix}exponents", x.exponents[:, :: case.exponent_block], _BYTE, ""
    columns = len(codes) if isinstance(op, g.Scores) else codes.shape[-1]
    for role, value in op.constants.items():
        if isinstance(value, np.ndarray):
            if role in ("bias", "multiplier", "shift", "gain"):
                length = len(op.table) if isinstance(op, g.Gather) else columns
                value = np.broadcast_to(value, length)
            yield role, value, getattr(op, f"{role}_format", _STORED_AS.get(role, _WORD)), ""
    if case.accumulators is not None:
        yield "accumulators", case.accumulators, _WIDE, ""
    yield "expected", codes, op.out, op.name


def _case(entry: Mapping[str, Any], array: Any, rounding: Any) -> Case:
    op_class, tensors = g.KINDS[entry["op"]], entry["tensors"]
    codes = {role: array(tensor["array"]) for role, tensor in tensors.items()}
    formats = {role: Format(t["bits"], t["signed"], t["zero"]) for role, t in tensors.items()}

    constants = entry["constants"]
    exponent_block = constants.get("block" if op_class is g.BlockRange else "exponent_block")

    def tensor(role: str, prefix: str | None) -> Tensor:
        """With the row scale or the exponents whose roles begin with `prefix`."""
        x = Tensor(codes[role], formats[role])
        if f"{prefix}row_shift" in codes:
            r, e = (codes[f"{prefix}{part}"][..., None] for part in _ROW_SCALE)
            return replace(x, row_scale=(r, e))
        if (by_block := codes.get(f"{prefix}exponents")) is not None:
            return replace(x, exponents=spread(by_block, exponent_block, x.codes.shape[1]))
        return x

    known = {
        "name": entry["name"],
        "inputs": tuple(entry["inputs"]),
        "out": formats["expected"],
        "position_bias": None,
        **codes,
        **{f"{role}_format": of for role, of in formats.items()},
        **constants,
    }
    op = op_class(**{f.name: known[f.name] for f in fields(op_class) if f.name in known})
    inputs = tuple(tensor(role, None if n else "") for n, role in enumerate(operand_names(op)))
    expected = tensor("expected", "expected_")
    return Case(op, inputs, rounding, expected, codes.get("accumulators"), exponent_block)


def _write_hex(path: Path, codes: g.Array, bits: int) -> None:
    """One code a line, in two's complement, with the last axis running fastest."""
    flat, digits = codes.ravel(), (bits + 3) // 4
    with path.open("wb") as file:
        for start in range(0, len(flat), _CHUNK):
            words = flat[start : start + _CHUNK].astype(np.uint64) & np.uint64((1 << bits) - 1)
            lines = np.full((len(words), digits + 1), ord("\n"), np.uint8)
            for place in range(digits):
                lines[:, digits - 1 - place] = _DIGITS[(words >> 4 * place).astype(np.uint8) & 15]
            file.write(lines.data)
