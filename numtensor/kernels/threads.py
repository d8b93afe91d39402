"""The one thread pool. Kernels are serial and release the GIL; large work is cut into tasks here."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from numtensor import settings

# Waking a thread takes some 50 microseconds, which smaller tasks do not earn back.
_TASK_NANOSECONDS = 60_000
_TASKS_PER_THREAD = 4
_MOST_STREAMED = 8
LARGE_ELEMENT_BYTES = 1 << 16  # An op on so much is a task of its own.
_LONGEST_TASK_NANOSECONDS = 50_000_000  # Ctrl-C is only seen between tasks.

_pool: ThreadPoolExecutor
_state = threading.local()


def _new_pool() -> None:
    global _pool
    # Threads start on demand, so this limit costs nothing until a call asks for that many.
    _pool = ThreadPoolExecutor(max_workers=max(64, os.cpu_count() or 1), thread_name_prefix="numtensor")


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # The parent's threads do not exist in a child.


def worth_splitting(nanoseconds: float) -> bool:
    """Whether work of about this length finishes sooner on several threads."""
    return nanoseconds >= 2 * _TASK_NANOSECONDS


def in_parts[Result](function: Callable[[int, int], Result], rows: int, nanoseconds: float) -> list[Result]:
    """Call `function(start, stop)` on ranges that cover `rows` rows, which take about `nanoseconds` in all."""
    if not (rows and worth_splitting(nanoseconds)):
        return [function(0, rows)]
    tasks = min(nanoseconds // _TASK_NANOSECONDS, settings.get_num_threads() * _TASKS_PER_THREAD)
    size = max(1, -(-rows // int(max(1, tasks, nanoseconds // _LONGEST_TASK_NANOSECONDS))))
    return parallel_map(lambda start: function(start, min(start + size, rows)), range(0, rows, size))


def parallel_map[Task, Result](function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Return `[function(task) for task in tasks]`, computed by the calling thread and the pool together.

    The error of the earliest failed task is raised, as in a loop. Calls from inside a task run serially.
    """
    helpers = min(settings.get_num_threads(), len(tasks)) - 1
    if helpers < 1 or getattr(_state, "working", False):
        return [function(task) for task in tasks]

    results: dict[int, Result] = {}
    failures: dict[int, BaseException] = {}
    unclaimed = itertools.count()

    def work() -> None:
        _state.working = True
        try:
            while not failures and (index := next(unclaimed)) < len(tasks):
                try:
                    results[index] = function(tasks[index])
                except BaseException as error:
                    failures[index] = error
        finally:
            _state.working = False

    # The pool keeps a cancelled call until a thread gets to it. Were that a strong reference, it would keep the arrays.
    weak_work, futures = weakref.proxy(work), []
    try:
        for _ in range(helpers):
            futures.append(_pool.submit(weak_work))
    except RuntimeError:
        pass  # The interpreter is exiting or out of threads; the caller does what is left.
    work()
    for future in futures:
        if not future.cancel():
            future.result()
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(tasks))]


def streamed[Task, Result](function: Callable[[Task], Result], tasks: Iterator[Task]) -> Iterator[Result]:
    """`map(function, tasks)`, a few at a time. Threads take turns at `tasks`, so one reads while the others compute.

    An error comes after the results before it. The first two tasks run alone, so a short stream wakes no thread.
    """
    taking, turns = threading.Lock(), itertools.count()

    def work(_: int) -> tuple[int, list[Result], Exception | None]:
        try:
            with taking:
                turn = next(turns)
                own = list(itertools.islice(tasks, 1))
            return turn, list(map(function, own)), None
        except Exception as error:
            return turn, [], error

    for size in itertools.chain([1, 1], itertools.repeat(min(2 * settings.get_num_threads(), _MOST_STREAMED))):
        for _, results, error in sorted(parallel_map(work, range(size))):
            if error is not None:
                raise error
            if not results:
                return
            yield from results
