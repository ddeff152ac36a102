"""Users' files: reading them within limits, and writing ours without ever replacing theirs."""

from hwsim.files.reading import (
    MIB,
    FilePath,
    check_format,
    decode_text,
    naming,
    read_json,
    read_text,
    read_toml,
)

__all__ = [
    "MIB",
    "FilePath",
    "check_format",
    "decode_text",
    "naming",
    "read_json",
    "read_text",
    "read_toml",
]
