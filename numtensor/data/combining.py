"""Steps with several parents: side by side, one after another, or mixed."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numtensor.data import order
from numtensor.data.blocks import Block, Reader, merged
from numtensor.data.epochs import Chance
from numtensor.data.indexed import Indexed, SideBySide
from numtensor.data.node import Node, Request, Signature
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.ops.random import draws, key_of
from numtensor.tensor import dtypes
from numtensor.tensor.nest import LEAF, Structure
from numtensor.tensor.storage import Array, to_array
from numtensor.tensor.symbol import Abstract

_CHOICES_AT_ONCE = 1 << 14


class Zip(Node):
    name, seeks = "zip", True

    def __init__(self, structure: Structure, parents: Sequence[Node]) -> None:
        super().__init__(*parents)
        self._structure = structure
        live = {node for node in self.steps(enter=lambda node: node.name != "cache") if node.chance is not None}
        cached = {node for cache in self.steps() if cache.name == "cache" for node in cache.steps()}
        if any(node.reorders() for node in live & cached):
            raise InvalidArgumentError(
                "One view of a shuffled dataset is cached and another is not, so their rows would be mispaired. "
                "Cache after the zip, or before the shuffle."
            )

    def _signature(self) -> Signature:
        signatures = [parent.signature for parent in self.parents]
        return Signature(
            self._structure.around(own.structure for own in signatures),
            [kind for own in signatures for kind in own.kinds],
        )

    def _count(self) -> float | None:
        counts = [parent.count for parent in self.parents if parent.count is not None]
        return min(counts) if len(counts) == len(self.parents) else None

    def settings(self) -> dict[str, Any]:
        return {"structure": str(self._structure)}

    def indexed(self) -> Indexed | None:
        parts: Any = [parent.indexed() for parent in self.parents]
        plain = all(part is not None and type(part.order) is order.Rows and not part.steps for part in parts)
        return Indexed.of(SideBySide(parts)) if plain else None

    def _blocks(self, request: Request) -> Iterator[Block]:
        # A failed element has to keep its place, or the rest would be mispaired.
        stop = math.inf if request.tolerant else request.stop if self.count is None else min(request.stop, self.count)
        readers = [Reader(parent.blocks(request._replace(stop=stop, tolerant=False))) for parent in self.parents]
        while all(reader.wait() for reader in readers):
            count = min(reader.wait() for reader in readers)
            parts = [reader.read(count) for reader in readers]
            failures = [part for part in parts if part.error is not None]
            yield failures[0] if failures else Block([column for part in parts for column in part.columns], count)


def aligned(blocks: Iterator[Block], node: Node, like: Signature) -> Iterator[Block]:
    """The blocks of `node`, with their columns in the order of `like`."""
    places = None
    for block in blocks:
        if block.error is None and node.signature.structure != like.structure:
            places = places or like.places_of(node.signature)
            block = Block([block.columns[place] for place in places], block.count)
        yield block


class Concatenate(Node):
    name = "concatenate"

    def __init__(self, *parents: Node) -> None:
        super().__init__(
            *[part for parent in parents for part in (parent.parents if type(parent) is Concatenate else [parent])]
        )
        self.signature = Signature.common([parent.signature for parent in parents])
        self.seeks = all(parent.count is not None for parent in self.parents)

    def _count(self) -> float | None:
        counts = [parent.count for parent in self.parents]
        return math.inf if math.inf in counts else None if None in counts else sum(filter(None, counts))

    def _blocks(self, request: Request) -> Iterator[Block]:
        start, stop = request.start, request.stop
        turns: collections.Counter[Node] = collections.Counter()
        for parent in self.parents:
            turn, turns[parent] = turns[parent], turns[parent] + 1
            passed = int(min(parent.count or 0, start))
            part = request._replace(epoch=request.epoch.within(turn), start=start, stop=stop)
            for block in aligned(parent.blocks(part), parent, self.signature):
                passed += block.count * (block.error is None)
                yield block
            start, stop = max(start - passed, 0), stop - passed


class Choose(Node):
    """The last parent's elements say which of the others gives the next element."""

    name = "choose_from_datasets"

    def __init__(self, sources: Sequence[Node], choices: Node, stop_on_empty: bool) -> None:
        super().__init__(*sources, choices)
        structure, kinds = choices.signature
        if structure != LEAF or kinds[0].shape != () or kinds[0].dtype.kind not in "iu":
            raise DTypeError("The choices must be a dataset of single integers.")
        self.signature = Signature.common([source.signature for source in sources])
        self._stop_on_empty = stop_on_empty
        self.count = math.inf if all(parent.count == math.inf for parent in self.parents) else None

    def settings(self) -> dict[str, Any]:
        return {"stop_on_empty_dataset": self._stop_on_empty}

    def _blocks(self, request: Request) -> Iterator[Block]:
        *sources, chooser = self.parents
        readers = [Reader(aligned(source.blocks(request.unaligned()), source, self.signature)) for source in sources]
        for block in chooser.blocks(request.unaligned()):
            if block.error is not None:
                yield block
                continue
            choices = to_array(block.on(None).columns[0]).astype(np.int64)
            while len(choices):
                if not 0 <= (first := int(choices[0])) < len(readers):
                    yield Block.failed(
                        InvalidArgumentError(f"Choice {first} is not one of the {len(readers)} datasets.")
                    )
                    choices = choices[1:]
                    continue
                if not readers[first].wait():
                    if self._stop_on_empty or all(reader.ended for reader in readers):
                        return
                    choices = choices[choices != first]
                    continue
                served = _served(readers, choices) if readers[first].ready else readers[first].read(1)
                choices = choices[served.count :]
                yield served


def _served(readers: list[Reader], choices: Array) -> Block:
    """As many of the choices as the elements at hand can serve, which is at least one."""
    choices = choices[: min(_CHOICES_AT_ONCE, sum(reader.ready for reader in readers))]
    places = [(choices == source).nonzero()[0] for source in range(len(readers))]
    limits = [rows[reader.ready] for reader, rows in zip(readers, places, strict=True) if len(rows) > reader.ready]
    end = min([len(choices), *limits, *((choices < 0) | (choices >= len(readers))).nonzero()[0][:1]])
    used = [
        (reader, kept)
        for reader, rows in zip(readers, places, strict=True)
        if len(kept := rows[: rows.searchsorted(end)])
    ]
    return merged([reader.read(len(rows)) for reader, rows in used], [rows for _, rows in used])


class Choices(Node):
    """Endless random integers, each `i` with the probability `weights[i]`."""

    name = "random choices"
    chance: Chance

    def __init__(self, weights: Array, chance: Chance) -> None:
        super().__init__()
        self._ends, self.chance = np.cumsum(weights) / weights.sum(), chance
        self.signature, self.count = Signature(LEAF, [Abstract((), np.int64)]), math.inf

    def reorders(self) -> bool:
        return self.chance.each_pass

    def settings(self) -> dict[str, Any]:
        return {"weights": np.diff(self._ends, prepend=0).round(12).tolist(), "seed": self.chance.given_seed}

    def _blocks(self, request: Request) -> Iterator[Block]:
        for turn in itertools.count():
            key = np.array(key_of(request.epoch.key(self.chance), turn))
            shares = draws(key, "uniform", (_CHOICES_AT_ONCE,), dtypes.float64)
            yield Block([self._ends[:-1].searchsorted(shares, "right")], _CHOICES_AT_ONCE)
