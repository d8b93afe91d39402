"""Values that a GPU makes from their positions, and the hashes of its strings."""

from typing import Any

from numtensor.kernels import sampling
from numtensor.kernels.fingerprint import fingerprint
from numtensor.kernels.gathering import counted
from numtensor.kernels.gpu.array import DeviceArray
from numtensor.kernels.gpu.launching import GpuKernel
from numtensor.kernels.gpu.portable import divided
from numtensor.kernels.gpu.runtime import Gpu
from numtensor.kernels.gpu.target import cuda
from numtensor.kernels.memory import INT64
from numtensor.kernels.rules import hash_bucket

distribution: Any = None


@GpuKernel
def _count_up(first: Any, step: Any, out: Any, count: int) -> None:
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        out[i] = counted(first, step, i)


def count_up(gpu: Gpu, first_and_step: Any, count: int) -> DeviceArray:
    """In the dtype of the two numbers, which is 64 bits wide."""
    out = gpu.empty((count,), first_and_step.dtype)
    _count_up(gpu, count, *first_and_step, out, count)
    return out


@GpuKernel
def _draw(keys: Any, count: int, out: Any, size: int) -> None:
    for place in range(cuda.grid(1), size, cuda.gridsize(1)):
        row, position = divided(place, count)
        out[place] = distribution(keys[row], position)


def draw(name: str, keys: DeviceArray, out: DeviceArray) -> None:
    """Fill `out` with equally many draws for each key."""
    kernel = _draw.using(name, distribution=sampling.DISTRIBUTIONS[f"{name}_{out.dtype.name}"])
    kernel(out.gpu, out.size, keys, out.size // keys.size, out, out.size)


@GpuKernel
def _hash_buckets(data: Any, offsets: Any, buckets: int, out: Any, count: int) -> None:
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        out[i] = hash_bucket(fingerprint(data, offsets[i], offsets[i + 1] - offsets[i]), buckets)


def hash_buckets(data: DeviceArray, offsets: DeviceArray, buckets: int) -> DeviceArray:
    out = data.gpu.empty((len(offsets) - 1,), INT64)
    _hash_buckets(data.gpu, out.size, data, offsets, buckets, out, out.size)
    return out
