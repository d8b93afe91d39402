"""Where TensorFlow silently loses or invents data, and numtensor does not. docs/migration.md lists the same cases."""

import random

import numpy as np
import pandas as pd
import pytest

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.errors import DTypeError, InvalidArgumentError, VocabularyWarning
from tests import reference
from tests.helpers import counts, encode, ids

LETTERS = fc.categorical_column_with_vocabulary_list("v", ["x", "y"])
HASHED = fc.categorical_column_with_hash_bucket("v", 1000)
IDENTITY = fc.categorical_column_with_identity("v", 3)


def buckets(boundaries):
    return fc.bucketized_column(fc.numeric_column("v"), boundaries)


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
@pytest.mark.parametrize(("value", "dtype"), [("x", object), ("x", "string"), ("x", "category"), (1, "Int64")])
def test_a_gap_has_no_id_even_in_a_cross(gap, value, dtype):
    v = pd.Series([value, gap], dtype=dtype)
    own = LETTERS if value == "x" else IDENTITY
    for column in (own, HASHED, fc.crossed_column(["v", "k"], 9), fc.crossed_column([own, "k"], 9)):
        assert list(map(len, ids(column, v=v, k=["k", "k"]))) == [1, 0]


def test_whole_floats_are_integers():
    assert ids(HASHED, v=np.array([7.0, np.nan, 2.0**52])) == ids(HASHED, v=[7, None, 2**52])
    with pytest.raises(DTypeError, match=r"'v' holds 9007199254740994.0.*2\*\*53"):
        ids(HASHED, v=np.array([2.0**53 + 2]))


@pytest.mark.parametrize("dtype", [object, "float64", "string", "Int64", "category", "boolean", "datetime64[us]"])
def test_a_column_of_only_gaps_suits_any_column(dtype):
    v = pd.Series([None, None], dtype=dtype)
    for column in (LETTERS, HASHED, IDENTITY, buckets([1]), fc.crossed_column(["v", "k"], 9)):
        assert ids(column, v=v, k=[1, 2]) == [[], []]
    assert encode(fc.numeric_column("v", default_value=4), v=v).tolist() == [[4], [4]]


def test_integers_hash_as_text_and_booleans_are_0_and_1():
    assert ids(HASHED, v=[-42]) == ids(HASHED, v=["-42"]) == [[718]]
    assert ids(IDENTITY, v=[True, False]) == [[1], [0]]
    assert ids(HASHED, v=[True, False]) == ids(HASHED, v=["1", "0"])


def test_the_kind_of_a_raw_cross_key_is_fixed_by_its_first_value():
    layer = nt.layers.DenseFeatures(fc.indicator_column(fc.crossed_column(["zip", "k"], 9)))
    layer({"zip": [None], "k": ["k"]})
    with pytest.raises(DTypeError):
        layer({"zip": ["a"], "k": [1.5]})
    layer({"zip": [19119], "k": ["k"]})
    with pytest.raises(DTypeError, match=r"'zip' holds '19119'.*integers"):
        layer({"zip": ["19119"], "k": ["k"]})


def test_python_numbers_are_64_bits_wide():
    assert ids(buckets([1700000001]), v=[1700000000.5, 1700000001.0]) == [[0], [1]]
    assert ids(HASHED, v=[2**40]) == ids(HASHED, v=np.array([2**40]))


def test_a_normalizer_for_floats_works_on_integers():
    column = fc.numeric_column("v", normalizer_fn=lambda x: (x - 1700000000.5) * 2)
    assert encode(column, v=np.array([1700000001])).tolist() == [[1]]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "uint64"])
def test_a_normalizer_does_not_wrap_around(dtype):
    assert encode(fc.numeric_column("v", normalizer_fn=lambda x: (x - 103) * 2), v=np.array([3], dtype)) == -200


def test_a_vocabulary_that_matches_nothing_warns_once():
    layer = nt.layers.DenseFeatures(fc.indicator_column(fc.categorical_column_with_vocabulary_list("sex", ["Male"])))
    layer({"sex": [" Male"] * 999})
    with pytest.warns(VocabularyWarning, match=r"1,000 values of column 'sex', such as ' Male'") as caught:
        assert not layer({"sex": [" Male"]}).numpy().any()
    assert caught[0].filename == __file__
    layer({"sex": [" Male"] * 2000})


