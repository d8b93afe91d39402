"""Reading the files that a queue names."""

import collections
import itertools
import os
import threading
from collections.abc import Iterator
from typing import Any

from numtensor.codecs.lines import read_lines
from numtensor.ops.arguments import operand
from numtensor.queue import QueueBase
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.symbol import Abstract
from numtensor.tracing.stateful import results_of, state_of

Read = collections.namedtuple("Read", ["key", "value"])


class _Position:
    def __init__(self) -> None:
        self.lines: Iterator[tuple[bytes, bytes]] = iter(())
        self.lock = threading.Lock()


class TextLineReader:
    """Gives the lines of each file that a queue names, with keys like "path:7"."""

    def __init__(self, skip_header_lines: int | None = None, name: str | None = None) -> None:
        self._skipped = whole_number("skip_header_lines", skip_header_lines or 0, least=0)
        self._states: dict[Any, _Position] = {}

    def _lines_of(self, path: bytes) -> Iterator[tuple[bytes, bytes]]:
        lines = (line for chunk in read_lines(os.fsdecode(path), None) for line in chunk.to_pylist())
        return ((b"%s:%d" % (path, number), line) for number, line in enumerate(lines, 1) if number > self._skipped)

    def _next(self, queue: QueueBase, count: Any) -> list[tuple[bytes, bytes]]:
        position = state_of(self, _Position, self._states)
        with position.lock:
            while not (found := list(itertools.islice(position.lines, whole_number("num_records", count, least=1)))):
                position.lines = self._lines_of(queue.dequeue().numpy())
        return found

    def read(self, queue: QueueBase, name: str | None = None) -> Read:
        """The next line and its key. Once the queue has ended, this raises `errors.OutOfRangeError`."""
        kinds = [Abstract((), object)] * 2
        return Read(*results_of(lambda: [operand(text)._data for text in self._next(queue, 1)[0]], kinds))

    def read_up_to(self, queue: QueueBase, num_records: Any, name: str | None = None) -> Read:
        """The next lines of one file, at most `num_records`, and their keys."""

        def some(count: Any) -> list[Any]:
            return [operand(list(texts))._data for texts in zip(*self._next(queue, count), strict=True)]

        return Read(*results_of(some, [Abstract([None], object)] * 2, operand(num_records)))
