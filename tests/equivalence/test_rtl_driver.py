"""The generated C driver on the emitted Verilog. test_rtl_tasks.py has the other two tasks."""

from ctypes import c_uint32
from functools import cache

import numpy as np
import pytest

from hwsim import Design
from hwsim.backends import open_backend
from hwsim.backends.rtl.backend import RtlBackend
from hwsim.backends.rtl.host import Host
from hwsim.circuit.top_level import make_circuit
from hwsim.compiler import compile_graph
from hwsim.compiler.segments import Entry
from hwsim.export.model import model_files
from hwsim_rtl.accelerator import registers
from tests.equivalence.c_drivers import BUS_ADDRESS, field_of, shortened, system_for, words
from tests.equivalence.test_rtl_accelerator import MACHINE
from tests.released.frozen import RELEASED
from tests.tiny_models import VOCABULARY, tiny_checkpoint

SOURCE = [0, 40, 9, 2]
# The tokens that each slot of the tiny BART holds.
ROOM = 96


@cache
def model():
    """It has a forced first token."""
    return shortened(tiny_checkpoint("bart"), 6)


@cache
def golden_tokens():
    return open_backend(model(), "golden").decode([SOURCE])[0].tokens


@pytest.fixture
def system():
    with system_for(model(), MACHINE, batch=2, beam=2) as fresh:
        yield fresh


def test_it_translates_under_an_interrupt_handler():
    backend = RtlBackend(model(), 1, MACHINE)
    backend.decode([SOURCE])
    with system_for(model(), MACHINE) as system:
        assert system.open() == "OK"
        assert system.search("translate", SOURCE, 8) == golden_tokens()
        assert system.interrupts == 2 + len(golden_tokens())
        assert system.device[0] == backend.cycles
        assert system.search("translate", SOURCE, 2) == golden_tokens()[:2]
        assert (system.call("self_test"), system.call("check_image")) == ("OK", "OK")


def test_the_released_driver_translates_under_an_interrupt_handler(system):
    library, output = (
        system.load_released_driver((RELEASED / "driver.c").read_text()),
        words([0] * 8),
    )
    assert library.boot(c_uint32(BUS_ADDRESS + 64)) == 0
    assert library.boot(c_uint32(BUS_ADDRESS)) == 1
    count = library.translate(system.memory.ctypes, words(SOURCE), len(SOURCE), output)
    assert (output[:count], system.interrupts, system.faults) == (golden_tokens(), 3 + count, [])


def test_it_polls_without_a_hook_to_wait_with_and_leaves_irq_low(system):
    del system.hooks["wait_for_interrupt"]
    assert system.open() == "OK"
    assert not system.accelerator.interrupts()


@pytest.mark.parametrize("missing", [None, "clean_cache", "invalidate_cache", "barrier"])
def test_a_cache_that_is_not_coherent_needs_each_hook(missing):
    with system_for(model(), MACHINE, cached=True) as system:
        # Even with the image safely in memory, and the accelerator booted.
        assert system.open() == "OK"
        system.hooks.pop(missing, None)
        assert system.open() == "OK"
        is_right = system.search("translate", SOURCE, 8) == golden_tokens()
        assert (is_right, system.call("self_test") == "OK") == (not missing, not missing)


