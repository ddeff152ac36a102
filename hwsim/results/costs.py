"""The records of what a design costs, and of estimate.json. docs/cost.md explains each key."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    """Part of a stored file. It is saved as it was read: no key is lost, and none is added.

    A field has a default if some files lack it: those of another command, task or release.
    """

    model_config = ConfigDict(extra="allow", validate_by_name=True, defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_unset=True)

    def stated(self) -> dict[str, Any]:
        """The fields that were given, to build a larger record from."""
        return {key: value for key, value in self if key in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class MachineRecord(Record):
    rows: int
    columns: int
    max_weight_bits: int | None = None
    max_activation_bits: int | None = None
    sram_kib: int
    bus_bits: int
    clock_mhz: float

    @property
    def multipliers(self) -> int:
        return self.rows * self.columns


class Part(Record):
    cycles: int
    dram_bytes: int


class UnitPart(Part):
    """Its `cycles` are exposed ones, which add up to the total. Busy cycles overlap."""

    busy_cycles: int | None = None


class Phase(Part):
    """All the runs of one phase of a task."""

    roofline_cycles: int | None = None
    macs: int
    mac_utilisation: float | None = None
    # The same figure, under the key that every file has.
    utilisation: float
    energy_pj: float
    power_w: float | None = None
    onchip_power_w: float | None = None
    dram_gb_per_second: float | None = None


class PhaseParts(Record):
    layers: dict[str, Part]
    units: dict[str, UnitPart]


class Bottleneck(Record):
    """What limits a machine. Giving `setting` this `value` makes it `speedup` times as fast."""

    limit: str
    setting: str | None
    value: int | str | None
    speedup: float | None
    sentence: str


class Costs(Record):
    tokens: int
    weight_bytes: int
    matrix_bytes: int
    scale_bytes: int
    kv_cache_bytes: int
    peak_activation_bytes: int
    kv_bytes_per_token: float | None = None
    bits_per_weight: float | None = None
    ideal_compression: float
    cycles_basis: str
    cycles: int
    roofline_cycles: int
    mac_utilisation: float | None = None
    lanes: int | None = None
    cycles_per_token: float
    tokens_per_second: float
    roofline_tokens_per_second: float | None = None
    clock_mhz: float
    clock_basis: str
    latency_ms: float
    first_token_ms: float | None = None
    area_mm2: float | None = None
    logic_area_mm2: float | None = None
    sram_area_mm2: float | None = None
    area_basis: str | None = None
    area_by_unit_mm2: dict[str, float] | None = None
    dram_interface_mm2: float | None = None
    dram_bytes: int
    dram: str | None = None
    dram_channels: int | None = None
    dram_bytes_per_cycle: float | None = None
    dram_gb_per_second: float | None = None
    power_w: float | None = None
    onchip_power_w: float | None = None
    energy_pj: float
    onchip_energy_pj: float
    energy_pj_per_token: float
    onchip_energy_pj_per_token: float
    mac_energy_pj_per_token: float
    logic_energy_pj_per_token: float
    sram_energy_pj_per_token: float
    dram_energy_pj_per_token: float
    dram_pj_per_token_by_kind: dict[str, float] | None = None
    idle_energy_pj_per_token: float | None = None
    roofline_energy_pj_per_token: float | None = None
    joules_per_token: float
    tops_per_watt: float
    onchip_tops_per_watt: float
    encoder: Phase | None = None
    prefill: Phase | None = None
    decoder: Phase | None = None
    classifier: Phase | None = None
    notes: list[str] = Field(default_factory=list)

    @property
    def phases(self) -> dict[str, Phase]:
        """Those that the task has, in order."""
        names = ("encoder", "prefill", "decoder", "classifier")
        return {name: phase for name in names if (phase := getattr(self, name))}

    @property
    def total_area_mm2(self) -> float | None:
        """Logic and SRAM, and the interfaces of the DRAM's channels."""
        return self.area_mm2 and self.area_mm2 + (self.dram_interface_mm2 or 0)

    @property
    def model_and_cache_bytes(self) -> int:
        return self.weight_bytes + self.kv_cache_bytes


class Row(Costs):
    """A row of a table: a design, or float32, which has no name in a file."""

    name: str = "float32"
    machine: MachineRecord
    # What a report calls it, if not by its name.
    label: str = ""
    # The outputs that were cut off at the length limit.
    capped: int = 0
    bottleneck: Bottleneck | None = None


class EstimateRecord(Row):
    """The file has the first design's figures, and under `points` those of every design."""

    format: int
    model: str | None
    task: str = "translation"
    image_bytes: int | None = None
    sentences: int
    source_tokens: int
    beam: int
    batch: int
    technology: str
    technology_note: str | None
    breakdown: dict[str, PhaseParts]
    compression: float | None
    float32: Costs | None
    points: list["EstimateRecord"] = Field(default_factory=list)
