"""Threads that keep queues filled, and the input pipelines that TensorFlow 1 builds of them."""

import contextlib
import functools
import itertools
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numtensor.compat.graphs import get_default_graph
from numtensor.compat.sessions import Session, get_default_session
from numtensor.data.epochs import Chance
from numtensor.errors import CancelledError, FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from numtensor.ops.arguments import operand
from numtensor.queue import FIFOQueue, PaddingFIFOQueue, QueueBase, RandomShuffleQueue
from numtensor.queue.coordinator import Coordinator
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored
from numtensor.tracing import columns
from numtensor.tracing.stateful import results_of, state_of

_POLL_SECONDS = 0.2


class QueueRunner:
    """Runs each of `enqueue_ops` over and over on a thread of its own, and closes `queue` when all have ended."""

    def __init__(self, queue: QueueBase, enqueue_ops: Sequence[Any]) -> None:
        get_default_graph()
        self.queue, self.enqueue_ops = queue, list(enqueue_ops)
        self.close_op, self.cancel_op = queue.close(), queue.close(cancel_pending_enqueues=True)

    def create_threads(
        self, sess: Session, coord: Coordinator | None = None, daemon: bool = False, start: bool = False
    ) -> list[threading.Thread]:
        """The threads. An error in one stops the others and reaches `coord.join`."""
        ended = itertools.count(1)

        def close(operation: Any) -> None:
            with contextlib.suppress(FailedPreconditionError):  # A closed Session has closed its queues.
                sess.run(operation)

        def fill(enqueue: Callable[[], Any]) -> None:
            try:
                while coord is None or not coord.should_stop():
                    enqueue()
            except OutOfRangeError, CancelledError:
                pass
            except Exception as error:
                if not sess.closed:
                    if coord is None:
                        raise
                    coord.request_stop(error)
            finally:
                if next(ended) == len(self.enqueue_ops):
                    close(self.close_op)

        def cancel_on_stop(coord: Coordinator) -> None:
            while not sess.closed and not coord.wait_for_stop(_POLL_SECONDS):
                pass
            close(self.cancel_op)

        threads = [threading.Thread(target=fill, args=[sess._repeatable(op)], daemon=daemon) for op in self.enqueue_ops]
        if coord is not None:
            threads.append(threading.Thread(target=cancel_on_stop, args=[coord], daemon=True))
        for thread in threads:
            if coord is not None:
                coord.register_thread(thread)
            if start:
                thread.start()
        return threads


def add_queue_runner(qr: QueueRunner) -> None:
    """Have `start_queue_runners` start this one too."""
    get_default_graph().queue_runners.append(qr)


def start_queue_runners(
    sess: Session | None = None, coord: Coordinator | None = None, daemon: bool = True, start: bool = True
) -> list[threading.Thread]:
    """The threads of all the runners of the Session's graph."""
    if (sess := sess or get_default_session()) is None:
        raise FailedPreconditionError("There is no default Session. Use `with Session():`, or pass sess=.")
    return [
        thread for runner in sess.graph.queue_runners for thread in runner.create_threads(sess, coord, daemon, start)
    ]


def string_input_producer(
    string_tensor: Any,
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
    shared_name: str | None = None,
    name: str | None = None,
) -> FIFOQueue:
    """A queue that a runner fills with the strings, `num_epochs` times over or endlessly."""
    epochs = None if num_epochs is None else whole_number("num_epochs", num_epochs, least=1)
    strings, queue = (
        operand(string_tensor, dtypes.string),
        FIFOQueue(capacity, dtypes.string, [[]], None, shared_name, name),
    )
    if strings.shape.rank not in (None, 1) or strings.shape[0] == 0:
        raise InvalidArgumentError(f"string_input_producer takes a list of at least one string; got {string_tensor!r}.")

    def next_epoch(data: Any) -> list[Any]:
        turns, chance = state_of(next_epoch, lambda: (itertools.count(), random.Random(int(Chance(seed).seed))), {})
        if next(turns) == epochs or not (count := data.shape[0]):
            raise OutOfRangeError("The epochs are over.")
        return [columns.taken(data, np.array(chance.sample(range(count), count))) if shuffle else data]

    add_queue_runner(
        QueueRunner(queue, [queue.enqueue_many(results_of(next_epoch, [Abstract([None], object)], strings))])
    )
    return queue


def _batches(
    make_queue: Callable[..., QueueBase], tensors: Any, size: Any, threads: int, many: bool, shapes: Any, short: bool
) -> Any:
    if isinstance(tensors, Stored | np.ndarray):
        raise InvalidArgumentError(f"Batches are made of a list or dict of tensors; got {tensors!r}. Write [tensor].")
    names = sorted(tensors) if isinstance(tensors, Mapping) else None
    parts = list(map(operand, tensors if names is None else [tensors[name] for name in names]))
    queue = make_queue(
        dtypes=[part.dtype for part in parts],
        shapes=[part.shape[1:] if many else part.shape for part in parts] if shapes is None else shapes,
        names=names,
    )
    batches = (queue.dequeue_up_to if short else queue.dequeue_many)(size)
    element = parts if names is None else dict(zip(names, parts, strict=True))
    enqueue = queue.enqueue_many(element) if many else queue.enqueue(element)
    add_queue_runner(QueueRunner(queue, [enqueue] * whole_number("num_threads", threads, least=1)))
    return batches


def batch(
    tensors: Any,
    batch_size: Any,
    num_threads: int = 1,
    capacity: int = 32,
    enqueue_many: bool = False,
    shapes: Any = None,
    dynamic_pad: bool = False,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """Batches of a list or dict of tensors, which a runner evaluates. With `enqueue_many`, each row is an example."""
    queue = functools.partial(
        PaddingFIFOQueue if dynamic_pad else FIFOQueue, capacity, shared_name=shared_name, name=name
    )
    return _batches(queue, tensors, batch_size, num_threads, enqueue_many, shapes, allow_smaller_final_batch)


def shuffle_batch(
    tensors: Any,
    batch_size: Any,
    capacity: int,
    min_after_dequeue: int,
    num_threads: int = 1,
    seed: int | None = None,
    enqueue_many: bool = False,
    shapes: Any = None,
    allow_smaller_final_batch: bool = False,
    shared_name: str | None = None,
    name: str | None = None,
) -> Any:
    """`batch`, through a `RandomShuffleQueue`."""
    queue = functools.partial(
        RandomShuffleQueue, capacity, min_after_dequeue, seed=seed, shared_name=shared_name, name=name
    )
    return _batches(queue, tensors, batch_size, num_threads, enqueue_many, shapes, allow_smaller_final_batch)
