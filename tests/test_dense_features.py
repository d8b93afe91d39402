import copy
import dataclasses
import functools
import gc
import multiprocessing
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.demo import heart_shaped_table
from numtensor.errors import DTypeError, InvalidArgumentError, ResourceExhaustedError
from tests import reference
from tests.helpers import AGES, THAL, counting_table, encode, heart_layer

DenseFeatures = nt.layers.DenseFeatures
NUMBER = fc.numeric_column("v")
IDENTITY = fc.categorical_column_with_identity("v", 3)
LETTERS = fc.categorical_column_with_vocabulary_list("v", ["a", "b"])


def test_the_main_job_on_the_heart_table(real_file):
    frame = pd.read_csv(real_file("heart.csv"))
    labels, layer = frame.pop("target"), heart_layer()
    want = np.zeros((303, 1023), np.float32)
    for row, age, chol, thal in zip(want, frame["age"], frame["chol"], frame["thal"], strict=True):
        bucket, word = reference.bucketized([age], AGES), reference.looked_up([thal], THAL)
        row[bucket] = row[11 + reference.crossed([bucket, word], 1000)[0]] = 1
        row[1011] = chol
        if thal in THAL:
            row[1012:1020], row[1020 + word[0]] = layer.get_weights()[0][word[0]], 1
    np.testing.assert_array_equal(layer(frame), want)
    batches = list(nt.data.Dataset.from_tensor_slices((dict(frame), labels, frame.index)).shuffle(303).batch(32))
    assert len(batches) == 10
    for x, y, rows in batches:
        np.testing.assert_array_equal(layer(x), want[rows.numpy()])
        np.testing.assert_array_equal(y, labels[rows.numpy()])


def test_names_and_slices():
    layer = DenseFeatures(
        [
            fc.numeric_column("xy", shape=2),
            fc.bucketized_column(fc.numeric_column("age"), [18]),
            fc.indicator_column(fc.categorical_column_with_vocabulary_list("c", ["red"], num_oov_buckets=1)),
            fc.embedding_column(IDENTITY, 1),
        ]
    )
    assert layer.feature_names == [
        *["age in [-inf, 18)", "age in [18, inf)", "c=red", "c#oov0", "v_embedding[0]", "xy[0]", "xy[1]"]
    ]
    assert layer.slices == {
        "age_bucketized": slice(0, 2),
        "c_indicator": slice(2, 4),
        "v_embedding": slice(4, 5),
        "xy": slice(5, 7),
    }


def test_feature_names_are_distinct():
    buckets = fc.bucketized_column(NUMBER, [1])
    names = DenseFeatures([buckets, fc.indicator_column(buckets)]).feature_names
    assert len(set(names)) == len(names) == 4


def embeddings(**options):
    columns = [fc.categorical_column_with_identity(key, size) for key, size in [("c", 2), ("a", 3), ("b", 4)]]
    return DenseFeatures([fc.embedding_column(c, 2, trainable=c.key != "a") for c in columns], **options)


def test_weights_are_ordered_trainable_first_then_by_name():
    assert [len(table) for table in embeddings().get_weights()] == [4, 2, 3]
    assert len(embeddings().trainable_weights) == 2
    assert embeddings(trainable=False).trainable_weights == []


def test_new_weights_reach_later_calls_and_no_earlier_result():
    layer = DenseFeatures(fc.embedding_column(IDENTITY, 1, initializer=counting_table))
    before, table = layer({"v": [2]}), np.array([[7.0], [8.0], [9.0]], np.float32)
    layer.set_weights([table])
    table[:] = layer.get_weights()[0][:] = 0
    assert (before.numpy(), layer({"v": [2]}).numpy()) == (3, 9)


def test_a_misfit_table_changes_no_weights():
    layer = embeddings(seed=0)
    with pytest.raises(InvalidArgumentError, match=r"'a_embedding' must have shape \(3, 2\)"):
        layer.set_weights([np.zeros((4, 2)), np.zeros((2, 2)), np.zeros((9, 2))])
    np.testing.assert_equal(layer.get_weights(), embeddings(seed=0).get_weights())


