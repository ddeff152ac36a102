"""Proves that a fault in the accelerator changes no bus and no access to a memory, ever.

Two whole accelerators are too much for a prover. So the faulty one gets its own copy of only a few
registers, and shares the rest. The claim is that every output, and the next value of every shared
register, is the same in both: by induction they can then never part. A register that refutes this
gets a copy too. Registers far upstream are replaced by free inputs, which can only add behaviour.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fault_selector import with_selector
from faults import Fault

from hwsim.cache import cached_json, fingerprint
from hwsim.circuit.top_level import Circuit
from hwsim.eda.yosys import run_yosys
from hwsim.verification.formal.engines import abc
from hwsim.verification.formal.outcome import Deadline, Undecided

_SCRIPT = """
    read_verilog -sv design.v; hierarchy -check -top watched; proc -norom; flatten -noscopeinfo
    expose w:*seen; opt_expr -keepdc; opt_clean; setundef -undriven -anyseq; dffunmap; simplemap
    techmap; aigmap; delete t:$anyseq; opt_clean; setundef -undriven -expose; opt_clean
    write_aiger -ascii -symbols -no-startoffset gates.aag
"""
_SELECTOR = " (* keep *) wire [15:0] fault;"
# A line with a fault is no longer of this form, and keeps its multiplier.
_PRODUCT = re.compile(r"(?m)^  assign (_\d+_) = (.*) \* (?!\d+'|\$signed\(\d+'\w+\))(.*);$")
# The registers that a claim reads are kept, and beyond them so many levels of control registers.
_NEAR, _FAR, _CONTROL_BITS = 0, 3, 6
_PROVED = re.compile(r"(?m)^(Property proved|UNSATISFIABLE)")
# Some true differences take a whole refill of the window to show. ABC is not left to find those.
# `pdr` gives no verdict on a claim that is constant, so a SAT call follows it.
_PROOF = "addflop; pdr -F 20 -T 3; orpos; cone -O 0; &get; &glucose2 -C 100"


def _watched(circuit: Circuit, faults: Sequence[Fault]) -> str:
    """The wires named `seen` must not differ. Stored words and products are free inputs."""
    text = with_selector(circuit.header + circuit.verilog.logic, faults, _SELECTOR)
    text = _PRODUCT.sub(r"  (* keep *) wire [191:0] \1seen = {\2, \3};", text)
    for ram in circuit.verilog.memories:
        ports = re.search(rf"module {ram.module} [^;]*;", circuit.verilog.memory_models)
        assert ports
        bits = ram.width // ram.lanes
        written = (
            f"write_enable[{n}] ? write_data[{n * bits} +: {bits}] : {bits}'d0"
            for n in range(ram.lanes)
        )
        seen = ["read_enable", "write_enable", "read_enable ? read_address : 1'b0", *written]
        seen.append("write_enable ? write_address : 1'b0")
        text += (
            f"{ports[0]}\n"
            f"(* keep *) wire [{ram.width + ram.lanes + 64}:0] seen = {{{', '.join(seen)}}};\n"
            f"wire [{ram.width - 1}:0] stored;\n"
            "always @(posedge clk) if (read_enable) read_data <= stored;\nendmodule\n"
        )
    ports = [port for port in circuit.verilog.ports if port.name != "rst"]
    outputs = [port for port in ports if not port.is_input]
    channels = [port.name.removesuffix("valid") for port in outputs if port.name.endswith("valid")]

    def shown(name: str) -> str:
        """A channel's payload counts only while it is valid."""
        channel = next((each for each in channels if name.startswith(each)), None)
        return f"{channel}valid ? {name} : 1'b0" if channel and "ready" not in name else name

    lines = ["module watched (input clk, rst, running);"]
    lines += [f"wire [{port.bits - 1}:0] {port.name};" for port in ports if port.name != "clk"]
    pins = "".join(f", .{port.name}({port.name})" for port in ports)
    lines.append(f"{circuit.module} top (.rst(rst || !running){pins});")
    size, parts = sum(port.bits for port in outputs), (shown(port.name) for port in outputs)
    lines.append(f"(* keep *) wire [{size - 1}:0] seen = {{{', '.join(parts)}}};")
    return "\n".join([text, *lines, "endmodule", ""])


