"""How numtensor's memory and time grow. Each check returns a ratio and its limit."""

import numpy as np

from benchmarks import contestants, tables, workloads
from benchmarks.files import memory_for_a_2_gb_csv_over_500_mb  # noqa: F401
from benchmarks.fitting import memory_of_dask_workers_over_their_parquet  # noqa: F401
from benchmarks.measuring import best_seconds, peak_megabytes, resident_megabytes


def _table_memory(frame):
    """Peak memory over that of input plus output."""
    run = contestants.table_numtensor(frame, tables.census_columns)()
    contestants.table_numtensor(frame[:100_000], tables.census_columns)()()
    size = frame.estimated_size() if hasattr(frame, "estimated_size") else frame.memory_usage().sum()
    peak_megabytes()
    before = resident_megabytes()
    output = run()
    return (size / 1e6 + peak_megabytes() - before) / ((size + output.nbytes) / 1e6), 1.2


def memory_of_a_pandas_table():
    return _table_memory(tables.census(2_000_000))


def memory_of_an_object_table():
    return _table_memory(workloads.with_text_as(tables.census(2_000_000), object))


def memory_of_a_polars_table():
    return _table_memory(workloads.as_polars(tables.census(2_000_000)))


def memory_after_100_epochs_over_5():
    run = contestants.epoch_numtensor(tables.heart(102_400), tables.heart_columns, 256)()
    readings = [(run(), resident_megabytes())[1] for _ in range(100)]
    return max(readings[-5:]) / max(readings[:5]), 1.05


def _growth(build, rows):
    seconds = []
    for count in (rows, 10 * rows):
        run = build(count)()
        run()
        seconds.append(best_seconds(run))
    return np.divide(*seconds[::-1]), 12


def time_for_10x_heart_epoch():
    return _growth(lambda rows: contestants.epoch_numtensor(tables.heart(rows), tables.heart_columns, 256), 102_400)


def time_for_10x_clicks_epoch():
    return _growth(lambda rows: contestants.epoch_numtensor(tables.clicks(rows), tables.clicks_columns, 4096), 102_400)


def time_for_10x_census_table():
    return _growth(lambda rows: contestants.table_numtensor(tables.census(rows), tables.census_columns), 500_000)


CHECKS = {name: check for name, check in list(globals().items()) if name.startswith(("memory_", "time_"))}
