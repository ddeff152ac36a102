"""The start of an image, which tells the driver all that it must know of the model.

The driver's `struct hwsim_image` is made from the same table, `FIELDS`.
"""

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple, get_args

from hwsim.compiler.executable import Executable
from hwsim.compiler.memory_map import DESCRIPTOR_BYTES
from hwsim.compiler.segments import SECOND_TEXT, separator
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint, TaskName
from hwsim_rtl import isa

MAGIC = int.from_bytes(b"HWSM", "little")
NO_TOKEN = 0xFFFFFFFF
TASKS: tuple[TaskName, ...] = get_args(TaskName)
PROGRAMS = ("boot", "encode", "encode_batch", "decode", "prefill", "fork", "score", "classify")
MAX_END_TOKENS, TEST_INPUT_TOKENS, TEST_OUTPUT_TOKENS = 32, 12, 3


class Field(NamedTuple):
    """One or more 32-bit words, little-endian. Those that a list leaves over are 0."""

    meaning: str
    words: int = 1


FIELDS = {
    "magic": Field("The letters HWSM"),
    "version": Field("The instruction set's version"),
    "configuration_low": Field("The configuration hash of the hardware that it is for"),
    "configuration_high": Field(""),
    "task": Field("An enum hwsim_task"),
    "image_bytes": Field("The size of image.bin"),
    "memory_bytes": Field("The memory that it needs, with the image at its start"),
    "programs": Field("Offsets, by enum hwsim_program. 0 if it has no such program", len(PROGRAMS)),
    "entries": Field("The offset of the entries"),
    "winners": Field("The offset of each row's best token or label"),
    "logits": Field("The offset of the logits, which lie row after row"),
    "logits_per_row": Field("One for each token or label"),
    "logit_fraction_bits": Field("The logits are base-2 logarithms, with so many fraction bits"),
    "sentence_slots": Field("The sources or texts that there is room for"),
    "cache_slots": Field("The hypotheses or sequences that there is room for"),
    "max_source_tokens": Field("The tokens that a sentence slot holds"),
    "max_positions": Field("The tokens that a cache slot holds"),
    "max_prefill_tokens": Field("The most that one prefill takes"),
    "max_scored_tokens": Field("The most that one score takes"),
    "max_length": Field("The model's own limit on the tokens that its decoder reads"),
    "source_vocabulary": Field("The encoder's token ids are below this"),
    "target_vocabulary": Field("The decoder's token ids are below this"),
    "start_token": Field("What a translation starts from, or HWSIM_NO_TOKEN"),
    "forced_first_token": Field("What every output must begin with, or HWSIM_NO_TOKEN"),
    "separator_token": Field("What ends the first text of a pair, or HWSIM_NO_TOKEN"),
    "second_text": Field("What is added to each token after it"),
    "end_count": Field("How many tokens end a text"),
    "end_tokens": Field("", MAX_END_TOKENS),
    "test_input_count": Field("The self-test: its input,"),
    "test_input": Field("", TEST_INPUT_TOKENS),
    "test_output_count": Field("the golden model's first tokens or its label,"),
    "test_output": Field("", TEST_OUTPUT_TOKENS),
    "test_crc": Field("and the CRC-32 of the logits that they came from"),
    "image_crc": Field("The CRC-32 of the image from HWSIM_DESCRIPTOR_BYTES on"),
    "descriptor_crc": Field("The CRC-32 of all the fields above"),
}


class KnownAnswer(NamedTuple):
    """The first tokens or the label of an input, and the CRC-32 of their logits as int32."""

    input: list[int]
    output: list[int]
    crc: int


def described_image(
    executable: Executable, checkpoint: Checkpoint, configuration: str, answer: KnownAnswer
) -> bytearray:
    """The image with its descriptor, for the hardware that has this `configuration` hash."""
    image = executable.image()
    values = {
        "magic": MAGIC,
        "version": isa.VERSION,
        "configuration_low": int(configuration[8:], 16),
        "configuration_high": int(configuration[:8], 16),
        **_layout(executable),
        **_model(checkpoint),
        "test_input_count": len(answer.input),
        "test_input": answer.input,
        "test_output_count": len(answer.output),
        "test_output": answer.output,
        "test_crc": answer.crc,
        "image_crc": zlib.crc32(memoryview(image)[DESCRIPTOR_BYTES:]),
    }
    *covered, last = FIELDS
    packed = b"".join(_packed(name, values[name]) for name in covered)
    packed += _packed(last, zlib.crc32(packed))
    image[: len(packed)] = packed
    return image


Values = dict[str, int | Sequence[int]]


def _packed(name: str, value: int | Sequence[int]) -> bytes:
    words = [value] if isinstance(value, int) else value
    return struct.pack(f"<{len(words)}I", *words).ljust(4 * FIELDS[name].words, b"\0")


def _layout(executable: Executable) -> Values:
    capacity = executable.capacity
    addresses = {name: program.address for name, program in executable.programs.items()}
    return {
        "image_bytes": executable.memory.image_bytes,
        "memory_bytes": executable.memory.memory_bytes,
        "programs": [addresses.get(name, 0) for name in PROGRAMS],
        "entries": executable.address_of("entries"),
        "winners": executable.address_of("argmax_out"),
        "logits": executable.address_of("logits"),
        "logits_per_row": executable.vocabulary,
        "sentence_slots": capacity.sentences,
        "cache_slots": capacity.hypotheses,
        "max_source_tokens": capacity.source_tokens,
        "max_positions": capacity.steps,
        "max_prefill_tokens": capacity.prompt_tokens,
        "max_scored_tokens": executable.scored_tokens,
    }


def _model(checkpoint: Checkpoint) -> Values:
    graph, generation = checkpoint.graph, checkpoint.generation
    if len(generation.ends) > MAX_END_TOKENS:
        raise InputError(
            f"the model has {len(generation.ends)} tokens that end a text, and an image lists "
            f"{MAX_END_TOKENS}: shorten its eos_token_id, and quantize again"
        )
    special = {
        "start_token": generation.start,
        "forced_first_token": generation.forced_first,
        "separator_token": separator(graph),
    }
    return {
        "task": TASKS.index(checkpoint.architecture.task),
        "logit_fraction_bits": graph.logit_fraction_bits,
        "max_length": min(generation.max_length, graph.max_tokens),
        "source_vocabulary": graph.vocabulary(g.ENCODE),
        "target_vocabulary": graph.vocabulary(g.DECODE_STEP),
        **{name: NO_TOKEN if token is None else token for name, token in special.items()},
        "second_text": 0 if separator(graph) is None else SECOND_TEXT,
        "end_count": len(generation.ends),
        "end_tokens": generation.ends,
    }
