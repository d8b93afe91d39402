"""The same values give the same features, whatever holds them."""

import datetime
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numtensor as nt
from numtensor import feature_column as fc
from tests.helpers import counting_table, encode, heart_layer


def arrow_forms(values, kind, filler):
    padded = pa.array([filler] * 3 + values + [filler], kind)
    yield padded[3:-1]
    yield pa.chunked_array([padded[3:4], padded[:0], padded[4:-1]])
    yield pd.Series(pd.arrays.ArrowExtensionArray(padded[3:-1]))


def common_forms(values):
    yield values
    yield np.array(values, object)
    yield pd.Series(values, dtype=object, index=range(len(values), 0, -1))
    yield pd.Series([np.nan if value is None else value for value in values], dtype=object)
    yield pd.Series([pd.NA if value is None else value for value in values], dtype=object)
    yield pd.Series(pd.Categorical(values))
    yield pl.Series(values)
    yield pa.array(values).dictionary_encode()


def text_forms(values):
    yield from common_forms(values)
    for kind in (pa.string(), pa.large_string(), pa.binary(), pa.string_view()):
        yield from arrow_forms(values, kind, "filler")
    for dtype in ("string[python]", "string[pyarrow]"):
        yield pd.Series(values, dtype=dtype)
    yield pd.Series(values)
    yield pl.Series(values, dtype=pl.Categorical)
    yield nt.constant(values, nt.string)
    if None not in values:
        yield np.array(values, "U")
        yield np.array(values, np.dtypes.StringDType())
        yield np.array([value.encode() for value in values], "S")


def integer_forms(values):
    yield from common_forms(values)
    for kind in (pa.int8(), pa.int64(), pa.float64()):
        yield from arrow_forms(values, kind, 7)
    for dtype in ("Int8", "Int64", "Float64", "float64", "float32", "float16"):
        yield pd.Series(values, dtype=dtype)
    yield np.ma.array([value or 0 for value in values], mask=[value is None for value in values])
    if None not in values:
        for dtype in ("int16", "int32", ">i8"):
            yield np.repeat(np.array(values, dtype), 2)[::2]


