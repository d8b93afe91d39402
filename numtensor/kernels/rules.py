"""What feature columns do to one value, for any device."""

import math

from numpy import float32, int64, uint64

from numtensor.kernels.codes import MEAN, SQRTN
from numtensor.kernels.compiling import Bytes, Floats, Int64s, UInt64, Values, scalar

_FEW_EDGES = 16
DECIMAL_BYTES = 20  # Enough for 2**64 - 1, and for -2**63 with its sign.


@scalar
def count_edges(edges: Values, span: int, values: Values, start: int, stop: int, right: int, out: Int64s) -> None:
    """For each value, how many of the `span` sorted edges are below it, or with `right` not above it.

    Each comparison is made for all the values in turn. Value by value, the compiler would branch on them.
    """
    for i in range(start, stop):
        out[uint64(i)] = 0
    if span <= _FEW_EDGES:
        for k in range(span):
            edge = edges[k]
            for i in range(start, stop):
                out[uint64(i)] += edge <= values[uint64(i)] if right else edge < values[uint64(i)]
        return
    while span:
        half = (span + 1) >> 1
        for i in range(start, stop):
            edge, value = edges[uint64(out[uint64(i)] + half - 1)], values[uint64(i)]
            out[uint64(i)] += half * (edge <= value if right else edge < value)
        span -= half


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
