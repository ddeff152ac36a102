"""The compiler's entry point, and what it makes."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hwsim.circuit import sizing
from hwsim.circuit.shortfalls import Shortfall, UnfitError, shortfalls
from hwsim.compiler.buffers import Needs
from hwsim.compiler.execution import Step, follow
from hwsim.compiler.linking import Program
from hwsim.compiler.memory_map import DESCRIPTOR_BYTES, MemoryMap
from hwsim.compiler.programs import Capacity, ProgramWriter
from hwsim.compiler.segments import Entry
from hwsim.design import Design
from hwsim.design.limits import check_batch, check_beam
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.generation import MAX_STEPS
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig, axi
from hwsim_rtl.accelerator.throttle import Throttle
from hwsim_rtl.units.argmax import TOKEN_BITS

ADDRESSABLE_BYTES = 1 << axi.ADDRESS_BITS
_SRAM_KIB = range(1, (1 << 20) + 1)


@dataclass(frozen=True)
class Executable:
    """The programs that a host starts, and the memory that they work on."""

    config: AcceleratorConfig
    capacity: Capacity
    # The logits of a row: one for each token, or for each of a classifier's labels.
    vocabulary: int
    # The rows that go through a stage together, in each program that has stages.
    block_rows: dict[str, int]
    programs: dict[str, Program]
    memory: MemoryMap
    # It changes the time that the programs take, and nothing in them.
    throttle: Throttle | None

    def address_of(self, host_region: str) -> int:
        """Where the host finds `entries`, `argmax_out` or `logits`."""
        return self.memory.regions[host_region].address

    @property
    def scored_tokens(self) -> int:
        """The most tokens that a language model's `score` takes at once."""
        return min(self.config.block_rows, self.capacity.prompt_tokens)

    @property
    def addressable(self) -> bool:
        """Whether the accelerator's addresses reach all of it. If not, it can only be counted."""
        return self.memory.memory_bytes < ADDRESSABLE_BYTES

    def check_addressable(self) -> None:
        if not self.addressable:
            raise InputError(
                f"the model and its caches need {self.memory.memory_bytes / 2**30:.1f} GiB, and "
                "the accelerator addresses 4: lower the batch, the beam, max_context or the width"
            )

    @cached_property
    def code(self) -> bytes:
        """The start of the image: blank room for the descriptor, and the encoded programs."""
        self.check_addressable()
        size = self.config.instruction_bytes
        instructions = (each for program in self.programs.values() for each in program.instructions)
        words = (isa.encode(i.name, i.fields).to_bytes(size, "little") for i in instructions)
        return bytes(DESCRIPTOR_BYTES) + b"".join(words)

    def follow(
        self, program: str, arguments: Sequence[int] = (), entries: Sequence[Entry] = ()
    ) -> Iterator[Step]:
        """The instructions that one run dispatches, read back from their encoding."""
        address, entries_address = self.programs[program].address, self.address_of("entries")
        return follow(self.config, self.code, address, arguments, entries, entries_address)

    def image(self) -> bytearray:
        """The programs and the constants. The rest of the memory may start as anything."""
        code, image = self.code, bytearray(self.memory.image_bytes)
        image[: len(code)] = code
        for region in self.memory.regions.values():
            if region.content:
                image[region.image_offset : region.image_offset + region.size] = region.content()
        return image

    def listing(self) -> str:
        """The programs, as the disassembler reads them back."""
        self.check_addressable()
        lines = []
        for program in self.programs.values():
            lines.append(f"{program.name}:")
            label = program.name
            for n, each in enumerate(program.instructions):
                if each.label != label:
                    label = each.label
                    lines.append(f"  ; {label}")
                text = isa.disassemble(isa.encode(each.name, each.fields))
                lines.append(f"  {program.address + n * self.config.instruction_bytes:08x}  {text}")
        return "\n".join(lines) + "\n"


def compile_graph(
    graph: g.Graph,
    design: Design,
    *,
    banned: Sequence[int] = (),
    batch: int = 1,
    beam: int = 1,
    steps: int = MAX_STEPS,
    source_tokens: int | None = None,
    prefill: bool = False,
    config: AcceleratorConfig | None = None,
) -> Executable:
    """Programs for `batch` inputs at a time, on the hardware that fits the graph by default.

    There is room for inputs of `source_tokens`, or else for the longest that the model takes. A
    translation has up to `beam` hypotheses of `steps` tokens each, and with `prefill` there is a
    program that decodes those of one hypothesis at once.
    """
    config = config or sizing.accelerator_config(design, graph)
    capacity = _capacity(graph, batch, beam, steps, source_tokens, prefill)
    block_rows = _block_rows(graph, design, config, capacity, banned)
    writer = ProgramWriter(graph, config, capacity, banned)
    programs = writer.write(block_rows)
    throttle = sizing.throttle_of(design.machine, beam)
    return Executable(
        config, capacity, graph.channels[g.LOGITS], block_rows, programs, writer.memory, throttle
    )


