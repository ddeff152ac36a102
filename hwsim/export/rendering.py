"""Fills in the templates of the files that go beside the Verilog."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hwsim.circuit.top_level import Circuit


def render(template: str, circuit: Circuit, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("hwsim.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    page = environment.get_template(f"{template}.jinja")
    return page.render(circuit=circuit, config=circuit.config, verilog=circuit.verilog, **values)
