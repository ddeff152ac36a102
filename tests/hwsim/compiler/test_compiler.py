"""The compiler and the cycle model. tests/equivalence holds them to the RTL."""

import re
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import transformers

from benchmarks.accelerator import NARROW_BUS, SPEEDUP, TABLE
from hwsim import Design, InputError, Machine, Numerics
from hwsim.circuit.sizing import accelerator_config
from hwsim.compiler import compile_graph, packing
from hwsim.compiler.memory_map import Kind
from hwsim.compiler.segments import Entry
from hwsim.cost.counting import programs
from hwsim.cost.counting.timeline import counts_of, timeline
from hwsim.cost.counting.workload import schedule
from hwsim.cost.estimate import integer_cost
from hwsim.cost.technologies.loading import load_technology
from hwsim.ir.formats import Format
from hwsim.ir.matrix import Matrix
from hwsim.quantization.shape_only import shape_only_graph
from hwsim.tasks.task import Decoded
from hwsim.verification.hazards import find_hazards
from hwsim_rtl.accelerator import timing
from hwsim_rtl.accelerator.dma import first_word_cycles
from hwsim_rtl.accelerator.stream_timing import SETUP
from tests.throttles import throttled
from tests.tiny_models import FAMILIES, tiny_checkpoint


@pytest.fixture(scope="module")
def t5_small(tmp_path_factory):
    """transformers' default T5 has the shape of t5-small. Gives its graph and design at a width."""
    folder = tmp_path_factory.mktemp("config")
    transformers.T5Config().save_pretrained(folder)

    @cache
    def at(bits):
        design = Design(Numerics(weight_bits=bits, activation_bits=bits))
        return shape_only_graph(folder, design.numerics), design

    return at


def cost(graph, design, source_tokens=11, output_tokens=6):
    workload = schedule([Decoded.from_lengths(source_tokens, output_tokens)], batch=1)
    return integer_cost(graph, design, workload, load_technology())


def test_a_matrix_is_packed_tile_by_tile_at_its_true_width():
    config = accelerator_config(Design().with_settings({"array": "2x2", "bus_bits": 32}))
    codes = np.array([[1, 2, 3], [-1, -2, -4], [0, 3, 1]])
    packed = packing.pack_matrix(Matrix(codes, Format(3)), config)
    # In octal, last code first. Each strip is two tiles, and is padded to a word.
    assert np.frombuffer(packed, "<u4").tolist() == [0o0403_6721, 0o0001_0030]


def test_a_block_scale_is_packed_once_before_its_first_code():
    settings = {"array": "2x1", "bus_bits": 32, "bits": 4, "weight_block": 4}
    config = accelerator_config(Design().with_settings(settings))
    matrix = Matrix(np.array([[1, 2, 3, -1, 5]]), Format(4), np.array([[16, 8]]), 4, "multiplier")
    # Last code first. A multiplier is stored less one, and the last tile is padded.
    assert np.frombuffer(packing.pack_matrix(matrix, config), "<u4").tolist() == [0x057F_321F]


def test_block_scales_cost_only_their_bytes():
    """512 by 2048 at 4 bits is 32,768 words, and their scales are 1,024 more."""
    config = accelerator_config(Design().with_settings({"bits": "w4a8", "weight_block": 32}))
    fields = {"columns": 2048, "inputs": 512, "bits": 4}
    [plain], [scaled] = (
        timing.work(config, "matmul", fields | {"block_scaled": flag}, keep_logits=False).values()
        for flag in (0, 1)
    )
    assert scaled.counts["read_bytes"] == (32768 + 1024) * 16
    assert scaled.cycles - plain.cycles == 1024


def test_one_token_through_a_layer_by_hand():
    """512 by 2048 at 6 bits is 49,152 words, and the bus sets the pace."""
    config = accelerator_config(Design().with_settings({"bits": 6}))
    fields = {"columns": 2048, "inputs": 512, "bits": 6}
    [work] = timing.work(config, "matmul", fields, keep_logits=False).values()
    a, first_beat = config.array, first_word_cycles(config) + 2
    last_row, last_strip = 1 + a.mac_latency, 16 // 2 + a.drain_latency
    assert work.cycles == SETUP + 1 + first_beat + 49_152 + last_row + last_strip
    assert work.counts["read_bytes"] == 49_152 * 16


