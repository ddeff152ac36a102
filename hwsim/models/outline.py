"""What a model's config says of it: enough to cost it. This needs no PyTorch, so it is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hwsim.errors import InputError
from hwsim.files import prefix_errors
from hwsim.ir.checkpoint import Architecture, TaskName
from hwsim.ir.generation import Generation
from hwsim.models.config import explained, read_settings, short_name
from hwsim.models.families import FAMILIES, length_limit
from hwsim.models.generation import no_generation
from hwsim.models.network import Network


@dataclass(frozen=True, eq=False)
class Outline:
    """Unless it is a whole `Model`, each tensor of its network is a `Blank`."""

    name: str
    architecture: Architecture
    generation: Generation
    network: Network
    # How many there are, with a tied table counted once.
    parameters: int
    # The most tokens of a sequence, and the name of the option that sets that.
    length_limit: tuple[int, str]

    @property
    def task(self) -> TaskName:
        return self.architecture.task

    def check_context(self, tokens: int) -> None:
        """Refuse a context that is longer than the model's limit, and name what sets that."""
        most, option = self.length_limit
        if tokens > most:
            raise InputError(
                f"a context of {tokens:,} tokens is beyond the {option} of {self.name}: "
                f"give at most {most:,}"
            )


def model_without_weights(name: str | Path) -> Outline:
    """The model that a config describes. `name` may also be the path of a config file."""
    given = read_settings(name)
    family = FAMILIES[given["model_type"]]
    with explained(name):
        with prefix_errors(f"the config of {name}"):
            config = family.SETTINGS[given["model_type"]].of(given)
        architecture, limit = checked_architecture(name, config), length_limit(config)
        weights = family.blank_weights(config)
        return Outline(
            name=short_name(name),
            architecture=architecture,
            generation=no_generation(limit[0]),
            network=family.build(config, weights),
            parameters=sum(weight.numel() for weight in set(weights.values())),
            length_limit=limit,
        )


def checked_architecture(name: str | Path, config: Any) -> Architecture:
    """That of a config, which may be ours or transformers'. Refuses what is not supported."""
    architecture: Architecture = FAMILIES[config.model_type].architecture(config)
    most, option = length_limit(config)
    if most < 1:
        raise InputError(f"the {option} of {name} leaves room for no token: raise it")
    layers = (architecture.encoder_layers, architecture.decoder_layers)
    if architecture.task == "translation" and min(layers) < 1:
        raise InputError(f"{name} lacks an encoder or a decoder: give each at least one layer")
    if max(layers) < 1:
        raise InputError(f"{name} has no layers: give it at least one layer")
    return architecture
