"""Each library's best spelling of each job.

A contestant imports and prepares what it needs, then returns a function that builds the pipeline. That returns the
function to time, whose result is compared between contestants unless it is None.
"""

import os

import numpy as np

from benchmarks import tables


def numtensor():
    import numtensor as nt

    return nt, nt.layers.DenseFeatures


def tensorflow():
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import tensorflow as tf
    import tf_keras

    tf.get_logger().setLevel("ERROR")
    return tf, tf_keras.layers.DenseFeatures


def drain(batches):
    for _ in batches:
        pass


# One shuffled epoch of batches, encoded if there are columns.


def epoch_numtensor(frame, columns, batch_size, copy=False, in_map=False):
    nt, dense_features = numtensor()
    layer = dense_features(columns(nt.feature_column)) if columns else None

    def build():
        ds = nt.data.Dataset.from_tensor_slices((dict(frame), np.zeros(len(frame), np.int64)))
        ds = ds.shuffle(len(frame)).batch(batch_size)
        ds = ds.map(lambda x, y: (layer(x), y)) if in_map else ds
        if layer is None or in_map:
            return lambda: drain(ds)
        return lambda: drain(layer(x).numpy() if copy else layer(x) for x, _ in ds)

    return build


def epoch_tf_data(frame, columns, batch_size, gather=False):
    tf, dense_features = tensorflow()
    layer = dense_features(columns(tf.feature_column)) if columns else lambda x: x

    def build():
        source = (dict(frame), np.zeros(len(frame), np.int64))
        if gather:
            source = tf.nest.map_structure(tf.constant, source)
            ds = tf.data.Dataset.range(len(frame)).shuffle(len(frame)).batch(batch_size)
            ds = ds.map(lambda rows: tf.nest.map_structure(lambda t: tf.gather(t, rows), source), tf.data.AUTOTUNE)
        else:
            ds = tf.data.Dataset.from_tensor_slices(source).shuffle(len(frame)).batch(batch_size)
        ds = ds.map(lambda x, y: (layer(x), y), tf.data.AUTOTUNE) if columns else ds
        ds = ds.prefetch(tf.data.AUTOTUNE)
        return lambda: drain(ds)

    return build


def epoch_torch(frame, columns, batch_size):
    import pandas as pd
    import torch
    from torch.utils import data

    def build():
        codes = [pd.factorize(frame["thal"])[0], np.zeros(len(frame), np.int64)]
        rows = data.TensorDataset(*map(torch.tensor, [*(frame[k].to_numpy() for k in frame if k != "thal"), *codes]))
        sampler = data.BatchSampler(data.RandomSampler(rows), batch_size, drop_last=False)
        loader = data.DataLoader(rows, sampler=sampler, batch_size=None)
        return lambda: drain(loader)

    return build


def clicks_by_hand(frame, columns, batch_size):
    """Polars's own hash, so the ids differ, and NumPy's `take`."""
    import polars as pl

    buckets, size = tables.CLICK_BUCKETS, tables.CLICK_DIMENSION
    ids = [pl.col(f"c{index}").hash() % buckets for index in range(26)]
    ids += [((pl.col(a).hash(1) ^ pl.col(b).hash(2)) % buckets).alias(a + b) for a, b in tables.CLICK_CROSSES]
    weights = [tables.fixed_table((buckets, size)) for _ in ids]

    def build():
        table = pl.from_pandas(frame)

        def run():
            order = np.random.permutation(len(table))
            hashed = [column.to_numpy().view(np.int64) for column in table.select(ids)]
            numbers = table.select(pl.col("^n.*$")).to_numpy(order="c")
            for start in range(0, len(order), batch_size):
                rows = order[start : start + batch_size]
                parts = [weight.take(column[rows], axis=0) for weight, column in zip(weights, hashed, strict=True)]
                np.concatenate([numbers.take(rows, axis=0), *parts], axis=1)

        return run

    return build


