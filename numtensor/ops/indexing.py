"""Picking values by position or by mask, and putting them back."""

import builtins
import math
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import bulk
from numtensor.kernels.coordinates import flattened as flattened_coordinates
from numtensor.kernels.gpu.array import on_host
from numtensor.ops import batching
from numtensor.ops.arguments import (
    Shape,
    axis_argument,
    borrowed,
    integers,
    is_traced,
    known,
    merged,
    operand,
    size_argument,
    sizes_argument,
)
from numtensor.ops.shapes import reshape, sizes
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.indexed_slices import IndexedSlices
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import follows_inputs
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import Array, Dense, Ragged, rearranged, reshaped, splits_of, to_array
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor, TensorLike

__all__ = [
    "boolean_mask",
    "gather",
    "gather_nd",
    "newaxis",
    "repeat",
    "scatter_nd",
    "slice",
    "tensor_scatter_nd_add",
    "tensor_scatter_nd_update",
]

newaxis = None

_ALL = builtins.slice(None)


def _moved_back(op_of: Any) -> Any:
    """The gradient of any op that only moves its first input: move the positions too, and add up at each."""

    def gradient(_: int, g: Tensor, y: Tensor, x: Tensor, *others: Tensor, **attributes: Any) -> Tensor:
        count = math.prod(sizes(x))
        positions = apply(op_of(), reshape(ops.range(count, dtype=dtypes.int64), sizes(x)), *others, **attributes)
        return reshape(ops.unsorted_segment_sum(g, positions, count), sizes(x))

    return gradient


def _infer_index(x: Any, key: tuple[Any, ...]) -> Abstract:
    own, shape = iter(x.shape), []
    for part in spelled_out(key, len(x.shape)):
        size = 1 if part is None else next(own)
        if isinstance(part, builtins.slice):
            unknown = size is None or any(map(is_traced, (part.start, part.stop, part.step)))
            shape.append(None if unknown else len(range(size)[part]))
        elif part is None:
            shape.append(1)
        elif size is not None and isinstance(part, int) and not -size <= part < size:
            raise InvalidArgumentError(f"Index {part} is out of range for an axis of size {size}.")
    return Abstract(shape, x.dtype)


