"""Each kind of feature column, encoding a frame or learning from it."""

import numpy as np
import pandas as pd
import polars as pl

from benchmarks import contestants
from benchmarks.sweep import inputs
from benchmarks.sweep.inputs import IDS, INTEGERS, LISTS, NUMBERS, texts
from benchmarks.sweep.jobs import Job, converted, flat_lists, on_pandas, on_polars, tensors, words_of
from benchmarks.tables import fixed_table

DIMENSION = 16
BOUNDARIES = [0.25, 0.5, 0.75, 2.0]
DECILES = list(np.arange(1, 10) / 10)
TABLE = fixed_table((IDS, DIMENSION))
FEW_NUMBERS = {shape: make for shape, make in NUMBERS.items() if make is not inputs.wide}


def our_layer(columns, kind="DenseFeatures"):
    def prepare(frame):
        nt, _ = contestants.numtensor()
        layer = getattr(nt.layers, kind)(columns(nt.feature_column, frame))
        layer = layer if layer.is_fitted else layer.adapt(frame)
        return lambda: layer(frame)

    return {"numtensor": prepare}


def layers(columns, kind="DenseFeatures"):
    def prepare(frame):
        tf, _ = contestants.tensorflow()
        import tf_keras

        make = getattr(tf_keras.layers if kind == "DenseFeatures" else tf_keras.experimental, kind)
        layer = tf.function(make(columns(tf.feature_column, frame)))

        def convert(frame):
            return {k: x.to_sparse() if isinstance(x, tf.RaggedTensor) else x for k, x in tensors(tf, frame).items()}

        return converted(convert, frame, layer)

    return our_layer(columns, kind) | {"TensorFlow": prepare}


def fitting(columns):
    def prepare(frame):
        nt, layer = contestants.numtensor()
        return lambda: layer(columns(nt.feature_column, frame)).adapt(frame, progress=False)

    return {"numtensor": prepare}


def embedded(fc, ids):
    return [fc.embedding_column(ids, DIMENSION, initializer=fixed_table)]


def vocabulary(fc, frame):
    return fc.categorical_column_with_vocabulary_list("a", words_of(frame).tolist())


def looked_up(rows_for):
    """The peers find each word's position, and take that row of a table whose last row is for gaps."""

    def table_for(words):
        rows = rows_for(len(words))
        return np.vstack([rows, np.zeros_like(rows[:1])])

    def by_polars(frame):
        words = words_of(frame)
        table, kind = table_for(words), pl.Enum(words.tolist())
        ids = lambda data: data["a"].cast(kind).to_physical().fill_null(len(words)).to_numpy()  # noqa: E731
        return on_polars(lambda data: table.take(ids(data), 0))(frame)

    def by_pandas(frame):
        words = words_of(frame)
        table, index, column = table_for(words), words.astype(object), frame["a"]
        if column.dtype == "category":
            return lambda: table.take(column.array.codes, 0)
        return lambda: table.take(index.get_indexer(column), 0)

    return {"Polars": by_polars, "pandas": by_pandas}


def hashed_by_polars(hashes):
    return {"Polars": on_polars(lambda data: TABLE.take((hashes(data) % IDS).to_numpy().view(np.int64), 0))}


def bags(weighted):
    def prepare(frame):
        import torch

        (ids, splits), table = map(torch.tensor, flat_lists(frame["a"])), torch.tensor(TABLE)
        weights = {"per_sample_weights": torch.tensor(flat_lists(frame["b"])[0])} if weighted else {}
        mode = "sum" if weighted else "mean"
        return lambda: torch.nn.functional.embedding_bag(ids, table, splits[:-1], mode=mode, **weights)

    return {"PyTorch": prepare}


def numbers_of(frame):
    return frame.to_numpy(np.float32, na_value=np.nan) if "Int64" in frame.dtypes.values else frame.to_numpy(np.float32)


def standardised_by_numpy(frame):
    means, deviations = np.float32(frame.mean()), np.float32(frame.std(ddof=0).replace(0, 1))
    return lambda: (numbers_of(frame) - means) / deviations


def standardised_by_polars(frame):
    means, deviations = frame.mean(), frame.std(ddof=0).replace(0, 1)
    scaled = [((pl.col(key) - means[key]) / deviations[key]).cast(pl.Float32) for key in frame]
    return on_polars(lambda data: data.select(scaled).to_numpy())(frame)


def one_hot_buckets(values):
    return np.eye(5, dtype=np.float32).take(np.searchsorted(BOUNDARIES, values, "right"), 0)


def date_parts(times):
    parts = times.dt.year(), times.dt.month(), times.dt.day(), times.dt.weekday() - 1
    return pl.DataFrame({str(place): part.cast(pl.Float32) for place, part in enumerate(parts)}).to_numpy()


def tags_by_polars(frame):
    kind = pl.Enum(words_of(frame).tolist())

    def count(data):
        lists = data["a"].str.split("|")
        rows = np.arange(len(lists)).repeat(lists.list.len().to_numpy())
        cells = rows * len(kind.categories) + lists.explode().cast(kind).to_physical().to_numpy()
        out = np.zeros((len(lists), len(kind.categories)), np.float32)
        np.add.at(out.reshape(-1), cells, np.float32(1))
        return out

    return on_polars(count)(frame)


def identity(fc, _frame):
    return fc.categorical_column_with_identity("a", IDS)


