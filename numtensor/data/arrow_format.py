"""Datasets in Arrow IPC files. docs/datasets.md describes the format."""

import collections
import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import ops
from numtensor.data.blocks import Block
from numtensor.data.node import Signature
from numtensor.errors import DTypeError, InvalidArgumentError, NotFoundError
from numtensor.files import PartialFile
from numtensor.tensor import dtypes
from numtensor.tensor.from_arrow import from_arrow, to_arrow
from numtensor.tensor.from_python import DEEPEST_NESTING
from numtensor.tensor.nest import LEAF, Structure
from numtensor.tensor.ragged import RaggedTensor, wrap
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import Ragged, reshaped, splits_of, to_array
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tracing import columns
from numtensor.tracing.columns import DENSE, Column, Listed

FORMAT_VERSION = 1

_KEY = b"numtensor.dataset"
_CONTAINERS = {"tuple": tuple, "dict": dict, "ordered": collections.OrderedDict, "none": NoneType}


def _structure_to_json(structure: Structure) -> Any:
    if structure.kind is None:
        return None
    if not all(type(key) in (str, int) for key in structure.keys or ()):
        raise DTypeError(f"Only dicts with string or integer keys can be saved; got the keys {structure.keys}.")
    names = [name for name, kind in _CONTAINERS.items() if kind is structure.kind]
    named = {"type": "namedtuple", "name": structure.kind.__name__, "keys": getattr(structure.kind, "_fields", None)}
    return ({"type": names[0], "keys": structure.keys} if names else named) | {
        "items": list(map(_structure_to_json, structure.children))
    }


def _structure_from_json(saved: Any, depth: int = 0) -> Structure:
    if saved is None:
        return LEAF
    if depth > DEEPEST_NESTING or (saved["keys"] is not None and len(saved["keys"]) != len(saved["items"])):
        raise ValueError("its structure is not valid")
    children = tuple(_structure_from_json(item, depth + 1) for item in saved["items"])
    if saved["type"] == "namedtuple":
        return Structure(collections.namedtuple(saved["name"], saved["keys"], rename=True), None, children)
    return Structure(_CONTAINERS[saved["type"]], None if saved["keys"] is None else tuple(saved["keys"]), children)


def _parts(data: Any) -> list[Any]:
    """A ragged or sparse element as dense ones."""
    tensor = wrap(data)
    if isinstance(data, Ragged):
        parts = (tensor.flat_values, *tensor.nested_row_splits)
    else:
        parts = (tensor.values, tensor.indices, tensor.dense_shape)
    return [part._data for part in parts]


def _encoded(column: Column, kind: Abstract, fixed: bool) -> list[pa.Array]:
    if kind.ragged_rank or kind.sparse:
        parts = zip(*map(_parts, columns.elements(column)), strict=True)
        return [array for part in parts for array in _with_shapes(columns.packed(part))]
    if not fixed:
        return _with_shapes(column)
    values = to_arrow(columns.evened(column))
    return [pa.FixedSizeListArray.from_arrays(values, math.prod(kind.shape)) if kind.shape else values]


def _with_shapes(column: Column) -> list[pa.Array]:
    if isinstance(column, Listed):
        shapes = pa.array([item.shape for item in column.items], pa.large_list(pa.int64()))
        sizes: Any = [math.prod(item.shape) for item in column.items]
        values = pa.concat_arrays(list(map(to_arrow, column.items)))
    else:
        table = np.empty((column.shape[0], len(column.shape) - 1), np.int64)
        table[:] = [size or 0 for size in column.shape[1:]]
        if isinstance(column, Ragged):
            table[:, 0] = column.lengths
        shapes = pa.LargeListArray.from_arrays(np.arange(len(table) + 1) * table.shape[1], table.reshape(-1))
        sizes, values = table.prod(axis=1), to_arrow(column.values if isinstance(column, Ragged) else column)  # type: ignore[arg-type]
    return [pa.LargeListArray.from_arrays(splits_of(sizes), values), shapes]


def _decoded(arrays: Iterator[pa.Array], kind: Abstract, fixed: bool, count: int) -> Column:
    if kind.ragged_rank or kind.sparse:
        parts = [
            map(Tensor, columns.elements(_from_shapes(arrays)))
            for _ in range(3 if kind.sparse else 1 + kind.ragged_rank)
        ]
        tensors = [
            SparseTensor(rest[0], values, rest[1]) if kind.sparse else RaggedTensor.from_nested_row_splits(values, rest)
            for values, *rest in zip(*parts, strict=True)
        ]
        return columns.packed([tensor._data for tensor in tensors])
    if not fixed:
        return _from_shapes(arrays)
    values: Any = from_arrow(next(arrays).flatten() if kind.shape else next(arrays))
    return reshaped(values, (count, *kind.shape))


