"""How Python functions become CUDA kernels: on first use, one signature each, cached on disk.

A kernel takes flat arrays as pointers, and loops over its tasks in steps of the grid, so any grid will do.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from numtensor.kernels.compiling import compile_cached, with_globals
from numtensor.kernels.gpu import portable  # noqa: F401  It registers the CUDA forms of the scalar functions.
from numtensor.kernels.gpu.array import DeviceArray, array_at
from numtensor.kernels.gpu.runtime import Gpu
from numtensor.kernels.gpu.target import SIMULATED, cuda

_THREADS = 256
_FEWEST_BLOCKS, _MOST_BLOCKS = 128, 1 << 14  # Numba warns of fewer.
_SIMULATED_GRID = 1, 3
_simulating = threading.Lock()  # The simulator runs one kernel at a time.


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """As on the CPU, kernels see a float16 as its bits, and a boolean as a byte."""
    return np.dtype(f"u{dtype.itemsize}") if dtype.char in "e?" else dtype


class GpuKernel:
    """Its arguments are contiguous device arrays, Python integers, and NumPy scalars."""

    def __init__(self, body: Callable[..., None], variant: str = "") -> None:
        self.body, self._variant = body, variant
        self._compiled: dict[Any, Any] = {}

    @functools.cache  # noqa: B019  Kernels live as long as the process.
    def using(self, variant: str, **names: Any) -> "GpuKernel":
        """The same loop, with other functions behind these global names."""
        return GpuKernel(with_globals(self.body, **names), variant)

    def __call__(self, gpu: Gpu, tasks: int, *arguments: Any) -> None:
        if tasks:
            (_simulate if SIMULATED else GpuKernel._launch)(self, gpu, tasks, arguments)

    def _launch(self, gpu: Gpu, tasks: int, arguments: tuple[Any, ...]) -> None:
        key = gpu.index, *[(type(value), getattr(value, "dtype", None)) for value in arguments]
        plain = [value.address if type(value) is DeviceArray else np.asarray(value).item() for value in arguments]
        with gpu.context:
            if key not in self._compiled:
                signature = signature_of(arguments)
                variant = "_".join([self._variant, *map(str, signature)]).replace("*", "s")
                self._compiled[key] = compile_cached(cuda.jit, self.body, signature, variant)
            self._compiled[key][min(max(-(-tasks // _THREADS), _FEWEST_BLOCKS), _MOST_BLOCKS), _THREADS](*plain)


def signature_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    def kind(value: Any) -> Any:
        element = types.int64 if isinstance(value, int) else numba.from_dtype(stored_dtype(value.dtype))
        return types.CPointer(element) if type(value) is DeviceArray else element

    return tuple(map(kind, arguments))


def _simulate(kernel: GpuKernel, gpu: Gpu, tasks: int, arguments: tuple[Any, ...]) -> None:
    """Simulated memory is the host's, so a pointer becomes a NumPy array, whose bounds are checked."""
    given = [
        array_at(value.address, (value.size,), stored_dtype(value.dtype)) if type(value) is DeviceArray else value
        for value in arguments
    ]
    body = cuda.jit(kernel.body, device=True)

    def thread() -> None:
        with np.errstate(all="ignore"):
            body(*given)

    with _simulating:
        cuda.jit(thread)[_SIMULATED_GRID]()
