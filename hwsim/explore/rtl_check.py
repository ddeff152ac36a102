"""A point's Verilog and its check, neither of which is made twice."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hwsim.cache import cached_json, fingerprint
from hwsim.design import Design
from hwsim.eda.simulators import require_simulator
from hwsim.export.generate import generate
from hwsim.ir.checkpoint import Checkpoint
from hwsim.verification.check import verify


@dataclass(frozen=True)
class CheckedVerilog:
    """A design's files and the record of their check. Paths are relative to the files' folder."""

    verilog: str
    texts: dict[str, str]
    check: dict[str, Any]
    # What a mismatch leaves to debug with: the waveform and the vectors.
    evidence: dict[str, bytes] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, str | bytes]:
        return {**self.texts, **self.evidence}

    def record(self, folder: str) -> dict[str, Any]:
        """The point's keys of results.json, when the files are in `folder`."""
        waveform = self.check["waveform"] and f"{folder}/{self.check['waveform']}"
        return {
            "rtl_check": {**self.check, "waveform": waveform},
            "verilog": f"{folder}/{self.verilog}",
        }


class _MismatchError(Exception):
    """Carries a failed check past the cache, which keeps passes only."""


def generate_and_check(design: Design, checkpoint: Checkpoint) -> CheckedVerilog:
    """The design's Verilog, checked on the checkpoint's tensors."""

    def compute() -> dict[str, Any]:
        with TemporaryDirectory(prefix="hwsim-") as work:
            out = Path(work)
            verilog = generate(design, out, checkpoint=checkpoint)
            texts = {name: path.read_text("utf-8") for name, path in _files_in(out).items()}
            check = verify(design, checkpoint=checkpoint, verilog=verilog, out=out / "check")
            waveform = check.waveform and check.waveform.relative_to(out).as_posix()
            made: dict[str, Any] = {
                "verilog": verilog.relative_to(out).as_posix(),
                "texts": texts,
                "check": {**check.to_dict(), "waveform": waveform},
            }
            if not check.passed:
                left = {
                    n: path.read_bytes() for n, path in _files_in(out).items() if n not in texts
                }
                raise _MismatchError(CheckedVerilog(**made, evidence=left))
            return made

    key = fingerprint(design.to_dict(), checkpoint.digest, require_simulator())
    try:
        return CheckedVerilog(**cached_json("rtl-check", key, compute))
    except _MismatchError as failure:
        failed: CheckedVerilog = failure.args[0]
        return failed


def _files_in(folder: Path) -> dict[str, Path]:
    files = (path for path in sorted(folder.rglob("[!.]*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in files}
