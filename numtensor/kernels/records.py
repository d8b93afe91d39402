"""Many narrow columns stored row by row, so that a random row costs one or two cache misses and not one a column."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numtensor import kernels
from numtensor.kernels import threads
from numtensor.kernels.memory import allocate

_BYTE = np.dtype(np.uint8)


def _as_words(array: NDArray[Any]) -> list[NDArray[Any]]:
    return [array.reshape(-1).view(f"u{size}") for size in (1, 2, 4, 8)]


class Records:
    """Equally long vectors of numbers."""

    def __init__(self, vectors: Sequence[NDArray[Any]]) -> None:
        self._dtypes = [vector.dtype for vector in vectors]
        self._sizes = np.array([dtype.itemsize for dtype in self._dtypes])
        widest_first = np.argsort(-self._sizes, kind="stable")  # Which aligns each field.
        self._offsets = np.empty_like(self._sizes)
        self._offsets[widest_first] = np.cumsum(self._sizes[widest_first]) - self._sizes[widest_first]
        self._memory = allocate((len(vectors[0]), -(-int(self._sizes.sum()) // 8) * 8), _BYTE)
        self._memory[:, self._sizes.sum() :] = 0
        sources = np.array([[vector.ctypes.data for vector in vectors], [vector.strides[0] for vector in vectors]])
        fields = (self._memory.shape[1], self._sizes, self._offsets, *sources, *_as_words(self._memory))
        threads.in_parts(
            functools.partial(kernels.gathering.put_fields, *fields), len(self._memory), self._memory.size / 4
        )

    def take(self, rows: NDArray[np.int64]) -> list[NDArray[Any]]:
        """Each vector at `rows`, which must be in range."""
        room = -(-len(rows) // 64) * 64 + 64  # The spare rows keep the vectors off each other's cache sets.
        out, starts = allocate((room * self._memory.shape[1],), _BYTE), self._offsets * room
        views = [*_as_words(self._memory), *_as_words(out)]
        fields = (self._memory.shape[1], self._sizes, self._offsets, starts, np.ascontiguousarray(rows), *views)
        threads.in_parts(
            lambda start, stop: kernels.gathering.take_fields(*fields, start, stop),
            len(rows),
            len(rows) * (10 + len(starts)),
        )
        return [
            out[start:].view(dtype)[: len(rows)] for start, dtype in zip(starts.tolist(), self._dtypes, strict=True)
        ]
