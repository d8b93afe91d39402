"""Turning the elements of a block into batches, and batches back into elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.data.blocks import Block
from numtensor.data.node import Node, Signature
from numtensor.errors import DTypeError, InvalidArgumentError, prefixed
from numtensor.kernels import bulk
from numtensor.kernels.memory import allocate
from numtensor.tensor import nest
from numtensor.tensor.dtypes import BY_NUMPY, DType
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.storage import (
    Array,
    Ragged,
    Sparse,
    combined,
    concatenated,
    gpu_of,
    reshaped,
    slice_rows,
    splits_of,
)
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tracing import columns
from numtensor.tracing.columns import DENSE, Column, Listed


class Collator:
    """Stacks the elements of `parent`. Rows of a ragged tensor become a ragged tensor again."""

    name = "batch"

    def __init__(self, parent: Node) -> None:
        self._parent = parent

    def __call__(self, block: Block, size: int) -> Block:
        """Batches of `size`, which divides the number of elements."""
        signature, batches = self._parent.signature, []
        for place, column in enumerate(block.columns):
            try:
                batches.append(self._column(place, column, signature.kinds[place], size))
            except InvalidArgumentError as error:
                raise prefixed(error, nest.describe(signature.structure.paths()[place])) from None
        return Block(batches, block.count // size)

    def signature(self, size: int | None) -> Signature:
        structure, kinds = self._parent.signature
        if any(type(kind) is not Abstract for kind in kinds):
            raise DTypeError("Windows cannot be batched as they are. Use flat_map(lambda window: window.batch(size)).")
        return Signature(structure, [self._kind(place, kind, size) for place, kind in enumerate(kinds)])

    def contents(self) -> Any:
        return {name: value for name, value in vars(self).items() if name != "_parent"}

    def _ragged_rank(self, kind: Abstract) -> int:
        return kind.ragged_rank + (kind.is_row or kind.ragged_rank > 0)

    def _kind(self, place: int, kind: Abstract, size: int | None) -> Abstract:
        rank = self._ragged_rank(kind)
        shape = None if kind.shape is None else (size, *[None] * rank, *kind.shape[rank:])
        return Abstract(shape, kind.dtype, rank, kind.sparse)

    def _column(self, place: int, column: Column, kind: Abstract, size: int) -> Column:
        count = column.shape[0]
        if type(column) is np.ndarray and column.ndim == 1:
            return column.reshape(-1, size)
        if rank := self._ragged_rank(kind):
            return Ragged(_ragged_rows(column, rank), np.arange(0, count + 1, size))
        if not isinstance(column, DENSE) and not isinstance(column := columns.evened(column), DENSE):
            return Listed([_stacked(columns.sliced(column, start, start + size)) for start in range(0, count, size)])
        return reshaped(column, (count // size, size, *column.shape[1:]))


def _stacked(column: Column) -> Any:
    batch = columns.evened(column)
    if isinstance(batch, DENSE):
        return batch
    items = list(columns.elements(batch))
    if isinstance(items[0], Sparse):
        owners = np.arange(len(items)).repeat([len(item.indices) for item in items])
        indices = np.column_stack([owners, np.concatenate([item.indices for item in items])])
        shape = np.max([item.shape for item in items], axis=0).astype(int).tolist()
        return Sparse(indices, concatenated([item.values for item in items]), (len(items), *shape))
    first, second = list(dict.fromkeys(item.shape for item in items))[:2]
    raise InvalidArgumentError(
        f"Elements of shapes {first} and {second} cannot be stacked. Use padded_batch or ragged_batch, or for batches "
        "of batches drop_remainder=True."
    )


def _ragged_rows(column: Column, rank: int) -> Ragged:
    """The column as a tensor with `rank` ragged axes."""
    if isinstance(column, Listed):
        return concatenated([_ragged_rows(columns.packed([item]), rank) for item in column.items])
    rows = columns.as_rows(column)
    return rows if rank == 1 else Ragged(_ragged_rows(rows.values, rank - 1), rows.splits)


class RaggedCollator(Collator):
    """Axes are ragged up to the last whose size may vary."""

    name = "ragged_batch"

    def _ragged_rank(self, kind: Abstract) -> int:
        if kind.shape is None:
            raise InvalidArgumentError("ragged_batch needs to know each component's rank. Use set_shape in the map.")
        varying = [
            axis + 1 for axis, size in enumerate(kind.shape) if size is None or (not axis and not self._parent.exact)
        ]
        return 0 if kind.sparse else max(varying, default=0)


class PaddingCollator(Collator):
    """Pads each axis to its size in `shapes`, or where that is None to the largest in the batch."""

    name = "padded_batch"

    def __init__(self, parent: Node, shapes: Any, values: Any, unknown_size: int | None = None) -> None:
        super().__init__(parent)
        structure, kinds = parent.signature
        if any(kind.ragged_rank or kind.sparse for kind in kinds):
            raise DTypeError("padded_batch takes dense tensors. Use batch, or convert them with to_tensor or to_dense.")
        if shapes is None:
            given = [kind.shape if parent.exact or kind.shape is None else [None] * len(kind.shape) for kind in kinds]
        else:
            given = structure.leaves(shapes)
        self.shapes = [_padded_shape(shape, unknown_size) for shape in given]
        each = structure.leaves(values) if isinstance(values, tuple | list | dict) else [values] * len(kinds)
        self.fillers = [_filler(value, BY_NUMPY[kind.dtype]) for value, kind in zip(each, kinds, strict=True)]

    def _kind(self, place: int, kind: Abstract, size: int | None) -> Abstract:
        shape = self.shapes[place]
        if None not in (shape, kind.shape) and len(shape) != len(kind.shape):
            raise InvalidArgumentError(f"The padded shape {shape} does not have the axes of the shape {kind.shape}.")
        return Abstract(None if shape is None else (size, *shape), kind.dtype)

    def _column(self, place: int, column: Column, kind: Abstract, size: int) -> Column:
        shape, filler = self.shapes[place], self.fillers[place]
        if not isinstance(column, Listed):
            wanted = (None,) * (len(column.shape) - 1) if shape is None else shape
            if len(wanted) == len(column.shape) - 1 and all(
                n in (None, own) for n, own in zip(wanted[1:], column.shape[2:], strict=True)
            ):
                if isinstance(column, DENSE) and (not wanted or wanted[0] in (None, column.shape[1])):
                    return reshaped(column, (column.shape[0] // size, size, *column.shape[1:]))
                return _padded_rows(columns.as_rows(column), filler, wanted[0], size)
        items = list(columns.elements(column))
        return columns.packed(
            [padded_items(items[start : start + size], filler, shape) for start in range(0, len(items), size)]
        )


def _filler(value: Any, dtype: DType) -> Any:
    return (ops.zeros((), dtype) if value is None else ops.ensure_shape(ops.arguments.operand(value, dtype), []))._data


def _padded_shape(shape: Any, unknown_size: int | None) -> Any:
    if shape is None or (isinstance(shape, TensorShape) and not shape):
        return None
    sizes = shape if hasattr(shape, "__iter__") else [shape]
    return tuple(unknown_size if size is None or size < 0 else int(size) for size in sizes)


def _too_large(shape: Any, padded: Any) -> InvalidArgumentError:
    return InvalidArgumentError(f"An element of shape {shape} does not fit the padded shape {padded}. Cut it first.")


def _padded_rows(rows: Any, filler: Any, width: int | None, size: int) -> Column:
    """Pad the first axis of all the batches in one buffer."""
    lengths, inner = rows.lengths, rows.shape[2:]
    widths = lengths.reshape(-1, size).max(axis=1)
    if width is not None:
        if widths.max() > width:
            raise _too_large((int(widths.max()), *inner), (width, *inner))
        widths[:] = width
    places = splits_of(widths.repeat(size))

    def pad(arrays: list[Array]) -> Array:
        out = allocate((int(places[-1]), *inner), np.result_type(*arrays), gpu=gpu_of(rows))
        out[...] = arrays[1]
        return bulk.copy_runs(arrays[0].astype(out.dtype, copy=False), rows.splits[:-1], places[:-1], lengths, out)

    flat: Any = combined([rows.values, filler], pad)
    if width is not None:
        return reshaped(flat, (len(widths), size, width, *inner))
    parts = columns.elements(Ragged(flat, places[::size]))
    return Listed([reshaped(part, (size, own, *inner)) for part, own in zip(parts, widths.tolist(), strict=True)])


def padded_items(items: Sequence[Any], filler: Any, shape: Any) -> Any:
    shape = (None,) * len(items[0].shape) if shape is None else shape
    for item in items:
        if len(item.shape) != len(shape) or any(
            n is not None and own > n for own, n in zip(item.shape, shape, strict=True)
        ):
            raise _too_large(item.shape, shape)
    sizes = [max(item.shape[axis] for item in items) if n is None else n for axis, n in enumerate(shape)]
    padded = [
        ops.pad(
            Tensor(item),
            [[0, n - own] for own, n in zip(item.shape, sizes, strict=True)],
            constant_values=Tensor(filler),
        )
        for item in items
    ]
    return columns.packed([tensor._data for tensor in padded])


def rows_of(data: Any) -> Column:
    """The column whose elements are the slices of a tensor on its first axis."""
    if not isinstance(data, Sparse):
        return data
    ordered, splits = data.by_row()
    ends = itertools.pairwise(splits.tolist())
    return Listed([Sparse(ordered.indices[a:b, 1:], slice_rows(ordered.values, a, b), data.shape[1:]) for a, b in ends])  # type: ignore[arg-type]


def unbatched(block: Block) -> tuple[Block, Array]:
    """The slices of all the elements, which may be none, and where those of each element start."""
    found = list(map(_slices, block.columns))
    for _, splits in found[1:]:
        if not np.array_equal(splits, found[0][1]):
            raise InvalidArgumentError(
                "The components of an element differ in their first size, so it cannot be sliced."
            )
    return Block([column for column, _ in found], int(found[0][1][-1])), found[0][1]


def _slices(column: Column) -> tuple[Column, Array]:
    if isinstance(column, Listed) and all(item.shape for item in column.items):
        return columns.joined(list(map(rows_of, column.items))), splits_of([item.shape[0] for item in column.items])
    if len(column.shape) < 2:
        raise InvalidArgumentError("A single value has no rows to slice.")
    rows = columns.as_rows(column)
    return rows.values, rows.splits
