"""Work on coordinates, which are on the last axis of an int64 array: their positions, their order, and products."""

import bisect
import math
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.kernels import bulk, threads
from numtensor.kernels.gpu.array import DeviceArray
from numtensor.kernels.memory import INT64, allocate, contiguous

_MANY, _MANY_PRODUCTS = 1 << 12, 1 << 9
_NARROW = 24  # Each smaller width has a loop of its own.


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


def put_in_order(out: Any, coordinates: Any, shape: tuple[int, ...], values: Any) -> bool:
    """Store many values in a flat array on all threads, if their coordinates rise. If not, only some are stored."""
    if type(out) is not np.ndarray or coordinates.size < _MANY:
        return False
    source, target = (contiguous(array).view(f"u{out.itemsize}") for array in (values, out))
    rows, sizes = contiguous(coordinates), np.array(shape, INT64)

    def fill(start: int, stop: int) -> bool:
        return kernels.gathering.put_in_order(rows[start : stop + 1].ravel(), sizes, source[start : stop + 1], target)

    return all(threads.in_parts(fill, len(rows), rows.size))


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
    return 0 < math.prod(shape) < 2**63 and least_step(coordinates, strides_of(shape)) >= 0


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


def sparse_product(values: Any, pairs: Any, first: int, table: Any, rows: int) -> Any:
    """A sparse matrix times `table`. Each pair of coordinates has the row at `first`. All must be in range."""
    width, wide = table.shape[1], bulk.identity_of("add", table.dtype).dtype
    out: Any = allocate((rows, width), wide, gpu=getattr(table, "gpu", None))
    if type(out) is DeviceArray or len(values) * width < _MANY_PRODUCTS or table.dtype == np.float16:
        out[...] = 0
        bulk.fold_into("add", out, pairs[:, first], bulk.take(table, pairs[:, 1 - first]) * values[:, None])
        return out
    kernel = kernels.folding.using(kernels.folding.add_products, "add", width if width < _NARROW else 0)
    values, pairs, flat = contiguous(values), contiguous(pairs), contiguous(table).ravel()
    nanoseconds = len(values) * (1 + width / 4)
    # Threads can only share the work if the entries of each row are together.
    shared = threads.worth_splitting(nanoseconds) and not first and least_step(pairs, (1, 0)) >= 0

    def fill(start: int, stop: int) -> None:
        own = slice(*[bisect.bisect_left(pairs[:, 0], row) for row in (start, stop)]) if shared else slice(None)
        out[start:stop] = 0
        kernel(values[own], pairs[own].ravel(), first, flat, width, out.ravel())

    threads.in_parts(fill, rows, nanoseconds * shared)
    return out


def least_step(coordinates: Any, strides: tuple[int, ...]) -> int:
    """The least rise in position from one row of coordinates to the next, or 1 if that is less."""
    steps = np.array(strides, np.int64)
    if coordinates.size < _MANY:
        return int(((coordinates[1:] - coordinates[:-1]) @ steps).min(initial=1))
    rows, kernel = contiguous(coordinates), kernels.gathering.least_step
    return min(
        threads.in_parts(lambda start, stop: kernel(rows[start : stop + 1].ravel(), steps), len(rows), rows.size)
    )
