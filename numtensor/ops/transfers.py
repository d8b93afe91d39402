"""Copying tensors between devices, and taking over the arrays of other libraries."""

from typing import Any

import numpy as np

from numtensor.tensor import devices
from numtensor.tensor.convert import borrowed_storage
from numtensor.tensor.frames import is_on_gpu
from numtensor.tensor.indexed_slices import IndexedSlices
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import moved
from numtensor.tensor.recording import refuse_tracing
from numtensor.tensor.storage import gpu_of, read_only
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tensor.variable import Variable

# A tape takes every gradient to its input's device.
_MOVE = Op("move", moved, lambda x, gpu: Abstract.of(x), gradient=lambda _, g, *__, **___: g, devices=Devices.ANY)


def to_gpu_or_cpu(x: Any, gpu: Any) -> Any:
    if isinstance(x, IndexedSlices):
        return IndexedSlices(to_gpu_or_cpu(x.values, gpu), to_gpu_or_cpu(x.indices, gpu), x.dense_shape)
    tensor = x.value() if isinstance(x, Variable) else x
    return tensor if gpu_of(tensor._data) is gpu else apply(_MOVE, tensor, gpu=gpu)


@operator
def to_device(x: Any, name: str) -> Any:
    refuse_tracing("moves a tensor between devices")
    return to_gpu_or_cpu(x, devices.find(name))


def from_dlpack(array: Any) -> Tensor:
    """A tensor that shares the memory of a PyTorch, CuPy, JAX or NumPy array, on the CPU or on a GPU.

    Any object with `__dlpack__` or `__cuda_array_interface__` will do. Writing to it later changes the tensor too.
    """
    if is_on_gpu(array):
        return Tensor(borrowed_storage(array))  # type: ignore[arg-type]
    return Tensor(read_only(np.from_dlpack(array.detach() if hasattr(array, "detach") else array)))
