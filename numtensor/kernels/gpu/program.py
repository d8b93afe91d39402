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
_POSITION_BITS = 44  # A failure is the step's number, and below it the status. It stops the later launches.
_FIRST_LEVELS = {input_steps.split_evenly: 0, input_steps.check_room: 1}  # No other step may run without room.
_WRITING_LEVEL = 1 << 20
_CELL_KINDS = {
    output_steps.write_numbers: cells.NUMBERS,
    output_steps.write_standardised: cells.NUMBERS,
    output_steps.write_one_hot: cells.ONE_HOT,
    output_steps.write_counts: cells.COUNTS,
    output_steps.write_embeddings: cells.EMBEDDING,
    output_steps.combine_embeddings: cells.COMBINED,
}
_DRIVER = """
def {name}(words, first, uses, lanes, start, stop):
    for task in range(cuda.grid(1), uses * lanes if words[0] >= words[first] << POSITION_BITS else 0, cuda.gridsize(1)):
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
    constants = {"DONE": DONE, "NO_ROOM": NO_ROOM, "POSITION_BITS": _POSITION_BITS}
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
        self._launches: dict[_Launch, list[tuple[list[Operand], Explain | None]]] = collections.defaultdict(list)
        self._positions: DeviceArray | None = None
        self._cells: list[list[Operand]] = []
        self._explanations: list[Explain | None] = []
        self._tallies: list[tuple[NDArray[Any], DeviceArray]] = []
        self._words_of: dict[Operand, int] = {}
        self._written: dict[Operand, int] = {}  # The level of the last step to change each buffer.
        self._used: dict[Operand, int] = {}
        self._for_lists: set[Operand] = set()  # The buffers in which a row needs room for several values.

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
            if (step is id_steps.bucketize and operands["width"] > 1) or any(
                "splits" in name and operands[name] != POSITIONS for name in step.operands
            ):
                self._for_lists.update(
                    operand for operand in own if operand in self._words_of and operand not in self._used
                )
            level = _WRITING_LEVEL + len(self._launches) if writes else self._level(step, own)
            self._launches[_Launch(level, step, dtype)].append((own, explain))

    def _add_cells(self, step: Step, dtype: np.dtype[Any] | None, operands: dict[str, Any]) -> None:
        described: dict[str, Any] = operands | {"kind": _CELL_KINDS[step], "first": operands["out"].offset // 4}
        if _CELL_KINDS[step] == cells.NUMBERS:
            described["weights"] = self.buffer(operands["width"] // 2 + 1)  # With room for a flag.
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
            for own, explain in uses:
                operands += [Operand(offset=len(self._explanations)), *own]
                self._explanations.append(explain)
        if self._cells:
            places = 2 * (len(operands) + len(cells.OPERANDS) * np.arange(len(self._cells)))
            widths = np.diff([*(cell[1].offset for cell in self._cells), self._width])
            self._owners = self.gpu.upload(places.repeat(widths))
            operands += [operand for cell in self._cells for operand in cell]
        numbers = {buffer: number for number, buffer in enumerate(self._words_of, 1)}
        self._sizes = np.array([0, *self._words_of.values()])
        self._are_for_lists = np.array([False, *(buffer in self._for_lists for buffer in numbers)])
        self._operands = np.array([(*operand, numbers.get(operand, 0)) for operand in operands], INT64).T
        self._are_positions, self._are_room = (
            np.array([own == kind for own in operands]) for kind in (POSITIONS, ROOM)
        )
        self._may_fail = self.multi_valued or any(self._explanations)

    def run(self, bound: list[int], rows: int, context: Any = None, *, serial: bool = False) -> None:
        if (positions := self._positions) is None or len(positions) <= rows:
            positions = self._positions = sequences.count_up(self.gpu, np.array([0, 1]), rows + 1)
        start, room = 0, _FIRST_ROOM
        while start < rows:
            sizes = 8 * self._sizes * np.where(self._are_for_lists, room + 1, 1)
            stop = min(rows, start + max(1, _SCRATCH_BYTES // max(int(sizes.sum()), 1)))
            failure = self._run_part(bound, positions, room, sizes, start, stop)
            if failure == cells.FINE:
                start, room = stop, max(room // 8, _FIRST_ROOM)
            elif failure == NO_ROOM:
                room = more_room(room)
            else:
                explain = self._explanations[failure >> _POSITION_BITS]
                assert explain is not None
                raise explain(failure % (1 << _POSITION_BITS) - 1, context)
        for tally, counted in self._tallies:
            if not tally[1]:
                tally[:] = on_host(counted)

    def _run_part(
        self, bound: list[int], positions: DeviceArray, room: int, sizes: NDArray[Any], start: int, stop: int
    ) -> int:
        """`sizes` are the bytes that a row takes of each buffer."""
        gpu, rows = self.gpu, stop - start
        scratch = gpu.empty((rows, int(sizes.sum()) // 8), INT64, "The layer's working memory")
        source, offset, _, per_row, buffer = self._operands
        strides = np.where(self._are_positions, 8, per_row + sizes[buffer])
        own = scratch.address + (np.cumsum(sizes) - sizes)[buffer] * rows - strides * start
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
