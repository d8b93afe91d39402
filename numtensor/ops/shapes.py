"""Asking for shapes, and moving values into other shapes."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.memory import allocate, copy_into
from numtensor.ops import batching
from numtensor.ops.arguments import (
    Shape,
    axes_argument,
    axis_argument,
    broadcast_shape,
    index_dtype,
    is_traced,
    known,
    merged,
    of_one_dtype,
    operand,
    same_shape,
    size_argument,
    sizes_argument,
)
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import Array, Dense, combined, concatenated, rearranged, reshaped
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored, Tensor

__all__ = [
    "broadcast_to",
    "concat",
    "ensure_shape",
    "expand_dims",
    "identity",
    "is_tensor",
    "pad",
    "rank",
    "reshape",
    "reverse",
    "roll",
    "shape",
    "size",
    "split",
    "squeeze",
    "stack",
    "stop_gradient",
    "tile",
    "transpose",
    "unstack",
]

_FEW = 1 << 12

SIZE = Op(
    "size_of_axis",
    lambda x, axis: np.array(x.shape[axis], np.int64),
    lambda x, axis: Abstract((), np.int64),
    lambda x, axis: np.array([x.shape[axis + 1]], np.int64),
)


def sizes(x: Tensor) -> Shape:
    """The size of each axis: an int, or a traced tensor where only a run will tell."""
    static = x._data.shape
    if None not in static:
        return static
    return tuple(apply(SIZE, x, axis=axis) if size is None else size for axis, size in enumerate(static))


def _as_tensor(numbers: Any, dtype: Any) -> Tensor:
    dtype = index_dtype(dtype)
    traced = any(map(is_traced, numbers)) if isinstance(numbers, tuple) else is_traced(numbers)
    return (
        ops.cast(operand(numbers), dtype)
        if traced
        else operand(list(numbers) if isinstance(numbers, tuple) else numbers, dtype)
    )


def shape(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> Tensor:
    """The size of each axis, as a tensor. Unlike `tensor.shape`, it is never unknown in a trace."""
    if isinstance(input, SparseTensor):
        return ops.cast(input.dense_shape, index_dtype(out_type))
    return _as_tensor(sizes(operand(input)), out_type)


@operator
def size(input: Any, out_type: Any = dtypes.int32, name: str | None = None) -> Tensor:
    """The number of values, as a tensor."""
    if isinstance(input, SparseTensor):
        return ops.reduce_prod(shape(input, out_type))
    return _as_tensor(
        math.prod(sizes(operand(input.flat_values if isinstance(input, RaggedTensor) else input))), out_type
    )


def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of axes, as a tensor."""
    return operand((input if isinstance(input, Stored) else operand(input)).ndim)


def is_tensor(x: Any) -> bool:
    """Whether `x` is a dense, ragged or sparse tensor or a variable."""
    return isinstance(x, Stored)


def _checked_shape(x: Any, shape: Shape | None) -> Any:
    return x.shape if shape is None else shape if x.shape is None else merged("ensure_shape", x.shape, shape)


def _ensure_shape(x: Dense, shape: Shape | None) -> Dense:
    _checked_shape(x, shape)
    return x


_ENSURE_SHAPE = Op(
    "ensure_shape",
    _ensure_shape,
    lambda x, shape: Abstract(_checked_shape(x, shape), x.dtype),
    lambda x, shape: _ensure_shape(x, None if shape is None else (None, *shape)),
    lambda _, g, y, x, shape: g,
)
_STOP_GRADIENT = Op("stop_gradient", lambda x: x, same_shape, lambda x: x, per_value=True)


@operator
def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """`x`, or an error if it does not fit `shape`. In a trace, the result's shape is then known."""
    wanted = TensorShape(shape)
    return apply(_ENSURE_SHAPE, operand(x), shape=tuple(wanted) if wanted else None)


def identity(input: Any, name: str | None = None) -> Any:
    """A tensor of the same values; for a variable, its present ones."""
    return input if isinstance(input, RaggedTensor | SparseTensor) else ensure_shape(input, None)


def stop_gradient(input: Any, name: str | None = None) -> Any:
    """The same values, as a constant to gradient tapes."""
    return ops.ragged.map_flat_values(lambda flat: apply(_STOP_GRADIENT, operand(flat)), input)


