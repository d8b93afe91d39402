"""The kernel that writes a layer's whole output. Neighbouring threads write neighbouring cells of a row.

Each feature column is described by OPERANDS, each as an address and what a row adds to it.
"""

from typing import Any

from numpy import float32, int64, uint64

from numtensor.kernels.compiling import scalar
from numtensor.kernels.gpu.launching import GpuKernel
from numtensor.kernels.gpu.moving import divided
from numtensor.kernels.gpu.portable import pointer_at
from numtensor.kernels.gpu.target import cuda
from numtensor.kernels.output_steps import weight_at

FINE = 2**63 - 1  # The first of a call's words, until a step fails.
NUMBERS, ONE_HOT, COUNTS, EMBEDDING, COMBINED = range(5)
OPERANDS = ("kind", "first", "splits", "ids", "weights", "weighted", "table", "buckets", "dimension", "divisors")
ROWS_AT_ONCE = 4  # Their ids come in one read, and their embeddings are asked for together.


@scalar
def _integers(operand: Any, row: int) -> Any:
    return pointer_at(operand[0] + operand[1] * row, int64(0))


@scalar
def _floats(operand: Any, row: int) -> Any:
    return pointer_at(operand[0] + operand[1] * row, float32(0))


@scalar
def _embedded(ids: Any, row: int, table: Any, buckets: int, dimension: int, k: int) -> Any:
    own = _integers(ids, row)[0]
    known = uint64(own) < uint64(buckets)
    value = table[own * known * dimension + k]
    return value if known else float32(0)


@scalar
def _counted(ids: Any, weights: Any, weighted: int, count: int, k: int) -> Any:
    total = float32(0)
    for i in range(count):
        if ids[i] == k:
            total += weight_at(weights, weighted, i)
    return total


@scalar
def _combined(starts: Any, factors: Any, count: int, table: Any, k: int, divisor: Any) -> Any:
    total = float32(0)
    for i in range(count):
        if starts[i] >= 0:
            total += factors[i] * table[starts[i] + k]
    return total / divisor if divisor else float32(0)


@GpuKernel
def write_cells(words: Any, owners: Any, width: int, lanes: int, start: int, stop: int, address: int) -> None:
    """`owners` tells where in `words` the operands for each output column are."""
    out = pointer_at(address, float32(0))
    for task in range(cuda.grid(1), lanes * width if words[0] == FINE else 0, cuda.gridsize(1)):
        lane, column = divided(task, width)
        at = owners[column]
        kind, k, weighted = words[at], column - words[at + 2], words[at + 10]
        splits, ids = (words[at + 4], words[at + 5]), (words[at + 6], words[at + 7])
        weights, divisors = (words[at + 8], words[at + 9]), (words[at + 18], words[at + 19])
        table, buckets, dimension = pointer_at(words[at + 12], float32(0)), words[at + 14], words[at + 16]
        for first in range(start + ROWS_AT_ONCE * lane, stop, ROWS_AT_ONCE * lanes):
            place = first * width + column
            if kind == EMBEDDING and first + ROWS_AT_ONCE <= stop:
                out[place], out[place + width], out[place + 2 * width], out[place + 3 * width] = (
                    _embedded(ids, first, table, buckets, dimension, k),
                    _embedded(ids, first + 1, table, buckets, dimension, k),
                    _embedded(ids, first + 2, table, buckets, dimension, k),
                    _embedded(ids, first + 3, table, buckets, dimension, k),
                )
                continue
            for row in range(first, min(first + ROWS_AT_ONCE, stop)):
                if kind == NUMBERS:
                    value = _floats(weights, row)[k]
                elif kind == ONE_HOT:
                    value = float32(_integers(ids, row)[0] == k)
                elif kind == EMBEDDING:
                    value = _embedded(ids, row, table, buckets, dimension, k)
                else:
                    count = _integers(splits, row)[1] - _integers(splits, row)[0]
                    own, factors = _integers(ids, row), _floats(weights, row)
                    if kind == COUNTS:
                        value = _counted(own, factors, weighted, count, k)
                    else:
                        value = _combined(own, factors, count, table, k, _floats(divisors, row)[0])
                out[row * width + column] = value
