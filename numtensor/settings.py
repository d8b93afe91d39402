"""Process-wide settings."""

import operator
import os

from numtensor.errors import InvalidArgumentError

_num_threads: int | None = None
_eager_functions = False


def set_num_threads(count: int | None) -> None:
    """Use at most `count` threads for one call. `None` means every core that the process may use.

    Results never depend on this setting.
    """
    global _num_threads
    if count is not None and operator.index(count) < 1:
        raise InvalidArgumentError(f"The number of threads must be at least 1, or None for all cores; got {count}.")
    _num_threads = count


def get_num_threads() -> int:
    """The most threads that one call uses."""
    if _num_threads is not None:
        return _num_threads
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Make every `nt.function` run as plain Python, for debugging."""
    global _eager_functions
    _eager_functions = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    """Whether `run_functions_eagerly` is on."""
    return _eager_functions