@pytest.mark.parametrize("row", TABLE, ids=str)
def test_t5_small_keeps_close_to_the_roofline(t5_small, row):
    assert (
        row.roofline_cycles < row.cost(t5_small(8)[0]).cycles <= row.at_most * row.roofline_cycles
    )


def test_weights_on_the_chip_outrun_the_bus(t5_small):
    small, large = (row.cost(t5_small(8)[0]).cycles for row in NARROW_BUS)
    assert small >= SPEEDUP * large


def test_a_batch_reads_the_encoders_weights_once(t5_small):
    graph, design = t5_small(8)
    design = design.with_settings({"array": "64x64", "sram_kib": 4096, "bus_bits": 512})
    workload = schedule([Decoded.from_lengths(16, 1)] * 8, batch=8)
    batched = integer_cost(graph, design, workload, load_technology()).to_dict()["encoder"]
    assert (
        batched["dram_bytes"] < 1.2 * cost(graph, design, 16, 1).to_dict()["encoder"]["dram_bytes"]
    )


def test_a_source_that_fits_one_block_writes_only_its_keys_and_values(t5_small):
    executable = compile_graph(*t5_small(8))
    rows = executable.block_rows["encode"]

    def written(tokens):
        run = programs.count_runs(executable, "encode", np.array([[tokens]]))
        return programs.total([run])["written_bytes"] / tokens

    assert written(rows) == 24 * 512 < written(rows + 1)


def test_attention_reads_only_the_keys_and_values_that_there_are(t5_small):
    executable = compile_graph(*t5_small(8))

    def read(source_tokens):
        lengths = {"source_tokens": np.array([[source_tokens]])}
        run = programs.count_runs(executable, "decode", np.array([[1, 0]]), lengths)
        return programs.total([run])["read_bytes"]

    assert read(18) - read(16) == 2 * 12 * 512


