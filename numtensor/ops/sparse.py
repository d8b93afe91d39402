"""Ops on sparse tensors. The gradient of one is that of its values."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import bulk, coordinates
from numtensor.kernels.gpu.array import on_device, on_host
from numtensor.kernels.memory import allocate, copy_of, fill
from numtensor.ops.arguments import (
    Shape,
    axes_argument,
    axis_argument,
    known,
    merged,
    operand,
    require_kinds,
    sizes_argument,
)
from numtensor.tensor import dtypes
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import follows_inputs
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import Array, Dense, Sparse, combined, gpu_of, map_arrays, read_only, reshaped, to_array
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

__all__ = [
    "concat",
    "from_dense",
    "map_values",
    "reduce_sum",
    "reorder",
    "reshape",
    "retain",
    "sparse_dense_matmul",
    "to_dense",
    "transpose",
]


# The indices that sparse tensors have given out, by their `id` and the shape that they are within.
_GIVEN_OUT: weakref.WeakValueDictionary[tuple[int, Shape], Array] = weakref.WeakValueDictionary()


def _assemble(indices: Dense, values: Dense, shape: Shape, trusted: bool = False) -> Sparse:
    """`trusted` indices are within the shape, and no user can write to them."""
    places = on_host(to_array(indices))
    if len(values.shape) != 1 or (places.shape != (*values.shape, len(shape)) and (places.size or values.shape[0])):
        raise InvalidArgumentError(
            "A SparseTensor takes indices of shape (n, rank), n values and a dense_shape of rank sizes; "
            f"got shapes {places.shape} and {values.shape}, and {list(shape)}."
        )
    places = places.reshape(*values.shape, len(shape))
    if trusted or (id(indices), shape) in _GIVEN_OUT:
        return Sparse(places, values, shape)
    if coordinates.flattened(places := copy_of(places), shape) is None:  # Kernels trust the copy.
        outside = ((places < 0) | (places >= shape)).any(axis=1)
        raise InvalidArgumentError(
            f"Each value needs an index within dense_shape {list(shape)}; got {places[outside][:1].tolist()}."
        )
    return Sparse(places, values, shape)


_ASSEMBLE = Op(
    "sparse_tensor",
    _assemble,
    lambda indices, values, shape, trusted=False: Abstract(known(shape), values.dtype, sparse=True),
    gradient=lambda index, g, *_, **__: g if index else None,
)


@operator
def sparse_tensor(indices: Any, values: Any, dense_shape: Any, trusted: bool = False) -> SparseTensor:
    shape = sizes_argument("dense_shape", dense_shape)
    return apply(_ASSEMBLE, operand(indices, dtypes.int64), operand(values), shape=shape, trusted=trusted)


def _part(x: Sparse, part: str) -> Any:
    if part == "values":
        return map_arrays(x.values, read_only)
    if part == "shape":
        return on_device(np.array(x.shape, np.int64), gpu_of(x))
    indices = read_only(x.indices)
    _GIVEN_OUT[id(indices), x.shape] = indices
    return on_device(indices, gpu_of(x))


def _infer_part(x: Any, part: str) -> Abstract:
    shape = {"values": (None,), "indices": (None, len(x.shape)), "shape": (len(x.shape),)}[part]
    return Abstract(shape, x.dtype if part == "values" else np.int64)


_PART = Op(
    "sparse_part",
    _part,
    _infer_part,
    gradient=lambda _, g, *__, **___: g,
)


@operator
def sparse_part(x: SparseTensor, part: str) -> Tensor:
    return apply(_PART, x, part=part)


def _checked(x: Any) -> SparseTensor:
    if not isinstance(x, SparseTensor):
        raise DTypeError(f"Expected a SparseTensor; got a {type(x).__name__}. Convert it with nt.sparse.from_dense.")
    return x


def _sizes(x: Any) -> Shape:
    return tuple(x.dense_shape[axis] if size is None else size for axis, size in enumerate(_checked(x)._data.shape))


@operator
@follows_inputs
def at_entries(x: SparseTensor, dense: Any) -> Tensor:
    """The values of a dense tensor, broadcast to the shape of `x`, at the entries of `x`."""
    values = operand(dense, x.dtype)
    return ops.gather_nd(ops.broadcast_to(values, _sizes(x)), x.indices) if values.ndim else values


def _positions(x: SparseTensor) -> Tensor:
    """Each entry's place in row-major order."""
    return ops.indexing.flattened(x.indices, _sizes(x))[0]


