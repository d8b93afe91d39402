"""Steps that leave the elements as they are: caching in memory, running ahead, and showing progress."""

import collections
import math
import threading
from collections.abc import Iterator
from typing import Any

from numtensor.data.blocks import Block, joined
from numtensor.data.indexed import Indexed, Source, table_of
from numtensor.data.node import Node, Request
from numtensor.data.sources import kept, shareable
from numtensor.extras import required

_SECONDS_TO_STOP = 2  # A producer that is stuck in the user's code is left to end by itself.
_SECONDS_TO_FILL = 5e-4  # A consumer that has caught up lets quick blocks gather: a wake for each would cost more.


class Cache(Node):
    """Once a pass has run to its end without a failure, its elements are a source with random access."""

    name = "cache"
    _table: Source | None = None

    def indexed(self) -> Indexed | None:
        return None if self._table is None else Indexed.of(self._table)

    def remark(self) -> str:
        return "filled by the first whole pass" if self._table is None else "filled"

    def _blocks(self, request: Request) -> Iterator[Block]:
        blocks, count = [], 0
        for block in self.parent.blocks(request._replace(epoch=request.epoch.first())):
            blocks.append(shareable(block))
            count += block.count
            if count == self.count:  # The consumer may not ask again.
                self._keep(blocks)
            yield blocks[-1]
        if self.count is None and count < request.stop:
            self._keep(blocks)

    def _keep(self, blocks: list[Block]) -> None:
        if all(block.error is None for block in blocks):
            whole = joined(blocks)
            self._table = table_of(Block(list(map(kept, whole.columns)), whole.count))


class Prefetch(Node):
    """A thread runs the parent until `size` elements, or at least one block, wait for the consumer."""

    name, seeks = "prefetch", True

    def __init__(self, parent: Node, size: int) -> None:
        super().__init__(parent)
        self._size = size

    def remark(self) -> str:
        return "on a thread of its own"

    def _blocks(self, request: Request) -> Iterator[Block]:
        channel = _Channel(self._size)
        producer = threading.Thread(
            target=channel.fill, args=[self.parent.blocks(request)], name="numtensor prefetch", daemon=True
        )
        try:
            producer.start()
            yield from iter(channel.get, None)
        finally:
            channel.close()
            # The garbage collector may bring us here on the producer's own thread.
            if producer.is_alive() and producer is not threading.current_thread():
                producer.join(_SECONDS_TO_STOP)


class _Channel:
    def __init__(self, size: int) -> None:
        self._size, self._held, self._open, self._urgent = size, 0, True, False
        self._items: collections.deque[Block | BaseException | None] = collections.deque()
        self._changed = threading.Condition()

    def fill(self, blocks: Iterator[Block]) -> None:
        end: BaseException | None = None
        try:
            for block in blocks:
                with self._changed:
                    self._items.append(block)
                    self._held += block.count
                    if self._urgent or self._held >= self._size:
                        self._changed.notify()
                    self._changed.wait_for(lambda: self._held < self._size or not self._open)
                    if not self._open:
                        return
        except BaseException as error:
            end = error
        with self._changed:
            self._items.append(end)
            self._changed.notify()

    def get(self) -> Any:
        with self._changed:
            if not self._items:
                self._changed.wait(_SECONDS_TO_FILL)
                self._urgent = True
                self._changed.wait_for(lambda: self._items)
                self._urgent = False
            item = self._items.popleft()
            self._held -= item.count if isinstance(item, Block) else 0
            self._changed.notify()
        if isinstance(item, BaseException):
            raise item
        return item

    def close(self) -> None:
        with self._changed:
            self._open = False
            self._changed.notify()


class Progress(Node):
    name, seeks = "progress", True

    def __init__(self, parent: Node, options: dict[str, Any]) -> None:
        super().__init__(parent)
        self._options = options
        bar_type()

    def _blocks(self, request: Request) -> Iterator[Block]:
        total = None if self.count in (None, math.inf) else self.count
        step = int(min(max(request.grain, (total or 0) // 1000), 2**62))
        with bar_type()(**{"total": total, "initial": request.start, **self._options}) as bar:
            for block in self.parent.blocks(request):
                for start in range(0, block.count, step):
                    bar.update((piece := block[start : start + step]).count)
                    yield piece


def bar_type() -> Any:
    return required("tqdm.auto", "A progress bar", "progress").tqdm
