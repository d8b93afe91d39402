"""Steps that pass on some of their parent's elements, or all of them in another order."""

import bisect
import logging
import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.data import order
from numtensor.data.blocks import Block, Sizer, clipped, joined, merged
from numtensor.data.epochs import Chance
from numtensor.data.indexed import Indexed
from numtensor.data.node import Node, Request
from numtensor.errors import DTypeError, InternalError, PlacementError, UnimplementedError
from numtensor.ops.ordering import first_appearances
from numtensor.tensor.nest import LEAF
from numtensor.tensor.numbering import first_positions
from numtensor.tensor.storage import Array, to_list
from numtensor.tracing import columns

_MOST_POOLED_BLOCKS = 16


class _Reordering(Node):
    """Over random access, the step is the order `_order`, with these `_arguments`."""

    _order: type[order.Order]
    _arguments: tuple[Any, ...]

    def indexed(self) -> Indexed | None:
        indexed = self.parent.indexed()
        return None if indexed is None else indexed.reordered(self._order, *self._arguments)

    def _count(self) -> float | None:
        count: Any = self.parent.count
        return None if count is None else self._order(order.Rows(count), *self._arguments).count


class Span(_Reordering):
    seeks, _order = True, order.Span

    def __init__(self, parent: Node, start: int, stop: float) -> None:
        super().__init__(parent)
        self.name, self._arguments = "skip" if start else "take", (start, stop)

    def settings(self) -> dict[str, Any]:
        return {"count": self._arguments[0] or self._arguments[1]}

    def _blocks(self, request: Request) -> Iterator[Block]:
        start, stop = self._arguments
        if request.tolerant:  # Elements that fail do not count.
            return clipped(self.parent.blocks(request.unaligned()), start + request.start, stop, count_failures=False)
        return self.parent.blocks(request._replace(start=start + request.start, stop=min(start + request.stop, stop)))


class Shard(_Reordering):
    name, seeks, _order = "shard", True, order.Stride

    def __init__(self, parent: Node, shards: int, index: int) -> None:
        super().__init__(parent)
        self._arguments = (index, shards)

    def settings(self) -> dict[str, Any]:
        return {"num_shards": self._arguments[1], "index": self._arguments[0]}

    def _blocks(self, request: Request) -> Iterator[Block]:
        (index, shards), ahead = self._arguments, 0
        for block in self.parent.blocks(request.unaligned()._replace(start=index + request.start * shards)):
            if ahead < block.count:
                yield block if block.count == 1 else block.take(np.arange(ahead, block.count, shards))
            ahead = (ahead - block.count) % shards


class Part(_Reordering):
    """The elements at sorted positions: one part of a split."""

    name, _order = "split", order.Select

    def __init__(self, parent: Node, positions: Array) -> None:
        super().__init__(parent)
        self._arguments, self.count = (positions,), len(positions)

    def settings(self) -> dict[str, Any]:
        return {"rows": self.count, "checksum": zlib.crc32(self._arguments[0])}

    def _blocks(self, request: Request) -> Iterator[Block]:
        (positions,), start = self._arguments, 0
        for block in self.parent.blocks(request.unaligned()._replace(stop=int(positions[-1]) + 1, tolerant=False)):
            first, last = positions.searchsorted([start, start + block.count])
            if last > first:
                yield block if last - first == block.count else block.take(positions[first:last] - start)
            start += block.count


class Repeat(_Reordering):
    name, _order = "repeat", order.Repeat

    def __init__(self, parent: Node, times: float) -> None:
        super().__init__(parent)
        self._arguments, self.seeks = (times,), parent.count is not None

    def settings(self) -> dict[str, Any]:
        return {"count": self._arguments[0]}

    def _count(self) -> float | None:
        (times,) = self._arguments
        return times if self.parent.count is None and times in (0, math.inf) else super()._count()

    def _blocks(self, request: Request) -> Iterator[Block]:
        length = self.parent.count
        turn, skip = divmod(request.start, int(length)) if length and length < math.inf else (0, request.start)
        left = request.stop - request.start
        while turn < self._arguments[0]:
            empty = True
            for block in self.parent.blocks(
                request._replace(epoch=request.epoch.within(turn), start=skip, stop=skip + left)
            ):
                empty = empty and block.error is not None
                left -= block.count * (block.error is None)
                yield block
            if empty and not skip and self._arguments[0] == math.inf:
                return
            turn, skip = turn + 1, 0


