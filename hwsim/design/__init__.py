"""A design: `Numerics`, which decides the bits, and `Machine`, which decides only the cost."""

from hwsim.design.file import Design, load_design
from hwsim.design.machine import Machine
from hwsim.design.numerics import Numerics
