"""Loops that fold many values into one. Each is specialised for the scalar rule that `combine` stands for."""

import functools
from typing import Any

import numpy as np
from numpy import uint64

from numtensor.kernels import chains
from numtensor.kernels.compiling import Inputs, Kernel, Outputs, reordered

combine: Any = None
known_count = 0


@Kernel
def fold_rows(values: Inputs, count: int, inner: int, identity: Inputs, lanes: Outputs, out: Outputs) -> None:
    """Fold the middle axis of `values`, of shape (outer, count, inner). `lanes` is scratch of `inner * 2**k` totals.

    Independent totals let any rule be vectorised without changing the order of its operations.
    """
    size = count * inner
    for outer in range(len(out) // inner):
        first = outer * size
        width = len(lanes)
        for j in range(width):
            lanes[j] = identity[0]
        for start in range(first, first + size, width):
            for j in range(min(width, first + size - start)):
                lanes[j] = combine(lanes[j], values[uint64(start + j)])
        while width > inner:
            width >>= 1
            for j in range(width):
                lanes[j] = combine(lanes[j], lanes[uint64(width + j)])
        for j in range(inner):
            out[uint64(outer * inner + j)] = lanes[j]


@Kernel
def fold_short(values: Inputs, count: int, identity: Inputs, out: Outputs) -> None:
    """Fold each run of `count` values from the left. With a `known_count`, the loop over the runs is vectorised."""
    count, start = known_count or count, identity[0]
    for run in range(len(out)):
        total = start
        for i in range(count):
            total = type(start)(combine(total, values[uint64(run * count + i)]))
        out[run] = total


@reordered
def plus(total: Any, value: Any) -> Any:
    return total + value


@Kernel
def add_runs(values: Inputs, count: int, out: Outputs) -> None:
    """The float64 sum of each run of `count` floats. In registers, this is twice as quick as `fold_rows`."""
    for run in range(len(out)):
        total = 0.0
        for i in range(run * count, (run + 1) * count):
            total = plus(total, np.float64(values[uint64(i)]))
        out[run] = total


@Kernel
def accumulate_runs(values: Inputs, count: int, out: Outputs) -> None:
    for first in range(0, len(out), count):
        out[first] = values[first]
        for i in range(first + 1, first + count):
            out[uint64(i)] = combine(out[uint64(i - 1)], values[uint64(i)])


@Kernel
def fold_into(values: Inputs, rows: Inputs, width: int, out: Outputs) -> None:
    """Fold row `i` of `values` into row `rows[i]` of `out`, which must exist. A negative row is skipped."""
    for i in range(len(rows)):
        row = np.int64(rows[i])
        if row >= 0:
            if width == 1:
                out[row] = combine(out[row], values[i])
            else:
                for j in range(width):
                    out[uint64(row * width + j)] = combine(out[uint64(row * width + j)], values[uint64(i * width + j)])


@Kernel
def add_products(factors: Inputs, pairs: Inputs, first: int, table: Inputs, width: int, out: Outputs) -> None:
    """Add multiples of rows of `table` to rows of `out`. Each pair has the row of `out` at `first`, and the other."""
    width = known_count or width
    for i in range(len(factors)):
        target, source, factor = pairs[2 * i + first] * width, pairs[2 * i + 1 - first] * width, factors[i]
        for j in range(width):
            out[uint64(target + j)] += factor * table[uint64(source + j)]


@Kernel
def fold_runs(values: Inputs, splits: Inputs, identity: Inputs, out: Outputs) -> None:
    for row in range(len(out)):
        total = identity[0]
        for i in range(splits[row], splits[row + 1]):
            total = combine(total, values[uint64(i)])
        out[row] = total


@Kernel
def find_extremes(values: Inputs, count: int, inner: int, out: Outputs, start: int, stop: int) -> None:
    """Where on the middle axis of `values` the first extreme by `combine` is, for places `start` to `stop` of `out`."""
    count, outer, within = known_count or count, start // inner, start % inner
    for place in range(start, stop):
        first = outer * count * inner + within
        extreme, found = values[uint64(first)], 0
        for i in range(1, count):
            extreme = combine(values[uint64(first + i * inner)], extreme)
        for i in range(count - 1, -1, -1):
            value = values[uint64(first + i * inner)]
            found = i if (value == extreme) | (value != value) else found
        out[uint64(place)] = found
        outer, within = (outer + 1, 0) if within + 1 == inner else (outer, within + 1)


@functools.cache
def using(kernel: Kernel, rule: str, count: int = 0) -> Kernel:
    return kernel.specialised(f"{rule}_{count}", combine=chains.RULES[rule], known_count=count)
