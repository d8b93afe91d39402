"""Tensors made from sizes and a few numbers."""

import functools
from typing import Any

import numpy as np

from numtensor import kernels, ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import bulk, threads
from numtensor.kernels import gpu as backend
from numtensor.kernels.broadcasting import LARGE
from numtensor.kernels.gpu.array import on_device, on_host
from numtensor.kernels.memory import allocate
from numtensor.ops.arguments import (
    Size,
    axis_argument,
    integers,
    known,
    of_one_dtype,
    operand,
    require_kinds,
    size_argument,
)
from numtensor.ops.shapes import broadcast_to, reshape, sizes
from numtensor.tensor import dtypes
from numtensor.tensor.convert import owned_storage
from numtensor.tensor.dtypes import DType
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import follows_inputs
from numtensor.tensor.storage import Array, Dense, Masked, Ragged, gpu_of, map_arrays, read_only, splits_of, to_array
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored, Tensor

__all__ = [
    "eye",
    "fill",
    "linspace",
    "meshgrid",
    "one_hot",
    "ones",
    "ones_like",
    "range",
    "sequence_mask",
    "zeros",
    "zeros_like",
]


def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    """A tensor of shape `dims` with `value` everywhere. It takes no memory until an op needs it."""
    filler = operand(value)
    if filler.ndim:
        raise InvalidArgumentError(f"fill takes a single value; got shape {filler.shape}. Use nt.broadcast_to.")
    return broadcast_to(filler, dims)


@functools.cache
def _scalar(number: int, dtype: DType) -> Any:
    if dtype is dtypes.string and number:
        raise DTypeError("There is no string that means one. Use nt.fill.")
    return map_arrays(owned_storage("" if dtype is dtypes.string else np.array(number, dtype)), read_only)


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """Zeros, false values or empty strings."""
    return broadcast_to(Tensor(_scalar(0, dtypes.as_dtype(dtype))), shape)


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """Ones, or true values."""
    return broadcast_to(Tensor(_scalar(1, dtypes.as_dtype(dtype))), shape)


@follows_inputs
def _like(make: Any, value: Any, dtype: Any) -> Any:
    return ops.ragged.map_flat_values(
        lambda x: make(sizes(x := operand(x)), x.dtype if dtype is None else dtype), value
    )


def zeros_like(input: Any, dtype: Any = None, name: str | None = None) -> Any:
    """Zeros in the shape of `input`, and by default in its dtype."""
    return _like(zeros, input, dtype)


def ones_like(input: Any, dtype: Any = None, name: str | None = None) -> Any:
    """Ones in the shape of `input`, and by default in its dtype."""
    return _like(ones, input, dtype)


