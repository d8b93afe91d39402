"""Between coordinates, on the last axis of an int64 array, and positions in row-major order."""

import math
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.kernels import bulk, threads
from numtensor.kernels.memory import INT64, allocate, contiguous

_MANY = 1 << 12


def strides_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flattened(coordinates: Any, shape: tuple[int, ...]) -> Any:
    """None if some coordinates are outside the shape."""
    sizes = np.array(shape, INT64)
    if type(coordinates) is not np.ndarray or coordinates.size < _MANY:
        if ((coordinates < 0) | (coordinates >= sizes)).any():
            return None
        steps = np.array([stride % 2**63 for stride in strides_of(shape)], INT64)
        if type(coordinates) is np.ndarray:
            return np.asarray(coordinates @ steps)
        return bulk.fold("add", coordinates * steps, (coordinates.ndim - 1,), np.zeros((), INT64))
    out, rows = allocate(coordinates.shape[:-1], INT64), contiguous(coordinates).reshape(-1, len(shape))

    def fill(start: int, stop: int) -> bool:
        return kernels.gathering.flatten(rows[start:stop].reshape(-1), sizes, out.reshape(-1)[start:stop])

    return out if all(threads.in_parts(fill, len(rows), rows.size)) else None


def nonzero(values: Any) -> Any:
    """`np.argwhere`."""
    if type(values) is not np.ndarray or values.size < _MANY or values.ndim < 2:
        return np.argwhere(values)
    positions, sizes = np.flatnonzero(values), np.array(values.shape, INT64)
    out = allocate((len(positions), values.ndim), INT64)

    def fill(start: int, stop: int) -> None:
        kernels.gathering.unflatten(positions[start:stop], sizes, out[start:stop].reshape(-1))

    threads.in_parts(fill, len(out), 2 * out.size)
    return out


def in_order(coordinates: Any, shape: tuple[int, ...]) -> bool:
    """Whether a matrix of coordinates within the shape is known to be in row-major order."""
    return 0 < math.prod(shape) < 2**63 and bulk.least_step(coordinates, strides_of(shape)) >= 0


def row_major_order(coordinates: Any, shape: tuple[int, ...]) -> Any:
    """The stable order of a matrix of coordinates that are within the shape."""
    count, size = len(coordinates), math.prod(shape)
    if size >= 2**63:
        return np.lexsort(coordinates.T[::-1])
    keys, bits = flattened(coordinates, shape), count.bit_length()
    descents = np.count_nonzero(keys[1:] < keys[:-1])
    if descents < 4 or size << bits >= 2**63:  # A stable sort only merges the runs that are in order.
        return keys.argsort(kind="stable")
    keys <<= bits
    keys |= np.arange(count)
    keys.sort()
    return np.bitwise_and(keys, (1 << bits) - 1, out=keys)