def spelled_out(key: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """The key with a part for every axis, and no `...`."""
    spare = rank - sum(part is not None and part is not Ellipsis for part in key)
    dots = [position for position, part in enumerate(key) if part is Ellipsis] or [len(key)]
    if spare < 0 or len(dots) > 1:
        raise InvalidArgumentError(f"{key} is not an index into {rank} axes.")
    return key[: dots[0]] + (_ALL,) * spare + key[dots[0] + 1 :]


def _index(x: Dense, key: tuple[Any, ...]) -> Dense:
    return np.asarray(x[key]) if type(x) is np.ndarray else rearranged(x, lambda array: array[key])


INDEX: Op = Op("index", _index, _infer_index, lambda x, key: _index(x, (_ALL, *key)), _moved_back(lambda: INDEX))


@operator
def index(x: Any, key: Any) -> Any:
    """`x[key]`, for integers, slices, `...`, `None` or a boolean mask."""
    if isinstance(key, TensorLike | np.ndarray) and key.dtype == bool:
        return boolean_mask(x, key)
    parts = tuple(map(_plain, key)) if type(key) is tuple else (_plain(key),)
    if type(x) is RaggedTensor:
        return ops.ragged.index(x, spelled_out(parts, x.ndim))
    x = operand(x)
    if Tensor not in map(type, parts):
        return apply(INDEX, x, key=parts)
    # A traced position becomes a gather, which is quick even when it differs between elements.
    parts = spelled_out(parts, x.ndim)
    place = list(map(type, parts)).index(Tensor)
    axis, position = sum(part is not None for part in parts[:place]), parts[place]
    picked = gather(x, ops.where(position < 0, position + sizes(x)[axis], position), axis=axis)
    return index(picked, parts[:place] + parts[place + 1 :])


def _plain(part: Any) -> Any:
    if type(part) is int or part is None or part is Ellipsis:
        return part
    if type(part) is builtins.slice:
        ends = part.start, part.stop, part.step
        return builtins.slice(
            *[end if end is None or type(end) is int else size_argument("A slice's end", end, None) for end in ends]
        )
    if getattr(part, "ndim", 0) or isinstance(part, list | bool):
        raise DTypeError(f"Tensors are indexed by integers, slices, ... and None, not by {part!r}. Use nt.gather.")
    return size_argument("An index", part, None)


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block of `size[i]` values from `begin[i]` on each axis. A size of -1 takes the rest."""
    x, starts, lengths = operand(input_), sizes_argument("begin", begin), sizes_argument("size", size, -1)
    if not len(starts) == len(lengths) == x.ndim:
        raise InvalidArgumentError(f"slice needs a start and a size for each of the {x.ndim} axes.")
    lengths = tuple(
        own - start if type(n) is int and n == -1 else n
        for own, start, n in zip(sizes(x), starts, lengths, strict=True)
    )
    for own, start, length in zip(x.shape, known(starts), known(lengths), strict=True):
        if None not in (own, start, length) and not 0 <= length <= own - start:
            raise InvalidArgumentError(f"A block of size {size} at {begin} reaches past the shape {x.shape}.")
    # In a trace, reshaping makes that check.
    return reshape(
        x[tuple(builtins.slice(start, start + n) for start, n in zip(starts, lengths, strict=True))], lengths
    )


def _gather(table: Dense, indices: Dense, axis: int, batch_dims: int) -> Dense:
    positions = to_array(indices)
    if not batch_dims:
        return rearranged(table, lambda array: bulk.take(array, positions, axis))
    shape, rows = _infer_gather(table, indices, axis, batch_dims).shape, table.shape[axis]
    outer, between = math.prod(table.shape[:batch_dims]), math.prod(table.shape[batch_dims:axis])
    bulk.check_indices(positions, rows)
    flat = positions.reshape(outer, 1, math.prod(positions.shape[batch_dims:])).astype(np.int64)
    flat = flat + rows * np.arange(outer * between).reshape(outer, between, 1)
    return reshaped(_gather(reshaped(table, (outer * between * rows, *table.shape[axis + 1 :])), flat, 0, 0), shape)


def _infer_gather(table: Any, indices: Any, axis: int, batch_dims: int) -> Abstract:
    shared = merged("gather with batch_dims", table.shape[:batch_dims], indices.shape[:batch_dims])
    return Abstract(
        shared + table.shape[batch_dims:axis] + indices.shape[batch_dims:] + table.shape[axis + 1 :], table.dtype
    )


def _batch_gather(table: Dense, indices: Dense, axis: int, batch_dims: int) -> Dense:
    if not batch_dims and table.shape[0] == 1:
        return rearranged(_gather(_index(table, (0,)), indices, axis, 0), lambda array: np.moveaxis(array, axis, 0))
    if not batch_dims and indices.shape[0] == 1:
        return _gather(table, _index(indices, (0,)), axis + 1, 0)
    table, indices = batching.unshared([table, indices])
    return _gather(table, indices, axis + 1, batch_dims + 1)


def _gather_gradient(_: int, g: Tensor, y: Tensor, table: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Any:
    if axis:
        return _moved_back(lambda: GATHER)(0, g, y, table, indices, axis=axis, batch_dims=batch_dims)
    rows = reshape(indices, [-1])
    return IndexedSlices(reshape(g, (*sizes(rows), *sizes(table)[1:])), rows, ops.shape(table, dtypes.int64))


GATHER: Op = Op("gather", _gather, _infer_gather, _batch_gather, _gather_gradient)


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    """The slices of `params` at `indices` along `axis`. The first `batch_dims` axes of both are matched up.

    An index out of range, or below zero, is always an error, whatever `validate_indices` says.
    """
    if isinstance(params, RaggedTensor) or isinstance(indices, RaggedTensor):
        if axis or batch_dims:
            raise InvalidArgumentError("With ragged tensors, gather works only on axis 0 and without batch_dims.")
        if isinstance(indices, RaggedTensor):
            return indices.with_flat_values(gather(params, indices.flat_values))
        return ops.ragged.gather(params, integers("indices", indices))
    table, positions = (
        borrowed(params),
        integers("indices", borrowed(indices) if type(indices) is np.ndarray else indices),
    )
    batch_dims = whole_number(
        "batch_dims", batch_dims + positions.ndim if batch_dims < 0 else batch_dims, 0, positions.ndim
    )
    axis = axis_argument(batch_dims if axis is None else axis, table.ndim)
    if axis < batch_dims:
        raise InvalidArgumentError(f"axis must be at least batch_dims, {batch_dims}; got {axis}.")
    return apply(GATHER, table, positions, axis=axis, batch_dims=batch_dims)


def _flat_positions(coordinates: Dense, shape: Shape) -> Array:
    places = to_array(coordinates).astype(np.int64, copy=False)
    if (positions := flattened_coordinates(places, shape)) is None:
        places = on_host(places)
        first = places[((places < 0) | (places >= shape)).any(axis=-1)][0]
        raise InvalidArgumentError(f"Index {first.tolist()} is outside the shape {shape}.")
    return positions


_FLAT_POSITIONS = Op(
    "flat_positions", _flat_positions, lambda x, shape: Abstract(x.shape[:-1], np.int64), _flat_positions
)


def flattened(indices: Any, shape: Shape) -> tuple[Tensor, Shape]:
    """Coordinates into the first axes of `shape` as positions on one axis, and `shape` with those axes merged."""
    coordinates = integers("indices", indices)
    depth = whole_number(
        "The size of the last axis of indices", sizes(coordinates)[-1] if coordinates.ndim else -1, 0, len(shape)
    )
    return apply(_FLAT_POSITIONS, coordinates, shape=shape[:depth]), (math.prod(shape[:depth]), *shape[depth:])


@follows_inputs
def gather_nd(params: Any, indices: Any, batch_dims: int = 0, name: str | None = None) -> Tensor:
    """The slices of `params` at the coordinates on the last axis of `indices`."""
    table = operand(params)
    own, batch_dims = sizes(table), whole_number("batch_dims", batch_dims, 0, table.ndim - 1)
    positions, shape = flattened(indices, own[batch_dims:])
    return gather(reshape(table, own[:batch_dims] + shape), positions, batch_dims=batch_dims)


@follows_inputs
def scatter_nd(indices: Any, updates: Any, shape: Any, name: str | None = None) -> Tensor:
    """Zeros of `shape`, with `updates` added at the coordinates on the last axis of `indices`."""
    shape = sizes_argument("shape", shape)
    positions, flat = flattened(indices, shape)
    return reshape(ops.unsorted_segment_sum(updates, positions, flat[0]), shape)


@follows_inputs
def tensor_scatter_nd_add(tensor: Any, indices: Any, updates: Any, name: str | None = None) -> Tensor:
    """`tensor` with `updates` added at the coordinates in `indices`."""
    x = operand(tensor)
    return x + scatter_nd(indices, operand(updates, x.dtype), sizes(x))


@follows_inputs
def tensor_scatter_nd_update(tensor: Any, indices: Any, updates: Any, name: str | None = None) -> Tensor:
    """`tensor` with `updates` in place of the slices at the coordinates in `indices`. Of repeats, the last counts."""
    x = operand(tensor)
    positions, flat = flattened(indices, sizes(x))
    count = math.prod(sizes(positions))
    given = ops.ensure_shape(operand(updates, x.dtype), known(sizes(positions) + flat[1:]))
    new = reshape(given, (count, *flat[1:]))
    sources = ops.range(flat[0] + count, dtype=dtypes.int64)
    latest = ops.maximum(
        ops.unsorted_segment_max(sources[flat[0] :], reshape(positions, [-1]), flat[0]), sources[: flat[0]]
    )
    return reshape(gather(ops.concat([reshape(x, flat), new], 0), latest), sizes(x))


def _infer_mask(x: Any, mask: Any, axis: int) -> Abstract:
    end = axis + len(mask.shape)
    merged("boolean_mask", x.shape[axis:end], mask.shape)
    return Abstract((*x.shape[:axis], None, *x.shape[end:]), x.dtype)


def _mask(x: Dense, mask: Dense, axis: int) -> Dense:
    shape = tuple(math.prod(mask.shape) if size is None else size for size in _infer_mask(x, mask, axis).shape)
    return _gather(reshaped(x, shape), np.flatnonzero(to_array(mask)), axis, 0)


def _batch_mask(x: Dense, mask: Dense, axis: int) -> Any:
    if axis:
        return NotImplemented
    x, mask = batching.unshared([x, mask])
    return Ragged(_mask(x, mask, 0), splits_of(on_host(to_array(mask)).sum(axis=tuple(range(1, len(mask.shape))))))


_MASK: Op = Op("boolean_mask", _mask, _infer_mask, _batch_mask, _moved_back(lambda: _MASK))


def boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: str | None = None) -> Any:
    """The slices where `mask` is true, or not 0. It covers the axes from `axis` on, which merge into one."""
    if isinstance(tensor, RaggedTensor):
        if axis:
            raise InvalidArgumentError("A ragged tensor is masked from axis 0 only.")
        return ops.ragged.boolean_mask(tensor, mask)
    x, keep = borrowed(tensor), operand(mask)
    keep = keep if keep.dtype.is_bool else ops.cast(keep, dtypes.bool)
    if not keep.ndim:
        raise InvalidArgumentError("A mask needs at least one axis.")
    return apply(_MASK, x, keep, axis=axis_argument(axis or 0, x.ndim))


def _repeat(x: Dense, repeats: Dense, axis: int) -> Dense:
    return rearranged(x, lambda array: array.repeat(to_array(repeats).astype(np.intp, copy=False), axis))


_REPEAT: Op = Op(
    "repeat",
    _repeat,
    lambda x, repeats, axis: Abstract((*x.shape[:axis], None, *x.shape[axis + 1 :]), x.dtype),
    lambda x, repeats, axis: _repeat(x, _index(repeats, (0,)), axis + 1) if repeats.shape[0] == 1 else NotImplemented,
    _moved_back(lambda: _REPEAT),
)


@operator
def repeat(input: Any, repeats: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Repeat each slice along `axis`, or each value of the flattened tensor: all equally often, or each as listed."""
    x = operand(input)
    x = reshape(x, [-1]) if axis is None or not x.ndim else x
    axis = axis_argument(axis or 0, x.ndim)
    result = apply(_REPEAT, x, integers("repeats", repeats), axis=axis)
    if is_traced(result) and type(repeats) is int and (own := x.shape[axis]) is not None:
        result.set_shape([own * repeats if other == axis else None for other in range(x.ndim)])
    return result
