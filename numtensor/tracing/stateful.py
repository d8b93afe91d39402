"""Ops on things that change, such as queues and iterators. Each Session has its own state of such a thing."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from numtensor.ops.callbacks import SEVERAL, items_of
from numtensor.tensor.op import Effect, Op, apply
from numtensor.tensor.ragged import wrap
from numtensor.tensor.recording import current, recorders
from numtensor.tensor.symbol import Abstract

_ACT = Op("act", lambda *inputs, action: action(*inputs), lambda *_, **__: SEVERAL, effect=Effect.WRITES)


class _Running(threading.local):
    states: dict[Any, Any] | None = None  # Those of the Session that this thread is running.


running = _Running()


class Operation:
    """A step of a graph that has an effect and no value."""

    def __init__(self, done: Any) -> None:
        self._done = done

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Run it in `session`, or in the default one."""
        self._done._data.trace.evaluated(self, feed_dict, session)


def state_of[State](owner: Any, make: Callable[[], State], outside: dict[Any, Any]) -> State:
    """The running Session's state of `owner`. `outside` holds it where no Session runs."""
    states = outside if running.states is None else running.states
    return states[owner] if owner in states else states.setdefault(owner, make())


def act(action: Callable[..., Any], *inputs: Any) -> Any:
    """Call `action` on the inputs' storage now, or in a trace give an `Operation` that does."""
    if recorders and current.tracer is not None:
        return Operation(apply(_ACT, *inputs, action=action))
    action(*[tensor._data for tensor in inputs])
    return None


def results_of(action: Callable[..., Sequence[Any]], kinds: Sequence[Abstract], *inputs: Any) -> list[Any]:
    """Like `act`, but the tensors of the storage that `action` returns."""
    if recorders and current.tracer is not None:
        return items_of(apply(_ACT, *inputs, action=action), kinds)
    return list(map(wrap, action(*[tensor._data for tensor in inputs])))
