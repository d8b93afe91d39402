"""Tensors whose rows differ in length. `ops/ragged.py` has the ops behind the methods."""

import functools
import itertools
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.tensor import dtypes
from numtensor.tensor.convert import dense, owned_storage
from numtensor.tensor.from_python import Parsed, parse
from numtensor.tensor.operators import Operators, registered
from numtensor.tensor.placement import follows_inputs, in_scope
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import Array, reshaped, to_list
from numtensor.tensor.symbol import Symbol
from numtensor.tensor.tensor import Stored, Tensor


class RaggedTensor(Stored, Operators):
    """Rows of different lengths: row `i` is `values[row_splits[i]:row_splits[i + 1]]`.

    Make one with `ragged.constant` or a `from_` method. Partitions are always checked, whatever `validate` says, and
    are always int64.
    """

    __slots__ = ()

    def __init__(self, data: Any) -> None:
        self._data = data

    @staticmethod
    def from_row_splits(values: Any, row_splits: Any, name: str | None = None, validate: bool = True) -> RaggedTensor:
        """Rows that start at each split but the last, which is the number of values."""
        return registered("partitioned")(values, row_splits, "row_splits")

    @staticmethod
    def from_row_lengths(values: Any, row_lengths: Any, name: str | None = None, validate: bool = True) -> RaggedTensor:
        """Rows of these lengths."""
        return registered("partitioned")(values, row_lengths, "row_lengths")

    @staticmethod
    def from_row_starts(values: Any, row_starts: Any, name: str | None = None, validate: bool = True) -> RaggedTensor:
        """Rows that start at these positions."""
        return registered("partitioned")(values, row_starts, "row_starts")

    @staticmethod
    def from_row_limits(values: Any, row_limits: Any, name: str | None = None, validate: bool = True) -> RaggedTensor:
        """Rows that end before these positions."""
        return registered("partitioned")(values, row_limits, "row_limits")

    @staticmethod
    def from_value_rowids(
        values: Any, value_rowids: Any, nrows: Any = None, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Each value in the row that its id names. The ids are sorted."""
        return registered("partitioned")(values, value_rowids, "value_rowids", nrows)

    @staticmethod
    def from_nested_row_splits(
        flat_values: Any, nested_row_splits: Any, name: str | None = None, validate: bool = True
    ) -> Any:
        """`from_row_splits` for each ragged axis, outermost first."""
        return functools.reduce(RaggedTensor.from_row_splits, reversed(nested_row_splits), flat_values)

    @staticmethod
    def from_nested_row_lengths(
        flat_values: Any, nested_row_lengths: Any, name: str | None = None, validate: bool = True
    ) -> Any:
        """`from_row_lengths` for each ragged axis, outermost first."""
        return functools.reduce(RaggedTensor.from_row_lengths, reversed(nested_row_lengths), flat_values)

    @staticmethod
    def from_tensor(
        tensor: Any, lengths: Any = None, padding: Any = None, ragged_rank: int = 1, name: str | None = None
    ) -> RaggedTensor:
        """The rows of a dense tensor: whole, cut to `lengths`, or without the `padding` at their ends."""
        return registered("ragged_from_tensor")(tensor, lengths, padding, ragged_rank)

    @staticmethod
    def from_sparse(st_input: SparseTensor, name: str | None = None) -> RaggedTensor:
        """The rows of a sparse matrix whose entries are at the starts of their rows."""
        return registered("ragged_from_sparse")(st_input)

    @property
    def values(self) -> Any:
        """The rows, joined."""
        return registered("ragged_values")(self)

    @property
    def flat_values(self) -> Tensor:
        """The values inside all the ragged axes."""
        return self.values.flat_values if self.ragged_rank > 1 else self.values

    @property
    def row_splits(self) -> Tensor:
        """Where each row starts in `values`, and where the last ends."""
        return registered("row_splits")(self)

    @property
    def nested_row_splits(self) -> tuple[Tensor, ...]:
        """The row splits of each ragged axis."""
        return (self.row_splits, *(self.values.nested_row_splits if self.ragged_rank > 1 else ()))

    @property
    def ragged_rank(self) -> int:
        """The number of ragged axes."""
        return self._data.ragged_rank

    def nrows(self) -> Tensor:
        """The number of rows."""
        return registered("size")(self.row_splits, dtypes.int64) - 1

    def row_starts(self) -> Tensor:
        """Where each row starts in `values`."""
        return self.row_splits[:-1]

    def row_limits(self) -> Tensor:
        """Where each row ends in `values`."""
        return self.row_splits[1:]

    def row_lengths(self, axis: int = 1) -> Any:
        """The length of each row on a ragged axis."""
        if not 1 <= axis <= self.ragged_rank:
            raise InvalidArgumentError(f"The ragged axes are 1 to {self.ragged_rank}; got axis {axis}.")
        return registered("row_lengths")(self) if axis == 1 else self.with_values(self.values.row_lengths(axis - 1))

    @follows_inputs
    def value_rowids(self) -> Tensor:
        """The row of each value."""
        return registered("repeat")(registered("range")(self.nrows()), self.row_lengths())

    def bounding_shape(self, axis: int | None = None) -> Tensor:
        """The smallest dense shape that holds every row, or its size on one axis."""
        shape = registered("bounding_shape")(self)
        return shape if axis is None else shape[axis]

    def with_values(self, new_values: Any) -> RaggedTensor:
        """The same rows around other `values`."""
        return registered("with_values")(self, new_values)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        """The same rows around other `flat_values`."""
        return self.with_values(self.values.with_flat_values(new_values) if self.ragged_rank > 1 else new_values)

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        """Flatten the axes from `outer_axis` to `inner_axis` into one."""
        return registered("merge_dims")(self, outer_axis, inner_axis)

    def to_tensor(self, default_value: Any = None, name: str | None = None, shape: Any = None) -> Tensor:
        """The rows padded with `default_value` to the longest, or padded and cut to `shape`."""
        return registered("ragged_to_tensor")(self, default_value, shape)

    def to_sparse(self, name: str | None = None) -> SparseTensor:
        """The same values as a `SparseTensor` whose shape just fits the longest rows."""
        return registered("ragged_to_sparse")(self)

    def to_list(self) -> list[Any]:
        """The rows as nested Python lists."""
        return to_list(self._concrete())

    def numpy(self) -> Array:
        """An array of the rows' arrays, or an ordinary array if the rows are equally long."""
        splits, values = self._concrete().splits, self.values.numpy()
        lengths = np.diff(splits)
        if not (lengths != lengths[:1]).any():
            return values.reshape(len(lengths), lengths.max(initial=0), *values.shape[1:])
        return np.fromiter((values[start:stop] for start, stop in itertools.pairwise(splits)), object, len(lengths))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._concrete().shape[0]))

    def __bool__(self) -> bool:
        raise DTypeError("A RaggedTensor is neither true nor false. Use nt.reduce_any or nt.reduce_all.")

    def __repr__(self) -> str:
        if isinstance(self._data, Symbol):
            return f"<nt.RaggedTensor shape={self.shape} dtype={self.dtype.name}>"
        brief = reprlib.Repr()
        brief.maxlist = 20
        return f"<nt.RaggedTensor {brief.repr(self.to_list())}>"


