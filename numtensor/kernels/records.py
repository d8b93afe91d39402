"""Many narrow columns stored row by row, so that a random row costs one or two cache misses and not one a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numtensor import kernels
from numtensor.kernels import threads
from numtensor.kernels.memory import allocate

_BYTE = np.dtype(np.uint8)
_PACKED_AT_ONCE = 1 << 11  # Rows, which stay in the cache while each column is written into them.


class Records:
    """Equally long vectors of numbers."""

    def __init__(self, vectors: Sequence[NDArray[Any]]) -> None:
        self._dtypes = [vector.dtype for vector in vectors]
        self._sizes = np.array([dtype.itemsize for dtype in self._dtypes])
        widest_first = np.argsort(-self._sizes, kind="stable")  # Which aligns each field.
        self._offsets = np.empty_like(self._sizes)
        self._offsets[widest_first] = np.cumsum(self._sizes[widest_first]) - self._sizes[widest_first]
        self._memory = allocate((len(vectors[0]), -(-int(self._sizes.sum()) // 8) * 8), _BYTE)

        def pack(start: int, stop: int) -> None:
            for first in range(start, stop, _PACKED_AT_ONCE):
                rows = slice(first, min(first + _PACKED_AT_ONCE, stop))
                self._memory[rows, -8:] = 0
                for vector, offset in zip(vectors, self._offsets // self._sizes, strict=True):
                    self._memory[rows].view(vector.dtype)[:, offset] = vector[rows]

        threads.in_parts(pack, len(self._memory), self._memory.size / 4)

    def take(self, rows: NDArray[np.int64]) -> list[NDArray[Any]]:
        """Each vector at `rows`, which must be in range."""
        room = -(-len(rows) // 64) * 64 + 64  # The spare rows keep the vectors off each other's cache sets.
        out, starts = allocate((room * self._memory.shape[1],), _BYTE), self._offsets * room
        views = [array.reshape(-1).view(f"u{size}") for array in (self._memory, out) for size in (1, 2, 4, 8)]
        fields = (self._memory.shape[1], self._sizes, self._offsets, starts, np.ascontiguousarray(rows), *views)
        threads.in_parts(
            lambda start, stop: kernels.gathering.take_fields(*fields, start, stop),
            len(rows),
            len(rows) * (10 + len(starts)),
        )
        return [
            out[start:].view(dtype)[: len(rows)] for start, dtype in zip(starts.tolist(), self._dtypes, strict=True)
        ]
