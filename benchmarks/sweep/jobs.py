"""What a job is, and how each library gets its input.

A spelling takes a pandas frame and returns the function to time. Each peer gets the data in its own container, made
outside the clock. A column of objects is the exception: reading those is the job.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from benchmarks import contestants


class Job(NamedTuple):
    inputs: dict[str, Callable]
    spellings: dict[str, Callable]  # By library, numtensor first.
    unlike: tuple[str, ...] = ()  # The peers whose numbers differ, as those of another hash do.


def words_of(frame):
    return frame.attrs["words"]()


def converted(convert, frame, work):
    if (frame.dtypes == np.dtype(object)).any():
        return lambda: work(convert(frame))
    data = convert(frame)
    return lambda: work(data)


def on_pandas(work):
    return lambda frame: lambda: work(frame)


def on_polars(work):
    return lambda frame: converted(pl.from_pandas, frame, work)


def flat_lists(column):
    lists = pa.array(column)
    return lists.values.to_numpy(), lists.offsets.to_numpy()


def tensors(tf, frame):
    """TensorFlow has no gaps, so it gets "" for missing text, and floats for integers with gaps."""

    def tensor(column):
        if isinstance(column.dtype, pd.ArrowDtype):
            return tf.RaggedTensor.from_row_splits(*flat_lists(column))
        if tf.__name__ == "numtensor":
            return tf.constant(column)
        if column.dtype.kind == "O":
            return tf.constant(column.to_numpy(object, na_value=""))
        return tf.constant(column.to_numpy(float) if column.dtype == "Int64" else column.to_numpy())

    return {key: tensor(frame[key]) for key in frame}


def on_tensors(library, work):
    def prepare(frame):
        tf, _ = library()
        return converted(lambda frame: tensors(tf, frame), frame, lambda x: work(tf, x))

    return prepare


def ours(work):
    return {"numtensor": on_tensors(contestants.numtensor, work)}


def both(work):
    """The same spelling for numtensor and TensorFlow, on tensors."""
    return ours(work) | {"TensorFlow": on_tensors(contestants.tensorflow, work)}
