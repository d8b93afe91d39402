"""The unit that pipelines move: many elements, stored by column."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from numtensor.kernels.gpu.array import OPENED
from numtensor.tensor.storage import Array
from numtensor.tracing import columns
from numtensor.tracing.columns import Column

BLOCK_ROWS = 1 << 17
BLOCK_BYTES = 1 << 23

_GROWTH = 16
# Each column of each block costs Python, so wide elements get larger blocks.
_COLUMNS_TO_A_BLOCK, MOST_COUNTED_COLUMNS = 128, 1024
_OBJECT_BYTES = 500  # What a leaf takes beside its values, until it is packed into a column.


class Block:
    """At least one element. With an `error` it stands for one element that failed, and the pipeline can go on."""

    __slots__ = ("columns", "count", "error")

    def __init__(self, columns: list[Column], count: int, error: Exception | None = None) -> None:
        self.columns, self.count, self.error = columns, count, error

    @staticmethod
    def failed(error: Exception) -> Block:
        if isinstance(error, StopIteration):  # It would end the consumer's loop without a word.
            cause, error = error, RuntimeError("A function of the dataset raised StopIteration.")
            error.__cause__ = cause
        return Block([], 1, error)

    @staticmethod
    def of(elements: Sequence[Sequence[Any]]) -> Block:
        """The block of these elements, each given as the storage of its leaves."""
        return Block([columns.packed(items) for items in zip(*elements, strict=True)], len(elements))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, part: slice) -> Block:
        start, stop, _ = part.indices(self.count)
        if stop - start == self.count:
            return self
        return Block([columns.sliced(column, start, stop) for column in self.columns], stop - start)

    def take(self, rows: Array) -> Block:
        return Block([columns.taken(column, rows) for column in self.columns], len(rows))

    def on(self, gpu: Any, aside: bool = False) -> Block:
        if not OPENED:
            return self
        later: Any = [] if aside else None
        block = Block([columns.on(column, gpu, later) for column in self.columns], self.count, self.error)
        if later:
            gpu.copy_aside(later)
        return block

    def elements(self) -> Iterator[tuple[Any, ...]]:
        return zip(*map(columns.elements, self.columns), strict=True) if self.columns else iter([()] * self.count)

    @property
    def nbytes(self) -> int:
        return sum(map(columns.byte_size, self.columns))


def joined(parts: Sequence[Block]) -> Block:
    if len(parts) == 1:
        return parts[0]
    return Block(list(map(columns.joined, zip(*[part.columns for part in parts], strict=True))), sum(map(len, parts)))


def merged(parts: Sequence[Block], places: Sequence[Array]) -> Block:
    """One block in which the elements of each part stand at its `places`."""
    return parts[0] if len(parts) == 1 else joined(parts).take(columns.inverse(places))


def clipped(blocks: Iterable[Block], start: int, stop: float, count_failures: bool) -> Iterator[Block]:
    """The elements from `start` up to `stop`. Nothing is asked for after the last."""
    position = 0
    for block in blocks:
        if block.error is not None and not count_failures:
            continue
        end = position + block.count
        if end > start:
            yield (
                block
                if start <= position and end <= stop
                else block[max(start - position, 0) : int(min(stop, end)) - position]
            )
        if end >= stop:
            return
        position = end


def attempted(make: Callable[[Any, int], Block], source: Any, first: int = 0) -> Iterator[Block]:
    """`make(source, first)`. If that fails, the same for each half, so that an error comes at its own element."""
    try:
        block = make(source, first)
    except Exception as error:
        block = Block.failed(error)
    if block.error is None or len(source) == 1:
        yield block
    else:
        half = len(source) // 2
        yield from attempted(make, source[:half], first)
        yield from attempted(make, source[half:], first + half)


class Sizer:
    """How many elements to handle next so that their memory stays near BLOCK_BYTES, or more for a great `width`."""

    def __init__(self, element_bytes: float | None = None, width: int = 1) -> None:
        self._scale = max(min(width, MOST_COUNTED_COLUMNS) / _COLUMNS_TO_A_BLOCK, 1)
        self.size = 1 if element_bytes is None else self._fitting(element_bytes)

    def _fitting(self, element_bytes: float) -> int:
        """A power of two, so that usual batches need no rows from the next block."""
        return 1 << (int(max(1, min(BLOCK_ROWS, self._scale * BLOCK_BYTES // max(element_bytes, 1)))).bit_length() - 1)

    def saw(self, nbytes: float, count: int) -> None:
        self.size = min(self._fitting(nbytes / count), max(self.size, count * _GROWTH))

    def pieces(self, source: Any, most: float = math.inf) -> Iterator[Any]:
        """Slices of a block or an array, each as long as is fitting by then."""
        start = 0
        while start < len(source):
            piece = source[start : start + int(min(self.size, most))]
            start += len(piece)
            yield piece


def gathered(elements: Iterable[Any], most: float) -> Iterator[Block]:
    """Blocks of up to `most` elements, which are made one by one and given as leaves' storage or as an exception."""
    pending: list[Any] = []
    sizer, size, done = Sizer(), 1, 0
    for element in elements:
        failed = isinstance(element, Exception)
        if not failed:
            pending.append(element)
        if pending and (failed or len(pending) >= size):
            block, pending = Block.of(pending), []
            if most > 1:  # Blocks end at the multiples of `most`, where the consumer stops asking.
                sizer.saw(block.nbytes + _OBJECT_BYTES * block.count * len(block.columns), block.count)
                done += block.count
                size = int(min(sizer.size, most - done % most))
            yield block
        if failed:
            yield Block.failed(element)
    if pending:
        yield Block.of(pending)


class Reader:
    """Takes any number of elements at a time from a stream of blocks."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks, self._block, self._used = blocks, Block([], 0), 0
        self.ended = False

    @property
    def ready(self) -> int:
        """How many good elements can be read without running the stream."""
        return 0 if self._block.error is not None else self._block.count - self._used

    def wait(self) -> int:
        """How many elements the next `read` can give, which is 0 only at the end."""
        if self._used == self._block.count and not self.ended:
            self._block, self._used = next(self._blocks, None) or Block([], 0), 0
            self.ended = not self._block.count
        return self._block.count - self._used

    def read(self, count: int) -> Block:
        self._used += count
        return self._block[self._used - count : self._used]
