"""Tensors stored as the positions and values of their entries."""

from typing import Any

import numpy as np

from numtensor.errors import InvalidArgumentError
from numtensor.tensor import dtypes
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.storage import Sparse, map_arrays, read_only, to_array
from numtensor.tensor.tensor import Stored, Tensor


class SparseTensor(Stored):
    """A tensor of shape `dense_shape` that holds `values[i]` at `indices[i]`, and nothing elsewhere."""

    __slots__ = ()
    _data: Sparse

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        places, sizes = (to_array(convert_to_tensor(part, dtypes.int64)._data) for part in (indices, dense_shape))
        entries = convert_to_tensor(values)._data
        if sizes.ndim != 1 or len(entries.shape) != 1 or places.shape not in {(*entries.shape, len(sizes)), (0,)}:
            raise InvalidArgumentError(
                "A SparseTensor takes indices of shape (n, rank), n values and a dense_shape of rank sizes; "
                f"got shapes {places.shape}, {entries.shape} and {sizes.shape}."
            )
        places = places.reshape(len(places), len(sizes)).copy()
        outside = ((places < 0) | (places >= sizes)).any(axis=1)
        if outside.any() or (sizes < 0).any() or len(places) != entries.shape[0]:
            raise InvalidArgumentError(
                f"Each value needs an index within dense_shape {sizes.tolist()}; got {places[outside][:1].tolist()}."
            )
        self._data = Sparse(places, entries, tuple(sizes.tolist()))

    @classmethod
    def _wrap(cls, data: Sparse) -> "SparseTensor":
        tensor = cls.__new__(cls)
        tensor._data = data
        return tensor

    @property
    def indices(self) -> Tensor:
        """The position of each value, as int64 of shape (values, rank)."""
        return Tensor(read_only(self._data.indices))

    @property
    def values(self) -> Tensor:
        """The entries."""
        return Tensor(map_arrays(self._data.values, read_only))

    @property
    def dense_shape(self) -> Tensor:
        """The shape, as int64."""
        return Tensor(np.array(self._data.shape, np.int64))

    def __repr__(self) -> str:
        return f"SparseTensor(indices={self.indices!s}, values={self.values!s}, dense_shape={self.dense_shape!s})"
