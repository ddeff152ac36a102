"""Hugging Face models, read into the float network that the quantizer starts from."""

from hwsim.models.loading import Model, check_model, load_model, resolve_pair

__all__ = ["Model", "check_model", "load_model", "resolve_pair"]
