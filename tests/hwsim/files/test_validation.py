from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, StrictInt

from hwsim.errors import InputError
from hwsim.files import validated


def even(number):
    if number % 2:
        raise InputError(f"{number} is odd: give an even number")
    return number


@dataclass(frozen=True)
class Port:
    """A docstring is no cure."""

    width: Annotated[StrictInt, Field(ge=1, le=64)]
    order: Literal["big", "little"] = "big"
    lanes: Annotated[int, AfterValidator(even)] = 2
    pin: Annotated[str, Field(pattern=r"^\w+$", description="a Verilog name")] = "a"


class Module(BaseModel, extra="forbid"):
    ports: list[Port] = []
    named: dict[str, Port | None] = {}
    depth: int | list[int] = 1
    size: tuple[int, int] = (1, 1)


def test_valid_content_becomes_the_record():
    assert validated(Module, {"ports": [{"width": 8}]}).ports == [Port(8)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "the content cannot be []: give a table of keys and values"),
        ({"ports": [{}]}, "ports[0].width is missing: add it"),
        ({"ports": [3]}, "ports[0] cannot be 3: give a table of keys and values"),
        ({"ports": [{"widht": 8}]}, "unknown key 'ports[0].widht': did you mean width?"),
        ({"zebra": 8}, "unknown key 'zebra': the choices are ports, named, depth, size"),
        (
            {"size": [1, 2, 3]},
            "size cannot be [1, 2, 3]: Tuple should have at most 2 items after validation, not 3",
        ),
        ({"depth": "x"}, "depth cannot be 'x': give a whole number"),
        (
            {"named": {"a": {"width": True}}},
            "named.a.width cannot be True: give a whole number from 1 to 64",
        ),
        (
            {"ports": [{"width": 8, "order": "x"}]},
            "ports[0].order cannot be 'x': give one of big, little",
        ),
        ({"ports": [{"width": 8, "lanes": 3}]}, "ports[0].lanes: 3 is odd: give an even number"),
        (
            {"ports": [{"width": 8, "pin": "a b"}]},
            "ports[0].pin cannot be 'a b': give a Verilog name",
        ),
    ],
)
def test_the_message_names_the_key_the_value_and_the_cure(content, message):
    with pytest.raises(InputError) as raised:
        validated(Module, content)
    assert str(raised.value) == message
