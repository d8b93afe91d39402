"""How Python functions become CUDA kernels: on first use, one signature each, cached on disk.

A kernel takes flat arrays as pointers, and loops over its tasks in steps of the grid, so any grid will do.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from numtensor.kernels.compiling import compile_cached, with_globals
from numtensor.kernels.gpu import portable  # noqa: F401  It registers the CUDA forms of the scalar functions.
from numtensor.kernels.gpu.array import DeviceArray, array_at
from numtensor.kernels.gpu.runtime import DEFAULT_STREAM, Gpu
from numtensor.kernels.gpu.target import SIMULATED, cuda, driver

THREADS = 3 if SIMULATED else 256  # In a block.
_MOST_BLOCKS = 1 << 14
_simulating = threading.Lock()  # The simulator runs one kernel at a time.


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """As on the CPU, kernels see a float16 as its bits, and a boolean as a byte."""
    return np.dtype(f"u{dtype.itemsize}") if dtype.char in "e?" else dtype


class _Loaded(NamedTuple):
    dispatcher: Any  # It owns the machine code.
    function: Any
    argument_types: tuple[Any, ...]


class GpuKernel:
    """Its arguments are contiguous device arrays, Python integers, and NumPy scalars."""

    def __init__(self, body: Callable[..., None], variant: str = "") -> None:
        self.body, self._variant = body, variant
        self._loaded: dict[Any, _Loaded] = {}

    @functools.cache  # noqa: B019  Kernels live as long as the process.
    def using(self, variant: str, **names: Any) -> GpuKernel:
        """The same loop, with other functions behind these global names."""
        return GpuKernel(with_globals(self.body, **names), variant)

    def __call__(self, gpu: Gpu, tasks: int, *arguments: Any) -> None:
        if tasks:
            (_simulate if SIMULATED else GpuKernel._launch)(self, gpu, tasks, arguments)

    def _launch(self, gpu: Gpu, tasks: int, arguments: tuple[Any, ...]) -> None:
        """Through the driver itself: Numba's own launch works out each argument's type anew, in Python."""
        key = gpu, *[value.dtype if type(value) is DeviceArray else type(value) for value in arguments]
        loaded = self._loaded.get(key) or self._loaded.setdefault(key, self._load(gpu, arguments))
        plain = [v.address if type(v) is DeviceArray else v if isinstance(v, int) else v.item() for v in arguments]
        blocks, given = min(-(-tasks // THREADS), _MOST_BLOCKS), (tuple(plain), loaded.argument_types)
        gpu.call("cuLaunchKernel", loaded.function, blocks, 1, 1, THREADS, 1, 1, 0, DEFAULT_STREAM, given, 0)

    def _load(self, gpu: Gpu, arguments: tuple[Any, ...]) -> _Loaded:
        signature = signature_of(arguments)
        variant = "_".join([self._variant, *map(str, signature)]).replace("*", "s")
        with cuda.gpus[gpu.index]:
            dispatcher = compile_cached(cuda.jit, self.body, signature, variant)
            (kernel,) = dispatcher.overloads.values()
            function = driver.CUfunction(int(kernel.library.get_cufunc().handle))
        return _Loaded(dispatcher, function, tuple(map(_c_type, signature)))


def _c_type(kind: Any) -> Any:
    plain = kind == types.int64 or isinstance(kind, types.CPointer)
    return ctypes.c_longlong if plain else np.ctypeslib.as_ctypes_type(np.dtype(kind.name))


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
    quietly = np.errstate(all="ignore")(kernel.body)

    def thread() -> None:
        quietly(*given)

    # With the body's globals, the simulator swaps its `cuda` once, and not in each thread while others use it.
    with _simulating:
        cuda.jit(FunctionType(thread.__code__, kernel.body.__globals__, closure=thread.__closure__))[1, THREADS]()
