"""Text for scoring and calibration."""

from hwsim.data.calibration import calibration_text
from hwsim.data.corpus import read_lines, read_parallel, split_lines
from hwsim.data.testset import TestSet, leaked, load_testset

__all__ = [
    "TestSet",
    "calibration_text",
    "leaked",
    "load_testset",
    "read_lines",
    "read_parallel",
    "split_lines",
]
