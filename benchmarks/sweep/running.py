"""Run the sweep, and print a Markdown table with a row for each job and shape."""

import argparse
import fnmatch
import itertools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import best_seconds, in_new_process, timed
from benchmarks.sweep import columns, data, decoding, expressions, interfaces, keeping, ops

JOBS = columns.JOBS | interfaces.JOBS | ops.JOBS | decoding.JOBS | expressions.JOBS | data.JOBS | keeping.JOBS
SIZES = 1, 1000, 1_000_000
TARGET = 2

_SLOW_SECONDS = 1.5  # A call this slow is timed only once.
_SECONDS_TO_REPEAT = 0.05


class Timing(NamedTuple):
    seconds: float
    total: float | None  # Of the output, if that is an array.


def _time(function):
    seconds, output = timed(function)
    is_array = hasattr(output, "__array__")
    total = float(np.nansum(np.abs(np.asarray(output)), dtype=np.float64)) if is_array else None
    del output
    return Timing(seconds if seconds > _SLOW_SECONDS else best_seconds(function, _SECONDS_TO_REPEAT), total)


def measure(library, cases):
    """Time one library on each job, shape and number of rows that it has a spelling for."""
    found = {}
    for name, shape, rows in cases:
        if spelling := JOBS[name].spellings.get(library):
            function = spelling(JOBS[name].inputs[shape](rows))
            function()  # Kernels compile, and graphs are traced, on first use.
            found[name, shape, rows] = _time(function)
    return found


def memory_speed():
    """The gigabytes a second that all cores together can read, and copy."""
    source = np.ones((cores := len(os.sched_getaffinity(0)), 50_000_000 // cores), np.int64)
    target = source.copy()
    with ThreadPoolExecutor(cores) as pool:
        works = lambda: list(pool.map(np.max, source)), lambda: list(pool.map(np.copyto, target, source))
        return [source.nbytes / best_seconds(work) / 1e9 for work in works]


def cell(case, timings):
    peers = {library: own[case] for library, own in timings.items() if case in own}
    ours = peers.pop("numtensor")
    for library, peer in peers.items():
        if None not in (ours.total, peer.total) and library not in JOBS[case[0]].unlike:
            assert math.isclose(ours.total, peer.total, rel_tol=1e-4, abs_tol=1e-3), (case, library, ours, peer)
    fastest = min(peers, key=lambda library: peers[library].seconds)
    ratio = round(peers[fastest].seconds / ours.seconds, 1)
    return f"{f'**{ratio}x**' if ratio < TARGET else f'{ratio}x'} {fastest} ({float(f'{ours.seconds * 1e3:.3g}'):,g})"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    listed = "; ".join(JOBS).replace("%", "%%")  # argparse formats its help with %.
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"globs over: {listed}")
    patterns = parser.parse_args().patterns
    names = [name for name in JOBS if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]
    pairs = [(name, shape) for name in names for shape in JOBS[name].inputs]
    cases = [(*pair, rows) for pair, rows in itertools.product(pairs, SIZES)]
    libraries = dict.fromkeys(library for name in names for library in JOBS[name].spellings)
    timings = {library: in_new_process(measure, library, cases) for library in libraries}
    print("Memory is read at {:.0f} GB/s, and copied at {:.0f} GB/s.\n".format(*memory_speed()))
    print("| Job | Input | 1 row | 1,000 rows | 1M rows |\n|---|---|---|---|---|")
    for pair in pairs:
        print("|", " | ".join([*pair, *(cell((*pair, rows), timings) for rows in SIZES)]), "|")
