"""Scripts for the accelerator's benches: what a host does, and what it must then see.

The host is the real one. It drives a recorder, whose answers come from the golden model.
docs/accelerator.md lists the actions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

import hwsim_golden
from hwsim.backends.rtl.host import Host
from hwsim.compiler import Executable
from hwsim.compiler.segments import SECOND_TEXT, Entry
from hwsim.cost.counting import programs
from hwsim.errors import AcceleratorError
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.formats import LOGIT_BITS
from hwsim.verification.hazards import find_hazards
from hwsim.verification.stimulus.real_tensors import golden_model
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig, registers, sequencer
from hwsim_rtl.array import OUTPUTS_BITS
from hwsim_rtl.units.rows import COLUMNS_BITS

Action = dict[str, Any]

# A prompt is continued by so many tokens, and then its first ones are scored.
NEW_TOKENS, _SCORED_TOKENS = 2, 2
# An offset that no bench maps.
_UNMAPPED = (1 << 32) - (1 << 28)


@dataclass(frozen=True)
class Script:
    """The addresses in `actions` are offsets into the image, wherever a bench puts it."""

    name: str
    executable: Executable
    actions: list[Action]

    @property
    def memory_bytes(self) -> int:
        """The executable's memory, and after it the room for a faulty program."""
        return self.executable.memory.memory_bytes + self.executable.config.window_bytes


def task_script(
    checkpoint: Checkpoint,
    executable: Executable,
    configuration: str,
    sources: Sequence[Sequence[int]],
    faults: bool = False,
) -> Script:
    """The checkpoint's task on a batch. With `faults`, each error and a reset come first."""
    # A script checks the hardware, and every bench's memory keeps up with the bus.
    executable = replace(executable, throttle=None)
    recorder = Recorder(checkpoint, executable)
    for register, digits in (("high", configuration[:8]), ("low", configuration[8:])):
        recorder.get(f"configuration_{register}", int(digits, 16))
    if faults:
        recorder.read_back()
        recorder.provoke_faults()
    host = Host(executable, recorder)
    host.boot()
    match checkpoint.architecture.task:
        case "translation":
            _translate(host, checkpoint, sources)
        case "language_model":
            host.continue_prompts(sources, checkpoint.generation, NEW_TOKENS, hash_logits=True)
            host.score(sources[0][:_SCORED_TOKENS])
        case "classification":
            host.classify(sources, checkpoint.graph)
            host.argmax_out(len(sources))
    return Script(recorder.name, executable, recorder.actions)


def _translate(host: Host, checkpoint: Checkpoint, sources: Sequence[Sequence[int]]) -> None:
    capacity = host.executable.capacity
    beam = capacity.hypotheses // capacity.sentences
    fraction_bits = checkpoint.graph.logit_fraction_bits
    host.search(sources, checkpoint.generation, fraction_bits, beam, hash_logits=True)
    if capacity.prompt_tokens:
        # The first source serves as a prompt: one token, and then the rest at once.
        first, *rest = (Entry(token, source_tokens=len(sources[0])) for token in sources[0])
        for position, entries in enumerate(([first], rest[: capacity.prompt_tokens - 1])):
            host.prefill(entries, position, keep_logits=True)
            host.argmax_out(len(entries))
            host.logits(len(entries))


def _illegal(config: AcceleratorConfig) -> Iterator[tuple[str, int]]:
    """Instructions that each pass one limit by as little as they can."""
    yield from ((f"opcode {code}", code) for code in (0, len(isa.OPCODES) + 1))
    for name, field, value in (
        *(("matmul", field, 0) for field in ("columns", "inputs")),
        *((name, "rows", config.block_rows + 1) for name in ("matmul", "norm", "store")),
        ("matmul", "wide", 1),
        ("matmul", "columns", 1 << OUTPUTS_BITS),
        ("matmul", "bits", 1),
        ("matmul", "bits", config.stored_weight_bits + 1),
        ("gather", "index", config.array.columns),
        ("gather", "columns", 1 << COLUMNS_BITS),
        ("load", "space", len(isa.Space)),
        ("load", "bits", 0),
        ("load", "bits", config.load_widths[-1] + 8),
        ("store", "groups", 0),
        ("store", "bits", LOGIT_BITS + 8),
        ("loop", "step", 0),
    ):
        width = {"bits": 2} if "bits" in isa.OPCODES[name].fields else {}
        yield f"a {name} with {field}={value}", isa.encode(name, {**width, field: value})


