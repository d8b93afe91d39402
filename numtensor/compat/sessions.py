"""Running parts of a graph."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from numtensor.compat.graphs import Graph, defaults, get_default_graph
from numtensor.errors import DTypeError, FailedPreconditionError, InvalidArgumentError, prefixed
from numtensor.queue.buffer import Buffer
from numtensor.tensor import nest
from numtensor.tensor.convert import convert_to_tensor
from numtensor.tensor.ragged import wrap
from numtensor.tensor.recording import current
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.spec import conformed, spec_of
from numtensor.tensor.symbol import Symbol
from numtensor.tensor.tensor import Stored, Tensor
from numtensor.tracing.graph import execute
from numtensor.tracing.stateful import Operation, running

SparseTensorValue = collections.namedtuple("SparseTensorValue", ["indices", "values", "dense_shape"])


def _fetched(data: Any) -> Any:
    tensor = wrap(data)
    if type(tensor) is SparseTensor:
        return SparseTensorValue(tensor.indices.numpy(), tensor.values.numpy(), tensor.dense_shape.numpy())
    return tensor.numpy() if type(tensor) is Tensor else tensor


class Session:
    """Runs `graph`, or the default graph. It has its own queues and iterator positions; variables are shared."""

    def __init__(self, *, graph: Graph | None = None) -> None:
        self.graph, self.closed = graph or get_default_graph(), False
        self._states: dict[Any, Any] = {}
        self._parts: dict[Any, Any] = {}
        self._entered = contextlib.ExitStack()

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """NumPy values in place of the tensors in `fetches`, and None in place of its operations.

        A sparse tensor gives a `SparseTensorValue`, and a ragged one a `RaggedTensor`.
        Each op that they need runs once, in the order in which the ops were made.
        """
        if fetches is None:
            raise DTypeError("Cannot fetch None. An op gives that on a thread where its graph is not the default.")
        structure, leaves = nest.flatten(fetches, lists=True)
        symbols = [self._storage(leaf) for leaf in leaves]
        slots = tuple([data.slot for data in symbols if type(data) is Symbol])
        tracer, current.tracer = current.tracer, None
        try:
            found = iter(self._values(slots, dict(map(self._feed, feed_dict.items())) if feed_dict else {}))
            values = [
                next(found) if type(data) is Symbol else leaf._data for leaf, data in zip(leaves, symbols, strict=True)
            ]
            return structure.build(
                [None if type(leaf) is Operation else _fetched(data) for leaf, data in zip(leaves, values, strict=True)]
            )
        finally:
            current.tracer = tracer

    def _storage(self, fetch: Any) -> Any:
        tensor = fetch._done if type(fetch) is Operation else fetch
        if not isinstance(tensor, Stored):
            raise DTypeError(f"A Session fetches and feeds tensors and operations; got {fetch!r:.200}.")
        if type(tensor._data) is Symbol and tensor._data.trace is not self.graph:
            raise InvalidArgumentError(f"{tensor!r} is not in this Session's graph.")
        return tensor._data

    def _feed(self, pair: tuple[Any, Any]) -> tuple[int, Any]:
        symbol, value = self._storage(pair[0]), pair[1]
        try:
            if symbol.dtype.kind == "f" and not isinstance(value, Stored):  # TensorFlow feeds float64 to float32.
                value = convert_to_tensor(np.asarray(value, symbol.dtype))
            return symbol.slot, conformed(value, spec_of(symbol))._data
        except InvalidArgumentError as error:
            raise prefixed(error, f"The value fed for {pair[0]!r}") from None

    def _values(self, slots: tuple[int, ...], feeds: dict[int, Any]) -> list[Any]:
        if self.closed:
            raise FailedPreconditionError("This Session is closed.")
        if (part := self._parts.get(key := (slots, *feeds))) is None:
            part = self._parts[key] = self.graph.part_for(slots, list(feeds))
        states, running.states = running.states, self._states
        try:
            return execute(part._replace(constants=part.constants | feeds) if feeds else part, [])
        finally:
            running.states = states

    def _repeatable(self, operation: Any) -> Callable[[], Any]:
        """A quicker `run` of one operation, for a thread that records no graph."""
        return functools.partial(self._values, (self._storage(operation).slot,), {})

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Make it the Session of `tensor.eval()` and `operation.run()`, within a `with` block."""
        before, defaults.session = defaults.session, self
        try:
            yield self
        finally:
            defaults.session = before

    def close(self) -> None:
        """Refuse further runs, and end those that wait for its own queues. Shared queues stay open."""
        self.closed = True
        states, self._states = list(self._states.values()), {}
        for state in states:
            if isinstance(state, Buffer):
                state.close(cancel_producers=True)

    def __enter__(self) -> Self:
        self._entered.enter_context(self.graph.as_default())
        return self._entered.enter_context(self.as_default())

    def __exit__(self, *error: object) -> None:
        self._entered.close()
        self.close()


class InteractiveSession(Session):
    """A `Session` that makes itself the default."""

    def __init__(self, *, graph: Graph | None = None) -> None:
        super().__init__(graph=graph)
        defaults.session = self


def get_default_session() -> Session | None:
    """The Session of the innermost `with` block, if any."""
    return defaults.session
