"""A pipeline as arithmetic on the row numbers of its source.

Each node yields blocks: int64 arrays with one element on the first axis and one more axis for each `batch` so far.
A short batch is padded with -1, so that it can share a block, or a shuffle buffer, with full ones.
"""

import copy
import hashlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from numtensor import kernels
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.memory import INT64, allocate
from numtensor.tensor.storage import Array

BLOCK_ROWS = 1 << 17
PADDING = -1


class Epoch(NamedTuple):
    """Which pass this is: of each shuffle, and through each enclosing `repeat`."""

    passes: dict["Node", int]
    repetitions: tuple[int, ...] = ()


class Node:
    """One step of a plan. It holds no position, so any number of iterators can share it."""

    parent: "Node"
    shape: tuple[int | None, ...] = ()  # The batch axes as `element_spec` shows them,
    padded_shape: tuple[int, ...] = ()  # and as blocks hold them.

    @property
    def count(self) -> float:
        """The number of elements: an integer, or infinity."""
        return self.parent.count

    def __init__(self, parent: "Node") -> None:
        self._attach(parent)

    def _attach(self, parent: "Node") -> None:
        self.parent, self.shape, self.padded_shape = parent, parent.shape, parent.padded_shape

    def on(self, parent: "Node") -> Self:
        """The same step after another parent."""
        node = copy.copy(self)
        node._attach(parent)
        return node

    def steps(self) -> Iterator["Node"]:
        """This node and those before it, last first."""
        node = self
        while not isinstance(node, Rows):
            yield node
            node = node.parent

    @property
    def reshuffles(self) -> bool:
        """Whether the order differs between passes."""
        return any(isinstance(node, Shuffle) and node.each_iteration for node in self.steps())

    def start_pass(self) -> Iterator[Array]:
        """The blocks of the next pass."""
        return self.blocks(0, Epoch({node: node.next_pass() for node in self.steps() if isinstance(node, Shuffle)}))

    def blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        """Non-empty blocks, from element `skip` on."""
        return self._blocks(skip, epoch) if skip < self.count else iter(())

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        raise NotImplementedError


class Rows(Node):
    """The source's rows in order."""

    def __init__(self, rows: int) -> None:
        self._rows = rows

    @property
    def count(self) -> float:
        return self._rows

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        for start in range(skip, self._rows, BLOCK_ROWS):
            yield np.arange(start, min(start + BLOCK_ROWS, self._rows), dtype=np.int64)


class Window(Node):
    """`take` and `skip`: the elements from `start` up to `stop`."""

    def __init__(self, parent: Node, start: int, stop: float) -> None:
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


class Select(Node):
    """The elements at the given sorted positions."""

    def __init__(self, parent: Node, positions: Array) -> None:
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


class Repeat(Node):
    def __init__(self, parent: Node, times: float) -> None:
        super().__init__(parent)
        self._times = times

    @property
    def count(self) -> float:
        return self.parent.count * self._times if self.parent.count and self._times else 0

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        length = self.parent.count
        turn, skip = (0, skip) if length == math.inf else divmod(skip, int(length))
        together = int(BLOCK_ROWS // (length * math.prod(self.padded_shape)))
        if together > 1 and not self.reshuffles:  # Many short passes fill one block.
            once = np.concatenate(list(self.parent.blocks(0, epoch)))
            while turn < self._times:
                turns = int(min(together, self._times - turn))
                yield np.tile(once, (turns,) + (1,) * len(self.padded_shape))[skip:]
                turn, skip = turn + turns, 0
        while turn < self._times:
            yield from self.parent.blocks(skip, Epoch(epoch.passes, (*epoch.repetitions, turn)))
            turn, skip = turn + 1, 0


class Batch(Node):
    def __init__(self, parent: Node, size: int, drop_remainder: bool) -> None:
        self._size, self._drop_remainder = size, drop_remainder
        super().__init__(parent)

    def _attach(self, parent: Node) -> None:
        self.parent = parent
        self.shape = (self._size if self._drop_remainder else None, *parent.shape)
        self.padded_shape = (int(min(self._size, parent.count)), *parent.padded_shape)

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
                yield from self._evenly_shaped(joined[:whole].reshape(-1, *self.padded_shape))
        if held and not self._drop_remainder:
            for short in self._evenly_shaped(np.concatenate(pending)[None]):
                padded = np.full((1, *self.padded_shape), PADDING, np.int64)
                padded[:, :held] = short
                yield padded

    def _evenly_shaped(self, batches: Array) -> Iterator[Array]:
        """The batches up to the first whose members differ in shape, which is an error."""
        even = len(batches)
        if None in self.parent.shape:
            present = batches != PADDING
            uneven = np.flatnonzero((present != present[:, :1]).reshape(len(batches), -1).any(axis=1))
            even = uneven[0] if len(uneven) else even
        if even:
            yield batches[:even]
        if even < len(batches):
            raise InvalidArgumentError(
                "Cannot batch batches of different sizes. Pass drop_remainder=True to the earlier call of batch."
            )


class Shuffle(Node):
    def __init__(self, parent: Node, buffer_size: float, seed: int, each_iteration: bool) -> None:
        super().__init__(parent)
        self._buffer_size, self._seed, self.each_iteration = buffer_size, seed, each_iteration
        self._passes = 0

    def next_pass(self) -> int:
        self._passes += 1
        return self._passes

    def _blocks(self, skip: int, epoch: Epoch) -> Iterator[Array]:
        when = (epoch.passes[self], *epoch.repetitions) if self.each_iteration else ()
        key = int.from_bytes(hashlib.sha256(repr((self._seed, *when)).encode()).digest()[:8], signed=True)
        capacity, width = int(min(self._buffer_size, self.count)), math.prod(self.padded_shape)
        buffer = allocate((capacity * width,), INT64, "The shuffle buffer", "Use a smaller buffer_size.")
        held = drawn = 0
        for block in itertools.chain(self.parent.blocks(0, epoch), itertools.repeat(None)):
            if block is not None:
                fit = min(capacity - held, len(block))
                buffer[held * width : (held + fit) * width] = block[:fit].reshape(-1)
                held, arrivals, count = held + fit, block[fit:].reshape(-1), len(block) - fit
            elif held:
                arrivals, count = buffer[:0], min(held, max(BLOCK_ROWS // width, 1))
            else:
                return
            out = np.empty((count, *self.padded_shape), np.int64)
            held = kernels.shuffling.draw(buffer, held, arrivals, width, key, drawn, out.reshape(-1)) if count else held
            if count > max(skip - drawn, 0):
                yield out[max(skip - drawn, 0) :]
            drawn += count
