"""Gathers and reductions: by NumPy for small arrays, by threaded kernels for large ones, and by CUDA on a GPU."""

import functools
import math
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.kernels import gpu as backend
from numtensor.kernels import threads
from numtensor.kernels.broadcasting import LARGE, Link, run_chain
from numtensor.kernels.gpu.array import DeviceArray, on_host
from numtensor.kernels.memory import allocate, contiguous, step_dtype

Array = Any  # NumPy's, or a `DeviceArray`.

UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
}

_MANY_GATHERED = _MANY_SELECTED = 1 << 15
_MANY_SCATTERED = 1 << 9  # NumPy's `ufunc.at` is slow on rows.
_FOLDED_AT_ONCE = 1 << 19  # Fixed, so that a float sum does not depend on the number of threads.
_MOST_LANES = _MANY_ROWS = 256
_LONG_RUN, _SHORT_RUN = 1 << 10, 24
_MANY_IN_ROWS = 1 << 12
_SHORT_AXIS = 64  # On longer ones, NumPy's vectorised search is quicker.


def _as_words(array: Array, row_bytes: int) -> tuple[Array, int]:
    """The memory as the widest words that divide a row, and how many a row has."""
    size = math.gcd(row_bytes, 8)
    return contiguous(array).reshape(-1).view(f"u{size}"), row_bytes // size


def take(table: Array, indices: Array, axis: int = 0) -> Array:
    """`table.take(indices, axis)`, but a negative index is an IndexError too."""
    if type(table) is DeviceArray:
        return backend.moving.take(table, indices, axis)
    rows = table.shape[axis]
    size = table.size // max(rows, 1) * indices.size
    if size >= _MANY_GATHERED and (table.flags.c_contiguous or size >= table.size):
        out = allocate(table.shape[:axis] + indices.shape + table.shape[axis + 1 :], table.dtype)
        row_bytes = math.prod(table.shape[axis + 1 :]) * table.itemsize
        (source, width), (target, _) = _as_words(table, row_bytes), _as_words(out, row_bytes)
        flat, count = contiguous(indices).reshape(-1), len(target) // width

        def fill(start: int, stop: int) -> bool:
            return kernels.gathering.take(source, rows, width, flat, target, start, stop)

        if all(threads.in_parts(fill, count, count + out.nbytes / 16)):
            return out
    elif not np.count_nonzero((positions := indices.astype(np.intp, copy=False)).view(np.uintp) >= rows):
        # `take` would first copy a strided table.
        return np.asarray(
            table.take(positions, axis) if table.flags.c_contiguous else table[(slice(None),) * axis + (positions,)]
        )
    check_indices(indices, rows)
    raise AssertionError


def select(condition: Array, values: Array, filler: Any, dtype: Any = None) -> Array:
    """`np.where(condition, values, filler)` in the dtype of `values`, or a wider one. NumPy's branches on each."""
    dtype = dtype or values.dtype
    filler = np.array(filler, dtype)
    if type(values) is not np.ndarray or values.size < _MANY_SELECTED:
        return np.where(condition, values.astype(dtype, copy=False), filler)
    links = Link("cast", (1,), dtype), Link("select", (0, 3, 2), dtype)
    return run_chain(links, [condition, values, filler], values.shape)


def search(edges: Array, values: Array, side: Any) -> Array:
    """`edges.searchsorted(values, side)` for a vector of edges, or row by row."""
    rows = math.prod(edges.shape[:-1])
    if edges.ndim == 1 and (values.size < LARGE or values.dtype == np.float16):
        return np.asarray(edges.searchsorted(values, side))
    out = allocate(values.shape, np.dtype(np.int64))
    if rows < _MANY_ROWS and edges.ndim > 1:
        for row in np.ndindex(edges.shape[:-1]):
            out[row] = search(edges[row], values[row], side)
        return out
    tasks = out.size if edges.ndim == 1 else rows
    bounds, wanted = (contiguous(a.astype(step_dtype(a.dtype), copy=False)) for a in (edges, values))
    bounds, wanted, found = bounds.reshape(rows, -1), wanted.reshape(tasks, -1), out.reshape(tasks, -1)

    def fill(start: int, stop: int) -> None:
        own, part = bounds if edges.ndim == 1 else bounds[start:stop], slice(start, stop)
        kernels.statistics.search(own.ravel(), wanted[part].ravel(), len(own), side == "right", found[part].ravel())

    threads.in_parts(fill, tasks, 4 * out.size + 10 * rows)
    return out


def all_within(values: Array, low: int, beyond: int) -> bool:
    """Of a vector that is not empty. On a short one, `argmin` takes a fifth of the time of `min`."""
    if len(values) < _LONG_RUN:
        return low <= int(values[values.argmin()]) and int(values[values.argmax()]) < beyond
    return low <= int(values.min()) and int(values.max()) < beyond


