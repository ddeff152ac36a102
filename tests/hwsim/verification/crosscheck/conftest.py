import pytest

from hwsim.design import Design
from hwsim.verification.crosscheck.vectors import write_vectors


@pytest.fixture(scope="session")
def corners(tmp_path_factory):
    """The corner cases of the signed products of the example's 4x4 array."""
    folder = tmp_path_factory.mktemp("corners") / "mes vecteurs d'été"
    write_vectors(Design().with_settings({"array": "4x4"}), folder, ops="linear.signed")
    return folder
