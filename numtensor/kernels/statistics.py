"""Loops that summarise numbers, or place them among sorted edges."""

from typing import Any

import numpy as np
from numpy import float64, int64, uint64

from numtensor.kernels.compiling import Doubles, Inputs, Int32s, Int64s, Kernel, Outputs, scalar
from numtensor.kernels.folding import plus
from numtensor.kernels.rules import count_edges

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


@Kernel
def search(edges: Inputs, values: Inputs, rows: int, right: int, out: Int64s) -> None:
    """Each of the `rows` rows of values has a row of edges."""
    width, count = len(edges) // rows, len(values) // rows
    if count == 1 and width <= _IN_STEP:
        for row in range(rows):
            value, below = values[row], 0
            for i in range(row * width, (row + 1) * width):
                edge = edges[uint64(i)]
                below += (edge <= value) | (value != value) if right else (edge == edge) & (not edge >= value)
            out[row] = below
        return
    for row in range(rows):
        own = slice(row * count, (row + 1) * count)
        _search_row(edges[row * width : (row + 1) * width], values[own], right, out[own])


@scalar
def _search_row(edges: Any, values: Any, right: int, out: Any) -> None:
    """NaN sorts last, as in NumPy."""
    of_nan = len(edges)
    while of_nan and not right and edges[of_nan - 1] != edges[of_nan - 1]:
        of_nan -= 1
    for start in range(0, len(values), _IN_STEP):
        stop = min(start + _IN_STEP, len(values))
        count_edges(edges, len(edges), values, start, stop, right, out)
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
def count_codes(codes: Inputs, counts: Int64s) -> None:
    """Code -1 is counted first, so that gaps take no branch."""
    for i in range(len(codes)):
        counts[uint64(codes[i] + 1)] += 1


@Kernel
def number_small_integers(values: Inputs, low: int, known: Int32s, numbers: Int64s, firsts: Int64s) -> int:
    """Number values in the order in which they appear. `known` starts as -1 for each from `low` on."""
    count = 0
    for i in range(len(values)):
        place = uint64(int64(values[i]) - low)
        is_new = known[place] < 0
        numbers[i] = known[place] = known[place] + is_new * (count + 1)
        firsts[uint64(count)] = i
        count += is_new
    return count


@Kernel
def count_in_bins(values: Inputs, bits: Inputs, low: int, shift: int, bins: Outputs, found: Doubles) -> None:
    """Give each float64 a bin, in the order of the values, and store each bin's count, least and greatest in `found`.

    The bits of a magnitude grow with it, so from `low` on they are cut into steps. Zero has the middle bin to itself.
    Bin 0 takes what is not finite.
    """
    middle = len(found) // 6
    for first in range(0, len(found), 3):
        found[first], found[first + 1], found[first + 2] = 0, np.inf, -np.inf
    for i in range(len(values)):
        magnitude = bits[i] & (2**63 - 1)
        step = (min(max((magnitude - low) >> shift, -1), middle - 3) + 2) * (magnitude != 0)
        bins[i] = (middle - step if bits[i] < 0 else middle + step) * (abs(values[i]) < np.inf)
    for i in range(len(values)):
        at, value = 3 * int64(bins[i]), values[i]
        found[at], found[at + 1], found[at + 2] = found[at] + 1, min(found[at + 1], value), max(found[at + 2], value)