def test_one_match_silences_the_vocabulary_warning():
    assert np.sum(counts(LETTERS, v=["?"] * 5000 + ["x"])) == 1


def test_nan_has_no_bucket():
    assert counts(buckets([0]), v=[np.nan, 1.0]) == [[0, 0], [0, 1]]


def test_the_default_fills_nan_before_the_normalizer():
    assert encode(fc.numeric_column("v", default_value=5, normalizer_fn=lambda x: x * 2), v=[np.nan]) == 10
    assert np.isnan(encode(fc.numeric_column("v"), v=[np.nan]))


def test_boundaries_compare_exactly():
    assert ids(buckets([1700000001]), v=np.array([1699999990])) == [[0]]
    assert ids(buckets([2**62 + 1]), v=np.array([2**62, 2**62 + 1])) == [[0], [1]]
    assert ids(buckets([-300, 300]), v=np.array([-128, 127], np.int8)) == [[1], [1]]
    for dtype in (np.float16, np.float32, np.float64):
        assert ids(buckets([0.1]), v=np.array([0.1], dtype)) == [[1]]


def test_float64_narrows_after_the_normalizer():
    assert encode(fc.numeric_column("v", normalizer_fn=lambda x: x - 1.7e9), v=np.array([1700000001.5])) == 1.5


def test_weights_stay_with_their_ids():
    weighted = fc.weighted_categorical_column(LETTERS, "w")
    assert counts(weighted, v=[["x", "y"], ["x", ""]], w=[[0, 2], [3, 4]]) == [[0, 2], [3, 0]]
    assert counts(weighted, v=[["x", "y"]], w=[None]) == [[0, 0]]


def test_an_identity_out_of_range_is_refused():
    with pytest.raises(InvalidArgumentError, match=r"'v' holds 5.*default_value"):
        counts(IDENTITY, v=[5])
    assert ids(fc.categorical_column_with_identity("v", 3, default_value=2), v=[5]) == [[2]]


def test_uint8_255_is_an_id():
    assert ids(fc.categorical_column_with_identity("v", 256), v=np.array([255], np.uint8)) == [[255]]


def test_a_fraction_is_no_cross_key():
    with pytest.raises(DTypeError, match=r"'v' holds 1.5"):
        ids(fc.crossed_column(["v", "k"], 9), v=[1.5], k=[1])


def test_ragged_input_has_the_cross_order_and_markers_of_dense_input():
    v, k = nt.ragged.constant([["x", ""], []]), nt.ragged.constant([["p"], ["q"]])
    assert ids(HASHED, v=v) == [reference.hashed(["x"], 1000), []]
    assert ids(fc.crossed_column(["k", LETTERS], 1000), v=v, k=k) == [
        reference.crossed([[0], reference.raw(["p"])], 1000),
        [],
    ]


def test_skip_after_a_reshuffle_is_refused():
    shuffled = nt.data.Dataset.range(9).shuffle(9)
    for dataset in (shuffled, shuffled.batch(2)):
        with pytest.raises(InvalidArgumentError, match=r"Dataset.split.*reshuffle_each_iteration=False"):
            dataset.skip(3)
    assert len(list(shuffled.repeat(2).skip(3))) == 15


def test_slices_of_a_frame_are_a_dict_with_dtypes_kept():
    (row,) = nt.data.Dataset.from_tensor_slices(pd.DataFrame({"id": [2**60 + 1], "x": [0.5]})).as_numpy_iterator()
    assert row == {"id": 2**60 + 1, "x": 0.5}
    assert row["id"].dtype == np.int64


def test_two_views_of_one_shuffle_see_one_order():
    shuffled = nt.data.Dataset.range(50).shuffle(50)
    pairs = nt.data.Dataset.zip(shuffled.map(lambda x: -x), shuffled.filter(lambda x: x >= 0)).repeat(2)
    assert [int(a + b) for a, b in pairs] == [0] * 100


