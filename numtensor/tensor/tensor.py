"""Dense tensors, and how their values leave for Python, NumPy and other frameworks."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import gpu as backend
from numtensor.kernels.memory import copy_of
from numtensor.tensor.devices import name_of
from numtensor.tensor.dtypes import BY_NUMPY, DType
from numtensor.tensor.operators import Operators, registered
from numtensor.tensor.placement import moved
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.storage import Array, Dense, gpu_of, printable, read_only, to_array
from numtensor.tensor.strings import Strings
from numtensor.tensor.symbol import Symbol

_DLPACK_CPU = (1, 0)


class Stored:
    """The base of every kind of tensor: a thin wrapper around storage."""

    __slots__ = ("_data",)
    _data: Any

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return BY_NUMPY[self._data.dtype]

    @property
    def shape(self) -> TensorShape:
        """The size of each axis; None for a ragged one."""
        return TensorShape(self._data.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        if self._data.shape is None:
            raise DTypeError(
                "This op needs the tensor's rank. Give its placeholder or queue a shape, or use set_shape."
            )
        return len(self._data.shape)

    @property
    def device(self) -> str:
        """Where the values are, in TensorFlow's spelling."""
        return name_of(gpu_of(self._data))

    def gpu(self, gpu_index: int = 0) -> Any:
        """The same values on a GPU. They are copied unless they are there."""
        return registered("to_device")(self, f"GPU:{gpu_index}")

    def cpu(self) -> Any:
        """The same values on the CPU. They are copied unless they are there."""
        return registered("to_device")(self, "CPU:0")

    def get_shape(self) -> TensorShape:
        """`shape`."""
        return self.shape

    def _concrete(self) -> Any:
        """The storage, for Python to look at. A trace has none, so its function has to run eagerly."""
        if isinstance(self._data, Symbol):
            self._data.refuse("reads the values of a tensor")
        return self._data


class TensorLike(Stored, Operators):
    """What `Tensor` and `Variable` share."""

    __slots__ = ()

    def numpy(self) -> Any:
        """A writable copy of the values; for rank 0, a NumPy scalar. Strings are `bytes`, or None if missing."""
        array = self._on_host()
        if not array.ndim:
            return array[()]
        return array if isinstance(self._data, Strings) or gpu_of(self._data) else copy_of(array)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """`numpy()`. A tensor of a graph is first run in `session`, or in the default one."""
        if isinstance(self._data, Symbol) and self._data.trace.is_graph:
            return self._data.trace.evaluated(self, feed_dict, session)
        return Tensor(self._data).numpy()

    def __hash__(self) -> int:  # type: ignore[override]
        if isinstance(self._data, Symbol) and self._data.trace.is_graph:  # For a feed_dict.
            return id(self)
        raise TypeError(
            "A tensor with values is unhashable. As a key, use int(tensor); to feed it, use placeholder_with_default."
        )

    def _on_host(self) -> Array:
        data = self._concrete()
        return data if type(data) is np.ndarray else to_array(moved(data, None))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and gpu_of(self._data):
            raise InvalidArgumentError(f"A tensor on {gpu_of(self._data)} becomes a NumPy array only as a copy.")
        return np.array(read_only(self._on_host()), dtype, copy=copy)

    def _exported(self, copy: bool | None = None) -> Any:
        """The array for another library. PyTorch writes through read-only memory, and aborts on negative strides."""
        if isinstance(self._data, Strings):
            raise DTypeError("DLPack cannot carry strings. Turn them into numbers with a feature column first.")
        array = to_array(self._concrete())
        if not copy and array.flags.writeable and min(array.strides, default=0) >= 0:
            return array
        if copy is False:
            raise BufferError("This tensor shares its memory, so it can only be exported as a copy.")
        return copy_of(array)

    def __dlpack__(self, *, stream: Any = None, copy: bool | None = None, **options: Any) -> Any:
        if gpu_of(self._data) is None:
            return self._exported(copy).__dlpack__(
                **{name: value for name, value in options.items() if value is not None}
            )
        if options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError(f"This tensor is on {gpu_of(self._data)}. Move it with .cpu() or .gpu() first.")
        return backend.exchange.to_dlpack(self._exported(copy), stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = gpu_of(self._data)
        return _DLPACK_CPU if gpu is None else (backend.exchange.DLPACK_CUDA, gpu.index)

    def _item(self) -> Any:
        if math.prod(self._concrete().shape) != 1:
            raise InvalidArgumentError(f"A tensor of shape {self.shape} is not one value. Index it, or use .numpy().")
        return self._on_host().item()

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __bool__(self) -> bool:
        if type(self._data) is np.ndarray and not self._data.ndim:
            return bool(self._data)
        if isinstance(self._data, Symbol):
            return self._data.trace.decide(self)
        return bool(self._item())

    def __index__(self) -> int:
        if self._data.shape or not self.dtype.is_integer:
            raise DTypeError(f"Only an integer of rank 0 is an index, not {self.dtype.name} of shape {self.shape}.")
        return operator.index(self._item())

    def __len__(self) -> int:
        if not self._data.shape:
            raise DTypeError("A tensor of rank 0 has no length.")
        return self._data.shape[0] if self._data.shape[0] is not None else self._concrete().shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __format__(self, format_spec: str) -> str:
        return format(self._shown(), format_spec)

    def _shown(self) -> Any:
        array = printable(self._concrete())
        return array if array.ndim else array.item() if array.dtype == object else array[()]

    def _described(self) -> str:
        shown = self._shown()
        text = str(shown) if isinstance(shown, np.generic) else repr(shown)
        return "numpy=" + _on_own_lines(text)


class Tensor(TensorLike):
    """An immutable array of numbers, booleans or strings, some of which may be missing. Make one with `constant`."""

    __slots__ = ("_lent",)

    def __init__(self, data: Dense | Symbol) -> None:
        self._data = data

    @property
    def name(self) -> str:
        """A label. Only a `Variable` keeps the name that it was given."""
        return f"traced_{self._data.slot}:0" if isinstance(self._data, Symbol) else "Tensor:0"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not hasattr(self._data, "gpu"):
            raise AttributeError("Only numbers on a GPU, without gaps, have __cuda_array_interface__.")
        if not hasattr(self, "_lent"):  # A consumer keeps only the tensor alive, so a copy must live as long as that.
            self._lent = self._exported()
        return backend.exchange.to_interface(self._lent)

    def set_shape(self, shape: Any) -> None:
        """Declare a shape that a trace could not infer. It is checked when the values come."""
        checked = registered("ensure_shape")(self, shape)
        if isinstance(self._data, Symbol):
            self._data = checked._data

    def __repr__(self) -> str:
        if isinstance(self._data, Symbol):
            return f"<nt.Tensor {self.name!r} shape={self.shape} dtype={self.dtype.name}>"
        return f"<nt.Tensor: shape={self.shape}, dtype={self.dtype.name}, {self._described()}>"

    def __str__(self) -> str:
        if isinstance(self._data, Symbol):
            return repr(self)
        return f"nt.Tensor({_on_own_lines(str(self._shown()))}, shape={self.shape}, dtype={self.dtype.name})"


def _on_own_lines(text: str) -> str:
    return "\n" + text if "\n" in text else text
