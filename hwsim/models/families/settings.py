"""A config.json as transformers would read it, without the seconds that it takes to import."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

from hwsim.errors import InputError
from hwsim.files import validated


class Settings(BaseModel):
    """A family lists the options that shape its network, with transformers' defaults.

    Any other option of the file is an attribute too.
    """

    model_config = ConfigDict(extra="allow", strict=True, defer_build=True, protected_namespaces=())
    # Other names that a file may give an option. They are applied last, and so win.
    aliases: ClassVar[dict[str, str]] = {}

    model_type: str

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        settings = validated(cls, given)
        settings.derive()
        for other, own in cls.aliases.items():
            if other in given:
                renamed = dict.fromkeys((other, own), given[other])
                settings = validated(cls, dict(settings) | renamed)
        return settings

    def derive(self) -> None:
        """Fill in the options that follow from others."""

    def default_to(self, **values: Any) -> None:
        """Give these values to the options that have none."""
        for option, value in values.items():
            if getattr(self, option) is None:
                setattr(self, option, value)


def check_heads(channels: int, heads: int) -> None:
    if heads < 1 or channels % heads:
        raise InputError(f"{heads} heads do not divide {channels} channels: change either")