def check_indices(indices: Array, rows: int) -> None:
    if np.count_nonzero(outside := (indices < 0) | (indices >= rows)):
        raise IndexError(f"index {on_host(indices)[on_host(outside)][0]} is not in [0, {rows})")


def run_positions(starts: Array, lengths: Array) -> Array:
    """`starts[i]` and the `lengths[i] - 1` numbers after it, for each `i`, joined."""
    ends = np.add.accumulate(lengths, dtype=np.int64)
    if (count := int(ends[-1]) if len(ends) else 0) < LARGE:
        return (starts - (ends - lengths)).repeat(lengths) + np.arange(count)
    out = allocate((count,), ends.dtype)
    fill = functools.partial(kernels.gathering.count_runs, contiguous(starts.astype(np.int64, copy=False)), ends, out)
    threads.in_parts(fill, len(ends), 4 * len(ends) + count / 2)
    return out


def copy_runs(values: Array, starts: Array, targets: Array, lengths: Array, out: Array) -> Array:
    """Copy `lengths[i]` rows from row `starts[i]` of `values` to row `targets[i]` of `out`. All must be in range."""
    if type(out) is DeviceArray:
        return backend.moving.copy_runs(values, starts, targets, lengths, out)
    if out.size < _MANY_SCATTERED or not values.size:
        out[run_positions(targets, lengths)] = values[run_positions(starts, lengths)]
        return out
    (source, width), (target, _) = _as_words(values, out[0].nbytes), _as_words(out, out[0].nbytes)
    runs = [contiguous(array.astype(np.int64, copy=False)) for array in (starts, targets, lengths)]

    def fill(start: int, stop: int) -> None:
        kernels.gathering.copy_runs(source, *(array[start:stop] for array in runs), width, target)

    threads.in_parts(fill, len(starts), 8 * len(starts) + out.nbytes / 16)
    return out


def put(out: Array, positions: Array, values: Array) -> Array:
    """`out[positions] = values` for vectors. The positions are on the host, and in range."""
    if type(out) is DeviceArray:
        return copy_runs(values, np.arange(len(positions)), positions, np.ones(len(positions), np.int64), out)
    out[positions] = values
    return out


@functools.cache
def identity_of(rule: str, dtype: np.dtype[Any]) -> Array:
    """The result of folding nothing. Floats are added and multiplied in float64."""
    if rule in ("maximum", "minimum"):
        low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.array(low if rule == "maximum" else high, dtype)
    return np.array(rule in ("multiply", "bitwise_and"), np.float64 if dtype.kind == "f" else dtype)


def fold(rule: str, values: Array, axes: tuple[int, ...], identity: Array, dtype: Any = None) -> Array:
    """Reduce the sorted `axes` away, in the dtype of `identity`. The result may be rounded to `dtype` already."""
    if type(values) is DeviceArray:
        if not axes:
            return values.astype(identity.dtype)
    elif not axes or values.dtype.char == "e" or values.size < _least_for_kernel(rule, values.dtype, axes):
        return np.asarray(UFUNCS[rule].reduce(values, axes, identity.dtype, initial=identity))
    first = next(axis for position, axis in enumerate(axes) if axes[-1] - axis == len(axes) - 1 - position)
    before, after = values.shape[:first], values.shape[axes[-1] + 1 :]
    shape = math.prod(before), math.prod(values.shape[first : axes[-1] + 1]), math.prod(after)
    values, is_last = contiguous(values).reshape(shape), first == axes[0]
    if type(values) is DeviceArray:
        folded = backend.folding.fold_middle(rule, values, identity, (is_last and dtype) or identity.dtype)
    elif shape[2] == 1 and shape[1] < _SHORT_RUN:
        folded = _fold_short(rule, values, identity, (is_last and dtype) or identity.dtype)
    else:
        folded = _fold_middle(rule, values, identity)
    folded = folded.reshape(before + after)
    return folded if is_last else fold(rule, folded, axes[: axes.index(first)], identity)


def _least_for_kernel(rule: str, dtype: np.dtype[Any], axes: tuple[int, ...]) -> int:
    """A row's float total must not depend on the size of its batch, and NumPy would add in another order.

    In a map, the first axis of an element is such a row. Other floats than float64 are totalled with digits to spare.
    """
    if rule in ("add", "multiply") and (dtype.char == "d" or (axes[0] and dtype.kind == "f")):
        return 1
    return _MANY_IN_ROWS if axes[0] else LARGE


def _fold_short(rule: str, values: Array, identity: Array, dtype: np.dtype[Any]) -> Array:
    (rows, count, _), start = values.shape, identity.reshape(1)
    kernel = kernels.folding.using(kernels.folding.fold_short, rule, count if values.size >= LARGE else 0)
    out = allocate((rows,), dtype)
    threads.in_parts(lambda a, b: kernel(values[a:b].ravel(), count, start, out[a:b]), rows, values.nbytes / 24)
    return out


