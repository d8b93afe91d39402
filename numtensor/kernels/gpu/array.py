"""A strided array in a GPU's memory, with as much of NumPy's interface as storage and ops use.

Whatever else is asked of it raises, so values never go to the host by accident.
"""

import functools
import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from numtensor.errors import UnimplementedError
from numtensor.kernels import gpu as backend

if TYPE_CHECKING:
    from numtensor.kernels.gpu.runtime import Gpu, Memory

# The GPUs that this process has opened. While there is none, ops need not ask where their inputs are.
OPENED: dict[int, Gpu] = {}
_ORIGIN = 1 << 44  # Where layouts pretend to be, with room below for negative strides.


def refuse_on_gpu(what: str) -> NoReturn:
    raise UnimplementedError(f"{what} runs only on the CPU. Move its input there with .cpu(), outside any GPU block.")


def array_at(address: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: Any = None, owner: Any = None) -> Any:
    """A NumPy array over any address. Over a GPU's memory it must never be read."""
    interface = {"version": 3, "data": (address or 1, False), "shape": shape, "typestr": dtype.str, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


class Layout(np.ndarray):
    """A NumPy array over a GPU's memory. A debugger that printed its values would crash."""

    def __repr__(self) -> str:
        return f"<layout of shape {self.shape}>"

    __str__ = __repr__


@functools.lru_cache(1024)
def _layout_at_origin(shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]) -> Any:
    return array_at(_ORIGIN, shape, dtype, strides).view(Layout)


class _Flags(NamedTuple):
    c_contiguous: bool
    writeable: bool


@functools.lru_cache(1024)
def strides_and_sizes(
    shape: tuple[int, ...], itemsize: int, given: tuple[int, ...] | None
) -> tuple[Any, bool, int, int]:
    """The given strides or else those without gaps, whether the values lie in C order without gaps, rank and size."""
    gapless = tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))
    strides = gapless if given is None else given
    packed = 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, strides, gapless, strict=True))
    return strides, packed, len(shape), math.prod(shape)


