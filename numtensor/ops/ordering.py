"""Sorting, searching and finding distinct values."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import bulk, threads
from numtensor.kernels.memory import INT64, allocate, copy_of
from numtensor.ops import batching
from numtensor.ops.arguments import (
    axis_argument,
    borrowed,
    index_dtype,
    known,
    merged,
    of_one_dtype,
    operand,
    require_kinds,
    same_shape,
    size_argument,
)
from numtensor.tensor import dtypes
from numtensor.tensor.from_arrow import to_arrow
from numtensor.tensor.numbering import first_positions, numbered
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.storage import Array, Dense, to_array
from numtensor.tensor.strings import Strings
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

__all__ = ["argsort", "searchsorted", "sort", "top_k", "unique", "unique_with_counts"]

_PACKED_FROM = 1 << 10  # Values. Sorting keys with their positions attached is far quicker than a stable argsort.
_SAMPLED_FROM = 1 << 9
_NANOSECONDS_PER_SORTED = 5


def _flipped(values: Array) -> Array:
    """Values in the opposite order. NaN stays NaN, so it sorts last both ways."""
    return np.asarray(-values if values.dtype.kind == "f" else ~values)


def _sorted_in_place(values: Array, axis: int) -> Array:
    rows = values.swapaxes(axis, -1) if values.ndim > 1 else values[None]
    threads.in_parts(lambda start, stop: rows[start:stop].sort(), len(rows), values.size * _NANOSECONDS_PER_SORTED)
    return values


def _sort(x: Dense, axis: int, descending: bool) -> Array:
    require_kinds("sort", x, "iuf")
    values = to_array(x)
    return _flipped(_sorted_in_place(_flipped(values), axis)) if descending else _sorted_in_place(copy_of(values), axis)


def _argsort(x: Dense, axis: int, descending: bool) -> Array:
    require_kinds("argsort", x, "iuf")
    keys = _flipped(to_array(x)) if descending else to_array(x)
    if keys.itemsize != 4 or not _PACKED_FROM <= keys.size < 2**32:
        return keys.argsort(axis, kind="stable")
    if keys.dtype.kind == "f":
        bits = np.where(keys != keys, np.float32(np.nan), keys + 0).view(np.int32)  # One NaN, and one zero.
        keys = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    packed = allocate(keys.shape, np.dtype(f"{keys.dtype.kind}8"))
    np.left_shift(keys, 32, out=packed, dtype=packed.dtype)
    packed |= np.arange(keys.shape[axis], dtype=np.uint32).reshape(-1, *[1] * (keys.ndim - 1 - axis))
    return np.bitwise_and(_sorted_in_place(packed, axis), 0xFFFFFFFF, out=packed).view(np.int64)


def _along(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`np.take_along_axis`."""
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    return ops.transpose(
        ops.gather(ops.transpose(x, order), ops.transpose(positions, order), batch_dims=x.ndim - 1), order
    )


def _sort_gradient(_: int, g: Tensor, y: Tensor, x: Tensor, axis: int, descending: bool) -> Tensor:
    return _along(g, argsort(apply(_ARGSORT, x, axis=axis, descending=descending), axis), axis)


_SORT = Op("sort", _sort, same_shape, batching.on_next_axis(_sort), _sort_gradient, devices=Devices.CPU)
_ARGSORT = Op(
    "argsort",
    _argsort,
    lambda x, **_: Abstract(x.shape, np.int64),
    batching.on_next_axis(_argsort),
    devices=Devices.CPU,
)


def _ordered(op: Op, values: Any, axis: Any, direction: str) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise InvalidArgumentError(f"direction must be 'ASCENDING' or 'DESCENDING'; got {direction!r}.")
    x = operand(borrowed(values))
    return apply(op, x, axis=axis_argument(axis, x.ndim), descending=direction == "DESCENDING")


