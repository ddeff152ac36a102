"""Bounded checks of a unit's valid/ready streams, under every pattern of stalls."""

from dataclasses import dataclass

from hwsim.circuit.top_level import Circuit
from hwsim.files.templates import templates
from hwsim.verification.formal.engines import gates, search
from hwsim.verification.formal.outcome import Counterexample, Deadline, Undecided
from hwsim_rtl.arithmetic import CODE_BITS
from hwsim_rtl.lanes import tree_levels
from hwsim_rtl.verilog import Port

# The default depth goes this far beyond the first cycle by which the outputs can have stalled.
# Each further cycle about doubles the time that counting results takes.
MARGIN_CYCLES = 5
_COUNTS = ("job_rows", "job_columns", "job_outputs", "job_tiles", "job_groups", "job_run")
# No rule depends on a memory's contents or on a product of data, so these may be anything. The
# unsigned products are offsets and addresses, which must hold still.
_SCRIPT = """
    read_verilog design.v monitor.v; hierarchy -check -top monitor; proc -norom
    opt_expr -keepdc; cutpoint t:$mul r:A_SIGNED=1 %i t:$memrd*
"""


@dataclass(frozen=True)
class _Stream:
    name: str
    valid: str
    ready: str
    is_input: bool
    fields: list[Port]


@dataclass(frozen=True)
class Rules:
    """`breaches` has a condition in the monitor for each way to go wrong on the `outputs`.

    With a `shape`, the monitor counts the results: as many as the product of these numbers.
    """

    breaches: dict[str, str]
    outputs: list[str]
    shape: tuple[str, ...] = ()


def offer_rules(circuit: Circuit) -> Rules:
    """An output's offer stands, unchanged, until it is taken."""
    outputs = [stream for stream in _streams(circuit) if not stream.is_input]
    breaches = {}
    for stream in outputs:
        waiting = f"{stream.name}_waiting"
        breaches[f"{stream.valid} falls before its transfer"] = f"{waiting} && !{stream.valid}"
        for name in (field.name for field in stream.fields):
            breaches[f"{name} changes while it waits"] = f"{waiting} && {name} != last_{name}"
    return Rules(breaches, [stream.name for stream in outputs])


def result_rules(circuit: Circuit) -> Rules | None:
    """No result is lost or doubled. None for a unit that marks no result as a job's last."""
    bits = {port.name: port.bits for port in circuit.verilog.ports}
    if "results_last" not in bits:
        return None
    breaches = {
        "a result belongs to no job": "results_valid && !open",
        "a job has too few or too many results": "results_valid && results_last != owes_one",
        "a job starts before the last one's results are out": (
            "job_moves && open && !(results_moves && results_last)"
        ),
    }
    lanes = bits["results_code"] // CODE_BITS
    to_beats = f"+ {lanes - 1} >> {tree_levels(lanes)}"
    beats = {name: f"{name} {to_beats}" for name in ("job_outputs", "job_columns")}
    loops = ("job_columns", "job_rows", "job_outputs", "job_groups")
    shape = tuple(beats.get(name, name) for name in loops if name in bits)
    return Rules(breaches, ["results"], shape)


def check_streams(
    circuit: Circuit, verilog: str, rules: Rules, depth: int | None, deadline: Deadline
) -> tuple[int, Counterexample | None]:
    """The cycles after a reset that were checked, and the shortest breach of a rule in them."""
    streams = _streams(circuit)
    flags = [name for stream in streams for name in (stream.valid, stream.ready)]
    if rules.shape:
        flags.append("results_last")
    monitor = (
        templates(__package__)
        .get_template("monitor.v.jinja")
        .render(
            module=circuit.module,
            active_low="input rst_n" in verilog,
            ports=[
                port for port in circuit.verilog.ports if port.name not in ("clk", "rst", "rst_n")
            ],
            streams=streams,
            flags=flags,
            counts=_COUNTS,
            block_rows=getattr(circuit.config, "block_rows", None),
            in_pairs=circuit.top == "rotary",
            rules=rules,
        )
    )
    blif = gates(_SCRIPT, {"design.v": verilog, "monitor.v": monitor}, deadline)

    # The monitor's last output says that the rules were put to the test. The cycle of the reset
    # comes first, and is not counted.
    last = len(rules.breaches)
    exercise = search(blif, depth and depth + 1, deadline, ignored=range(last))
    depth = depth or (exercise.cycles - 1 if exercise else 0) + MARGIN_CYCLES
    if breach := search(blif, depth + 1, deadline, ignored=[last]):
        cycles = range(1, breach.cycles)
        trace = {
            name: "".join("1" if (f"seen_{name}", at) in breach.ones else "0" for at in cycles)
            for name in flags
        }
        rule = list(rules.breaches)[breach.output]
        return depth, Counterexample(f"{rule}, in cycle {len(cycles)} after a reset", trace)
    if exercise is None:
        raise Undecided(f"not every output can stall within {depth} cycles: raise the depth")
    return depth, None


def _streams(circuit: Circuit) -> list[_Stream]:
    ports, streams = circuit.verilog.ports, []
    for valid in (port for port in ports if port.name.endswith("valid")):
        prefix = valid.name.removesuffix("valid")
        fields = [
            port
            for port in ports
            if port.name.startswith(prefix) and port.is_input == valid.is_input and port != valid
        ]
        name = prefix.rstrip("_")
        streams.append(_Stream(name, valid.name, f"{prefix}ready", valid.is_input, fields))
    return streams
