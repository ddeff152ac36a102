"""The compiler's entry point, and what it makes."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

from hwsim.circuit import sizing
from hwsim.compiler.assembler import Assembler, Program
from hwsim.compiler.buffers import Buffers, Needs
from hwsim.compiler.emitter import Capacity, Emitter
from hwsim.compiler.memory_map import MemoryMap
from hwsim.compiler.programs import boot_instructions, write_programs
from hwsim.compiler.schedule import attentions
from hwsim.design import Design
from hwsim.design.limits import check_batch, check_beam
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.generation import MAX_STEPS
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig

_SRAM_KIB = range(1, (1 << 20) + 1)


@dataclass(frozen=True)
class Executable:
    """The programs `boot`, `encode`, `decode` and `fork`, and the memory that they work on."""

    config: AcceleratorConfig
    capacity: Capacity
    vocabulary: int
    # The rows that go through a stage together.
    block_rows: int
    programs: dict[str, Program]
    memory: MemoryMap

    def address_of(self, host_region: str) -> int:
        """Where the host finds `entries`, `argmax_out` or `logits`."""
        return self.memory.regions[host_region].address

    def image(self) -> bytearray:
        """The programs and the constants. The rest of the memory may start as anything."""
        image = bytearray(self.memory.image_bytes)
        size = self.config.instruction_bytes
        for program in self.programs.values():
            words = (isa.encode(each.name, each.fields) for each in program.instructions)
            code = b"".join(word.to_bytes(size, "little") for word in words)
            image[program.address : program.address + len(code)] = code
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
    config: AcceleratorConfig | None = None,
) -> Executable:
    """Programs for `batch` sentences of up to `beam` hypotheses and `steps` output tokens each.

    By default there is room for the model's longest source, on the hardware that fits the graph.
    """
    check_batch(batch)
    check_beam(beam)
    config = config or sizing.accelerator_config(design, graph)
    tokens = source_tokens or graph.max_tokens
    _check_constants(graph, config)
    capacity = Capacity(batch, batch * beam, tokens, min(steps, tokens))
    memory = MemoryMap(config)

    def write(needs: Needs) -> tuple[dict[str, Program], Buffers]:
        buffers, a = Buffers(config, needs), Assembler(0, config.instruction_bytes)
        emitter = Emitter(graph, config, capacity, banned, attentions(graph), memory, buffers, a)
        return write_programs(emitter, needs.block_rows(config)), buffers

    # The first pass only measures. The second writes the same instructions, with true addresses.
    programs, buffers = write(Needs())
    needs = buffers.needs
    if not needs.block_rows(config):
        raise InputError(_too_small(design, config, needs))
    if buffers.row_scales.peak > config.row_scale_slots:
        raise InputError("the graph keeps more token ranges alive than the accelerator can hold")
    boot_bytes = boot_instructions(config.store_depth) * config.instruction_bytes
    memory.place(programs["boot"].address + boot_bytes)
    if memory.memory_bytes > isa.WEIGHT_SRAM_BASE:
        raise InputError(
            f"the model and its caches need {memory.memory_bytes / 2**30:.1f} GiB, and the "
            "accelerator addresses 2: lower the batch, the beam or the width"
        )
    vocabulary = graph.channels[g.LOGITS]
    return Executable(
        config, capacity, vocabulary, needs.block_rows(config), write(needs)[0], memory
    )


def _too_small(design: Design, config: AcceleratorConfig, needs: Needs) -> str:
    def fits(sram_kib: int) -> bool:
        return (
            needs.block_rows(sizing.with_sram(config, sram_kib, design.machine.max_dot_length)) > 0
        )

    least = _SRAM_KIB.start + bisect_left(_SRAM_KIB, True, key=fits)
    if least not in _SRAM_KIB:
        return "a row of the model does not fit the scratchpad: raise max_dot_length"
    return (
        f"the model needs {least} KiB of SRAM, and the machine has {design.machine.sram_kib}: "
        f"add --set sram_kib={least}"
    )


def _check_constants(graph: g.Graph, config: AcceleratorConfig) -> None:
    """Refuse an operation that departs from the numerics for which the hardware was sized."""
    softmax = config.softmax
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
                bits = graph.input_formats(op)[0].bits + op.block.bit_length() - 1
                fits = bits <= config.code_bits
            case g.Gather() | g.Rescale() | g.Product() | g.Append() | g.Add() | g.Multiply():
                fits = op.name == g.LOGITS or op.out.bits + (not op.out.signed) <= config.code_bits
            case _:
                assert_never(op)
        multiplier = op.constants.get("multiplier", 0)
        largest = multiplier if isinstance(multiplier, int) else int(multiplier.max())
        if not fits or largest >> config.array.requantizer.multiplier_bits:
            raise InputError(
                f"{op.name} does not keep to the checkpoint's numerics: quantize again"
            )
