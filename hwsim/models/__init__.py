"""Hugging Face models, read into the float network that the quantizer starts from."""
