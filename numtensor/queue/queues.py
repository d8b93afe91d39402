"""The queue classes, which check elements and turn them into entries of a buffer."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from numtensor import ops
from numtensor.data.collating import padded_items
from numtensor.data.epochs import Chance
from numtensor.errors import FailedPreconditionError, InvalidArgumentError
from numtensor.ops.arguments import operand
from numtensor.queue.buffer import Buffer, element_of, stacked
from numtensor.tensor import recording
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.dtypes import as_dtype
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.spec import TensorSpec
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor
from numtensor.tracing import columns
from numtensor.tracing.stateful import act, results_of, running, state_of

_SHARED: dict[str, tuple[Any, Buffer]] = {}


def _in_its_graph[Method: Callable[..., Any]](method: Method) -> Method:
    """Feeder threads make ops of a graph's queue too, although that graph is not their default."""

    @functools.wraps(method)
    def call(queue: QueueBase, *args: Any, **kwargs: Any) -> Any:
        if queue._graph is None or recording.current.tracer is not None or running.states is not None:
            return method(queue, *args, **kwargs)
        with queue._graph.as_default():
            return method(queue, *args, **kwargs)

    return cast(Method, call)


class QueueBase:
    """What all queues do. Make a `FIFOQueue`, a `RandomShuffleQueue` or a `PaddingFIFOQueue`.

    An element has a component for each of `dtypes`. It is given and returned as a list, as a dict if there are `names`,
    or as the tensor itself if there is one component. A call blocks until there is room, or an element.

    Args:
        capacity: The most elements that it holds, or -1 for no limit.
        shapes: Each component's shape. Taking several elements at once needs them.
        shared_name: Queues of one such name are one queue, in any graph or Session of the process.
    """

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        self.name, self._capacity = name or type(self).__name__, whole_number("capacity", capacity, least=-1)
        self.dtypes = list(map(as_dtype, dtypes if isinstance(dtypes, list | tuple) else [dtypes]))
        self.names = [names] if isinstance(names, str) else None if names is None else list(names)
        self.shapes = [TensorShape(None)] * len(self.dtypes) if shapes is None else _shapes(shapes)
        if (
            not self._capacity
            or not len(self.shapes) == len(self.dtypes) == len({*(self.names or range(len(self.dtypes)))}) > 0
        ):
            raise InvalidArgumentError(
                f"A queue needs room, and a shape and name per dtype; got {capacity}, {shapes}, {names}, {dtypes}."
            )
        self._kinds = [
            TensorSpec(shape, dtype).abstract() for shape, dtype in zip(self.shapes, self.dtypes, strict=True)
        ]
        self._graph = recording.open_graph()
        self._states: dict[Any, Buffer] = {}
        self._shared = self._shared_as(shared_name) if shared_name else None

    def _new_buffer(self) -> Buffer:
        return Buffer(self.name, self._capacity)

    def _shared_as(self, shared_name: str) -> Buffer:
        form = type(self).__name__, self._capacity, self.dtypes, [kind.shape for kind in self._kinds]
        first, buffer = _SHARED.setdefault(shared_name, (form, self._new_buffer()))
        if first != form:
            raise InvalidArgumentError(f"The queue shared as {shared_name!r} is {first}, not {form}. Use another name.")
        return buffer

    def _buffer(self) -> Buffer:
        if self._graph is not None and running.states is None and self._shared is None:
            raise FailedPreconditionError(f"The queue {self.name!r} is of a graph, so only Session.run can reach it.")
        return self._shared or state_of(self, self._new_buffer, self._states)

    def _components(self, values: Any) -> list[Tensor]:
        if self.names is not None or type(values) is dict:
            if not isinstance(values, Mapping) or values.keys() != {*(self.names or ())}:
                raise InvalidArgumentError(f"The queue {self.name!r} has the names {self.names}; got {values!r:.200}.")
            values = [values[name] for name in self.names or ()]
        elif not isinstance(values, list | tuple):
            values = [values]
        if len(values) != len(self.dtypes):
            raise InvalidArgumentError(
                f"The queue {self.name!r} has {len(self.dtypes)} component(s), but the list holds {len(values)}. "
                "For one component that is a list, write [[1, 2, 3]]."
            )
        return list(map(operand, values, self.dtypes, strict=True))

    def _check(self, parts: Sequence[Any], first_axis: int) -> None:
        for part, kind in zip(parts, self._kinds, strict=True):
            if kind.shape is None or (shape := part.shape[first_axis:]) == kind.shape:
                continue
            if not kind.admits(Abstract(shape, kind.dtype)):
                raise InvalidArgumentError(
                    f"The queue {self.name!r} takes elements of shape {kind.shape}; got {shape}."
                )

    def _put(self, *parts: Any) -> None:
        self._check(parts, 0)
        self._buffer().put([(parts, None)])

    def _put_many(self, *parts: Any) -> None:
        if len({part.shape[:1] for part in parts}) > 1 or not parts[0].shape:
            raise InvalidArgumentError(
                f"enqueue_many takes components of one length; got the shapes {[part.shape for part in parts]}."
            )
        self._check(parts, 1)
        self._buffer().put(list(zip(itertools.repeat(parts), range(parts[0].shape[0]))))

    def _element(self, parts: list[Any]) -> Any:
        if self.names is not None:
            return dict(zip(self.names, parts, strict=True))
        return parts if len(parts) > 1 else parts[0]

    def _take(self) -> Sequence[Any]:
        return element_of(self._buffer().take(1)[0])

    def _batched(self, column: Any, kind: Abstract) -> Any:
        return columns.evened(column)

    def _can_batch(self, kind: Abstract) -> bool:
        return kind.shape is not None and None not in kind.shape

    def _dequeue_several(self, n: Any, fewer_at_end: bool) -> Any:
        if not all(map(self._can_batch, self._kinds)):
            raise InvalidArgumentError(f"To take several elements, {self.name!r} needs shapes; it has {self.shapes}.")

        def take(size: Any) -> list[Any]:
            if not (entries := self._buffer().take(whole_number("n", size, least=0), fewer_at_end)):
                return [ops.zeros([0, *(own or 0 for own in kind.shape)], kind.dtype)._data for kind in self._kinds]
            return list(map(self._batched, stacked(entries), self._kinds, strict=True))

        size = n if type(n) is int and not fewer_at_end else None
        kinds = [Abstract((size, *kind.shape), kind.dtype) for kind in self._kinds]
        return self._element(results_of(take, kinds, operand(n)))

    @_in_its_graph
    def enqueue(self, vals: Any, name: str | None = None) -> Any:
        """Add one element. A list holds its components. After `close` this raises `errors.CancelledError`."""
        return act(self._put, *self._components(vals))

    @_in_its_graph
    def enqueue_many(self, vals: Any, name: str | None = None) -> Any:
        """Add an element for each row of the components. There may be more of them than the capacity."""
        return act(self._put_many, *self._components(vals))

    @_in_its_graph
    def dequeue(self, name: str | None = None) -> Any:
        """Take one element. Once the queue is closed and empty, this raises `errors.OutOfRangeError`."""
        return self._element(results_of(self._take, self._kinds))

    @_in_its_graph
    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """Take `n` elements, stacked. If a closed queue has fewer, they stay, and this raises `OutOfRangeError`."""
        return self._dequeue_several(n, fewer_at_end=False)

    @_in_its_graph
    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """Like `dequeue_many`, but the last batch of a closed queue may be short."""
        return self._dequeue_several(n, fewer_at_end=True)

    @_in_its_graph
    def size(self, name: str | None = None) -> Tensor:
        """How many elements it holds."""
        return results_of(lambda: [np.array(len(self._buffer().entries), np.int32)], [Abstract((), np.int32)])[0]

    @_in_its_graph
    def is_closed(self, name: str | None = None) -> Tensor:
        """Whether `close` was called."""
        return results_of(lambda: [np.array(self._buffer().closed)], [Abstract((), bool)])[0]

    @_in_its_graph
    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Any:
        """Take no more elements. Enqueues that are waiting still finish, unless they are cancelled."""
        return act(lambda: self._buffer().close(cancel_pending_enqueues))


