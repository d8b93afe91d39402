"""A step of a dataset's plan, and what a consumer asks of it."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from numtensor.data.blocks import Block, clipped
from numtensor.data.epochs import Chance, Epoch
from numtensor.errors import InvalidArgumentError
from numtensor.tensor.nest import LEAF, Structure
from numtensor.tensor.symbol import Abstract
from numtensor.tracing.tracer import common_kind

if TYPE_CHECKING:
    from numtensor.data.indexed import Indexed


class Signature(NamedTuple):
    """The structure of an element, and what is at each of its leaves."""

    structure: Structure
    kinds: Sequence[Abstract]

    def places_of(self, other: Signature) -> list[int]:
        """Where `other`, whose dicts may be in another order, has each of these leaves."""
        places = self.structure.leaves(other.structure.build(range(len(other.kinds))))
        if not all(type(place) is int for place in places):
            raise InvalidArgumentError(f"Expected the structure {self.structure}; got {other.structure}.")
        return places

    @staticmethod
    def common(signatures: Sequence[Signature]) -> Signature:
        signatures = [own for own in signatures if own is not NO_ELEMENTS] or signatures
        rows = [[own.kinds[place] for place in signatures[0].places_of(own)] for own in signatures]
        return Signature(
            signatures[0].structure,
            [kinds[0] if len(set(kinds)) == 1 else common_kind(kinds) for kinds in zip(*rows, strict=True)],
        )


# For an eager function that has had nothing to show its result on.
NO_ELEMENTS = Signature(LEAF, [Abstract(None, "float32")])


class Request(NamedTuple):
    """The elements from `start` up to `stop` of one pass.

    The consumer takes `grain` elements at a time, so a step with effects may run that many at once and no more.
    It is `tolerant` if it drops the elements that fail.
    """

    epoch: Epoch
    start: int = 0
    stop: float = math.inf
    grain: float = 1
    tolerant: bool = False

    def unaligned(self) -> Request:
        """For the parent of a step that cannot tell how many elements it will need."""
        return Request(self.epoch, 0, math.inf, 1 if self.grain < math.inf else math.inf, self.tolerant)


class Node:
    """An immutable step. It holds no position, so any number of iterators can share it."""

    name = ""
    seeks = False  # Whether `_blocks` starts at `request.start`, without making the elements before.
    chance: Chance | None = None

    def __init__(self, *parents: Node) -> None:
        self.parents = parents
        # A function that runs eagerly tells its shapes only by its first result, and later ones may differ.
        self.exact: bool = all(parent.exact for parent in parents)

    @property
    def parent(self) -> Node:
        return self.parents[0]

    def on(self, parent: Node) -> Self:
        """The same step after another parent."""
        node = copy.copy(self)
        node.parents = (parent,)
        vars(node).pop("count", None)
        return node

    @functools.cached_property
    def signature(self) -> Signature:
        return self._signature()

    def _signature(self) -> Signature:
        return self.parent.signature

    @functools.cached_property
    def count(self) -> float | None:
        """The number of elements: an integer, infinity, or None if only a pass can tell."""
        return self._count()

    def _count(self) -> float | None:
        return self.parent.count

    def settings(self) -> dict[str, Any]:
        """The plain arguments, for `explain` and to recognise the pipeline."""
        return {}

    def contents(self) -> Any:
        """The data and functions that also decide the elements."""
        return None

    def remark(self) -> str:
        """How the step runs, for `explain`."""
        return "by row numbers" if self.indexed() is not None else "a block at a time"

    def steps(self, enter: Callable[[Node], bool] = lambda node: True) -> list[Node]:
        """This node and those before it, each once. Only the parents of nodes that `enter` accepts are visited."""
        found: dict[Node, None] = {}
        waiting = [self]
        while waiting:
            if (node := waiting.pop()) not in found:
                found[node] = None
                waiting += node.parents if enter(node) else ()
        return list(found)

    def upcoming_epoch(self) -> Epoch:
        return Epoch.upcoming([node.chance for node in self.steps() if node.chance is not None])

    def reorders(self) -> bool:
        """Whether this step may put other rows at a position on each pass."""
        return False

    def indexed(self) -> Indexed | None:
        """The same elements by random access, if that is possible."""
        return None

    def blocks(self, request: Request) -> Iterator[Block]:
        if request.start >= request.stop or (self.count is not None and request.start >= self.count):
            return iter(())
        indexed = self.indexed()
        # A failed element would take its whole batch with it, where a tolerant consumer should lose only the one.
        if indexed is not None and not (request.tolerant and indexed.may_fail):
            return indexed.blocks(request)
        if self.seeks:
            blocks, start, stop = self._blocks(request), 0, request.stop - request.start
        else:
            blocks, start, stop = self._blocks(request._replace(start=0)), request.start, request.stop
        return blocks if start == 0 and stop == math.inf else clipped(blocks, start, stop, not request.tolerant)

    def _blocks(self, request: Request) -> Iterator[Block]:
        raise NotImplementedError


class Peeking(Node):
    """A step whose signature may only be known from its first element. If that is made early, it is kept."""

    _seen: Signature | None = None
    _early: tuple[Any, list[Block], Iterator[Block]] | None = None

    def _signature(self) -> Signature:
        self.peek()
        if self._seen is None and self._early and self._early[1]:
            raise self._early[1][0].error or AssertionError
        return self._seen or NO_ELEMENTS

    def peek(self, most: int = 100) -> list[Block]:
        """Run until the signature has shown, or `most` elements have failed."""
        if self._seen is None and self._early is None:
            epoch = self.upcoming_epoch()
            self._early = self._keys(epoch), [], self._stream(Request(epoch))
        while (
            self._seen is None and self._early and len(self._early[1]) < most and (block := next(self._early[2], None))
        ):
            self._early[1].append(block)
        return self._early[1] if self._early else []

    def _keys(self, epoch: Epoch) -> list[int]:
        return [epoch.key(node.chance) for node in self.steps() if node.chance is not None]

    def _blocks(self, request: Request) -> Iterator[Block]:
        early = vars(self).pop("_early", None)
        if vars(self).get("signature") is NO_ELEMENTS and next(self._stream(request), None) is not None:
            raise InvalidArgumentError(
                f"This {self.name} had no elements when later steps were added. Build them again."
            )
        if early is not None and not request.start and early[0] == self._keys(request.epoch):
            yield from early[1]
            yield from early[2]
        else:
            yield from self._stream(request)

    def _stream(self, request: Request) -> Iterator[Block]:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_early"}