def sort(values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """Numbers in "ASCENDING" or "DESCENDING" order along `axis`. NaN comes last."""
    return _ordered(_SORT, values, axis, direction)


def argsort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """The int32 positions that would sort the numbers. Ties always keep their order."""
    return ops.cast(_ordered(_ARGSORT, values, axis, direction), dtypes.int32)


def _top(x: Dense, k: int) -> Array:
    """In long rows, only the values that reach the `k`-th largest of a sample are sorted."""
    require_kinds("top_k", x, "iuf")
    values = to_array(x)
    if not values.ndim or not 0 <= k <= values.shape[-1]:
        raise InvalidArgumentError(f"top_k cannot take {k} values from the last axis of shape {values.shape}.")
    if not k or (length := values.shape[-1]) < max(_SAMPLED_FROM, 16 * k):
        return _argsort(values, values.ndim - 1, descending=True)[..., :k]
    out = np.empty((*values.shape[:-1], k), INT64)
    for place in np.ndindex(values.shape[:-1]):
        row = values[place]
        least = _flipped(np.partition(_flipped(row[:: math.isqrt(length // k) // 2]), k - 1)[k - 1])
        high = np.flatnonzero(row >= least) if least == least else np.arange(length)
        out[place] = high[_argsort(row[high], 0, descending=True)[:k]]
    return out


_TOP = Op("top", _top, lambda x, k: Abstract((*x.shape[:-1], *known([k])), np.int64), _top, devices=Devices.CPU)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(input: Any, k: Any = 1, sorted: bool = True, index_type: Any = dtypes.int32, name: str | None = None) -> TopK:
    """The `k` largest values on the last axis and their positions. They are always sorted, largest first."""
    x, k = operand(input), size_argument("k", k)
    axis_argument(-1, x.ndim)
    positions = apply(_TOP, x, k=k)
    return TopK(_along(x, positions, -1), ops.cast(positions, index_dtype(index_type)))


def _infer_search(edges: Any, values: Any, side: str) -> Abstract:
    require_kinds("searchsorted", edges, "iuf")
    if not edges.shape:
        raise InvalidArgumentError("The sorted sequence needs at least one axis.")
    if len(edges.shape) > 1:
        merged("searchsorted", edges.shape[:-1], values.shape[:-1])
    return Abstract(values.shape, np.int64)


def _search(edges: Dense, values: Dense, side: Any) -> Array:
    _infer_search(edges, values, side)
    return bulk.search(to_array(edges), to_array(values), side)


def _batch_search(edges: Dense, values: Dense, side: str) -> Any:
    return _search(to_array(edges)[0], values, side) if edges.shape[:-1] == (1,) else NotImplemented


_SEARCH = Op("searchsorted", _search, _infer_search, _batch_search, devices=Devices.CPU)


def searchsorted(
    sorted_sequence: Any, values: Any, side: str = "left", out_type: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """Where each value would go on the last axis of `sorted_sequence`: "left" or "right" of those that equal it."""
    if side not in ("left", "right"):
        raise InvalidArgumentError(f"side must be 'left' or 'right'; got {side!r}.")
    return ops.cast(apply(_SEARCH, *of_one_dtype((sorted_sequence, values)), side=side), index_dtype(out_type))


def first_appearances(x: Dense) -> Array:
    """Number the distinct values of a vector in the order in which they appear. All gaps count as one value."""
    if isinstance(x, Strings) and x.codes is not None and x.words.count < len(x.codes):
        distinct = np.append(numbered(x.words.binary)[0], -1)
        is_plain = (distinct[:-1] == np.arange(len(distinct) - 1)).all()
        return first_appearances(x.codes if is_plain else distinct.astype(x.codes.dtype)[x.codes])
    floats = isinstance(x, np.ndarray) and x.dtype.kind == "f"
    array = pa.array(np.add(to_array(x), 0, dtype=np.float64), from_pandas=True) if floats else to_arrow(x)
    numbers, _ = numbered(array)
    if array.null_count:
        gaps = int(numbers[: numbers.argmin()].max(initial=-1)) + 1
        numbers = np.append(np.delete(np.arange(numbers.max() + 2), gaps), gaps)[numbers]
    return numbers.astype(INT64, copy=False)


_NUMBERED = Op("first_appearances", first_appearances, lambda x: Abstract(x.shape, np.int64), devices=Devices.CPU)
_FIRSTS = Op("firsts", first_positions, lambda numbers: Abstract((None,), np.int64), devices=Devices.CPU)


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Unique:
    """The distinct values `y` of a vector in the order in which they appear, and `idx` such that `y[idx]` is `x`."""
    vector = operand(borrowed(x))
    if vector.ndim != 1:
        raise InvalidArgumentError(f"unique takes a vector; got shape {vector.shape}. Use nt.reshape(x, [-1]).")
    numbers = apply(_NUMBERED, vector)
    return Unique(ops.gather(vector, apply(_FIRSTS, numbers)), ops.cast(numbers, index_dtype(out_idx)))


def unique_with_counts(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> UniqueWithCounts:
    """`unique`, and how often each distinct value occurs."""
    y, idx = unique(x, out_idx)
    return UniqueWithCounts(y, idx, ops.unsorted_segment_sum(ops.ones_like(idx), idx, ops.shapes.sizes(y)[0]))
