"""The loop that runs a table of steps over tiles of rows, so that a whole layer is one call from Python.

The table holds, for each step, its address, its operand count and four words an operand (`program.Operand`).
Scratch memory holds the operands of the running step, then the buffers, `capacity` words each. The first buffer is
the tile's row positions.
"""

from numtensor.kernels.codes import DONE, NO_ROOM
from numtensor.kernels.compiling import Int64s, Kernel
from numtensor.kernels.intrinsics import MOST_OPERANDS, array_data, call_step

HEADER_WORDS = MOST_OPERANDS + 1


@Kernel
def run_steps(
    table: Int64s, bound: Int64s, scratch: Int64s, capacity: int, tile: int, start: int, stop: int
) -> tuple[int, int, int]:
    """Return the status, the step that gave it, and the first row that is not done."""
    buffers = scratch.ctypes.data + 8 * HEADER_WORDS
    rows = tile
    while start < stop:
        rows = min(rows, stop - start)
        for row in range(rows + 1):
            scratch[HEADER_WORDS + row] = start + row
        status, step, at = DONE, -1, 0
        while status == DONE and at < len(table):
            address, count = table[at], table[at + 1]
            at += 2
            for k in range(count):
                base = bound[table[at]] if table[at] >= 0 else buffers
                base = array_data(-base) if base < 0 else base
                scratch[k] = base + table[at + 1] + table[at + 2] * capacity + table[at + 3] * start
                at += 4
            status = call_step(address, rows, scratch)
            step += 1
        if status == DONE:
            start += rows
            rows = min(tile, rows + 1 + (rows >> 3))
        elif status == NO_ROOM and rows > 1:  # Nothing was written yet: try again with fewer rows.
            rows >>= 1
        else:
            return status, step, start
    return DONE, 0, stop
