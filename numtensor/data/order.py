"""Selecting, shuffling and batching as arithmetic on the row numbers of a source.

Each order yields int64 arrays with one element on the first axis and one more axis for each `batch` so far.
A short batch is padded with -1, so that it can share an array, or a shuffle buffer, with full ones.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from numtensor import kernels
from numtensor.data import blocks as limits
from numtensor.data.epochs import Chance, Epoch
from numtensor.kernels.memory import INT64, allocate
from numtensor.tensor.storage import Array

PADDING = -1


class Order:
    """It holds no position, so any number of iterators can share it."""

    padded_shape: tuple[int, ...] = ()
    has_short_batches = False
    reshuffles = False

    def __init__(self, parent: Order) -> None:
        self.parent, self.padded_shape = parent, parent.padded_shape
        self.has_short_batches, self.reshuffles = parent.has_short_batches, parent.reshuffles

    @property
    def count(self) -> float:
        """The number of elements: an integer, or infinity."""
        return self.parent.count

    def blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        """Non-empty arrays, from element `skip` on."""
        return self._blocks(skip, epoch) if skip < self.count else iter(())

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        raise NotImplementedError


class Rows(Order):
    """The source's rows in order."""

    def __init__(self, rows: int) -> None:
        self._rows = rows

    @property
    def count(self) -> float:
        return self._rows

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        for start in range(skip, self._rows, limits.BLOCK_ROWS):
            yield np.arange(start, min(start + limits.BLOCK_ROWS, self._rows), dtype=np.int64)


class Span(Order):
    """`take` and `skip`: the elements from `start` up to `stop`."""

    def __init__(self, parent: Order, start: int, stop: float) -> None:
        super().__init__(parent)
        self._start, self._stop = start, stop

    @property
    def count(self) -> float:
        return max(min(self._stop, self.parent.count) - self._start, 0)

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        left = self.count - skip
        for block in self.parent.blocks(self._start + skip, epoch):
            if len(block) >= left:
                yield block[: int(left)]
                return
            left -= len(block)
            yield block


class Select(Order):
    """The elements at the given sorted positions."""

    def __init__(self, parent: Order, positions: Array) -> None:
        super().__init__(parent)
        self._positions = positions

    @property
    def count(self) -> float:
        return len(self._positions)

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        start = int(self._positions[skip])
        for block in self.parent.blocks(start, epoch):
            first, last = self._positions.searchsorted([start, start + len(block)])
            if last > first:
                yield block[self._positions[first:last] - start]
            start += len(block)


class Repeat(Order):
    def __init__(self, parent: Order, times: float) -> None:
        super().__init__(parent)
        self._times = times

    @property
    def count(self) -> float:
        return self.parent.count * self._times if self.parent.count and self._times else 0

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        length = self.parent.count
        turn, skip = (0, skip) if length == math.inf else divmod(skip, int(length))
        together = int(limits.BLOCK_ROWS // (length * math.prod(self.padded_shape)))
        if together > 1 and not self.reshuffles:  # Many short passes fill one block.
            once = np.concatenate(list(self.parent.blocks(0, epoch)))
            while turn < self._times:
                turns = int(min(together, self._times - turn))
                yield np.tile(once, (turns,) + (1,) * len(self.padded_shape))[skip:]
                turn, skip = turn + turns, 0
        while turn < self._times:
            yield from self.parent.blocks(skip, epoch.within(turn))
            turn, skip = turn + 1, 0


class Batch(Order):
    """Only for a parent without short batches."""

    def __init__(self, parent: Order, size: int, drop_remainder: bool) -> None:
        super().__init__(parent)
        self._size, self._drop_remainder = size, drop_remainder
        self.padded_shape = (int(min(size, parent.count)), *parent.padded_shape)
        self.has_short_batches = not drop_remainder and size < parent.count < math.inf and parent.count % size != 0

    @property
    def count(self) -> float:
        elements = self.parent.count
        if elements == math.inf:
            return elements
        return elements // self._size if self._drop_remainder else -(-elements // self._size)

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        size = self.padded_shape[0]
        pending: list[Array] = []
        held = 0
        for block in self.parent.blocks(skip * size, epoch):
            pending.append(block)
            held += len(block)
            if held >= size:
                joined = np.concatenate(pending) if len(pending) > 1 else block
                whole, held = held - held % size, held % size
                pending = [joined[whole:]] if held else []
                yield joined[:whole].reshape(-1, *self.padded_shape)
        if held and not self._drop_remainder:
            padded = np.full((1, *self.padded_shape), PADDING, np.int64)
            padded[0, :held] = np.concatenate(pending)
            yield padded


class Stride(Order):
    """Every `step`-th element from `first` on."""

    def __init__(self, parent: Order, first: int, step: int) -> None:
        super().__init__(parent)
        self._first, self._step = first, step

    @property
    def count(self) -> float:
        return math.inf if self.parent.count == math.inf else -((self._first - self.parent.count) // self._step)

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        ahead = 0
        for block in self.parent.blocks(self._first + skip * self._step, epoch):
            if ahead < len(block):
                yield block[ahead :: self._step]
            ahead = (ahead - len(block)) % self._step


class Shuffle(Order):
    def __init__(self, parent: Order, buffer_size: float, chance: Chance) -> None:
        super().__init__(parent)
        self._buffer_size, self._chance = buffer_size, chance
        self.reshuffles |= chance.each_pass

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        key = epoch.key(self._chance)
        capacity, width = int(min(self._buffer_size, self.count)), math.prod(self.padded_shape)
        buffer = allocate((capacity * width,), INT64, "The shuffle buffer", "Use a smaller buffer_size.")
        held = drawn = 0
        for block in itertools.chain(self.parent.blocks(0, epoch), itertools.repeat(None)):
            if block is not None:
                fit = min(capacity - held, len(block))
                buffer[held * width : (held + fit) * width] = block[:fit].reshape(-1)
                held, arrivals, count = held + fit, block[fit:].reshape(-1), len(block) - fit
            elif held:
                arrivals, count = buffer[:0], min(held, max(limits.BLOCK_ROWS // width, 1))
            else:
                return
            out = np.empty((count, *self.padded_shape), np.int64)
            held = kernels.shuffling.draw(buffer, held, arrivals, width, key, drawn, out.reshape(-1)) if count else held
            if count > max(skip - drawn, 0):
                yield out[max(skip - drawn, 0) :]
            drawn += count
