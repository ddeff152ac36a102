"""The sequencer's own instructions, its refusals, the host's registers, errors and resets."""

from hwsim_rtl import isa
from hwsim_rtl.accelerator import registers, sequencer
from hwsim_rtl.accelerator.config import WINDOW_INSTRUCTIONS
from hwsim_rtl.array import OUTPUTS_BITS
from hwsim_rtl.isa import Engine, Operand, Space
from hwsim_rtl.units.rows import COLUMNS_BITS
from tests.accelerator_checks.program import MEMORY_BYTES, Program, assert_cleared, packed, start

_MARK = b"\xa5"
# Where the marks go after a reset.
_MARKS = 1 << 24


def scalar_program(config, seed):
    """A register's value shows as the address of a byte that is stored."""
    p = Program(config, seed)
    p.emit("load", address=p.scatter(_MARK, config.bus_bytes)[0])
    p.entries = p.rng.integers(1 << 32, size=(config.block_rows, 4))
    p.entries_address = p.anywhere(isa.ENTRY_BYTES)
    p.given[p.entries_address] = packed(p.entries, 32)
    p.emit("fetch", address=p.entries_address)
    # Each register in turn gets a result, and then a known value again.
    for n in range(120):
        result, size = 1 + n % 15, 1 + (n + 1 + p.number(3)) % 15
        _scalar(p, ("compute", "minimum", "read", "repeat")[n % 4], result, size)
        for register in (result, size) if n % 4 == 3 else (result,):
            _mark(p, register)
            p.known.pop(register)
        for register in {result, size} - set(p.known):
            p.emit("compute", result=register, address=(value := p.number(32)))
            p.known[register] = value
    for length in (1, 40, 40, WINDOW_INSTRUCTIONS - 3, WINDOW_INSTRUCTIONS + 5):
        _loop(p, length)
    for step in p.steps:
        if step.name == "store":
            p.expect(step.fields["target"], _MARK)
    return p


def _mark(p, register):
    p.words.append(isa.encode("store", _mark_fields(p, register)))


def _mark_fields(p, register):
    return {"wait": Engine.STREAM, "single": 1, "target": Operand(register, p.anywhere())}


def _scalar(p, name, result, size):
    if name == "compute":
        fields = {"index": p.number(24), "factor": p.number(32), "shift": p.number(p.pick(1, 5, 6))}
        p.emit(name, result=result, address=p.number(32), **fields)
    elif name == "minimum":
        first = p.number(32)
        p.emit(name, result=result, address=first, target=first ^ p.number(p.pick(2, 16, 32)))
    elif name == "read":
        row = int(p.rng.integers(len(p.entries)))
        p.emit(name, result=result, address=p.entries_address + 4 * p.number(2), index=row)
    else:
        # It jumps over an illegal word if any rows are left, and otherwise must not jump to it.
        index = p.number(23)
        rows = index + p.pick(0, 1, p.number(16), p.number(23))
        after = p.next_address + p.c.instruction_bytes * (2 if rows > index else -len(p.words) - 1)
        fields = {"rows": rows, "index": index, "step": 1 + p.number(15) * 2, "address": after}
        p.emit(name, result=result, size=size, **fields)
        if rows > index:
            p.words.append(0)


def _loop(p, length):
    """Three turns. Whether its body lies within the window depends on where it begins."""
    p.known, step = {0: 0}, 2 + p.number(15)
    fields = {"rows": 2 * step + 1, "step": step, "result": 4, "size": 5}
    p.emit("loop", **fields, address=p.next_address + (length + 2) * p.c.instruction_bytes)
    body = p.next_address
    _mark(p, 4)
    for _ in range(length):
        p.emit("minimum", result=6, address=Operand(5), target=step)
    p.emit("repeat", **fields, index=Operand(4, step), address=body)


def _limits(c):
    """An instruction, a field, a value that it takes, and one next to it that it refuses."""
    by_rows = [name for name in isa.run_by(Engine.VECTOR) if name in c.opcodes]
    for name in (*by_rows, "matmul", "store", "logits", "argmax"):
        yield name, "rows", 0, c.block_rows + 1
    for name in by_rows:
        yield name, "columns", (1 << COLUMNS_BITS) - 1 - (name == "rotary"), 1 << COLUMNS_BITS
    yield "rotary", "columns", 2, 3
    yield "rotate", "rounds", c.hadamard.max_rounds, c.hadamard.max_rounds + 1
    yield "range", "step_bits", 8, 7
    yield "range", "step_bits", c.token_range.step_bits, c.token_range.step_bits + 1
    exponents = 1 << c.block_range.exponent_bits
    yield "block_range", "max_exponent", exponents - 1, exponents
    yield "softmax", "split", 0, 1
    yield "matmul", "shared", 0, 1
    yield "matmul", "columns", (1 << OUTPUTS_BITS) - 1, 1 << OUTPUTS_BITS
    for name in ("matmul", "gather"):
        yield name, "bits", 2, 1
        yield name, "bits", c.stored_weight_bits, c.stored_weight_bits + 1
    for name, widths in (("load", c.load_widths), ("store", c.store_widths)):
        for bits in widths:
            if bits + 1 not in widths:
                yield name, "bits", bits, bits + 1
        yield name, "bits", 2, 1
    yield "load", "space", len(Space) - 1, len(Space)
    for name, key in (("load", "columns"), ("matmul", "inputs"), ("store", "groups")):
        for bit in range(isa.FIELDS[key].bits):
            yield name, key, 1 << bit, 0
    for bit in range(isa.FIELDS["rows"].bits - c.block_rows.bit_length()):
        yield "move", "rows", 0, 1 << c.block_rows.bit_length() + bit


