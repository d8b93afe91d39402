"""The primitives of ragged tensors: putting values and rows together, taking them apart, and padding.

The gradient of a ragged tensor is that of its flat values.
"""

from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import bulk
from numtensor.kernels.gpu.array import on_device, on_host
from numtensor.ops.arguments import Size, integers, known, operand, size_argument
from numtensor.tensor.op import Op, apply
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import follows_inputs
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import (
    Array,
    Dense,
    Ragged,
    gpu_of,
    map_arrays,
    padded,
    read_only,
    sparse_of,
    splits_of,
    to_array,
)
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor


def _passed_on(index: int, g: Tensor, *_: Any, **__: Any) -> Tensor | None:
    return None if index else g


def _splits(partition: Array, form: str, count: int, rows: int | None) -> Array:
    if form == "row_lengths":
        return splits_of(partition)
    if form == "value_rowids":
        rows = int(partition.max(initial=-1)) + 1 if rows is None else rows
        if len(partition) != count or (partition[:1] < 0).any() or (partition[1:] < partition[:-1]).any():
            return np.array([-1])
        return bulk.search(partition, np.arange(rows + 1), "left")
    if form == "row_starts":
        return np.append(partition, count)
    if form == "row_limits":
        return np.append(0, partition)
    return partition


def _partition(values: Dense | Ragged, partition: Dense, form: str, rows: int | None) -> Ragged:
    given = on_host(to_array(partition)).astype(np.int64, copy=False)
    if values.shape and given.ndim == 1:
        splits = _splits(given, form, values.shape[0], rows)
        if len(splits) and splits[0] == 0 and splits[-1] == values.shape[0] and (splits[1:] >= splits[:-1]).all():
            return Ragged(values, splits)
    raise InvalidArgumentError(f"The {form} {given} do not divide values of shape {values.shape} into rows, in order.")


def _infer_partition(values: Any, partition: Any, form: str, rows: Size) -> Abstract:
    count = known([rows])[0] if form == "value_rowids" else partition.shape[0]
    count = count - 1 if count is not None and form == "row_splits" else count
    return Abstract((count, None, *values.shape[1:]), values.dtype, Abstract.of(values).ragged_rank + 1)


_PARTITION = Op("partition", _partition, _infer_partition, gradient=_passed_on)


@operator
def partitioned(values: Any, partition: Any, form: str, rows: Any = None) -> RaggedTensor:
    inner = values if isinstance(values, RaggedTensor) else operand(values)
    return apply(
        _PARTITION,
        inner,
        integers(form, partition),
        form=form,
        rows=None if rows is None else size_argument("nrows", rows),
    )


def _in_rows(values: Dense | Ragged, rows: Ragged) -> Ragged:
    if values.shape[:1] != rows.values.shape[:1]:
        raise InvalidArgumentError(f"Values of shape {values.shape} do not fill rows that hold {rows.values.shape[0]}.")
    return Ragged(values, rows.splits)


_IN_ROWS = Op(
    "in_rows",
    _in_rows,
    lambda values, rows: _infer_partition(values, rows, "row_lengths", None),
    gradient=_passed_on,
)


@operator
def with_values(rows: RaggedTensor, values: Any) -> RaggedTensor:
    return apply(_IN_ROWS, values if isinstance(values, RaggedTensor) else operand(values), rows)


def _values(x: Ragged, *same_rows: Ragged) -> Dense | Ragged:
    for other in same_rows:
        if other.splits is not x.splits and not np.array_equal(other.splits, x.splits):
            raise InvalidArgumentError(f"Ragged rows of lengths {x.lengths} and {other.lengths} do not match.")
    return map_arrays(x.values, read_only)


_VALUES = Op(
    "ragged_values",
    _values,
    lambda x, *_: Abstract((None, *x.shape[2:]), x.dtype, x.ragged_rank - 1),
    gradient=_passed_on,
)
_SPLITS = Op(
    "row_splits",
    lambda x: on_device(read_only(x.splits), gpu_of(x)),
    lambda x: Abstract([None if x.shape[0] is None else x.shape[0] + 1], np.int64),
)
_LENGTHS = Op("row_lengths", lambda x: on_device(x.lengths, gpu_of(x)), lambda x: Abstract(x.shape[:1], np.int64))
_LONGEST = Op(
    "longest_row", lambda x: on_device(np.array(x.lengths.max(initial=0)), gpu_of(x)), lambda x: Abstract((), np.int64)
)


@operator
def ragged_values(x: RaggedTensor, *same_rows: RaggedTensor) -> Any:
    """`x.values`, after a check that the other tensors have rows of the same lengths."""
    return apply(_VALUES, x, *same_rows)


@operator
def row_splits(x: RaggedTensor) -> Tensor:
    return apply(_SPLITS, x)


@operator
def row_lengths(x: RaggedTensor) -> Tensor:
    return apply(_LENGTHS, x)