def resolved(own: Shape | None, wanted: Shape) -> Shape:
    """`wanted` with its -1 worked out, as far as the sizes are known."""
    if own is None or None in own or None in wanted:
        return tuple(None if size == -1 else size for size in wanted)
    count, given = math.prod(own), math.prod(wanted)
    free = wanted.count(-1)
    if not free and given == count and min(wanted, default=0) >= 0:
        return wanted
    if free == 1 and min(wanted) == -1 and (given and not count % given):
        return tuple(count // -given if size == -1 else size for size in wanted)
    raise InvalidArgumentError(f"The {count} values of shape {own} cannot take the shape {wanted}.")


_RESHAPE = Op(
    "reshape",
    lambda x, shape: reshaped(x, resolved(x.shape, shape)),
    lambda x, shape: Abstract(resolved(x.shape, known(shape)), x.dtype),
    lambda x, shape: reshaped(x, (x.shape[0], *resolved(x.shape[1:], shape))),
    lambda _, g, y, x, shape: reshape(g, sizes(x)),
)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same values in another shape, of which one size may be -1 for whatever fits."""
    return apply(_RESHAPE, operand(tensor), shape=sizes_argument("shape", shape, -1))


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Any:
    """Insert an axis of size 1."""
    if isinstance(input, RaggedTensor):
        return input[(slice(None),) * axis_argument(axis, input.ndim + 1) + (None,)]
    x = operand(input)
    own, axis = sizes(x), axis_argument(axis[0] if isinstance(axis, list) and len(axis) == 1 else axis, x.ndim + 1)
    return apply(_RESHAPE, x, shape=(*own[:axis], 1, *own[axis:]))


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Remove the named axes of size 1, or all of them."""
    x = operand(input)
    static = x._data.shape
    if axis is None or (isinstance(axis, list | tuple) and not axis):
        static = x._concrete().shape if None in static else static
        axis = [axis for axis, size in enumerate(static) if size == 1]
    axes = axes_argument(axis, x.ndim)
    if any(static[axis] not in (1, None) for axis in axes):
        raise InvalidArgumentError(f"Only an axis of size 1 can be squeezed; got axis {axis} of shape {static}.")
    return apply(_RESHAPE, x, shape=tuple(size for axis, size in enumerate(sizes(x)) if axis not in axes))


def _transpose(x: Dense, order: tuple[int, ...]) -> Dense:
    return rearranged(x, lambda array: array.transpose(order))


_TRANSPOSE = Op(
    "transpose",
    _transpose,
    lambda x, order: Abstract([x.shape[axis] for axis in order], x.dtype),
    lambda x, order: _transpose(x, (0, *(axis + 1 for axis in order))),
    lambda _, g, y, x, order: transpose(g, np.argsort(order)),
)


def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = None) -> Tensor:
    """Put the axes in the order `perm`, by default reversed. Real numbers are their own conjugates."""
    x = operand(a)
    return apply(_TRANSPOSE, x, order=permutation(perm, x.ndim))


def permutation(perm: Any, rank: int) -> tuple[int, ...]:
    order = tuple(reversed(range(rank)) if perm is None else [axis_argument(axis, rank) for axis in perm])
    if len(set(order)) != rank or len(order) != rank:
        raise InvalidArgumentError(f"perm must name each of the {rank} axes once; got {list(order)}.")
    return order


def _broadcast(x: Dense, shape: Shape) -> Dense:
    def move(array: Any) -> Any:
        if array.ndim:
            return np.broadcast_to(array, shape)
        return np.ndarray(shape, array.dtype, array.tobytes(), strides=(0,) * len(shape))  # Several times quicker.

    return rearranged(x, move)


def _infer_broadcast(x: Any, shape: Shape) -> Abstract:
    return Abstract(
        merged("broadcast_to", broadcast_shape("broadcast_to", x.shape, known(shape)), known(shape)), x.dtype
    )


