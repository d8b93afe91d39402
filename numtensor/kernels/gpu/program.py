"""Running a program of steps on a GPU.

Each thread runs a step on a tile of one row, with scratch memory of its own, so the steps are the CPU's. Those of one
kind that do not depend on each other share a launch, however many columns they serve. `cells` writes the features.
"""

import collections
import functools
import inspect
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numtensor.kernels import id_steps, input_steps, output_steps
from numtensor.kernels.codes import DONE, NO_ROOM
from numtensor.kernels.compiling import Step, Texts, function_from, scalar
from numtensor.kernels.gpu import cells, portable, sequences
from numtensor.kernels.gpu.array import ARRAYS, DeviceArray, on_device, on_host
from numtensor.kernels.gpu.launching import GpuKernel
from numtensor.kernels.gpu.moving import divided
from numtensor.kernels.gpu.runtime import Gpu
from numtensor.kernels.gpu.target import cuda
from numtensor.kernels.memory import INT64
from numtensor.kernels.program import POSITIONS, ROOM, SCRATCH, Explain, Operand, Program, more_room

_SCRATCH_BYTES = 1 << 29
_FIRST_ROOM = 15  # Values in a row.
_BUSY_THREADS = 1 << 20
_POSITION_BITS = 44  # A failure is the step's number, and below it the status.
_FIRST_LEVELS = {input_steps.split_evenly: 0, input_steps.check_room: 1}  # No other step may run without room.
_WRITING_LEVEL = 1 << 20
_CELL_KINDS = {
    output_steps.write_numbers: cells.NUMBERS,
    output_steps.write_one_hot: cells.ONE_HOT,
    output_steps.write_counts: cells.COUNTS,
    output_steps.write_embeddings: cells.EMBEDDING,
    output_steps.combine_embeddings: cells.COMBINED,
}
_DRIVER = """
def {name}(words, first, uses, lanes, start, stop):
    for task in range(cuda.grid(1), uses * lanes if words[0] == FINE else 0, cuda.gridsize(1)):
        use, lane = divided(task, lanes)
        at = first + use * {size}
        {loads}
        for row in range(start + lane, stop, lanes):
            status = step(1, {operands})
            if status != DONE:
                failure = NO_ROOM if status == NO_ROOM else (words[at] << POSITION_BITS) + status
                cuda.atomic.min(for_atomics(words), 0, failure)
"""


@functools.cache
def _callable_from_kernels(step: Step) -> Any:
    return scalar(step.body)


@functools.cache
def driver_of(step: Step, dtype: np.dtype[Any] | None) -> GpuKernel:
    """For each use of the step, `words` holds pairs: first its number, then each operand and what a row adds to it."""
    loads, operands = [], []
    for n, parameter in enumerate(list(inspect.signature(step.body).parameters.values())[1:], 1):
        loads.append(f"base{n}, stride{n} = words[at + {2 * n}], words[at + {2 * n + 1}]")
        kind, word = parameter.annotation, f"base{n} + stride{n} * row"
        if kind is int or kind == Texts:
            operands.append(word if kind is int else f"texts_at({word})")
        else:
            operands.append(f"pointer_at({word}, np.{kind.__metadata__[0] or dtype}(0))")
    name = step.body.__name__
    source = _DRIVER.format(name=name, size=2 + 2 * len(loads), loads="; ".join(loads), operands=", ".join(operands))
    constants = {"FINE": cells.FINE, "DONE": DONE, "NO_ROOM": NO_ROOM, "POSITION_BITS": _POSITION_BITS}
    names = {"np": np, "cuda": cuda, "divided": divided, "step": _callable_from_kernels(step)}
    return GpuKernel(function_from(source, name, vars(portable) | constants | names), str(dtype))


class _Launch(NamedTuple):
    level: int
    step: Step
    dtype: np.dtype[Any] | None


