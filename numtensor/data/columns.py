"""The leaves of a source. Each gathers a block of rows at once, and hands it out as views, one for each element."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.tensor.convert import exactly, owned_storage
from numtensor.tensor.dtypes import BY_NUMPY, DType
from numtensor.tensor.ragged import wrap
from numtensor.tensor.spec import RaggedTensorSpec, SparseTensorSpec, TensorSpec
from numtensor.tensor.storage import (
    Array,
    Dense,
    Masked,
    Ragged,
    Sparse,
    Storage,
    map_arrays,
    read_only,
    rearranged,
    slice_rows,
    take_rows,
    to_array,
)
from numtensor.tensor.strings import Strings
from numtensor.tensor.tensor import Tensor

BatchShape = tuple[int | None, ...]


class Column:
    """`rows` rows of about `row_bytes` bytes each."""

    rows: int
    row_bytes: float

    def spec(self, batch_shape: BatchShape) -> Any:
        """The spec of an element with these batch axes."""
        raise NotImplementedError

    def elements(self, indices: Array, consecutive: bool, numpy: bool) -> Iterator[Any]:
        """One tensor, or with `numpy` one array, for each entry on the first axis of `indices`."""
        raise NotImplementedError


def make_column(value: Any) -> Column:
    """A column with a copy of `value`."""
    data = map_arrays(owned_storage(value), read_only)
    if not data.shape:
        raise InvalidArgumentError("A single value has no rows to slice. Put it in a list.")
    if isinstance(data, Sparse):
        return SparseColumn(data)
    return RaggedColumn(data.with_flat(_coded(data.flat))) if isinstance(data, Ragged) else DenseColumn(_coded(data))


def _coded(data: Dense) -> Dense:
    """Shuffling then moves only codes, and a layer hashes each distinct word once."""
    return data.coded() if isinstance(data, Strings) else data


def _bytes(data: Storage) -> int:
    sizes: list[int] = []
    map_arrays(data, lambda array: sizes.append(array.nbytes) or array)  # type: ignore[func-returns-value]
    return sum(sizes)


def _rows_of(block: Dense) -> Iterator[Any]:
    if isinstance(block, Strings):
        return map(Strings, itertools.repeat(block.words), _rows_of(block.positions()))
    if isinstance(block, Masked):
        return map(Masked, _rows_of(block.values), _rows_of(block.valid))
    if block.ndim > 1:
        return iter(block)
    return np.nditer(block, order="C")  # Arrays of rank 0, where iter() would give scalars.


class DenseColumn(Column):
    def __init__(self, data: Dense) -> None:
        self._data = data
        self.rows = data.shape[0]
        self.row_bytes = _bytes(data) / max(self.rows, 1)

    def spec(self, batch_shape: BatchShape) -> Any:
        return TensorSpec(batch_shape + self._data.shape[1:], BY_NUMPY[self._data.dtype])

    def _gather(self, indices: Array, share: bool) -> Dense:
        if not share:
            return rearranged(self._data, lambda array: array.take(indices, axis=0))
        rows = slice(indices.flat[0], indices.flat[0] + indices.size)
        return rearranged(self._data, lambda array: array[rows].reshape(indices.shape + array.shape[1:]))

    def elements(self, indices: Array, consecutive: bool, numpy: bool) -> Iterator[Any]:
        block = self._gather(indices, share=consecutive and not numpy)
        if not numpy:
            return map(Tensor, _rows_of(block))
        return (Tensor(row).numpy() for row in _rows_of(block)) if isinstance(block, Masked) else iter(to_array(block))


class RangeColumn(DenseColumn):
    """Numbers that are computed from their row numbers."""

    def __init__(self, numbers: range, dtype: DType) -> None:
        if not dtype.is_numeric:
            raise DTypeError(f"A range cannot be of {dtype.name}. Use an integer or float output_type.")
        try:
            ends = np.array([*numbers[:1], *numbers[-1:], numbers.step, len(numbers)], np.int64)[:-2]
        except OverflowError:
            raise InvalidArgumentError(f"{numbers} does not fit in int64.") from None
        super().__init__(exactly(ends, dtype))
        self._numbers, self.rows, self.row_bytes = numbers, len(numbers), 8

    def _gather(self, indices: Array, share: bool) -> Dense:
        return (indices * self._numbers.step + self._numbers.start).astype(self._data.dtype, copy=False)


class RaggedColumn(Column):
    def __init__(self, data: Ragged) -> None:
        self._data = data
        self.rows = data.shape[0]
        self.row_bytes = 3 * _bytes(data) / max(self.rows, 1)  # Gathering also makes an index for each value.

    def spec(self, batch_shape: BatchShape) -> Any:
        shape, ragged_rank = batch_shape + self._data.shape[1:], len(batch_shape) + self._data.shape.count(None) - 1
        dtype = BY_NUMPY[self._data.dtype]
        return RaggedTensorSpec(shape, dtype, ragged_rank) if ragged_rank else TensorSpec(shape, dtype)

    def elements(self, indices: Array, consecutive: bool, numpy: bool) -> Iterator[Any]:
        block = take_rows(self._data, indices.reshape(-1))
        for size in reversed(indices.shape[1:]):
            block = Ragged(block, np.arange(0, block.shape[0] + 1, size))
        assert isinstance(block, Ragged)
        values = block.values
        tensors = (wrap(slice_rows(values, *ends)) for ends in itertools.pairwise(block.splits.tolist()))
        return (tensor.numpy() for tensor in tensors) if numpy else tensors


class SparseColumn(Column):
    def __init__(self, data: Sparse) -> None:
        ordered, splits = data.by_row()
        self._data = Sparse(ordered.indices, _coded(ordered.values), data.shape)
        self._entries = Ragged(np.arange(splits[-1]), splits)
        self.rows = data.shape[0]
        self.row_bytes = 3 * _bytes(data) / max(self.rows, 1)

    def spec(self, batch_shape: BatchShape) -> Any:
        return SparseTensorSpec(batch_shape + self._data.shape[1:], BY_NUMPY[self._data.dtype])

    def elements(self, indices: Array, consecutive: bool, numpy: bool) -> Iterator[Any]:
        rows: Any = take_rows(self._entries, indices.reshape(-1))
        owners = np.unravel_index(np.repeat(np.arange(indices.size), np.diff(rows.splits)), indices.shape)
        places = np.column_stack([*owners[1:], self._data.indices[rows.values, 1:]])
        values = rearranged(self._data.values, lambda array: array[rows.values])
        shape = indices.shape[1:] + self._data.shape[1:]
        for start, stop in itertools.pairwise(rows.splits[:: math.prod(indices.shape[1:])].tolist()):
            part = slice(start, stop)
            yield wrap(Sparse(places[part], rearranged(values, lambda array: array[part]), shape))  # noqa: B023