_BROADCAST = Op(
    "broadcast_to",
    _broadcast,
    _infer_broadcast,
    lambda x, shape: _broadcast(batching.to_rank(x, len(shape) + 1), (x.shape[0], *shape)),
    lambda _, g, y, x, shape: sum_to(g, x),
)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Repeat along axes of size 1, and along new axes in front, without a copy."""
    return apply(_BROADCAST, operand(input), shape=sizes_argument("shape", shape))


def _sum_to(x: Dense, shape: Shape) -> Dense:
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
    return reshaped(ops.reductions.REDUCE.evaluate(x, how="sum", axes=axes), shape)


_SUM_TO = Op(
    "sum_to",
    _sum_to,
    lambda x, shape: Abstract(known(shape), x.dtype),
    lambda x, shape: reshaped(
        _sum_to(x, (x.shape[0], *[1] * (len(x.shape) - 1 - len(shape)), *shape)), (x.shape[0], *shape)
    ),
    lambda _, g, y, x, shape: broadcast_to(g, sizes(x)),
)


def sum_to(g: Tensor, x: Tensor) -> Tensor:
    """Undo the broadcasting of `x` on a gradient."""
    return g if g._data.shape == x._data.shape and None not in x._data.shape else apply(_SUM_TO, g, shape=sizes(x))


def _infer_concat(*parts: Any, axis: int) -> Abstract:
    shape = [*parts[0].shape[:axis], None, *parts[0].shape[axis + 1 :]]
    for part in parts:
        shape = list(merged("concat", tuple(shape), part.shape))
        shape[axis] = None
    lengths = [part.shape[axis] for part in parts]
    shape[axis] = None if None in lengths else sum(lengths)
    return Abstract(shape, parts[0].dtype)


def _concat(*parts: Any, axis: int) -> Dense:
    if all(type(part) is np.ndarray and part.size < _FEW for part in parts):
        return np.concatenate(parts, axis)
    if len({(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        _infer_concat(*parts, axis=axis)
    return concatenated(parts, axis)


def _concat_gradient(index: int, g: Tensor, y: Tensor, *parts: Tensor, axis: int) -> Tensor:
    start = sum(sizes(part)[axis] for part in parts[:index])
    return _along(g, axis, slice(start, start + sizes(parts[index])[axis]))


def _along(x: Tensor, axis: int, part: Any) -> Tensor:
    return x[(slice(None),) * axis + (part,)]


_CONCAT = Op("concat", _concat, _infer_concat, batching.on_next_axis(_concat), _concat_gradient)


@operator
def concat(values: Sequence[Any], axis: Any, name: str | None = None) -> Any:
    """Join tensors, dense or ragged, along an axis."""
    if isinstance(values, Stored):
        return identity(values)
    if RaggedTensor in map(type, values):
        return ops.ragged.concat(values, axis)
    parts = of_one_dtype(values)
    return apply(_CONCAT, *parts, axis=axis_argument(axis, parts[0].ndim))


def _infer_stack(*parts: Any, axis: int) -> Abstract:
    shape = functools.reduce(functools.partial(merged, "stack"), [part.shape for part in parts])
    return Abstract((*shape[:axis], len(parts), *shape[axis:]), parts[0].dtype)


def _stack(*parts: Any, axis: int) -> Dense:
    shape = parts[0].shape
    if all(type(part) is np.ndarray and part.shape == shape for part in parts) and parts[0].size < _FEW:
        return np.array(parts).transpose(*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1))
    _infer_stack(*parts, axis=axis)
    return concatenated([reshaped(part, (*shape[:axis], 1, *shape[axis:])) for part in parts], axis)


_STACK = Op("stack", _stack, _infer_stack, batching.on_next_axis(_stack), lambda n, g, *_, axis: _along(g, axis, n))


@operator
def stack(values: Sequence[Any], axis: Any = 0, name: str | None = None) -> Any:
    """Join tensors of one shape along a new axis."""
    if RaggedTensor in map(type, values):
        return ops.ragged.stack(values, axis)
    if not len(values):
        return operand([])
    parts = of_one_dtype(list(values))
    return apply(_STACK, *parts, axis=axis_argument(axis, parts[0].ndim + 1))


def unstack(value: Any, num: int | None = None, axis: Any = 0, name: str | None = None) -> list[Tensor]:
    """The slices along an axis. `num` is their number, which a trace may not know."""
    x = operand(value)
    axis = axis_argument(axis, x.ndim)
    if num is not None:
        x = ensure_shape(x, [num if other == axis else None for other in range(x.ndim)])
    return [_along(x, axis, position) for position in range(whole_number("The size of the axis", sizes(x)[axis]))]


def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str | None = None
) -> list[Tensor]:
    """Cut along an axis: into a number of equal parts, or into parts of given sizes, of which one may be -1."""
    x = operand(value)
    axis = axis_argument(axis, x.ndim)
    if not hasattr(num_or_size_splits, "__len__") or getattr(num_or_size_splits, "ndim", None) == 0:
        own, count = sizes(x), whole_number("The number of parts", num_or_size_splits, least=1)
        return unstack(reshape(x, (*own[:axis], count, own[axis] // count, *own[axis + 1 :])), num, axis)
    total, lengths = sizes(x)[axis], list(sizes_argument("the splits", num_or_size_splits, -1))
    if -1 in known(lengths):
        lengths[known(lengths).index(-1)] = total - sum(lengths) - 1
    if sum(lengths) != total or min(size or 0 for size in known(lengths)) < 0 or num not in (None, len(lengths)):
        raise InvalidArgumentError(f"Axis {axis} of shape {x.shape} cannot be split into {num_or_size_splits}.")
    return [_along(x, axis, slice(*ends)) for ends in itertools.pairwise([0, *itertools.accumulate(lengths)])]


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """Repeat the whole tensor `multiples[i]` times along axis `i`."""
    x, times = operand(input), sizes_argument("multiples", multiples)
    if len(times) != x.ndim:
        raise InvalidArgumentError(f"tile needs one multiple for each of the {x.ndim} axes; got {len(times)}.")
    pairs = list(zip(times, sizes(x), strict=True))
    spread = broadcast_to(reshape(x, [n for _, size in pairs for n in (1, size)]), [n for pair in pairs for n in pair])
    return reshape(spread, [count * size for count, size in pairs])


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """Reverse the order along each of the listed axes."""
    x = operand(tensor)
    axes = axes_argument(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if axis in axes else None) for axis in range(x.ndim))]


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Move values `shift` places along each `axis`; those that fall off the end come back in front."""
    x = operand(input)
    for places, along in zip(sizes_argument("shift", shift, None), sizes_argument("axis", axis, None), strict=True):
        along = axis_argument(along, x.ndim)
        cut = -places % ops.maximum(sizes(x)[along], 1) if is_traced(x) else -places % max(sizes(x)[along], 1)
        x = concat([_along(x, along, slice(cut, None)), _along(x, along, slice(cut))], along)
    return x