def _to_dense(x: Sparse, filler: Dense, validate: bool) -> Dense:
    if math.prod(filler.shape) != 1:
        raise InvalidArgumentError(f"default_value must be a single value; got shape {filler.shape}.")
    size = math.prod(x.shape)

    def spread(pair: list[Array]) -> Array:
        out = allocate((size,), np.result_type(*pair), gpu=gpu_of(x))
        fill(out, pair[1])
        if not coordinates.put_in_order(out, x.indices, x.shape, values := pair[0].astype(out.dtype, copy=False)):
            bulk.put(out, positions(), values)
        return out.reshape(x.shape)

    def positions() -> Array:
        found = coordinates.flattened(x.indices, x.shape)
        if validate and np.count_nonzero(found[1:] <= found[:-1]) and not np.diff(np.sort(found)).all():
            raise InvalidArgumentError("An index is repeated, so the dense value there is not defined.")
        return found

    return combined([x.values, reshaped(filler, (1,))], spread)


def _dense_gradient(index: int, g: Tensor, y: Tensor, x: SparseTensor, filler: Tensor, validate: bool) -> Tensor:
    if not index:
        return ops.gather_nd(g, x.indices)
    filled = to_dense(x.with_values(ops.zeros_like(x.values)), 1, validate)
    return ops.reshape(ops.reduce_sum(g * filled), ops.shapes.sizes(filler))


_TO_DENSE = Op("to_dense", _to_dense, lambda x, *_, **__: Abstract(x.shape, x.dtype), gradient=_dense_gradient)


@follows_inputs
def to_dense(
    sp_input: SparseTensor, default_value: Any = None, validate_indices: bool = True, name: str | None = None
) -> Tensor:
    """The entries, with `default_value` or zero elsewhere. With `validate_indices`, a repeated index is an error."""
    dtype = _checked(sp_input).dtype
    filler = ops.zeros((), dtype) if default_value is None else operand(default_value, dtype)
    return apply(_TO_DENSE, sp_input, filler, validate=bool(validate_indices))


@follows_inputs
def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    """The values that are not zero, false or the empty string."""
    x = operand(tensor)
    kept = ops.where(ops.is_missing(x), True, x != ops.zeros((), x.dtype))
    values = ops.boolean_mask(ops.reshape(x, [-1]), ops.reshape(kept, [-1]))
    return sparse_tensor(ops.where(kept), values, ops.shapes.sizes(x), trusted=True)


def _picked(x: SparseTensor, entries: Tensor) -> SparseTensor:
    return sparse_tensor(ops.gather(x.indices, entries), ops.gather(x.values, entries), _sizes(x), trusted=True)


_ORDER = Op(
    "row_major_order",
    lambda x: on_device(coordinates.row_major_order(x.indices, x.shape), gpu_of(x)),
    lambda x: Abstract((None,), np.int64),
)


def reorder(sp_input: SparseTensor, name: str | None = None) -> SparseTensor:
    """The same entries in row-major order."""
    shape, data = _sizes(sp_input), sp_input._data
    if isinstance(data, Sparse) and coordinates.in_order(data.indices, shape):
        return sp_input
    return _picked(sp_input, apply(_ORDER, sp_input))


@follows_inputs
def retain(sp_input: SparseTensor, to_retain: Any) -> SparseTensor:
    """Only the entries for which `to_retain` is true."""
    return _picked(sp_input, ops.boolean_mask(ops.range(ops.size(sp_input.values, dtypes.int64)), to_retain))


