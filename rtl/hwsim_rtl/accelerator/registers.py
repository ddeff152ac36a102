"""The register map. The RTL, the C header and the README are all made from it."""

from hwsim_rtl import isa

BASE_ALIGNMENT = 4096
START, KEEP_LOGITS = 1, 2
STATUS_BITS = ("busy", "done", "illegal", "bus_error", "unaligned")
BUSY, DONE, ILLEGAL, BUS_ERROR, UNALIGNED = (1 << bit for bit in range(len(STATUS_BITS)))

# The on-chip memories whose accesses are counted, and what an access is.
MEMORIES = {
    "vectors": "Codes",
    "operands": "Codes",
    "requant_params": "Records",
    "vector_params": "Records",
    "weight_sram": "Bytes",
}
COUNTERS = {
    "cycles": "Cycles",
    "stalls": "Cycles spent waiting for a word from memory",
    "read_bytes": "Bytes read over AXI",
    "written_bytes": "Bytes written over AXI",
    **{f"{name}_reads": f"{what} read from `{name}`" for name, what in MEMORIES.items()},
    **{f"{name}_writes": f"{what} written to `{name}`" for name, what in MEMORIES.items()},
    **{f"{unit}_busy": f"Cycles of the engines on instructions of `{unit}`" for unit in isa.UNITS},
}
# Those that depend on how quickly memory answers.
TIMED_COUNTERS = ("cycles", "stalls", *(f"{unit}_busy" for unit in isa.UNITS))
# Each is 32 bits wide. Only an idle accelerator takes writes, and it ignores their strobes.
REGISTERS = {
    "version": ("r", f"The instruction set's version, {isa.VERSION}"),
    "configuration_low": ("r", "The last eight digits of the configuration hash"),
    "configuration_high": ("r", "Its first eight digits"),
    "control": ("rw", "Bit 0 starts the program. With bit 1, logits are written to memory"),
    "status": (
        "rw",
        f"From bit 0: {', '.join(STATUS_BITS)}. They stand until the next start. "
        "A write lowers irq, and changes none of them",
    ),
    "base": (
        "rw",
        f"The bus address of the image. Unless it is a multiple of {BASE_ALIGNMENT}, "
        "a start ends at once as unaligned",
    ),
    "program": ("rw", "The offset of the program in the image"),
    **{
        f"argument_{n}": ("rw", f"The first value of register r{n}")
        for n in range(1, isa.ARGUMENTS + 1)
    },
    "instruction": (
        "r",
        "The offset of the next instruction to start, or of that at which the program stopped",
    ),
    **{
        f"{name}_{half}": ("r", f"{meaning} since the start: the {half} word")
        for name, meaning in COUNTERS.items()
        for half in ("low", "high")
    },
}
OFFSETS = {name: 4 * n for n, name in enumerate(REGISTERS)}
