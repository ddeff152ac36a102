"""The records of results.json. docs/sweep.md and docs/search.md explain each key."""

from types import SimpleNamespace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, Field

from hwsim.errors import InputError
from hwsim.results.costs import PhaseParts, Record, Row
from hwsim.results.goal import Goal
from hwsim.tasks.metric import Metric, Verdict
from hwsim.tasks.registry import TASKS
from hwsim.tasks.task import Task, Wording

FORMAT = 1
SetRole = Literal["test", "development"]
Role = Literal["baseline", "finalist", "chosen"]


def _key_in(task: type[Task], pattern: str) -> str:
    words = task.wording
    key = pattern.replace("<metric>", task.metric.key).replace("<outputs>", words.outputs)
    return key.replace("<examples>", f"{words.example}s")


def _named_by_task(pattern: str, **options: Any) -> Any:
    """A field whose key depends on the task: `<metric>_delta` is translation's `bleu_delta`."""
    keys = AliasChoices(*(_key_in(task, pattern) for task in TASKS.values()), pattern)
    return Field(validation_alias=keys, serialization_alias=pattern, **options)


def _known_task(name: str) -> str:
    if name not in TASKS:
        raise InputError(f"this release does not know {name!r}; upgrade hwsim")
    return name


class HashedFile(Record):
    """A name and a hash stand for a user's text, of which no path or line is kept."""

    name: str
    sha256: str


class DataRecord(HashedFile):
    caveat: str | None


class LearningRecord(Record):
    text: list[HashedFile]
    targets: list[HashedFile]


class Recipe(Record):
    """How a point was quantized."""

    calibration: HashedFile
    learning: LearningRecord | None = None


class RtlCheck(Record):
    simulator: str
    compared: int
    mismatches: int
    first_mismatch: dict[str, Any] | None = None
    waveform: str | None = None

    @property
    def passed(self) -> bool:
        """A check that compared nothing has not passed."""
        return self.compared > 0 and self.mismatches == 0


class Columns(Record):
    """A table that is stored as one list for each field, to keep the file small."""

    name: list[str]

    @classmethod
    def of(cls, rows: list[SimpleNamespace]) -> Self:
        """Reals are cut to four digits."""

        def short(value: Any) -> Any:
            return float(f"{value:.4g}") if isinstance(value, float) else value

        columns = {key: [short(getattr(row, key)) for row in rows] for key in cls.model_fields}
        return cls(**columns)

    def rows(self) -> list[SimpleNamespace]:
        keys = type(self).model_fields
        rows = zip(*(getattr(self, key) for key in keys), strict=False)
        return [SimpleNamespace(**dict(zip(keys, row, strict=True))) for row in rows]


class Products(Columns):
    """The bits that each product has, and needs: for any operands, its weights, and this text."""

    accumulator_bits: list[int]
    worst_case_bits: list[int]
    provable_bits: list[int]
    observed_bits: list[int]
    overflows: list[int]


class Tensors(Columns):
    """Each result of the integer model, against the same result of the float model.

    The noise includes all that earlier operations added. The range is the float model's.
    """

    kind: list[str]
    bits: list[int]
    lowest: list[float | None]
    highest: list[float | None]
    snr_db: list[float | None]
    saturated_share: list[float | None]


class DiagnosticsRecord(Record):
    examples: int = _named_by_task("<examples>")
    products: Products
    tensors: Tensors


class ChangedSentence(Record):
    number: int
    similarity: float
    chrf_delta: float
    source: str
    reference: str
    float32: str
    translation: str


class FloatCosts(Record):
    """Those of float32 on a point's own machine."""

    weight_bytes: int
    cycles_per_token: float
    roofline_tokens_per_second: float | None = None
    roofline_energy_pj_per_token: float | None = None
    energy_pj_per_token: float
    onchip_energy_pj_per_token: float


class Scored(Row):
    set: SetRole
    score: float = _named_by_task("<metric>")
    examples: int | None = _named_by_task("<examples>", default=None)
    # Older files have these only for the whole run.
    batch: int | None = None
    beam: int | None = None
    chrf: float | None = None
    cross_entropy: float | None = None
    # The path of the file that has them, one on each line.
    outputs: str | None = _named_by_task("<outputs>", default=None)


class Trial(Scored):
    """A design, scored and costed on one set."""

    # It is also a folder's name and a spreadsheet's cell.
    name: str = Field(pattern=r"^\w[\w.+-]*$", description="a name such as w8a8")
    # That of float32 on this design's own examples, which may be fewer than another's.
    float_score: float | None = _named_by_task("float_<metric>", default=None)
    delta: float = _named_by_task("<metric>_delta")
    interval: list[float] = _named_by_task("<metric>_delta_ci", min_length=2, max_length=2)
    kl: float
    kl_examples: int | None = _named_by_task("kl_<examples>", default=None)
    numerics: dict[str, Any]
    # Only a search gives these.
    role: Role | None = None
    verdict: Verdict | None = None
    predicted_kl: float | None = None
    memory_bytes: int | None = None


