"""Running a program of steps on a GPU.

Each thread runs a step on a tile of one row, with scratch memory of its own, so the steps are the CPU's. Those of one
kind that do not depend on each other share a launch, however many columns they serve. `cells` writes most features.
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
from numtensor.kernels.gpu import cells, portable
from numtensor.kernels.gpu.array import ARRAYS, DeviceArray, on_device, on_host
from numtensor.kernels.gpu.launching import GpuKernel
from numtensor.kernels.gpu.portable import divided
from numtensor.kernels.gpu.runtime import Gpu
from numtensor.kernels.gpu.target import cuda
from numtensor.kernels.memory import INT64
from numtensor.kernels.program import POSITIONS, ROOM, SCRATCH, Explain, Operand, Program, more_room

_SCRATCH_BYTES = 1 << 29
_FIRST_ROOM = 15  # Values in a row.
_USUAL_ROOM = 120  # Up to this, a call starts with the most room that an earlier one needed.
_BUSY_THREADS = 1 << 20
_REMEMBERED_PARTS = 16
_POSITION_BITS = 44  # A failure is the step's number, and below it the status. It stops the later launches.
_FIRST_LEVELS = {input_steps.split_evenly: 0, input_steps.check_room: 1}  # No other step may run without room.
_WRITING_LEVEL = 1 << 20
_NUMBER_STEPS = output_steps.write_numbers, output_steps.write_standardised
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
def _driver(step: Step, dtype: np.dtype[Any] | None, positions: tuple[int, ...]) -> GpuKernel:
    """For each use of the step, `words` holds pairs: first its number, then each operand and what a row adds to it.

    The operands at `positions` are POSITIONS. Knowing that, the compiler drops the step's loops.
    """
    loads, operands = [], []
    for n, parameter in enumerate(list(inspect.signature(step.body).parameters.values())[1:], 1):
        loads.append(f"base{n}, stride{n} = words[at + {2 * n}], words[at + {2 * n + 1}]")
        kind, word = parameter.annotation, f"base{n} + stride{n} * row"
        if n - 1 in positions:
            operands.append("(row, row + 1)")
        elif kind is int or kind == Texts:
            operands.append(word if kind is int else f"texts_at({word})")
        else:
            operands.append(f"pointer_at({word}, np.{kind.__metadata__[0] or dtype}(0))")
    name = step.body.__name__
    source = _DRIVER.format(name=name, size=2 + 2 * len(loads), loads="; ".join(loads), operands=", ".join(operands))
    constants = {"DONE": DONE, "NO_ROOM": NO_ROOM, "POSITION_BITS": _POSITION_BITS}
    names = {"np": np, "cuda": cuda, "divided": divided, "step": _callable_from_kernels(step)}
    variant = "_".join(map(str, (dtype, *positions)))
    return GpuKernel(function_from(source, name, vars(portable) | constants | names), variant)


class _Launch(NamedTuple):
    level: int
    step: Step
    dtype: np.dtype[Any] | None
    positions: tuple[int, ...]


class _Planned(NamedTuple):
    step: Step
    kernel: GpuKernel
    first_word: int
    uses: int


class _Part(NamedTuple):
    """The words for a range of rows, before the addresses of a call are added."""

    stop: int
    scratch_words: int
    words: NDArray[np.int64]


class GpuProgram(Program):
    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self.gpu = gpu
        self._launches: dict[_Launch, list[tuple[list[Operand], Explain | None]]] = collections.defaultdict(list)
        self._steps_before: list[_Planned] = []  # Before the cells are copied.
        self._steps_after: list[_Planned] = []
        self._copies: list[list[Operand]] = []
        self._combined: list[tuple[int, list[Operand]]] = []
        self._zero = self._operand(np.zeros(1, INT64))
        self._room = _FIRST_ROOM
        self._parts: dict[tuple[int, int, int], _Part] = {}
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
        elif not writes or not self._add_cells(step, dtype, operands):
            own = [self._operand(operands[name]) for name in step.operands]
            if step is id_steps.count_matches:
                self._tallies.append((operands["tally"], self._constants[-1]))
            if (step is id_steps.bucketize and operands["width"] > 1) or any(
                "splits" in name and operands[name] != POSITIONS for name in step.operands
            ):
                self._for_lists.update(
                    operand for operand in own if operand in self._words_of and operand not in self._used
                )
            if step is output_steps.write_counts:  # Each has cells of its own.
                level = _WRITING_LEVEL
            else:
                level = _WRITING_LEVEL + len(self._launches) if writes else self._level(step, own)
            positions = tuple(place for place, operand in enumerate(own) if operand == POSITIONS)
            self._launches[_Launch(level, step, dtype, positions)].append((own, explain))

    def _add_cells(self, step: Step, dtype: np.dtype[Any] | None, operands: dict[str, Any]) -> bool:
        """Tell `copy_cells` where a column's cells come from, and return whether that replaces the step."""
        copy: dict[str, Any] = {"ids": self._zero, "source": 0, "step": 0, "buckets": 0}  # Zeros.
        if step in _NUMBER_STEPS:
            copy |= {"source": self.buffer(operands["width"] // 2 + 1), "buckets": 1}  # With room for a flag.
            self.add(step, dtype, **operands | {"out": copy["source"]})
        elif step is output_steps.write_embeddings:
            copy |= operands | {"source": operands["table"], "step": 4 * operands["dimension"]}
        elif step is output_steps.write_one_hot:  # Every row is a window on zeros with a 1 in their middle.
            middle = operands["buckets"] - 1
            unit = self._operand((np.arange(2 * middle + 1) == middle).astype(np.float32))
            copy |= operands | {"source": unit.offset + 4 * middle, "step": -4}
        elif step is output_steps.combine_embeddings:
            given = operands | {"splits": 0} if operands["splits"] == POSITIONS else operands
            self._combined.append((given["dimension"], [self._operand(given[name]) for name in cells.COMBINE_OPERANDS]))
        elif step is not output_steps.write_counts:
            return False
        copy["first"] = operands["out"].offset // 4
        self._copies.append([self._operand(copy[name]) for name in cells.COPY_OPERANDS])
        return step is not output_steps.write_counts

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
        operands = [Operand(offset=cells.FINE)]
        for (level, step, dtype, positions), uses in sorted(self._launches.items(), key=lambda item: item[0].level):
            launches = self._steps_before if level < _WRITING_LEVEL else self._steps_after
            launches.append(_Planned(step, _driver(step, dtype, positions), 2 * len(operands), len(uses)))
            for own, explain in uses:
                operands += [Operand(offset=len(self._explanations)), *own]
                self._explanations.append(explain)
        if self._copies:
            places = 2 * (len(operands) + len(cells.COPY_OPERANDS) * np.arange(len(self._copies)))
            widths = np.diff([*(copy[0].offset for copy in self._copies), self._width])
            self._owners = self.gpu.upload(places.repeat(widths))
            operands += [operand for copy in self._copies for operand in copy]
        self._first_combined = 2 * len(operands)
        operands += [operand for _, own in self._combined for operand in own]
        numbers = {buffer: number for number, buffer in enumerate(self._words_of, 1)}
        self._sizes = np.array([0, *self._words_of.values()])
        self._are_for_lists = np.array([False, *(buffer in self._for_lists for buffer in numbers)])
        self._operands = np.array([(*operand, numbers.get(operand, 0)) for operand in operands], INT64).T
        self._sources = np.stack([self._operands[0], np.zeros(len(operands), INT64)], 1).reshape(-1)
        self._are_room = np.array([operand == ROOM for operand in operands])
        self._may_fail = self.multi_valued or any(self._explanations)

    def run(self, bound: list[int], rows: int, context: Any = None, *, serial: bool = False) -> None:
        start, room = 0, self._room
        while start < rows:
            part = self._parts.get((start, rows, room)) or self._lay_out(start, rows, room)
            failure = self._run_part(bound, part, start)
            if failure == cells.FINE:
                start, self._room = part.stop, min(room, _USUAL_ROOM)
                room = max(room // 8, self._room)
            elif failure == NO_ROOM:
                room = more_room(room)
            else:
                explain = self._explanations[failure >> _POSITION_BITS]
                assert explain is not None
                raise explain(failure % (1 << _POSITION_BITS) - 1, context)
        if self._tallies:
            self._read_tallies()

    def _read_tallies(self) -> None:
        for tally, counted in self._tallies:
            if not tally[1]:
                tally[:] = on_host(counted)
        if all(tally[1] for tally, _ in self._tallies):
            self._steps_before = [launch for launch in self._steps_before if launch.step is not id_steps.count_matches]
            self._tallies = []

    def _lay_out(self, start: int, rows: int, room: int) -> _Part:
        """For as many rows from `start` on as the scratch memory holds."""
        sizes = 8 * self._sizes * np.where(self._are_for_lists, room + 1, 1)  # What a row takes of each buffer.
        count = min(rows - start, max(1, _SCRATCH_BYTES // max(int(sizes.sum()), 1)))
        source, offset, _, per_row, buffer = self._operands
        strides = per_row + sizes[buffer]
        bases = np.where(source == SCRATCH, (np.cumsum(sizes) - sizes)[buffer] * count - strides * start, offset)
        bases[self._are_room] = room
        part = _Part(start + count, count * int(sizes.sum()) // 8, np.stack([bases, strides], 1).reshape(-1))
        self._parts = {**(self._parts if len(self._parts) < _REMEMBERED_PARTS else {}), (start, rows, room): part}
        return part

    def _run_part(self, bound: list[int], part: _Part, start: int) -> int:
        gpu, stop = self.gpu, part.stop
        scratch = gpu.empty((part.scratch_words,), INT64, "The layer's working memory")
        addresses = np.fromiter([*bound, scratch.address], INT64, len(bound) + 1)  # The source SCRATCH is the last.
        words = gpu.empty(part.words.shape, INT64)
        gpu.send(part.words + addresses.take(self._sources), words.address)
        self._run_steps_on(self._steps_before, words, start, stop)
        if self._copies:
            groups = -(-(stop - start) // (cells.ROWS_APART * cells.ROWS_AT_ONCE))
            lanes = cells.ROWS_APART * min(groups, max(1, _BUSY_THREADS // (cells.ROWS_APART * self._width)))
            sizes = self._zero.offset, self._width, lanes, start, stop, bound[self._out.source]
            cells.copy_cells(gpu, lanes * self._width, words, self._owners, *sizes)
        for number, (dimension, own) in enumerate(self._combined):
            at = self._first_combined + 2 * number * len(own)
            cells.combine_cells(gpu, (stop - start) * dimension, words, at, dimension, start, stop)
        self._run_steps_on(self._steps_after, words, start, stop)
        return words[:1].item() if self._may_fail else cells.FINE

    def _run_steps_on(self, launches: list[_Planned], words: DeviceArray, start: int, stop: int) -> None:
        for _, kernel, first, uses in launches:
            lanes = min(stop - start, max(1, _BUSY_THREADS // uses // 32) * 32)
            kernel(self.gpu, uses * lanes, words, first, uses, lanes, start, stop)
