"""The "`logits_sha256`" of docs/numerics.md."""

import hashlib
import struct
from collections.abc import Iterable

from hwsim_golden.exact import Integers
from hwsim_golden.scalar import Format

_LOGITS = Format(32, signed=True)


def digest(steps: Iterable[Integers]) -> bytes:
    """One input's digest, from the rows that `on_logits` saw or that `classify` returned."""
    sha256 = hashlib.sha256()
    for logits in steps:
        values = _LOGITS.checked(logits).flatten().tolist()
        sha256.update(struct.pack(f"<{len(values)}i", *values))
    return sha256.digest()


def logits_sha256(digests: Iterable[bytes]) -> str:
    """The hash of the inputs' digests, in hexadecimal. A blank line's is `digest([])`."""
    return hashlib.sha256(b"".join(digests)).hexdigest()
