"""Matrix products on a GPU. Each thread keeps a square of 16 results in registers."""

import math
from typing import Any

import numpy as np

from numtensor.kernels import bulk
from numtensor.kernels.compiling import scalar
from numtensor.kernels.gpu.launching import GpuKernel
from numtensor.kernels.gpu.portable import divided
from numtensor.kernels.gpu.target import cuda
from numtensor.kernels.memory import contiguous

_BUSY_THREADS = 1 << 16
_LEAST_DEPTH = 64


@scalar
def _plus(sums: Any, a: Any, b: Any) -> Any:
    return sums[0] + a * b[0], sums[1] + a * b[1], sums[2] + a * b[2], sums[3] + a * b[3]


@scalar
def _four(values: Any, start: int, first: int, step: int, end: int, stride: int) -> Any:
    """Past the end, the last value stands in, and its products are dropped."""
    return (
        values[start + first * stride],
        values[start + min(first + step, end - 1) * stride],
        values[start + min(first + 2 * step, end - 1) * stride],
        values[start + min(first + 3 * step, end - 1) * stride],
    )


@GpuKernel
def _multiply(a: Any, b: Any, m: int, depth: int, n: int, parts: int, zero: Any, out: Any, tasks: int) -> None:
    """`out` has the shape (matrices, parts, m, n). A thread's rows and columns are a quarter of the matrix apart."""
    down, across = (m + 3) >> 2, (n + 3) >> 2
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        rest, j = divided(task, across)
        plane, i = divided(rest, down)
        matrix, part = divided(plane, parts)
        first = second = third = fourth = (zero, zero, zero, zero)
        for k in range(depth * part // parts, depth * (part + 1) // parts):
            left = _four(a, matrix * m * depth + k, i, down, m, depth)
            right = _four(b, (matrix * depth + k) * n, j, across, n, 1)
            first, second = _plus(first, left[0], right), _plus(second, left[1], right)
            third, fourth = _plus(third, left[2], right), _plus(fourth, left[3], right)
        sums = first, second, third, fourth
        for row in range(4):
            for column in range(4):
                if i + row * down < m and j + column * across < n:
                    out[(plane * m + i + row * down) * n + j + column * across] = sums[row][column]


def matmul(left: Any, right: Any) -> Any:
    """A deep product with a small result is cut into parts, which are added up afterwards."""
    (m, depth), n, batch = left.shape[-2:], right.shape[-1], np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    dtype = left.dtype if left.dtype.kind == "f" else np.dtype(np.uint64)  # Which wraps as every integer does.
    a, b = (contiguous(np.broadcast_to(x.astype(dtype, copy=False), batch + x.shape[-2:])) for x in (left, right))
    tasks = math.prod(batch) * -(-m // 4) * -(-n // 4)
    parts = max(1, min(_BUSY_THREADS // max(tasks, 1), depth // _LEAST_DEPTH))
    out = left.gpu.empty((*batch, parts, m, n), dtype)
    _multiply(left.gpu, tasks * parts, a, b, m, depth, n, parts, dtype.type(0), out, tasks * parts)
    total = out.reshape(*batch, m, n) if parts == 1 else bulk.fold("add", out, (len(batch),), np.zeros((), dtype))
    return total.astype(left.dtype, copy=False)
