import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import numtensor as nt

# With NUMBA_ENABLE_CUDASIM=0, tests/gpu runs on real hardware.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")
os.environ.setdefault("KERAS_BACKEND", "torch")

# No deadline: an example may be the first to need a kernel, and compile it.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def real_file():
    """Finds a public data set in ../shared/data, or skips the test."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        return path if path.exists() else pytest.skip(f"{name} is not at hand")

    return find


@pytest.fixture
def ctrl_c():
    """A process that a shell starts in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(params=[1, 3], ids="{}_threads".format)
def threads(request):
    nt.config.set_num_threads(request.param)
    yield request.param
    nt.config.set_num_threads(None)
