import os

import pytest

import numtensor as nt
from numtensor.kernels.gpu.array import OPENED


@pytest.fixture(scope="package", autouse=True)
def _forget_gpus():
    """The other tests should take the paths of a process that has never used a GPU."""
    if not nt.config.list_physical_devices("GPU"):
        pytest.fail("There is no GPU, and the simulator is off.")
    yield
    OPENED.clear()


@pytest.fixture
def real_gpu():
    if os.environ["NUMBA_ENABLE_CUDASIM"] == "1":
        pytest.skip("This needs a real GPU.")