class GpuProgram(Program):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self.gpu = gpu
        self._launches: dict[_Launch, list[list[Operand]]] = collections.defaultdict(list)
        self._cells: list[list[Operand]] = []
        self._explanations: list[Explain | None] = []
        self._tallies: list[tuple[NDArray[Any], DeviceArray]] = []
        self._words_of: dict[Operand, int] = {}
        self._written: dict[Operand, int] = {}  # The level of the last step to change each buffer.
        self._used: dict[Operand, int] = {}

    def buffer(self, words: int = 1) -> Operand:
        operand = super().buffer(words)
        self._words_of[operand] = words
        return operand

    def add(
        self,
        step: Step,
        dtype: np.dtype[Any] | None = None,
        *,
        writes: bool = False,
        explain: Explain | None = None,
        **operands: Any,
    ) -> None:
        if step is output_steps.clear:
            self._out, self._width = operands["out"], operands["stride"]
        elif writes and step in _CELL_KINDS:
            self._add_cells(step, dtype, operands)
        else:
            own = [self._operand(operands[name]) for name in step.operands]
            if step is id_steps.count_matches:
                self._tallies.append((operands["tally"], self._constants[-1]))
            level = _WRITING_LEVEL + len(self._explanations) if writes else self._level(step, own)
            self._launches[_Launch(level, step, dtype)].append([Operand(offset=len(self._explanations)), *own])
            self._explanations.append(explain)

    def _add_cells(self, step: Step, dtype: np.dtype[Any] | None, operands: dict[str, Any]) -> None:
        described: dict[str, Any] = operands | {"kind": _CELL_KINDS[step], "first": operands["out"].offset // 4}
        if step is output_steps.write_numbers:
            described["weights"] = self.buffer(-(-operands["width"] // 2))
            self.add(step, dtype, **operands | {"out": described["weights"]})
        elif step is output_steps.combine_embeddings:
            described |= {"ids": operands["starts"], "weights": operands["factors"]}
        self._cells.append([self._operand(described.get(name, 0)) for name in cells.OPERANDS])

    def _operand(self, value: Any) -> Operand:
        if isinstance(value, ARRAYS):
            self._constants.append(on_device(value, self.gpu))
            value = self._constants[-1].address
        return value if isinstance(value, Operand) else Operand(offset=int(value))

    def _level(self, step: Step, operands: list[Operand]) -> int:
        """A step changes the buffers that it is the first to name, and its last operand."""
        buffers = [operand for operand in operands if operand in self._words_of]
        after = [*(self._written.get(buffer, 1) for buffer in buffers), self._used.get(operands[-1], 1)]
        level = _FIRST_LEVELS.get(step, max(after) + 1)
        for buffer in buffers:
            if buffer not in self._written or buffer == operands[-1]:
                self._written[buffer] = level
            self._used[buffer] = max(level, self._used.get(buffer, 0))
        return level

    def finish(self, output_bytes: int) -> None:
        operands, self._plan = [Operand(offset=cells.FINE)], []
        for (_, step, dtype), uses in sorted(self._launches.items(), key=lambda item: item[0].level):
            self._plan.append((driver_of(step, dtype), 2 * len(operands), len(uses)))
            operands += [operand for use in uses for operand in use]
        if self._cells:
            places = 2 * (len(operands) + len(cells.OPERANDS) * np.arange(len(self._cells)))
            widths = np.diff([*(cell[1].offset for cell in self._cells), self._width])
            self._owners = self.gpu.upload(places.repeat(widths))
            operands += [operand for cell in self._cells for operand in cell]
        self._operands = np.array([(*operand, self._words_of.get(operand, 0)) for operand in operands], INT64).T
        self._are_positions, self._are_room = (
            np.array([own == kind for own in operands]) for kind in (POSITIONS, ROOM)
        )
        self._may_fail = self.multi_valued or any(self._explanations)

    def run(self, bound: list[int], rows: int, context: Any = None, *, serial: bool = False) -> None:
        positions, start = sequences.count_up(self.gpu, np.array([0, 1]), rows + 1), 0
        room = _FIRST_ROOM if self.multi_valued else 0
        while start < rows:
            stop = min(rows, start + max(1, _SCRATCH_BYTES // (8 * self._buffers * (room + 1))))
            failure = self._run_part(bound, positions, room, start, stop)
            if failure == cells.FINE:
                start = stop
            elif failure == NO_ROOM:
                room = more_room(room)
            else:
                explain = self._explanations[failure >> _POSITION_BITS]
                assert explain is not None
                raise explain(failure % (1 << _POSITION_BITS) - 1, context)
        for tally, counted in self._tallies:
            if not tally[1]:
                tally[:] = on_host(counted)

    def _run_part(self, bound: list[int], positions: DeviceArray, room: int, start: int, stop: int) -> int:
        gpu, rows, capacity = self.gpu, stop - start, room + 1
        scratch = gpu.empty((self._buffers, rows, capacity), INT64, "The layer's working memory")
        source, offset, per_capacity, per_row, size = self._operands
        strides = np.where(self._are_positions, 8, per_row + 8 * size * capacity)
        own = scratch.address + per_capacity * rows * capacity - strides * start
        bases = np.where(source == SCRATCH, own, np.array(bound, INT64)[source] + offset)
        bases[self._are_positions], bases[self._are_room] = positions.address, room
        words = gpu.upload(np.stack([bases, strides], 1))
        for kernel, first, uses in self._plan:
            lanes = min(rows, max(1, _BUSY_THREADS // uses // 32) * 32)
            kernel(gpu, uses * lanes, words, first, uses, lanes, start, stop)
        if self._cells:
            lanes = min(-(-rows // cells.ROWS_AT_ONCE), max(1, _BUSY_THREADS // self._width))
            address = bound[self._out.source]
            cells.write_cells(gpu, lanes * self._width, words, self._owners, self._width, lanes, start, stop, address)
        return int(words[0, 0]) if self._may_fail else cells.FINE