def _lengths(start: Array, limit: Array, delta: Array) -> Array:
    require_kinds("range", start, "iuf")
    if np.count_nonzero(delta) < delta.size:
        raise InvalidArgumentError("The delta of a range cannot be 0.")
    if start.dtype.kind != "f":
        return np.asarray(-((start.astype(np.int64) - limit.astype(np.int64)) // delta.astype(np.int64)))
    lengths = np.ceil((limit - start) / delta)
    if not (np.abs(lengths) < 2.0**62).all():
        raise InvalidArgumentError("The ends of a range must be finite.")
    return np.asarray(lengths, np.int64)


def _numbers_on_host(data: Dense) -> Array:
    return on_host(to_array(data))


def _range(*bounds: Dense) -> Array:
    start, limit, delta = map(_numbers_on_host, bounds)
    first, last, step = start.item(), limit.item(), delta.item()
    if step and (last < first if step > 0 else last > first):
        raise InvalidArgumentError(f"Steps of {step} do not lead from {first} to {last}.")
    count = -((first - last) // step) if step and start.dtype.kind in "iu" else int(_lengths(start, limit, delta))
    ends = np.array([start, delta], np.float64 if start.dtype.kind == "f" else start.dtype)
    if gpu := gpu_of(bounds[0]):
        wide: Any = backend.sequences.count_up(gpu, ends.astype(f"{ends.dtype.kind}8"), count)
        return wide.astype(start.dtype, copy=False)
    if count < LARGE or start.dtype == np.float16:
        return (np.arange(count).astype(ends.dtype) * ends[1] + ends[0]).astype(start.dtype, copy=False)
    out = allocate((count,), start.dtype)
    threads.in_parts(functools.partial(kernels.gathering.count_up, ends, out), count, out.nbytes / 32)
    return out


def ranges(*bounds: Dense) -> Ragged:
    """A range for each start, limit and delta. One that would lead the wrong way is empty."""
    start, limit, delta = np.broadcast_arrays(*(np.atleast_1d(_numbers_on_host(bound)) for bound in bounds))
    lengths = np.maximum(_lengths(start, limit, delta), 0)
    if start.dtype.kind == "i" and (delta == 1).all():
        values = bulk.run_positions(start, lengths).astype(start.dtype, copy=False)
        return Ragged(on_device(values, gpu_of(bounds[0])), splits_of(lengths))
    steps = bulk.run_positions(np.zeros_like(lengths), lengths)
    steps = steps if start.dtype.kind == "f" else steps.astype(start.dtype)
    start, delta = (on_device(numbers, gpu_of(bounds[0])) for numbers in (start, delta))
    return Ragged((start.repeat(lengths) + steps * delta.repeat(lengths)).astype(start.dtype), splits_of(lengths))


def _batch_range(*bounds: Dense) -> Any:
    start, limit, delta = map(_numbers_on_host, bounds)
    return NotImplemented if np.where(delta > 0, limit < start, limit > start).any() else ranges(*bounds)


_RANGE = Op("range", _range, lambda start, *_: Abstract((None,), start.dtype), _batch_range)


def range_bounds(start: Any, limit: Any, delta: Any, dtype: Any) -> list[Tensor]:
    """The three in one dtype: the one asked for, or else the widest of theirs."""
    given = [0, start, delta] if limit is None else [start, limit, delta]
    if dtype is None and all(type(bound) is int and abs(bound) < 2**31 for bound in given):
        dtype = dtypes.int32
    elif dtype is None:
        dtype = max((operand(bound).dtype for bound in given), key=lambda own: (own.is_floating, own.size))
    dtype = dtypes.as_dtype(dtype)
    return [ops.cast(bound, dtype) if isinstance(bound, Stored) else operand(bound, dtype) for bound in given]


@operator
def range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = None) -> Tensor:
    """The numbers from `start` up to but not including `limit`, or with one argument from 0."""
    bounds = range_bounds(start, limit, delta, dtype)
    if any(bound._data.shape for bound in bounds):
        raise InvalidArgumentError("range takes single numbers. For a range in each row, use nt.ragged.range.")
    return apply(_RANGE, *bounds)


@follows_inputs
def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included, along a new `axis`."""
    first, last = of_one_dtype((start, stop))
    dtype = first.dtype if first.dtype.is_floating else dtypes.float64
    first, last = ops.cast(first, dtypes.float64), ops.cast(last, dtypes.float64)
    first, last = first + ops.zeros_like(last), last + ops.zeros_like(first)
    count, axis = size_argument("num", num), axis_argument(axis, first.ndim + 1)
    steps = range(count, dtype=dtypes.float64) / ops.cast(ops.maximum(count - 1, 1), dtypes.float64)
    shares = reshape(steps, (count, *[1] * (first.ndim - axis)))
    return ops.cast(ops.expand_dims(first, axis) * (1 - shares) + ops.expand_dims(last, axis) * shares, dtype)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """A matrix with ones on its diagonal, or a `batch_shape` of them."""
    matrix = one_hot(
        range(size_argument("num_rows", num_rows)), num_rows if num_columns is None else num_columns, dtype=dtype
    )
    return matrix if batch_shape is None else broadcast_to(matrix, (*batch_shape, *sizes(matrix)))


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """For each vector, its value at every point of the grid of all. With "xy" the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"indexing must be 'xy' or 'ij'; got {indexing!r}.")
    vectors, axes = [reshape(vector, [-1]) for vector in args], np.arange(len(args)).tolist()
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    shape = [sizes(vectors[axis])[0] for axis in axes]
    return [
        broadcast_to(vector[(..., *[None] * (len(args) - 1 - axis))], shape)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


@follows_inputs
def sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool, name: str | None = None) -> Tensor:
    """For each length, that many true values and then false ones up to `maxlen`, by default the largest length."""
    ends = ops.cast(integers("lengths", lengths), dtypes.int64)
    width = ops.maximum(ops.reduce_max(ends), 0) if maxlen is None else maxlen
    return ops.cast(range(width, dtype=dtypes.int64) < ends[..., None], dtype)


def _one_hot(indices: Dense, depth: int, dtype: DType) -> Array:
    if isinstance(indices, Masked):
        ids = np.where(indices.valid, indices.values.astype(np.int64), -1)
    else:
        ids = to_array(indices)
    if gpu := gpu_of(ids):
        return (ids.astype(np.int64)[..., None] == backend.sequences.count_up(gpu, np.array([0, 1]), depth)).astype(
            dtype.dtype
        )
    ids = ids.reshape(-1).astype(np.int64, copy=False)
    out = allocate((len(ids), depth), dtype.dtype)

    def fill(start: int, stop: int) -> None:
        part = out[start:stop].reshape(-1)
        part.view(np.uint8).fill(0)
        rows = (ids[start:stop].view(np.uint64) < depth).nonzero()[0]
        part[rows * depth + ids[start:stop][rows]] = 1

    threads.in_parts(fill, len(ids), 5 * len(ids) + out.nbytes / 16)
    return out.reshape(*indices.shape, depth)


def _infer_one_hot(indices: Any, depth: Size, dtype: DType) -> Abstract:
    return Abstract(indices.shape + known([depth]), dtype.dtype)


_ONE_HOT = Op("one_hot", _one_hot, _infer_one_hot, _one_hot)


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
    name: str | None = None,
) -> Any:
    """`on_value` at each index along a new `axis` of size `depth`, by default the last, and `off_value` elsewhere.

    An index that is out of range or missing gives only `off_value`.
    """
    if isinstance(indices, ops.ragged.RaggedTensor):
        inner = -1 if axis is None else axis_argument(axis, indices.ndim + 1) - indices.ragged_rank
        if axis is not None and inner < 1:
            raise InvalidArgumentError(f"The new axis must come after the ragged ones; got axis {axis}.")
        return indices.with_flat_values(one_hot(indices.flat_values, depth, on_value, off_value, inner, dtype))
    ids, depth = integers("indices", indices), size_argument("depth", depth)
    given = [value for value in (on_value, off_value) if value is not None]
    dtype = dtypes.as_dtype(dtype if dtype is not None else of_one_dtype(given)[0].dtype if given else dtypes.float32)
    if given or dtype is dtypes.string:
        on = ones((), dtype) if on_value is None else operand(on_value, dtype)
        off = zeros((), dtype) if off_value is None else operand(off_value, dtype)
        hot = ops.where(apply(_ONE_HOT, ids, depth=depth, dtype=dtypes.bool), on, off)
    else:
        hot = apply(_ONE_HOT, ids, depth=depth, dtype=dtype)
    if axis is None:
        return hot
    order = np.arange(ids.ndim).tolist()
    order.insert(axis_argument(axis, hot.ndim), ids.ndim)
    return ops.transpose(hot, order)
