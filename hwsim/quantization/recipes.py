"""The settings that each family of models gets, unless the user gives others."""

from dataclasses import replace
from typing import Any

from hwsim.design import Design, Numerics
from hwsim.design.numerics import FAMILY_SETTINGS
from hwsim.errors import InputError
from hwsim.models.outline import Outline

# Static ranges suit these. The others have outliers, in a few channels and in a few tokens.
_WITHOUT_OUTLIERS = ("t5", "marian")
# From this width on, one pass gives the probabilities all the precision that they need.
_ONE_PASS_BITS = 12
_TOKEN_STEP_BITS = 12
# Up to this width, the error of activations with static ranges would hide what block scales gain.
_NARROW_ACTIVATION_BITS = 5


def for_model(numerics: Numerics, model: Outline) -> Numerics:
    """`numerics` with each setting that depends on the model filled in."""
    family = model.architecture.family
    if model.task == "translation":
        if numerics.max_context:
            raise InputError(
                f"max_context is for a language model or a classifier, and {model.name} "
                "translates: drop it"
            )
    else:
        if numerics.max_context:
            model.check_context(numerics.max_context)
        numerics = replace(numerics, max_context=numerics.context(model.generation.max_length))
    if family in _WITHOUT_OUTLIERS:
        if numerics.weight_block and numerics.activation_bits <= _NARROW_ACTIVATION_BITS:
            return numerics.with_defaults(token_ranges=True, runtime_rotation=True)
        return numerics
    if numerics.scheme == "tuned":
        numerics = _against_outliers(numerics)
        # Decoders attend mostly to one token, beside which many others' probabilities round to 0.
        is_narrow = numerics.attention_widths[1] < _ONE_PASS_BITS
        if model.architecture.decoder_layers and is_narrow and not numerics.probability_bits:
            numerics = numerics.with_defaults(probability_passes=2)
    return numerics.with_defaults(**FAMILY_SETTINGS)


def design_name(design: Design, model: Outline) -> str:
    """From the design as the user gave it, so that `--bits 8` has one name for every family."""
    unset: dict[str, Any] = dict.fromkeys(FAMILY_SETTINGS)
    return design.name_beside(for_model(replace(design.numerics, **unset), model))


def _against_outliers(numerics: Numerics) -> Numerics:
    # MX's blocks have ranges of their own, which keep an outlier from spoiling the rest of a row.
    by_row = not numerics.microscaling
    numerics = numerics.with_defaults(token_ranges=by_row, runtime_rotation=by_row)
    numerics = numerics.with_defaults(hidden_rotation=numerics.runtime_rotation)
    if numerics.token_ranges:
        numerics = numerics.with_defaults(token_step_bits=_TOKEN_STEP_BITS)
    return numerics
