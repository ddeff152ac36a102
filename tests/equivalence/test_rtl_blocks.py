"""Instructions with block multipliers, on accelerators whose tiles share or divide a block."""

import pytest

from hwsim import Design
from hwsim.backends.rtl.harness import build_harness, empty_device
from hwsim.circuit.top_level import make_circuit
from tests.accelerator_checks import movement, operations
from tests.accelerator_checks.program import MEMORY_BYTES

SMALL = {"sram_kib": 40, "dram_latency_cycles": 3, "block_rows": 6, "lanes": 1, "bus_bits": 32}


@pytest.mark.parametrize(
    "settings",
    [
        # Its beats of 5-bit weights are shorter than a bus word, but longer with their scales.
        {"array": "2x3", "weight_block": 8, "bits": "w6a7", "probability_passes": 2},
        {"array": "8x2", "weight_block": 4, "bits": "w4a8"},
    ],
    ids=lambda settings: settings["array"],
)
def test_products_and_gathers_take_their_predicted_cycles(settings):
    circuit = make_circuit(Design().with_settings(SMALL | settings), "accelerator")
    harness, config = build_harness(circuit.text, circuit.module), circuit.config
    for make in (operations.scaled_program, movement.scaled_gather_program):
        for seed, stall_percent in enumerate((0, 0, 40)):
            with empty_device(harness, MEMORY_BYTES, config.latency_cycles, seed) as device:
                device.stall(stall_percent, seed)
                make(config, seed)(device)