@pytest.mark.parametrize("draw", [np.random.rand, random.random])
def test_python_randomness_in_a_map_is_fresh_for_each_element(draw):
    assert len({float(x) for x in nt.data.Dataset.range(9).map(lambda _: draw())}) == 9


def test_numpy_works_inside_a_map():
    assert [int(x) for x in nt.data.Dataset.from_tensor_slices(["a", "bc"]).map(lambda s: len(s.numpy()))] == [1, 2]


def test_a_cache_file_of_another_pipeline_is_rebuilt(tmp_path):
    def cached(rows, factor):
        return [
            int(x) for x in nt.data.Dataset.from_tensor_slices(rows).map(lambda x: x * factor).cache(tmp_path / "c")
        ]

    assert [cached([1, 2], 2), cached([1, 2], 3), cached([1, 5], 3)] == [[2, 4], [3, 6], [3, 15]]


def test_a_generator_cannot_lose_a_fraction():
    dataset = iter(nt.data.Dataset.from_generator(lambda: [1.0, 1.9], nt.int32))
    assert int(next(dataset)) == 1
    with pytest.raises(DTypeError, match=r"1\.9 to int32"):
        next(dataset)


def test_negative_counts_are_refused():
    with pytest.raises(InvalidArgumentError, match="at least 0; got -1"):
        nt.data.Dataset.range(3).skip(-1)
    with pytest.raises(InvalidArgumentError, match="at least -1; got -2"):
        nt.data.Dataset.range(3).repeat(-2)


@pytest.mark.parametrize(
    "lossy",
    [
        lambda: nt.constant([1]) * np.array([1.5]),
        lambda: nt.constant(300, nt.uint8),
        lambda: nt.constant([1]) + 2**40,
    ],
)
def test_implicit_conversions_never_change_a_value(lossy):
    with pytest.raises(DTypeError, match="Cannot convert"):
        lossy()


def test_a_python_float_casts_exactly():
    assert int(nt.cast(1700000001.0, nt.int64)) == 1700000001


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e19, 2.0**63])
def test_a_float_without_an_integer_value_does_not_cast(value):
    with pytest.raises(InvalidArgumentError, match="has no int64 value"):
        nt.cast(np.array([0, value]), nt.int64)


def test_saturate_cast_clamps():
    assert int(nt.saturate_cast(1e19, nt.int64)) == 2**63 - 1


def test_the_mean_of_integers_is_exact():
    assert float(nt.reduce_mean([1, 2])) == 1.5


def test_nan_is_an_extreme_and_one_value():
    assert int(nt.argmax([1, np.nan, 3])) == len(nt.unique([np.nan, np.nan]).y) == 1


def test_splitting_invents_no_empty_word():
    assert nt.strings.split(["a"], maxsplit=1).to_list() == [[b"a"]]


def test_nan_sorts_last():
    np.testing.assert_array_equal(nt.sort([3, np.nan, 1, 2]), [1, 2, 3, np.nan])
    np.testing.assert_array_equal(nt.sort([3, np.nan, 1, 2], direction="DESCENDING"), [3, 2, 1, np.nan])


def test_equality_needs_shapes_that_broadcast():
    with pytest.raises(InvalidArgumentError, match="broadcast"):
        _ = nt.constant([1, 2]) == nt.constant([1, 2, 3])


@pytest.mark.parametrize(("name", "place"), [("keras", "nt.layers"), ("Session", "nt.compat.v1.Session")])
def test_a_name_that_moved_says_where(name, place):
    with pytest.raises(AttributeError, match=place):
        getattr(nt, name)


def test_float64_is_bucketized_in_float64():
    assert encode(buckets([0.1 + 0.2]), v=np.array([0.3])).tolist() == [[1, 0]]


def test_a_normalizer_gets_rows_of_the_columns_shape():
    assert encode(fc.numeric_column("v", normalizer_fn=lambda x: x * x.ndim), v=[1.0, 3.0]).tolist() == [[2], [6]]


def test_repeated_rows_are_added_before_clipping():
    assert nt.clip_by_norm(nt.IndexedSlices([[1.0], [1.0]], [0, 0], [2, 1]), 1.0).numpy().tolist() == [[1], [0]]
