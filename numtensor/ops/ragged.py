"""Ops on ragged tensors, composed from those on their values and rows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.gpu.array import on_host
from numtensor.ops.arguments import axis_argument, borrowed, of_one_dtype
from numtensor.ops.creation import range_bounds, ranges
from numtensor.ops.partitions import ragged_from_tensor, ragged_values
from numtensor.tensor import dtypes
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import follows_inputs
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import take_runs
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

_ALL = slice(None)
_FAR = 2**62  # Beyond any row, and yet no sum with it wraps around.


def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `op` with each ragged argument replaced by its flat values, and put the result into the same rows."""
    rows = next((value for value in (*args, *kwargs.values()) if type(value) is RaggedTensor), None)
    if rows is None:
        return op(*args, **kwargs)

    def inner(value: Any) -> Any:
        return ragged_values(value, rows) if type(value) is RaggedTensor else value

    return rows.with_values(
        map_flat_values(op, *map(inner, args), **{name: inner(value) for name, value in kwargs.items()})
    )


@follows_inputs
def map_aligned(function: Callable[..., Any], operands: Sequence[Any]) -> RaggedTensor:
    """Call `function` on the values inside the outermost ragged axis, with the other operands broadcast to them."""
    rows = max((x for x in operands if type(x) is RaggedTensor), key=lambda x: x.ndim)

    def inner(x: Any) -> Any:
        if type(x) is not RaggedTensor and x.ndim < rows.ndim - 1:
            return x
        x = x[None] if type(x) is not RaggedTensor and x.ndim < rows.ndim else x
        if x.ndim != rows.ndim:
            raise InvalidArgumentError(f"Shape {x.shape} does not broadcast with the ragged shape {rows.shape}.")
        if type(x) is RaggedTensor or x.shape[1] != 1:
            return ragged_values(_as_ragged(x), rows)
        return x[:, 0] if x.shape[0] == 1 else ops.repeat(x[:, 0], rows.row_lengths(), axis=0)

    return rows.with_values(function(*map(inner, operands)))


def _as_ragged(x: Any) -> RaggedTensor:
    return x if type(x) is RaggedTensor else ragged_from_tensor(x)


def _rows(x: Any) -> Any:
    return x.nrows() if type(x) is RaggedTensor else ops.cast(ops.shapes.sizes(x)[0], dtypes.int64)


_RANGES = Op("ranges", ranges, lambda start, *_: Abstract((None, None), start.dtype, 1))


def range(starts: Any, limits: Any = None, deltas: Any = 1, dtype: Any = None, name: str | None = None) -> RaggedTensor:
    """A row of `nt.range` for each start, limit and delta. With one argument, rows that start at 0."""
    bounds = range_bounds(starts, limits, deltas, dtype)
    if any(bound.ndim > 1 for bound in bounds):
        raise InvalidArgumentError("ragged.range takes numbers or vectors.")
    return apply(_RANGES, *bounds)


def _take_runs(values: Any, starts: Any, limits: Any) -> Any:
    return take_runs(values, on_host(starts), np.maximum(on_host(limits) - on_host(starts), 0))


def _runs_gradient(_: int, g: Tensor, y: Any, values: Tensor, starts: Tensor, limits: Tensor) -> Any:
    return ops.unsorted_segment_sum(g, range(starts, limits).values, ops.shapes.sizes(values)[0])


_RUNS = Op(
    "runs",
    _take_runs,
    lambda values, starts, limits: Abstract((starts.shape[0], None, *values.shape[1:]), values.dtype, 1),
    gradient=_runs_gradient,
)


def _between(values: Any, starts: Tensor, limits: Tensor, step: int = 1) -> RaggedTensor:
    """A row for each range of `values`. The ranges are within them."""
    if type(step) is int and step == 1 and type(values) is Tensor and starts.ndim:
        return apply(_RUNS, values, starts, limits)
    positions = range(starts, limits, step)
    return positions.with_values(ops.gather(values, positions.values))


@follows_inputs
def gather(x: RaggedTensor, rows: Tensor) -> Any:
    if rows.ndim > 1:
        nested = ragged_from_tensor(rows)
        return nested.with_values(gather(x, nested.values))
    picked = _between(x.values, ops.gather(x.row_starts(), rows), ops.gather(x.row_limits(), rows))
    return picked if rows.ndim else picked.values


