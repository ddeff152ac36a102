import gc
import os
import tempfile

from hypothesis import HealthCheck, settings

# Set before anything imports torch, and inherited by the workers and by commands that tests run:
# each run starts from an empty cache, and the workers do not fight over the cores.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(prefix="hwsim-cache-")
    os.environ["HWSIM_CACHE"] = _CACHE.name
os.environ.setdefault("OMP_NUM_THREADS", "1")

# With PyTorch and transformers loaded, Python's usual pace of collecting garbage takes a quarter
# of the time.
gc.set_threshold(100_000, 10, 10)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# These go first, so that neither worker is left with one of them at the end.
LONG_TESTS = (
    "tests/equivalence/test_rtl_",
    "tests/hwsim/synthesis/",
    "tests/docs/test_examples.py",
    "tests/hwsim/explore/",
    "tests/hwsim/verification/",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONG_TESTS))


def pytest_collection_finish():
    """What has been imported stays, so no collection need look through it."""
    gc.freeze()
