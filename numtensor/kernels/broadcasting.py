"""Running elementwise work: laying broadcast operands out for one loop, on all threads if they are large."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numtensor import kernels
from numtensor.kernels import threads
from numtensor.kernels.memory import address_of, allocate, contiguous

# Below this many elements NumPy is quick enough that a compile, even a cached one, would not pay.
LARGE = 1 << 18

# The result is seen as a matrix. An operand has one value, one for each row, one for each column, or one for each cell.
SINGLE, COLUMN, ROW, FULL = "single", "column", "row", "full"

_LEAST_WIDTH = 1024
_ROW_COST = 16  # Of starting a row, in copied elements.
_NARROW = 32  # Each width up to this has a loop of its own.
_NUMPY_PIECE = 1 << 15
_STREAMED_BYTES = 1 << 24


class Link(NamedTuple):
    """An op of a chain. `arguments` count through the chain's inputs and then its links."""

    name: str
    arguments: tuple[int, ...]
    dtype: np.dtype[Any]


def run_chain(links: tuple[Link, ...], arrays: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any] | None:
    """The last link's values, or None if an op refuses some value."""
    out = allocate(shape, links[-1].dtype)
    width, operands = _laid_out([without_repeats(array, len(shape)) for array in arrays], shape)
    streaming = out.nbytes >= _STREAMED_BYTES and out.dtype != bool and not address_of(out) % 64
    narrow = width if width <= _NARROW else 0
    kernel = kernels.chains.kernel(tuple((array.dtype, reach) for array, reach in operands), links, streaming, narrow)
    flat = [
        a.reshape(-1).view(np.uint16 if a.dtype == np.float16 else a.dtype) for a in (out, *(a for a, _ in operands))
    ]
    nanoseconds = sum(array.nbytes for array in flat) / 40 + out.size * len(links) / 16
    refusals = threads.in_parts(lambda *part: kernel(*part, width, *flat), out.size // (narrow or 1), nanoseconds)
    return None if any(refusals) else out


def by_kernel(name: str) -> Callable[..., NDArray[Any]]:
    """A rule for floats as a function of small arrays. NumPy's would give other last bits than large arrays get."""

    @functools.cache
    def compiled(dtype: np.dtype[Any], count: int) -> Callable[..., bool]:
        return kernels.chains.kernel(((dtype, FULL),) * count, (Link(name, tuple(range(count)), dtype),), False, 0)

    def function(*arrays: NDArray[Any]) -> NDArray[Any]:
        if arrays[0].shape != arrays[-1].shape:
            arrays = tuple(array.copy() for array in np.broadcast_arrays(*arrays))
        out = np.empty(arrays[0].shape, dtype := arrays[0].dtype)
        flat = [out.ravel(), *map(np.ndarray.ravel, arrays)]
        if dtype.itemsize == 2:
            flat = [array.view(np.uint16) for array in flat]
        compiled(dtype, len(arrays))(0, out.size, out.size or 1, *flat)
        return out

    return function


def run_numpy(
    function: Callable[..., Any], arrays: Sequence[NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    """`function(*arrays)`, computed in pieces on all threads."""
    result = out = allocate(shape, dtype)
    if all(array.size == 1 or (array.shape == shape and array.flags.c_contiguous) for array in arrays):
        out, arrays = out.reshape(-1), [array.reshape(-1) for array in arrays]
    arrays = [array.reshape(()) if array.size == 1 else np.broadcast_to(array, out.shape) for array in arrays]

    def fill(start: int, stop: int) -> None:
        step = stop - start if isinstance(function, np.ufunc) else max(1, _NUMPY_PIECE * len(out) // out.size)
        with np.errstate(all="ignore"):
            for first in range(start, stop, step):
                rows = slice(first, min(first + step, stop))
                pieces = [array[rows] if array.ndim else array for array in arrays]
                if isinstance(function, np.ufunc):
                    function(*pieces, out=out[rows])
                else:
                    out[rows] = function(*pieces)

    threads.in_parts(fill, len(out), out.size)
    return result


def without_repeats(array: NDArray[Any], rank: int) -> NDArray[Any]:
    array = array[(None,) * (rank - array.ndim)]
    return (
        array[tuple(slice(None) if stride else slice(1) for stride in array.strides)] if 0 in array.strides else array
    )


def _laid_out(arrays: list[NDArray[Any]], shape: tuple[int, ...]) -> tuple[int, list[tuple[NDArray[Any], str]]]:
    """The width of the matrix, and each operand with its reach. Rows start at the axis that needs least copying."""

    def needs(array: NDArray[Any], axis: int) -> tuple[tuple[int, ...], str]:
        if array.size == 1 or array.shape == shape:
            return array.shape, SINGLE if array.size == 1 else FULL
        if axis and math.prod(array.shape[:axis]) == 1:
            return (1,) * axis + shape[axis:], ROW
        return (shape[:axis] + array.shape[axis:], COLUMN) if math.prod(array.shape[axis:]) == 1 else (shape, FULL)

    def cost(axis: int) -> int:
        needed = [needs(array, axis) for array in arrays]
        copied = sum(math.prod(size) for array, (size, _) in zip(arrays, needed, strict=True) if size != array.shape)
        row_cost = 1 if math.prod(shape[axis:]) <= _NARROW else _ROW_COST
        return copied + row_cost * math.prod(shape[:axis]) * any(reach == COLUMN for _, reach in needed)

    axis = min(range(len(shape)), key=cost)
    width, needed = math.prod(shape[axis:]), [needs(array, axis) for array in arrays]
    times = 1 if any(reach == COLUMN for _, reach in needed) else -(-_LEAST_WIDTH // width)
    return width * times, [
        (contiguous(np.broadcast_to(array, (times, *size) if reach == ROW else size)), reach)
        for array, (size, reach) in zip(arrays, needed, strict=True)
    ]