# A whole table at once.


def table_numtensor(frame, columns, sparse=False):
    nt, dense_features = numtensor()

    def build():
        layer = dense_features(columns(nt.feature_column))
        return lambda: layer.sparse(frame) if sparse else np.asarray(layer(frame))

    return build


def table_tensorflow(frame, columns):
    tf, dense_features = tensorflow()

    def build():
        layer = tf.function(dense_features(columns(tf.feature_column)))
        return lambda: np.asarray(layer({key: tf.constant(frame[key].to_numpy()) for key in frame.columns}))

    return build


def census_scikit_learn(frame, columns, sparse=False):
    from sklearn.compose import make_column_transformer
    from sklearn.preprocessing import OneHotEncoder

    def build():
        words = tables.census_vocabularies()
        encoder = OneHotEncoder(categories=list(words.values()), sparse_output=sparse, dtype=np.float32)
        numbers = [key for key in frame.columns if key not in words]
        steps = make_column_transformer(("passthrough", numbers), (encoder, list(words)), sparse_threshold=int(sparse))
        steps.fit(frame[:1000])
        return lambda: steps.transform(frame)

    return build


def census_get_dummies(frame, columns):
    import pandas as pd

    return lambda: lambda: pd.get_dummies(frame).to_numpy(np.float32)


def census_polars(frame, columns):
    import polars as pl

    def build():
        table = frame if isinstance(frame, pl.DataFrame) else pl.from_pandas(frame)
        words = tables.census_vocabularies()
        hot = [
            (pl.col(key).cast(pl.Enum(words[key])) == word).alias(key + word) for key in words for word in words[key]
        ]
        return [
            lambda: table.to_dummies(list(words)).cast(pl.Float32).to_numpy(),
            lambda: table.to_dummies(list(words)).with_columns(pl.col("^n.*$").cast(pl.Float32)).to_numpy(),
            lambda: table.lazy().select(pl.col("^n.*$").cast(pl.Float32), *hot).collect().to_numpy(),
        ]

    return build


# Serving single rows.


def _one_item_lists(frame):
    return [{key: [value] for key, value in row.items()} for row in frame.to_dict("records")]


def rows_numtensor(frame, columns):
    nt, dense_features = numtensor()
    rows = _one_item_lists(frame)

    def build():
        layer = dense_features(columns(nt.feature_column))
        return lambda: [layer(row) for row in rows][-1]

    return build


def rows_tf_function(frame, columns):
    tf, dense_features = tensorflow()
    rows = _one_item_lists(frame)

    def build():
        layer = tf.function(dense_features(columns(tf.feature_column)))
        return lambda: [layer({key: tf.constant(value) for key, value in row.items()}) for row in rows][-1]

    return build


# Lists of ids, embedded and averaged.


def baskets_numtensor(baskets, columns):
    import pyarrow as pa

    return table_numtensor(pa.table({"items": pa.LargeListArray.from_arrays(baskets[1], baskets[0])}), columns)


def baskets_tensorflow(baskets, columns):
    tf, dense_features = tensorflow()

    def build():
        items = tf.RaggedTensor.from_row_splits(*baskets).to_sparse()
        layer = tf.function(dense_features(columns(tf.feature_column)))
        return lambda: np.asarray(layer({"items": items}))

    return build


def baskets_torch(baskets, columns):
    import torch

    def build():
        ids, splits, table = map(torch.tensor, (*baskets, tables.fixed_table((100_000, 32))))
        return lambda: torch.nn.functional.embedding_bag(ids, table, splits[:-1], mode="mean").numpy()

    return build


# A new process, up to its first features.


def first_features(library):
    module, dense_features = library()
    frame = tables.heart(303)
    layer = dense_features(tables.heart_columns(module.feature_column))
    x, _ = next(iter(module.data.Dataset.from_tensor_slices((dict(frame), frame["ca"])).shuffle(303).batch(32)))
    return layer(x).numpy()
