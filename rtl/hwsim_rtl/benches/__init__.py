"""cocotb benches. They compute nothing: they replay vector files, and write a report.

`ArrayDriver` and `Scoreboard` also serve in other people's tests, as docs/cross-check.md shows.
"""

from typing import TYPE_CHECKING, Any

from hwsim_rtl.benches.files import Scoreboard

if TYPE_CHECKING:
    from hwsim_rtl.benches.driver import ArrayDriver
else:

    def __getattr__(name: str) -> Any:
        # The driver imports cocotb, which code outside a simulator should not wait for.
        if name == "ArrayDriver":
            from hwsim_rtl.benches.driver import ArrayDriver

            return ArrayDriver
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["ArrayDriver", "Scoreboard"]