class Point(Recipe, Trial):
    """A design whose RTL was checked too, and whose files were written."""

    scheme: str = Field(pattern=r"^\w+$", description="a word such as tuned")
    weight_bits: int
    activation_bits: int
    residual_bits: int
    # That of the generated array. In older files, the widest that the model needs.
    accumulator_bits: int
    image_bytes: int | None = None
    # The content of the part's file.
    dram_part: dict[str, Any] | None = None
    overflows: int
    compression: float
    breakdown: dict[str, PhaseParts]
    area_by_unit_mm2: dict[str, float]
    float32: FloatCosts
    rtl_check: RtlCheck
    verilog: str | None = None
    timeline: str | None = None
    checkpoint: str | None = None
    checkpoint_sha256: str | None = None
    diagnostics: DiagnosticsRecord
    leaked: int | None = None
    agreement: float | None = None
    changed: int | None = None
    changed_sentences: list[ChangedSentence] | None = None


class InternalWidth(Record):
    """`kl` is what narrowing the setting adds."""

    setting: str
    default: int
    chosen: int
    kl: float


class BlockSize(Record):
    """The predicted KL with these blocks at one width, and the objective relative to whole rows."""

    weight_block: int | None
    kl: float
    relative_cost: float


class Sensitivity(Record):
    examples: int = _named_by_task("<examples>")
    widths: list[str]
    layers: list[str]
    kl: list[list[float | None]]
    chosen: list[str] | None = None


class Question(Record):
    """What a search is asked."""

    max_loss: float = _named_by_task("max_<metric>_loss")
    minimize: str
    max_area_mm2: float | None = None
    max_latency_ms: float | None = None
    max_power_w: float | None = None
    held: dict[str, Any]
    development: DataRecord

    @property
    def limits(self) -> tuple[float | None, float | None, float | None]:
        return self.max_area_mm2, self.max_latency_ms, self.max_power_w


class Development(DataRecord):
    examples: int = _named_by_task("<examples>")
    score: float = _named_by_task("<metric>")


class Search(Question):
    development: Development
    verdict: Verdict | None = None
    recommendation: str
    baseline: str | None = None
    best_unified: str | None = None
    internal_widths: list[InternalWidth]
    block_sizes: list[BlockSize] = Field(default_factory=list)
    trials: list[Trial]
    sensitivity: Sensitivity


class TechnologyRecord(Record):
    """Its other keys are the entries of the technology file."""

    name: str
    note: str | None = None


class Setup(Record):
    """What is known before anything is measured."""

    format: int
    task: Annotated[str, AfterValidator(_known_task)] = "translation"
    model: str
    model_revision: str | None
    model_sha256: str
    parameters: int
    pair: str | None = None
    testset: DataRecord
    examples: int = _named_by_task("<examples>")
    unknown_tokens: int | None = None
    beam: int
    batch: int
    bleu_signature: str | None = None
    chrf_signature: str | None = None
    # A language model's: the tokens of a window, those that are costed, and the model's own limit.
    context: int | None = None
    source_tokens: int | None = None
    output_tokens: int | None = None
    model_max_context: int | None = None
    label_names: list[str] | None = None
    technology: TechnologyRecord
    tools: dict[str, str]
    search: Question | None = None

    @property
    def task_type(self) -> type[Task]:
        return TASKS[self.task]

    @property
    def metric(self) -> Metric:
        return self.task_type.metric

    @property
    def wording(self) -> Wording:
        return self.task_type.wording

    @property
    def translates(self) -> bool:
        """Only a translation has languages and a beam, and can be cut off."""
        return self.pair is not None

    def goal_at(self, float_score: float) -> Goal:
        """A sweep is given none, and takes the least energy within the metric's default budget."""
        if not (asked := self.search):
            return Goal(self.metric, self.metric.default_budget(float_score), per=self.wording.unit)
        return Goal(self.metric, asked.max_loss, asked.minimize, *asked.limits, self.wording.unit)


class Results(Setup):
    search: Search | None = None
    chosen: str | None = None
    float32: Scored = Field(validation_alias="float", serialization_alias="float")
    points: list[Point]
    warnings: list[str] = Field(default_factory=list)

    def examples_of(self, row: Scored) -> int:
        return row.examples or self.examples

    @property
    def fewest_examples(self) -> int:
        """Less than `examples`, in a report that joins runs with different limits."""
        return min([self.examples, *map(self.examples_of, self.points)])

    @property
    def batches(self) -> list[int]:
        """Those of all the rows, and likewise below."""
        return sorted({row.batch or self.batch for row in (self.float32, *self.points)})

    @property
    def beams(self) -> list[int]:
        return sorted({row.beam or self.beam for row in (self.float32, *self.points)})

    @property
    def goal(self) -> Goal:
        return self.goal_at(self.float32.score)

    def to_dict(self) -> dict[str, Any]:
        content = super().to_dict()
        points = content["points"]
        records = [content, content["float"], *points, *(point["diagnostics"] for point in points)]
        if search := content.get("search"):
            records += [search, search["development"], search["sensitivity"], *search["trials"]]
        for record in records:
            renamed = {_key_in(self.task_type, key): value for key, value in record.items()}
            record.clear()
            record.update(renamed)
        return content
