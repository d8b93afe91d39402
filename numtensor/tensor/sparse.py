"""Tensors stored as the positions and values of their entries. `ops/sparse.py` has the ops behind the methods."""

from typing import Any

from numtensor.tensor.operators import registered
from numtensor.tensor.symbol import Symbol
from numtensor.tensor.tensor import Stored, Tensor


class SparseTensor(Stored):
    """A tensor of shape `dense_shape` that holds `values[i]` at `indices[i]`, and nothing elsewhere."""

    __slots__ = ()

    def __new__(cls, indices: Any, values: Any, dense_shape: Any) -> SparseTensor:
        return registered("sparse_tensor")(indices, values, dense_shape)

    @classmethod
    def _wrap(cls, data: Any) -> SparseTensor:
        tensor = object.__new__(cls)
        tensor._data = data
        return tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return self._wrap, (self._data,)

    @property
    def indices(self) -> Tensor:
        """The position of each value, as int64 of shape (values, rank)."""
        return registered("sparse_part")(self, "indices")

    @property
    def values(self) -> Tensor:
        """The entries."""
        return registered("sparse_part")(self, "values")

    @property
    def dense_shape(self) -> Tensor:
        """The shape, as int64."""
        return registered("sparse_part")(self, "shape")

    def with_values(self, new_values: Any) -> SparseTensor:
        """Other entries at the same positions."""
        return registered("sparse_tensor")(self.indices, new_values, self.dense_shape, trusted=True)

    def __mul__(self, factor: Any) -> SparseTensor:
        return self.with_values(self.values * registered("at_entries")(self, factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> SparseTensor:
        return self.with_values(self.values / registered("at_entries")(self, divisor))

    def __repr__(self) -> str:
        if isinstance(self._data, Symbol):
            return f"<nt.SparseTensor shape={self.shape} dtype={self.dtype.name}>"
        return f"SparseTensor(indices={self.indices!s}, values={self.values!s}, dense_shape={self.dense_shape!s})"
