"""Steps that write a tile's features. `out` points at the column's place in the tile's first row."""

import math
import sys
from collections.abc import Callable

from numpy import float32, float64, int32, int64, uint64

from numtensor.kernels.codes import DONE, MISSING, SUM
from numtensor.kernels.compiling import Bytes, Doubles, Floats, Int64s, Step, Values, scalar
from numtensor.kernels.intrinsics import (
    STAGED,
    add_lanes,
    copy_eight,
    finish_streams,
    prefetch,
    registers,
    stream,
    transpose_eight,
)
from numtensor.kernels.rules import combiner_divisor, norm_limiter

_GLIMPSE = 32
_LARGEST = sys.float_info.max  # Comparing with infinity would compile to a branch.
_LOOKAHEAD = 24  # Rows between asking for an embedding and copying it.


@Step
def clear(rows: int, out: Floats, stride: int) -> int:
    for i in range(rows * stride):
        out[i] = 0
    return DONE


@Step
def stream_tile(rows: int, staged: Floats, stride: int, address: int, out: Floats) -> int:
    """Copy a finished tile to `out`, which is at `address`."""
    count = rows * stride
    first = min((-address & 63) >> 2, count)
    last = first + ((count - first) & -STAGED)
    for i in range(first):
        out[i] = staged[i]
    for i in range(first, last, STAGED):
        stream(out, i, staged, i)
    for i in range(last, count):
        out[i] = staged[i]
    finish_streams()
    return DONE


@scalar
def _fetch_next_tile(values: Values, count: int) -> None:
    """The processor follows only a few dozen columns by itself."""
    for i in range(count, 2 * count, 8):
        prefetch(values, i)


@scalar
def _or_nan(values: Values, valid: Bytes, gaps: int, position: int) -> float64:
    """By bits, because a branch on gaps would be mispredicted."""
    value = float64(values[position])
    return int64(value.view(int64) | (int64(valid[position]) - 1)).view(float64) if gaps else value


@scalar
def _number(values: Values, valid: Bytes, gaps: int, position: int, default: float32) -> float32:
    value = float32(values[position])
    value = int32(value.view(int32) | (int32(valid[position]) - 1)).view(float32) if gaps else value
    return default if value != value else value


@Step
def write_numbers(
    rows: int, values: Values, valid: Bytes, gaps: int, width: int, defaults: Floats, out: Floats, stride: int
) -> int:
    """`values` and `valid` start at the tile."""
    _fetch_next_tile(values, rows * width)
    if width == 1:
        default = defaults[0]
        for row in range(rows):
            out[row * stride] = _number(values, valid, gaps, row, default)
    else:
        for row in range(rows):
            for j in range(width):
                out[row * stride + j] = _number(values, valid, gaps, row * width + j, defaults[j])
    return DONE


@scalar
def _standardise(
    rows: int,
    values: Values,
    valid: Bytes,
    gaps: int,
    width: int,
    j: int,
    terms: Doubles,
    flag: int,
    out: Floats,
    stride: int,
) -> None:
    mean, scale, default, fill = terms[4 * j], terms[4 * j + 1], terms[4 * j + 2], terms[4 * j + 3]
    filled = (fill - mean) * scale
    of_gap = (default - mean) * scale if abs(default) < math.inf else filled
    for row in range(rows):
        value = _or_nan(values, valid, gaps, row * width + j)
        cell = (value - mean) * scale if abs(value) <= _LARGEST else filled
        out[row * stride + j] = of_gap if value != value else cell
    for row in range(rows if flag else 0):
        value = _or_nan(values, valid, gaps, row * width + j)
        missing = (not abs(value) <= _LARGEST) & ((value == value) | (not abs(default) <= _LARGEST))
        out[row * stride + width] = missing | (j > 0 and out[row * stride + width] > 0)


@Step
def write_standardised(
    rows: int, values: Values, valid: Bytes, gaps: int, width: int, terms: Doubles, flag: int, out: Floats, stride: int
) -> int:
    """For each of a row's numbers, `terms` has its mean, its scale, the default for a gap, and what fills one then."""
    _fetch_next_tile(values, rows * width)
    if width > 1 or gaps:
        for j in range(width):
            _standardise(rows, values, valid, gaps, width, j, terms, flag, out, stride)
        return DONE
    finite, mean, scale = True, terms[0], terms[1]
    for row in range(min(rows, _GLIMPSE)):
        finite &= math.isfinite(float64(values[row]))
    for row in range(rows if finite else 0):  # Most tiles have no gap, and this is a quarter of the work.
        value = float64(values[row])
        finite &= math.isfinite(value)
        out[row * stride] = (value - mean) * scale
    if not finite:
        _standardise(rows, values, valid, 0, 1, 0, terms, flag, out, stride)
    for row in range(rows if finite and flag else 0):
        out[row * stride + 1] = 0
    return DONE


