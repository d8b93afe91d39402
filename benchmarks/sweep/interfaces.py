"""One table's standardised numbers and one-hot words, through each way of calling a layer."""

import os

import numpy as np
import polars as pl
import pyarrow as pa

from benchmarks import contestants
from benchmarks.sweep.inputs import MIXED
from benchmarks.sweep.jobs import Job, on_polars, tensors

NUMBERS, WORDS = ["n0", "n1", "n2", "n3"], ["s0", "s1", "s2", "s3"]


def through(interface):
    """`interface(nt, layer, frame)` gives the function to time."""

    def prepare(frame):
        nt, layer = contestants.numtensor()
        fc = nt.feature_column
        columns = [fc.normalized_column(fc.numeric_column(key)) for key in NUMBERS]
        columns += [fc.indicator_column(fc.categorical_column_with_vocabulary(key, num_oov_buckets=0)) for key in WORDS]
        return interface(nt, layer(columns).adapt(frame), frame)

    return {"numtensor": prepare}


def called(function, argument):
    return lambda: function(argument)


def by_polars(frame):
    means, deviations = frame[NUMBERS].mean(), frame[NUMBERS].std(ddof=0).replace(0, 1)
    words = {key: sorted(frame[key].unique()) for key in WORDS}
    cells = [((pl.col(key) - means[key]) / deviations[key]).cast(pl.Float32) for key in NUMBERS]
    cells += [(pl.col(k).cast(pl.Enum(own)) == word).alias(k + word) for k, own in words.items() for word in own]
    return lambda data: data.lazy().select(cells).collect().to_numpy()


def column_transformer(frame, sparse=False):
    from sklearn import compose, preprocessing

    one_hot = preprocessing.OneHotEncoder(sparse_output=sparse, dtype=np.float32, handle_unknown="ignore")
    steps = (preprocessing.StandardScaler(), NUMBERS), (one_hot, WORDS)
    return compose.make_column_transformer(*steps, sparse_threshold=int(sparse)).fit(frame)


def lists_by_polars(frame):
    encode, lists = by_polars(frame), frame.to_dict("list")
    return lambda: encode(pl.DataFrame(lists))


def in_a_map(nt, layer, frame):
    batches = nt.data.Dataset.from_tensor_slices(frame).batch(1024).map(layer)
    return lambda: contestants.drain(batches)


def in_keras(_nt, layer, frame):
    os.environ.setdefault("KERAS_BACKEND", "torch")
    from numtensor.interop.keras import DenseFeatures

    features = DenseFeatures(layer)
    return lambda: features(features.prepare(frame))


def partitions(frame):
    import dask.dataframe as dd

    return dd.from_pandas(frame, npartitions=4).persist()


def scikit_learn_on_dask(frame):
    transformer = column_transformer(frame).set_output(transform="pandas")
    return partitions(frame).map_partitions(transformer.transform, meta=transformer.transform(frame[:1])).compute


PEERS = {
    "Polars": lambda frame: on_polars(by_polars(frame))(frame),
    "scikit-learn": lambda frame: called(column_transformer(frame).transform, frame),
}
_INTERFACES = {
    "layer(pandas frame)": lambda nt, layer, frame: called(layer, frame),
    "layer(Polars frame)": lambda nt, layer, frame: called(layer, pl.from_pandas(frame)),
    "layer(Arrow table)": lambda nt, layer, frame: called(layer, pa.table(frame)),
    "layer(dict of tensors)": lambda nt, layer, frame: called(layer, tensors(nt, frame)),
    "layer in function": lambda nt, layer, frame: called(nt.function(lambda x: layer(x)), tensors(nt, frame)),
    "layer in map": in_a_map,
    "layer.to_frame": lambda nt, layer, frame: called(layer.to_frame, frame),
    "scikit-learn transformer": lambda nt, layer, frame: called(
        nt.interop.sklearn.FeatureColumns(layer).fit(frame).transform, frame
    ),
    "PyTorch module": lambda nt, layer, frame: called(nt.interop.torch.DenseFeatures(layer), frame),
    "Keras layer": in_keras,
}
JOBS = {name: Job(MIXED, through(interface) | PEERS) for name, interface in _INTERFACES.items()} | {
    "layer(dict of lists)": Job(
        MIXED, through(lambda nt, layer, frame: called(layer, frame.to_dict("list"))) | {"Polars": lists_by_polars}
    ),
    "layer.sparse": Job(
        MIXED,
        through(lambda nt, layer, frame: called(layer.sparse, frame))
        | {"scikit-learn": lambda frame: called(column_transformer(frame, sparse=True).transform, frame)},
    ),
    "Dask transform": Job(
        MIXED,
        through(lambda nt, layer, frame: nt.interop.dask.transform(layer, partitions(frame)).compute)
        | {"scikit-learn": scikit_learn_on_dask},
    ),
}
