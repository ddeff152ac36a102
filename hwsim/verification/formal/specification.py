"""The functions of specification.v, on unknown numbers."""

from importlib.resources import files

from hwsim.verification.formal.netlist import Netlist, read_netlist
from hwsim.verification.formal.outcome import Deadline
from hwsim.verification.formal.simulation import Simulation
from hwsim.verification.formal.terms import TRUE, Bit, Terms, Word

# Yosys takes seconds over each module, and several proofs share one.
_netlists: dict[str, Netlist] = {}


def specified(
    function: str, inputs: dict[str, Word], terms: Terms, deadline: Deadline
) -> tuple[Word, Bit]:
    """The value of a module of specification.v, and whether its inputs are legal."""
    if function not in _netlists:
        text = files(__package__).joinpath("specification.v").read_text(encoding="utf-8")
        _netlists[function] = read_netlist(text, function, deadline)
    netlist = _netlists[function]
    simulation = Simulation(netlist, terms, deadline)
    simulation.drive(inputs)
    legal = simulation.read("legal")[0] if "legal" in netlist.ports else TRUE
    return simulation.read("y"), legal
