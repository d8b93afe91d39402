"""Stopping a group of threads together."""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from numtensor.errors import FailedPreconditionError, OutOfRangeError

_POLL_SECONDS = 0.05


class Coordinator:
    """Tells threads to stop, and hands the first of their errors to `join`.

    `clean_stop_exception_types` only mean that the input has ended. By default that is `OutOfRangeError`.
    """

    def __init__(self, clean_stop_exception_types: Iterable[type] | None = None) -> None:
        self._clean = (OutOfRangeError,) if clean_stop_exception_types is None else tuple(clean_stop_exception_types)
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._threads: list[threading.Thread] = []
        self._error: BaseException | None = None
        self.joined = False

    def request_stop(self, ex: Any = None) -> None:
        """Ask the threads to stop. `ex` is an exception, or what `sys.exc_info()` gives."""
        error = ex[1] if isinstance(ex, tuple) else ex
        with self._lock:
            if not self._stop.is_set() and not isinstance(error, self._clean):
                self._error = error
            self._stop.set()

    def clear_stop(self) -> None:
        """Forget the request to stop, and any error."""
        with self._lock:
            self._error, self.joined = None, False
            self._stop.clear()

    def should_stop(self) -> bool:
        """Whether a stop was requested."""
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Wait for a request to stop, and tell whether it came."""
        return self._stop.wait(timeout)

    @contextlib.contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """Turn an exception in the block into a request to stop."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def register_thread(self, thread: threading.Thread) -> None:
        """Have `join` wait for this thread too."""
        self._threads.append(thread)

    def raise_requested_exception(self) -> None:
        """Raise the error that a stop was requested with, if any."""
        if self._error is not None:
            raise self._error

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Wait for the threads, and raise their first error. After a request to stop, they have the grace period."""
        waited_for, self._threads = {*(threads or ()), *self._threads}, []
        for thread in waited_for:
            while thread.is_alive() and not self.should_stop():
                thread.join(_POLL_SECONDS)
        deadline = time.monotonic() + stop_grace_period_secs
        for thread in filter(threading.Thread.is_alive, waited_for):
            thread.join(max(deadline - time.monotonic(), 0))
        self.joined = True
        self.raise_requested_exception()
        if (alive := [thread.name for thread in waited_for if thread.is_alive()]) and not ignore_live_threads:
            raise FailedPreconditionError(f"{alive} still run {stop_grace_period_secs} s after the request to stop.")
