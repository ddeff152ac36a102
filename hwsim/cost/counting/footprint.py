"""How much memory a model takes, packed at its true widths."""

from dataclasses import dataclass

from hwsim.cost.counting.tensor_sizes import Layout
from hwsim.cost.counting.workload import Workload
from hwsim_rtl.arithmetic import ceil_div


@dataclass(frozen=True)
class Footprint:
    """The cache and the activations are given at their largest in the workload."""

    # Weight matrices and embedding tables.
    matrix_bytes: int
    # Multipliers, shifts, biases, gains and look-up tables.
    scale_bytes: int
    kv_cache_bytes: int
    peak_activation_bytes: int
    mean_weight_bits: float

    @property
    def weight_bytes(self) -> int:
        """The whole stored model."""
        return self.matrix_bytes + self.scale_bytes


def measure(layout: Layout, workload: Workload) -> Footprint:
    stored = layout.stored()
    matrices = [constant for constant in stored if constant.is_matrix]
    runs = [(entry.ops, workload.steps[name]) for name, entry in layout.graph.entry_points.items()]
    activation_bits = max(int(alive.max()) for run in runs for _, alive in layout.occupancy(*run))
    cache_bits = max(int(layout.cache_bits(*run).max()) for run in runs)
    return Footprint(
        matrix_bytes=sum(matrix.packed_bytes for matrix in matrices),
        scale_bytes=sum(constant.packed_bytes for constant in stored if not constant.is_matrix),
        kv_cache_bytes=ceil_div(cache_bits, 8),
        peak_activation_bytes=ceil_div(activation_bits, 8),
        mean_weight_bits=sum(m.length * m.bits for m in matrices) / sum(m.length for m in matrices),
    )
