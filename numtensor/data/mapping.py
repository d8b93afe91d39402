"""Steps that call a function on each element: map, filter and take_while."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.data.blocks import Block, Sizer, attempted, gathered
from numtensor.data.epochs import Chance
from numtensor.data.indexed import Indexed
from numtensor.data.node import Node, Peeking, Request, Signature
from numtensor.data.stage import Draws, Stage, call
from numtensor.errors import DTypeError
from numtensor.tensor.op import Effect
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import Masked
from numtensor.tracing.tracer import as_result


class Map(Peeking):
    """With `beside`, each element keeps its own leaves, and the function's one value follows them."""

    seeks = True

    def __init__(self, parent: Node, stage: Stage, name: str = "map", beside: bool = False) -> None:
        super().__init__(parent)
        self.name, self.stage, self._beside = name, stage, beside
        self.exact = parent.exact and (beside or stage.trace is not None)
        self.chance = Chance() if stage.draws else None
        # An error on the first element too is the function's own, and is best shown where the function is given.
        if stage.suspect and (early := self.peek(1)) and early[0].error is not None and stage.output is None:
            raise early[0].error

    @staticmethod
    def of(parent: Node, function: Callable[..., Any]) -> Map:
        stage = Stage(function, parent.signature, parent.exact)
        fused = type(parent) is Map and not parent._beside and stage.absorb(parent.stage)
        return Map(parent.parent if fused else parent, stage)

    @property
    def _seen(self) -> Signature | None:  # type: ignore[override]
        return self.stage.output

    def settings(self) -> dict[str, Any]:
        return {"function": self.stage.label}

    def reorders(self) -> bool:
        return self._beside and self.stage.is_random

    def contents(self) -> Any:
        return self.stage.contents()

    def remark(self) -> str:
        return self.stage.remark() + (", after the rows are chosen" if self.indexed() is not None else "")

    def indexed(self) -> Indexed | None:
        indexed = self.parent.indexed() if self.stage.is_pure and not self._beside else None
        return None if indexed is None else indexed.then(self.stage)

    def _stream(self, request: Request) -> Iterator[Block]:
        stage, sizer, position = self.stage, Sizer(), request.start
        draws, lazy = stage.start(request.epoch, self), stage.effect >= Effect.READS
        blocks = self.parent.blocks(request._replace(grain=1) if lazy else request)
        if stage.effect is Effect.WRITES or (lazy and request.grain == 1 and draws is None):
            yield from gathered(self._one_by_one(blocks, draws, position), request.grain)
            return

        def make(piece: Block, first: int) -> Block:
            if draws is not None:
                draws.go_to(first)
            result, largest = stage.on_block(piece, draws)
            sizer.saw(max(largest, result.nbytes), piece.count)
            return Block([*piece.columns, *result.columns], piece.count) if self._beside else result

        for block in blocks:
            if block.error is None and stage.takes(block):
                done = 0
                while done < block.count:
                    size = min(
                        sizer.size,
                        request.grain - (position + done - request.start) % request.grain if lazy else math.inf,
                    )
                    yield from attempted(make, piece := block[done : done + int(size)], position + done)
                    done += piece.count
            else:
                yield from gathered(self._one_by_one(iter([block]), draws, position), request.grain)
            position += block.count

    def _one_by_one(self, blocks: Iterator[Block], draws: Draws | None, position: int) -> Iterator[Any]:
        for block in blocks:
            traced = block.error is None and self.stage.takes(block)
            for leaves in block.elements():
                if draws is not None:
                    draws.go_to(position)
                result = block.error or self.stage.on_element(leaves, traced, draws)
                yield [*leaves, *result] if self._beside and not isinstance(result, Exception) else result
                position += 1


def with_value(parent: Node, function: Callable[..., Any], name: str, kinds: str) -> Map:
    """The elements, each followed by the one value of a NumPy kind among `kinds` that `function` gives for it."""
    stage = Stage(function, parent.signature, parent.exact, _OneValue(name, kinds))
    return Map(parent, stage, name, beside=True)


class _OneValue:
    def __init__(self, name: str, kinds: str) -> None:
        self._name, self._kinds = name, kinds

    def __call__(self, function: Callable[..., Any], element: Any) -> Any:
        result = call(function, element)
        value = None if result is None or isinstance(result, tuple | dict) else as_result(result)
        if value is None or value._data.dtype.kind not in self._kinds or value._data.shape not in ((), None):
            wanted = {"b": "boolean", "iu": "integer"}.get(self._kinds, "value")
            raise DTypeError(f"The function for {self._name} must return one {wanted}; got {result!r}.")
        return value if value._data.shape == () else ops.ensure_shape(value, [])


class UsingValue(Node):
    """A step after `with_value`, which takes the value off again."""

    def __init__(self, parent: Map) -> None:
        super().__init__(parent)
        self.count = None

    def _signature(self) -> Signature:
        return self.parent.parent.signature


class Filter(UsingValue):
    """A missing answer, as from comparing a gap, counts as false. With `until_false`, the first false ends the pass."""

    def __init__(self, parent: Node, predicate: Callable[..., Any], until_false: bool) -> None:
        super().__init__(with_value(parent, predicate, "take_while" if until_false else "filter", "b"))
        self._until_false = until_false

    def _blocks(self, request: Request) -> Iterator[Block]:
        for block in self.parent.blocks(request.unaligned()):
            if block.error is not None:
                yield block
                continue
            answers, elements = moved(block.columns[-1], None), Block(block.columns[:-1], block.count)
            answers = answers.values & answers.valid if isinstance(answers, Masked) else answers
            kept = np.count_nonzero(answers)
            if kept == block.count:
                yield elements
            elif self._until_false:
                if end := int(answers.argmin()):
                    yield elements[:end]
                return
            elif kept:
                yield elements.take(answers.nonzero()[0])
