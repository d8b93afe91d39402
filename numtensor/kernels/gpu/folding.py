"""Reductions, running totals and searches on a GPU, along the middle axis of (outer, count, inner).

That axis is cut into parts of `span` values. A team of `lanes` threads works on one part at one inner place, and a
block holds several teams. `combine` stands for one of the scalar rules, and `Total` for the type in which it works.
"""

import functools
import math
from typing import Any

import numpy as np

from numtensor.kernels import bulk, chains
from numtensor.kernels.compiling import scalar
from numtensor.kernels.gpu import sequences
from numtensor.kernels.gpu.array import DeviceArray
from numtensor.kernels.gpu.launching import THREADS, GpuKernel, stored_dtype
from numtensor.kernels.gpu.portable import divided
from numtensor.kernels.gpu.target import cuda
from numtensor.kernels.memory import FLOAT32, INT64, contiguous

_BUSY_THREADS = 1 << 18  # Fixed, so that a float sum is the same on every GPU.
_WARP = min(THREADS, 32)
_LEAST_FOLDED, _MOST_FOLDED = 4, 128  # By a thread. Beyond the latter, a second launch is quicker.
_PIECE = 9  # What a thread scans. Being odd, it spreads a warp over the banks of shared memory.
_TILE = THREADS * _PIECE
_SHORT_AXIS = 128

combine: Any = None
Total: Any = None


@functools.cache
def with_rule(kernel: GpuKernel, rule: str, dtype: np.dtype[Any]) -> GpuKernel:
    name = chains.rule_name(rule, dtype)
    return kernel.using(name, combine=chains.RULES[name], Total=stored_dtype(dtype).type)  # type: ignore[index, arg-type]


def _without_halves(values: Any) -> Any:
    return values.astype(np.float32) if values.dtype.char == "e" else values


@scalar
def _seat(thread: int, inner: int, lanes: int, teams: int) -> tuple[int, int, int]:
    """A thread's team and lane, and how far apart a team's threads are. Neighbours read neighbouring values."""
    if inner == 1:
        team, lane = divided(thread, lanes)
        return team, lane, 1
    lane, team = divided(thread, teams)
    return team, lane, teams


@scalar
def _part(place: int, count: int, inner: int, parts: int, span: int) -> tuple[int, int, int]:
    """For a place in (outer, parts, inner): the part's number, where it starts, and its length."""
    plane, within = divided(place, inner)
    outer, part = divided(plane, parts)
    return part, (outer * count + part * span) * inner + within, min(span, count - part * span)


@GpuKernel
def _fold_parts(
    values: Any, count: int, inner: int, parts: int, span: int, lanes: int, teams: int, size: int, start: Any, out: Any
) -> None:
    totals, thread = cuda.shared.array(THREADS, Total), cuda.threadIdx.x
    team, lane, apart = _seat(thread, inner, lanes, teams)
    for first in range(cuda.blockIdx.x * teams, size, cuda.gridDim.x * teams):
        busy = lane < lanes and team < teams and first + team < size
        _, origin, length = _part(first + team, count, inner, parts, span)
        total, i, step, end = start, origin + lane * inner, lanes * inner, origin + length * inner * busy
        while i + 3 * step < end:  # Four loads are under way at once.
            early = Total(combine(Total(values[i]), Total(values[i + step])))
            late = Total(combine(Total(values[i + 2 * step]), Total(values[i + 3 * step])))
            total, i = Total(combine(total, Total(combine(early, late)))), i + 4 * step
        while i < end:
            total, i = Total(combine(total, Total(values[i]))), i + step
        left = lanes
        while left > 1:
            half = (left + 1) >> 1
            if half <= lane < left:
                totals[thread] = total
            cuda.syncthreads()
            if busy and lane + half < left:
                total = Total(combine(total, totals[thread + half * apart]))
            left = half
        if busy and not lane:
            out[first + team] = total
        if lanes > 1:
            cuda.syncthreads()


