"""The one import of Numba's CUDA target, and the driver that goes with it: NVIDIA's, or the simulator's stand-in."""

from typing import Any

from numba import config, cuda

SIMULATED = bool(config.ENABLE_CUDASIM)

if SIMULATED:
    from numtensor.kernels.gpu import simulated_driver

    driver: Any = simulated_driver
else:
    from cuda.bindings import driver  # type: ignore[no-redef]

__all__ = ["SIMULATED", "cuda", "driver"]
