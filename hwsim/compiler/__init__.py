"""From a graph and a machine to programs and a memory image. docs/accelerator.md describes both."""

from hwsim.compiler.executable import Executable, compile_graph

__all__ = ["Executable", "compile_graph"]
