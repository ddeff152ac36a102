"""Instructions with block multipliers, on an accelerator in which several tiles share a block."""

from hwsim import Design
from hwsim.backends.rtl.harness import build_harness, empty_device
from hwsim.circuit.top_level import make_circuit
from tests.accelerator_checks import movement, operations
from tests.accelerator_checks.program import MEMORY_BYTES

# Its beats of 5-bit weights are shorter than a bus word, but longer with their scales.
SETTINGS = {"array": "2x3", "weight_block": 8, "bits": "w6a7", "probability_passes": 2}
SETTINGS |= {"sram_kib": 40, "dram_latency_cycles": 3, "block_rows": 6, "bus_bits": 32}


def test_products_and_gathers_take_their_predicted_cycles():
    circuit = make_circuit(Design().with_settings(SETTINGS), "accelerator")
    harness, config = build_harness(circuit.text, circuit.module), circuit.config
    for make in (operations.scaled_program, movement.scaled_gather_program):
        for seed, stall_percent in enumerate((0, 0, 40)):
            with empty_device(harness, MEMORY_BYTES, config.latency_cycles, seed) as device:
                device.stall(stall_percent, seed)
                make(config, seed)(device)