class Recorder:
    """A `Device` that keeps what is asked of it, with the golden model's answers, as `actions`."""

    def __init__(self, checkpoint: Checkpoint, executable: Executable) -> None:
        self.name = self._step = str(checkpoint.origin.get("model"))
        self.actions: list[Action] = []
        self._executable, self._model = executable, golden_model(checkpoint)
        self._allowed = torch.ones(executable.vocabulary, dtype=torch.bool)
        self._allowed[list(checkpoint.generation.banned)] = False
        self._entries: list[Entry] = []
        self._sentences: dict[int, Any] = {}
        self._caches: dict[int, Any] = {}
        self._task = checkpoint.architecture.task
        # Those that the host can read, and those that `score` can give it.
        self._logits: list[torch.Tensor] = []
        self._prompt_logits: list[torch.Tensor] = []

    def write(self, address: int, content: bytes) -> None:
        words = np.frombuffer(content, "<u4")
        self._entries = [Entry(*entry) for entry in words.reshape(-1, len(Entry._fields)).tolist()]
        self.actions.append({"do": "poke", "address": address, "words": words.tolist()})

    def read(self, address: int, size: int) -> bytes:
        if address == self._executable.address_of("argmax_out"):
            best = [hwsim_golden.argmax(row, self._allowed) for row in self._logits]
            return self._peek(address, np.array([best]), "the argmax of row {column}")
        return self._peek(
            address, torch.stack(self._logits).numpy(), "the logit of token {column} in row {row}"
        )

    def run(self, program: str, arguments: Sequence[int], keep_logits: bool) -> None:
        executable = self._executable
        self._step = f"{self.name}, {program}({', '.join(map(str, arguments))})"
        for hazard in find_hazards(
            executable.config, executable.follow(program, arguments, self._entries)
        ):
            raise AcceleratorError(f"{self._step} has a race, which is a fault in hwsim: {hazard}")
        self._compute(program, arguments)
        counts = programs.count_run(executable, program, arguments, self._entries, keep_logits)
        self._start(executable.programs[program].address, arguments, keep_logits)
        self.actions.append({"do": "wait", "cycles": counts["cycles"]})
        self.get("status", registers.DONE)
        for name, count in programs.counters(counts).items():
            self.get(f"{name}_low", count % (1 << 32), timed=name in registers.TIMED_COUNTERS)

    def read_back(self) -> None:
        """Each bit of the registers that describe a run holds either level."""
        names = ["program", *(f"argument_{n + 1}" for n in range(isa.ARGUMENTS))]
        self.get("version", isa.VERSION)
        for pattern, control in ((0x5A5A5A5A, registers.KEEP_LOGITS), (0xA5A5A5A5, 0)):
            values = {name: pattern ^ n for n, name in enumerate(names)} | {"control": control}
            for name, value in values.items():
                self._set(name, value)
            for name, value in values.items():
                self.get(name, value)

    def provoke_faults(self) -> None:
        """Each stops the program with its own status, and leaves the accelerator fit for more."""
        config = self._executable.config
        size, refill = config.instruction_bytes, sequencer.work(config, None).cycles
        faults = {
            "no fault": (isa.encode("halt", {}), 0),
            **{name: (word, registers.ILLEGAL) for name, word in _illegal(config)},
            "an unmapped read": (isa.encode("load", {"address": _UNMAPPED}), registers.BUS_ERROR),
            "an unmapped write": (isa.encode("copy", {"target": _UNMAPPED}), registers.BUS_ERROR),
        }
        spare = self._executable.memory.memory_bytes
        for name, (instruction, status) in faults.items():
            self._step = name
            program = b"".join(
                word.to_bytes(size, "little") for word in (instruction, isa.encode("halt", {}))
            )
            words = np.frombuffer(program, "<u4").tolist()
            self.actions.append({"do": "poke", "address": spare, "words": words})
            self._start(spare)
            self.actions.append({"do": "wait", "cycles": 3 * refill + 100})
            self.get("status", registers.DONE | status)
            self._acknowledge(registers.DONE | status)
            self.get("instruction", spare + size if status == registers.BUS_ERROR else spare)

        for base in (1, registers.BASE_ALIGNMENT // 2):
            self._step = f"a base of {base}"
            self._set("base", base)
            self._start(spare)
            self._acknowledge(registers.DONE | registers.UNALIGNED)
            for counter in ("cycles", "read_bytes", "written_bytes"):
                self.get(f"{counter}_low", 0)
        # Only the bench knows the right base, which it sets again after a reset.
        self.actions.append({"do": "reset", "cycles": 1})

        self._step = "a reset in the middle of a program"
        self.write(self._executable.address_of("entries"), bytes(4 * len(Entry._fields)))
        self._start(next(iter(self._executable.programs.values())).address, (1, 0))
        self.actions.append({"do": "reset", "cycles": 6 * refill + 200})
        self.get("status", 0)

    def get(self, register: str, value: int, timed: bool = False) -> None:
        """Expect a register's value. A `timed` one holds only with memory of fixed latency."""
        expected = {"value": value, "element": f"{self._step}: {register}", "timed": timed}
        self.actions.append({"do": "get", "address": registers.OFFSETS[register], **expected})

    def _acknowledge(self, status: int) -> None:
        """An interrupt handler lowers irq, and the driver then still finds the status."""
        self.actions.append({"do": "irq", "value": 1, "element": f"{self._step}: irq"})
        self._set("status", 0)
        self.actions.append({"do": "irq", "value": 0, "element": f"{self._step}: irq, handled"})
        self.get("status", status)

    def _compute(self, program: str, arguments: Sequence[int]) -> None:
        """Keep up with the slots and the logits. A classifier's slot holds its text's logits."""
        encode = self._model.classify if self._task == "classification" else self._model.encode
        entries = [entry._replace(token=entry.token % SECOND_TEXT) for entry in self._entries]
        match program:
            case "encode":
                self._sentences[arguments[1]] = encode([entry.token for entry in entries])
            case "encode_batch":
                for slot in dict.fromkeys(entry.sentence_slot for entry in entries):
                    source = [entry.token for entry in entries if entry.sentence_slot == slot]
                    self._sentences[slot] = encode(source)
            case "classify":
                self._logits = [self._sentences[arguments[1] + n][0] for n in range(arguments[0])]
            case "fork":
                self._caches[arguments[2]] = self._caches[arguments[1]]
            case "decode" if self._task == "language_model":
                self._logits = [self._step_on(entry, entry.source_tokens) for entry in entries]
            case "decode":
                self._logits = [self._step_on(entry, arguments[1]) for entry in entries]
            case "prefill":
                logits = [self._step_on(each, arguments[1] + n) for n, each in enumerate(entries)]
                self._prompt_logits = logits
                self._logits = logits[-1:] if self._task == "language_model" else logits
            case "score":
                self._logits = self._prompt_logits[arguments[1] :][: arguments[0]]

    def _step_on(self, entry: Entry, position: int) -> torch.Tensor:
        if position:
            state = self._caches[entry.cache_slot]
        elif self._task == "language_model":
            state = self._model.start()
        else:
            state = self._sentences[entry.sentence_slot]
        logits, self._caches[entry.cache_slot] = self._model.decode_step(state, entry.token)
        return logits[0]

    def _set(self, register: str, value: int) -> None:
        self.actions.append({"do": "set", "address": registers.OFFSETS[register], "value": value})

    def _start(
        self, address: int, arguments: Sequence[int] = (), keep_logits: bool = False
    ) -> None:
        self._set("program", address)
        for n, value in enumerate(arguments, start=1):
            self._set(f"argument_{n}", value)
        self._set("control", registers.START | (registers.KEEP_LOGITS if keep_logits else 0))

    def _peek(self, address: int, values: np.ndarray, element: str) -> bytes:
        expected = {"values": values.tolist(), "element": f"{self._step}: {element}"}
        self.actions.append({"do": "peek", "address": address, **expected})
        return values.astype("<i4").tobytes()