def runs_of(executable):
    """Each program, on several blocks of rows of different lengths."""
    lengths = [1, 19, 2, 7]
    batch = [
        Entry(5, n, slot, length) for slot, length in enumerate(lengths) for n in range(length)
    ]
    hypotheses = [Entry(5, slot, slot // 2, lengths[slot // 2]) for slot in range(8)]
    return [
        ("boot", (), []),
        ("encode", (29, 3), batch),
        ("encode_batch", (29,), batch),
        ("decode", (8, 17), hypotheses),
        ("prefill", (29, 5), [Entry(5, 7, 3, 9)] * 29),
        ("fork", (17, 0, 7), []),
    ]


def on_a_random_machine(seed):
    rng = np.random.default_rng(seed)
    lanes, options = int(rng.choice([1, 2, 4, 8])), bool(seed % 3 == 2)
    rows, columns = (lanes * int(side) for side in rng.integers(1, 5, size=2))
    sizes = {
        "sram_kib": int(rng.choice([24, 64, 1024])),
        "bus_bits": int(rng.choice([32, 128, 512])),
    }
    machine = Machine(rows=rows, columns=columns, lanes=lanes, **sizes)
    numerics = Numerics(token_ranges=options, runtime_rotation=options)
    checkpoint = tiny_checkpoint(FAMILIES[seed % len(FAMILIES)], numerics)
    design = Design(checkpoint.numerics, machine)
    return compile_graph(checkpoint.graph, design, batch=4, beam=2, prefill=True)


@pytest.mark.parametrize("seed", range(12))
def test_no_program_has_a_hazard_and_both_cycle_models_agree(seed):
    executable = on_a_random_machine(seed)
    for program, arguments, entries in runs_of(executable):
        steps = executable.follow(program, arguments, entries)
        assert list(find_hazards(executable.config, steps)) == []
        for each in (executable, throttled(executable, seed)):
            one_by_one = counts_of(timeline(each, program, arguments, entries))
            at_once = programs.count_run(each, program, arguments, entries)
            assert programs.counters(at_once) == programs.counters(one_by_one)


def test_t5_small_has_no_hazard(t5_small):
    executable = compile_graph(*t5_small(8), batch=4, beam=2, prefill=True)
    for run in runs_of(executable):
        assert list(find_hazards(executable.config, executable.follow(*run))) == []


def test_the_checker_finds_each_kind_of_missing_wait():
    executable, found = on_a_random_machine(1), set()
    for run in runs_of(executable):
        steps = [
            step._replace(fields={**step.fields, "wait": 0}) for step in executable.follow(*run)
        ]
        found |= {hazard.memory for hazard in find_hazards(executable.config, steps)}
    assert found >= {"the vectors", "the operands", "the vector_params"}
    assert found & {"main memory", "the weight SRAM"}


@pytest.mark.parametrize("bits", [6, 8])
@pytest.mark.parametrize("lengths", [(11, 6), (40, 40)])
def test_t5_small_is_within_a_quarter_of_the_roofline(t5_small, bits, lengths):
    figures = cost(*t5_small(bits), *lengths)
    assert figures.roofline_cycles < figures.cycles <= 1.25 * figures.roofline_cycles


def test_six_bits_move_three_quarters_of_the_bytes_of_eight(t5_small):
    narrow, wide = (cost(*t5_small(bits)).dram_bytes for bits in (6, 8))
    assert 0.75 <= narrow / wide < 0.76
    memories = (compile_graph(*t5_small(bits)).memory.regions.values() for bits in (6, 8))
    narrow, wide = (sum(r.size for r in each if r.name.endswith("/cache")) for each in memories)
    assert narrow / wide == 0.75


@pytest.mark.parametrize("bits", [6, 8])
def test_the_reported_size_is_that_of_the_image(t5_small, bits):
    regions = compile_graph(*t5_small(bits)).memory.regions.values()
    footprint = cost(*t5_small(bits)).footprint
    assert sum(r.size for r in regions if r.name.endswith("/matrix")) == footprint.matrix_bytes
    # The image cuts each bias to the whole bytes that it needs, and pads each table to a word.
    in_image = sum(r.size for r in regions if r.content)
    assert in_image == pytest.approx(footprint.weight_bytes, rel=0.004)


def test_traffic_never_rises_with_sram_and_ends_as_what_must_cross_the_bus():
    graph = tiny_checkpoint("t5").graph
    designs = [
        Design(machine=Machine(sram_kib=kib)) for kib in (8, 9, 10, 12, 20, 50, 90, 400, 4000)
    ]
    traffic = [cost(graph, design).dram_bytes for design in designs]
    assert all(before >= after for before, after in pairwise(traffic))

    # In the end a step reads only its program and its entry, and writes only its argmax result.
    executable = compile_graph(graph, designs[-1])
    assert all(r.on_chip for r in executable.memory.regions.values() if r.kind <= Kind.SCRATCH)
    step = programs.count_runs(
        executable, "decode", np.array([[1, 5]]), {"source_tokens": np.array([[11]])}
    )
    others = {key: counts for key, counts in step.items() if key[1] not in ("sequencer", "gather")}
    assert programs.total([others])["written_bytes"] == 4
    assert {key[0] for key, counts in others.items() if counts["read_bytes"]} <= {"decoder.embed"}


def test_a_small_machine_is_told_the_least_sram_that_would_do(t5_small):
    graph, design = t5_small(8)
    with pytest.raises(InputError, match="add --set sram_kib=") as refusal:
        compile_graph(graph, design.with_settings({"sram_kib": 8}))
    least = int(re.search(r"sram_kib=(\d+)", str(refusal.value))[1])
    assert compile_graph(graph, design.with_settings({"sram_kib": least})).block_rows["decode"] == 1
    with pytest.raises(InputError, match=f"needs {least} KiB"):
        compile_graph(graph, design.with_settings({"sram_kib": least - 1}))


def test_addresses_reach_past_two_gib_and_caches_beyond_four_are_refused(t5_small):
    executable = compile_graph(*t5_small(8), batch=200)
    assert executable.address_of("logits") > 2**31 and executable.code
    with pytest.raises(InputError, match="lower the batch"):
        compile_graph(*t5_small(8), batch=256, beam=4).image()


def test_a_vocabulary_that_the_argmax_cannot_number_is_refused(monkeypatch):
    monkeypatch.setattr("hwsim.compiler.executable.TOKEN_BITS", 6)
    with pytest.raises(InputError, match="has 97 tokens, and the accelerator's argmax tells 64"):
        compile_graph(tiny_checkpoint("t5").graph, Design())


def test_the_hardware_does_not_depend_on_the_model(t5_small):
    graphs = t5_small(8)[0], tiny_checkpoint("bart").graph, None
    assert len({accelerator_config(Design(), graph) for graph in graphs}) == 1


def test_a_graph_that_departs_from_its_numerics_is_refused():
    graph = tiny_checkpoint("t5").graph
    with pytest.raises(InputError, match="quantize again"):
        compile_graph(graph, Design(replace(Numerics(), norm_bits=12)))
