"""What feature columns do to one value, for any device."""

import math

from numpy import float32, int64, uint64

from numtensor.kernels.codes import MEAN, SQRTN
from numtensor.kernels.compiling import Bytes, Floats, UInt64, Values, scalar

DECIMAL_BYTES = 20  # Enough for 2**64 - 1, and for -2**63 with its sign.


@scalar
def bucket_of(value: float, boundaries: Values, count: int) -> int:
    """How many of the `count` sorted boundaries, at least one, are `<= value`. No branch depends on the value."""
    low = 0
    while count > 1:
        half = count >> 1
        low += half * (boundaries[low + half - 1] <= value)
        count -= half
    return low + (boundaries[low] <= value)


@scalar
def hash_bucket(hashed: UInt64, buckets: int) -> int:
    """The id of a hash. With no buckets, all its bits."""
    return int64(hashed % uint64(buckets) if buckets else hashed)  # type: ignore[return-value]


@scalar
def write_decimal(number: int, signed: int, text: Bytes, end: int) -> int:
    """Write the digits of `number` so that they stop before `text[end]`, and return how many there are."""
    negative = signed and number < 0
    rest = uint64(0) - uint64(number) if negative else uint64(number)
    start = end
    while rest or start == end:
        start -= 1
        text[start] = uint64(48) + rest % uint64(10)
        rest //= uint64(10)
    if negative:
        start -= 1
        text[start] = 45
    return end - start


@scalar
def norm_limiter(table: Floats, start: int, dimension: int, max_norm: float) -> float:
    """The factor that brings the norm of one embedding down to `max_norm`."""
    squares = 0.0
    for k in range(start, start + dimension):
        squares += table[k] * table[k]
    norm = math.sqrt(squares)
    return max_norm / norm if norm > max_norm else 1.0


@scalar
def combiner_divisor(combiner: int, weights: float, squared_weights: float) -> float32:
    """What a row's weighted sum of embeddings is divided by. Zero means that the row has none."""
    if combiner == MEAN:
        return float32(weights)
    return float32(math.sqrt(squared_weights) if combiner == SQRTN else 1.0)
