"""Folding values into the rows of a table on a GPU. `combine` stands for one of the scalar rules."""

import math
from typing import Any

import numpy as np
from numpy import int64

from numtensor.kernels.gpu.array import DeviceArray, on_device
from numtensor.kernels.gpu.folding import with_rule
from numtensor.kernels.gpu.launching import GpuKernel
from numtensor.kernels.gpu.portable import divided, for_atomics
from numtensor.kernels.gpu.target import cuda
from numtensor.kernels.memory import contiguous

combine: Any = None


@GpuKernel
def _add_into(values: Any, rows: Any, width: int, out: Any, size: int) -> None:
    for place in range(cuda.grid(1), size, cuda.gridsize(1)):
        i, j = divided(place, width)
        if rows[i] >= 0:
            cuda.atomic.add(for_atomics(out), rows[i] * width + j, values[place])


@GpuKernel
def _swap_into(values: Any, rows: Any, width: int, bits: Any, size: int, example: Any) -> None:
    """For rules without an atomic instruction: try again until no other thread has come between."""
    for place in range(cuda.grid(1), size, cuda.gridsize(1)):
        i, j = divided(place, width)
        if rows[i] >= 0:
            found = int64(bits[rows[i] * width + j])
            while True:
                before = int64(found)
                after = type(example)(combine(before.view(type(example)), values[place])).view(int64)
                if after != before:
                    found = cuda.atomic.cas(for_atomics(bits), rows[i] * width + j, before, after)
                if found == before:
                    break


def fold_into(rule: str, out: DeviceArray, rows: Any, values: Any) -> None:
    """`bulk.fold_into`. Floats are added in the order in which threads arrive."""
    gpu, adds = out.gpu, rule in ("add", "subtract")
    totals = out if adds and out.dtype == np.float32 else out.astype(f"{out.dtype.kind.replace('b', 'u')}8", copy=False)
    terms: Any = on_device(values, gpu).astype(totals.dtype, copy=False)
    terms, width = contiguous(-terms if rule == "subtract" else terms), math.prod(out.shape[1:])
    common = gpu, terms.size, terms, contiguous(on_device(rows, gpu).astype(int64, copy=False)), width
    if adds:
        _add_into(*common, totals, terms.size)
    else:
        with_rule(_swap_into, rule, totals.dtype)(*common, totals.view(int64), terms.size, totals.dtype.type(0))
    if totals is not out:
        out[...] = totals
