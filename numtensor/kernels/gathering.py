"""Loops that count, or copy chosen rows. Copies move opaque words, so a few signatures serve every dtype."""

from typing import Any

from numpy import int64, uint64

from numtensor.kernels.compiling import Inputs, Kernel, Outputs, scalar
from numtensor.kernels.intrinsics import load32, load64, prefetch, text_at
from numtensor.kernels.scalars import product

_LOOKAHEAD = 16
_RUNS_AHEAD, _WORDS_AHEAD = 6, 64
_TILE = 64  # Records.


@Kernel
def take(table: Inputs, rows: int, width: int, indices: Inputs, out: Outputs, start: int, stop: int) -> bool:
    """Rows `start` to `stop` of `table[:, indices]`, for a table of (outer, rows, width). False on a bad index."""
    count = len(indices)
    outer, first, bad = start // count, start % count, False
    for i in range(first, first + stop - start) if first + stop - start <= count else range(0, count):
        bad |= bool(uint64(indices[uint64(i)]) >= uint64(rows))
    if bad:
        return False
    while start < stop:
        end, source, target = min(count, first + stop - start), outer * rows * width, outer * count * width
        if width == 1:
            for i in range(first, end):
                out[uint64(target + i)] = table[uint64(source + int64(indices[uint64(i)]))]
        else:
            for i in range(first, end):
                prefetch(table, source + int64(indices[uint64(min(i + _LOOKAHEAD, end - 1))]) * width)
                origin = source + int64(indices[uint64(i)]) * width
                for j in range(width):
                    out[uint64(target + i * width + j)] = table[uint64(origin + j)]
        start, outer, first = start + end - first, outer + 1, 0
    return True


@Kernel
def copy_runs(values: Inputs, starts: Inputs, targets: Inputs, lengths: Inputs, width: int, out: Outputs) -> None:
    """Copy `lengths[i]` rows of `width` words from row `starts[i]` of `values` to row `targets[i]` of `out`."""
    for i in range(len(starts)):
        source, target, coming = starts[i] * width, targets[i] * width, min(i + _RUNS_AHEAD, len(starts) - 1)
        for j in range(0, min(lengths[coming] * width, _WORDS_AHEAD), 8):
            prefetch(values, starts[coming] * width + j)
        for j in range(lengths[i] * width):
            out[uint64(target + j)] = values[uint64(source + j)]


@Kernel
def place_values(splits: Inputs, out: Outputs, start: int, stop: int) -> None:
    """For each value of ragged rows, the pair of its row and its position there."""
    for row in range(start, stop):
        first = splits[row]
        for i in range(first, splits[row + 1]):
            out[uint64(2 * i)], out[uint64(2 * i + 1)] = row, i - first


@Kernel
def count_runs(starts: Inputs, ends: Inputs, out: Outputs, start: int, stop: int) -> None:
    for run in range(start, stop):
        first = ends[run - 1] if run else 0
        for i in range(first, ends[run]):
            out[uint64(i)] = starts[run] + i - first


@scalar
def counted(first: Any, step: Any, position: int) -> Any:
    return product(type(step)(position), step) + first


@Kernel
def count_up(start_and_step: Inputs, out: Outputs, start: int, stop: int) -> None:
    first, step = start_and_step[0], start_and_step[1]
    for i in range(start, stop):
        out[uint64(i)] = counted(first, step, i)


@scalar
def _take_field(
    records: Any, stride: int, offset: int, rows: Any, out: Any, target: int, start: int, stop: int
) -> None:
    for i in range(start, stop):
        out[uint64(target + i)] = records[uint64(rows[uint64(i)] * stride + offset)]


