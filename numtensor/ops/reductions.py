"""Folding values along axes, or into segments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import bulk
from numtensor.kernels.broadcasting import LARGE
from numtensor.kernels.gpu.array import on_device
from numtensor.kernels.memory import allocate, contiguous, fill
from numtensor.ops import batching
from numtensor.ops.arguments import (
    Size,
    axes_argument,
    axis_argument,
    borrowed,
    index_dtype,
    integers,
    known,
    merged,
    operand,
    require_kinds,
    same_shape,
    size_argument,
)
from numtensor.ops.arithmetic import quotient_dtype
from numtensor.ops.shapes import broadcast_to, reshape, sizes
from numtensor.tensor import dtypes
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import Array, Dense, gpu_of, row_ids, to_array
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

__all__ = [
    "argmax",
    "argmin",
    "bincount",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sum",
]

_ALL = slice(None)
_MANY_RAGGED = 1 << 9

# The scalar rule of each reduction, and the kinds of dtype that it takes.
_HOW = {
    "sum": ("add", "iuf"),
    "mean": ("add", "iuf"),
    "prod": ("multiply", "iuf"),
    "max": ("maximum", "iuf"),
    "min": ("minimum", "iuf"),
    "any": ("bitwise_or", "b"),
    "all": ("bitwise_and", "b"),
}


def _result_dtype(x: Any, how: str) -> np.dtype[Any]:
    require_kinds(how, x, _HOW[how][1])
    return quotient_dtype(x.dtype) if how == "mean" else x.dtype


def _reduce(x: Dense, how: str, axes: tuple[int, ...]) -> Array:
    dtype = _result_dtype(x, how)
    values = to_array(x)
    total = bulk.fold(
        _HOW[how][0], values, axes, bulk.identity_of(_HOW[how][0], dtype), None if how == "mean" else dtype
    )
    if how == "mean" and total.size:
        total /= float(values.size // total.size)
    return narrowed(total, dtype)


def narrowed(total: Array, dtype: np.dtype[Any]) -> Array:
    if total.dtype == dtype or total.size < LARGE:
        return total.astype(dtype, copy=False)
    return ops.casting.CAST.evaluate(total, dtype=dtypes.as_dtype(dtype))


def _share(how: str, x: Tensor, g: Tensor, y: Tensor, fold: Callable[[str, Tensor], Tensor]) -> Tensor:
    """The gradient of `x`, given `g` and `y` spread over its places. `fold` reduces, and spreads the result."""
    if how == "sum":
        return g
    if how == "mean":
        return g / fold("sum", ops.ones_like(x))
    if how == "prod":
        zero = ops.cast(x == 0, x.dtype)
        return ops.where(fold("sum", zero) == zero, g * fold("prod", x + zero) / (x + zero), 0)
    chosen = ops.cast(x == y, x.dtype)
    return g * chosen / fold("sum", chosen)


def _reduce_gradient(_: int, g: Tensor, y: Tensor, x: Tensor, how: str, axes: tuple[int, ...]) -> Tensor:
    def spread(reduced: Tensor) -> Tensor:
        return broadcast_to(_with_axes_kept(reduced, x, axes), sizes(x))

    return _share(how, x, spread(g), spread(y), lambda how, part: spread(apply(REDUCE, part, how=how, axes=axes)))


def _with_axes_kept(reduced: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return apply(ops.indexing.INDEX, reduced, key=tuple([None if axis in axes else _ALL for axis in range(x.ndim)]))


REDUCE: Op = Op(
    "reduce",
    _reduce,
    lambda x, how, axes: Abstract([n for axis, n in enumerate(x.shape) if axis not in axes], _result_dtype(x, how)),
    lambda x, how, axes: _reduce(x, how, tuple(axis + 1 for axis in axes)),
    _reduce_gradient,
)


def _reducer(how: str, meaning: str) -> Callable[..., Any]:
    def function(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Any:
        x = borrowed(input_tensor)
        if x._data.shape is None and axis is None and not keepdims:
            x = reshape(x, [-1])
        axes = axes_argument(axis, x.ndim)
        if type(x) is RaggedTensor:
            return ops.ragged.reduce(how, x, axes, keepdims)
        result = apply(REDUCE, x, how=how, axes=axes)
        return _with_axes_kept(result, x, axes) if keepdims else result

    function.__name__ = function.__qualname__ = f"reduce_{how}"
    function.__module__ = __name__
    function.__doc__ = f"{meaning} along `axis`: one axis, a list, or None for all. `keepdims` leaves them with size 1."
    return function


reduce_sum = _reducer("sum", "The sum")
reduce_mean = _reducer("mean", "The mean, a float even for integers,")
reduce_prod = _reducer("prod", "The product")
reduce_max = _reducer("max", "The largest value")
reduce_min = _reducer("min", "The smallest value")
reduce_any = _reducer("any", "Whether any boolean is true")
reduce_all = _reducer("all", "Whether every boolean is true")


def count_nonzero(
    input: Any, axis: Any = None, keepdims: bool | None = None, dtype: Any = dtypes.int64, name: str | None = None
) -> Any:
    """How many values along `axis` are not zero, false or the empty string."""
    x = borrowed(input)
    return reduce_sum(ops.cast(x != ops.zeros((), x.dtype), dtype), axis, bool(keepdims))


def _infer_position(x: Any, axis: int, largest: bool) -> Abstract:
    require_kinds("argmax" if largest else "argmin", x, "biuf")
    return Abstract(x.shape[:axis] + x.shape[axis + 1 :], np.int64)


def _position(x: Dense, axis: int, largest: bool) -> Array:
    _infer_position(x, axis, largest)
    return bulk.find_extremes("maximum" if largest else "minimum", to_array(x), axis)


_POSITION = Op("position_of_extreme", _position, _infer_position, batching.on_next_axis(_position))


def argmax(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Tensor:
    """The position of the first largest value along `axis`, by default 0."""
    x = operand(borrowed(input))
    return ops.cast(apply(_POSITION, x, axis=axis_argument(axis or 0, x.ndim), largest=True), index_dtype(output_type))


def argmin(input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None) -> Tensor:
    """The position of the first smallest value along `axis`, by default 0."""
    x = operand(borrowed(input))
    return ops.cast(apply(_POSITION, x, axis=axis_argument(axis or 0, x.ndim), largest=False), index_dtype(output_type))


def _accumulate(x: Dense, how: str, axis: int) -> Array:
    _result_dtype(x, how)
    return bulk.accumulate(_HOW[how][0], to_array(x), axis)


def _accumulate_gradient(_: int, g: Tensor, y: Tensor, x: Tensor, how: str, axis: int) -> Tensor:
    if how == "sum":
        return cumsum(g, axis, reverse=True)
    # Only the first zero of a run has a gradient, which needs the products without it.
    first_zero = (x == 0) & (cumsum(ops.cast(x == 0, dtypes.int64), axis) == 1)
    at_zero = cumsum(g * cumprod(ops.where(first_zero, 1, x), axis), axis, reverse=True)
    return ops.where(first_zero, at_zero, ops.divide_no_nan(cumsum(g * y, axis, reverse=True), x))


_ACCUMULATE = Op("accumulate", _accumulate, same_shape, batching.on_next_axis(_accumulate), _accumulate_gradient)


def _running(how: str, value: Any, axis: Any, exclusive: bool, reverse: bool) -> Tensor:
    x = operand(borrowed(value))
    axis = axis_argument(axis, x.ndim)
    if reverse:
        return ops.reverse(_running(how, ops.reverse(x, [axis]), axis, exclusive, False), [axis])
    if exclusive:
        widths = [[int(other == axis), 0] for other in range(x.ndim)]
        x = ops.pad(x, widths, constant_values=int(how == "prod"))[(slice(None),) * axis + (slice(-1),)]
    return apply(_ACCUMULATE, x, how=how, axis=axis)


def cumsum(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Tensor:
    """Running sums along `axis`. `exclusive` leaves each value out of its own sum."""
    return _running("sum", x, axis, exclusive, reverse)


def cumprod(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Tensor:
    """Running products along `axis`. `exclusive` leaves each value out of its own product."""
    return _running("prod", x, axis, exclusive, reverse)


def _infer_segments(x: Any, ids: Any, how: str, count: Size) -> Abstract:
    merged("Segment ids", x.shape[: len(ids.shape)], ids.shape)
    return Abstract(known([count]) + x.shape[len(ids.shape) :], _result_dtype(x, how))


def _segments(x: Dense, ids: Dense, how: str, count: int) -> Array:
    result, rows = _infer_segments(x, ids, how, count), contiguous(to_array(ids)).reshape(-1)
    if rows.size and rows.max() >= count:
        raise InvalidArgumentError(f"Segment id {rows.max()} is not below the number of segments, {count}.")
    identity = bulk.identity_of(_HOW[how][0], result.dtype)
    fill(out := allocate(result.shape, identity.dtype, gpu=gpu_of(x)), identity)
    bulk.fold_into(_HOW[how][0], out, rows, to_array(x).reshape(len(rows), *result.shape[1:]))
    if how == "mean":
        ones = np.broadcast_to(on_device(np.ones((), np.int64), gpu_of(x)), rows.shape)
        out /= _segments(ones, rows, "sum", count).reshape(-1, *[1] * (out.ndim - 1))
    return narrowed(out, result.dtype)


def _batch_segments(x: Dense, ids: Dense, how: str, count: int) -> Any:
    x, ids = batching.unshared([x, ids])
    rows, elements = to_array(ids).astype(np.int64), x.shape[0]
    if rows.size and rows.max() >= count:
        return NotImplemented
    rows = np.where(rows < 0, -1, rows + count * np.arange(elements).reshape(-1, *[1] * (rows.ndim - 1)))
    out = _segments(x, rows, how, count * elements)
    return out.reshape(elements, count, *out.shape[1:])


def _segments_gradient(_: int, g: Tensor, y: Tensor, x: Tensor, ids: Tensor, how: str, count: Size) -> Tensor:
    def spread(reduced: Tensor) -> Tensor:
        return ops.gather(reduced, ops.maximum(ids, 0))

    share = _share(how, x, spread(g), spread(y), lambda how, part: spread(segments(how, part, ids, count)))
    return ops.where(reshape(ids >= 0, sizes(ids) + (1,) * (x.ndim - ids.ndim)), share, 0)


_SEGMENTS = Op("segments", _segments, _infer_segments, _batch_segments, _segments_gradient)


def _fold_rows(x: Any, how: str) -> Array:
    values, dtype = to_array(x.values), _result_dtype(x, how)
    if type(values) is not np.ndarray or values.ndim > 1 or values.size < _MANY_RAGGED or values.dtype == np.float16:
        return _segments(values, on_device(row_ids(x.splits), gpu_of(x)), how, x.shape[0])
    out = bulk.fold_runs(_HOW[how][0], values, x.splits, bulk.identity_of(_HOW[how][0], dtype))
    return narrowed(out / x.lengths if how == "mean" else out, dtype)


FOLD_ROWS = Op(
    "fold_rows",
    _fold_rows,
    lambda x, how: Abstract((x.shape[0], *x.shape[2:]), _result_dtype(x, how)),
    gradient=lambda _, g, y, x, how: _segments_gradient(0, g, y, x.values, x.value_rowids(), how, x.nrows()),
)


def segments(how: str, data: Any, segment_ids: Any, num_segments: Any) -> Tensor:
    """Reduce the slices that share an id. A segment with none gets what reducing nothing gives."""
    ids, count = integers("segment_ids", segment_ids), size_argument("num_segments", num_segments)
    return apply(_SEGMENTS, operand(borrowed(data)), ids, how=how, count=count)


def finite(how: str, result: Tensor) -> Tensor:
    """TensorFlow's largest and smallest of nothing are finite."""
    if how == "max":
        return ops.maximum(result, result.dtype.min)
    return ops.minimum(result, result.dtype.max) if how == "min" else result


