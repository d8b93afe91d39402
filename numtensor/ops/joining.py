"""Joining, cutting, repeating and padding along axes."""

import functools
import itertools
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
    is_traced,
    known,
    merged,
    of_one_dtype,
    operand,
    size_argument,
    sizes_argument,
)
from numtensor.ops.shapes import broadcast_to, ensure_shape, identity, reshape, sizes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import Array, Dense, combined, concatenated, gpu_of, reshaped
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored, Tensor

__all__ = ["concat", "pad", "reverse", "roll", "split", "stack", "tile", "unstack"]

_FEW = 1 << 12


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
        out = allocate(_infer_pad(x, filler, widths).shape, np.result_type(*arrays), gpu=gpu_of(x))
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