def _launch(kernel: GpuKernel, values: DeviceArray, span: int, lanes: int, start: Any, *arrays: DeviceArray) -> None:
    (outer, count, inner), teams = values.shape, THREADS // lanes
    parts, teams = max(-(-count // span), 1), teams - teams % inner if 0 < inner <= teams else teams
    size, first = outer * parts * inner, start.view(stored_dtype(start.dtype))[()]
    kernel(
        values.gpu, -(-size // teams) * THREADS, values, count, inner, parts, span, lanes, teams, size, first, *arrays
    )


def _most_lanes(inner: int) -> int:
    return THREADS // min(max(inner, 1), _WARP)


@functools.lru_cache(1024)
def _folding_shares(outer: int, count: int, inner: int) -> tuple[int, int]:
    """The span and the lanes that keep a GPU busy."""
    wanted = max(_BUSY_THREADS // max(outer * inner, 1), _WARP // max(inner, 1), 1)
    lanes = max(min(wanted, count // _LEAST_FOLDED, _most_lanes(inner)), 1)
    parts = 1 if count <= _MOST_FOLDED * lanes else min(wanted, count // (4 * _LEAST_FOLDED)) // lanes
    return lanes * max(-(-count // (parts * lanes)), 1), lanes


def fold_middle(rule: str, values: DeviceArray, identity: Any, dtype: np.dtype[Any]) -> DeviceArray:
    """Reduce a contiguous array in the dtype of `identity`. The result may be rounded to `dtype` already."""
    start, values = _without_halves(identity), _without_halves(values)
    (outer, count, inner), kernel = values.shape, with_rule(_fold_parts, rule, start.dtype)
    span, lanes = _folding_shares(outer, count, inner)
    if span < count:
        totals = values.gpu.empty((outer, -(-count // span), inner), start.dtype)
        _launch(kernel, values, span, lanes, start, totals)
        return fold_middle(rule, totals, identity, dtype)
    out = values.gpu.empty((outer, inner), dtype if dtype == FLOAT32 else start.dtype)
    _launch(kernel, values, span, lanes, start, out)
    return out if start is identity else out.astype(identity.dtype)


def _around(values: Any, axis: int) -> Any:
    shape = math.prod(values.shape[:axis]), values.shape[axis], math.prod(values.shape[axis + 1 :])
    return contiguous(_without_halves(values)).reshape(shape)


@GpuKernel
def _find_in_short(values: Any, count: int, inner: int, largest: int, out: Any, size: int) -> None:
    for place in range(cuda.grid(1), size, cuda.gridsize(1)):
        origin = _part(place, count, inner, 1, count)[1]
        best, found = values[origin], 0
        for k in range(1, count):
            value = values[origin + k * inner]
            if best == best and not (value <= best if largest else value >= best):  # The first NaN wins.
                best, found = value, k
        out[place] = found


def find_extremes(rule: str, values: Any, axis: int) -> Any:
    count = values.shape[axis]
    if not count:
        (np.argmax if rule == "maximum" else np.argmin)(np.empty(0))
    if count <= _SHORT_AXIS:
        out, packed = values.gpu.empty(values.shape[:axis] + values.shape[axis + 1 :], INT64), _around(values, axis)
        _find_in_short(out.gpu, out.size, packed, count, packed.shape[2], int(rule == "maximum"), out, out.size)
        return out
    numbers = values.view(np.uint8) if values.dtype == bool else values
    extremes = bulk.fold(rule, numbers, (axis,), bulk.identity_of(rule, numbers.dtype))
    found = (numbers == extremes[(slice(None),) * axis + (None,)]) | (numbers != numbers)
    places = sequences.count_up(values.gpu, np.array([0, 1]), count).reshape(count, *[1] * (values.ndim - 1 - axis))
    return bulk.fold("minimum", np.where(found, places, count), (axis,), np.array(count))


@GpuKernel
def _scan_parts(
    values: Any,
    count: int,
    inner: int,
    parts: int,
    span: int,
    lanes: int,
    teams: int,
    size: int,
    start: Any,
    before: Any,
    out: Any,
) -> None:
    """Each lane scans a piece in shared memory, and then the team scans the pieces' totals."""
    tile = cuda.shared.array(_TILE, Total)
    totals, thread = cuda.shared.array(THREADS, Total), cuda.threadIdx.x
    team, lane, apart = _seat(thread, inner, lanes, teams)
    own = team * span if inner == 1 else team
    for first in range(cuda.blockIdx.x * teams, size, cuda.gridDim.x * teams):
        part, origin, whole = _part(first + team, count, inner, parts, span)
        length = whole if lane < lanes and team < teams and first + team < size else 0
        for turn in range(_PIECE):
            k = lane + turn * lanes
            if k < length:
                tile[own + k * apart] = values[origin + k * inner]
        cuda.syncthreads()
        total, reach = start, 1
        for k in range(lane * _PIECE, min((lane + 1) * _PIECE, length)):
            total = tile[own + k * apart] = Total(combine(total, tile[own + k * apart]))
        while reach < lanes:
            totals[thread] = total
            cuda.syncthreads()
            if lane >= reach:
                total = Total(combine(totals[thread - reach * apart], total))
            cuda.syncthreads()
            reach *= 2
        totals[thread] = total
        cuda.syncthreads()
        carried = before[first + team - inner] if part and length else start
        for turn in range(_PIECE):
            k = lane + turn * lanes
            if k < length:
                piece = divided(k, _PIECE)[0]
                earlier = Total(combine(carried, totals[thread + (piece - 1 - lane) * apart])) if piece else carried
                out[origin + k * inner] = Total(combine(earlier, tile[own + k * apart]))
        cuda.syncthreads()


@GpuKernel
def _multiply_in_order(values: Any, count: int, inner: int, out: Any, size: int) -> None:
    for place in range(cuda.grid(1), size, cuda.gridsize(1)):
        origin = _part(place, count, inner, 1, count)[1]
        total = out[origin] = values[origin]
        for i in range(origin + inner, origin + count * inner, inner):
            total = out[i] = total * values[i]


def accumulate(rule: str, values: Any, axis: int, dtype: Any = None) -> Any:
    """The running totals of the parts' totals tell each part where to start."""
    numbers = _around(values, axis)
    (outer, count, inner), out = numbers.shape, values.gpu.empty(values.shape, dtype or numbers.dtype)
    if rule == "multiply" and out.dtype.kind == "f":  # A part's product can overflow where the running one does not.
        lines = outer * inner if count else 0
        _multiply_in_order(out.gpu, lines, numbers, count, inner, out, lines)
        return out.astype(values.dtype, copy=False)
    lanes, identity = max(min(-(-count // _PIECE), _most_lanes(inner)), 1), bulk.identity_of(rule, out.dtype)
    span, before = lanes * _PIECE, out
    start = np.array(-0.0 if rule == "add" else identity, out.dtype)  # Adding 0.0 would change a -0.0.
    if span < count:
        totals = out.gpu.empty((outer, -(-count // span), inner), out.dtype)
        _launch(with_rule(_fold_parts, rule, out.dtype), numbers, span, lanes, start, totals)
        before = accumulate(rule, totals, 1)
    _launch(with_rule(_scan_parts, rule, out.dtype), numbers, span, lanes, start, before, out)
    return out.astype(dtype or values.dtype, copy=False)


@GpuKernel
def _place_chosen(ends: Any, count: int, out: Any) -> None:
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        if ends[i] > (ends[i - 1] if i else 0):
            out[ends[i] - 1] = i


def flatnonzero(array: DeviceArray) -> DeviceArray:
    flags = array.reshape((array.size,)).astype(bool, copy=False)
    ends = accumulate("add", flags, 0, np.dtype(np.int32 if array.size < 2**31 else np.int64))
    out = array.gpu.empty((int(ends[-1:].item()) if ends.size else 0,), INT64)
    _place_chosen(array.gpu, ends.size, ends, ends.size, out)
    return out