@Step
def interleave(rows: int, columns: Floats, capacity: int, count: int, out: Floats, stride: int) -> int:
    """Write `count` columns, a multiple of 8, side by side. They are in neighbouring buffers."""
    step, in_eights = 2 * capacity, rows & ~7
    for row in range(0, in_eights, 8):
        for column in range(0, count, 8):
            transpose_eight(out, row * stride + column, stride, columns, column * step + row, step)
    for row in range(in_eights, rows):
        for column in range(count):
            out[row * stride + column] = columns[column * step + row]
    return DONE


@scalar
def weight_at(weights: Floats, weighted: int, position: int) -> float32:
    """A missing weight counts as zero."""
    weight = weights[position] if weighted else float32(1)
    return float32(0) if math.isnan(weight) else weight


@Step
def write_one_hot(rows: int, ids: Int64s, buckets: int, out: Floats, stride: int) -> int:
    """`write_counts` for one unweighted id a row. It only stores, so it never waits for the output to be read."""
    one = min(buckets, 1)  # If the compiler knew this, it would branch between storing 0 and 1.
    for row in range(rows):
        known = int64(uint64(ids[row]) < uint64(buckets)) & one
        out[row * stride + ids[row] * known] = known
    return DONE


@Step
def write_counts(
    rows: int, splits: Int64s, ids: Int64s, weights: Floats, weighted: int, buckets: int, out: Floats, stride: int
) -> int:
    first = splits[0]
    for row in range(rows):
        for i in range(splits[row] - first, splits[row + 1] - first):
            if uint64(ids[i]) < uint64(buckets):
                out[row * stride + ids[i]] += weight_at(weights, weighted, i)
    return DONE


@Step
def check_ids(rows: int, splits: Int64s, ids: Int64s, lowest: int, buckets: int) -> int:
    wrong = False
    for i in range(splits[rows] - splits[0]):
        wrong |= (ids[i] != MISSING) & ((ids[i] < lowest) | (ids[i] >= buckets))
    for i in range(splits[rows] - splits[0] if wrong else 0):
        if ids[i] != MISSING and not lowest <= ids[i] < buckets:
            return splits[0] + i + 1
    return DONE


@Step
def write_embeddings(
    rows: int, ids: Int64s, table: Floats, buckets: int, dimension: int, zeros: Floats, out: Floats, stride: int
) -> int:
    """`combine_embeddings` for one unweighted id a row and no norm limit: a copy."""
    for row in range(min(rows, _LOOKAHEAD)):
        prefetch(table, max(ids[row], 0) * dimension)
    in_eights = dimension & ~7
    for row in range(rows):
        prefetch(table, max(ids[min(row + _LOOKAHEAD, rows - 1)], 0) * dimension)
        known = uint64(ids[row]) < uint64(buckets)
        source, start, place = table if known else zeros, ids[row] * dimension * known, row * stride
        for k in range(0, in_eights, 8):
            copy_eight(out, place + k, source, start + k)
        for k in range(dimension & 7):
            out[place + in_eights + k] = source[start + in_eights + k]
    return DONE


@Step
def weigh_embeddings(
    rows: int,
    splits: Int64s,
    ids: Int64s,
    weights: Floats,
    weighted: int,
    table: Floats,
    buckets: int,
    dimension: int,
    combiner: int,
    keep_negative: int,
    max_norm: Floats,
    starts: Int64s,
    factors: Floats,
    divisors: Floats,
) -> int:
    """For each id, where its embedding starts and what it is multiplied by, or -1 and 0; for each row, the divisor."""
    first, count, any_sign = splits[0], splits[rows] - splits[0], (combiner == SUM) | (keep_negative != 0)
    for i in range(count):
        weight = weight_at(weights, weighted, i)
        used = (uint64(ids[i]) < uint64(buckets)) & ((weight > 0) | any_sign)
        starts[i], factors[i] = ids[i] * dimension if used else -1, weight if used else 0
    whole = not weighted
    for i in range(count):
        whole &= starts[i] >= 0
    for row in range(rows):
        total = squares = float64(splits[row + 1] - splits[row] if whole else 0)
        for i in range(splits[row] - first, 0 if whole or combiner == SUM else splits[row + 1] - first):
            total += factors[i]
            squares += factors[i] * factors[i]
        divisors[row] = combiner_divisor(combiner, total, squares)
    for i in range(count if max_norm[0] < math.inf else 0):
        if starts[i] >= 0:
            factors[i] *= float32(norm_limiter(table, starts[i], dimension, max_norm[0]))
    return DONE