def refusals(config, seed):
    """With no rows an instruction does nothing, but it must still be legal."""
    p, illegal = Program(config, seed), {}
    for name, key, good, bad in _limits(config):
        idle = {"rows": 0} if "rows" in isa.OPCODES[name].fields else {}
        if name == "rotary":
            idle["columns"] = 2
        p.emit(name, **idle | {key: good})
        illegal[name, key, bad] = isa.encode(name, idle | {key: bad})
    for bit in range(isa.FIELDS["tile_stride"].bits):
        p.emit("matmul", rows=0, tile_stride=1 << bit)
    for key in ("transposed", "tile_stride"):
        illegal["blocks", key] = isa.encode("matmul", {"block_scaled": 1, key: 1})
    illegal["both orders"] = isa.encode("matmul", {"transposed": 1, "tile_stride": 64})

    def check(device):
        p(device)
        for name, word in illegal.items():
            _stops(device, config, [word], registers.ILLEGAL, name)

    return check


def _stops(device, config, words, status, name, address=0):
    size = config.instruction_bytes
    device.write(address, b"".join(word.to_bytes(size, "little") for word in words))
    start(device, address)
    device.wait(3 * sequencer.work(config, None).cycles + 1000)
    assert device.get("status") == registers.DONE | status, name


def errors(config, afterwards):
    """An error stops the program only when all engines are idle, and leaves nothing behind."""
    halt, edge = isa.encode("halt", {}), MEMORY_BYTES - 20 * config.bus_bytes
    moving = isa.encode("move", {"rows": config.block_rows, "columns": 200, "single": 1})
    cases = {
        "a read over the edge": ("copy", {"address": edge, "columns": 40, "target": 1 << 20}),
        "a write over the edge": ("copy", {"target": edge, "columns": 40}),
        "the last word of a read": ("load", {"address": edge, "columns": 21 * config.bus_bytes}),
        "weights": ("matmul", {"address": MEMORY_BYTES, "inputs": 50, "space": Space.SEGMENTS}),
        "entries": ("fetch", {"address": MEMORY_BYTES}),
        "a single byte": ("store", {"target": MEMORY_BYTES, "single": 1}),
    }

    def check(device):
        for name, instruction in cases.items():
            for following in (halt, 0):
                words = [isa.encode(*instruction), following]
                _stops(device, config, words, registers.BUS_ERROR, name)
        _stops(device, config, [halt], registers.BUS_ERROR, "a refill", edge // 4096 * 4096 + 2048)
        for last, status in ((0, registers.ILLEGAL), (halt, 0)):
            _stops(device, config, [moving, last], status, "beside a move")
            assert device.get("vectors_writes_low") == 200 * config.block_rows
        afterwards(device)

    return check


def host_registers(program):
    """A busy accelerator takes no write, and an idle one takes each only where it belongs."""
    writable = [name for name, (access, _) in registers.REGISTERS.items() if access == "rw"]

    def check(device):
        program.start(device)
        held = {name: device.get(name) for name in writable}
        assert (held["base"], held["status"]) == (program.base, registers.BUSY)
        for name in writable:
            device.set(name, 0xFFFFFFFD)
        assert {name: device.get(name) for name in writable} == held
        device.wait(program.counters["cycles"])
        device.set("control", 0)
        held = {name: device.get(name) for name in registers.REGISTERS}
        for name in held.keys() - writable:
            device.set(name, 0xFFFFFFFF)
        assert {name: device.get(name) for name in held} == held
        assert held["status"] == registers.DONE
        for value in (0xFFFFFFFF, *(1 << bit for bit in range(12))):
            device.set("base", value)
            device.set("control", registers.START)
            assert (device.get("base"), device.interrupts()) == (value, True)
            assert device.get("status") == registers.DONE | registers.UNALIGNED
        program(device)

    return check


def resets(config, interrupt, moments, afterwards):
    """After a reset at each of the `moments`, all registers are clear and a program runs."""
    marks = [
        isa.encode("store", {"wait": Engine.STREAM, "single": 1, "target": Operand(n, _MARKS + n)})
        for n in range(1 << isa.REGISTER_BITS)
    ]
    words = [isa.encode("load", {"address": _MARKS - config.bus_bytes}), *marks]

    def check(device):
        for cycles in moments:
            interrupt(device)
            device.reset(cycles)
            assert_cleared(device)
            device.move(0)
            device.write(_MARKS - config.bus_bytes, _MARK + bytes(config.bus_bytes + len(marks)))
            _stops(device, config, [*words, isa.encode("halt", {})], 0, "after a reset")
            assert device.read(_MARKS, len(marks)) == _MARK * len(marks)
            afterwards(device)

    return check
