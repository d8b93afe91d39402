"""Element types."""

import builtins
from typing import Any

import numpy as np

from numtensor.errors import DTypeError

_BY_NAME: dict[str, DType] = {}
BY_NUMPY: dict[np.dtype[Any], DType] = {}


class DType:
    """The type of a tensor's elements. It equals its name and its NumPy type, and NumPy accepts it as a dtype."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(object if name == "string" else name)
        self.as_numpy_dtype = self.dtype.type
        self.size = self.dtype.itemsize
        self.is_bool = self.dtype.kind == "b"
        self.is_integer = self.dtype.kind in "iu"
        self.is_unsigned = self.dtype.kind == "u"
        self.is_floating = self.dtype.kind == "f"
        self.is_numeric = self.is_integer or self.is_floating
        _BY_NAME[name] = BY_NUMPY[self.dtype] = self

    @property
    def min(self) -> Any:
        """The lowest finite value."""
        return self._limits().min

    @property
    def max(self) -> Any:
        """The highest finite value."""
        return self._limits().max

    def _limits(self) -> Any:
        if not self.is_numeric:
            raise DTypeError(f"{self.name} has no lowest or highest value.")
        return np.iinfo(self.dtype) if self.is_integer else np.finfo(self.dtype)

    def is_compatible_with(self, other: Any) -> builtins.bool:
        """Whether `other` names this dtype."""
        return as_dtype(other) is self

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return as_dtype(other) is self
        except DTypeError:
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"nt.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


bool = DType("bool")
int8, int16, int32, int64 = (DType(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (DType(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (DType(f"float{bits}") for bits in (16, 32, 64))
string = DType("string")
half, double = float16, float64
_BY_NAME["float"] = float32


def as_dtype(type_value: Any) -> DType:
    """The `DType` for a name, a NumPy dtype or a Python type. As in TensorFlow, `float` means float32."""
    if isinstance(type_value, DType):
        return type_value
    name = "float" if type_value is float else type_value
    if isinstance(name, str) and name in _BY_NAME:
        return _BY_NAME[name]
    try:
        if isinstance(type_value, str | type | np.dtype):
            numpy = np.dtype(type_value)
            return string if numpy.kind in "SUT" else BY_NUMPY[numpy.newbyteorder("=")]
    except TypeError, ValueError, KeyError:
        pass
    raise DTypeError(f"{type_value!r} is not a dtype. Use bool, string, or an int, uint or float of up to 64 bits.")
