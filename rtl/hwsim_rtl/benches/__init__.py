"""cocotb benches. They compute nothing: they replay vector files, and write a report.

`ArrayDriver` and `Scoreboard` also serve in other people's tests, as docs/cross-check.md shows.
"""

import lazy_loader

# The driver imports cocotb, which code outside a simulator should not wait for.
_NAMES = {"driver": ["ArrayDriver"], "files": ["Scoreboard"]}
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_NAMES)