class Shuffle(_Reordering):
    """Over a stream, the same draws pick among the elements that have arrived, and so give the same order."""

    name, _order = "shuffle", order.Shuffle
    chance: Chance

    def __init__(self, parent: Node, buffer_size: float, chance: Chance) -> None:
        super().__init__(parent)
        self.chance, self._arguments = chance, (buffer_size, chance)

    def reorders(self) -> bool:
        return self.chance.each_pass

    def settings(self) -> dict[str, Any]:
        return {"buffer_size": self._arguments[0], "seed": self.chance.given_seed, "reshuffle": self.chance.each_pass}

    def _blocks(self, request: Request) -> Iterator[Block]:
        capacity, key, pool = self._arguments[0], request.epoch.key(self.chance), _Pool()
        buffer, drawn = None, 0
        for block in self.parent.blocks(request._replace(stop=request.stop + capacity)):
            if block.error is not None:
                yield block
                continue
            pool.add(block)
            if (count := min(block.count, pool.count - capacity)) > 0:
                buffer = np.arange(capacity) if buffer is None else buffer
                picks = np.empty(int(count), np.int64)
                kernels.shuffling.draw(
                    buffer, len(buffer), np.arange(pool.count - len(picks), pool.count), 1, key, drawn, picks
                )
                drawn += len(picks)
                yield pool.take(picks)
                if pool.count >= 2 * capacity:
                    pool, buffer = _Pool(pool.take(buffer)), np.arange(capacity)
        if pool.count:
            buffer = np.arange(pool.count) if buffer is None else buffer
            picks = np.empty_like(buffer)
            kernels.shuffling.draw(buffer, len(buffer), buffer[:0], 1, key, drawn, picks)
            yield from map(pool.take, Sizer(pool.blocks[0].nbytes / pool.blocks[0].count).pieces(picks))


class _Pool:
    """Blocks whose elements are numbered through."""

    def __init__(self, *blocks: Block) -> None:
        self.blocks: list[Block] = []
        self._starts: list[int] = []
        self.count = 0
        for block in blocks:
            self.add(block)

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self._starts.append(self.count)
        self.count += block.count

    def _join_newest(self) -> None:
        """An older block joins only if it is not much larger than the rest, so an element is copied a few times."""
        first = _MOST_POOLED_BLOCKS // 2
        while first and self.blocks[first - 1].count <= 2 * (self.count - self._starts[first]):
            first -= 1
        self.blocks[first:], self._starts[first + 1 :] = [joined(self.blocks[first:])], []

    def take(self, numbers: Array) -> Block:
        if len(numbers) == 1:
            owner = bisect.bisect_right(self._starts, number := int(numbers[0])) - 1
            return self.blocks[owner][number - self._starts[owner] : number - self._starts[owner] + 1]
        if len(self.blocks) > _MOST_POOLED_BLOCKS:
            self._join_newest()
        owners = np.searchsorted(self._starts, numbers, "right") - 1
        places = {owner: rows for owner in set(owners.tolist()) if len(rows := (owners == owner).nonzero()[0])}
        return merged(
            [self.blocks[owner].take(numbers[rows] - self._starts[owner]) for owner, rows in places.items()],
            list(places.values()),
        )


class Unique(Node):
    name = "unique"

    def __init__(self, parent: Node) -> None:
        super().__init__(parent)
        structure, kinds = parent.signature
        if structure != LEAF or kinds[0].shape not in ((), None) or kinds[0].dtype.kind not in "iuO":
            raise DTypeError("unique takes a dataset of single integers or strings. Use map to pick or join columns.")
        self.count = None

    def _blocks(self, request: Request) -> Iterator[Block]:
        seen: set[Any] = set()
        for block in self.parent.blocks(request.unaligned()):
            if block.error is not None:
                yield block
                continue
            if len((column := columns.evened(block.columns[0])).shape) > 1:
                raise DTypeError("unique takes a dataset of single integers or strings.")
            firsts = first_positions(first_appearances(column))
            values = to_list(columns.taken(column, firsts))
            new = firsts[~np.fromiter(map(seen.__contains__, values), bool, len(values))]
            seen.update(values)
            if len(new):
                yield block.take(new)


class IgnoreErrors(Node):
    name = "ignore_errors"

    def __init__(self, parent: Node, warn: bool) -> None:
        super().__init__(parent)
        self._warn, self.count = warn, None

    def _blocks(self, request: Request) -> Iterator[Block]:
        for block in self.parent.blocks(request.unaligned()._replace(tolerant=True)):
            # These are faults of the pipeline or the machine, and not of an element.
            if block.error is None or isinstance(block.error, PlacementError | UnimplementedError | InternalError):
                yield block
            elif self._warn:
                logging.getLogger("numtensor").warning("Dropped an element: %s", block.error)
