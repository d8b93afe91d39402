"""Copying values on a GPU: between layouts, by index, and in runs. Copies move opaque words."""

import math
from typing import Any

import numpy as np
from numpy import int64, uint64

from numtensor.kernels import bulk
from numtensor.kernels.broadcasting import Link
from numtensor.kernels.gpu.array import DeviceArray, on_device, on_host
from numtensor.kernels.gpu.elementwise import run_chain
from numtensor.kernels.gpu.launching import GpuKernel
from numtensor.kernels.gpu.portable import divided
from numtensor.kernels.gpu.runtime import DEFAULT_STREAM
from numtensor.kernels.gpu.target import cuda
from numtensor.kernels.memory import contiguous

_WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def copy_into(target: DeviceArray, values: Any) -> None:
    """`target[...] = values`."""
    source = values if type(values) is DeviceArray else np.asarray(values, target.dtype)
    source, words = source.astype(target.dtype, copy=False), _WORDS[target.itemsize]
    if type(source) is DeviceArray and source.shape == target.shape and source.packed and target.packed:
        if target.size:
            target.gpu.call("cuMemcpyDtoDAsync", target.address, source.address, target.nbytes, DEFAULT_STREAM)
    else:
        run_chain((Link("cast", (0,), words),), [source.view(words)], target.view(words))


def _as_words(row_bytes: int, source: DeviceArray, target: DeviceArray) -> tuple[Any, ...]:
    """How many of the widest words that suit both arrays a row has, and each array as those."""
    source = source if source.packed else source.copy()
    size = math.gcd(row_bytes, 8, source.address, target.address)
    return row_bytes // size, *[a.at(a.address, (a.nbytes // size,), _WORDS[size]) for a in (source, target)]


@GpuKernel
def _take(table: Any, rows: int, width: int, indices: Any, count: int, out: Any, size: int, bad: Any) -> None:
    for place in range(cuda.grid(1), size, cuda.gridsize(1)):
        row, word = divided(place, width)
        outer, i = divided(row, count)
        if uint64(indices[i]) < uint64(rows):
            out[place] = table[(outer * rows + int64(indices[i])) * width + word]
        else:
            bad[0] = 1


def take(table: DeviceArray, indices: Any, axis: int) -> DeviceArray:
    """`bulk.take`. Indices from the host are checked there, which spares a wait for the GPU."""
    gpu, rows = table.gpu, table.shape[axis]
    out = gpu.empty(table.shape[:axis] + indices.shape + table.shape[axis + 1 :], table.dtype)
    on_gpu = type(indices) is DeviceArray and out.size > 0
    checked = not on_gpu or indices.in_range
    if not on_gpu:
        bulk.check_indices(on_host(indices), rows)
    if out.size:
        width, source, target = _as_words(math.prod(table.shape[axis + 1 :]) * table.itemsize, table, out)
        bad, flat = gpu.new_flag(read=not checked), contiguous(on_device(indices, gpu))
        _take(gpu, target.size, source, rows, width, flat, flat.size, target, target.size, bad)
        if not checked and gpu.was_raised(bad):
            bulk.check_indices(on_host(indices), rows)
    return out


@GpuKernel
def _copy_runs(values: Any, runs: Any, count: int, width: int, lanes: int, out: Any) -> None:
    for task in range(cuda.grid(1), count * lanes, cuda.gridsize(1)):
        run, lane = divided(task, lanes)
        source, target = runs[run] * width, runs[count + run] * width
        for word in range(lane, runs[2 * count + run] * width, lanes):
            out[target + word] = values[source + word]


def copy_runs(values: DeviceArray, starts: Any, targets: Any, lengths: Any, out: DeviceArray) -> DeviceArray:
    """`bulk.copy_runs`, for runs that the host describes. Neighbouring threads share each run."""
    if values.size and out.size and len(starts):
        width, source, target = _as_words(out.nbytes // len(out), values, out)
        runs, lanes = out.gpu.upload(np.array([starts, targets, lengths], int64)), max(1, int(lengths.mean() * width))
        _copy_runs(out.gpu, len(starts) * lanes, source, runs, len(starts), width, lanes, target)
    return out
