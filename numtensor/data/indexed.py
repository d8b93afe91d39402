"""Pipelines over a source with random access: row numbers first, then one gather, then the pure maps and batches."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from numtensor.data import order as orders
from numtensor.data.blocks import Block, Sizer, attempted
from numtensor.data.collating import Collator
from numtensor.data.node import Request
from numtensor.kernels import threads
from numtensor.kernels.records import Records
from numtensor.tensor.storage import Array
from numtensor.tensor.strings import Strings
from numtensor.tracing import columns

WIDE_TABLE_BYTES = 1 << 22

_NANOSECONDS_PER_GATHERED_VALUE = 1
_LONG_GATHER = 1 << 13  # Over shorter ones, threads only fight for the GIL.


class Source(Protocol):
    rows: int
    row_bytes: float
    width: int  # How many columns it counts as, for the size of its blocks.

    def take(self, rows: Array) -> Block: ...


class Table:
    """Elements in memory."""

    def __init__(self, block: Block) -> None:
        self.block, self.rows, self.width = block, block.count, len(block.columns)
        self.row_bytes = sum(columns.byte_size(_moved(column)) for column in block.columns) / max(block.count, 1)

    def take(self, rows: Array) -> Block:
        first, last = int(rows[0]), int(rows[-1])
        if last - first == len(rows) - 1 and (rows[1:] - rows[:-1] == 1).all():
            return self.block[first : last + 1]
        own = self.block.columns
        is_long = len(own) > 3 and len(rows) * max(self.row_bytes / len(own) / 8, 1) >= _LONG_GATHER
        if is_long and threads.worth_splitting(len(rows) * len(own) * _NANOSECONDS_PER_GATHERED_VALUE):
            return Block(threads.parallel_map(lambda column: columns.taken(column, rows), own), len(rows))
        return self.block.take(rows)


class WideTable:
    """Elements with many single values, too large for the cache. Those values are kept as records."""

    def __init__(self, block: Block, narrow: list[int]) -> None:
        self.rows, self.row_bytes, self.width = block.count, Table(block).row_bytes, len(block.columns)
        self._narrow, self._words = narrow, [getattr(block.columns[place], "words", None) for place in narrow]
        self._records = Records([_moved(block.columns[place]) for place in narrow])
        others = sorted(set(range(self.width)) - set(narrow))
        self._others = Table(Block([block.columns[place] for place in others], block.count))

    def take(self, rows: Array) -> Block:
        found = self._others.take(rows).columns[:]
        for place, words, vector in zip(self._narrow, self._words, self._records.take(rows), strict=True):
            found.insert(place, vector if words is None else Strings(words, vector))
        return Block(found, len(rows))


def table_of(block: Block) -> Source:
    moved = list(map(_moved, block.columns))
    narrow = [place for place, column in enumerate(moved) if type(column) is np.ndarray and column.ndim == 1]
    wide = len(narrow) >= 4 and sum(moved[place].nbytes for place in narrow) >= WIDE_TABLE_BYTES
    return WideTable(block, narrow) if wide else Table(block)


def _moved(column: Any) -> Any:
    """Coded strings move as their codes."""
    return column.codes if isinstance(column, Strings) and column.codes is not None else column


class Indexed(NamedTuple):
    """`steps` are the stages and collators to apply to gathered rows. There is a collator for each batch in `order`."""

    source: Source
    order: orders.Order
    steps: tuple[Any, ...] = ()

    @staticmethod
    def of(source: Source) -> Indexed:
        return Indexed(source, orders.Rows(source.rows))

    def reordered(self, kind: type[orders.Order], *arguments: Any) -> Indexed:
        return self._replace(order=kind(self.order, *arguments))

    def then(self, step: Any) -> Indexed:
        return self._replace(steps=(*self.steps, step))

    @property
    def may_fail(self) -> bool:
        return not all(isinstance(step, Collator) for step in self.steps)

    def blocks(self, request: Request) -> Iterator[Block]:
        element_bytes = self.source.row_bytes * math.prod(self.order.padded_shape)
        sizer = Sizer(None if self.may_fail else element_bytes, self.source.width)
        order = self.order if request.stop == math.inf else orders.Span(self.order, 0, request.stop)
        for numbers in order.blocks(request.start, request.epoch):
            for run in _without_padding(numbers):
                for piece in sizer.pieces(run):
                    yield from attempted(lambda part, _: self.block(part, sizer), piece)

    def block(self, numbers: Array, sizer: Sizer) -> Block:
        block, sizes, largest = self.source.take(numbers.reshape(-1)), reversed(numbers.shape), 0
        for step in self.steps:
            if isinstance(step, Collator):
                block = step(block, next(sizes))
            else:
                block, nbytes = step.on_block(block)
                largest = max(largest, nbytes, block.nbytes)
        if largest:
            sizer.saw(max(largest, self.source.row_bytes * numbers.size), len(numbers))
        return block


class SideBySide:
    """The source whose rows are those of several unbatched pipelines in their sources' order."""

    def __init__(self, parts: list[Indexed]) -> None:
        self._parts = parts
        self.rows = min(part.source.rows for part in parts)
        self.row_bytes = sum(part.source.row_bytes for part in parts)
        self.width = sum(part.source.width for part in parts)

    def take(self, rows: Array) -> Block:
        return Block([column for part in self._parts for column in part.source.take(rows).columns], len(rows))


def _without_padding(numbers: Array) -> Iterator[Array]:
    """Runs of whole elements, and each short batch on its own, cut to its size."""
    start = 0
    if numbers.ndim > 1:
        firsts = numbers.reshape(*numbers.shape[:2], -1)[:, :, 0]
        for short in np.flatnonzero(firsts[:, -1] == orders.PADDING).tolist():
            yield numbers[start:short]
            yield numbers[short : short + 1, : np.count_nonzero(firsts[short] != orders.PADDING)]
            start = short + 1
    yield numbers[start:]
