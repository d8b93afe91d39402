"""What is timed, against whom, and the ratio that is aimed for."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from os import environ
from typing import NamedTuple

import numpy as np

from benchmarks import chains, files, fitting, pipelines, queues, tables
from benchmarks import contestants as run
from benchmarks.measuring import best_seconds, peak_megabytes, timed


class Workload(NamedTuple):
    target: float
    make_input: Callable
    contestants: dict[str, Callable]  # numtensor first.
    columns: Callable | None = None


def epoch(target, make_input, columns, batch_size, copy=False, in_map=False, **peers):
    contestants = {
        "numtensor": partial(run.epoch_numtensor, copy=copy, in_map=in_map),
        "tf.data": run.epoch_tf_data,
        "tf.data, gathering": partial(run.epoch_tf_data, gather=True),
        **peers,
    }
    return Workload(target, make_input, {k: partial(v, batch_size=batch_size) for k, v in contestants.items()}, columns)


def census(make_input, **more_peers):
    peers = {"Polars": run.census_polars, **more_peers}
    return Workload(4, make_input, {"numtensor": run.table_numtensor, **peers}, tables.census_columns)


def as_polars(frame):
    import polars as pl

    return pl.from_pandas(frame)


def with_text_as(frame, dtype):
    return frame.astype(dict.fromkeys(tables.census_vocabularies(), dtype))


def one_row(make_input, columns):
    return Workload(20, make_input, {"numtensor": run.rows_numtensor, "tf.function": run.rows_tf_function}, columns)


def new_process(_input, _columns, library, empty_cache=False):
    def start():
        script = f"from benchmarks.contestants import *; first_features({library})"
        with tempfile.TemporaryDirectory() as folder:
            cache = {"NUMBA_CACHE_DIR": folder} if empty_cache else {}
            subprocess.run([sys.executable, "-c", script], env={**environ, **cache}, check=True, capture_output=True)

    return lambda: start


def first_result(target, empty_cache):
    ours = partial(new_process, library="numtensor", empty_cache=empty_cache)
    return Workload(target, lambda: None, {"numtensor": ours, "TensorFlow": partial(new_process, library="tensorflow")})


def chain(name, size):
    contestants = {library: partial(chains.contestant, name=name, library=library) for library in chains.LIBRARIES}
    return Workload(2, lambda: np.random.default_rng(6).integers(0, 10_000, size, np.int32), contestants)


def fit(target, peer, name):
    return Workload(target, lambda: fitting.table(2_000_000), {"numtensor": fitting.fit_numtensor, name: peer})


def feeding(in_map):
    contestants = {
        "numtensor": partial(fitting.feed_numtensor, in_map=in_map),
        "DataLoader over encoded rows": fitting.feed_rows,
    }
    return Workload(10, lambda: tables.census(102_400), contestants, tables.census_columns)


PANDAS_PEERS = {"get_dummies": run.census_get_dummies, "scikit-learn": run.census_scikit_learn}

MAIN = {
    "heart_epoch": epoch(10, lambda: tables.heart(102_400), tables.heart_columns, 256),
    "clicks_epoch": epoch(2.5, lambda: tables.clicks(102_400), tables.clicks_columns, 4096, Polars=run.clicks_by_hand),
    "census_table": census(lambda: tables.census(500_000), TensorFlow=run.table_tensorflow, **PANDAS_PEERS),
    "one_row": one_row(lambda: tables.heart(1000), tables.heart_columns),
    "small_batches": epoch(20, lambda: tables.heart(51_200), None, 32, PyTorch=run.epoch_torch),
    "first_result": first_result(4, empty_cache=False),
    "fused_math": chain("standardise", 20_000_000),
    "image_map": Workload(
        10,
        pipelines.images,
        {
            "numtensor": partial(pipelines.image_map, library=run.numtensor),
            "tf.data": partial(pipelines.image_map, library=run.tensorflow),
            "tf.data, by hand": partial(pipelines.image_map, library=run.tensorflow, by_hand=True),
        },
    ),
    "character_windows": Workload(
        20,
        pipelines.characters,
        {
            "numtensor": partial(pipelines.character_windows, library=run.numtensor),
            "tf.data": partial(pipelines.character_windows, library=run.tensorflow),
        },
    ),
    "fit_against_scikit_learn": fit(5, fitting.fit_scikit_learn, "ColumnTransformer"),
    "fit_against_feature_space": fit(10, fitting.fit_feature_space, "FeatureSpace"),
    "fit_against_polars": fit(2, fitting.fit_polars, "Polars"),
    "feeding_pytorch": feeding(in_map=True),
    "feeding_pytorch_by_loader_and_module": feeding(in_map=False),
    "first_result_empty_cache": first_result(1, empty_cache=True),
}

# The same kinds of work at other sizes and in other containers.
VARIED = {
    "heart_epoch_batch_32": epoch(10, lambda: tables.heart(25_600), tables.heart_columns, 32),
    "heart_epoch_batch_4096": epoch(10, lambda: tables.heart(204_800), tables.heart_columns, 4096),
    "heart_epoch_numpy_copies": epoch(10, lambda: tables.heart(102_400), tables.heart_columns, 256, copy=True),
    "heart_epoch_in_map": epoch(10, lambda: tables.heart(102_400), tables.heart_columns, 256, in_map=True),
    "clicks_epoch_batch_256": epoch(
        2.5, lambda: tables.clicks(51_200), tables.clicks_columns, 256, Polars=run.clicks_by_hand
    ),
    "clicks_epoch_80_byte_words": epoch(
        2.5, lambda: tables.clicks(51_200, 10), tables.clicks_columns, 4096, Polars=run.clicks_by_hand
    ),
    "census_table_5000_rows": census(lambda: tables.census(5000), **PANDAS_PEERS),
    "census_table_2m_rows": census(lambda: tables.census(2_000_000)),
    "census_table_polars": census(lambda: as_polars(tables.census(500_000))),
    "census_table_categorical": census(lambda: with_text_as(tables.census(500_000), "category"), **PANDAS_PEERS),
    "census_table_objects": Workload(
        4,
        lambda: with_text_as(tables.census(500_000), object),
        {"numtensor": run.table_numtensor, **PANDAS_PEERS},
        tables.census_columns,
    ),
    "census_sparse": Workload(
        4,
        lambda: tables.census(500_000),
        {
            "numtensor": partial(run.table_numtensor, sparse=True),
            "scikit-learn": partial(run.census_scikit_learn, sparse=True),
        },
        tables.census_columns,
    ),
    "clicks_table": Workload(
        2.5,
        lambda: tables.clicks(50_000),
        {"numtensor": run.table_numtensor, "TensorFlow": run.table_tensorflow},
        tables.clicks_columns,
    ),
    "one_row_clicks": one_row(lambda: tables.clicks(200), tables.clicks_columns),
    "fused_math_1m": chain("standardise", 1_000_000),
    **{f"fused_{name}": chain(name, 20_000_000) for name in ("polynomial", "gate", "float64", "by_column")},
    "baskets": Workload(
        2,
        lambda: tables.baskets(100_000),
        {"numtensor": run.baskets_numtensor, "TensorFlow": run.baskets_tensorflow, "PyTorch": run.baskets_torch},
        tables.basket_columns,
    ),
}


def from_files(target, write, pipeline, *by_hand):
    spellings = {"numtensor": partial(files.epoch, run.numtensor, [pipeline])}
    return Workload(target, write, spellings | {"tf.data": partial(files.epoch, run.tensorflow, by_hand or [pipeline])})


FILES = {
    "text_batches": from_files(10, files.write_lines, files.text_batches, files.text_batches_by_hand),
    "csv_features": from_files(
        5, files.write_csv, files.csv_features, files.csv_features_by_make_csv_dataset, files.csv_features_by_lines
    ),
    "tfrecord_batches": from_files(2, files.write_records, files.parsed_one_by_one, files.parsed_in_batches),
    "jpeg_batches": from_files(1.2, files.write_jpegs, files.resized_jpegs),
}

QUEUES = {
    f"queue_{job.__name__}": Workload(
        target, lambda: None, {"numtensor": partial(job, run.numtensor), "TensorFlow": partial(job, run.tensorflow)}
    )
    for job, target in [(queues.one_at_a_time, 5), (queues.shuffle_batch, 5), (queues.get_next, 3)]
}

WORKLOADS = MAIN | VARIED | FILES | QUEUES


class Result(NamedTuple):
    seconds: float
    build_seconds: float
    megabytes: float
    digest: np.ndarray | None

    def __str__(self):
        return f"{self.seconds * 1e3:,.1f} ({self.build_seconds * 1e3:,.0f}, {self.megabytes:,.0f})"


def measure(name, contestant):
    """Time one contestant. One that offers several spellings gets its quickest."""
    workload = WORKLOADS[name]
    build = workload.contestants[contestant](workload.make_input(), workload.columns)
    build()  # The first build also pays for a library's lazy imports.
    peak_megabytes()
    build_seconds, built = timed(build)
    spellings = built if isinstance(built, list) else [built]
    digests = [_digest(spelling()) for spelling in spellings]
    return Result(min(map(best_seconds, spellings)), build_seconds, peak_megabytes(), digests[0])


def _digest(output):
    """A projection of the first rows that does not depend on the order of the columns, which libraries choose."""
    if output is None:
        return None
    rows = output[:1000].toarray() if hasattr(output, "toarray") else np.asarray(output)[:1000]
    rows = np.sort(rows.reshape(len(rows), -1), axis=1)
    return rows @ np.linspace(1, 2, rows.shape[1])
