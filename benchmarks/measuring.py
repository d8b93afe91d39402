"""Timing and memory readings, each contestant in a process of its own."""

import multiprocessing
import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_LEAST_RUNS, _LEAST_SECONDS = 3, 1.5


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def best_seconds(function, least_seconds=_LEAST_SECONDS):
    """The quickest of several runs."""
    times = []
    while len(times) < _LEAST_RUNS or sum(times) < least_seconds:
        times.append(timed(function)[0])
    return min(times)


def _status_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def resident_megabytes():
    return _status_megabytes("VmRSS")


def peak_megabytes():
    """The most resident memory since the last call, or in any child process. Linux only."""
    peak = max(_status_megabytes("VmHWM"), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
    Path("/proc/self/clear_refs").write_text("5")
    return peak
