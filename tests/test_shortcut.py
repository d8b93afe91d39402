"""A layer that has seen many like batches gives what a new layer gives, whatever comes next."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.errors import InvalidArgumentError


def new_layer():
    words = fc.categorical_column_with_vocabulary_list("word", ["a", "b"], num_oov_buckets=3)
    columns = [fc.numeric_column("x"), fc.numeric_column("pair", 2), fc.embedding_column(words, 2)]
    columns += [fc.indicator_column(fc.categorical_column_with_identity(key, 4)) for key in ("id", "other")]
    return nt.layers.DenseFeatures(columns, seed=0)


def coded(words, codes=(0, 1, 1)):
    return nt.gather(nt.constant(words), np.array(codes))


def batch(**changes):
    plain = {"x": np.array([1.5, 2, 3]), "pair": nt.constant(np.arange(6.0).reshape(3, 2)), "id": np.arange(3)}
    return plain | {"word": coded(["a", "b"]), "other": [3, 2, 1]} | changes


@pytest.fixture
def layer():
    used = new_layer()
    for _ in range(3):
        used(batch())
    assert used._encoder.shortcut is not None
    return used


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"x": np.array([4, 5, 6])},
        {"x": np.array([4, 5, 6], ">f8")},
        {"x": np.arange(6.0)[::2]},
        {"x": np.arange(3.0)[::-1]},
        {"x": np.arange(3.0)[:, None]},
        {"x": nt.Variable([7.0, 8, 9], dtype=nt.float64)},
        {"x": pd.Series([1, None, 3], dtype="Int64")},
        {"pair": np.arange(6.0).reshape(2, 3).T},
        {"word": coded(["z", "a"])},
        {"word": nt.constant(["b", "a", "z"])},
        {"other": [3, None, 1]},
    ],
)
def test_another_form_of_input(layer, changes):
    for _ in range(20):
        assert_array_equal(layer(batch(**changes)), new_layer()(batch(**changes)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": np.array([0, 9, 1])}, "'id' holds 9"),
        ({"x": np.ones(2)}, "equally long"),
        ({"other": [1, 2]}, "equally long"),
        ({"pair": np.ones((3, 3))}, "rows of shape"),
        ({"x": np.array(1.0)}, "single value"),
    ],
)
def test_bad_input_is_still_named(layer, changes, message):
    with pytest.raises(InvalidArgumentError, match=message):
        layer(batch(**changes))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", ">f4", ">i8", "O"])
@pytest.mark.parametrize("container", [np.asarray, pd.Series, nt.constant])
def test_every_dtype_gives_the_same_on_each_call(dtype, container):
    layer, values = nt.layers.DenseFeatures(fc.numeric_column("x")), np.array([1, 0, 3, 4], dtype)
    for _ in range(20):
        assert_array_equal(layer({"x": container(values)})[:, 0], values.astype(float))


def test_new_weights_are_seen(layer):
    layer.set_weights([np.full((5, 2), 7)])
    assert_array_equal(layer(batch())[:, layer.slices["word_embedding"]], np.full((3, 2), 7))


def test_a_dictionary_is_neither_kept_nor_mistaken_for_the_next(layer):
    reference = new_layer()
    for words in (["a", "b"], ["b", "a"], ["y", "z"]) * 10:
        own = batch(word=coded(words))
        assert_array_equal(layer(own), reference(batch(word=[words[0], words[1], words[1]])))
        watched = weakref.ref(own["word"]._data.words)
        del own
        gc.collect(0)
        assert watched() is None


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"x": pd.Series([1, None, 3], dtype="Int64")},
        {"x": pd.Series([4, 5, 6], dtype="Int64")},
        {"x": pd.Series(np.arange(6.0))[::2]},
        {"x": pd.Series([0.5, 2.5, 0.5], dtype="category")},
        {"x": np.array([4.0, 5, 6])},
        {"id": pd.Series([1, None, 3], dtype="Int64")},
        {"word": pd.Series(["z", None, "a"], dtype="category")},
        {"word": pd.Series(["b", "a", "z"])},
    ],
)
def test_another_form_of_input_after_columns_of_pandas(changes):
    series = {"x": pd.Series([1.5, 2, 3]), "id": pd.Series([0, 1, 2], dtype="Int64")}
    series["word"] = pd.Series(["b", "a", "b"], dtype="category")
    used = new_layer()
    for own in [series] * 3 + [series | changes, series] * 20:
        assert_array_equal(used(batch(**own)), new_layer()(batch(**own)))
