"""The checks on which the accelerator's mutation score rests, with no fault planted."""

import pytest

from hwsim.backends.rtl.harness import build_harness
from tests.accelerator_checks.catalogue import CHECKS, circuit


@pytest.fixture(scope="module")
def harness():
    return build_harness(circuit().text, circuit().module)


@pytest.mark.parametrize("name", CHECKS)
def test_the_accelerator_passes(name, harness):
    CHECKS[name].run(harness)