def normalized(fc, frame):
    return [fc.normalized_column(fc.numeric_column(key)) for key in frame]


JOBS = {
    "numeric_column": Job(
        NUMBERS,
        layers(lambda fc, frame: [fc.numeric_column(key) for key in frame])
        | {"pandas": on_pandas(lambda frame: np.array(numbers_of(frame), copy=(frame.dtypes == "f4").all() or None))}
        | {"Polars": on_polars(lambda data: data.cast(pl.Float32).to_numpy(writable=True))},
    ),
    "normalized_column": Job(
        NUMBERS, our_layer(normalized) | {"NumPy": standardised_by_numpy, "Polars": standardised_by_polars}
    ),
    "bucketized_column": Job(
        FEW_NUMBERS,
        layers(lambda fc, _: [fc.bucketized_column(fc.numeric_column("a"), BOUNDARIES)])
        | {"NumPy": on_pandas(lambda frame: one_hot_buckets(frame["a"].to_numpy(float, na_value=np.nan)))},
        unlike=("NumPy", "TensorFlow"),  # They give a gap the last bucket.
    ),
    "derived_column": Job(
        FEW_NUMBERS,
        our_layer(lambda fc, _: [fc.derived_column("c", lambda a, b: a / (b + 1), ["a", "b"])])
        | {"Polars": on_polars(lambda data: (data["a"] / (data["b"] + 1)).cast(pl.Float32).to_numpy())},
    ),
    "datetime_column": Job(
        {"datetimes": inputs.times, "dates as text": inputs.as_text(inputs.times)},
        our_layer(lambda fc, _: [fc.datetime_column("a")])
        | {
            "Polars": on_polars(lambda d: date_parts(d["a"].str.to_datetime() if d["a"].dtype == pl.String else d["a"]))
        },
    ),
    "vocabulary, one-hot": Job(
        texts(30, many=False),
        layers(lambda fc, frame: [fc.indicator_column(vocabulary(fc, frame))])
        | looked_up(lambda count: np.eye(count, dtype=np.float32)),
    ),
    "vocabulary, embedded": Job(
        texts(1000),
        layers(lambda fc, frame: embedded(fc, vocabulary(fc, frame)))
        | looked_up(lambda count: fixed_table((count, DIMENSION))),
    ),
    "hash bucket, embedded": Job(
        texts(1000),
        layers(lambda fc, _: embedded(fc, fc.categorical_column_with_hash_bucket("a", IDS)))
        | hashed_by_polars(lambda data: data["a"].hash()),
        unlike=("Polars",),
    ),
    "crossed_column, embedded": Job(
        texts(1000),
        layers(lambda fc, _: embedded(fc, fc.crossed_column(["a", "b"], IDS)))
        | hashed_by_polars(lambda data: data["a"].hash(1) ^ data["b"].hash(2)),
        unlike=("Polars", "TensorFlow"),  # TensorFlow crosses the "" that stands for a gap.
    ),
    "identity, embedded": Job(
        {"integers": INTEGERS["integers"]},
        layers(lambda fc, frame: embedded(fc, identity(fc, frame)))
        | {"NumPy": on_pandas(lambda frame: TABLE.take(frame["a"].to_numpy(), 0))},
    ),
    "separator": Job(
        {"two tags": inputs.tags},
        our_layer(
            lambda fc, frame: [
                fc.indicator_column(fc.categorical_column_with_vocabulary_list("a", words_of(frame), separator="|"))
            ]
        )
        | {"Polars": tags_by_polars},
    ),
    "embedded lists": Job(LISTS, layers(lambda fc, frame: embedded(fc, identity(fc, frame))) | bags(weighted=False)),
    "weighted lists": Job(
        LISTS,
        layers(
            lambda fc, frame: [
                fc.embedding_column(
                    fc.weighted_categorical_column(identity(fc, frame), "b"), DIMENSION, "sum", fixed_table
                )
            ]
        )
        | bags(weighted=True),
    ),
    "SequenceFeatures": Job(
        LISTS,
        layers(
            lambda fc, _: [
                fc.embedding_column(fc.sequence_categorical_column_with_identity("a", IDS), 2, initializer=fixed_table)
            ],
            "SequenceFeatures",
        ),
    ),
    "adapt, mean and deviation": Job(
        NUMBERS,
        fitting(normalized)
        | {"pandas": on_pandas(lambda frame: [frame.mean(), frame.std()])}
        | {"Polars": on_polars(lambda data: [data.mean(), data.std()])},
    ),
    "adapt, deciles": Job(
        FEW_NUMBERS,
        fitting(lambda fc, frame: [fc.bucketized_column(fc.numeric_column(key), num_buckets=10) for key in frame])
        | {"pandas": on_pandas(lambda frame: [frame.quantile(DECILES)])}
        | {"Polars": on_polars(lambda data: [data.select(pl.all().quantile(DECILES, "linear"))])},
    ),
    "adapt, vocabulary": Job(
        texts(1000),
        fitting(lambda fc, _: [fc.indicator_column(fc.categorical_column_with_vocabulary("a"))])
        | {"pandas": on_pandas(lambda frame: pd.Series.value_counts(frame["a"]).index.tolist())}
        | {"Polars": on_polars(lambda data: data["a"].value_counts().sort(["count", "a"])["a"].to_list())},
    ),
}