def every_kind_of_column():
    words = fc.categorical_column_with_vocabulary_list("s", ["a", "b", "a long word, of more than 32 bytes"])
    numbers = fc.categorical_column_with_vocabulary_list("k", [5, 0], num_oov_buckets=3)
    buckets = fc.bucketized_column(fc.numeric_column("n"), [0, 2.5])
    categorical = [
        words,
        numbers,
        fc.categorical_column_with_hash_bucket("t", 11),
        fc.categorical_column_with_hash_bucket("m", 11),
        fc.categorical_column_with_identity("n", 4, default_value=1),
        fc.weighted_categorical_column(words, "n"),
        fc.crossed_column(["s", "n"], 13),
        fc.crossed_column([words, buckets], 13),
    ]
    return [
        fc.numeric_column("n"),
        fc.numeric_column("m", default_value=3, normalizer_fn=lambda x: x * 0.5),
        buckets,
        *map(fc.indicator_column, categorical),
        *(fc.embedding_column(column, 3, initializer=counting_table) for column in categorical),
    ]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "b", "", "é", "a long word, of more than 32 bytes"]), st.integers(-2, 6)),
        min_size=1,
        max_size=12,
    ),
    st.sets(st.integers(0, 23)),
)
def test_every_container_gives_the_same_features(rows, gaps):
    texts = [None if index in gaps else text for index, (text, _) in enumerate(rows)]
    numbers = [None if index + 12 in gaps else number for index, (_, number) in enumerate(rows)]
    layer = nt.layers.DenseFeatures(every_kind_of_column())

    def batch(texts, numbers):
        return {"s": texts, "t": texts, "n": numbers, "m": numbers, "k": numbers}

    want = layer(batch(texts, numbers)).numpy()
    forms = [batch(form, numbers) for form in text_forms(texts)] + [
        batch(texts, form) for form in integer_forms(numbers)
    ]
    for form in forms:
        np.testing.assert_array_equal(layer(form), want)
    for form in forms[::5]:
        np.testing.assert_array_equal(layer.sparse(form).toarray(), want)
        np.testing.assert_array_equal(layer(next(iter(nt.data.Dataset.from_tensor_slices(form).batch(99)))), want)


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: pd.Series(rows),
        lambda rows: pd.Series([np.array(row) if row else np.nan for row in rows]),
        pl.Series,
        pa.array,
        lambda rows: pa.array([["z"], *rows], pa.large_list(pa.large_string()))[1:],
        nt.ragged.constant,
        lambda rows: nt.ragged.constant(rows).to_sparse(),
        lambda rows: [(row + [""] * 3)[:3] for row in rows],
    ],
)
def test_lists_in_every_container(form):
    column = fc.indicator_column(fc.categorical_column_with_vocabulary_list("s", ["a", "b"]))
    assert encode(column, s=form([["a", "b", "a"], [], ["c", "b"]])).tolist() == [[2, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: frame.astype({"thal": object}),
        lambda frame: frame.astype({"thal": "category", "age": "Int64"}),
        lambda frame: pd.concat([frame[:70_000], frame[70_000:]]),
        lambda frame: frame.set_index(frame.index[::-1]).assign(junk=[{}] * len(frame)),
        lambda frame: frame.to_dict("list"),
        pl.from_pandas,
        pa.table,
    ],
)
def test_long_frames_equal_their_rows(form, threads):
    random = np.random.default_rng(0)
    kinds = pd.DataFrame({"age": random.integers(10, 80, 50), "thal": random.choice(["fixed", "normal", "?"], 50)})
    kinds["chol"] = random.random(50)
    picks = random.integers(0, 50, 140_000)
    frame = kinds.iloc[picks].reset_index(drop=True)
    layer = nt.layers.DenseFeatures([c for c in heart_layer().feature_columns if "_X_" not in c.name], seed=0)
    rows = np.concatenate([layer({key: [value] for key, value in row.items()}) for row in kinds.to_dict("records")])
    np.testing.assert_array_equal(layer(form(frame)), rows[picks])


@pytest.mark.parametrize(
    "stray",
    [None, np.nan, pd.NA, pd.NaT, b"bytes", np.str_("subclass"), "", "é" * 50_000],
    ids=lambda stray: repr(stray)[:9],
)
@pytest.mark.parametrize("step", [1, -2])
def test_long_arrays_of_string_objects(stray, step):
    objects = np.array([f"{'数x'[n % 2] * (n % 70)}{n}" for n in range(3001)], object)
    objects[2000] = stray
    assert nt.constant(objects[::step]).numpy().tolist() == nt.constant(objects[::step].tolist()).numpy().tolist()


@pytest.mark.parametrize(("stray", "message"), [(1.5, "different kinds"), ("\ud800", "not valid Unicode")])
def test_a_stray_among_many_string_objects_is_named(stray, message):
    with pytest.raises(nt.errors.InvalidArgumentError, match=message):
        nt.constant(np.array(["a"] * 2000 + [stray], object))


def test_a_frame_is_left_unchanged():
    frame = pd.DataFrame({"x": [1.0, np.nan]})
    assert encode(fc.numeric_column("x", default_value=2, normalizer_fn=lambda x: x + 1), **frame).tolist() == [
        [2],
        [3],
    ]
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"x": [1.0, np.nan]}))


def test_a_changed_frame_is_read_anew():
    frame = pd.DataFrame({"a": [1.0], "b": [2.0]})
    layer = nt.layers.DenseFeatures(fc.numeric_column("b"))
    assert layer(frame).numpy() == 2
    frame["b"] = 5
    assert layer(frame).numpy() == 5
    frame.columns = ["b", "a"]
    assert layer(frame).numpy() == 1


@pytest.mark.parametrize(
    "form",
    [
        pd.Series,
        pl.Series,
        pa.array,
        np.asarray,
        lambda t: pd.Series(t).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    ],
)
def test_times_are_microseconds(form):
    times = np.array(["1970-01-01T00:00:01", "NaT"], "datetime64[ms]")
    layer = nt.layers.DenseFeatures(fc.numeric_column("t"))
    for batch in ({"t": form(times)}, pd.DataFrame({"t": form(times)})):
        np.testing.assert_array_equal(layer(batch), [[1e6], [np.nan]])


