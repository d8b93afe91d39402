"""The gradient of a table of which few rows were read."""

from typing import Any

from numtensor.errors import InvalidArgumentError
from numtensor.tensor.dtypes import DType
from numtensor.tensor.operators import registered
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.tensor import Tensor


class IndexedSlices:
    """A tensor of `dense_shape` that is zero but for `values[i]` added to row `indices[i]`.

    Scaling by a single number and adding two keep it sparse, and a variable's `assign_add` and `assign_sub` then touch
    only those rows. Any other use makes it dense.
    """

    __array_priority__ = 200

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values, self.indices = map(registered("operand"), (values, indices))
        self.dense_shape: Any = None if dense_shape is None else registered("operand")(dense_shape)

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self.values.dtype

    @property
    def shape(self) -> TensorShape:
        """`dense_shape`, as a shape."""
        return TensorShape(self.dense_shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.values.ndim

    def to_dense(self) -> Tensor:
        """The whole tensor."""
        if self.dense_shape is None:
            raise InvalidArgumentError("These IndexedSlices can only update a variable. Give them a dense_shape.")
        return registered("unsorted_segment_sum")(self.values, self.indices, self.dense_shape[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.to_dense().__array__(dtype, copy)

    def _scaled(self, scale: str, factor: Any) -> Any:
        if getattr(factor, "ndim", isinstance(factor, list | tuple)):
            return registered(scale)(self.to_dense(), factor)
        return IndexedSlices(registered(scale)(self.values, factor), self.indices, self.dense_shape)

    def __mul__(self, factor: Any) -> Any:
        return self._scaled("multiply", factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self._scaled("divide", divisor)

    def __neg__(self) -> IndexedSlices:
        return self * -1

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, IndexedSlices):
            return self.to_dense() + other
        concat, cast = registered("concat"), registered("cast")
        indices = concat([cast(self.indices, "int64"), cast(other.indices, "int64")], 0)
        return IndexedSlices(concat([self.values, other.values], 0), indices, self.dense_shape)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"IndexedSlices(indices={self.indices!s}, values={self.values!s}, dense_shape={self.dense_shape!s})"
