"""Compiling, caching and threads."""

import inspect
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numtensor as nt
from numtensor.kernels.compiling import function_from
from numtensor.kernels.threads import parallel_map
from tests.helpers import output_of, start_python

BUCKETS = """
    import numpy as np, numtensor as nt
    fc = nt.feature_column
    layer = nt.layers.DenseFeatures(fc.bucketized_column(fc.numeric_column("x"), [2, 4]))
    print([layer({{"x": np.array([1, 3, 5], t)}}).numpy().argmax(axis=1).tolist() for t in {dtypes}])
"""


def test_import_loads_no_heavy_library():
    script = "import sys, numtensor; print({'numba', 'pandas', 'scipy', 'polars'} & set(sys.modules))"
    assert output_of(start_python(script)) == "set()"


def test_processes_that_compile_at_once_leave_a_right_cache(tmp_path):
    dtypes = ["int64", "float64", "int32"]
    racers = [start_python(BUCKETS.format(dtypes=[dtype]), NUMBA_CACHE_DIR=str(tmp_path)) for dtype in dtypes]
    assert list(map(output_of, racers)) == ["[[0, 1, 2]]"] * 3
    cached = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}
    assert output_of(start_python(BUCKETS.format(dtypes=dtypes), NUMBA_CACHE_DIR=str(tmp_path))) == str([[0, 1, 2]] * 3)
    assert cached and cached == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}


def test_kernels_run_where_no_cache_folder_is_writable():
    script = """
    import numba.core.caching as caching
    def refuse(self):
        raise PermissionError
    caching._CacheLocator.ensure_cache_path = refuse"""
    assert output_of(start_python(script + BUCKETS.format(dtypes=["int8"]))) == "[[0, 1, 2]]"


def test_a_fork_during_a_compile_does_not_hang():
    script = """
    import os, threading, time, warnings, numtensor as nt
    from numtensor.kernels.compiling import global_compiler_lock
    warnings.simplefilter("ignore")
    def compile_slowly():
        with global_compiler_lock:
            started.set()
            time.sleep(0.3)
    started = threading.Event()
    threading.Thread(target=compile_slowly).start()
    started.wait()
    if os.fork() == 0:
        print(len(list(nt.data.Dataset.range(3).shuffle(3))), flush=True)
        os._exit(0)
    os.wait()"""
    assert output_of(start_python(script)) == "3"


def test_parallel_map_keeps_order_and_the_thread_limit(threads):
    found = parallel_map(lambda n: (sum(range(20_000)) * 0 + n, threading.get_ident()), range(100))
    assert [n for n, _ in found] == list(range(100))
    assert len({thread for _, thread in found}) <= threads


def test_parallel_map_raises_the_earliest_error(threads):
    with pytest.raises(KeyError, match="3"):
        parallel_map({0: 0, 1: 1, 2: 2}.__getitem__, range(50))


def test_a_busy_pool_keeps_nothing_of_a_finished_call(monkeypatch):
    monkeypatch.setattr("numtensor.settings.get_num_threads", lambda: 2)
    with ThreadPoolExecutor(1) as pool, (busy := threading.Lock()):
        monkeypatch.setattr("numtensor.kernels.threads._pool", pool)
        pool.submit(busy.acquire)
        watched = [weakref.ref(result) for result in parallel_map(np.zeros, [1, 2])]
        assert [reference() for reference in watched] == [None, None]


def test_zero_threads_are_refused():
    with pytest.raises(ValueError, match="at least 1"):
        nt.config.set_num_threads(0)


def test_generated_source_claims_lines_that_python_can_read():
    assert inspect.getsource(function_from("\ndef made():\n    pass", "made", {})).startswith("def ")