@follows_inputs
def index(x: RaggedTensor, key: tuple[Any, ...]) -> Any:
    first, rest = key[0], key[1:]
    if first is None:
        inner = index(x, rest)
        return RaggedTensor.from_row_lengths(inner, [_rows(inner)])
    if not isinstance(first, slice):
        return x.values[x.row_starts()[first] : x.row_limits()[first]][rest]
    if not _is_whole(first):
        x = gather(x, ops.range(x.nrows())[first])
    return _index_rows(x, rest)


def _is_whole(part: Any) -> bool:
    return isinstance(part, slice) and part.start is part.stop is part.step is None


def _index_rows(x: RaggedTensor, key: tuple[Any, ...]) -> Any:
    if all(map(_is_whole, key)):
        return x
    first, rest = key[0], key[1:]
    if first is None:
        return RaggedTensor.from_row_lengths(_index_rows(x, rest), ops.ones_like(x.row_starts()))
    if not isinstance(first, slice):
        raise InvalidArgumentError("Not every ragged row need have that position. Take a slice, or use .to_tensor().")
    if not _is_whole(first):
        splits, step = x.row_splits, 1 if first.step is None else first.step
        starts, limits = splits[:-1], splits[1:]
        low, high = (starts, limits) if step > 0 else (starts - 1, limits - 1)

        def place(end: Any, default: Tensor) -> Tensor:
            if end is None:
                return default
            if type(end) is not int:
                return ops.clip_by_value(ops.minimum(end, _FAR) + ops.where(end < 0, limits, starts), low, high)
            return ops.maximum(limits + max(end, -_FAR), low) if end < 0 else ops.minimum(starts + min(end, _FAR), high)

        x = _between(
            x.values, place(first.start, low if step > 0 else high), place(first.stop, high if step > 0 else low), step
        )
    return x if all(map(_is_whole, rest)) else x.with_values(x.values[(_ALL, *rest)])


@follows_inputs
def boolean_mask(data: Any, mask: Any, name: str | None = None) -> Any:
    """The values where `mask` is true. Unlike `nt.boolean_mask`, it keeps the mask's axes, as ragged ones."""
    x, keep = borrowed(data), borrowed(mask, dtypes.bool)
    if keep.ndim > 1:
        x, keep = _as_ragged(x), _as_ragged(keep)
        values = boolean_mask(ragged_values(x, keep), keep.values)
        if keep.ndim > 2:
            return x.with_values(values)
        return RaggedTensor.from_row_lengths(values, ops.reduce_sum(ops.cast(keep, dtypes.int64), 1))
    return ops.gather(x, ops.boolean_mask(ops.range(_rows(x)), keep))


@follows_inputs
def concat(values: Sequence[Any], axis: Any) -> RaggedTensor:
    parts = [_as_ragged(part) for part in of_one_dtype(values, borrowed)]
    if len({part.ndim for part in parts}) > 1:
        raise InvalidArgumentError(
            f"concat needs equally many axes; got {', '.join(str(part.shape) for part in parts)}."
        )
    axis = axis_argument(axis, parts[0].ndim)
    if axis > 1:
        return parts[0].with_values(ops.concat([ragged_values(part, parts[0]) for part in parts], axis - 1))
    lengths = [part.row_lengths() for part in parts]
    stacked = RaggedTensor.from_row_lengths(ops.concat([part.values for part in parts], 0), ops.concat(lengths, 0))
    if not axis:
        return stacked
    total = ops.reduce_sum(ops.stack(lengths), 0)
    in_turn = ops.transpose(ops.reshape(ops.range(stacked.nrows()), [len(parts), parts[0].nrows()]))
    return RaggedTensor.from_row_lengths(gather(stacked, ops.reshape(in_turn, [-1])).values, total)