def _from_shapes(arrays: Iterator[pa.Array]) -> Column:
    values: Any
    shapes: Any
    values, shapes = from_arrow(next(arrays)), columns.evened(from_arrow(next(arrays)))
    table = to_array(shapes) if isinstance(shapes, DENSE) else None
    if (
        table is not None
        and (table >= 0).all()
        and (table[:, 1:] == table[0, 1:]).all()
        and np.array_equal(table.prod(axis=1), values.lengths)
    ):
        if not table.shape[1]:
            return values.values
        flat = reshaped(values.values, (int(table[:, 0].sum()), *table[0, 1:].tolist()))
        return columns.evened(Ragged(flat, splits_of(table[:, 0])))
    pairs = zip(columns.elements(values), columns.elements(shapes), strict=True)
    return Listed([ops.reshape(Tensor(item), to_array(shape).clip(-2).tolist())._data for item, shape in pairs])


class Writer:
    """Writes beside `path`, and moves the file there only in `finish`, so a reader never sees part of a dataset."""

    def __init__(
        self, path: Path, signature: Signature, exact: bool, pipeline: str | None, codec: str | None = None
    ) -> None:
        if any(type(kind) is not Abstract for kind in signature.kinds):
            raise DTypeError("Windows cannot be saved as they are. Use flat_map(lambda window: window.batch(size)).")
        self._kinds, self._codec = signature.kinds, codec
        self._fixed = [exact and kind.shape is not None and all(kind.shape) and not kind.sparse for kind in self._kinds]
        leaves = [
            {
                "dtype": dtypes.BY_NUMPY[kind.dtype].name,
                "shape": kind.shape,
                "ragged_rank": kind.ragged_rank,
                "sparse": kind.sparse,
                "is_row": kind.is_row,
                "fixed": fixed,
            }
            for kind, fixed in zip(self._kinds, self._fixed, strict=True)
        ]
        header = {"version": FORMAT_VERSION, "structure": _structure_to_json(signature.structure), "leaves": leaves}
        self._metadata = {_KEY: json.dumps(header | {"exact": exact, "pipeline": pipeline})}
        self._partial, self._writer = PartialFile(path), None

    def _open(self, schema: pa.Schema) -> Any:
        options = pa.ipc.IpcWriteOptions(compression=self._codec)
        self._writer = self._writer or pa.ipc.new_file(
            self._partial.file, schema.with_metadata(self._metadata), options=options
        )
        return self._writer

    def write(self, block: Block) -> None:
        encoded = map(_encoded, block.on(None).columns, self._kinds, self._fixed, strict=True)
        arrays = [array for parts in encoded for array in parts]
        batch = pa.record_batch(arrays, names=list(map(str, range(len(arrays)))))
        self._open(batch.schema).write_batch(batch)

    def finish(self) -> None:
        self._open(pa.schema([])).close()
        self._partial.finish()

    def discard(self) -> None:
        self._partial.discard()


class File:
    """An open dataset file. It is mapped, so it stays whole even if its name is given to another."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise NotFoundError(f"There is no saved dataset at {str(path)!r}.")
        with self._reading():
            self._reader = pa.ipc.open_file(pa.memory_map(str(path)))
            header = json.loads(self._reader.schema.metadata[_KEY])
            newer = header["version"] > FORMAT_VERSION
        if newer:
            raise InvalidArgumentError(
                f"{str(path)!r} has format version {header['version']}. Upgrade numtensor to read it."
            )
        with self._reading():
            kinds = [
                Abstract(leaf["shape"], dtypes.as_dtype(leaf["dtype"]).dtype, leaf["ragged_rank"], leaf["sparse"])
                for leaf in header["leaves"]
            ]
            for kind, leaf in zip(kinds, header["leaves"], strict=True):
                kind.is_row = leaf["is_row"]
            self.signature = Signature(_structure_from_json(header["structure"]), kinds)
            self._fixed = [leaf["fixed"] for leaf in header["leaves"]]
            self.exact, self.pipeline = header["exact"], header["pipeline"]
            self._counts = [self._reader.get_batch(n).num_rows for n in range(self._reader.num_record_batches)]
            if len(self.signature.structure.paths()) != len(kinds):
                raise ValueError("its structure does not match its columns")
        self.count = sum(self._counts)

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.path,)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (
            pa.ArrowException,
            OSError,
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            StopIteration,
            RecursionError,
        ) as error:
            raise InvalidArgumentError(
                f"{str(self.path)!r} is cut, damaged or not a numtensor dataset ({error}). Write it again."
            ) from None

    def blocks(self, start: int) -> Iterator[Block]:
        for number, count in enumerate(self._counts):
            if start < count:
                with self._reading():
                    batch = self._reader.get_batch(number)
                    batch.validate(full=True)  # Kernels trust offsets.
                    arrays = iter(batch.columns)
                    found = [
                        _decoded(arrays, kind, fixed, count)
                        for kind, fixed in zip(self.signature.kinds, self._fixed, strict=True)
                    ]
                    if any(
                        next(columns.elements(column)).dtype != kind.dtype
                        for column, kind in zip(found, self.signature.kinds, strict=True)
                    ):
                        raise ValueError("a column is not of its declared dtype")
                yield Block(found, count)[start:]
            start = max(start - count, 0)
