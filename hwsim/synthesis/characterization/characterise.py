"""`characterise`: measures a library over widths and units, and fits a technology file to it."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from hwsim.cost.technologies.loading import load_technology
from hwsim.defaults import ACCELERATOR_WIDTHS, CHARACTERIZED_WIDTHS, MODEL
from hwsim.design import Design
from hwsim.eda.yosys import require_yosys
from hwsim.errors import InputError
from hwsim.files import output_folder
from hwsim.synthesis.characterization.plan import make_plan
from hwsim.synthesis.characterization.rtl_size import rtl_sizes
from hwsim.synthesis.library import Paths, load_library
from hwsim.synthesis.synthesize import check_clock

_HEADER = "# Written by hwsim characterise. docs/technology.md says what each figure is.\n"


def characterise(
    liberty: Paths,
    out: str | Path,
    *,
    node_nm: float,
    clock_ns: float,
    design: Design | None = None,
    bits: Sequence[int] = CHARACTERIZED_WIDTHS,
    accelerator_bits: Sequence[int] = ACCELERATOR_WIDTHS,
    model: str | Path = MODEL,
    pair: str | None = None,
    calibration: str | Path | None = None,
    dont_use: Sequence[str] = (),
    threads: int | None = None,
) -> Path:
    """Write technology.toml, measurements.json and report.md in `out`. Returns the first's path.

    The array of `design` is measured at each of `bits`, on the tensors of `model`, and the
    accelerator at `accelerator_bits`. Variations of both bring lanes, blocks and every unit. Some
    of those, and the second narrowest of `bits`, are kept out of the fit, to test it.
    Each measurement is cached, so a run that was stopped goes on where it was.
    """
    check_clock(clock_ns)
    if not 0 < node_nm < math.inf:
        raise InputError(f"the node must be a positive number of nm, not {node_nm:g}")
    if len(set(bits)) < 3 or not accelerator_bits:
        raise InputError("give at least three widths for the array, and one for the accelerator")
    plan = make_plan(design or Design(), bits, accelerator_bits)
    require_yosys()
    with output_folder(out, "characterise") as folder:
        folder.check(("technology.toml", "measurements.json", "report.md"))
        library = load_library(liberty, dont_use)
        # These need PyTorch, which a bad file should not wait for.
        from hwsim.models.loading import load_model
        from hwsim.synthesis.asic import srams_for
        from hwsim.synthesis.characterization import fitting, measuring, page, predictions

        srams = srams_for(library)
        measurer = measuring.Measurer(
            library, clock_ns, threads, load_model(model, pair), calibration
        )
        measured = measurer.measure(plan)
        technology = fitting.fit(measured, library, srams, node_nm)
        record = predictions.record(measured, technology) | {"rtl_sizes": rtl_sizes()}
        texts = {
            "technology.toml": _HEADER + tomli_w.dumps(technology.to_dict()),
            "measurements.json": json.dumps(record, indent=1) + "\n",
            "report.md": page.render(record),
        }
        folder.replace_all(texts)
    load_technology(folder.root / "technology.toml")
    return folder.root / "technology.toml"
