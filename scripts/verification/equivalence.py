"""Proves that a fault changes nothing that a unit's neighbours can see, in a run of any length."""

import re
from pathlib import Path

from hwsim.cache import cached_json, fingerprint
from hwsim.circuit.top_level import Circuit
from hwsim.verification.formal.engines import abc, gates
from hwsim.verification.formal.outcome import Deadline, Undecided

_SCRIPT = """
    read_verilog good.v bad.v miter.v; hierarchy -check -top miter; proc -norom; opt_expr -keepdc
"""
# Induction merges what the copies have in common. `dprove` takes whatever is left.
_PROOF = "&get; &lcorr; &scorr -F 2; &put; addflop; dprove"
_PROVED = r"(?m)^(UNSATISFIABLE|Networks are equivalent)"


def proved_equivalent(circuit: Circuit, faulty: str, seconds: float) -> bool:
    """Both copies power up in any one state, are reset, and then get any inputs, legal or not."""
    files = {
        "good.v": circuit.text,
        "bad.v": faulty.replace(circuit.module, f"faulty_{circuit.module}"),
        "miter.v": _miter(circuit),
    }

    def attempt() -> bool:
        deadline = Deadline(seconds)
        try:
            blif = _with_one_start(gates(_SCRIPT, files, deadline))
            return bool(re.search(_PROVED, abc(_PROOF, blif, deadline)))
        except Undecided:
            return False

    return cached_json(
        "mutation", fingerprint(files, seconds, Path(__file__).read_bytes()), attempt
    )


def _miter(circuit: Circuit) -> str:
    """`differ` is set if an output differs. A stream's payload counts only while it is valid."""
    ports = [port for port in circuit.verilog.ports if port.name not in ("clk", "rst")]
    outputs = [port for port in ports if not port.is_input]
    valids = [port.name for port in outputs if port.name.endswith("valid")]

    def differs(name: str) -> str:
        offers = [
            f" && good_{valid}"
            for valid in valids
            if name.startswith(valid.removesuffix("valid"))
            and not name.endswith(("valid", "ready"))
        ]
        return f"good_{name} != bad_{name}{''.join(offers)}"

    inputs = "".join(f"input [{p.bits - 1}:0] {p.name}, " for p in ports if p.is_input)
    lines = [f"module miter (input clk, rst, {inputs}output differ);"]
    lines += ["reg running = 0;", "always @(posedge clk) running <= 1;"]
    for copy, module in (("good", circuit.module), ("bad", f"faulty_{circuit.module}")):
        lines += [f"wire [{port.bits - 1}:0] {copy}_{port.name};" for port in outputs]
        pins = "".join(f", .{p.name}({'' if p.is_input else f'{copy}_'}{p.name})" for p in ports)
        lines.append(f"{module} {copy} (.clk(clk), .rst(rst || !running){pins});")
    differences = " || ".join(differs(port.name) for port in outputs)
    return "\n".join([*lines, f"assign differ = running && ({differences});", "endmodule", ""])


def _with_one_start(blif: str) -> str:
    """In the first cycle, a register and its twin both show one free input."""
    starts = {}

    def rewritten(latch: re.Match[str]) -> str:
        data, output, start = latch[1], latch[2], f"start{latch[3]}"
        starts[start] = None
        return (
            f".latch {data} held_{output} re clk 0\n"
            f".names running held_{output} {start} {output}\n11- 1\n0-1 1"
        )

    blif = re.sub(r"(?m)^\.latch (\S+) ((?:good|bad)([._]\S+)) re clk 2$", rewritten, blif)
    return blif.replace("\n.inputs ", f"\n.inputs {' '.join(starts)} ", 1)
