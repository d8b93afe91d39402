"""Steps that carry a state from element to element: scan and reduce."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from numtensor.data.blocks import Block, Sizer, gathered
from numtensor.data.epochs import Chance
from numtensor.data.node import Node, Peeking, Request, Signature
from numtensor.data.stage import Draws, Stage
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.bulk import UFUNCS
from numtensor.ops.batching import to_rank
from numtensor.tensor import nest
from numtensor.tensor.op import Effect
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import map_arrays, read_only
from numtensor.tensor.symbol import Abstract
from numtensor.tracing.optimizing import optimized
from numtensor.tracing.tracer import as_result
from numtensor.tracing.vectorizing import BlockRun


class Scan(Peeking):
    """With `reduces`, the function returns only the state, and the one element is the last state."""

    def __init__(self, parent: Node, initial: Any, function: Callable[..., Any], reduces: bool) -> None:
        super().__init__(parent)
        self.name, self._reduces = "reduce" if reduces else "scan", reduces
        self._structure, leaves = nest.flatten(initial)
        self._initial = [map_arrays(moved(as_result(leaf)._data, None), read_only) for leaf in leaves]
        self._kinds = list(map(Abstract.of, self._initial))
        given = Signature(
            nest.Structure(tuple, None, (self._structure, parent.signature.structure)),
            [*self._kinds, *parent.signature.kinds],
        )
        self.stage = Stage(function, given, parent.exact, self._step)
        new_kinds = self.stage.output.kinds if self.stage.output else ()
        self._state_grows = any(kind.shape != new.shape for kind, new in zip(self._kinds, new_kinds, strict=False))
        if self._state_grows:
            self.stage.run_eagerly(function, "its state changes shape")
        self.exact = parent.exact and self.stage.trace is not None
        self.chance = Chance() if self.stage.draws else None
        self._running = _Running.of(self.stage, len(leaves))

    def _step(self, function: Callable[..., Any], arguments: tuple[Any, Any]) -> tuple[Any, Any]:
        result = function(*arguments)
        if not self._reduces and not (isinstance(result, tuple | list) and len(result) == 2):
            raise InvalidArgumentError("The function for scan must return the new state and an element.")
        state, element = (result, None) if self._reduces else result
        pairs = zip(self._structure.leaves(state), self._kinds, strict=True)
        state = self._structure.build(as_result(leaf, kind.dtype) for leaf, kind in pairs)
        return state, tuple(element) if type(element) is list else element

    @property
    def _seen(self) -> Signature | None:  # type: ignore[override]
        if self._reduces:
            return Signature(self._structure, self._kinds)
        output = self.stage.output
        if output is None:
            return None
        kinds = output.kinds[len(self._kinds) :]
        if self._state_grows:
            kinds = [Abstract([None] * len(kind.shape), *kind.key()[1:]) for kind in kinds]
        return Signature(output.structure.children[1], kinds)

    def _count(self) -> float | None:
        return 1 if self._reduces else self.parent.count

    def settings(self) -> dict[str, Any]:
        return {"function": self.stage.label}

    def contents(self) -> Any:
        return self._initial, self.stage.contents()

    def remark(self) -> str:
        if self._running:
            return "vectorised, as a running total"
        return f"per element, because {self.stage.reason or 'each needs the state before it'}"

    def _stream(self, request: Request) -> Iterator[Block]:
        state, sizer, position = list(self._initial), Sizer(), 0
        draws, pure = self.stage.start(request.epoch, self), self.stage.effect <= Effect.DRAWS
        wanted = Request(request.epoch, grain=math.inf) if self._reduces else request
        for block in self.parent.blocks(wanted if pure else wanted._replace(grain=1)):
            for piece in sizer.pieces(block) if self._running else [block]:
                if (results := self._at_once(state, piece, sizer)) is None:
                    results = gathered(
                        self._one_by_one(state, piece, draws, position), math.inf if pure else wanted.grain
                    )
                yield from (result for result in results if not self._reduces or result.error is not None)
                position += piece.count
        if self._reduces:
            yield Block.of([state])

    def _at_once(self, state: list[Any], block: Block, sizer: Sizer) -> Iterable[Block] | None:
        if self._running is None or block.error is not None or not self.stage.takes(self._with(state, block)):
            return None
        if (outcome := self._running.on(state, block)) is None:
            sizer.saw(block.nbytes, block.count)
            return None
        sizer.saw(outcome[1], block.count)
        return [outcome[0]]

    @staticmethod
    def _with(state: list[Any], block: Block) -> Block:
        return Block([*Block.of([state]).columns, *block.columns], block.count)

    def _one_by_one(self, state: list[Any], block: Block, draws: Draws | None, first: int) -> Iterator[Any]:
        traced = block.error is None and self.stage.takes(self._with(state, block))
        for position, leaves in enumerate(block.elements(), first):
            if draws is not None:
                draws.go_to(position)
            result = block.error or self.stage.on_element((*state, *leaves), traced, draws)
            if not isinstance(result, Exception):
                state[:], result = result[: len(state)], result[len(state) :]
            yield result


class _Running:
    """A state whose every leaf is a running sum, product or extreme of something that does not depend on the state.

    NumPy accumulates that in the same order as a loop, which gives each element's state for a vectorised run.
    """

    def __init__(self, stage: Stage, rules: list[Any], terms: list[int]) -> None:
        assert stage.trace is not None
        self._stage, self._rules, self._terms = stage, rules, optimized(stage.trace.plain._replace(ending=terms))

    @staticmethod
    def of(stage: Stage, leaves: int) -> _Running | None:
        if (
            stage.trace is None
            or stage.effect is not Effect.NONE
            or not isinstance(ending := stage.trace.plain.ending, list)
        ):
            return None
        makers, rules, terms = {node.slot: node for node in stage.trace.plain.nodes}, [], []
        for place, node in enumerate(map(makers.get, ending[:leaves])):
            if (
                node is None
                or node.op.name not in UFUNCS
                or place not in node.inputs[: 1 if node.op.name == "subtract" else 2]
            ):
                return None
            rules.append(UFUNCS[node.op.name])
            terms.append(node.inputs[node.inputs[0] == place])
        running = _Running(stage, rules, terms)
        return None if running._terms.needs & set(range(leaves)) else running

    def on(self, state: list[Any], block: Block) -> tuple[Block, int] | None:
        """Advance `state` and give the results with their size, or None if the elements have to go one by one."""
        try:
            terms = BlockRun(None).outputs(self._terms, [*state, *block.columns], block.count)
            if not all(type(data) is np.ndarray for data in (*terms, *state)):
                return None
            totals = []
            for rule, own, term in zip(self._rules, state, terms, strict=True):
                steps = np.broadcast_to(to_rank(term, own.ndim + 1), (block.count, *own.shape))  # type: ignore[arg-type]
                with np.errstate(all="ignore"):
                    totals.append(rule.accumulate(np.concatenate([own[None], steps]), dtype=own.dtype))
            results, largest = self._stage.on_block(
                Block([*(total[:-1] for total in totals), *block.columns], block.count)
            )
        except Exception:
            return None
        state[:] = [np.array(total[-1]) for total in totals]
        return Block(results.columns[len(state) :], block.count), max(largest, block.nbytes)