@follows_inputs
def stack(values: Sequence[Any], axis: Any = 0, name: str | None = None) -> Any:
    """Join tensors, which may differ in shape, along a new axis."""
    parts = of_one_dtype(list(values), borrowed)
    if not parts[0].ndim or (parts[0].ndim == 1 and axis in (1, -1)):
        return ops.stack(parts, axis)
    axis = axis_argument(axis, parts[0].ndim + 1)
    parts = [
        part if type(part) is RaggedTensor or part.ndim == 1 else ragged_from_tensor(part, ragged_rank=part.ndim - 1)
        for part in parts
    ]
    return concat([ops.expand_dims(part, axis) for part in parts], axis)


@operator
@follows_inputs
def merge_dims(x: Any, outer_axis: int, inner_axis: int) -> Any:
    outer, inner = axis_argument(outer_axis, x.ndim), axis_argument(inner_axis, x.ndim)
    if outer > inner:
        raise InvalidArgumentError(f"outer_axis must not come after inner_axis; got {outer_axis} and {inner_axis}.")
    if outer == inner:
        return x
    if type(x) is not RaggedTensor:
        own = ops.shapes.sizes(x)
        return ops.reshape(x, (*own[:outer], math.prod(own[outer : inner + 1]), *own[inner + 1 :]))
    if outer != 1:
        merged = merge_dims(x.values, max(outer - 1, 0), inner - 1)
        return x.with_values(merged) if outer else merged
    below = _as_ragged(x.values)
    return merge_dims(
        RaggedTensor.from_row_splits(below.values, ops.gather(below.row_splits, x.row_splits)), 1, inner - 1
    )


def _segments(how: str, x: Any, ids: Tensor, count: Any) -> Any:
    """Reduce the rows that share an id. Ragged rows are lined up at their starts."""
    if type(x) is not RaggedTensor:
        return ops.reductions.finite(how, ops.reductions.segments(how, x, ids, count))
    lengths = ops.maximum(ops.unsorted_segment_max(x.row_lengths(), ids, count), 0)
    starts = ops.gather(ops.cumsum(lengths, exclusive=True), ids)
    places = range(starts, starts + x.row_lengths()).values
    return RaggedTensor.from_row_lengths(_segments(how, x.values, places, ops.reduce_sum(lengths)), lengths)


def _reduce_axis(how: str, x: Any, axis: int) -> Any:
    if type(x) is not RaggedTensor:
        return apply(ops.reductions.REDUCE, x, how=how, axes=(axis,))
    if axis > 1:
        return x.with_values(_reduce_axis(how, x.values, axis - 1))
    if axis == 1 and x.ragged_rank == 1:
        rows = apply(ops.reductions.FOLD_ROWS, x, how=how)
        return ops.reductions.finite(how, rows)
    if axis == 1:
        return _segments(how, x.values, x.value_rowids(), x.nrows())
    return _segments(how, x, ops.zeros_like(x.row_starts()), 1).values


@follows_inputs
def reduce(how: str, x: RaggedTensor, axes: tuple[int, ...], keepdims: bool) -> Any:
    if len(axes) == x.ndim:
        flat = x.flat_values
        result = apply(ops.reductions.REDUCE, flat, how=how, axes=ops.arguments.axes_argument(None, flat.ndim))
    elif how == "mean" and len(axes) > 1:
        wide = ops.cast(x, ops.arithmetic.quotient_dtype(x.dtype.dtype))
        result = reduce("sum", wide, axes, False) / reduce("sum", ops.ones_like(wide), axes, False)
    else:
        result = functools.reduce(functools.partial(_reduce_axis, how), reversed(axes), x)
    return functools.reduce(ops.expand_dims, axes, result) if keepdims else result


@follows_inputs
def spread_back(reduced: Any, x: Any, axes: tuple[int, ...]) -> Tensor:
    """For each flat value of `x`, the one that it went into in `reduced`, which has kept its `axes`."""
    rows, axis = ops.range(x.nrows()) * int(0 not in axes), 1
    while type(x) is RaggedTensor:
        reduced, lengths = _as_ragged(reduced), x.row_lengths()
        starts = ops.gather(reduced.row_starts(), rows)
        rows = ops.repeat(starts, lengths) if axis in axes else range(starts, starts + lengths).values
        reduced, x, axis = reduced.values, x.values, axis + 1
    return ops.gather(reduced, rows)
