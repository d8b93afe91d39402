"""The calls of NVIDIA's driver API that `runtime` makes, on host memory, for use with Numba's simulator.

Each returns a status and then its results. Everything happens at once, so streams and events do nothing.
"""

import ctypes
from typing import Any

import numpy as np

capacity = 1 << 32
_SUCCESS, _OUT_OF_MEMORY = 0, 2
_GARBAGE, _MOST_SOILED = 0xA5, 1 << 20  # Fresh device memory is not zero.
_blocks: dict[int, Any] = {}


def cuMemGetInfo() -> tuple[int, int, int]:
    return _SUCCESS, capacity - sum(block.nbytes for block in list(_blocks.values())), capacity


def cuMemAlloc(size: int) -> tuple[int, int]:
    if size > cuMemGetInfo()[1]:
        return _OUT_OF_MEMORY, 0
    block = np.empty(size, np.uint8)
    block[:_MOST_SOILED] = _GARBAGE
    _blocks[block.ctypes.data] = block
    return _SUCCESS, block.ctypes.data


def cuMemFree(address: int) -> tuple[int]:
    del _blocks[address]
    return (_SUCCESS,)


def cuMemHostAlloc(size: int, flags: int) -> tuple[int, int]:
    return cuMemAlloc(size)


def _copy(target: int, source: int, size: int, stream: int = 0) -> tuple[int]:
    ctypes.memmove(target, source, size)
    return (_SUCCESS,)


def _nothing(*arguments: int) -> tuple[int, int]:
    return _SUCCESS, 0


cuMemcpyHtoD = cuMemcpyHtoDAsync = cuMemcpyDtoH = cuMemcpyDtoDAsync = _copy
cuStreamCreate = cuStreamSynchronize = cuStreamWaitEvent = cuCtxSynchronize = _nothing
cuDeviceGet = cuDevicePrimaryCtxRetain = cuCtxPushCurrent = cuCtxPopCurrent = _nothing
cuEventCreate = cuEventRecord = cuEventSynchronize = cuEventDestroy = _nothing
