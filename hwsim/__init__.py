"""Co-design of Transformer accelerators.

    import hwsim

    results = hwsim.sweep(bits=[6, 8], out="out")
    checkpoint = hwsim.load_checkpoint("out/points/w6a6/checkpoint.safetensors")
    hwsim.translate(checkpoint, ["The house is wonderful."]).translations

The names in `__all__` are the public interface. `__init__.pyi` lists them.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
