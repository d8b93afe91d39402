"""What a queue holds, and who waits for it."""

import collections
import contextlib
import itertools
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numtensor.data.blocks import Block, merged
from numtensor.errors import CancelledError, OutOfRangeError
from numtensor.tracing import columns

# The storage of each component, and which of their rows is the element; None if they are the element.
Entry = tuple[Sequence[Any], int | None]


def element_of(entry: Entry) -> Sequence[Any]:
    parts, row = entry
    return parts if row is None else [next(columns.elements(columns.sliced(part, row, row + 1))) for part in parts]


def stacked(entries: Sequence[Entry]) -> list[Any]:
    """A column for each component. The rows that came in one block are taken from it at once."""
    groups: dict[int, list[int]] = collections.defaultdict(list)
    for place, (parts, row) in enumerate(entries):
        groups[0 if row is None else id(parts)].append(place)
    blocks = []
    for block, places in groups.items():
        if block:
            rows = np.array([entries[place][1] for place in places])
            parts = entries[places[0]][0]
            blocks.append(Block(list(parts), parts[0].shape[0]).take(rows))
        else:
            blocks.append(Block.of([entries[place][0] for place in places]))
    return merged(blocks, list(map(np.array, groups.values()))).columns


class Buffer:
    """Calls that must wait are served in turn, each side apart, and move their entries as room or entries come."""

    def __init__(self, name: str, capacity: int, held_back: int = 0, seed: int | None = None) -> None:
        self._name, self._capacity, self._held_back = name, sys.maxsize if capacity < 0 else capacity, held_back
        self._random = None if seed is None else random.Random(seed)
        self.entries: Any = collections.deque() if seed is None else []
        self.closed = self._cancelled = False
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._producers: list[object] = []
        self._consumers: list[object] = []

    def put(self, entries: Sequence[Entry]) -> None:
        with self._lock:
            if self.closed:
                raise CancelledError(f"The queue {self._name!r} is closed, so it takes nothing more.")
            if not self._producers and len(self.entries) + len(entries) <= self._capacity:
                self.entries += entries
                if self._consumers:
                    self._changed.notify_all()
                return
            rest = collections.deque(entries)
            with self._turn(self._producers) as wait_until:
                while rest:
                    wait_until(lambda: self._cancelled or len(self.entries) < self._capacity)
                    if self._cancelled:
                        raise CancelledError(f"The queue {self._name!r} was closed while this waited for room.")
                    self.entries += [rest.popleft() for _ in range(min(len(rest), self._capacity - len(self.entries)))]

    def take(self, count: int, fewer_at_end: bool = False) -> list[Entry]:
        with self._lock:
            if not self._consumers and self._available() >= count:
                if self._producers:
                    self._changed.notify_all()
                return self._popped(count)
            taken: list[Entry] = []
            with self._turn(self._consumers) as wait_until:
                try:
                    while len(taken) < count:
                        wait_until(lambda: self._available() > 0 or self._has_ended())
                        if not self.entries and fewer_at_end and taken:
                            break
                        if not self.entries:
                            raise OutOfRangeError(
                                f"The queue {self._name!r} is closed, with {len(taken)} of {count} elements."
                            )
                        taken += self._popped(min(count - len(taken), self._available()))
                except BaseException:  # Also Ctrl-C: what was taken is not lost.
                    self.entries = type(self.entries)(itertools.chain(taken, self.entries))
                    raise
            return taken

    def close(self, cancel_producers: bool) -> None:
        with self._lock:
            self.closed, self._cancelled = True, self._cancelled or cancel_producers
            self._changed.notify_all()

    def _has_ended(self) -> bool:
        return self.closed and not self._producers

    def _available(self) -> int:
        return len(self.entries) - (0 if self._has_ended() else self._held_back)

    def _popped(self, count: int) -> list[Entry]:
        entries, popped = self.entries, []
        if self._random is None:
            return [entries.popleft() for _ in range(count)]
        for size in range(len(entries), len(entries) - count, -1):
            place = int(self._random.random() * size)
            entries[place], entries[-1] = entries[-1], entries[place]
            popped.append(entries.pop())
        return popped

    @contextlib.contextmanager
    def _turn(self, line: list[object]) -> Iterator[Callable[[Callable[[], bool]], None]]:
        """Stand in `line`. Gives a function that waits to be first in it, and for a condition."""
        has_moved = False

        def wait_until(condition: Callable[[], bool]) -> None:
            nonlocal has_moved
            if has_moved:
                self._changed.notify_all()
            self._changed.wait_for(lambda: line[0] is ticket and condition())
            has_moved = True

        line.append(ticket := object())
        try:
            yield wait_until
        finally:
            line.remove(ticket)
            self._changed.notify_all()