def test_the_seed_fixes_each_table_whatever_the_other_columns():
    alone = DenseFeatures(fc.embedding_column(fc.categorical_column_with_identity("b", 4), 2), seed=1)
    np.testing.assert_array_equal(alone.get_weights()[0], embeddings(seed=1).get_weights()[0])
    assert (embeddings(seed=2).get_weights()[0] != alone.get_weights()[0]).all()
    assert (embeddings().get_weights()[0] != embeddings().get_weights()[0]).all()


def test_sparse_equals_dense(threads):
    frame, layer = heart_shaped_table(5000), heart_layer()
    matrix = layer.sparse(frame)
    assert (matrix.format, matrix.dtype, matrix.has_canonical_format) == ("csr", np.float32, True)
    np.testing.assert_array_equal(matrix.toarray(), layer(frame))
    assert layer.sparse(frame[:0]).shape == (0, 1023)


def test_too_large_an_output_is_refused_and_sparse_serves():
    layer = DenseFeatures(fc.indicator_column(fc.categorical_column_with_identity("v", 10_000_000)))
    batch = {"v": np.arange(100_000) * 100}
    with pytest.raises(ResourceExhaustedError, match=r"100,000 x 10,000,000.*sparse.*embedding_column"):
        layer(batch)
    np.testing.assert_array_equal(layer.sparse(batch).indices, batch["v"])


def test_a_cross_that_explodes_is_refused():
    with pytest.raises(ResourceExhaustedError, match="One row has more than"):
        encode(
            fc.indicator_column(fc.crossed_column(["a", "b"], 5)), a=np.ones((1, 9000), int), b=np.ones((1, 9000), int)
        )


@pytest.mark.parametrize(
    ("column", "batch", "message"),
    [
        (fc.numeric_column("Age"), pd.DataFrame({"age ": [1]}), r"'Age' is not in the input.*Did you mean 'age '"),
        (NUMBER, pa.table({"w": [1]}), r"'v' is not in the input, which has 'w'"),
        (NUMBER, pd.DataFrame([[1, 2]], columns=["v", "v"]), "2 columns named 'v'"),
        (NUMBER, ({"v": [1]}, [0]), "pass only the features"),
        (NUMBER, {"v": 3}, "'v' is the single value 3"),
        (NUMBER, {"v": [1, "n/a"]}, r"'v': 1 and 'n/a'.*to_numeric"),
        (NUMBER, pd.DataFrame({"v": ["1.5", "?", "3"]}), r"'v' holds '\?'.*to_numeric"),
        (NUMBER, {"v": [{"a": 1}]}, r"'v': \{'a': 1\} is a dict"),
        (NUMBER, {"v": np.array([1j])}, "'v': Values of type complex128"),
        (NUMBER, {"v": nt.SparseTensor([[0, 0]], [1.0], [1, 1])}, "'v' has a SparseTensor"),
        (fc.numeric_column("v", 2), {"v": [[1, 2], [3]]}, "'v' has 1 values in row 1"),
        (fc.indicator_column(IDENTITY), {"v": np.r_[np.zeros(200_000, int), 3]}, "'v' holds 3, but its ids go from 0"),
        (fc.embedding_column(IDENTITY, 2), {"v": [[0], [1, -7]]}, "'v' holds -7"),
        (fc.indicator_column(IDENTITY), {"v": ["1"]}, "'v' holds '1'.*integers"),
        (fc.indicator_column(LETTERS), {"v": [None, 4]}, "'v' holds 4.*text"),
        (fc.indicator_column(LETTERS), {"v": [[["a"], ["b"]]]}, "'v' has rows of shape"),
        (fc.embedding_column(LETTERS, 2, use_safe_embedding_lookup=False), {"v": ["a", "z"]}, "'v' holds 'z'"),
        (
            fc.indicator_column(fc.weighted_categorical_column(LETTERS, "w")),
            {"v": [["a", "b"], []], "w": [[1.0], [2.0]]},
            "'w' must have one weight for each value of 'v'",
        ),
        (fc.numeric_column("v", normalizer_fn=lambda x: x[:1]), {"v": [1, 2]}, "normalizer_fn of column 'v'"),
    ],
)
def test_errors_name_the_column_and_the_value(column, batch, message):
    with pytest.raises(InvalidArgumentError, match=message):
        DenseFeatures(column)(batch)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fc.numeric_column(0), "rename"),
        (lambda: fc.bucketized_column(NUMBER, [1, np.nan]), "without NaN"),
        (lambda: fc.categorical_column_with_vocabulary_list("v", {"a", "b"}), "sorted"),
        (lambda: fc.categorical_column_with_vocabulary_list("v", ["a", None]), "dropna"),
        (lambda: fc.crossed_column([fc.categorical_column_with_hash_bucket("v", 3), "k"], 3), "Cross the name 'v'"),
        (lambda: fc.embedding_column(IDENTITY, 2, combiner="max"), "combiner"),
        (lambda: fc.embedding_column(IDENTITY, 2, ckpt_to_load_from="a", tensor_name_in_ckpt="b"), "set_weights"),
        (lambda: DenseFeatures([]), "at least one"),
        (lambda: DenseFeatures(["age"]), "numeric_column"),
    ],
)
def test_bad_arguments_are_refused_with_a_way_out(make, message):
    with pytest.raises(InvalidArgumentError, match=message):
        make()


