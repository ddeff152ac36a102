"""Lays bytes out in the banks of LiteDRAM's model, as files for Verilog's $readmemh."""

from collections.abc import Mapping

# An MT41K256M16. LiteDRAM puts successive pages in successive banks.
BANKS, ROWS, PAGE_BYTES, BURST_BYTES = 8, 32768, 2048, 16
# The model counts four columns to a word where this PHY has eight, so it uses every other word.
WORDS_PER_BURST = 2
WORDS_PER_ROW = WORDS_PER_BURST * PAGE_BYTES // BURST_BYTES


def bank_files(contents: Mapping[int, bytes]) -> list[str]:
    """`contents` has the bytes at each offset, and each offset begins a page."""
    banks: list[list[str]] = [[] for _ in range(BANKS)]
    for offset, data in contents.items():
        for start in range(0, len(data), BURST_BYTES):
            page, byte = divmod(offset + start, PAGE_BYTES)
            row, bank = divmod(page, BANKS)
            word = row * WORDS_PER_ROW + WORDS_PER_BURST * byte // BURST_BYTES
            burst = int.from_bytes(data[start : start + BURST_BYTES], "little")
            banks[bank].append(f"@{word:x} {burst:x}\n")
    return ["".join(lines) for lines in banks]
