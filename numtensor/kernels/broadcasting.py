"""Running elementwise work: laying broadcast operands out for one loop, on all threads if they are large."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numtensor import kernels
from numtensor.kernels import threads
from numtensor.kernels.codes import WIDEST_ANGLE
from numtensor.kernels.memory import STREAMED_BYTES, address_of, allocate, contiguous

# Below this many elements NumPy is quick enough that a compile, even a cached one, would not pay.
LARGE = 1 << 18

# The result is seen as a matrix. An operand has one value, one for each row, one for each column, or one for each cell.
SINGLE, COLUMN, ROW, FULL = "single", "column", "row", "full"

_LEAST_WIDTH = 1024
_ROW_COST = 16  # Of starting a row, in copied elements.
_NARROW = 32  # Each width up to this has a loop of its own.
_NUMPY_PIECE = 1 << 15


class Link(NamedTuple):
    """An op of a chain. `arguments` count through the chain's inputs and then its links."""

    name: str
    arguments: tuple[int, ...]
    dtype: np.dtype[Any]


class _Plan(NamedTuple):
    kernel: Callable[..., bool]
    width: int
    shapes: list[tuple[int, ...]]  # What each operand is spread to.
    steps: int  # The kernel counts values, or narrow rows.
    nanoseconds: float


def run_chain(links: tuple[Link, ...], arrays: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any] | None:
    """The last link's values, or None if an op refuses some value."""
    out = allocate(shape, links[-1].dtype)
    arrays = [array if array.flags.c_contiguous else without_repeats(array, array.ndim) for array in arrays]
    streaming = out.nbytes >= STREAMED_BYTES and out.dtype != bool and not address_of(out) % 64
    plan = _planned(links, tuple([(array.dtype, array.shape) for array in arrays]), shape, streaming)
    flat = [_as_stored(out)]
    for array, spread in zip(arrays, plan.shapes, strict=True):
        flat.append(_as_stored(contiguous(array if array.shape == spread else np.broadcast_to(array, spread))))
    refusals = threads.in_parts(lambda *part: plan.kernel(*part, plan.width, *flat), plan.steps, plan.nanoseconds)
    return None if any(refusals) else out


def _as_stored(array: NDArray[Any]) -> NDArray[Any]:
    return array.ravel().view(np.uint16) if array.dtype.char == "e" else array.ravel()


@functools.lru_cache(1024)
def _planned(links: tuple[Link, ...], operands: tuple[Any, ...], shape: tuple[int, ...], streaming: bool) -> _Plan:
    dtypes, shapes = zip(*operands, strict=True)
    width, spreads, reaches = _laid_out([(1,) * (len(shape) - len(own)) + own for own in shapes], shape)
    narrow, size = width if width <= _NARROW else 0, math.prod(shape)
    kernel = kernels.chains.kernel(tuple(zip(dtypes, reaches, strict=True)), links, streaming, narrow)
    moved = size * links[-1].dtype.itemsize + sum(dtype.itemsize * math.prod(own) for dtype, own in operands)
    nanoseconds = max(moved / 64, size * sum(map(kernels.chains.nanoseconds, links)))
    spreads = [own if reach == SINGLE else spread for own, spread, reach in zip(shapes, spreads, reaches, strict=True)]
    return _Plan(kernel, width, spreads, size // (narrow or 1), nanoseconds)


def by_kernel(name: str) -> Callable[..., NDArray[Any]]:
    """A rule for floats as a function of small arrays. NumPy's would give other last bits than large arrays get."""

    @functools.cache
    def compiled(dtype: np.dtype[Any], count: int) -> Callable[..., bool]:
        return kernels.chains.kernel(((dtype, FULL),) * count, (Link(name, tuple(range(count)), dtype),), False, 0)

    def function(*arrays: NDArray[Any]) -> NDArray[Any]:
        if arrays[0].shape != arrays[-1].shape:
            arrays = tuple(array.copy() for array in np.broadcast_arrays(*arrays))
        out = np.empty(arrays[0].shape, dtype := arrays[0].dtype)
        if compiled(dtype, len(arrays))(0, out.size, out.size or 1, _as_stored(out), *map(_as_stored, arrays)):
            getattr(np, name)(*arrays, out=out, where=np.abs(arrays[0]) > np.float32(WIDEST_ANGLE))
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


def _laid_out(operands: list[tuple[int, ...]], shape: tuple[int, ...]) -> tuple[int, list[tuple[int, ...]], list[str]]:
    """The width of the matrix, and each operand's shape and reach. Rows start at the axis that needs least copying."""

    def needs(own: tuple[int, ...], axis: int) -> tuple[tuple[int, ...], str]:
        if math.prod(own) == 1 or own == shape:
            return own, SINGLE if math.prod(own) == 1 else FULL
        if axis and math.prod(own[:axis]) == 1:
            return (1,) * axis + shape[axis:], ROW
        return (shape[:axis] + own[axis:], COLUMN) if math.prod(own[axis:]) == 1 else (shape, FULL)

    def cost(axis: int) -> int:
        needed = [needs(own, axis) for own in operands]
        copied = sum(math.prod(size) for own, (size, _) in zip(operands, needed, strict=True) if size != own)
        row_cost = 1 if math.prod(shape[axis:]) <= _NARROW else _ROW_COST
        return copied + row_cost * math.prod(shape[:axis]) * any(reach == COLUMN for _, reach in needed)

    axis = min(range(len(shape)), key=cost)
    width, needed = math.prod(shape[axis:]), [needs(own, axis) for own in operands]
    reaches = [reach for _, reach in needed]
    times = 1 if COLUMN in reaches else -(-_LEAST_WIDTH // width)
    return width * times, [(times, *size) if reach == ROW else size for size, reach in needed], reaches
