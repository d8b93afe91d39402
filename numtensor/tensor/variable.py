"""Tensors whose value can be replaced."""

from typing import Any

from numtensor.errors import InvalidArgumentError
from numtensor.kernels.memory import copy_of
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.storage import Dense, map_arrays, read_only
from numtensor.tensor.tensor import Tensor, TensorLike


class Variable(TensorLike):
    """A named value of fixed shape and dtype. Assigning replaces its memory, so earlier reads never change."""

    __slots__ = ("name", "trainable")

    def __init__(
        self, initial_value: Any, trainable: bool | None = None, *, name: str | None = None, dtype: Any = None
    ) -> None:
        self._data = _private(convert_to_tensor(initial_value() if callable(initial_value) else initial_value, dtype))
        self.name = f"{name or 'Variable'}:0"
        self.trainable = trainable is None or bool(trainable)

    def assign(self, value: Any) -> "Variable":
        """Replace the value with one of the same shape."""
        tensor = convert_to_tensor(value, self.dtype)
        if tensor.shape != self.shape:
            raise InvalidArgumentError(f"{self.name} has shape {self.shape}, so it cannot take a {tensor.shape} value.")
        self._data = _private(tensor)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (Tensor(self._data), self.trainable), (None, {"name": self.name})

    def __repr__(self) -> str:
        return f"<nt.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}, {self._described()}>"


def _private(tensor: Tensor) -> Dense:
    return map_arrays(tensor._data, lambda array: read_only(copy_of(array)))