@pytest.mark.parametrize(
    ("rows", "want"),
    [
        ([[1, 2], None, [3, None]], [[1, 2], [8, 9], [3, 9]]),
        (pd.Series([np.array([1.0, 2.0]), np.nan]), [[1, 2], [8, 9]]),
        ([None, None], [[8, 9], [8, 9]]),
        (pd.Series([None], dtype="string"), [[8, 9]]),
        ([[], []], [[8, 9], [8, 9]]),
        (pl.Series([[1, 2], None]), [[1, 2], [8, 9]]),
        (np.zeros((0, 2)), []),
        ([], []),
    ],
)
@pytest.mark.parametrize("normalizer", [None, lambda x: x * 1])
def test_vectors_with_gaps(rows, want, normalizer):
    column = fc.numeric_column("x", shape=2, default_value=[8, 9], normalizer_fn=normalizer)
    assert encode(column, x=rows).tolist() == want


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, pa.array])
def test_lists_of_one_number_and_nested_lists(form):
    column = fc.numeric_column("x", default_value=7)
    assert encode(column, x=form([[1.0], None, []])).tolist() == [[1], [7], [7]]
    assert encode(column, x=form([[]])).tolist() == [[7]]
    grid = fc.numeric_column("x", (2, 2), normalizer_fn=lambda x: x - np.array([1, 2]))
    assert encode(grid, x=form([[[1, 2], [3, 4]]])).tolist() == [[0, 0, 2, 2]]


def test_a_missing_row_leaves_the_dtype_of_the_others_alone():
    buckets = fc.bucketized_column(fc.numeric_column("x"), [0.7])
    assert encode(buckets, x=[np.float32([0.7]), None]).tolist() == [[0, 1], [0, 0]]
    assert encode(buckets, x=[np.float32([0.7]), []]).tolist() == [[0, 1], [0, 0]]


SECOND = np.array([1, "NaT"], "M8[s]").astype("M8[ns]")


@pytest.mark.parametrize(
    "times",
    [
        list(SECOND),
        [SECOND[:1], SECOND[1:]],
        np.ma.array(SECOND[[0, 0]], mask=[False, True]),
        [np.timedelta64(1, "s"), np.timedelta64("NaT", "s")],
        [datetime.time(0, 0, 1), None],
        [pd.Timestamp("1970-01-01 09:00:01", tz="Asia/Tokyo"), pd.NaT],
    ],
)
def test_times_among_objects(times):
    np.testing.assert_array_equal(encode(fc.numeric_column("t"), t=times), [[1e6], [np.nan]])


def test_a_sequence_is_the_same_alone_and_among_others():
    layer = nt.layers.SequenceFeatures(fc.sequence_numeric_column("x"))
    for others in ([], [[2.0]], [[2.0, 3.0]]):
        steps, lengths = layer({"x": [[np.nan, 1.0, np.nan], *others]})
        np.testing.assert_array_equal(steps[0, : int(lengths[0]), 0], [np.nan, 1])


def test_polars_objects_are_read_as_objects():
    column = fc.indicator_column(fc.categorical_column_with_hash_bucket("v", 9))
    with pytest.raises(nt.errors.DTypeError, match=r"Column 'v'.*is a UUID"):
        encode(column, v=pl.Series([uuid.UUID(int=1)]))
    np.testing.assert_array_equal(encode(column, v=pl.Series([5], dtype=pl.Int128)), encode(column, v=[5]))


ENDS = st.none() | st.integers(-5, 5) | st.sampled_from([sys.maxsize, -sys.maxsize])


@given(st.lists(st.integers(-3, 3), max_size=4), ENDS, ENDS, st.sampled_from([None, 2, -1]))
def test_slices_of_ragged_rows(row, start, stop, step):
    rows, part = [row, [7, 8], []], slice(start, stop, step)
    assert nt.ragged.constant(rows)[:, part].to_list() == [own[part] for own in rows]
