"""Steps whose function returns a dataset for each element: flat_map and interleave."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numtensor.data.blocks import Block, Sizer, attempted, merged
from numtensor.data.collating import unbatched
from numtensor.data.combining import aligned
from numtensor.data.epochs import Chance
from numtensor.data.node import NO_ELEMENTS, Node, Peeking, Request, Signature
from numtensor.data.sources import row_kind
from numtensor.data.stage import Stage, call, tensor_of
from numtensor.data.traced import MappedRows, Rows
from numtensor.errors import DTypeError
from numtensor.kernels.bulk import run_positions
from numtensor.tensor.nest import Structure
from numtensor.tensor.op import Effect
from numtensor.tensor.recording import current, refuse_tracing
from numtensor.tensor.storage import Array, row_ids
from numtensor.tracing.captures import frozen
from numtensor.tracing.columns import taken

_MOST_RUNS = 1 << 13


def _traced_dataset(function: Callable[..., Any], element: Any) -> MappedRows:
    current.tracer.makes_rows = True
    inner = call(function, element)
    if not isinstance(inner, Rows | MappedRows):
        refuse_tracing("returns a dataset that is not just made of its element")
    return inner if isinstance(inner, MappedRows) else MappedRows(inner, ())


def _rows_before_maps(function: Callable[..., Any], element: Any) -> Any:
    return _traced_dataset(function, element).source.rows


def _row_after_maps(function: Callable[..., Any], pair: tuple[Any, Any]) -> Any:
    """Calling `function` again gives maps whose captured tensors belong to this trace."""
    element, row = pair
    for inner_map in _traced_dataset(function, element).functions:
        row = call(inner_map, row)
    return row


def _outline(signature: Signature) -> Any:
    return signature.structure, [kind.key()[1:] for kind in signature.kinds]


class _Sliced(Block):
    """The elements of many inner datasets, of which number `i` has those from `splits[i]` to `splits[i + 1]`."""

    __slots__ = ("splits",)
    splits: Array


class FlatMap(Peeking):
    """If the function can be traced, its datasets are tensors to slice, and are made a block at a time."""

    name = "flat_map"
    chance: Chance
    _inner_reorders = False

    def __init__(self, parent: Node, function: Callable[..., Any]) -> None:
        super().__init__(parent)
        self._function, self.chance, self.count = frozen(function), Chance(), None
        stages = [Stage(function, parent.signature, parent.exact, _rows_before_maps)]
        if (output := stages[0].output) is not None and all(kind.shape for kind in output.kinds):
            pair = Structure(tuple, None, (parent.signature.structure, output.structure))
            given = Signature(pair, [*parent.signature.kinds, *map(row_kind, output.kinds)])
            stages.append(Stage(function, given, parent.exact, _row_after_maps))
        self._stage, self._maps = stages[0], stages[-1]
        self._vectorised = len(stages) == 2 and all(stage.effect is Effect.NONE for stage in stages)
        self._seen = self._maps.output if self._vectorised else None
        self.exact = parent.exact and self._vectorised

    def settings(self) -> dict[str, Any]:
        return {"function": self._stage.label}

    def reorders(self) -> bool:
        self.peek()
        return self._inner_reorders or self._stage.is_random

    def contents(self) -> Any:
        return self._function

    def remark(self) -> str:
        if self._vectorised:
            return "vectorised"
        return f"a dataset per element, because {self._maps.reason or 'it has effects'}"

    def _stream(self, request: Request) -> Iterator[Block]:
        for inner in self._inners(request):
            if isinstance(inner, _Sliced):
                yield from [inner] if inner.count else ()
            else:
                yield from inner

    def _inners(self, request: Request) -> Iterator[Any]:
        """For many elements a `_Sliced`, or for one the blocks of its dataset."""
        draws, sizer, position = self._stage.start(request.epoch, self), Sizer(), 0

        def sliced(piece: Block, _: int) -> Block:
            result, largest = self._stage.on_block(piece)
            rows, splits = unbatched(result)
            if rows.count:
                rows, mapped = self._mapped(piece, rows, splits)
                largest = max(largest, mapped, rows.nbytes)
            sizer.saw(max(largest, result.nbytes), piece.count)
            inner = _Sliced(rows.columns, rows.count)
            inner.splits = splits
            return inner

        for block in self.parent.blocks(request.unaligned()):
            if block.error is not None:
                yield iter([block])
            elif self._vectorised and self._stage.takes(block):
                done = 0
                for inner in (inner for piece in sizer.pieces(block) for inner in attempted(sliced, piece)):
                    # A real dataset does what the trace could not, or shows the error at its place.
                    yield (
                        inner
                        if isinstance(inner, _Sliced)
                        else self._real(next(block[done : done + 1].elements()), request, draws, position + done)
                    )
                    done += len(inner.splits) - 1 if isinstance(inner, _Sliced) else 1
            else:
                yield from (
                    self._real(leaves, request, draws, at) for at, leaves in enumerate(block.elements(), position)
                )
            position += block.count

    def _mapped(self, elements: Block, rows: Block, splits: Array) -> tuple[Block, int]:
        assert self._maps.trace is not None
        needed = self._maps.trace.graph.needs
        owners = row_ids(splits) if min(needed, default=math.inf) < len(elements.columns) else None
        outer = [
            taken(column, owners) if owners is not None and place in needed else None
            for place, column in enumerate(elements.columns)
        ]
        return self._maps.on_block(Block([*outer, *rows.columns], rows.count))

    def _real(self, leaves: tuple[Any, ...], request: Request, draws: Any, position: int) -> Iterator[Block]:
        structure, kinds = self.parent.signature
        draws.go_to(position)
        outer, current.random_keys = current.random_keys, draws
        try:
            inner = call(self._function, structure.build(map(tensor_of, leaves, kinds, strict=True)))
            plan = getattr(inner, "_plan", None)
            if not isinstance(plan, Node):
                raise DTypeError(f"The function for {self.name} must return a Dataset; got {inner!r}.")
            if self._seen is None and plan.signature is not NO_ELEMENTS:
                self._seen, self._inner_reorders = plan.signature, any(step.reorders() for step in plan.steps())
            like = self._seen or plan.signature
            if _outline(like) != _outline(plan.signature):
                Signature.common([like, plan.signature])
        except Exception as error:
            return iter([Block.failed(error)])
        finally:
            current.random_keys = outer
        epoch = request.epoch.within(draws(None))
        return aligned(plan.blocks(request.unaligned()._replace(epoch=epoch)), plan, like)


class Interleave(FlatMap):
    """Takes `block_length` elements from each of `cycle_length` open datasets in turn, in TensorFlow's order."""

    name = "interleave"

    def __init__(self, parent: Node, function: Callable[..., Any], cycle_length: int, block_length: int) -> None:
        super().__init__(parent, function)
        self._cycle_length, self._block_length = cycle_length, block_length

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "cycle_length": self._cycle_length, "block_length": self._block_length}

    def _cursors(self, request: Request) -> Iterator[list[Any] | None]:
        """For each inner dataset: a block, a start and an end in it, and later blocks. None comes before each pull."""
        inners = self._inners(request)
        while True:
            yield None
            if (inner := next(inners, None)) is None:
                return
            if isinstance(inner, _Sliced):
                ends = inner.splits.tolist()
                yield from ([inner, start, stop, None] for start, stop in itertools.pairwise(ends))
            else:
                yield [None, 0, 0, inner]

    def _stream(self, request: Request) -> Iterator[Block]:
        cursors, picks = self._cursors(request), _Picks()
        slots: list[Any] = [None] * self._cycle_length
        opened, more, turn = 0, True, 0
        while more or opened:
            while slots[turn] is None and more:
                slots[turn] = cursor = next(cursors, ())
                if cursor is None:
                    yield from picks.flush()
                elif cursor:
                    opened += 1
                else:
                    slots[turn], more = None, False
            cursor, wanted = slots[turn], self._block_length
            while cursor is not None and wanted:
                block, start, stop, rest = cursor
                if start < stop:
                    count = wanted if wanted < stop - start else stop - start
                    picks.runs.append((block, start, count))
                    cursor[1], wanted = start + count, wanted - count
                    continue
                if rest is not None:
                    yield from picks.flush()
                if rest is None or (block := next(rest, None)) is None:
                    slots[turn], cursor, opened = None, None, opened - 1
                elif block.error is not None:
                    yield block
                else:
                    cursor[:3] = block, 0, block.count
            turn = (turn + 1) % self._cycle_length
            if len(picks.runs) >= _MOST_RUNS:
                yield from picks.flush()
        yield from picks.flush()


class _Picks:
    """Runs of elements, each a block, a start and a count, that are gathered together."""

    def __init__(self) -> None:
        self.runs: list[tuple[Block, int, int]] = []

    def flush(self) -> Iterator[Block]:
        runs, self.runs = self.runs, []
        if len(runs) <= 4:
            yield from (block[start : start + count] for block, start, count in runs)
            return
        owners, starts, counts = zip(*runs, strict=True)
        blocks = list(dict.fromkeys(owners))
        numbers = {block: n for n, block in enumerate(blocks)}
        which = np.repeat(list(map(numbers.__getitem__, owners)), counts)
        rows = run_positions(np.array(starts), np.array(counts))
        places = [(which == n).nonzero()[0] for n in range(len(blocks))]
        yield merged([block.take(rows[own]) for block, own in zip(blocks, places, strict=True)], places)
