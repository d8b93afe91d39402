"""Making new strings from parts of others: kernels say where each part is, and then all threads copy."""

import itertools
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from numtensor import kernels
from numtensor.kernels import threads
from numtensor.kernels.memory import INT64, allocate

Array = NDArray[Any]

_NANOSECONDS_PER_SPAN, _BYTES_PER_NANOSECOND = 4, 8
_LONGEST_NANOSECONDS = 100  # The spans may be a small part of the data.


def copied(data: Array, count: int, find: Callable[[int, int, Array, Array], int]) -> tuple[Array, Array]:
    """The bytes and offsets of `count` spans of `data`.

    `find(start, stop, starts, ends)` stores where those spans start and their running length, and returns the last.
    """
    starts, offsets = allocate((count,), INT64), allocate((count + 1,), INT64)
    offsets[0], copy_spans = 0, kernels.text.copy_spans
    nanoseconds = count * _NANOSECONDS_PER_SPAN + min(len(data) // _BYTES_PER_NANOSECOND, count * _LONGEST_NANOSECONDS)
    if not threads.worth_splitting(nanoseconds):
        out = allocate((find(0, count, starts, offsets[1:]),), data.dtype)
        copy_spans(data, starts, offsets[1:], 0, out)
        return out, offsets

    def measure(start: int, stop: int) -> tuple[Array, Array, int]:
        own = starts[start:stop], offsets[start + 1 : stop + 1]
        return *own, find(start, stop, *own)

    parts = threads.in_parts(measure, count, nanoseconds)
    bases = [0, *itertools.accumulate(size for _, _, size in parts)]
    out = allocate((bases[-1],), data.dtype)
    threads.parallel_map(
        lambda n: copy_spans(data, *parts[n][:2], bases[n], out[bases[n] : bases[n + 1]]), range(len(parts))
    )
    return out, offsets
