"""Asking for shapes, and moving values into other shapes."""

import math
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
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
    operand,
    same_shape,
    sizes_argument,
)
from numtensor.tensor import dtypes
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import Dense, rearranged, reshaped
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored, Tensor

__all__ = [
    "broadcast_to",
    "ensure_shape",
    "expand_dims",
    "identity",
    "is_tensor",
    "rank",
    "reshape",
    "shape",
    "size",
    "squeeze",
    "stop_gradient",
    "transpose",
]

SIZE = Op(
    "size_of_axis",
    lambda x, axis: np.array(x.shape[axis], np.int64),
    lambda x, axis: Abstract((), np.int64),
    lambda x, axis: np.array([x.shape[axis + 1]], np.int64),
)


def sizes(x: Tensor) -> Shape:
    """The size of each axis: an int, or a traced tensor where only a run will tell."""
    static = x._data.shape
    if not x.ndim or None not in static:
        return static
    return tuple(apply(SIZE, x, axis=axis) if size is None else size for axis, size in enumerate(static))


def _as_tensor(numbers: Any, dtype: Any) -> Tensor:
    dtype = index_dtype(dtype)
    traced = any(map(is_traced, numbers)) if isinstance(numbers, tuple) else is_traced(numbers)
    if traced:
        return ops.cast(operand(numbers), dtype)
    return operand(list(numbers) if isinstance(numbers, tuple) else numbers, dtype)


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
        if array.ndim or type(array) is not np.ndarray:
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