@operator
def unsorted_segment_sum(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """Row `i` is the sum of the slices of `data` whose id is `i`. Negative ids are dropped."""
    return segments("sum", data, segment_ids, num_segments)


def unsorted_segment_prod(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """Row `i` is the product of the slices of `data` whose id is `i`."""
    return segments("prod", data, segment_ids, num_segments)


def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """Row `i` is the mean of the slices of `data` whose id is `i`, or 0."""
    total, ids = segments("sum", data, segment_ids, num_segments), integers("segment_ids", segment_ids)
    counts = ops.maximum(segments("sum", ops.ones_like(ids, dtypes.int64), ids, num_segments), 1)
    dtype = quotient_dtype(total.dtype.dtype)
    return ops.cast(total, dtype) / ops.cast(reshape(counts, sizes(counts) + (1,) * (total.ndim - 1)), dtype)


def unsorted_segment_max(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """Row `i` is the largest of the slices of `data` whose id is `i`, or the dtype's lowest finite value."""
    return finite("max", segments("max", data, segment_ids, num_segments))


def unsorted_segment_min(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
    """Row `i` is the smallest of the slices of `data` whose id is `i`, or the dtype's highest finite value."""
    return finite("min", segments("min", data, segment_ids, num_segments))


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    *,
    binary_output: bool = False,
) -> Tensor:
    """How often each integer from 0 on occurs, or the sum of its `weights`. Those from `maxlength` on are dropped."""
    ids = integers("The values of bincount", arr)
    if ops.reduce_min(ids) < 0:
        raise InvalidArgumentError("bincount counts integers from 0 on, but one is negative.")
    count = ops.maximum(ops.cast(reduce_max(ids), dtypes.int64) + 1, size_argument("minlength", minlength or 0))
    if maxlength is not None:
        count, ids = ops.minimum(count, size_argument("maxlength", maxlength)), ops.cast(ids, dtypes.int64)
        ids = ops.where(ids < count, ids, -1)
    if binary_output and weights is not None:
        raise InvalidArgumentError("Give bincount either weights or binary_output, not both.")
    total = unsorted_segment_sum(ops.ones_like(ids, dtype) if weights is None else weights, ids, count)
    return ops.minimum(total, 1) if binary_output else total
