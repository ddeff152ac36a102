"""Random programs whose instructions crowd into a few words of every memory.

Each waits only where the hazard checker says that it must. It must then leave the same bytes, under
any stalls, as it does when every instruction waits for all the others.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwsim.backends.rtl.harness import SimulatedDevice
from hwsim.compiler.execution import follow
from hwsim.compiler.packing import padded_bytes
from hwsim.cost.counting.timeline import counts_of, spans
from hwsim.verification.hazards import Touch, conflict, shared_port, touches
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.accelerator.config import BANKS, MAX_ELEMENTS
from hwsim_rtl.arithmetic import CODE_BITS, SHIFT_BITS, ceil_div
from hwsim_rtl.benches.files import Scoreboard
from hwsim_rtl.isa import Engine, Space

Fields = dict[str, int]
Instruction = tuple[str, Fields]

_DEFAULTS = {key: field.default for key, field in isa.FIELDS.items()}
# The words on either side of a bank's end that a program uses, and the most rows of an instruction.
_ZONE_WORDS, _ROWS = 20, 4
_STALL_PERCENT = 40
_FLAGS: tuple[str, ...] = ("signed", "source_signed", "broadcast", "row_scaled", "heads", "joined")
_FLAGS += ("centered", "causal", "biased")


@dataclass(frozen=True)
class RandomProgram:
    """It finds `data` at `data_address`, and leaves a copy of every memory within those bytes."""

    config: AcceleratorConfig
    instructions: list[Instruction]
    data_address: int
    data: bytes

    def code(self, wait: Engine | None = None) -> bytes:
        """Encoded, and if there is a `wait`, with that in place of each instruction's own."""
        override = {} if wait is None else {"wait": wait.value}
        words = (isa.encode(name, fields | override) for name, fields in self.instructions)
        return b"".join(word.to_bytes(self.config.instruction_bytes, "little") for word in words)


def random_program(config: AcceleratorConfig, seed: int, length: int = 150) -> RandomProgram:
    """Its code goes at address 0."""
    maker = _Maker(config, np.random.default_rng(seed), (length + 40) * config.instruction_bytes)
    instructions = [*maker.fill(), *(maker.any_instruction() for _ in range(length)), *maker.dump()]
    waiting = [*_with_waits(config, instructions), ("halt", {})]
    return RandomProgram(config, waiting, maker.noise.start, maker.data())


def memory_bytes(config: AcceleratorConfig) -> int:
    """The main memory that any of them needs."""
    program = random_program(config, seed=0)
    return program.data_address + len(program.data)


def run_on(device: SimulatedDevice, program: RandomProgram, wait: Engine | None = None) -> bytes:
    """Returns the bytes that the program leaves. It overwrites the device's image."""
    device.write(0, program.code(wait))
    device.write(program.data_address, program.data)
    device.run_at(0, keep_logits=True)
    return device.read(program.data_address, len(program.data))


def check_random_programs(
    device: SimulatedDevice, config: AcceleratorConfig, seeds: Iterable[int], board: Scoreboard
) -> None:
    """Compare each one's bytes with and without stalls, and without them its counters too."""
    for seed in seeds:
        program, name = random_program(config, seed), f"random program {seed}"
        expected = zlib.crc32(run_on(device, program, ~Engine(0)))
        before = dict(device.counters)
        board.compare(f"{name}: checksum", expected, zlib.crc32(run_on(device, program)))
        counts = counts_of(spans(config, follow(config, program.code(), 0), keep_logits=True))
        for counter, total in device.counters.items():
            board.compare(f"{name}: {counter}", counts[counter], total - before[counter])
        device.stall(_STALL_PERCENT, seed)
        board.compare(
            f"{name}: checksum under stalls", expected, zlib.crc32(run_on(device, program))
        )
        device.stall(0)


def _with_waits(
    config: AcceleratorConfig, instructions: list[Instruction]
) -> Iterator[Instruction]:
    under_way: dict[Engine, list[Touch]] = {}
    for name, fields in instructions:
        touched = touches(config, name, _DEFAULTS | fields) if fields.get("rows", 1) else []
        wait = [engine for engine, earlier in under_way.items() if conflict(earlier, touched)]
        under_way = {engine: earlier for engine, earlier in under_way.items() if engine not in wait}
        under_way |= dict.fromkeys(isa.OPCODES[name].engines, touched)
        yield name, fields | {"wait": sum(wait)}


