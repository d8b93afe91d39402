"""Getting memory for kernels to fill, and the addresses that steps take."""

import math
import os
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from numtensor.errors import ResourceExhaustedError
from numtensor.kernels import threads
from numtensor.kernels.gpu.array import DeviceArray

INT64, FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)

STREAMED_BYTES = 1 << 24  # A result this large would not stay in the cache, so it is stored past it.

_PHYSICAL_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf

# From this size on, malloc may return freed memory to the system, and faulting it in again for the next batch takes
# longer than filling it. Arrow's allocator keeps it for a while.
_POOLED_BYTES = 1 << 16
_THREADED_COPY_BYTES = 1 << 22


def step_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which steps see numbers. Numba has no float16, and cannot read a boolean through a pointer."""
    return FLOAT32 if dtype == np.float16 else np.dtype(np.uint8) if dtype.kind == "b" else dtype


def address_of(array: Any) -> int:
    """Where a C-contiguous array's data is. Three times quicker than `array.ctypes.data`."""
    return array.address if type(array) is DeviceArray else pa.py_buffer(array).address


def allocate(
    shape: tuple[int, ...], dtype: np.dtype[Any], what: str = "The result", advice: str = "", gpu: Any = None
) -> NDArray[Any]:
    """An uninitialised array, or an error now: Linux would grant too much, and kill the process when it is used."""
    if gpu is not None:
        return gpu.empty(shape, dtype, what)
    size = math.prod(shape) * dtype.itemsize
    if size < _POOLED_BYTES:
        return np.empty(shape, dtype)
    try:
        if size <= _PHYSICAL_BYTES:
            return np.ndarray(shape, dtype, pa.allocate_buffer(size))
    except MemoryError:
        pass
    dimensions = " x ".join(f"{length:,}" for length in shape)
    message = f"{what} would take {size / 2**30:,.1f} GiB ({dimensions} values), more memory than there is. {advice}"
    raise ResourceExhaustedError(message.strip())


def copy_of(array: NDArray[Any]) -> NDArray[Any]:
    """A C-contiguous copy. A large one starts on a cache line, so a table's rows span as few lines as they can."""
    if array.nbytes < _POOLED_BYTES or hasattr(array, "gpu"):
        return array.copy()
    copy = allocate(array.shape, array.dtype)
    copy_into(copy, array)
    return copy


def contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself if it is C-contiguous, or else a copy."""
    return array if array.flags.c_contiguous else copy_of(array)


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> None:
    """`target[...] = source` for equal shapes, on all threads if it is large."""
    if target.nbytes < _THREADED_COPY_BYTES or hasattr(target, "gpu"):
        target[...] = source
        return
    axis = next((axis for axis, size in enumerate(target.shape) if size >= 8), 0)
    target, source = target.swapaxes(0, axis), source.swapaxes(0, axis)
    # NumPy starts a loop for each run of the last axis, which for the channels of a mirrored image takes the most time.
    by_channel = source.ndim > 2 and source.shape[-1] <= 4 and source.strides[-2] < 0

    def copy(start: int, stop: int) -> None:
        for channel in range(source.shape[-1]) if by_channel else [slice(None)]:
            np.copyto(target[start:stop][..., channel], source[start:stop][..., channel])

    threads.in_parts(copy, len(target), target.nbytes / 12)


def fill(target: NDArray[Any], values: NDArray[Any]) -> None:
    """`copy_into` with broadcasting."""
    copy_into(target, values if target.nbytes < _THREADED_COPY_BYTES else np.broadcast_to(values, target.shape))