def check_fit(
    graph: g.Graph, design: Design, batch: int, beam: int, config: AcceleratorConfig | None = None
) -> None:
    """Refuse a machine that cannot run this model, and say what it needs."""
    capacity = _capacity(graph, batch, beam, MAX_STEPS, None, prefill=False)
    config = config or sizing.accelerator_config(design, graph)
    _block_rows(graph, design, config, capacity, banned=())


def _capacity(
    graph: g.Graph, batch: int, beam: int, steps: int, source_tokens: int | None, prefill: bool
) -> Capacity:
    check_batch(batch)
    check_beam(beam)
    if beam > 1 and not {g.ENCODE, g.DECODE_STEP} <= graph.entry_points.keys():
        raise InputError("only translation has a beam search: leave the beam at 1")
    tokens = source_tokens or graph.max_tokens
    if g.ENCODE not in graph.entry_points:
        steps, prefill = tokens, True
    steps = min(steps, tokens)
    return Capacity(batch, batch * beam, tokens, steps, steps if prefill else 0)


def _block_rows(
    graph: g.Graph,
    design: Design,
    config: AcceleratorConfig,
    capacity: Capacity,
    banned: Sequence[int],
) -> dict[str, int]:
    """The rows of a block in each program. Refuses hardware that the graph does not fit."""
    tables = (len(op.table) for op in graph.ops.values() if isinstance(op, g.Gather))
    if (vocabulary := max(graph.channels[g.LOGITS], *tables)) > 1 << TOKEN_BITS:
        raise InputError(
            f"the model has {vocabulary:,} tokens, and the accelerator's argmax tells "
            f"{1 << TOKEN_BITS:,} apart: use a smaller vocabulary"
        )
    # A first writing only measures what a row needs. From that follow the rows of a block.
    trial = ProgramWriter(graph, config, capacity, banned)
    needs = {name: trial.measure(name) for name in trial.passes}
    _refuse_shortfalls(graph, design, config, capacity, needs.values())
    if any(each.row_scale_slots > config.row_scale_slots for each in needs.values()):
        raise InputError("the graph keeps more token ranges alive than the accelerator can hold")
    return {name: each.block_rows(config, needs[name]) for name, each in trial.passes.items()}


def _refuse_shortfalls(
    graph: g.Graph,
    design: Design,
    config: AcceleratorConfig,
    capacity: Capacity,
    needs: Collection[Needs],
) -> None:
    """Refuse an accelerator that would give other bits, or whose scratchpad cannot hold a row."""
    lacks = shortfalls(graph, config, capacity.source_tokens)
    if not all(each.fitting_rows(config) for each in needs):
        sram = _sram_shortfall(graph, design, config, needs)
        cure = f"add --set {sram.setting}" if "=" in sram.setting else f"give {sram.setting}"
        raise UnfitError(f"{sram.text}: {cure}", [*lacks, sram])
    if lacks:
        listed = "; ".join(each.text for each in lacks)
        raise UnfitError(f"the model departs from its numerics ({listed}): quantize again", lacks)


def _sram_shortfall(
    graph: g.Graph, design: Design, config: AcceleratorConfig, needs: Collection[Needs]
) -> Shortfall:
    def fits(sram_kib: int) -> bool:
        larger = sizing.with_sram(config, design, sram_kib, graph)
        return all(each.fitting_rows(larger) for each in needs)

    least, has = _SRAM_KIB.start + bisect_left(_SRAM_KIB, True, key=fits), design.machine.sram_kib
    if least not in _SRAM_KIB:
        text = "a row of the model does not fit the scratchpad"
        return Shortfall("SRAM", text, "a larger max_dot_length")
    if least <= has:
        return Shortfall(
            "SRAM", "the SRAM is shared out to suit another model", "a larger sram_kib"
        )
    text = f"the model needs {least} KiB of SRAM, and the machine has {has}"
    return Shortfall("SRAM", text, f"sram_kib={least}")
