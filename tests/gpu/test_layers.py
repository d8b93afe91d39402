"""Layers on a GPU, against plain Python and against the CPU."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.demo import heart_shaped_table
from numtensor.errors import InvalidArgumentError, PlacementError, UnimplementedError, VocabularyWarning
from numtensor.kernels.gpu.launching import GpuKernel
from numtensor.kernels.gpu.runtime import Gpu
from tests import reference
from tests.helpers import counting_table, heart_layer
from tests.test_feature_ids import integers, rows_of, words


def on_both(layer, batch):
    with nt.device("GPU:0"):
        got = layer(batch)
    assert "GPU:0" in got.device
    return got.numpy(), layer(batch).numpy()


def test_a_layer_that_is_used_to_the_cpu_still_follows_its_batch():
    layer = nt.layers.DenseFeatures(map(fc.numeric_column, "abc"))
    batch = {"a": nt.constant([1.0, 2]), "b": nt.constant([3.0, 4]), "c": [5.0, 6]}
    there = {key: nt.constant(value).gpu() for key, value in batch.items()}
    for _ in range(3):
        assert "CPU" in layer(batch).device
    assert layer._encoder.shortcut is not None
    with pytest.raises(PlacementError):
        layer(batch | {"c": there["c"]})
    np.testing.assert_array_equal(*on_both(layer, batch))
    assert "GPU" in layer(there).device


def test_calls_on_the_cpu_do_not_make_training_download_the_tables():
    with nt.device("GPU:0"):
        layer = nt.layers.DenseFeatures(fc.embedding_column(fc.categorical_column_with_hash_bucket("id", 5), 2))
    here = nt.constant([1, 2])
    for ids in (here, here, here, there := here.gpu()):
        layer({"id": ids})
    with mock.patch.object(Gpu, "download", side_effect=AssertionError):
        layer.weights[0].assign(layer.weights[0] * 0.5)
        layer({"id": there})


@pytest.mark.parametrize("rows", [1, 63, 64, 65, 150])
def test_every_row_is_written(rows):
    frame, thal = heart_shaped_table(rows), fc.categorical_column_with_hash_bucket("thal", 3)
    columns = [fc.numeric_column("age"), fc.indicator_column(thal), fc.embedding_column(thal, 2)]
    np.testing.assert_array_equal(*on_both(nt.layers.DenseFeatures(columns), frame), strict=True)


def test_lists_grow_and_shrink_between_calls():
    items = fc.categorical_column_with_identity("items", 3)
    layer = nt.layers.DenseFeatures([fc.indicator_column(items), fc.embedding_column(items, 2)])
    for length in (2, 40, 2, 200, 40):
        np.testing.assert_allclose(*on_both(layer, {"items": [[1], [2, 0] * length, []]}), atol=1e-5)


def test_fingerprints_of_every_length():
    random = np.random.default_rng(0)
    texts = [random.bytes(length) for length in [*range(70), 127, 128, 129, 300]]
    found = nt.strings.to_hash_bucket_fast(nt.constant([*texts, None]).gpu(), 2**61 - 1)
    assert found[:-1].numpy().tolist() == [reference.fingerprint(text) % (2**61 - 1) for text in texts]
    assert nt.is_missing(found).numpy().tolist() == [False] * len(texts) + [True]


@settings(max_examples=25)
@given(st.data(), st.sampled_from([words, integers]))
def test_ids_are_the_cpus(data, values):
    a, b = data.draw(rows_of(values, 5)), data.draw(rows_of(words, 5))
    vocabulary = data.draw(st.lists(values, min_size=1, max_size=4, unique=True))
    a[0] += vocabulary
    known = fc.categorical_column_with_vocabulary_list("a", vocabulary, num_oov_buckets=data.draw(st.integers(0, 3)))
    columns = [known, fc.categorical_column_with_hash_bucket("b", 13), fc.crossed_column([known, "b", "a"], 17)]
    np.testing.assert_array_equal(
        *on_both(nt.layers.DenseFeatures(map(fc.indicator_column, columns)), {"a": a, "b": b})
    )


@pytest.mark.parametrize("max_norm", [None, 9.0])
@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_embeddings_and_their_gradients(combiner, max_norm):
    batch = {
        "v": [[0, 3, 3], [], [1, -1], [2] * 20],
        "w": [[1, 2, -1.0], [], [0.5, 0], [0.25] * 20],
        "one": [1, -1, 0, 3],
    }
    many, one = fc.categorical_column_with_identity("v", 4), fc.categorical_column_with_identity("one", 4)
    columns = [many, fc.weighted_categorical_column(many, "w"), one]
    layer = nt.layers.DenseFeatures(
        [fc.embedding_column(c, 3, combiner, counting_table, max_norm=max_norm) for c in columns]
    )
    np.testing.assert_allclose(*on_both(layer, batch), rtol=1e-6)

    def gradients(device):
        with nt.device(device), nt.GradientTape() as tape:
            loss = nt.reduce_sum(nt.sin(layer(batch)))
        return tape.gradient(loss, layer.trainable_variables)

    for got, want in zip(gradients("GPU:0"), gradients("CPU:0"), strict=True):
        assert "CPU:0" in got.values.device  # Where the table is.
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "Int64", "float16", "float32", "float64"])
def test_numbers_of_each_dtype(dtype):
    frame = pd.DataFrame({"x": pd.array([1, 0, None if dtype in ("Int64", "float32") else 1, 1, 0], dtype)})
    frame = frame.assign(y=frame.x, z=frame.x, pair=[[1, 2], None, [3, 4], [5, 6], []])
    columns = [
        fc.numeric_column("x"),
        fc.bucketized_column(fc.numeric_column("x", default_value=0), [0.5, 3]),
        fc.indicator_column(fc.categorical_column_with_hash_bucket("y", 7)),
        fc.numeric_column("z", default_value=2, normalizer_fn=lambda z: nt.cast(z, "float32") * nt.constant([0.5])),
        fc.numeric_column("pair", 2),
    ]
    np.testing.assert_array_equal(*on_both(nt.layers.DenseFeatures(columns), frame))


def test_the_heart_job():
    frame, layer = heart_shaped_table(23), heart_layer()
    ds = nt.data.Dataset.from_tensor_slices(frame)
    for got, want in zip(*(d.shuffle(23, 0).batch(9) for d in (ds.to_device("GPU:0"), ds)), strict=True):
        assert all("GPU:0" in column.device for column in (*got.values(), layer(got)))
        np.testing.assert_array_equal(layer(got), layer(want))


def test_rows_in_several_parts():
    batch = {"v": [[str(n)] * (n * n % 23) for n in range(9)], "x": np.arange(9)}
    layer = nt.layers.DenseFeatures([fc.numeric_column("x"), fc.embedding_column(fc.crossed_column(["v", "x"], 5), 2)])
    with mock.patch("numtensor.kernels.gpu.program._SCRATCH_BYTES", 3000):
        np.testing.assert_allclose(*on_both(layer, batch), rtol=1e-5)


def test_launches_do_not_grow_with_the_columns():
    def launches(count):
        keys = [f"c{n}" for n in range(count)]
        columns = [fc.categorical_column_with_hash_bucket(key, 9) for key in keys]
        columns += [fc.crossed_column([key, "n"], 9) for key in keys]
        layer = nt.layers.DenseFeatures([fc.embedding_column(column, 2) for column in columns])
        batch = {key: nt.constant(["a", "b"]).gpu() for key in keys} | {"n": [1, 2]}
        layer(batch)
        with mock.patch.object(GpuKernel, "__call__", autospec=True) as launch:
            layer(batch)
        return launch.call_count

    assert launches(2) == launches(12) <= 6


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (fc.indicator_column(fc.categorical_column_with_identity("v", 3)), [[0, 1], [], [2, 7]]),
        (fc.indicator_column(fc.categorical_column_with_identity("v", 3)), [0.0, 1.5]),
        (fc.embedding_column(fc.categorical_column_with_vocabulary_list("v", ["a"], default_value=4), 2), ["a", "b"]),
        (fc.numeric_column("v"), ["1", "?"]),
    ],
)
def test_errors_are_the_cpus(column, values):
    layer, messages = nt.layers.DenseFeatures(column), []
    for device in ("CPU:0", "GPU:0"):
        with nt.device(device), pytest.raises(InvalidArgumentError) as raised:
            layer({"v": values})
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_a_column_of_only_gaps():
    column = fc.indicator_column(fc.categorical_column_with_vocabulary_list("v", ["a"]))
    np.testing.assert_array_equal(*on_both(nt.layers.DenseFeatures(column), {"v": pa.nulls(3)}))


def test_a_vocabulary_that_matches_nothing_is_noticed():
    layer = nt.layers.DenseFeatures(fc.indicator_column(fc.categorical_column_with_vocabulary_list("v", ["a"])))
    with nt.device("GPU:0"), pytest.warns(VocabularyWarning, match="' a'"):
        layer({"v": pd.Categorical([" a"] * 1100)})


@pytest.mark.parametrize("home", ["CPU:0", "GPU:0"])
def test_tables_are_mirrored_and_follow_changes(home):
    with nt.device(home):
        layer = nt.layers.DenseFeatures(
            fc.embedding_column(fc.categorical_column_with_identity("v", 2), 1, "sum", counting_table)
        )
    (table,), ids = layer.weights, nt.constant([1, 0])
    assert home in table.device
    before = table.value()
    for step in range(3):
        for batch in (ids, ids.gpu()):
            result = layer({"v": batch})
            assert (result.device, result.numpy().tolist()) == (batch.device, [[2 + step], [1]])
        table.assign_add(nt.IndexedSlices([[1.0]], [1], [2, 1]))
    assert before.numpy().tolist() == [[1], [2]]
    assert pickle.loads(pickle.dumps(layer))({"v": ids.gpu()}).numpy().tolist() == [[5], [1]]


def test_what_a_layer_refuses():
    layer, x = nt.layers.DenseFeatures([fc.numeric_column("a"), fc.numeric_column("b")]), nt.constant([1, 2])
    assert layer({"a": x.gpu(), "b": np.array([3, 4])}).numpy().tolist() == [[1, 3], [2, 4]]
    with pytest.raises(InvalidArgumentError, match="GPU:0 and on CPU:0"):
        layer({"a": x.gpu(), "b": x})
    with pytest.raises(UnimplementedError, match="sparse"):
        layer.sparse({"a": x.gpu(), "b": x.gpu()})