def wrap(data: Any) -> Any:
    """The tensor of the kind that holds `data`, which is storage or a symbol."""
    if getattr(data, "ragged_rank", 0):
        return RaggedTensor(data)
    return SparseTensor._wrap(data) if getattr(data, "sparse", False) else Tensor(data)


def constant(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """Make a `RaggedTensor` from nested lists, or a `Tensor` from a flat one.

    Every axis but the first is ragged, unless `ragged_rank` or `inner_shape` (the shape of each innermost value)
    makes the last ones even.
    """
    if dtypes.as_dtype(row_splits_dtype) is not dtypes.int64:
        raise DTypeError("Row splits are always int64. Leave row_splits_dtype out.")
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if not hasattr(pylist, "__iter__") or isinstance(pylist, str | bytes):
        return wrap(in_scope(owned_storage(pylist, dtype)))
    rows, inner = list(pylist), TensorShape(inner_shape)
    parsed = parse(rows)
    axes = len(parsed.lengths) + len(parsed.values.shape) - 1
    if ragged_rank is None:
        ragged_rank = axes - (inner.rank or 0)
    elif parsed.values.shape == (0,) and axes <= ragged_rank:  # Empty lists can be of any depth.
        values = reshaped(dense(owned_storage([], dtype)), (0, *(size or 0 for size in inner or ())))
        lengths = [*parsed.lengths, *[np.empty(0, np.int64)] * (ragged_rank - axes)]
        return wrap(in_scope(Parsed(values, lengths, set()).nest(ragged_rank)))
    tensor = wrap(in_scope(owned_storage(rows, dtype, ragged_rank)))
    if not 0 <= ragged_rank <= axes or not inner.is_compatible_with(tensor.shape[1 + ragged_rank :]):
        raise InvalidArgumentError(
            f"Lists nested {axes + 1} deep do not fit ragged_rank={ragged_rank} with inner_shape={inner_shape}."
        )
    return tensor
