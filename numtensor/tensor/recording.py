"""Who is recording the ops of each thread: at most one tracer, and any number of gradient tapes."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any


class _Current(threading.local):
    tracer: Any = None
    tapes: tuple[Any, ...] = ()
    scope: Any = None  # The `devices.Scope` of the innermost `with` block.
    random_keys: Any = None  # Replaces the global random state while a dataset maps an element.


current = _Current()

# An entry for each open recorder on any thread. While it is empty, eager ops need not look at `current`.
recorders: list[None] = []


@contextlib.contextmanager
def replaced(**changes: Any) -> Iterator[None]:
    """Change fields of `current` for a while."""
    before = {name: getattr(current, name) for name in changes}
    vars(current).update(changes)
    recorders.append(None)
    try:
        yield
    finally:
        recorders.pop()
        vars(current).update(before)


def open_graph() -> Any:
    """The TensorFlow 1 graph that records this thread's ops, if any."""
    return current.tracer if recorders and current.tracer is not None and current.tracer.is_graph else None


def refuse_tracing(reason: str) -> None:
    """Call before doing something that a trace would freeze. Outside a trace, it does nothing."""
    if recorders and current.tracer is not None:
        current.tracer.refuse(reason)
