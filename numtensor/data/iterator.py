"""Handing a plan's blocks to the user, element by element."""

import itertools
import math
import threading
from collections import abc
from typing import Any, NoReturn, Self

import numpy as np

from numtensor.data.blocks import Block
from numtensor.data.epochs import Epoch
from numtensor.data.node import Node, Request
from numtensor.data.storing import fingerprint
from numtensor.data.traced import Window
from numtensor.errors import InvalidArgumentError, OutOfRangeError, prefixed
from numtensor.kernels.gpu.array import OPENED
from numtensor.kernels.memory import copy_of
from numtensor.tensor import nest, recording
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.placement import working_on
from numtensor.tensor.ragged import wrap
from numtensor.tensor.recording import recorders, refuse_tracing
from numtensor.tensor.spec import spec_of
from numtensor.tensor.strings import Strings
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tracing import columns
from numtensor.tracing.columns import Column

STATE_VERSION = 1


class DatasetSpec:
    """The spec of a window: a dataset of `element_spec`."""

    def __init__(self, element_spec: Any) -> None:
        self.element_spec = element_spec

    def __repr__(self) -> str:
        return f"DatasetSpec({self.element_spec})"


def element_spec(plan: Node) -> Any:
    def spec(kind: Abstract) -> Any:
        return DatasetSpec(spec(kind.inner)) if isinstance(kind, Window) else spec_of(kind)

    return plan.signature.structure.build(map(spec, plan.signature.kinds))


def whole_pass(plan: Node) -> abc.Iterator[Block]:
    """The blocks of the next pass, for a consumer that takes them all. The first failure is raised."""
    refuse_tracing("reads a dataset")
    if any(step.count == math.inf for step in [plan, *plan.parents * (plan.name == "reduce")]):
        raise InvalidArgumentError("The dataset is endless. Use take, or give repeat a count.")
    blocks = plan.blocks(Request(plan.upcoming_epoch().begin(), grain=math.inf))
    while True:
        with working_on(None):
            if (block := next(blocks, None)) is None:
                return
        if block.error is not None:
            _raise(block)
        yield block


def _raise(block: Block) -> NoReturn:
    # The traceback will hold the iterator. Were the iterator to hold the error, its threads would outlive it.
    error, block.error = block.error, InvalidArgumentError(f"An element failed: {block.error}")
    try:
        raise error  # type: ignore[misc]
    finally:
        del error


def tensors(column: Column, kind: Abstract) -> abc.Iterator[Any]:
    if isinstance(kind, Window):
        return map(kind.make, columns.elements(column), itertools.repeat(kind.inner))
    return map(wrap if kind.ragged_rank or kind.sparse else Tensor, columns.elements(column))


def _arrays(column: Column, kind: Abstract, path: nest.Path) -> abc.Iterator[Any]:
    if type(kind) is Abstract and isinstance(column, np.ndarray | Strings):
        return iter(column.to_objects() if isinstance(column, Strings) else copy_of(column))

    def array(tensor: Any) -> Any:
        try:
            return tensor.numpy() if hasattr(tensor, "numpy") else tensor
        except InvalidArgumentError as error:
            raise prefixed(error, nest.describe(path)) from None

    return map(array, tensors(column, kind))


def _by_block(plan: Node, request: Request, numpy: bool) -> abc.Iterator[abc.Iterator[Any]]:
    paths = None
    for block in plan.blocks(request):
        if block.error is not None:
            yield map(_raise, [block])
            continue
        block = block.on(None) if numpy and OPENED else block
        structure, kinds = plan.signature
        paths = paths or (structure.paths() if numpy else [])
        elements = structure.zip(
            map(_arrays, block.columns, kinds, paths, strict=True)
            if numpy
            else map(tensors, block.columns, kinds, strict=True)
        )
        yield elements if kinds else itertools.islice(elements, block.count)


class Iterator:
    """One pass over a dataset. Threads may share it. After an element's error, it goes on with the next element."""

    def __init__(self, plan: Node, numpy: bool, epoch: Epoch | None = None) -> None:
        self._plan, self._numpy, self._lock = plan, numpy, threading.Lock()
        self._start(epoch or plan.upcoming_epoch(), 0)

    def _start(self, epoch: Epoch, position: int) -> None:
        self._epoch, self._position = epoch.begin(), position
        self._elements = itertools.chain.from_iterable(_by_block(self._plan, Request(epoch, position), self._numpy))

    @property
    def element_spec(self) -> Any:
        """The dataset's `element_spec`."""
        return element_spec(self._plan)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if recorders:
            refuse_tracing("reads a dataset")
            if recording.current.scope is not None:  # A pipeline chooses its own devices.
                with recording.replaced(scope=None):
                    return next(self)
        with self._lock:
            try:
                element = next(self._elements)
            except Exception as error:
                self._position += not isinstance(error, StopIteration)
                raise
            self._position += 1
            return element

    def next(self) -> Any:
        """The next element, as `next(iterator)` gives it."""
        return next(self)

    def get_next(self) -> Any:
        """The next element, or `errors.OutOfRangeError` at the end."""
        try:
            return next(self)
        except StopIteration:
            raise OutOfRangeError("End of sequence") from None

    def state_dict(self) -> dict[str, Any]:
        """Where this pass stands, in plain values that JSON can hold."""
        with self._lock:
            return {
                "version": STATE_VERSION,
                "pipeline": fingerprint(self._plan, with_contents=False),
                "position": self._position,
                "passes": list(map(list, self._epoch.passes.values())),
                "turns": list(self._epoch.turns),
            }

    def load_state_dict(self, state: abc.Mapping[str, Any]) -> None:
        """Go on from a `state_dict` of the same pipeline, in any process. Later passes go on from there too."""
        if state.get("version") != STATE_VERSION or not state.keys() >= self.state_dict().keys():
            raise InvalidArgumentError(
                f"Expected a whole iterator state of version {STATE_VERSION}; got {dict(state)}."
            )
        if state["pipeline"] != fingerprint(self._plan, with_contents=False) or len(state["passes"]) != len(
            self._epoch.passes
        ):
            raise InvalidArgumentError(
                "The state is that of another pipeline. Build the same steps, and give split a seed."
            )
        passes = {
            chance: (int(seed), int(number))
            for chance, (seed, number) in zip(self._epoch.passes, state["passes"], strict=True)
        }
        with self._lock:
            self._start(Epoch(passes, tuple(state["turns"])), whole_number("position", state["position"], least=0))