class DeviceArray(NDArrayOperatorsMixin):
    """As in NumPy, strides are in bytes, and a view keeps its `base` alive."""

    base: DeviceArray | None = None
    writeable = True
    in_range = False  # Set on row numbers that need no check, for which a gather would have to wait.

    def __init__(
        self, memory: Memory, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: Any = None
    ) -> None:
        self.memory, self.gpu, self.address = memory, memory.gpu, address
        self.shape, self.dtype, self.itemsize = shape, dtype, dtype.itemsize
        self.strides, self.packed, self.ndim, self.size = strides_and_sizes(shape, dtype.itemsize, strides)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> _Flags:
        return _Flags(self.packed, self.writeable)

    def setflags(self, write: bool) -> None:
        self.writeable = write

    # Views

    def layout(self) -> Any:
        """A NumPy array with these addresses, for NumPy to describe."""
        return array_at(self.address, self.shape, self.dtype, self.strides, self).view(Layout)

    def at(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: Any = None) -> DeviceArray:
        """Another view of this memory."""
        view = DeviceArray(self.memory, address, shape, dtype, strides)
        view.base, view.writeable = self if self.base is None else self.base, self.writeable
        return view

    def viewed(self, change: Callable[[Any], Any]) -> DeviceArray:
        """The view that a NumPy function makes. It must not touch the values."""
        layout = change(_layout_at_origin(self.shape, self.dtype, self.strides))
        address = self.address + layout.__array_interface__["data"][0] - _ORIGIN
        view = self.at(address, layout.shape, layout.dtype, layout.strides)
        view.writeable &= layout.flags.writeable
        return view

    def view(self, dtype: Any = None) -> DeviceArray:
        if dtype is None or np.dtype(dtype).itemsize == self.itemsize:
            return self.at(self.address, self.shape, self.dtype if dtype is None else np.dtype(dtype), self.strides)
        return self.viewed(lambda layout: layout.view(dtype))

    def reshape(self, *shape: Any) -> DeviceArray:
        sizes = shape[0] if len(shape) == 1 else shape
        if self.packed and type(sizes) is tuple and min(sizes, default=0) >= 0 and math.prod(sizes) == self.size:
            return self.at(self.address, tuple(map(int, sizes)), self.dtype)
        try:
            return self.viewed(lambda layout: np.reshape(layout, sizes, copy=False))
        except ValueError:
            if self.packed:
                raise
        return self.copy().reshape(sizes)

    def transpose(self, order: Any) -> DeviceArray:
        return self.viewed(lambda layout: layout.transpose(order))

    def __getitem__(self, key: Any) -> DeviceArray:
        if type(key) is slice and key.step is None and self.ndim:  # Each column of each batch is cut like this.
            rows = range(self.shape[0])[key]
            start = self.address + rows.start * self.strides[0] if rows else self.address
            return self.at(start, (len(rows), *self.shape[1:]), self.dtype, self.strides)
        if isinstance(key, DeviceArray | np.ndarray):
            if key.dtype == bool:
                return self.reshape(key.size, *self.shape[key.ndim :])[np.flatnonzero(key)]
            return backend.moving.take(self, key, 0)
        parts = key if type(key) is tuple else (key,)
        if any(isinstance(part, DeviceArray | np.ndarray | list | bool) for part in parts):
            refuse_on_gpu("Indexing by several arrays")
        # Without the dots, NumPy would read a single value.
        return self.viewed(lambda layout: layout[parts if Ellipsis in parts else (*parts, ...)])

    def __setitem__(self, key: Any, values: Any) -> None:
        backend.moving.copy_into(self[key], values)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[DeviceArray]:
        shape, strides = self.shape[1:], self.strides[1:]
        return (self.at(self.address + row * self.strides[0], shape, self.dtype, strides) for row in range(len(self)))

    # New values

    def copy(self) -> DeviceArray:
        out = self.gpu.empty(self.shape, self.dtype)
        backend.moving.copy_into(out, self)
        return out

    def astype(self, dtype: Any, copy: bool = True) -> DeviceArray:
        if self.dtype == dtype:
            return self.copy() if copy else self
        return backend.numpy_api.converted(self, np.dtype(dtype))

    def repeat(self, counts: Any, axis: int = 0) -> DeviceArray:
        return backend.moving.take(self, np.arange(self.shape[axis]).repeat(on_host(counts)), axis)

    def any(self) -> DeviceArray:
        return backend.numpy_api.reduced("bitwise_or", self.astype(bool, copy=False))

    def all(self) -> DeviceArray:
        return backend.numpy_api.reduced("bitwise_and", self.astype(bool, copy=False))

    def min(self) -> DeviceArray:
        return backend.numpy_api.reduced("minimum", self)

    def max(self) -> DeviceArray:
        return backend.numpy_api.reduced("maximum", self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return backend.numpy_api.call_ufunc(ufunc, method, inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        known = backend.numpy_api.FUNCTIONS.get(function)
        return refuse_on_gpu(function.__name__) if known is None else known(*args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        refuse_on_gpu("This")

    # Reading values waits for the GPU.

    def item(self) -> Any:
        return on_host(self).item()

    def __bool__(self) -> bool:
        return bool(on_host(self))

    def __int__(self) -> int:
        return int(on_host(self))

    def __format__(self, format_spec: str) -> str:
        return format(on_host(self), format_spec)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self.gpu}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return on_device, (on_host(self), self.gpu)


ARRAYS: tuple[Any, ...] = (np.ndarray, DeviceArray)


def as_array(values: Any) -> Any:
    """`np.asarray`, which turns NumPy's scalars into arrays, for either device."""
    return values if type(values) in ARRAYS else np.asarray(values)


def on_host(array: Any) -> NDArray[Any]:
    return array.gpu.download(array) if type(array) is DeviceArray else array


def on_device(array: Any, gpu: Gpu | None) -> Any:
    """The array itself if it is on that GPU, or for None on the host, and otherwise a copy that is."""
    if getattr(array, "gpu", None) is gpu:
        return array
    return on_host(array) if gpu is None else gpu.upload(on_host(array))
