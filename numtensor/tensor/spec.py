"""Descriptions of tensors without their values."""

from typing import Any

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.tensor import dtypes
from numtensor.tensor.convert import borrowed_storage, convert_to_tensor, dense
from numtensor.tensor.ragged import RaggedTensor, constant
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import TensorLike


class Spec:
    """What the three kinds of spec share."""

    _describes: type

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self.shape = TensorShape(shape)
        self.dtype = dtypes.as_dtype(dtype)

    def is_compatible_with(self, other: Any) -> bool:
        """Whether `other`, a tensor or a spec, is of this kind and dtype and could have this shape."""
        same_kind = isinstance(other, (type(self), self._describes))
        return same_kind and self.dtype is other.dtype and self.shape.is_compatible_with(other.shape)

    def abstract(self) -> Abstract:
        """The spec as the tracer describes a value."""
        shape = tuple(self.shape) if self.shape else None
        return Abstract(shape, self.dtype.dtype, getattr(self, "ragged_rank", 0), isinstance(self, SparseTensorSpec))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        fields = (f"{name}={value if name == 'shape' else repr(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(fields)})"


class TensorSpec(Spec):
    """The shape, which may be partly unknown, and the dtype of a `Tensor`."""

    _describes = TensorLike

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        super().__init__(shape, dtype)
        self.name = name

    @classmethod
    def from_tensor(cls, tensor: TensorLike, name: str | None = None) -> TensorSpec:
        """The spec that `tensor` meets exactly."""
        return cls(tensor.shape, tensor.dtype, name)


class RaggedTensorSpec(Spec):
    """The shape, dtype and number of ragged axes of a `RaggedTensor`."""

    _describes = RaggedTensor

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32, ragged_rank: int | None = None) -> None:
        super().__init__(shape, dtype)
        self.ragged_rank = len(self.shape) - 1 if ragged_rank is None else ragged_rank


class SparseTensorSpec(Spec):
    """The dense shape and the dtype of a `SparseTensor`."""

    _describes = SparseTensor


def spec_of(kind: Abstract) -> Spec:
    if kind.ragged_rank:
        return RaggedTensorSpec(kind.shape, kind.dtype, kind.ragged_rank)
    return (SparseTensorSpec if kind.sparse else TensorSpec)(kind.shape, kind.dtype)


def conformed(value: Any, spec: Spec) -> Any:
    """`value` as a tensor that meets `spec`, or an error."""
    if not isinstance(value, RaggedTensor | SparseTensor):
        rank = getattr(spec, "ragged_rank", 0)
        try:
            value = constant(value, spec.dtype, rank) if rank else convert_to_tensor(value, spec.dtype)
        except DTypeError:
            if rank or isinstance(value, TensorLike):
                raise
            value = convert_to_tensor(dense(borrowed_storage(value)), spec.dtype)  # Takes 1.0 for an integer.
    if not spec.abstract().admits(value._data):
        raise InvalidArgumentError(f"Expected {spec}; got {spec_of(Abstract.of(value._data))}.")
    return value
