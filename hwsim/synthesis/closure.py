"""Maps a circuit for the least area, and then speeds up the modules that miss the clock."""

from hwsim.cost.technologies.sram import SramTable
from hwsim.synthesis.flattening import flatten
from hwsim.synthesis.library import Library
from hwsim.synthesis.mapping import EFFORTS, Mapper, split
from hwsim.synthesis.timing import Timing
from hwsim_rtl.verilog import Verilog


def close_timing(
    verilog: Verilog, library: Library, srams: SramTable, clock_ns: float | None, threads: int
) -> Timing:
    """The first netlist that meets `clock_ns`, or else the fastest. It is `Timing.netlist`."""
    modules, mapper = split(verilog), Mapper(library, clock_ns, threads)
    efforts = dict.fromkeys(modules, 0)
    parts = mapper.map(modules, efforts)
    best = timing = Timing(flatten(verilog, modules, parts, library), srams)
    while clock_ns is not None and timing.period_ns > clock_ns:
        late = sorted(timing.late_modules(clock_ns))
        raised = {name: efforts[name] + 1 for name in late if efforts[name] + 1 < len(EFFORTS)}
        if not raised:
            break
        efforts |= raised
        parts |= mapper.map(modules, raised)
        timing = Timing(flatten(verilog, modules, parts, library), srams)
        best = min(best, timing, key=lambda each: each.period_ns)
    return best
