"""Assembling steps into a program, and running it on one thread or many."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numtensor import kernels
from numtensor.errors import ResourceExhaustedError
from numtensor.kernels import threads
from numtensor.kernels.codes import DONE, NO_ROOM
from numtensor.kernels.memory import INT64, address_of, allocate

if TYPE_CHECKING:
    from numtensor.kernels.compiling import Step

MOST_VALUES_IN_A_ROW = 1 << 26

SCRATCH = -1
_SPARE_WORDS = 8  # At the end of each buffer, for the last row split.
_MULTI_VALUED_ROOM = 2048
_LEAST_TILE, _MOST_TILE = 32, 512  # Rows.
_TILE_BYTES, _STAGE_BYTES = 1 << 19, 1 << 18
WIDEST_STAGED_BYTES = _STAGE_BYTES // _LEAST_TILE


class Operand(NamedTuple):
    """The word `bound[source] + offset + per_capacity * capacity + per_row * first row of the tile`.

    `bound` holds what changes between calls, mostly addresses. `bound[0]` is zero, and source -1 is scratch memory.
    `-id(array)` stands for the address of a NumPy array's data, which Python is slow to tell.
    """

    source: int = 0
    offset: int = 0
    per_capacity: int = 0
    per_row: int = 0


POSITIONS = Operand(SCRATCH)  # The row splits of anything with one value in each row.
ROOM = Operand(offset=-_SPARE_WORDS, per_capacity=1)  # How many values fit in a buffer.

Explain = Callable[[int, Any], Exception]


class Program:
    """Steps in order. Those that can run out of room come before those that write results."""

    gpu: Any = None

    def __init__(self) -> None:
        self.multi_valued = False
        self._steps: list[tuple[bool, list[int], Explain | None]] = []
        self._constants: list[Any] = []
        self._buffers = 1
        self._stage_words = 0

    def buffer(self, words: int = 1) -> Operand:
        """Scratch memory with `words` 8-byte words for each value of a tile."""
        first, self._buffers = self._buffers, self._buffers + words
        return Operand(SCRATCH, per_capacity=8 * first)

    def stage(self) -> Operand:
        """Scratch memory for a tile's output, of up to WIDEST_STAGED_BYTES a row. It lies before the driver's."""
        self._stage_words = _STAGE_BYTES // 8
        return Operand(SCRATCH, offset=-8 * kernels.driver.HEADER_WORDS - _STAGE_BYTES)

    def add(
        self,
        step: Step,
        dtype: np.dtype[Any] | None = None,
        *,
        writes: bool = False,
        explain: Explain | None = None,
        **operands: Operand | int | NDArray[Any],
    ) -> None:
        """Append a step. `explain(position, context)` makes the error for a value that the step refuses."""
        words = [step.address(dtype), len(step.operands)]
        for name in step.operands:
            operand = operands[name]
            if isinstance(operand, np.ndarray):
                self._constants.append(operand)
                operand = address_of(operand)
            words += operand if isinstance(operand, Operand) else Operand(offset=operand)
        self._steps.append((writes, words, explain))

    def finish(self, output_bytes: int) -> None:
        """Fix the table, and pick a tile whose output (`output_bytes` a row) stays in the cache between steps."""
        self._steps.sort(key=lambda step: step[0])
        self._table = np.array([word for _, words, _ in self._steps for word in words], np.int64)
        self._tile = min(_MOST_TILE, max(_LEAST_TILE, (8 * self._stage_words or _TILE_BYTES) // max(output_bytes, 1)))
        self._nanoseconds_per_row = len(self._steps) * (8 if self.multi_valued else 1.5) + output_bytes / 64
        self._header_words, self._run_steps = kernels.driver.HEADER_WORDS, kernels.driver.run_steps.compiled()

    def run(self, bound: Any, rows: int, context: Any = None, *, serial: bool = False) -> None:
        """Run over `rows` rows. The caller keeps alive whatever `bound` points at."""
        words = np.fromiter(bound, INT64, len(bound)) if type(bound) is list else bound
        if serial or not threads.worth_splitting(nanoseconds := rows * self._nanoseconds_per_row):
            self._run_rows(words, context, 0, rows)
        else:
            threads.in_parts(functools.partial(self._run_rows, words, context), rows, nanoseconds)

    def _run_rows(self, bound: NDArray[np.int64], context: Any, start: int, stop: int) -> None:
        tile = min(self._tile, stop - start)
        room = _MULTI_VALUED_ROOM if self.multi_valued else tile
        while True:
            capacity = room + _SPARE_WORDS
            scratch = allocate((self._stage_words + self._header_words + self._buffers * capacity,), INT64)
            scratch = scratch[self._stage_words :] if self._stage_words else scratch
            status, step, start = self._run_steps(self._table, bound, scratch, capacity, tile, start, stop)
            if status == DONE:
                return
            if status != NO_ROOM:
                explain = self._steps[step][2]
                assert explain is not None
                raise explain(status - 1, context)
            room = more_room(room)


def more_room(room: int) -> int:
    if room >= MOST_VALUES_IN_A_ROW:
        raise ResourceExhaustedError(
            f"One row has more than {MOST_VALUES_IN_A_ROW:,} values or crossed combinations in a column. "
            "Shorten its lists, or cross fewer of them."
        )
    return min(8 * room, MOST_VALUES_IN_A_ROW)
