"""What the host puts in the DRAM for the firmware, and what the firmware prints back."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import hwsim
from examples.litex_soc.steps import Failure

# From the start of the DRAM, where the firmware lies.
OFFSETS = {"OUTPUT": 0x08_0000, "REQUESTS": 0x10_0000, "IMAGE": 0x20_0000}
_REPLY = re.compile(
    r"tokens:((?: \d+)+); accelerator cycles: (\d+); system cycles: (\d+); interrupts: (\d+)"
)


@dataclass(frozen=True)
class Request:
    """An input, and the most tokens that its answer may have."""

    tokens: Sequence[int]
    most: int


@dataclass(frozen=True)
class Reply:
    tokens: list[int]
    # By the accelerator's own counter.
    accelerator_cycles: int
    # By the system's timer, so with the driver, the interrupts and the cache maintenance.
    system_cycles: int
    interrupts: int


def pack_requests(requests: Sequence[Request]) -> bytes:
    words = []
    for request in [*requests, Request([], 0)]:
        words += [request.most, len(request.tokens), *request.tokens]
    packed = struct.pack(f"<{len(words)}I", *words)
    if len(packed) > OFFSETS["IMAGE"] - OFFSETS["REQUESTS"]:
        raise hwsim.InputError("the text has more tokens than the firmware has room for: split it")
    return packed


def read_replies(console: Sequence[str], expected_tokens: Sequence[list[int]]) -> list[Reply]:
    """The replies in the console's lines. Anything but a faultless run is a failure."""
    replies = []
    for line in console:
        if match := _REPLY.fullmatch(line):
            tokens, *counts = match.groups()
            replies.append(Reply([int(token) for token in tokens.split()], *map(int, counts)))
        elif line not in ("self-test passed", "finished: ok"):
            # The firmware's errors come this way, and so do those of the DRAM's timing checker.
            raise Failure(f"the system printed: {line}")
    if console[:1] != ["self-test passed"] or console[-1:] != ["finished: ok"]:
        raise Failure("the firmware did not run from its self-test to its end")
    if len(replies) != len(expected_tokens):
        raise Failure(f"the firmware answered {len(replies)} of {len(expected_tokens)} lines")
    for number, (reply, expected) in enumerate(zip(replies, expected_tokens, strict=True), 1):
        if reply.tokens != expected:
            raise Failure(f"line {number} gave {reply.tokens}, and the golden model {expected}")
        if reply.interrupts < len(reply.tokens):
            raise Failure(f"line {number} was answered with fewer interrupts than tokens")
    return replies
