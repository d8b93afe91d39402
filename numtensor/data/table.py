"""A source held in memory, and the executor that turns a plan's row numbers into its elements."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from numtensor.data.columns import BatchShape, Column, make_column
from numtensor.data.plan import PADDING
from numtensor.errors import InvalidArgumentError, prefixed
from numtensor.kernels import threads
from numtensor.tensor import nest
from numtensor.tensor.storage import Array

BLOCK_BYTES = 1 << 23

_NANOSECONDS_PER_GATHERED_VALUE = 1


class Table:
    """Equally long columns, at the leaves of a structure."""

    def __init__(self, structure: nest.Structure, columns: list[Column]) -> None:
        self._structure = structure
        self._columns = dict(zip(structure.paths(), columns, strict=True))
        if not self._columns:
            raise InvalidArgumentError("There are no columns or tensors to slice.")
        first, self.rows = next((path, column.rows) for path, column in self._columns.items())
        for path, column in self._columns.items():
            if column.rows != self.rows:
                raise InvalidArgumentError(
                    f"{nest.describe(path)} has {column.rows} rows, but {nest.describe(first)} has {self.rows}. "
                    "All must be equally long."
                )
        self._row_bytes = max(1, sum(column.row_bytes for column in self._columns.values()))

    @classmethod
    def copy_of(cls, value: Any) -> "Table":
        """A table of the tensors, arrays, lists and frames in `value`."""

        def convert(path: nest.Path, leaf: Any) -> Column:
            try:
                return make_column(leaf)
            except InvalidArgumentError as error:
                raise prefixed(error, nest.describe(path)) from None

        structure, leaves = nest.flatten(value)
        return cls(structure, list(map(convert, structure.paths(), leaves)))

    def element_spec(self, batch_shape: BatchShape) -> Any:
        return self._structure.build(column.spec(batch_shape) for column in self._columns.values())

    def elements(self, blocks: Iterable[Array], numpy: bool) -> Iterator[Any]:
        """The elements for a plan's blocks. Each column is gathered once for many of them."""
        parts = (part for block in blocks for run in _without_padding(block) for part in self._bounded(run))
        return itertools.chain.from_iterable(self._gather(part, numpy) for part in parts)

    def _bounded(self, indices: Array) -> Iterator[Array]:
        step = max(1, int(BLOCK_BYTES / (self._row_bytes * math.prod(indices.shape[1:]))))
        return (indices[start : start + step] for start in range(0, len(indices), step))

    def _gather(self, indices: Array, numpy: bool) -> Iterator[Any]:
        flat = indices.reshape(-1)
        consecutive = flat[-1] - flat[0] == len(flat) - 1 and bool((flat[1:] - flat[:-1] == 1).all())

        def gather(path: nest.Path) -> Iterator[Any]:
            elements = self._columns[path].elements(indices, consecutive, numpy)
            return _naming_errors(elements, path) if numpy else elements

        paths = list(self._columns)
        split = not consecutive and threads.worth_splitting(len(flat) * len(paths) * _NANOSECONDS_PER_GATHERED_VALUE)
        leaves = threads.parallel_map(gather, paths) if split else map(gather, paths)
        return self._structure.zip(iter(leaves))


def _naming_errors(elements: Iterator[Any], path: nest.Path) -> Iterator[Any]:
    try:
        yield from elements
    except InvalidArgumentError as error:
        raise prefixed(error, nest.describe(path)) from None


def _without_padding(block: Array) -> Iterator[Array]:
    """Runs of whole elements, and each short batch on its own, cut to its size."""
    start = 0
    if block.ndim > 1:
        for short in np.flatnonzero(block.reshape(len(block), -1)[:, -1] == PADDING).tolist():
            yield block[start:short]
            sizes = [axis.max() + 1 for axis in np.nonzero(block[short] != PADDING)]
            yield block[(slice(short, short + 1), *map(slice, sizes))]
            start = short + 1
    yield block[start:]