class Programs:
    """A `Device` whose programs go through `hwsim_run`, for the host that does beam search."""

    def __init__(self, system, executable):
        self.system, self.winners, self.entries = system, executable.address_of("argmax_out"), []

    def write(self, address, content):
        self.entries = np.frombuffer(content, "<u4").reshape(-1, 4).tolist()

    def run(self, program, arguments, keep_logits):
        assert self.system.try_program(program, arguments, self.entries, keep_logits) == "OK"

    def read(self, address, size):
        system = self.system
        if address == self.winners:
            rows = [system.library.hwsim_winner(system.device, n) for n in range(size // 4)]
        else:
            rows = [system.logits(n) for n in range(size // 4 // VOCABULARY)]
        return np.array(rows, "<i4").tobytes()


@pytest.mark.parametrize("beam", [1, 2])
def test_the_lower_call_serves_batches_and_beam_search(beam):
    checkpoint, sources = model(), [SOURCE, [7, 2]]
    design = Design(checkpoint.numerics, MACHINE)
    executable = compile_graph(checkpoint.graph, design, batch=2, beam=2)
    rules = checkpoint.generation, checkpoint.graph.logit_fraction_bits, beam, True
    with system_for(checkpoint, MACHINE, cached=True, batch=2, beam=2) as system:
        assert system.open() == "OK"
        outputs = Host(executable, Programs(system, executable)).search(sources, *rules)
    golden = open_backend(checkpoint, "golden")
    assert outputs == golden.decode(sources, beam=beam, hash_logits=True)


def test_it_refuses_memory_that_will_not_do(system):
    size = len(system.memory)
    assert system.open(BUS_ADDRESS + 2048) == system.open(offset=64) == "UNALIGNED"
    assert system.open(size=size - 1) == system.open(size=4) == "MEMORY_TOO_SMALL"
    last = (2**32 - size) // 4096 * 4096
    for address in (last + 4096, 2**32, 2**32 + BUS_ADDRESS, 2**64 - 4096):
        assert system.open(address) == "BEYOND_4_GIB"
    assert system.call("self_test") == "NOT_OPEN"
    assert system.accelerator.get("status") == 0
    assert system.open(last) == "BUS_ERROR"
    system.accelerator.move(last)
    assert (system.open(last), system.call("self_test")) == ("OK", "OK")


def test_it_refuses_what_is_not_an_image_for_this_hardware(system):
    for name, result in {
        "magic": "NOT_AN_IMAGE",
        "version": "WRONG_VERSION",
        "entries": "DAMAGED_IMAGE",
    }.items():
        field_of(system.memory, name)[0] ^= 1
        assert system.open() == result
        field_of(system.memory, name)[0] ^= 1

    other = make_circuit(Design(machine=MACHINE).with_settings({"rows": 4}), "accelerator", model())
    image = model_files(other, model())["image.bin"]
    system.memory[: len(image)] = np.frombuffer(image, np.uint8)
    assert system.open() == "WRONG_HARDWARE"
    system.hooks["read_register"] = lambda offset: 0
    assert system.open() == "NO_ACCELERATOR"
    del system.hooks["read_register"]
    assert system.open() == "BAD_ARGUMENT"
    assert system.accelerator.get("status") == 0


def test_damage_to_the_image_is_found(system):
    assert system.open() == "OK"
    [end], [_, encode, *_] = (field_of(system.memory, n) for n in ("image_bytes", "programs"))
    system.memory[end - 1] ^= 1
    assert system.call("check_image") == "DAMAGED_IMAGE"
    system.memory[end - 4096 : end] = 0
    assert system.call("self_test") == "WRONG_ANSWER"
    system.memory[encode] = 0
    assert system.call("self_test") == "ILLEGAL_INSTRUCTION"


def test_it_checks_every_limit_before_it_starts_a_program(system):
    assert system.open() == "OK"
    row = Entry(5, 3, 1, ROOM)
    first, second = Entry(5, 0, 1, 2), Entry(5, 1, 1, 2)
    refused = {
        "BAD_LENGTH": [
            ("encode", (0, 0), [row]),
            ("encode", (ROOM + 1, 0), [row]),
            ("encode_batch", (2 * ROOM + 1,), [row]),
            ("encode_batch", (1,), [first]),
            ("encode_batch", (2,), [first, first]),
            ("encode_batch", (1,), [Entry(5)]),
            ("decode", (5, 0), [row]),
            ("decode", (1, ROOM), [row]),
            ("decode", (1, 0), [row._replace(source_tokens=0)]),
            ("decode", (1, 0), [row._replace(source_tokens=ROOM + 1)]),
            ("prefill", (2, ROOM - 1), [row, row]),
            ("prefill", (2, 2**32 - 1), [row, row]),
            ("fork", (ROOM + 1, 0, 1)),
        ],
        "BAD_TOKEN": [
            ("encode", (2, 0), [row, Entry(VOCABULARY)]),
            ("decode", (1, 0), [row._replace(token=VOCABULARY)]),
        ],
        "BAD_SLOT": [
            ("encode", (1, 2), [row]),
            ("encode_batch", (1,), [Entry(5, 0, 2, 1)]),
            ("encode_batch", (2,), [first, second._replace(sentence_slot=0)]),
            ("encode_batch", (4,), [first, second, first, second]),
            ("decode", (1, 0), [row._replace(cache_slot=4)]),
            ("decode", (1, 0), [row._replace(sentence_slot=2)]),
            ("decode", (2, 0), [row, row]),
            ("prefill", (2, 0), [row, row._replace(cache_slot=0)]),
            *(("fork", (1, *slots)) for slots in ((4, 0), (0, 4), (1, 1))),
        ],
        "WRONG_TASK": [("score", (1, 0)), ("classify", (1, 0))],
        "BAD_ARGUMENT": [("encode", (1, 0))],
    }
    for result, calls in refused.items():
        assert [call for call in calls if system.try_program(*call) != result] == []
    for source, most in (([], 4), ([5] * (ROOM + 1), 4), (SOURCE, 0)):
        assert system.search("translate", source, most) == "BAD_LENGTH"
    assert system.search("continue_prompt", SOURCE, 4) == system.classify(SOURCE) == "WRONG_TASK"
    assert system.interrupts == 1
    # The last of everything is still within the memory.
    assert system.try_program("decode", (1, ROOM - 1), [row._replace(token=VOCABULARY - 1)]) == "OK"
    assert system.try_program("fork", (ROOM, 0, 3)) == "OK"
    assert system.library.hwsim_winner(system.device, 0) == 2**32 - 1


def test_the_platform_can_give_up_and_a_reset_is_noticed(system):
    assert system.open() == "OK"
    system.patience, usual = 10, system.patience
    assert system.search("translate", SOURCE, 8) == "TIMED_OUT"
    assert system.search("translate", SOURCE, 8) == "BUSY"
    system.patience = usual
    system.accelerator.wait(usual)
    assert system.search("translate", SOURCE, 2) == golden_tokens()[:2]

    system.accelerator.reset(0)
    assert system.search("translate", SOURCE, 8) == "NOT_OPEN"
    assert system.open() == "OK"
    system.hooks["wait_for_interrupt"] = lambda: system.accelerator.reset(0) or True
    assert system.search("translate", SOURCE, 8) == "NOT_OPEN"


def test_the_hardware_touches_no_memory_from_an_unaligned_base(system):
    accelerator, [boot, *_] = system.accelerator, field_of(system.memory, "programs")
    accelerator.move(BUS_ADDRESS + 8)
    accelerator.set("program", boot)
    accelerator.set("control", registers.START)
    assert accelerator.get("status") == registers.DONE | registers.UNALIGNED
    accelerator.set("status", 0)
    accelerator.wait(1000)
    assert (accelerator.get("read_bytes_low"), accelerator.interrupts()) == (0, False)
    accelerator.move(BUS_ADDRESS)
    assert system.open() == "OK"
