"""Sharing GPU memory with other libraries, by DLPack and `__cuda_array_interface__`.

NumPy makes and reads the DLPack capsules, and sees to their lifetimes. Only the device field is rewritten here.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from numtensor.errors import DTypeError
from numtensor.kernels.gpu import runtime
from numtensor.kernels.gpu.array import DeviceArray, Layout, array_at
from numtensor.kernels.gpu.target import SIMULATED, driver

DLPACK_CPU, DLPACK_CUDA = 1, 2
_LEGACY_STREAM, _NO_WAITING = 1, -1  # As both protocols number streams.
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_field(capsule: Any) -> Any:
    """The type and number of the device, which follow the data pointer at the start of a `DLManagedTensor`."""
    return (ctypes.c_int32 * 2).from_address(_contents(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p))


def to_dlpack(array: DeviceArray, stream: int | None) -> Any:
    """A capsule whose values are ready for work that is then put on `stream`."""
    if stream not in (None, _LEGACY_STREAM, _NO_WAITING):
        array.gpu.order(stream)
    array.memory.shared |= stream not in (None, _LEGACY_STREAM)
    capsule = array.layout().__dlpack__()
    _device_field(capsule)[:] = DLPACK_CUDA, array.gpu.index
    return capsule


def to_interface(array: DeviceArray) -> dict[str, Any]:
    """Some consumers ignore the stream that an interface names, so the values are finished first."""
    array.gpu.call("cuStreamSynchronize", runtime.DEFAULT_STREAM)
    array.memory.shared = True
    strides = None if array.packed else array.strides
    data = array.address if array.size else 0, False
    return {"version": 3, "data": data, "shape": array.shape, "typestr": array.dtype.str, "strides": strides}


def borrowed(value: Any) -> DeviceArray:
    """Another library's array, without a copy. Later kernels see all that it was told to write so far."""
    layout, index = _by_dlpack(value) if hasattr(value, "__dlpack__") else _by_interface(value)
    address, layout = layout.__array_interface__["data"][0], layout.view(Layout)
    if any(step % layout.itemsize for step in (address, *layout.strides)) and layout.size:
        raise DTypeError("This GPU array is not aligned to the size of its values. Make a contiguous copy of it.")
    if layout.dtype.kind not in "biuf" or not layout.dtype.isnative:
        raise DTypeError(f"Values of type {layout.dtype} cannot be held in a tensor. Convert them to real numbers.")
    memory = runtime.Memory(runtime.opened(index), address, owner=layout)
    array = DeviceArray(memory, address, layout.shape, layout.dtype, layout.strides)
    array.writeable = False
    return array


def _by_dlpack(value: Any) -> tuple[Any, int]:
    capsule = (value.detach() if hasattr(value, "detach") else value).__dlpack__(stream=_LEGACY_STREAM)
    device = _device_field(capsule)
    real, device[:] = device[:], (DLPACK_CPU, 0)
    try:
        layout = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    except BufferError, RuntimeError:
        raise DTypeError(f"Values of type {value.dtype} cannot be held in a tensor. Convert them to float32.") from None
    finally:
        device[:] = real
    return layout, real[1]


def _by_interface(value: Any) -> tuple[Any, int]:
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise DTypeError("A masked GPU array cannot be read. Fill its gaps first.")
    address, index = interface["data"][0], 0
    if address and not SIMULATED:
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        (index,) = runtime.opened(0).call("cuPointerGetAttribute", ordinal, address)
    if interface.get("stream") is not None:
        runtime.opened(index).order(runtime.DEFAULT_STREAM, after=interface["stream"])
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    return array_at(address, shape, dtype, interface.get("strides"), value), index
