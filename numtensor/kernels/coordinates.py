"""Between coordinates, on the last axis of an int64 array, and positions in row-major order."""

import math
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.kernels import bulk, threads
from numtensor.kernels.memory import INT64, allocate, contiguous

_MANY, _CACHED = 1 << 12, 1 << 16


def flattened(coordinates: Any, shape: tuple[int, ...]) -> Any:
    """None if some coordinates are outside the shape."""
    sizes = np.array(shape, INT64)
    if type(coordinates) is not np.ndarray or coordinates.size < _MANY:
        if ((coordinates < 0) | (coordinates >= sizes)).any():
            return None
        steps = np.cumprod(np.append(1, sizes[::-1]))[-2::-1].copy()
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
    if math.prod(shape) >= 2**63:
        return False

    def ascends(start: int, stop: int) -> bool:
        pieces = (flattened(coordinates[at : at + _CACHED + 1], shape) for at in range(start, stop, _CACHED))
        return not any((keys[1:] < keys[:-1]).any() for keys in pieces)

    return all(threads.in_parts(ascends, len(coordinates), coordinates.size))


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
