"""From a graph and a machine to programs and a memory image. docs/accelerator.md describes both."""

from hwsim.compiler.executable import Executable, check_fit, compile_graph

__all__ = ["Executable", "check_fit", "compile_graph"]