def map_values(op: Callable[..., Any], sp_input: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
    """Replace the entries by `op(entries, *args, **kwargs)`."""
    return sp_input.with_values(op(sp_input.values, *args, **kwargs))


def reshape(sp_input: SparseTensor, shape: Any, name: str | None = None) -> SparseTensor:
    """The same entries in another shape, of which one size may be -1."""
    new = ops.shapes.resolved(tuple(map(int, _sizes(sp_input))), tuple(map(int, shape)))
    strides = operand(list(coordinates.strides_of(new)), dtypes.int64)
    indices = _positions(sp_input)[:, None]
    indices = indices if len(new) == 1 else indices // strides % operand(list(new), dtypes.int64)
    return SparseTensor(indices, sp_input.values, new)


def transpose(sp_input: SparseTensor, perm: Any = None, name: str | None = None) -> SparseTensor:
    """Put the axes in the order `perm`, by default reversed."""
    shape = _sizes(sp_input)
    order = ops.shapes.permutation(perm, len(shape))
    return reorder(
        SparseTensor(ops.gather(sp_input.indices, order, axis=1), sp_input.values, [shape[a] for a in order])
    )


def concat(
    axis: int, sp_inputs: Sequence[SparseTensor], expand_nonconcat_dims: bool = False, name: str | None = None
) -> SparseTensor:
    """Join along an axis. The other sizes must match, or with `expand_nonconcat_dims` become the largest."""
    shapes = ops.stack([operand(list(_sizes(part)), dtypes.int64) for part in sp_inputs])
    along = ops.one_hot(axis_argument(axis, sp_inputs[0].ndim), sp_inputs[0].ndim, dtype=dtypes.int64)
    others = ops.reduce_max(shapes, 0) * (1 - along)
    if not expand_nonconcat_dims and ops.reduce_any(shapes * (1 - along) != others):
        raise InvalidArgumentError("The shapes differ on another axis too. Pass expand_nonconcat_dims=True.")
    starts = ops.cumsum(shapes * along, exclusive=True)
    indices = ops.concat([part.indices + starts[n] for n, part in enumerate(sp_inputs)], 0)
    return reorder(
        SparseTensor(
            indices, ops.concat([part.values for part in sp_inputs], 0), others + ops.reduce_sum(shapes * along, 0)
        )
    )


@follows_inputs
def reduce_sum(
    sp_input: SparseTensor, axis: Any = None, keepdims: bool | None = None, *, name: str | None = None
) -> Tensor:
    """The dense sum along `axis`: one axis, a list, or None for all."""
    shape = _sizes(sp_input)
    axes = axes_argument(axis, len(shape))
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if len(kept) == 1:
        total = ops.unsorted_segment_sum(sp_input.values, sp_input.indices[:, kept[0]], shape[kept[0]])
    else:
        total = ops.scatter_nd(ops.gather(sp_input.indices, kept, axis=1), sp_input.values, [shape[a] for a in kept])
    return ops.reshape(total, [1 if axis in axes else size for axis, size in enumerate(shape)]) if keepdims else total


def _infer_product(x: Any, table: Any, first: int) -> Abstract:
    require_kinds("sparse_dense_matmul", x, "iuf")
    if len(x.shape) != 2 or len(table.shape) != 2:
        raise InvalidArgumentError(f"sparse_dense_matmul takes two matrices; got shapes {x.shape} and {table.shape}.")
    merged("sparse_dense_matmul", (x.shape[1 - first],), table.shape[:1])
    return Abstract((x.shape[first], table.shape[1]), x.dtype)


def _product(x: Sparse, table: Dense, first: int) -> Array:
    rows = _infer_product(x, table, first).shape[0]
    return ops.reductions.narrowed(
        coordinates.sparse_product(to_array(x.values), x.indices, first, to_array(table), rows), x.dtype
    )


def _product_gradient(index: int, g: Tensor, y: Tensor, x: SparseTensor, table: Tensor, first: int) -> Tensor:
    if index:
        return apply(_PRODUCT, x, g, first=1 - first)
    return ops.reduce_sum(ops.gather(g, x.indices[:, first]) * ops.gather(table, x.indices[:, 1 - first]), 1)


_PRODUCT: Op = Op("sparse_product", _product, _infer_product, gradient=_product_gradient)


@follows_inputs
def sparse_dense_matmul(
    sp_a: SparseTensor, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Tensor:
    """The product of a sparse and a dense matrix, either of which may be transposed first."""
    dense = operand(b, _checked(sp_a).dtype)
    return apply(_PRODUCT, sp_a, ops.transpose(dense) if adjoint_b else dense, first=int(adjoint_a))
