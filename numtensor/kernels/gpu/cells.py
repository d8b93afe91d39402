"""The kernels that write a layer's output. Neighbouring threads write neighbouring cells.

`words` holds each operand as a pair: its value for row 0, and what a row adds to it.
"""

from typing import Any

from numpy import float32, int64, uint64

from numtensor.kernels.compiling import scalar
from numtensor.kernels.gpu.launching import GpuKernel
from numtensor.kernels.gpu.portable import divided, pointer_at
from numtensor.kernels.gpu.target import cuda

FINE = 2**63 - 1  # The first of a call's words, until a step fails.
COPY_OPERANDS = ("first", "ids", "source", "step", "buckets")
COMBINE_OPERANDS = ("splits", "starts", "factors", "divisors", "table", "out")
ROWS_AT_ONCE = 8  # Their loads are under way together.
ROWS_APART = 8  # Eight rows fill whole 32-byte sectors whatever the width, so a warp writes no partial ones.


@scalar
def _copied(id_address: int, source: int, step: int, buckets: int, zero: int) -> Any:
    own = pointer_at(id_address, int64(0))[0]
    return pointer_at(source + own * step if uint64(own) < uint64(buckets) else zero, float32(0))[0]


@GpuKernel
def copy_cells(words: Any, owners: Any, zero: int, width: int, lanes: int, start: int, stop: int, out: int) -> None:
    """A feature column's cells are copied from `source + id * step`, or are 0 if the id is not below `buckets`.

    `owners` tells where in `words` the operands for each output column are. `zero` is the address of a 0.
    """
    values, cells = cuda.local.array(ROWS_AT_ONCE, float32), pointer_at(out, float32(0))
    for task in range(cuda.grid(1), lanes * width if words[0] == FINE else 0, cuda.gridsize(1)):
        lane, column = divided(task, width)
        group, member = divided(lane, ROWS_APART)
        row, at = start + group * ROWS_APART * ROWS_AT_ONCE + member, owners[column]
        ids, id_stride, step, buckets = words[at + 2], words[at + 3], words[at + 6], words[at + 8]
        source, stride = words[at + 4] + 4 * (column - words[at]), words[at + 5]
        while row + ROWS_APART * (ROWS_AT_ONCE - 1) < stop:
            own_id, own_source, place = ids + row * id_stride, source + row * stride, row * width + column
            for turn in range(ROWS_AT_ONCE):
                values[turn] = _copied(own_id, own_source, step, buckets, zero)
                own_id, own_source = own_id + ROWS_APART * id_stride, own_source + ROWS_APART * stride
            for turn in range(ROWS_AT_ONCE):
                cells[place + turn * ROWS_APART * width] = values[turn]
            row += lanes * ROWS_AT_ONCE
        while row < stop:
            cells[row * width + column] = _copied(ids + row * id_stride, source + row * stride, step, buckets, zero)
            row += ROWS_APART


@GpuKernel
def combine_cells(words: Any, at: int, dimension: int, start: int, stop: int) -> None:
    """`output_steps.combine_embeddings`, with a thread for each cell. Without `splits`, each row has one id."""
    for task in range(cuda.grid(1), (stop - start) * dimension if words[0] == FINE else 0, cuda.gridsize(1)):
        row, k = divided(task + start * dimension, dimension)
        splits = pointer_at(words[at] + words[at + 1] * row, int64(0))
        starts = pointer_at(words[at + 2] + words[at + 3] * row, int64(0))
        factors = pointer_at(words[at + 4] + words[at + 5] * row, float32(0))
        divisor = pointer_at(words[at + 6] + words[at + 7] * row, float32(0))[0]
        table, total = pointer_at(words[at + 8] + 4 * k, float32(0)), float32(0)
        for i in range(splits[1] - splits[0] if words[at] else 1):
            value = table[max(starts[i], 0)]  # Outside the branch, so that several loads can be under way.
            total += factors[i] * value if starts[i] >= 0 else float32(0)
        pointer_at(words[at + 10] + words[at + 11] * row, float32(0))[k] = total / divisor if divisor else float32(0)
