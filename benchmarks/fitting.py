"""Fitting and then encoding a table, feeding PyTorch, and Dask on more than its memory."""

import contextlib
import io
import os
import tempfile

import numpy as np

from benchmarks import contestants, tables


def table(rows):
    """The census table, with two of its numbers as skewed floats. Those two also get deciles."""
    random = np.random.default_rng(8)
    return tables.census(rows).assign(n0=random.lognormal(size=rows), n1=random.exponential(size=rows))


NUMBERS, IN_DECILES, WORDS = [f"n{index}" for index in range(6)], ["n0", "n1"], list(tables.census_vocabularies())


def learned_columns(fc):
    columns = [fc.normalized_column(fc.numeric_column(key)) for key in NUMBERS]
    columns += [fc.bucketized_column(fc.numeric_column(key), num_buckets=10) for key in IN_DECILES]
    return columns + [
        fc.indicator_column(fc.categorical_column_with_vocabulary(key, num_oov_buckets=0)) for key in WORDS
    ]


def fit_numtensor(frame, _columns):
    nt, layer = contestants.numtensor()
    return lambda: lambda: np.asarray(layer(learned_columns(nt.feature_column)).adapt(frame, progress=False)(frame))


def fit_scikit_learn(frame, _columns):
    from sklearn import compose, preprocessing

    deciles = preprocessing.KBinsDiscretizer(
        10, encode="onehot-dense", dtype=np.float32, subsample=None, quantile_method="linear"
    )
    one_hot = preprocessing.OneHotEncoder(sparse_output=False, dtype=np.float32, handle_unknown="ignore")
    transformer = compose.make_column_transformer(
        (preprocessing.StandardScaler(), NUMBERS), (deciles, IN_DECILES), (one_hot, WORDS)
    )
    return lambda: lambda: transformer.fit_transform(frame)


def fit_feature_space(frame, _columns):
    tf, _ = contestants.tensorflow()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    from keras.utils import FeatureSpace

    data = {key: frame[key].to_numpy(np.float32 if key in NUMBERS else object)[:, None] for key in frame}
    data = {
        key: tf.constant(values) for key, values in (data | {f"{key}_deciles": data[key] for key in IN_DECILES}).items()
    }
    batches = tf.data.Dataset.from_tensors(data).rebatch(1 << 16)

    def run():
        features = {key: FeatureSpace.float_normalized() for key in NUMBERS}
        features |= {f"{key}_deciles": FeatureSpace.float_discretized(10) for key in IN_DECILES}
        space = FeatureSpace(features | {key: FeatureSpace.string_categorical(num_oov_indices=0) for key in WORDS})
        with contextlib.redirect_stdout(io.StringIO()):
            space.adapt(batches)
        contestants.drain(batches.map(space, tf.data.AUTOTUNE))

    return lambda: run


def fit_polars(frame, _columns):
    import polars as pl

    data, number = pl.from_pandas(frame), pl.col(NUMBERS)

    def run(dummies):
        learned = data.select(
            pl.col(WORDS).unique().sort().implode(),
            pl.col(IN_DECILES).quantile(list(np.arange(1, 10) / 10), "linear"),
        ).row(0, named=True)
        standard = ((number - number.mean()) / number.std(0)).cast(pl.Float32)
        ids = {key: pl.col(key).cast(pl.Enum(learned[key])).to_physical() for key in WORDS}
        ids |= {
            f"{key}_decile": pl.lit(pl.Series(learned[key])).search_sorted(pl.col(key), "right") for key in IN_DECILES
        }
        coded = data.select(standard, **ids)
        if dummies:
            return coded.to_dummies(list(ids)).to_numpy()
        hot = [
            (pl.col(key) == own).alias(f"{key}={own}") for key in ids for own in range(len(learned.get(key, range(10))))
        ]
        return coded.lazy().select(number, *hot).collect().to_numpy()

    return lambda: [lambda: run(True), lambda: run(False)]


def feed_numtensor(frame, columns, in_map=False):
    import torch

    nt, layer = contestants.numtensor()

    def build():
        plain = layer(columns(nt.feature_column))
        rows = nt.data.Dataset.from_tensor_slices((frame, frame.n2 % 2)).shuffle(len(frame)).batch(256)
        if in_map:
            batches = nt.interop.torch.IterableDataset(rows.map(lambda x, y: (plain(x), y)), "binary")
            return lambda: contestants.drain(batches)
        features = nt.interop.torch.DenseFeatures(plain)
        loader = torch.utils.data.DataLoader(nt.interop.torch.IterableDataset(rows, "binary"), batch_size=None)
        return lambda: contestants.drain(features(x) for x, _ in loader)

    return build


def feed_rows(frame, columns):
    """The kindest form for the peer: its features were encoded beforehand, outside the clock."""
    import torch

    nt, layer = contestants.numtensor()
    rows = torch.utils.data.TensorDataset(
        torch.tensor(layer(columns(nt.feature_column))(frame).numpy()), torch.tensor(frame.n2.to_numpy() % 2.0)
    )
    return lambda: lambda: contestants.drain(torch.utils.data.DataLoader(rows, 256, shuffle=True))


def memory_of_dask_workers_over_their_parquet():
    """Fit and encode a Parquet set on two workers whose memory limits together are below its size."""
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    nt, layer = contestants.numtensor()
    limit, size, random = 800e6, 0, np.random.default_rng(9)
    part = table(100_000)
    with tempfile.TemporaryDirectory() as folder:
        while size < 2.5 * limit:
            path = f"{folder}/{size:012}.parquet"
            part.assign(**{key: random.random(len(part)) for key in NUMBERS}).to_parquet(path)
            size += os.path.getsize(path)
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=limit, dashboard_address=None)
        with cluster, Client(cluster):
            frame = dd.read_parquet(folder)
            fitted = nt.interop.dask.adapt(layer(learned_columns(nt.feature_column)), frame)
            shares = (
                nt.interop.dask.transform(fitted, frame).map_partitions(lambda own: own.iloc[:, :10].mean()).compute()
            )
    np.testing.assert_allclose(shares.groupby(level=0).mean(), 0.1, atol=1e-3)
    return 2 * limit / size, 1
