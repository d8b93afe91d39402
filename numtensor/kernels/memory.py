"""Getting memory for kernels to fill, and the addresses that steps take."""

import math
import os
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from numtensor.errors import ResourceExhaustedError

_CACHE_LINE = 64
_PHYSICAL_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def address_of(array: NDArray[Any]) -> int:
    """Where a C-contiguous array's data is. Three times quicker than `array.ctypes.data`."""
    return pa.py_buffer(array).address


def allocate(
    shape: tuple[int, ...], dtype: type[np.generic], what: str, advice: str = "", *, zeroed: bool = False
) -> NDArray[Any]:
    """A new array, or an error now: Linux would grant too much, and kill the process when it is used."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= _PHYSICAL_BYTES:
        try:
            return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
        except MemoryError:
            pass
    dimensions = " x ".join(f"{length:,}" for length in shape)
    message = f"{what} would take {size / 2**30:,.1f} GiB ({dimensions} values), more memory than there is. {advice}"
    raise ResourceExhaustedError(message.strip())


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    """A copy that starts on a cache line, so that reading a table's row touches as few lines as possible."""
    memory = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    start = -address_of(memory) % _CACHE_LINE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