@pytest.mark.parametrize("duplicate", [lambda layer: pickle.loads(pickle.dumps(layer)), copy.deepcopy])
def test_a_used_layer_pickles_with_its_weights_lambdas_and_key_kinds(duplicate):
    scale = 3
    layer = DenseFeatures(
        [
            fc.numeric_column("n", normalizer_fn=lambda x: x * scale),
            fc.embedding_column(fc.crossed_column(["n", LETTERS], 7), 2),
        ]
    )
    batch = {"n": [1, 2], "v": ["a", "b"]}
    want, twin = layer(batch).numpy(), duplicate(layer)
    np.testing.assert_array_equal(twin(batch), want)
    assert [table.name for table in twin.weights] == [table.name for table in layer.weights]
    layer = DenseFeatures(fc.indicator_column(fc.crossed_column(["n", "v"], 7)))
    layer(batch)
    with pytest.raises(DTypeError, match="taken it as integers"):
        duplicate(layer)({"n": ["1"], "v": ["a"]})


def test_any_callable_is_a_normalizer():
    @dataclasses.dataclass
    class Scale:
        factor: float

        def __call__(self, x):
            return x * self.factor

    for double in (Scale(2), functools.partial(lambda x, factor: x * factor, factor=2)):
        layer = pickle.loads(pickle.dumps(DenseFeatures(fc.numeric_column("v", normalizer_fn=double))))
        assert layer({"v": [3]}).numpy() == 6


def test_threads_share_a_layer():
    frames = [
        heart_shaped_table(rows, rows).astype({"thal": t}) for rows in (1, 50, 9000) for t in (object, "category")
    ]
    want, layer = [heart_layer()(frame).numpy() for frame in frames], heart_layer()
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda n: np.array_equal(layer(frames[n % 6]), want[n % 6]), range(60)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_uses_a_layer_whose_threads_have_run(threads):
    frame, layer = heart_shaped_table(20_000), heart_layer()
    want = layer(frame).numpy()

    def check():
        assert np.array_equal(layer(frame), want)

    worker = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_a_layer_keeps_no_batch_alive():
    layer = DenseFeatures([fc.indicator_column(IDENTITY), fc.indicator_column(fc.crossed_column(["v", "s"], 5))])
    numbers, words = np.array([0, 1]), nt.data.Dataset.from_tensor_slices(["a", "b"]).batch(2)
    text = next(iter(words))
    layer({"v": numbers, "s": text})
    watched = [weakref.ref(numbers), weakref.ref(text._data.words)]
    del numbers, words, text
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


def test_epochs_leave_nothing_behind():
    layer, batches = heart_layer(), nt.data.Dataset.from_tensor_slices(heart_shaped_table(640)).shuffle(640).batch(64)

    def memory_after(epochs):
        for batch in batches.repeat(epochs):
            layer(batch)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    memory_after(1)
    tracemalloc.start()
    growth = -memory_after(2) + memory_after(50)
    tracemalloc.stop()
    assert growth < 20_000