def _shapes(shapes: Any) -> list[TensorShape]:
    """A list of shapes, from that or from one shape."""
    is_one = isinstance(shapes, TensorShape) or all(size is None or isinstance(size, int) for size in shapes)
    return list(map(TensorShape, [shapes] if is_one else shapes))


class FIFOQueue(QueueBase):
    """Elements leave in the order in which they came. See `QueueBase`."""


class PaddingFIFOQueue(FIFOQueue):
    """A `FIFOQueue` whose shapes may have sizes of None. A batch is padded along those, with zeros or ""."""

    def _can_batch(self, kind: Abstract) -> bool:
        return kind.shape is not None

    def _batched(self, column: Any, kind: Abstract) -> Any:
        if None not in kind.shape:
            return super()._batched(column, kind)
        return padded_items(list(columns.elements(column)), ops.zeros((), kind.dtype)._data, kind.shape)


class RandomShuffleQueue(QueueBase):
    """Elements leave in a random order, and until it is closed `min_after_dequeue` of them stay. See `QueueBase`."""

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        most = capacity - 1 if whole_number("capacity", capacity) > 0 else None
        self._held_back, self._seed = whole_number("min_after_dequeue", min_after_dequeue, 0, most), seed
        super().__init__(capacity, dtypes, shapes, names, shared_name, name)

    def _new_buffer(self) -> Buffer:
        return Buffer(self.name, self._capacity, self._held_back, int(Chance(self._seed).seed))
