"""Loops that summarise numbers, or place them among sorted edges."""

from typing import Any

import numpy as np
from numpy import float64, uint64

from numtensor.kernels.compiling import Doubles, Inputs, Int64s, Kernel, Outputs, scalar
from numtensor.kernels.folding import plus

_IN_STEP = 256  # Searching for this many values at once hides the wait for each edge.


@Kernel
def moments(values: Inputs, rows: int, counts: Doubles, means: Doubles, squares: Doubles) -> None:
    """For each run of `rows` values: how many are finite, their mean, and the sum of their squared deviations."""
    for run in range(len(counts)):
        first, stop = run * rows, (run + 1) * rows
        while first < stop and not abs(float64(values[first])) < np.inf:
            first += 1
        origin = float64(values[first]) if first < stop else 0.0  # So that a constant column has no spread at all.
        count, total, spread = 0, 0.0, 0.0
        for i in range(first, stop):
            value = float64(values[uint64(i)])
            count += bool(abs(value) < np.inf)
            total = plus(total, value - origin if abs(value) < np.inf else 0.0)
        mean = total / max(count, 1)
        for i in range(first, stop):
            value = float64(values[uint64(i)])
            deviation = value - origin - mean if abs(value) < np.inf else 0.0
            spread = plus(spread, deviation * deviation)
        counts[run], means[run], squares[run] = count, origin + mean, spread


@scalar
def _search(edges: Any, values: Any, start: int, size: int, right: int, cells: Any, first: int) -> None:
    for i in range(size):
        cells[uint64(first + i)] = 0
    span = len(edges)
    while span:
        half = (span + 1) >> 1
        for i in range(size):
            edge, value = edges[uint64(cells[uint64(first + i)] + half - 1)], values[uint64(start + i)]
            cells[uint64(first + i)] += half * (edge <= value if right else edge < value)
        span -= half


@Kernel
def search(edges: Inputs, values: Inputs, right: int, out: Int64s) -> None:
    """NaN sorts last, as in NumPy."""
    of_nan = len(edges)
    while of_nan and not right and edges[of_nan - 1] != edges[of_nan - 1]:
        of_nan -= 1
    for start in range(0, len(values), _IN_STEP):
        stop = min(start + _IN_STEP, len(values))
        _search(edges, values, start, stop - start, right, out, start)
        for i in range(start, stop):
            out[uint64(i)] = out[uint64(i)] if values[uint64(i)] == values[uint64(i)] else of_nan


@Kernel
def first_positions(numbers: Inputs, out: Int64s) -> int:
    """Where each number is first, if each new one is the next from 0 on. Return how many there are."""
    count = 0
    for i in range(len(numbers)):
        out[uint64(count)] = i
        count += numbers[i] == count
    return count


@Kernel
def count_between(values: Inputs, edges: Inputs, cells: Outputs, counts: Outputs, least: Outputs) -> None:
    """For each range that the sorted `edges` make, how many finite values are in it, and the least of them."""
    for start in range(0, len(values), len(cells)):
        size = min(len(cells), len(values) - start)
        _search(edges, values, start, size, 1, cells, 0)
        for i in range(size):
            cell, value = uint64(cells[i]), values[uint64(start + i)]
            finite = abs(value) < np.inf
            counts[cell] += finite
            least[cell] = min(least[cell], value if finite else np.inf)