@Step
def divide_factors(rows: int, splits: Int64s, divisors: Floats, factors: Floats) -> int:
    for row in range(rows):
        for i in range(splits[row] - splits[0], splits[row + 1] - splits[0]):
            factors[i] = factors[i] / divisors[row] if divisors[row] else 0
    return DONE


def _lane_combiner(lanes: int) -> Callable[..., None]:
    @scalar
    def combine(
        first: int,
        stop: int,
        last: int,
        starts: Int64s,
        factors: Floats,
        table: Floats,
        k: int,
        divisor: float,
        out: Floats,
        place: int,
    ) -> None:
        sums = registers()
        for i in range(first, stop):
            coming = starts[min(i + _LOOKAHEAD, last)] + k
            prefetch(table, coming)
            prefetch(table, coming + lanes - 1)
            if starts[i] >= 0:
                add_lanes(sums, table, starts[i] + k, factors[i], lanes)
        for lane in range(lanes):
            out[place + k + lane] = sums[lane] / divisor if divisor else 0

    return combine


_combine_32, _combine_16, _combine_8, _combine_1 = map(_lane_combiner, (32, 16, 8, 1))


@Step
def combine_embeddings(
    rows: int,
    splits: Int64s,
    starts: Int64s,
    factors: Floats,
    divisors: Floats,
    table: Floats,
    dimension: int,
    out: Floats,
    stride: int,
) -> int:
    last = splits[rows] - splits[0] - 1
    for i in range(min(last + 1, _LOOKAHEAD)):
        prefetch(table, starts[i])
    for row in range(rows):
        first, stop = splits[row] - splits[0], splits[row + 1] - splits[0]
        for k in range(0, dimension & ~31, 32):
            _combine_32(first, stop, last, starts, factors, table, k, divisors[row], out, row * stride)
        for k in range(dimension & ~31, dimension & ~15, 16):
            _combine_16(first, stop, last, starts, factors, table, k, divisors[row], out, row * stride)
        for k in range(dimension & ~15, dimension & ~7, 8):
            _combine_8(first, stop, last, starts, factors, table, k, divisors[row], out, row * stride)
        for k in range(dimension & ~7, dimension):
            _combine_1(first, stop, last, starts, factors, table, k, divisors[row], out, row * stride)
    return DONE


@Step
def write_ids(rows: int, ids: Int64s, out: Int64s) -> int:
    for row in range(rows):
        out[row] = ids[row]
    return DONE


@Step
def count_further_entries(rows: int, splits: Int64s, counts: Int64s) -> int:
    """Correct counts that assumed one value in each row."""
    for row in range(rows):
        counts[row] += splits[row + 1] - splits[row] - 1
    return DONE


@Step
def append_ids(
    rows: int,
    splits: Int64s,
    ids: Int64s,
    weights: Floats,
    weighted: int,
    buckets: int,
    offset: int,
    ends: Int64s,
    columns: Values,
    data: Floats,
) -> int:
    """Add one CSR entry for each value. One that has no id gets a zero, to be dropped afterwards."""
    first = splits[0]
    for row in range(rows):
        end = ends[row]
        for i in range(splits[row] - first, splits[row + 1] - first):
            known = uint64(ids[i]) < uint64(buckets)
            columns[end] = offset + ids[i] * known
            data[end] = weight_at(weights, weighted, i) if known else 0
            end += 1
        ends[row] = end
    return DONE


@Step
def append_values(
    rows: int, values: Floats, width: int, offset: int, ends: Int64s, columns: Values, data: Floats
) -> int:
    for row in range(rows):
        end = ends[row]
        for j in range(width):
            columns[end + j] = offset + j
            data[end + j] = values[row * width + j]
        ends[row] = end + width
    return DONE
