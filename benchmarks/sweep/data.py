"""Datasets from tables and from files."""

import os
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyarrow.parquet

from benchmarks import contestants
from benchmarks.contestants import drain
from benchmarks.sweep.inputs import LISTS, MIXED, TABLES, texts
from benchmarks.sweep.jobs import Job, both, on_polars, tensors

BATCH = 1024
STORED = {shape: make for shape, make in TABLES.items() if shape not in ("objects", "Categorical")}
LINES = {shape: make for shape, make in texts(1000).items() if shape in STORED}


def shuffled(frame):
    nt, _ = contestants.numtensor()
    batches = nt.data.Dataset.from_tensor_slices(frame).shuffle(len(frame)).batch(BATCH)
    return lambda: drain(batches)


def gathered(frame):
    tf, _ = contestants.tensorflow()
    table, rows = tensors(tf, frame), tf.data.Dataset.range(len(frame)).shuffle(len(frame)).batch(BATCH)
    batches = rows.map(lambda own: {key: tf.gather(x, own) for key, x in table.items()}, tf.data.AUTOTUNE)
    return lambda: drain(batches.prefetch(tf.data.AUTOTUNE))


def shuffled_by_polars(frame):
    """The batches are Polars frames, which are not yet tensors. Its text is coded beforehand, as numtensor's is."""
    data = pl.from_pandas(frame).cast({pl.String: pl.Categorical})
    return lambda: drain(data[np.random.permutation(len(data))].iter_slices(BATCH))


def sliced(library):
    def prepare(frame):
        tf, _ = library()
        return lambda: [tf.data.Dataset.from_tensor_slices(tensors(tf, frame))]

    return prepare


def as_frame(frame):
    rows = _data().Dataset.from_tensor_slices(frame)
    return lambda: [rows.to_pandas()]


def from_file(write, read):
    def prepare(frame):
        folder = tempfile.TemporaryDirectory()
        write(frame, path := os.path.join(folder.name, "table"))
        return lambda folder=folder: drain(read(path))

    return prepare


def readers(write, **spellings):
    return {library: from_file(write, read) for library, read in spellings.items()}


def _data():
    return contestants.numtensor()[0].data


def _write_csv(frame, path):
    pl.from_pandas(frame).write_csv(path)


def _write_lines(frame, path):
    pl.from_pandas(frame[["a"]]).write_csv(path, include_header=False, quote_style="never")


def _write_records(frame, path):
    with contestants.numtensor()[0].io.TFRecordWriter(path) as writer:
        for text in frame["a"].tolist():
            writer.write(text.encode())


def on_both(write, read):
    return readers(
        write,
        numtensor=lambda path: read(_data(), path),
        TensorFlow=lambda path: read(contestants.tensorflow()[0].data, path),
    )


JOBS = {
    "shuffle and batch": Job(
        TABLES | LISTS, {"numtensor": shuffled, "TensorFlow": gathered, "Polars": shuffled_by_polars}
    ),
    "from_tensor_slices": Job(
        TABLES, {"numtensor": sliced(contestants.numtensor), "TensorFlow": sliced(contestants.tensorflow)}
    ),
    "padded_batch": Job(
        LISTS,
        both(lambda tf, x: drain(tf.data.Dataset.from_tensor_slices(x["a"]).map(lambda v: v).padded_batch(BATCH))),
    ),
    "to_pandas": Job(
        MIXED | {"500 columns": TABLES["500 columns"]},
        {"numtensor": as_frame} | {"Polars": on_polars(lambda data: [data.to_pandas()])},
    ),
    "read_csv": Job(
        STORED,
        readers(
            _write_csv,
            numtensor=lambda path: _data().read_csv(path).batch(BATCH),
            Polars=lambda path: pl.read_csv(path).iter_slices(BATCH),
            Arrow=lambda path: pyarrow.csv.read_csv(path).to_batches(BATCH),
            pandas=lambda path: [pd.read_csv(path)],
        ),
    ),
    "make_csv_dataset": Job(
        MIXED,
        on_both(_write_csv, lambda data, path: data.experimental.make_csv_dataset(path, BATCH, num_epochs=1)),
    ),
    "TFRecordDataset": Job(
        {shape: LINES[shape] for shape in ("short text", "200-byte text")},
        on_both(_write_records, lambda data, path: data.TFRecordDataset(path).batch(BATCH)),
    ),
    "read_parquet": Job(
        STORED | LISTS,
        readers(
            lambda frame, path: pl.from_pandas(frame).write_parquet(path, compression="snappy"),
            numtensor=lambda path: _data().read_parquet(path).batch(BATCH),
            Polars=lambda path: pl.read_parquet(path).iter_slices(BATCH),
            Arrow=lambda path: pyarrow.parquet.read_table(path).to_batches(BATCH),
        ),
    ),
    "TextLineDataset": Job(
        LINES,
        readers(
            _write_lines,
            numtensor=lambda path: _data().TextLineDataset(path).batch(BATCH),
            Polars=lambda path: pl.read_lines(path).iter_slices(BATCH),
            TensorFlow=lambda path: contestants.tensorflow()[0].data.TextLineDataset(path).batch(BATCH),
        ),
    ),
}