def _fold_middle(rule: str, values: Array, identity: Array) -> Array:
    outer, count, inner = values.shape
    kernel, step = kernels.folding.using(kernels.folding.fold_rows, rule), max(_FOLDED_AT_ONCE // inner, 64)

    def fill(part: Array, out: Array) -> None:
        rows = part.shape[-2]
        if inner == 1 and rows >= _LONG_RUN and rule in ("maximum", "minimum"):
            UFUNCS[rule].reduce(part.reshape(-1, rows), 1, out=out.reshape(-1))
            return
        if inner == 1 and rows >= _SHORT_AXIS and rule == "add" and part.dtype.kind == "f":
            kernels.folding.add_runs(part.reshape(-1), rows, out.reshape(-1))
            return
        lanes = np.empty(inner << (max(1, min(_MOST_LANES // inner, rows // 4)).bit_length() - 1), identity.dtype)
        kernel(part.reshape(-1), rows, inner, identity.reshape(1), lanes, out.reshape(-1))

    pieces = -(-count // step)
    out = allocate((outer, pieces, inner), identity.dtype)
    if pieces == 1:
        threads.in_parts(lambda start, stop: fill(values[start:stop], out[start:stop]), outer, values.nbytes / 24)
        return out[:, 0]

    def fill_pieces(start: int, stop: int) -> None:
        for row, piece in (divmod(task, pieces) for task in range(start, stop)):
            fill(values[row, piece * step : (piece + 1) * step], out[row, piece])

    threads.in_parts(fill_pieces, outer * pieces, values.nbytes / 24)
    return UFUNCS[rule].reduce(out, axis=1, dtype=identity.dtype)


def find_extremes(rule: str, values: Array, axis: int) -> Array:
    """`values.argmax(axis)` for the rule "maximum", and `argmin` for "minimum"."""
    if type(values) is DeviceArray:
        return backend.folding.find_extremes(rule, values, axis)
    count, numpy = values.shape[axis], np.ndarray.argmax if rule == "maximum" else np.ndarray.argmin
    if values.size >= LARGE and count == values.size:
        vector = values.reshape(-1)
        best = threads.in_parts(lambda start, stop: start + numpy(vector[start:stop]), count, values.nbytes / 24)
        return np.full((1,) * (values.ndim - 1), best[numpy(vector[best])])
    if values.size < LARGE or count > _SHORT_AXIS or values.dtype.char in "e?":
        return np.asarray(numpy(values, axis))
    out = allocate(values.shape[:axis] + values.shape[axis + 1 :], np.dtype(np.int64))
    flat, inner = contiguous(values).reshape(-1), math.prod(values.shape[axis + 1 :])
    kernel = kernels.folding.using(kernels.folding.find_extremes, rule, count if count < _SHORT_RUN else 0)
    threads.in_parts(functools.partial(kernel, flat, count, inner, out.reshape(-1)), out.size, values.size)
    return out


def accumulate(rule: str, values: Array, axis: int) -> Array:
    """The running totals along an axis."""
    if type(values) is DeviceArray:
        return backend.folding.accumulate(rule, values, axis)
    out = allocate(values.shape, values.dtype)
    if values.size < LARGE or axis != values.ndim - 1 or values.dtype.char in "e?":
        return UFUNCS[rule].accumulate(values, axis, values.dtype, out)
    kernel, count = kernels.folding.using(kernels.folding.accumulate_runs, rule), values.shape[-1]
    runs, totals = contiguous(values).reshape(-1, count), out.reshape(-1, count)
    threads.in_parts(lambda a, b: kernel(runs[a:b].ravel(), count, totals[a:b].ravel()), len(runs), values.size)
    return out


def fold_runs(rule: str, values: Array, splits: Array, identity: Array) -> Array:
    """Reduce each run of a vector on the CPU, in the dtype of `identity`."""
    out, kernel = allocate((len(splits) - 1,), identity.dtype), kernels.folding.using(kernels.folding.fold_runs, rule)
    values, splits = contiguous(values), contiguous(splits)

    def fill(start: int, stop: int) -> None:
        kernel(values, splits[start : stop + 1], identity.reshape(1), out[start:stop])

    threads.in_parts(fill, len(out), len(values) / 2)
    return out


def fold_into(rule: str, out: Array, rows: Array, values: Array) -> None:
    """Fold `values[i]` into `out[rows[i]]`, skipping negative rows. `out` is contiguous and long enough."""
    if type(out) is DeviceArray:
        backend.segments.fold_into(rule, out, rows, values)
    elif values.size < _MANY_SCATTERED or np.float16 in (values.dtype, out.dtype):
        UFUNCS[rule].at(out, rows[kept := rows >= 0].astype(np.intp, copy=False), values[kept])
    else:
        kernel = kernels.folding.using(kernels.folding.fold_into, rule)
        kernel(contiguous(values).reshape(-1), contiguous(rows), values[0].size, out.reshape(-1))
