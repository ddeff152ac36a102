"""Fills in the templates of the generated folder."""

from typing import Any

from hwsim.circuit.top_level import Circuit
from hwsim.files.templates import templates

# Each file's content, by its path in the folder.
Files = dict[str, str | bytes | bytearray]


def render(name: str, circuit: Circuit, **values: Any) -> str:
    template = templates(__package__).get_template(f"{name}.jinja")
    return template.render(circuit=circuit, config=circuit.config, **values)
