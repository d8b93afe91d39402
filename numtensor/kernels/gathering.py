"""Loops that count, or copy chosen rows. Copies move opaque words, so a few signatures serve every dtype."""

from numpy import int64, uint64

from numtensor.kernels.compiling import Inputs, Kernel, Outputs
from numtensor.kernels.intrinsics import prefetch

_LOOKAHEAD = 16


@Kernel
def take(table: Inputs, rows: int, width: int, indices: Inputs, out: Outputs, start: int, stop: int) -> bool:
    """Rows `start` to `stop` of `table[:, indices]`, for a table of (outer, rows, width). False on a bad index."""
    count = len(indices)
    while start < stop:
        outer, first = start // count, start % count
        end, source, target = min(count, first + stop - start), outer * rows * width, outer * count * width
        bad = False
        for i in range(first, end):
            bad |= bool(uint64(indices[uint64(i)]) >= uint64(rows))
        if bad:
            return False
        if width == 1:
            for i in range(first, end):
                out[uint64(target + i)] = table[uint64(source + int64(indices[uint64(i)]))]
        else:
            for i in range(first, end):
                prefetch(table, source + int64(indices[uint64(min(i + _LOOKAHEAD, end - 1))]) * width)
                origin = source + int64(indices[uint64(i)]) * width
                for j in range(width):
                    out[uint64(target + i * width + j)] = table[uint64(origin + j)]
        start += end - first
    return True


@Kernel
def copy_runs(values: Inputs, starts: Inputs, targets: Inputs, lengths: Inputs, width: int, out: Outputs) -> None:
    """Copy `lengths[i]` rows of `width` words from row `starts[i]` of `values` to row `targets[i]` of `out`."""
    for i in range(len(starts)):
        source, target = starts[i] * width, targets[i] * width
        for j in range(lengths[i] * width):
            out[uint64(target + j)] = values[uint64(source + j)]


@Kernel
def count_up(start_and_step: Inputs, out: Outputs, start: int, stop: int) -> None:
    first, step = start_and_step[0], start_and_step[1]
    for i in range(start, stop):
        out[uint64(i)] = type(step)(i) * step + first