def _infer_pad(x: Any, filler: Any, widths: tuple[Shape, ...]) -> Abstract:
    parts = [known([size, *pair]) for size, pair in zip(x.shape, widths, strict=True)]
    return Abstract([None if None in part else sum(part) for part in parts], x.dtype)


def _inside(shape: Shape, widths: tuple[Shape, ...]) -> Any:
    return tuple(slice(before, before + size) for size, (before, _) in zip(shape, widths, strict=True))


def _pad(x: Dense, filler: Dense, widths: tuple[Shape, ...]) -> Dense:
    def move(arrays: list[Array]) -> Array:
        out = allocate(_infer_pad(x, filler, widths).shape, np.result_type(*arrays))
        copy_into(out, np.broadcast_to(arrays[1], out.shape))
        copy_into(out[(*_inside(x.shape, widths), ...)], arrays[0])
        return out

    return combined([x, filler], move)


def _pad_gradient(index: int, g: Tensor, y: Tensor, x: Tensor, filler: Tensor, widths: tuple[Shape, ...]) -> Tensor:
    inside = g[_inside(sizes(x), widths)]
    return ops.reduce_sum(g) - ops.reduce_sum(inside) if index else inside


def _batch_pad(x: Dense, filler: Dense, widths: tuple[Shape, ...]) -> Dense:
    return _pad(batching.unshared([x, filler])[0], batching.to_rank(filler, len(x.shape)), ((0, 0), *widths))


_PAD = Op("pad", _pad, _infer_pad, _batch_pad, _pad_gradient)


def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0, name: str | None = None
) -> Tensor:
    """Add `paddings[i] = [before, after]` values on axis `i`: constants, or a "REFLECT" or "SYMMETRIC" mirror."""
    x, mode = operand(tensor), mode.upper()
    widths = [[size_argument("A padding", width) for width in pair] for pair in paddings]
    if len(widths) != x.ndim or any(len(pair) != 2 for pair in widths):
        raise InvalidArgumentError(f"paddings must hold [before, after] for each of the {x.ndim} axes; got {paddings}.")
    if mode not in ("CONSTANT", "REFLECT", "SYMMETRIC"):
        raise InvalidArgumentError(f"mode must be 'CONSTANT', 'REFLECT' or 'SYMMETRIC'; got {mode!r}.")
    if mode == "CONSTANT":
        blank = type(constant_values) is int and not constant_values
        filler = ops.zeros((), x.dtype) if blank else ensure_shape(operand(constant_values, x.dtype), [])
        return apply(_PAD, x, filler, widths=tuple(map(tuple, widths)))
    edge = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(widths):
        if known((before, after)) != (0, 0):
            last = sizes(x)[axis] - edge
            if before > last or after > last:
                raise InvalidArgumentError(
                    f"Axis {axis} of shape {x.shape} has too few values to mirror for {paddings}."
                )
            ends = [
                reverse(_along(x, axis, part), [axis])
                for part in (slice(edge, edge + before), slice(last - after, last))
            ]
            x = concat([ends[0], x, ends[1]], axis)
    return x
