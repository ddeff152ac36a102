"""Users' files: reading them within limits, and writing ours without ever replacing theirs."""

from hwsim.files.atomic import atomic_write, remove_drafts
from hwsim.files.ownership import OutputFolder, output_file, output_folder
from hwsim.files.reading import (
    MIB,
    FilePath,
    check_format,
    decode_text,
    prefix_errors,
    read_json,
    read_text,
    read_toml,
)
from hwsim.files.validation import unknown_key, validated