@operator
@follows_inputs
def bounding_shape(x: RaggedTensor) -> Tensor:
    inner = x.values.bounding_shape() if x.ragged_rank > 1 else ops.shape(x.values, "int64")
    return ops.concat([[x.nrows(), apply(_LONGEST, x)], inner[1:]], 0)


def _pad_gradient(index: int, g: Tensor, y: Tensor, x: RaggedTensor, filler: Tensor, width: Size) -> Tensor:
    real = ops.sequence_mask(x.row_lengths(), width)
    return ops.shapes.sum_to(ops.boolean_mask(g, ~real), filler) if index else ops.boolean_mask(g, real)


_PAD = Op(
    "pad_rows",
    padded,
    lambda x, filler, width: Abstract((x.shape[0], *known([width]), *x.shape[2:]), x.dtype),
    gradient=_pad_gradient,
)


def _to_tensor(x: Any, filler: Tensor, shape: list[Size]) -> Tensor:
    """`x` was cut to `shape` already. A size of None is that of the longest row."""
    if isinstance(x, RaggedTensor):
        rows = x if x.ndim == 2 else x.with_values(_to_tensor(x.values, filler, [None, *shape[2:]]))
        x = apply(
            _PAD, rows, filler, width=size_argument("shape", apply(_LONGEST, x) if shape[1] is None else shape[1])
        )
    for axis, wanted in enumerate(shape):
        own = ops.shapes.sizes(x)
        if wanted is not None and (None in known([wanted, own[axis]]) or wanted > own[axis]):
            rest = ops.broadcast_to(filler, (*own[:axis], wanted - own[axis], *own[axis + 1 :]))
            x = ops.ensure_shape(
                ops.concat([x, rest], axis), known([wanted if a == axis else None for a in range(x.ndim)])
            )
    return x


@operator
@follows_inputs
def ragged_to_tensor(x: RaggedTensor, default_value: Any, shape: Any) -> Tensor:
    filler = ops.zeros((), x.dtype) if default_value is None else operand(default_value, x.dtype)
    if shape is None:
        return _to_tensor(x, filler, [None] * x.ndim)
    wanted = [
        None if size is None or (type(size) is int and size < 0) else size_argument("shape", size) for size in shape
    ]
    if len(wanted) != x.ndim:
        raise InvalidArgumentError(f"shape must have a size, or None, for each of the {x.ndim} axes; got {shape}.")
    return _to_tensor(x[tuple(map(slice, wanted))], filler, wanted)


@operator
@follows_inputs
def ragged_from_tensor(tensor: Any, lengths: Any = None, padding: Any = None, ragged_rank: int = 1) -> RaggedTensor:
    x = operand(tensor)
    if not 0 < ragged_rank < x.ndim or (lengths is not None and (padding is not None or ragged_rank > 1)):
        raise InvalidArgumentError(
            f"Shape {x.shape} cannot have {ragged_rank} ragged axes, or lengths came with padding or a ragged_rank."
        )
    rows, width, *inner = ops.shapes.sizes(x)
    if ragged_rank == 1 and padding is not None:
        real = ops.reduce_any(x != padding, list(range(2, x.ndim)))
        lengths = ops.reduce_max(ops.where(real, ops.range(1, width + 1, dtype="int64"), 0), 1)
    if lengths is not None:
        kept = ops.clip_by_value(ops.cast(integers("lengths", lengths), "int64"), 0, width)
        return RaggedTensor.from_row_lengths(ops.boolean_mask(x, ops.sequence_mask(kept, width)), kept)
    values: Any = ops.reshape(x, (rows * width, *inner))
    values = values if ragged_rank == 1 else ragged_from_tensor(values, None, padding, ragged_rank - 1)
    return RaggedTensor.from_row_lengths(values, ops.fill([rows], ops.cast(width, "int64")))


_TO_SPARSE = Op(
    "ragged_to_sparse",
    sparse_of,
    lambda x: Abstract(x.shape, x.dtype, sparse=True),
    gradient=lambda _, g, y, x: ops.reshape(g, ops.shapes.sizes(x.flat_values)),
)


@operator
def ragged_to_sparse(x: RaggedTensor) -> SparseTensor:
    return apply(_TO_SPARSE, x)


@operator
def ragged_from_sparse(x: SparseTensor) -> RaggedTensor:
    if x.ndim != 2:
        raise InvalidArgumentError(f"Only a sparse matrix becomes ragged rows; got shape {x.shape}.")
    rows = RaggedTensor.from_value_rowids(x.values, x.indices[:, 0], x.dense_shape[0])
    if ops.reduce_any(ops.ragged.range(rows.row_lengths()).values != x.indices[:, 1]):
        raise InvalidArgumentError("The entries are not all at the starts of their rows. Use nt.sparse.to_dense.")
    return rows
