"""Where elements come from: memory, counting and generators."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numtensor.data.blocks import Block, gathered
from numtensor.data.collating import rows_of
from numtensor.data.indexed import Indexed, Source, Table, table_of
from numtensor.data.node import Node, Request, Signature
from numtensor.errors import DTypeError, InvalidArgumentError, prefixed
from numtensor.tensor import nest
from numtensor.tensor.convert import borrowed_storage, exactly, owned_storage
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_python import DEEPEST_NESTING
from numtensor.tensor.spec import Spec, conformed
from numtensor.tensor.storage import Array, Ragged, map_arrays, read_only
from numtensor.tensor.strings import Strings
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tracing import columns
from numtensor.tracing.columns import Listed

_FEW_ROWS = 16  # Coding the strings of so few does not pay.


class InMemory(Node):
    def __init__(self, name: str, source: Source, signature: Signature) -> None:
        super().__init__()
        self.name, self._source, self.signature, self.count = name, source, signature, source.rows

    def settings(self) -> dict[str, Any]:
        return {"rows": self._source.rows}

    def contents(self) -> Any:
        return self._source, str(self.signature.structure)

    def indexed(self) -> Indexed:
        return Indexed.of(self._source)

    def remark(self) -> str:
        return "one gather for each column of a block"


def kept(column: Any, coded: bool = True) -> Any:
    """A column that elements may share. With `coded` strings, shuffles move only codes and layers hash a word once."""
    if isinstance(column, Listed):
        return Listed([kept(item, coded=False) for item in column.items])
    if isinstance(column, Ragged):
        return Ragged(kept(column.values, coded), column.splits)
    return map_arrays(column.coded() if coded and isinstance(column, Strings) else column, read_only)


def shareable(block: Block) -> Block:
    """The block for both the consumer and a cache to hold."""
    return Block([kept(column, coded=False) for column in block.columns], block.count, block.error)


def _owned(leaf: Any) -> Any:
    """Unlike in `constant`, a list of integer arrays keeps their dtype, as in TensorFlow."""
    first, row = leaf, []
    for _ in range(DEEPEST_NESTING):
        if type(first) is not list or not first:
            break
        first, row = first[0], first
    if hasattr(type(first), "element_spec"):
        raise DTypeError(
            "datasets cannot be elements. Use Dataset.range(len(parts)).interleave(lambda i: parts[int(i)])."
        )
    has_arrays = isinstance(first, np.ndarray) and first.dtype.kind in "iu" and set(map(type, row)) == {np.ndarray}
    return borrowed_storage(leaf) if has_arrays else owned_storage(leaf)


def _copied(value: Any) -> tuple[nest.Structure, list[Any]]:
    structure, leaves = nest.flatten(value)
    if not leaves:
        raise InvalidArgumentError("There are no columns or tensors to make a dataset from.")
    copies = []
    for path, leaf in zip(structure.paths(), leaves, strict=True):
        try:
            copies.append(_owned(leaf))
        except InvalidArgumentError as error:
            raise prefixed(error, nest.describe(path)) from None
    return structure, copies


def row_kind(whole: Any) -> Abstract:
    """What a slice on the first axis of `whole`, storage or its description, is."""
    kind = Abstract.of(whole)
    if kind.shape == ():
        raise InvalidArgumentError("A single value has no rows to slice. Put it in a list.")
    row = Abstract(kind.shape and kind.shape[1:], kind.dtype, max(kind.ragged_rank - 1, 0), kind.sparse)
    row.is_row = kind.ragged_rank > 0
    return row


def slices(value: Any) -> InMemory:
    structure, data = _copied(value)
    kinds, paths = list(map(row_kind, data)), structure.paths()
    rows = data[0].shape[0]
    for path, own in zip(paths, data, strict=True):
        if own.shape[0] != rows:
            raise InvalidArgumentError(
                f"{nest.describe(path)} has {own.shape[0]} rows, but {nest.describe(paths[0])} has {rows}. "
                "All must be equally long."
            )
    table = table_of(Block([kept(rows_of(own), coded=rows > _FEW_ROWS) for own in data], rows))
    return InMemory("from_tensor_slices", table, Signature(structure, kinds))


def whole(value: Any) -> InMemory:
    structure, data = _copied(value)
    table = Table(Block([kept(columns.packed([own]), coded=False) for own in data], 1))
    return InMemory("from_tensors", table, Signature(structure, list(map(Abstract.of, data))))


class Numbers:
    """Numbers that are computed from their row numbers."""

    row_bytes, width = 8.0, 1

    def __init__(self, numbers: range, dtype: DType) -> None:
        if not dtype.is_numeric:
            raise DTypeError(f"A range cannot be of {dtype.name}. Use an integer or float output_type.")
        try:
            ends = np.array([*numbers[:1], *numbers[-1:], numbers.step, len(numbers)], np.int64)[:-2]
        except OverflowError:
            raise InvalidArgumentError(f"{numbers} does not fit in int64.") from None
        self._numbers, self._dtype, self.rows = numbers, exactly(ends, dtype).dtype, len(numbers)

    def take(self, rows: Array) -> Block:
        return Block([(rows * self._numbers.step + self._numbers.start).astype(self._dtype, copy=False)], len(rows))


def numbers(values: range, dtype: DType) -> InMemory:
    return InMemory("range", Numbers(values, dtype), Signature(nest.LEAF, [Abstract((), dtype.dtype)]))


def counter(start: int, step: int, dtype: DType) -> InMemory:
    """Counts to the end of the dtype, or 2**62 numbers, which stands for no end."""
    if not step:
        raise InvalidArgumentError("A counter's step cannot be 0. Use Dataset.from_tensors(start).repeat().")
    limits = np.iinfo(dtype.dtype if dtype.is_integer else np.int64)
    node = numbers(range(start, limits.max + 1 if step > 0 else limits.min - 1, step)[: 2**62], dtype)
    node.count = math.inf
    return node


class Generated(Node):
    name = "from_generator"

    def __init__(self, generator: Callable[..., Any], arguments: Sequence[Any], specs: Any) -> None:
        super().__init__()
        structure, self._specs = nest.flatten(specs, lists=True)
        if not callable(generator):
            raise DTypeError(
                f"Pass a function that returns an iterator, so that each pass can start anew; got {generator!r}."
            )
        if not all(isinstance(spec, Spec) for spec in self._specs):
            raise DTypeError(f"output_signature must be TensorSpecs, in the structure of an element; got {specs!r}.")
        self._generator = functools.partial(generator, *arguments)
        self.signature = Signature(structure.without_lists(), [spec.abstract() for spec in self._specs])
        self.count = None

    def contents(self) -> Any:
        return self._generator, str(self.signature.structure), repr(self._specs)

    def remark(self) -> str:
        return "per element, as a generator gives them"

    def _blocks(self, request: Request) -> Iterator[Block]:
        return gathered(self._elements(request.stop), request.grain)

    def _elements(self, stop: float) -> Iterator[Any]:
        try:
            for number, element in enumerate(self._generator(), 1):
                yield self._converted(element)
                if number >= stop:
                    return
        except Exception as error:
            yield error

    def _converted(self, element: Any) -> Any:
        structure, leaves = self.signature.structure, []
        try:
            for value, spec in zip(structure.leaves(element), self._specs, strict=True):
                if type(value) is Tensor and value.dtype is not spec.dtype:  # It converts as an array would.
                    value = value._data
                leaves.append(conformed(value, spec)._data)
        except InvalidArgumentError as error:
            return prefixed(error, f"{nest.describe(structure.paths()[len(leaves)])} from the generator")
        return leaves
