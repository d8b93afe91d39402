"""Reductions, running totals and segments on a GPU. `combine` stands for one of the scalar rules."""

import math
from typing import Any

import numpy as np
from numpy import int64

from numtensor.kernels import bulk, chains
from numtensor.kernels.gpu import sequences
from numtensor.kernels.gpu.array import DeviceArray, on_device
from numtensor.kernels.gpu.launching import GpuKernel, stored_dtype
from numtensor.kernels.gpu.moving import divided
from numtensor.kernels.gpu.portable import for_atomics
from numtensor.kernels.gpu.target import cuda
from numtensor.kernels.memory import contiguous

_BUSY_THREADS = 1 << 18  # Fixed, so that a float sum is the same on every GPU.
_LEAST_FOLDED, _WARP, _PIECE = 16, 32, 8

combine: Any = None


def _using(kernel: GpuKernel, rule: str, dtype: np.dtype[Any]) -> GpuKernel:
    name = chains.rule_name(rule, dtype)
    return kernel.using(name, combine=chains.RULES[name])  # type: ignore[index]


def _without_halves(values: Any) -> Any:
    return values.astype(np.float32) if values.dtype == np.float16 else values


@GpuKernel
def _fold_lanes(values: Any, count: int, inner: int, lanes: int, identity: Any, out: Any, size: int) -> None:
    """(outer, count, inner) becomes (outer, lanes, inner). Neighbouring threads read neighbouring values."""
    for place in range(cuda.grid(1), size, cuda.gridsize(1)):
        outer, within = divided(place, lanes * inner)
        total = identity
        for i in range(outer * count * inner + within, (outer + 1) * count * inner, lanes * inner):
            total = type(identity)(combine(total, type(identity)(values[i])))
        out[place] = total


def fold_middle(rule: str, values: DeviceArray, identity: Any) -> DeviceArray:
    """Reduce the middle of three axes of a contiguous array away, in the dtype of `identity`."""
    (outer, count, inner), start, folded = values.shape, _without_halves(identity), _without_halves(values)
    while True:
        wanted = max(_BUSY_THREADS // max(outer * inner, 1), _WARP // max(inner, 1))
        lanes = max(1, min(wanted, count // _LEAST_FOLDED))
        out = values.gpu.empty((outer, lanes, inner), start.dtype)
        first = start.view(stored_dtype(start.dtype))[()]
        _using(_fold_lanes, rule, start.dtype)(out.gpu, out.size, folded, count, inner, lanes, first, out, out.size)
        if lanes == 1:
            return out.reshape(outer, inner).astype(identity.dtype, copy=False)
        folded, count = out, lanes


def find_extremes(rule: str, values: Any, axis: int) -> Any:
    count = values.shape[axis]
    if not count:
        (np.argmax if rule == "maximum" else np.argmin)(np.empty(0))
    numbers = values.view(np.uint8) if values.dtype == bool else values
    extremes = bulk.fold(rule, numbers, (axis,), bulk.identity_of(rule, numbers.dtype))
    found = (numbers == extremes[(slice(None),) * axis + (None,)]) | (numbers != numbers)
    places = sequences.count_up(values.gpu, np.array([0, 1]), count).reshape(count, *[1] * (values.ndim - 1 - axis))
    return bulk.fold("minimum", np.where(found, places, count), (axis,), np.array(count))


@GpuKernel
def _scan_pieces(values: Any, count: int, inner: int, pieces: int, before: Any, keep: int, out: Any, size: int) -> None:
    """Each thread runs through a piece. It leaves its total, or to `keep` all, goes on from the total `before` it."""
    for place in range(cuda.grid(1), size, cuda.gridsize(1)):
        plane, within = divided(place, inner)
        outer, piece = divided(plane, pieces)
        first = (outer * count + piece * _PIECE) * inner + within
        total = values[first]
        if keep:
            if piece:
                total = type(total)(combine(before[place - inner], total))
            out[first] = total
        for i in range(first + inner, first + min(_PIECE, count - piece * _PIECE) * inner, inner):
            total = type(total)(combine(total, values[i]))
            if keep:
                out[i] = total
        if not keep:
            out[place] = total


def accumulate(rule: str, values: Any, axis: int) -> Any:
    """The running totals of the pieces' totals tell each piece where to start."""
    gpu, numbers = values.gpu, contiguous(_without_halves(values))
    outer, count, inner = math.prod(values.shape[:axis]), values.shape[axis], math.prod(values.shape[axis + 1 :])
    kernel, pieces = _using(_scan_pieces, rule, numbers.dtype), -(-count // _PIECE)
    totals, out = gpu.empty((outer, pieces, inner), numbers.dtype), gpu.empty(values.shape, numbers.dtype)
    if pieces > 1:
        kernel(gpu, totals.size, numbers, count, inner, pieces, totals, 0, totals, totals.size)
        totals = accumulate(rule, totals, 1)
    kernel(gpu, totals.size, numbers, count, inner, pieces, totals, 1, out, totals.size)
    return out.astype(values.dtype, copy=False)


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
        _using(_swap_into, rule, totals.dtype)(*common, totals.view(int64), terms.size, totals.dtype.type(0))
    if totals is not out:
        out[...] = totals
