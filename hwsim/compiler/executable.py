"""The compiler's entry point, and what it makes."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import assert_never

from hwsim.circuit import sizing
from hwsim.compiler.buffers import Needs
from hwsim.compiler.execution import Step, follow
from hwsim.compiler.linking import Program
from hwsim.compiler.memory_map import MemoryMap
from hwsim.compiler.programs import Capacity, Pass, ProgramWriter
from hwsim.compiler.segments import Entry, Rows
from hwsim.design import Design
from hwsim.design.limits import check_batch, check_beam
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.generation import MAX_STEPS
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig, axi
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.units.argmax import TOKEN_BITS

_SRAM_KIB = range(1, (1 << 20) + 1)


@dataclass(frozen=True)
class Executable:
    """The programs that a host starts, and the memory that they work on."""

    config: AcceleratorConfig
    capacity: Capacity
    vocabulary: int
    # The rows that go through a stage together, in each program that has stages.
    block_rows: dict[str, int]
    programs: dict[str, Program]
    memory: MemoryMap

    def address_of(self, host_region: str) -> int:
        """Where the host finds `entries`, `argmax_out` or `logits`."""
        return self.memory.regions[host_region].address

    @cached_property
    def code(self) -> bytes:
        """The encoded programs, with which the image begins."""
        size = self.config.instruction_bytes
        instructions = (each for program in self.programs.values() for each in program.instructions)
        return b"".join(isa.encode(i.name, i.fields).to_bytes(size, "little") for i in instructions)

    def follow(
        self, program: str, arguments: Sequence[int] = (), entries: Sequence[Entry] = ()
    ) -> Iterator[Step]:
        """The instructions that one run dispatches, read back from their encoding."""
        address, entries_address = self.programs[program].address, self.address_of("entries")
        return follow(self.config, self.code, address, arguments, entries, entries_address)

    def image(self) -> bytearray:
        """The programs and the constants. The rest of the memory may start as anything."""
        image = bytearray(self.memory.image_bytes)
        image[: len(self.code)] = self.code
        for region in self.memory.regions.values():
            if region.content:
                image[region.image_offset : region.image_offset + region.size] = region.content()
        return image

    def listing(self) -> str:
        """The programs, as the disassembler reads them back."""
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
    """Programs for `batch` sentences of up to `beam` hypotheses and `steps` output tokens each.

    By default there is room for the model's longest source, on the hardware that fits the graph.
    With `prefill` there is a program that decodes up to `steps` tokens of one hypothesis at once.
    """
    check_batch(batch)
    check_beam(beam)
    config = config or sizing.accelerator_config(design, graph)
    tokens = source_tokens or graph.max_tokens
    _check_constants(graph, config)
    if (vocabulary := graph.channels[g.LOGITS]) > 1 << TOKEN_BITS:
        raise InputError(
            f"the model has {vocabulary:,} tokens, and the accelerator's argmax tells "
            f"{1 << TOKEN_BITS:,} apart: use a smaller vocabulary"
        )
    steps = min(steps, tokens)
    capacity = Capacity(batch, batch * beam, tokens, steps, steps if prefill else 0)

    # A first writing only measures what a row needs. From that follow the rows of a block.
    trial = ProgramWriter(graph, config, capacity, banned)
    needs = {name: trial.measure(name) for name in trial.passes}
    if not all(each.block_rows(config) for each in needs.values()):
        raise InputError(_too_small(design, config, needs.values()))
    if any(each.row_scale_slots > config.row_scale_slots for each in needs.values()):
        raise InputError("the graph keeps more token ranges alive than the accelerator can hold")
    writer = ProgramWriter(graph, config, capacity, banned)
    block_rows = {
        name: _block_rows(each, needs[name].block_rows(config))
        for name, each in writer.passes.items()
    }
    programs, memory = writer.write(block_rows), writer.memory
    if memory.memory_bytes > 1 << axi.ADDRESS_BITS:
        raise InputError(
            f"the model and its caches need {memory.memory_bytes / 2**30:.1f} GiB, and the "
            "accelerator addresses 4: lower the batch, the beam or the width"
        )
    return Executable(config, capacity, vocabulary, block_rows, programs, memory)


def _block_rows(each: Pass, fitting: int) -> int:
    """A full batch of hypotheses is cut into equal blocks, so that none leaves the array idle."""
    if each.kind is Rows.HYPOTHESES:
        return ceil_div(each.most_rows, ceil_div(each.most_rows, fitting))
    return min(each.most_rows, fitting)


def _too_small(design: Design, config: AcceleratorConfig, needs: Iterable[Needs]) -> str:
    def fits(sram_kib: int) -> bool:
        larger = sizing.with_sram(config, design, sram_kib)
        return all(each.block_rows(larger) for each in needs)

    least = _SRAM_KIB.start + bisect_left(_SRAM_KIB, True, key=fits)
    if least not in _SRAM_KIB:
        return "a row of the model does not fit the scratchpad: raise max_dot_length"
    return (
        f"the model needs {least} KiB of SRAM, and the machine has {design.machine.sram_kib}: "
        f"add --set sram_kib={least}"
    )


def _check_constants(graph: g.Graph, config: AcceleratorConfig) -> None:
    """Refuse an operation that departs from the numerics for which the hardware was sized."""
    softmax, code_bits = config.softmax, config.elementwise.code_bits
    for op in graph.ops.values():
        match op:
            case g.Norm():
                fits = op.norm_bits == config.norm.norm_bits
            case g.Softmax():
                sizes = len(op.table), op.reciprocal_bits
                fits = sizes == (1 << softmax.index_bits, softmax.reciprocal_bits)
            case g.Activation():
                fits = len(op.table) - 1 <= 1 << config.activation.index_bits
            case g.TokenRange():
                fits = bool(config.token_range) and op.reciprocal_bits == softmax.reciprocal_bits
            case g.Hadamard():
                fits = config.hadamard is not None and op.block <= 1 << config.hadamard.max_rounds
            case g.Gather() | g.Rescale() | g.Product() | g.Append() | g.Add() | g.Multiply():
                fits = op.name == g.LOGITS or op.out.bits + (not op.out.signed) <= code_bits
            case _:
                assert_never(op)
        multiplier = op.constants.get("multiplier", 0)
        largest = multiplier if isinstance(multiplier, int) else int(multiplier.max())
        if not fits or largest >> config.array.requantizer.multiplier_bits:
            raise InputError(
                f"{op.name} does not keep to the checkpoint's numerics: quantize again"
            )
