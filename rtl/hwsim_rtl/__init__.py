"""Amaranth generators for a fixed-point Transformer accelerator and its units.

The names in `__all__` are the public interface. `__init__.pyi` lists them.
"""

import lazy_loader

# Every simulation imports the benches from here, and they have no use for Amaranth.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