@Kernel
def take_fields(
    stride: int,
    sizes: Inputs,
    offsets: Inputs,
    targets: Inputs,
    rows: Inputs,
    ones: Inputs,
    twos: Inputs,
    fours: Inputs,
    eights: Inputs,
    out_ones: Outputs,
    out_twos: Outputs,
    out_fours: Outputs,
    out_eights: Outputs,
    start: int,
    stop: int,
) -> None:
    """Copy each field of the records at `rows` to a vector of its own. Records and vectors come in each word size."""
    ahead = start
    for first in range(start, stop, _TILE):
        end = min(first + _TILE, stop)
        for field in range(len(sizes)):
            # The next tile is asked for bit by bit, so that its loading overlaps this one's copying.
            while ahead < min(end + _TILE * (field + 1) // len(sizes), stop):
                for line in range(0, stride + 63, 64):
                    prefetch(ones, rows[ahead] * stride + min(line, stride - 1))
                ahead += 1
            size, offset, target = sizes[field], offsets[field], targets[field]
            if size == 8:
                _take_field(eights, stride >> 3, offset >> 3, rows, out_eights, target >> 3, first, end)
            elif size == 4:
                _take_field(fours, stride >> 2, offset >> 2, rows, out_fours, target >> 2, first, end)
            elif size == 2:
                _take_field(twos, stride >> 1, offset >> 1, rows, out_twos, target >> 1, first, end)
            else:
                _take_field(ones, stride, offset, rows, out_ones, target, first, end)


@Kernel
def put_fields(
    stride: int,
    sizes: Inputs,
    offsets: Inputs,
    addresses: Inputs,
    steps: Inputs,
    ones: Outputs,
    twos: Outputs,
    fours: Outputs,
    eights: Outputs,
    start: int,
    stop: int,
) -> None:
    """Fill the fields of records from vectors at `addresses`, whose values are `steps` bytes apart."""
    for first in range(start, stop, _TILE):
        for field in range(len(sizes)):
            source, step, size, offset = text_at(addresses[field]), steps[field], sizes[field], offsets[field]
            for row in range(first + _TILE, first + 2 * _TILE, 8):
                prefetch(source, row * step)
            for row in range(first, min(first + _TILE, stop)):
                at, place = row * step, uint64(row * stride + offset)
                if size == 8:
                    eights[place >> uint64(3)] = load64(source, at)
                elif size == 4:
                    fours[place >> uint64(2)] = load32(source, at)
                elif size == 2:
                    twos[place >> uint64(1)] = source[at] | source[at + 1] << 8
                else:
                    ones[place] = source[at]


@scalar
def _position(coordinates: Any, row: int, shape: Any) -> tuple[int, bool]:
    if len(shape) == 2:  # The usual case, unrolled.
        down, across = coordinates[uint64(2 * row)], coordinates[uint64(2 * row + 1)]
        return down * shape[1] + across, bool((uint64(down) >= uint64(shape[0])) | (uint64(across) >= uint64(shape[1])))
    rank, position, outside = len(shape), 0, False
    for axis in range(rank):
        place = coordinates[uint64(row * rank + axis)]
        position = position * shape[axis] + place
        outside |= bool(uint64(place) >= uint64(shape[axis]))
    return position, outside


@Kernel
def flatten(coordinates: Inputs, shape: Inputs, out: Outputs) -> bool:
    """The row-major position of each row of coordinates, or False if one is outside the shape."""
    outside = False
    for i in range(len(out)):
        out[i], is_outside = _position(coordinates, i, shape)
        outside |= is_outside
    return not outside


@Kernel
def put_in_order(coordinates: Inputs, shape: Inputs, values: Inputs, out: Outputs) -> bool:
    """Store each value at its coordinates, which are within the shape. Give up with False unless they rise."""
    last = -1
    for i in range(len(values)):
        position, _ = _position(coordinates, i, shape)
        if position <= last:
            return False
        out[uint64(position)], last = values[i], position
    return True


@Kernel
def unflatten(positions: Inputs, shape: Inputs, out: Outputs) -> None:
    for i in range(len(positions)):
        rest = uint64(positions[i])
        for axis in range(len(shape) - 1, 0, -1):
            out[uint64(i * len(shape) + axis)], rest = rest % uint64(shape[axis]), rest // uint64(shape[axis])
        out[uint64(i * len(shape))] = rest


@Kernel
def least_step(coordinates: Inputs, strides: Inputs) -> int:
    least, rank = 1, len(strides)
    if rank == 2:  # The usual case, unrolled.
        for i in range(len(coordinates) // 2 - 1):
            down, across = (
                (coordinates[2 * i + 2] - coordinates[2 * i]),
                (coordinates[2 * i + 3] - coordinates[2 * i + 1]),
            )
            least = min(least, down * strides[0] + across * strides[1])
        return least
    for first in range(0, len(coordinates) - rank, rank):
        step = 0
        for axis in range(rank):
            step += (coordinates[uint64(first + rank + axis)] - coordinates[uint64(first + axis)]) * strides[axis]
        least = min(least, step)
    return least
