"""Tensors whose rows differ in length."""

import itertools
import reprlib
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.tensor import dtypes
from numtensor.tensor.convert import dense, owned_storage
from numtensor.tensor.from_python import parse
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import Array, Dense, Ragged, Sparse, Storage, map_arrays, read_only, reshaped, to_list
from numtensor.tensor.tensor import Stored, Tensor


class RaggedTensor(Stored):
    """Rows of different lengths: row `i` is `values[row_splits[i]:row_splits[i + 1]]`. See `ragged.constant`."""

    __slots__ = ()
    _data: Ragged

    def __init__(self, data: Ragged) -> None:
        self._data = data

    @property
    def values(self) -> "Tensor | RaggedTensor":
        """The rows, joined."""
        return wrap(map_arrays(self._data.values, read_only))

    @property
    def flat_values(self) -> Tensor:
        """The values inside all the ragged axes."""
        return Tensor(map_arrays(self._data.flat, read_only))

    @property
    def row_splits(self) -> Tensor:
        """Where each row starts in `values`, and where the last ends."""
        return Tensor(read_only(self._data.splits))

    @property
    def ragged_rank(self) -> int:
        """The number of ragged axes."""
        return self._data.shape.count(None)

    def row_lengths(self) -> Tensor:
        """The length of each row."""
        return Tensor(np.diff(self._data.splits))

    def to_list(self) -> list[Any]:
        """The rows as nested Python lists."""
        return to_list(self._data)

    def numpy(self) -> Array:
        """An array of the rows' arrays, or an ordinary array if the rows are equally long."""
        values, splits = self.values.numpy(), self._data.splits
        lengths = np.diff(splits)
        if not (lengths != lengths[:1]).any():
            return values.reshape(len(lengths), lengths.max(initial=0), *values.shape[1:])
        return np.fromiter((values[start:stop] for start, stop in itertools.pairwise(splits)), object, len(lengths))

    def to_sparse(self) -> SparseTensor:
        """The same values as a `SparseTensor` whose shape just fits the longest rows."""
        data: Dense | Ragged = self._data
        indices, shape = np.arange(data.shape[0])[:, None], [data.shape[0]]
        while len(data.shape) > 1:
            if isinstance(data, Ragged):
                lengths, size, data = np.diff(data.splits), 0, data.values
            else:
                rows, size, *inner = data.shape
                lengths, data = np.full(rows, size), reshaped(data, (rows * size, *inner))
            within = np.arange(data.shape[0]) - np.repeat(np.cumsum(lengths) - lengths, lengths)
            indices = np.column_stack([np.repeat(indices, lengths, axis=0), within])
            shape.append(int(lengths.max(initial=size)))
        return SparseTensor._wrap(Sparse(indices, dense(data), tuple(shape)))

    def __repr__(self) -> str:
        brief = reprlib.Repr()
        brief.maxlist = 20
        return f"<nt.RaggedTensor {brief.repr(self.to_list())}>"


def wrap(data: Storage) -> Any:
    """The tensor of the kind that holds `data`."""
    if isinstance(data, Ragged):
        return RaggedTensor(data)
    return SparseTensor._wrap(data) if isinstance(data, Sparse) else Tensor(data)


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
        return wrap(owned_storage(pylist, dtype))
    rows, inner = list(pylist), TensorShape(inner_shape)
    parsed = parse(rows)
    axes = len(parsed.lengths) + len(parsed.values.shape) - 1
    if ragged_rank is None:
        ragged_rank = axes - (inner.rank or 0)
    tensor = wrap(owned_storage(rows, dtype, ragged_rank))
    if not 0 <= ragged_rank <= axes or not inner.is_compatible_with(tensor.shape[1 + ragged_rank :]):
        raise InvalidArgumentError(
            f"Lists nested {axes + 1} deep do not fit ragged_rank={ragged_rank} with inner_shape={inner_shape}."
        )
    return tensor
