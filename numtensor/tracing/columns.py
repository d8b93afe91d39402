"""One component of many elements, stored together.

Elements of one shape are dense storage with an axis in front. Those that differ only in their first size are the rows
of `Ragged` storage. Anything else is `Listed`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numtensor.kernels.broadcasting import LARGE
from numtensor.kernels.gpu.array import ARRAYS, DeviceArray
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import (
    Array,
    Masked,
    Ragged,
    Sparse,
    concatenated,
    gpu_of,
    rearranged,
    reshaped,
    slice_rows,
    splits_of,
    take_rows,
)
from numtensor.tensor.strings import Strings

type Column = Any

DENSE: Any = (*ARRAYS, Masked, Strings)


class Listed:
    __slots__ = ("items",)

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    @property
    def shape(self) -> tuple[int]:
        return (len(self.items),)


def _form(data: Any) -> Any:
    """What must be equal for storage to be joined on its first axis."""
    return (data.shape[1:], data.dtype) if (isinstance(data, DENSE) or type(data) is Ragged) and data.shape else None


def packed(items: Sequence[Any]) -> Column:
    """The column of these elements, of which there is at least one."""
    if len(items) == 1 and type(items[0]) is np.ndarray:
        return items[0][None]
    if all(isinstance(item, DENSE) for item in items) and len({item.shape for item in items}) == 1:
        shape = items[0].shape
        if len(items) > 1 and all(type(item) is np.ndarray for item in items) and items[0].nbytes < 4096:
            return np.array(items)
        return concatenated([reshaped(item, (1, *shape)) for item in items])
    if len(forms := set(map(_form, items))) == 1 and None not in forms:
        return Ragged(concatenated(items), splits_of([item.shape[0] for item in items]))
    return Listed(list(items))


def repeated(data: Any, count: int) -> Column:
    """The column whose every element is `data`."""
    if isinstance(data, DENSE):
        return rearranged(data, lambda array: np.broadcast_to(array, (count, *array.shape)))
    return Listed([data] * count)


def elements(column: Column) -> Iterator[Any]:
    """The storage of each element, as a view where possible."""
    if type(column) is np.ndarray:
        # `iter` would give scalars in place of arrays of rank 0.
        return iter(column) if column.ndim > 1 or not column.size else np.nditer(column, order="C")
    if type(column) is DeviceArray:
        return iter(column)
    if isinstance(column, Strings):
        return map(Strings, itertools.repeat(column.words), elements(column.positions()))
    if isinstance(column, Masked):
        return map(Masked, elements(column.values), elements(column.valid), strict=True)
    if isinstance(column, Listed):
        return iter(column.items)
    ends, values = column.splits.tolist(), column.values
    if type(values) is np.ndarray:
        return map(values.__getitem__, map(slice, ends, ends[1:], strict=False))
    return map(slice_rows, itertools.repeat(values), ends, ends[1:])


def taken(column: Column, rows: Array) -> Column:
    return (
        Listed([column.items[row] for row in rows.tolist()]) if isinstance(column, Listed) else take_rows(column, rows)
    )


def on(column: Column, gpu: Any, later: Any = None) -> Column:
    """The column on a device."""
    if isinstance(column, Listed):
        return Listed([moved(item, gpu, later) for item in column.items])
    return moved(column, gpu, later)


def first_gpu(given: Sequence[Column]) -> Any:
    return next(filter(None, (gpu_of(c.items[0] if isinstance(c, Listed) else c) for c in given)), None)


def inverse(places: Sequence[Array]) -> Array:
    """The rows to take from joined parts so that each part's elements stand at its `places`."""
    order = np.concatenate(places)
    rows = np.empty_like(order)
    rows[order] = np.arange(len(order))
    return rows


def sliced(column: Column, start: int, stop: int) -> Column:
    if type(column) is np.ndarray:
        return column[start:stop]
    return Listed(column.items[start:stop]) if isinstance(column, Listed) else slice_rows(column, start, stop)


def as_rows(column: Column) -> Ragged:
    """Dense elements of at least one axis as ragged rows."""
    if isinstance(column, Ragged):
        return column
    count, length, *inner = column.shape
    return Ragged(reshaped(column, (count * length, *inner)), np.arange(count + 1) * length)


def joined(parts: Sequence[Column]) -> Column:
    """The elements of all the columns, in order."""
    if len(parts) == 1:
        return parts[0]
    first, last = parts[0], parts[-1]
    is_flat = len(parts) == 2 and type(first) is type(last) is np.ndarray and first.ndim == last.ndim == 1
    if is_flat and first.dtype == last.dtype and len(first) + len(last) < LARGE:  # A table's batch, across two blocks.
        return np.concatenate(parts)
    if not any(isinstance(part, Listed) for part in parts):
        if len(set(map(_form, parts))) == 1:
            return concatenated(parts)
        if all(len(part.shape) > 1 for part in parts) and len({part.shape[2:] for part in parts}) == 1:
            return concatenated(list(map(as_rows, parts)))
    return Listed([item for part in parts for item in elements(part)])


def evened(column: Column) -> Column:
    """The column as dense storage if its elements are dense and of one shape, and otherwise as it is."""
    if isinstance(column, Listed):
        return packed(column.items)
    if isinstance(column, Ragged) and not isinstance(column.values, Ragged):
        lengths = column.lengths
        if (lengths == lengths[0]).all():
            return reshaped(column.values, (len(lengths), int(lengths[0]), *column.values.shape[1:]))
    return column


def byte_size(data: Any) -> int:
    """About how much memory a column or any storage takes."""
    if isinstance(data, ARRAYS):
        return data.nbytes
    if isinstance(data, Strings):
        return int(math.prod(data.shape) * data.words.mean_bytes)
    if isinstance(data, Listed | tuple):
        return sum(byte_size(item) for item in (data.items if isinstance(data, Listed) else data))
    if isinstance(data, Masked | Ragged | Sparse):
        return byte_size(data.values) + (
            data.indices.nbytes if isinstance(data, Sparse) else 8 * data.shape[0] if data.shape else 0
        )
    return 64