class _Maker:
    def __init__(
        self, config: AcceleratorConfig, rng: np.random.Generator, code_bytes: int
    ) -> None:
        self.c, self.rng, c = config, rng, config
        self.rows = min(_ROWS, c.block_rows)
        self.zone = min(_ZONE_WORDS, c.vector_depth // 2, c.operand_depth)
        self.param_words = min(_ZONE_WORDS, c.requant_params_depth, c.vector_params_depth)
        # Main memory has noise that is read and written, sane parameters, and room for the dump.
        tile_bytes = ceil_div(c.array.rows * c.array.columns * c.stored_weight_bits, 8)
        size = ceil_div(max(24 * tile_bytes, 64 * c.bus_bytes), c.wide_bytes) * c.wide_bytes
        self.sram = range(min(size, c.weight_sram_depth * c.wide_bytes))
        self.noise = range(code_bytes + c.window_bytes, code_bytes + c.window_bytes + size)
        self.params = range(
            self.noise.stop, self.noise.stop + padded_bytes(64 * c.lanes * self.param_words, c)
        )
        self.dump_end = self.params.stop

    def _pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def _upto(self, most: int) -> int:
        return int(self.rng.integers(1, max(most, 1) + 1))

    def data(self) -> bytes:
        """A multiplier and a shift of about its width keep most results out of saturation."""
        count, bits = len(self.params) // 8, self.c.array.requantizer.multiplier_bits
        shifts, multipliers = (
            self.rng.integers(bits, bits + 8, count),
            self.rng.integers(1, 1 << bits, count),
        )
        params = self.rng.integers(2, size=count) | shifts << 1 | multipliers << 1 + SHIFT_BITS
        noise = self.rng.bytes(len(self.noise))
        return noise + params.astype("<u8").tobytes() + bytes(self.dump_end - self.params.stop)

    def _zones(self) -> Iterator[tuple[Space, int, int]]:
        """Each stretch of the vectors and operands in use: its first address and its size."""
        c, zone = self.c, self.zone
        yield Space.VECTORS, (c.vector_depth - zone) * c.lanes, 2 * zone * c.lanes
        yield Space.VECTORS, (BANKS * c.vector_depth - zone) * c.lanes, zone * c.lanes
        yield Space.OPERANDS, (c.operand_depth - zone) * c.operand_pitch, 2 * zone * c.array.rows

    def _load_params(self, space: Space, first: int, words: int) -> Instruction:
        """A set is one 64-bit word, of which a narrower memory keeps the low bits."""
        bits = max(width for width in self.c.load_widths if width <= 64)
        fields = {"destination": first * self.c.lanes, "columns": words * self.c.lanes}
        return "load", {"address": self.params.start, "bits": bits, "space": space, **fields}

    def fill(self) -> Iterator[Instruction]:
        """Give all that a program may read a known value."""
        c, noise = self.c, {"address": self.noise.start}
        yield "copy", {**noise, "to_sram": 1, "columns": len(self.sram) // c.bus_bytes}
        for space, first, columns in self._zones():
            if space is Space.OPERANDS and c.block_range:
                zone = {"space": space, "destination": first, "columns": columns}
                yield "block_range", {**zone, "out_bits": 2, "out_signed": 1}
            yield (
                "load",
                {**noise, "signed": 1, "space": space, "destination": first, "columns": columns},
            )
        for space in (Space.REQUANT_PARAMS, Space.VECTOR_PARAMS):
            yield self._load_params(space, 0, self.param_words)
        for space, unit in ((Space.EXPONENTIALS, c.softmax), (Space.SEGMENTS, c.activation)):
            yield "load", {**noise, "space": space, "columns": 1 << unit.index_bits, "broadcast": 1}
        rows = {"source": next(self._zones())[1], "rows": self.rows}
        for slot in range(2):
            scales = {"row_scales": slot * c.block_rows, "sum_bits": 16}
            yield "softmax", {**rows, **scales, "destination": rows["source"]}
        yield "logits", {**rows, "single": 1, "target": self.noise.start, "stride": 4}

    def dump(self) -> Iterator[Instruction]:
        def room(size: int) -> int:
            start = self.dump_end
            self.dump_end += padded_bytes(8 * size, self.c)
            return start

        for space, first, columns in self._zones():
            fields = {"space": space, "source": first, "columns": columns, "bits": CODE_BITS}
            yield "store", {**fields, "target": room(4 * columns)}
        words = len(self.sram) // self.c.bus_bytes
        yield "copy", {"from_sram": 1, "columns": words, "target": room(len(self.sram))}
        yield "argmax", {"rows": self.rows, "target": room(4 * self.rows)}

    def any_instruction(self) -> Instruction:
        """One that stays within its zones, and does not write what it has yet to read."""
        while True:
            name, fields = self._candidate()
            known = isa.OPCODES[name].fields
            fields = {key: int(value) for key, value in fields.items() if key in known}
            touched = touches(self.c, name, _DEFAULTS | fields)
            reads, writes = (
                [each for each in touched if each.writes == side] for side in (False, True)
            )
            races_itself = name in ("matmul", "copy") and conflict(reads, writes)
            if all(map(self._is_inside, touched)) and not races_itself:
                if "same_bank" in known:
                    fields["same_bank"] = int(bool(shared_port(name, touched)) or self._pick(0, 1))
                if "rows" in known and self.rng.random() < 0.03:
                    fields["rows"] = 0
                return name, fields

    def _is_inside(self, touch: Touch) -> bool:
        c, zone = self.c, self.zone
        allowed = {
            "main memory": [self.noise] if touch.writes else [self.noise, self.params],
            "the weight SRAM": [self.sram],
            "the vectors": [
                range(c.vector_depth - zone, c.vector_depth + zone),
                range(BANKS * c.vector_depth - zone, BANKS * c.vector_depth),
            ],
            "the operands": [range(c.operand_depth - zone, c.operand_depth + zone)],
            "the requant_params": [range(self.param_words)],
            "the vector_params": [range(self.param_words)],
        }
        spans = allowed.get(touch.memory, [touch.places])
        return any(touch.places[0] in span and touch.places[-1] in span for span in spans)

    def _place(self, space: Space, columns: int, single: bool = False) -> tuple[int, int]:
        """The first address of some rows, and their pitch."""
        c = self.c
        lanes, pitch = (
            (c.array.rows, c.operand_pitch) if space is Space.OPERANDS else (c.lanes, c.lanes)
        )
        depth = c.operand_depth if space is Space.OPERANDS else c.vector_depth
        word = depth + int(self.rng.integers(-self.zone, 0 if space is Space.LOGITS else self.zone))
        lane = int(self.rng.integers(lanes)) if single else 0
        return word * pitch + lane, (ceil_div(lane + columns, lanes) + self._pick(0, 0, 1)) * pitch

    def _packed_place(self, alignment: int) -> tuple[int, bool]:
        on_chip = self.rng.random() < 0.4
        within = self.sram if on_chip else self.noise
        return within.start + int(self.rng.integers(len(within))) // alignment * alignment, on_chip

    def _candidate(self) -> tuple[str, dict[str, Any]]:
        """Random values for every field, of which an instruction keeps its own."""
        c, a = self.c, self.c.array
        names = [n for n in c.opcodes if isa.OPCODES[n].unit in isa.UNITS]
        name = self._pick(*names, "matmul", "matmul", "store", "load")
        if name == "load" and self.rng.random() < 0.3:
            space = self._pick(Space.REQUANT_PARAMS, Space.VECTOR_PARAMS)
            return self._load_params(space, self._upto(self.param_words) - 1, self._upto(4))
        fields: dict[str, Any] = {flag: self._pick(0, 1) for flag in _FLAGS}
        fields["rows"], fields["groups"] = self._upto(self.rows), self._upto(3)
        fields["columns"] = self._upto(2 * a.columns + 1 if name == "matmul" else 3 * c.lanes + 2)
        fields["inputs"] = self._upto(2 * a.rows + 1)
        fields |= self._vector_modes(name, fields["columns"])
        places = self._in_scratchpad(name, fields["columns"], fields["inputs"])
        if name == "softmax" and c.splits_probabilities and places["space"] is Space.OPERANDS:
            upper = self._place(Space.OPERANDS, fields["columns"])[0]
            places |= {"split": 1, "second": (upper - places["destination"]) % MAX_ELEMENTS}
        fields |= places | self._in_packed_memory(name) | self._constants()
        return name, fields | self._stream_modes(name, fields)

    def _stream_modes(self, name: str, fields: dict[str, Any]) -> dict[str, Any]:
        """The modes of a product or a gather, as far as the array has them."""
        a, pick, modes = self.c.array, self._pick, {}
        in_strips = not (fields.get("transposed") or fields.get("tile_stride"))
        if a.blocks and in_strips and fields["bits"] <= a.weight_bits:
            modes["block_scaled"] = pick(0, 1, 1)
        if name != "matmul":
            return modes
        if a.passes and pick(0, 1):
            upper = self._place(Space.OPERANDS, fields["inputs"])[0]
            modes |= {"split": 1, "second": (upper - fields["source"]) % MAX_ELEMENTS}
        return modes | {
            "shared": pick(0, fields["heads"]),
            "exponents": pick(0, a.exponent_bits > 0),
        }

    def _vector_modes(self, name: str, columns: int) -> dict[str, Any]:
        """The fields of the units that only some accelerators have."""
        c = self.c
        if name == "rotate" and c.hadamard:
            rounds = self._upto(min(c.hadamard.max_rounds, c.lanes.bit_length() + 1))
            return {"rounds": rounds, "columns": ceil_div(columns, 1 << rounds) << rounds}
        if name == "rotary":
            period = c.lanes * self._upto(2)
            angles = self._place(Space.VECTORS, period)[0]
            return {"angles": angles, "period": period, "columns": columns + columns % 2}
        if name == "block_range":
            return {"max_exponent": 1}
        return {"odd": self._pick(0, 1)} if c.activation.height_bits else {}

    def _in_scratchpad(self, name: str, columns: int, inputs: int) -> dict[str, Any]:
        single = name in ("move", "store", "logits") and self.rng.random() < 0.3
        space = Space.VECTORS if name == "gather" else self._pick(Space.VECTORS, Space.OPERANDS)
        if name == "matmul" and self.rng.random() < 0.2:
            space = Space.LOGITS
        origins = {"matmul": Space.OPERANDS, "store": space, "logits": Space.LOGITS}
        length = inputs if name == "matmul" else columns
        source, source_pitch = self._place(origins.get(name, Space.VECTORS), length, single)
        destination, pitch = self._place(space, columns, single)
        return {
            "source": source,
            "source_pitch": source_pitch,
            "group_pitch": source_pitch,
            "second": (self._place(Space.VECTORS, columns)[0] - source) % MAX_ELEMENTS,
            "destination": destination,
            "pitch": pitch,
            "space": space,
            "single": single,
        }

    def _in_packed_memory(self, name: str) -> dict[str, Any]:
        c, word = self.c, self.c.bus_bytes
        wide = name == "matmul" and self.rng.random() < 0.5
        unit = c.wide_bytes if wide else 1 if name in ("store", "logits") else word
        address, from_sram = self._packed_place(max(unit, word))
        target, to_sram = self._packed_place(word if name == "copy" else 1)
        if name in ("logits", "argmax"):
            target = self.noise[target % len(self.noise)]
        widths = c.store_widths if name in ("load", "store") else range(2, c.stored_weight_bits + 1)
        return {
            "address": address,
            "from_sram": from_sram,
            "wide": wide and from_sram,
            "target": target,
            "to_sram": to_sram,
            "bits": self._pick(*widths),
            "stride": unit * self._upto(4 * word // unit),
            "group_stride": unit * self._upto(4 * word // unit),
            **self._pick({}, {"transposed": 1}, {"tile_stride": unit * self._upto(4)}),
        }

    def _constants(self) -> Fields:
        c, a, pick = self.c, self.c.array, self._pick
        return {
            "index": self._upto(a.columns) - 1,
            "params": c.lanes * (self._upto(self.param_words) - 1),
            "params_pitch": pick(0, c.lanes),
            "row_scales": pick(0, c.block_rows),
            "reach": self._upto(3),
            "out_bits": pick(a.activation_bits, 12),
            "out_signed": 1,
            "accumulator_bits": a.accumulator_bits,
            "sum_bits": 16,
            "epsilon": 1,
            "factor": 1 << 27,
            "segments": 1 << c.activation.index_bits,
            "shift": pick(0, 1),
            "table_shift": pick(0, 1),
            "fraction_bits": min(4, c.softmax.index_bits),
        }