@dataclass
class _Graph:
    """AND gates, each made once. A literal is even, or one more for its inverse. 0 is false."""

    size: int
    gates: dict[int, tuple[int, int]] = field(default_factory=dict)
    _known: dict[tuple[int, int], int] = field(default_factory=dict)

    def fresh(self) -> int:
        self.size += 2
        return self.size

    def both(self, a: int, b: int) -> int:
        a, b = min(a, b), max(a, b)
        if a == 0 or a == b ^ 1:
            return 0
        if a in (1, b):
            return b
        if (a, b) not in self._known:
            self._known[a, b] = self.fresh()
            self.gates[self.size] = a, b
        return self._known[a, b]

    def either(self, a: int, b: int) -> int:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def choose(self, condition: int, a: int, b: int) -> int:
        return self.either(self.both(condition, a), self.both(condition ^ 1, b))


class Prover:
    """Both accelerators power up in any one state, are reset, and then get any inputs at all."""

    def __init__(self, circuit: Circuit, faults: Sequence[Fault]) -> None:
        files = {"design.v": _watched(circuit, faults)}
        self._faults = list(faults)
        self._read(
            cached_json(
                "mutation",
                fingerprint(_SCRIPT, files),
                lambda: run_yosys(_SCRIPT, files, ["gates.aag"]).outputs["gates.aag"],
            )
        )
        self._good = self._evaluate({}, dict.fromkeys(self._selector, 0), self._gates)
        self._next = {q: self._value(self._good, d) for q, d in self._latches.items()}
        self._next[self._running] = 1
        widths = Counter(self._registers.values())
        self._control = {q for q, name in self._registers.items() if widths[name] <= _CONTROL_BITS}

    def _read(self, aiger: str) -> None:
        head, *lines = aiger.split("\nc\n")[0].splitlines()
        size, *counts = map(int, head.split()[1:6])
        rest = iter(lines)
        inputs, latches, outputs, gates = (
            [[int(word) for word in next(rest).split()] for _ in range(count)] for count in counts
        )
        self._graph, self._outputs = _Graph(2 * size), [literal for [literal] in outputs]
        self._latches = {q: d for q, d, *_ in latches}
        self._gates = {gate: (a, b) for gate, a, b in gates}
        self._users = defaultdict(list)
        for gate, a, b in gates:
            self._users[a & ~1].append(gate)
            self._users[b & ~1].append(gate)
        # Which bit of the selector an input is, and which register a latch belongs to.
        self._selector, self._registers = {}, {q: str(q) for q in self._latches}
        for kind, number, names in (re.findall(r"(.)(\d+) (.*)", line)[0] for line in rest):
            if kind == "l":
                self._registers[latches[int(number)][0]] = re.sub(r"\[\d+\]", "", names.split()[0])
            elif kind == "i" and (bit := re.search(r"\.fault\[(\d+)\]", names)):
                self._selector[inputs[int(number)][0]] = int(bit[1])
            elif kind == "i" and names == "running":
                [self._running] = inputs[int(number)]

    @staticmethod
    def _value(values: dict[int, int], literal: int) -> int:
        return values.get(literal & ~1, literal & ~1) ^ literal & 1

    def _evaluate(
        self, known: dict[int, int], changed: dict[int, int], gates: Iterable[int]
    ) -> dict[int, int]:
        values = known | changed
        for gate in gates:
            a, b = self._gates[gate]
            values[gate] = self._graph.both(self._value(values, a), self._value(values, b))
        return values

    def _downstream(self, sources: Iterable[int]) -> list[int]:
        found, waiting = set(), list(sources)
        while waiting:
            users = [gate for gate in self._users[waiting.pop()] if gate not in found]
            found.update(users)
            waiting += users
        return sorted(found)

    def proves(self, fault: Fault, seconds: float) -> bool:
        number, deadline = self._faults.index(fault) + 1, Deadline(seconds)
        chosen = {literal: 1 for literal, bit in self._selector.items() if number >> bit & 1}
        try:
            return self._attempt(chosen, deadline)
        except Undecided:
            return False

    def _attempt(self, chosen: dict[int, int], deadline: Deadline) -> bool:
        graph, copies = self._graph, {}
        while True:
            # In the first cycle, a copy shows the value of its original.
            own = {q: graph.choose(self._running, copy, q) for q, copy in copies.items()}
            bad = self._evaluate(self._good, chosen | own, self._downstream(chosen | own))
            claims: dict[str | None, int] = defaultdict(int)
            differing = defaultdict(list)
            for q, d in [*((None, d) for d in self._outputs), *self._latches.items()]:
                good, faulty = self._value(self._good, d), self._value(bad, d)
                if good != faulty and q not in copies:
                    name, differs = self._registers.get(q), graph.choose(good, faulty ^ 1, faulty)
                    claims[name] = graph.either(claims[name], differs)
                    differing[name].append(q)
            if None in claims:
                claims[None] = graph.both(claims[None], self._running)
            following = {copy: self._value(bad, self._latches[q]) for q, copy in copies.items()}
            if not (doubted := self._doubted(claims, following, set(copies), deadline)):
                return True
            if None in doubted:
                return False
            copies |= {q: graph.fresh() for name in doubted for q in differing[name]}

    def _doubted(
        self, claims: dict[str | None, int], copies: dict[int, int], twins: set[int], by: Deadline
    ) -> list[str | None]:
        """The name of a claim that cannot be proved, if there is one. The outputs have no name."""

        def answer(names: list[str | None], reach: int) -> str:
            return abc(_PROOF, self._blif([claims[n] for n in names], copies, twins, reach), by)

        left = list(claims)
        while left and not _PROVED.search(log := answer(left, _NEAR)):
            refuted = re.search(r"Output (\d+) of miter .* was asserted", log)
            name = left.pop(int(refuted[1]) if refuted else 0)
            if not _PROVED.search(answer([name], _FAR)):
                return [name]
        return []

    def _blif(self, claims: list[int], copies: dict[int, int], twins: set[int], reach: int) -> str:
        """The logic of the claims. Any register but `running` starts in any state."""
        lines, seen, inputs = [".names n0"], {0}, []
        waiting, depth = list(claims), 0
        while waiting:
            farther = []
            while waiting:
                if (node := waiting.pop() & ~1) in seen:
                    continue
                seen.add(node)
                is_twin = node in copies or node in twins or node == self._running
                deepest = reach if node in self._control else 0
                if node in self._graph.gates:
                    a, b = self._graph.gates[node]
                    lines.append(f".names n{a & ~1} n{b & ~1} n{node}\n{~a & 1}{~b & 1} 1")
                    waiting += [a, b]
                elif is_twin or (node in self._next and depth <= deepest):
                    d = copies[node] if node in copies else self._next[node]
                    lines.append(f".names n{d & ~1} d{node}\n{~d & 1} 1")
                    lines.append(f".latch d{node} n{node} {0 if node == self._running else 2}")
                    (waiting if is_twin else farther).append(d)
                else:
                    inputs.append(f"n{node}")
            waiting, depth = farther, depth + 1
        lines += [f".names n{c & ~1} claim{n}\n{~c & 1} 1" for n, c in enumerate(claims)]
        outputs = " ".join(f"claim{n}" for n in range(len(claims)))
        head = [".model miter", f".inputs unused {' '.join(inputs)}", f".outputs {outputs}"]
        return "\n".join([*head, *lines, ".end", ""])
