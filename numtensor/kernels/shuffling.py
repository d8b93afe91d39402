"""TensorFlow's sliding shuffle buffer, run over row numbers with counter-based random draws."""

from typing import Any

from numpy import int64, uint64

from numtensor.kernels.compiling import Inputs, Int64s, Kernel, scalar
from numtensor.kernels.intrinsics import prefetch
from numtensor.kernels.sampling import random_bits

_LOOKAHEAD = 48


@scalar
def _below(key: Any, counter: int, limit: int) -> Any:
    return int64(random_bits(key, counter) % uint64(limit))


@scalar
def _exchange(buffer: Any, held: int, arrivals: Any, width: int, out: Any) -> int:
    count, arriving = len(out) // width, len(arrivals) // width
    for i in range(count):
        prefetch(buffer, out[uint64(min(i + _LOOKAHEAD, count - 1) * width)])
        place, arrived = out[uint64(i * width)], i < arriving
        held -= not arrived
        for k in range(width):
            out[uint64(i * width + k)] = buffer[uint64(place + k)]
            buffer[uint64(place + k)] = arrivals[uint64(i * width + k)] if arrived else buffer[uint64(held * width + k)]
    return held


@Kernel
def draw(buffer: Int64s, held: int, arrivals: Int64s, width: int, key: int, drawn: int, out: Int64s) -> int:
    """Fill `out` with random elements, `width` words each, of the `held` in `buffer`; return how many are left.

    An arrival takes the place of each one drawn. When there are no more, the buffer's last element does.
    """
    count, arriving = len(out) // width, len(arrivals) // width
    for i in range(count):  # The places come first, so that they can be fetched ahead.
        out[uint64(i * width)] = _below(key, drawn + i, held - max(i - arriving, 0)) * width
    # The usual width gets a loop of its own.
    return _exchange(buffer, held, arrivals, 1, out) if width == 1 else _exchange(buffer, held, arrivals, width, out)


@Kernel
def permute(keys: Inputs, count: int, out: Int64s) -> None:
    """For each key, the numbers below `count` in a uniformly random order."""
    for row in range(len(keys)):
        first = row * count
        for i in range(count):
            other = first + _below(keys[row], i, i + 1)
            out[first + i] = out[other]
            out[other] = i
