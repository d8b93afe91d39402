"""Learned and derived columns, against NumPy and pandas."""

import collections
import datetime
import io
import pickle
from unittest import mock
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.errors import FailedPreconditionError, InvalidArgumentError
from numtensor.feature_column.summaries import KEPT_QUANTILES, Quantiles
from tests.helpers import encode

DenseFeatures, Dataset = nt.layers.DenseFeatures, nt.data.Dataset
x = fc.numeric_column("x")


def fit(column, data=None, **batch):
    dense = column if hasattr(column, "width") else fc.indicator_column(column)
    return DenseFeatures(dense, seed=0).adapt(batch if data is None else data)


def words_of(layer):
    return list(layer.feature_columns[0].categorical_column.vocabulary_list)


@pytest.mark.parametrize(
    ("fitted_on", "values", "want"),
    [
        ([1e9, 1e9 + 1, 1e9 + 2], None, [-1.2247449, 0, 1.2247449]),
        ([1, np.nan, 3], None, [-1, np.nan, 1]),
        ([5, 5, 5], [6], [1]),
        ([0.1] * 7, [0.1], [0]),
        ([0.1 + 0.2, 0.3] * 20, [1.3], [1]),
    ],
)
def test_normalising_differs_from_keras(fitted_on, values, want):
    np.testing.assert_allclose(fit(fc.normalized_column(x), x=fitted_on)({"x": values or fitted_on})[:, 0], want, 1e-6)


@pytest.mark.parametrize(("fill", "raw"), [("mean", 3), ("median", 1), (0, 0)])
def test_gaps_are_filled_and_flagged(fill, raw):
    layer = fit(fc.normalized_column(x, fill, flag_missing=True), x=pd.array([1, None, 1, 7], "Int64"))
    filled = (raw - 3) / np.std([1, 1, 7])
    np.testing.assert_allclose(layer({"x": [None, np.inf, 3]}), [[filled, 1], [filled, 1], [0, 0]], atol=1e-6)
    assert layer.feature_names == ["x_normalized", "x_missing"]


@given(st.lists(st.floats(-1e6, 1e6) | st.just(np.nan), min_size=2, max_size=40), st.integers(1, 9))
def test_moments_in_any_batches(values, size):
    table = np.array([[1.0, 2.0], [3.0, 5.0], *zip(values, values[::-1], strict=True)])
    stream = ({"x": table[start : start + size]} for start in range(0, len(table), size))
    layer = fit(fc.normalized_column(fc.numeric_column("x", 2)), stream)
    np.testing.assert_allclose(layer({"x": table}), (table - np.nanmean(table, 0)) / np.nanstd(table, 0), 1e-5, 1e-6)


def bucket_counts(values, buckets):
    return np.asarray(fit(fc.bucketized_column(x, num_buckets=buckets), x=values)({"x": values})).sum(0).tolist()


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_a_dominant_value_gets_its_own_bucket(dtype):
    rest = np.arange(1, 91) * (1 if dtype == "int64" else 0.37)
    assert bucket_counts(np.r_[np.zeros(910), rest].astype(dtype), 10) == [910, *[10] * 9]
    assert bucket_counts(np.r_[-rest[:20], np.zeros(910), rest[:70]].astype(dtype), 10) == [10, 10, 910, *[10] * 7]


def test_a_dominant_value_in_a_long_column_with_gaps():
    random = np.random.default_rng(0)
    values = np.where(random.random(200_000) < 0.92, 0, random.lognormal(size=200_000))
    values[::9] = np.nan
    counts = bucket_counts(values, 10)
    assert counts[0] == (values == 0).sum() and max(counts[1:]) < 1.1 * min(counts[1:]) and len(counts) == 10


@given(st.lists(st.integers(0, 30) | st.just(7), min_size=1, max_size=200), st.integers(2, 12))
def test_buckets_are_few_and_never_empty(values, buckets):
    counts = bucket_counts(values, buckets)
    assert len(counts) <= buckets and min(counts) > 0 and sum(counts) == len(values)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        lambda x: np.clip(x, -1, 0.5),
        lambda x: np.where(x > 1, np.nan, np.where(x < -2, -np.inf, x)),
        lambda x: np.where(x > 0, 1e300 * x, 5e-324 * np.round(x)),
        lambda x: np.where(np.arange(len(x)) % 12, 1.7e9 + x, 0),  # The sample sees only the zeros.
    ],
)
def test_the_ranks_of_one_long_batch(make):
    values = make(np.random.default_rng(0).normal(size=100_000))
    finite = np.sort(values[np.isfinite(values)])
    kept, weights = Quantiles.of(values).ranks
    np.testing.assert_array_equal(np.cumsum(weights) - weights, finite.searchsorted(kept))
    equal = finite.searchsorted(kept, "right") - finite.searchsorted(kept)
    assert weights.sum() == len(finite) and (weights - equal).max() <= len(finite) * (1 / 1024 + 1 / KEPT_QUANTILES)


@pytest.mark.parametrize("parts", [4, 64])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_the_rank_error_of_quantiles(order, parts):
    values = order(np.random.default_rng(0).lognormal(0, 3, 1 << 20))
    sketch = Quantiles({})
    for part in np.split(values, parts):
        sketch = sketch.merged(Quantiles.of(part))
    kept, weights = sketch.ranks
    error = np.abs(np.cumsum(weights) - weights - np.sort(values).searchsorted(kept)).max() / len(values)
    assert error <= 1 / 1024 + (1 + np.log2(parts)) / KEPT_QUANTILES and len(kept) <= 2 * KEPT_QUANTILES
    np.testing.assert_allclose(
        np.sort(values).searchsorted(sketch.boundaries(10)) / len(values), np.arange(1, 10) / 10, atol=1e-3
    )


@given(
    st.lists(st.sampled_from(["a", "b", "é", "b\n", "", None]), max_size=30)
    | st.lists(st.integers(-2, 3) | st.none(), max_size=30),
    st.none() | st.integers(1, 3),
    st.integers(1, 3),
)
def test_vocabularies(values, max_size, min_count):
    counts = collections.Counter(value for value in values if value not in (None, "", -1))
    want = sorted((word for word in counts if counts[word] >= min_count), key=lambda word: (-counts[word], word))
    batches = [{"v": values[start : start + 7] or [None]} for start in range(0, len(values) + 1, 7)]
    layer = fit(fc.categorical_column_with_vocabulary("v", max_size, min_count), batches)
    assert words_of(layer) == want[:max_size]
    assert np.asarray(layer({"v": [*values, None]})).sum() == counts.total()


@pytest.mark.parametrize("form", [pd.Series, pd.Categorical, pl.Series, lambda words: np.array(words, object)])
def test_counting_a_long_column_with_late_surprises(form):
    words = ["b"] * 40_000 + ["a"] * 30_000 + [None, "late", "late", ""]
    assert words_of(fit(fc.categorical_column_with_vocabulary("v"), v=form(words))) == ["b", "a", "late"]


def test_counts_stay_bounded_with_a_max_size():
    stream = ({"v": np.r_[np.arange(n * 9000, (n + 1) * 9000) + 10, [3] * 900, [5] * 1000]} for n in range(9))
    with mock.patch("numtensor.feature_column.summaries.KEPT_COUNTS", 100):
        assert words_of(fit(fc.categorical_column_with_vocabulary("v", 2), stream)) == [5, 3]


def test_an_update_renumbers_nothing():
    word = fc.categorical_column_with_vocabulary("v", num_oov_buckets=2)
    columns = [
        fc.embedding_column(word, 3),
        fc.indicator_column(fc.crossed_column([word, "n"], 50)),
        fc.bucketized_column(x, num_buckets=2),
    ]
    layer = DenseFeatures(columns).adapt({"v": ["b", "a"], "x": [1, 2]})
    probe = {"v": ["a", "b", "unknown", "strange"], "n": [1] * 4, "x": [0, 1, 2, 3]}
    before, table = layer(probe).numpy(), layer.get_weights()[0]
    layer.adapt({"v": ["c", "c", "a"], "x": [7, 8, 9]}, update=True)
    np.testing.assert_array_equal(layer(probe), before)
    np.testing.assert_array_equal(layer.get_weights()[0][:4], table)
    np.testing.assert_array_equal(
        layer({"v": ["c"], "n": [1], "x": [0]})[0, layer.slices["v_embedding"]], layer.get_weights()[0][4]
    )
    assert fit(fc.normalized_column(x), x=[1, 2]).adapt({"x": [6]}, update=True)({"x": [3]}) == 0
    assert fit(word, v=["b"]).adapt({"v": ["a"]}, update=True).feature_names == ["v=b", "v#oov0", "v#oov1", "v=a"]


def test_shared_embeddings_learn_one_vocabulary():
    layer = DenseFeatures(fc.shared_embeddings(list(map(fc.categorical_column_with_vocabulary, "ab")), 2))
    out = layer.adapt({"a": ["x", "y"], "b": ["y", "z"]})({"a": ["z"], "b": ["z"]}).numpy()
    assert [table.shape for table in layer.weights] == [(4, 2)] and (out[0, :2] == out[0, 2:]).all()


FRAME = pd.DataFrame(
    {"x": [3.0, None, 8, 1, 1], "v": ["a", "b", None, "b", "c"], "l": [[1], [], [2, 1], [3], [1]], "y": list("nynny")}
)


@pytest.mark.parametrize(
    "form",
    [
        pl.from_pandas,
        pa.table,
        Dataset.from_tensor_slices,
        lambda frame: Dataset.from_tensor_slices((frame, frame.y)).shuffle(5).batch(2),
        lambda frame: [frame[:2], frame[2:2], frame[2:]],
    ],
)
def test_every_form_of_data_gives_the_same_fit(form):
    columns = [fc.normalized_column(x, "median"), fc.bucketized_column(x, num_buckets=2)]
    columns += [fc.indicator_column(fc.categorical_column_with_vocabulary(key)) for key in "vl"]
    layer = DenseFeatures(columns).adapt(form(FRAME), label="y")
    np.testing.assert_allclose(layer(FRAME), DenseFeatures(columns).adapt(FRAME)(FRAME), 1e-6)
    assert layer.classes == ["n", "y"]


def test_what_fitting_refuses():
    layer = DenseFeatures(fc.normalized_column(x))
    for use in (lambda: layer({"x": [1]}), layer.get_weights, lambda: layer.feature_names, lambda: layer.report(FRAME)):
        with pytest.raises(FailedPreconditionError, match=r"x_normalized.*adapt"):
            use()
    cases = {
        "endless": Dataset.from_tensor_slices(FRAME).repeat(),
        "no rows": FRAME[:0],
        "'a'": {"x": ["a"]},
        "'x' is not": {"X": [1]},
    }
    for message, data in cases.items():
        with pytest.raises(InvalidArgumentError, match=message):
            layer.adapt(data)
    assert not layer.is_fitted
    with pytest.raises(InvalidArgumentError, match="text in some"):
        fit(fc.categorical_column_with_vocabulary("v"), [{"v": [1]}, {"v": ["1"]}])


@pytest.mark.parametrize(
    "endless",
    [
        lambda rows: rows.batch(2).repeat(),
        lambda rows: rows.repeat().batch(3),
        lambda rows: rows.repeat().filter(lambda row: row["x"] > 0).batch(3).prefetch(1),
    ],
)
def test_endless_datasets_are_refused(endless):
    data = endless(Dataset.from_tensor_slices({"x": [1, 3]}))
    layer = fit(fc.normalized_column(x), data.take(2))
    assert layer({"x": [2]}) == 0
    for read in (layer.adapt, layer.report):
        with pytest.raises(InvalidArgumentError, match="endless"):
            read(data)


@pytest.mark.parametrize("steps", [lambda rows: rows.batch(4).unbatch(), lambda rows: rows.batch(2).batch(2).unbatch()])
def test_vectors_are_rows_again_after_unbatch(steps):
    table = np.arange(36.0).reshape(12, 3)
    layer = fit(fc.normalized_column(fc.numeric_column("e", 3)), steps(Dataset.from_tensor_slices({"e": table})))
    np.testing.assert_allclose(layer.feature_columns[0].means, table.mean(0))


def test_the_label_is_no_feature():
    with pytest.raises(InvalidArgumentError, match="exclude='y'"):
        DenseFeatures(fc.infer_columns(FRAME)).adapt(FRAME, label="y")


def test_a_second_adapt_forgets_the_classes():
    layer = DenseFeatures(x).adapt(FRAME, label="y")
    assert layer.adapt(FRAME, update=True).classes == ["n", "y"]
    assert layer.adapt(FRAME.assign(y=1), label="y").classes is None


def test_a_default_value_would_hide_the_gaps():
    for options in ({"flag_missing": True}, {"fill": "mean"}):
        with pytest.raises(InvalidArgumentError, match=r"'x' has the default_value 0.*fill"):
            fc.normalized_column(fc.numeric_column("x", default_value=0), **options)


def test_a_progress_bar(capsys):
    DenseFeatures(fc.normalized_column(x)).adapt(FRAME, progress=True)
    assert "100%" in capsys.readouterr().err


TIMES = pd.Series(pd.to_datetime(["2024-03-31 00:30:00", "2024-03-31 01:30:09", None, "1969-12-28 23:59:59"], utc=True))


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t,
        lambda t: t.dt.tz_convert("Asia/Tokyo"),
        lambda t: t.dt.as_unit("s"),
        lambda t: t.dt.tz_convert("Europe/Oslo").dt.tz_localize(None).astype("string"),
        pl.from_pandas,
        lambda t: t.astype("string"),
        lambda t: list(t),
        nt.constant,
    ],
)
def test_parts_of_dates(form):
    parts = ["year", "quarter", "month", "day", "day_of_year", "day_of_week", "hour", "minute", "second"]
    local = TIMES.dt.tz_convert("Europe/Oslo").dt
    want = np.column_stack([*(getattr(local, part) for part in parts), np.sin(local.hour * np.pi / 12)])
    np.testing.assert_allclose(
        encode(fc.datetime_column("t", [*parts, "hour_sin"], "Europe/Oslo"), t=form(TIMES)), want, atol=1e-6
    )


def test_dates_as_categories_and_in_other_spellings():
    weekday = fc.categorical_column_with_identity(fc.datetime_column("t", "weekday", format="%d/%m/%Y"), 7)
    for days in (["02/01/2024", " ", None], [datetime.date(2024, 1, 2), None, None]):
        assert encode(fc.indicator_column(weekday), t=days).nonzero() == ([0], [1])
    with pytest.raises(InvalidArgumentError, match=r"'t' holds '02/01/2024'.*format"):
        encode(fc.datetime_column("t"), t=["02/01/2024"])


def test_a_wave_that_never_moved_is_not_blown_up():
    frame = pd.DataFrame({"d": pd.date_range("2024-01-01", periods=200, freq="12h")})
    row = DenseFeatures(fc.infer_columns(frame)).adapt(frame).to_frame({"d": ["2024-02-01 06:00"]})
    assert row.loc[0, ["d_hour_sin_normalized", "d_hour_cos_normalized"]].tolist() == [1, 0]


def test_times_without_a_zone():
    hour = fc.datetime_column("t", "hour", "America/New_York")
    text = ["2024-07-01T09:00+02:00", "2024-07-01 09:00", "2024-07-01T09:00Z", "2024-07-01", "2024-11-03 01:30"]
    assert encode(hour, t=text)[:, 0].tolist() == [3, 9, 5, 0, 1]
    assert encode(fc.datetime_column("t", "hour", "Asia/Tokyo", "%d/%m/%Y %H"), t=["01/07/2024 09"]) == 9
    naive = pd.Series(pd.to_datetime([None, "2024-07-01 09:00"]))
    assert encode(fc.datetime_column("t", "hour"), t=naive)[1] == 9
    for form in (naive, list(naive), pl.from_pandas(naive), naive.to_numpy(), [datetime.date(2024, 7, 1)]):
        with pytest.raises(InvalidArgumentError, match=r"'t' holds 2024-07-01.*tz_localize"):
            encode(hour, t=form)


@pytest.mark.parametrize("value", [20240131, 20240131120000, 17 * 10**8, 17 * 10**11, 17 * 10**17])
def test_integers_that_are_no_microseconds(value):
    with pytest.raises(InvalidArgumentError, match=f"'t' holds {value}.*unit='s'.*format="):
        encode(fc.datetime_column("t"), t=[value, None])


def test_integers_that_are_dates():
    digits = fc.datetime_column("t", ["year", "day"], format="%Y%m%d")
    days = pd.to_datetime(["2024-01-31", None])
    for form in ([20240131, None], [20240131.0, np.nan], nt.constant(days)):
        np.testing.assert_array_equal(encode(digits, t=form), [[2024, 31], [np.nan] * 2])
    with pytest.raises(InvalidArgumentError, match="'20241331'"):
        encode(digits, t=[20241331])
    assert encode(fc.datetime_column("t", "day"), t=nt.constant(pd.to_datetime(["1970-01-15"]))) == 15
    assert encode(fc.datetime_column("t", "second"), t=pd.to_datetime(["1970-01-15 00:00:07.5"])) == 7


def test_two_date_columns_on_one_key():
    layer = DenseFeatures([fc.datetime_column("t", ["year", "month"]), fc.datetime_column("t", ["day", "hour"])])
    assert layer({"t": ["2024-05-06 07:00"]}).numpy().tolist() == [[6, 7, 2024, 5]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - nt.reduce_mean(x),
        lambda x: x > nt.reduce_mean(x),
        lambda x: nt.as_string(x / nt.reduce_max(x)),
        nt.cumsum,
    ],
)
def test_a_derived_column_must_not_mix_rows(function):
    with pytest.raises(InvalidArgumentError, match=r"'d' mixes rows.*normalized_column"):
        encode(fc.derived_column("d", function, "x"), x=[1.0, 10, 2, 1])


def test_dates_in_derived_columns():
    days = fc.derived_column("days", lambda a, b: (b - a) / 86_400e6, ["a", "b"])
    assert encode(days, a=pd.to_datetime(["2024-01-01"]), b=pd.to_datetime(["2024-01-04"])) == 3
    with pytest.raises(InvalidArgumentError, match=r"'a' holds the text '2024-01-01'.*pd.to_datetime"):
        encode(days, a=["2024-01-01"], b=["2024-01-04"])


def test_derived_columns():
    batch = {"a": pd.array([1, None], "Int64"), "b": [0.5, 2], "on": [True, False], "name": ["Mr X", "MR y"]}
    scaled = [fc.derived_column(f"b{n}", lambda b: b * n, "b") for n in (2, 3)]  # noqa: B023
    title = fc.derived_column("title", lambda name: nt.strings.lower(nt.strings.substr(name, 0, 2)), "name")
    columns = [
        fc.derived_column("a_sum", lambda a, b, on: a + b + on, ["a", "b", "on"]),
        *scaled,
        fc.derived_column("chosen", lambda on, b: nt.where(on, b, -1), ["on", "b"]),
        fc.indicator_column(fc.categorical_column_with_vocabulary(title, num_oov_buckets=0)),
    ]
    layer, want = DenseFeatures(columns).adapt(batch), [[2.5, 1, 1.5, 0.5, 1], [np.nan, 4, 6, -1, 1]]
    np.testing.assert_array_equal(layer(batch), want)
    np.testing.assert_array_equal(Dataset.from_tensor_slices(batch).batch(2).map(layer).get_single_element(), want)
    assert layer({**batch, "name": [None, None]})[0, -1] == 0


@pytest.mark.parametrize("form", [list, pd.Categorical, lambda texts: np.array(texts, object)[:, None]])
def test_separators(form):
    genres = form(["Comedy|Drama", "Drama | Drama|", "", "Comedy|Drama"])
    layer = fit(fc.categorical_column_with_vocabulary("v", num_oov_buckets=0, separator="|"), v=genres)
    assert layer.to_frame({"v": genres}).to_dict("list") == {"v=Drama": [1, 2, 0, 1], "v=Comedy": [1, 0, 0, 1]}
    numbers = fc.indicator_column(fc.categorical_column_with_identity("v", 3, separator=","))
    assert encode(numbers, v=form(["0, 2", None, ""])).tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 0]]


def messy_table(rows=300):
    random = np.random.default_rng(0)

    def holed(values):
        return pd.Series(values).mask(random.random(rows) < 0.1)

    return pd.DataFrame(
        {
            "Unnamed: 0": np.arange(rows),
            "ticket": [f"T{n}" for n in range(rows)],
            "note": [f"this is what customer {n % 200} had to say" for n in range(rows)],
            "same": 1,
            "empty": None,
            "objects": [{}] * rows,
            "price": holed(random.integers(10**4, 10**7, rows)),
            "flag": holed(random.random(rows) < 0.5),
            "when": holed(pd.date_range("2020", periods=rows, freq="31h", tz="Europe/Oslo")),
            "day": holed(pd.date_range("2020", periods=rows).astype(str)),
            "it's\n": holed(random.choice(["a", "b"], rows)),
            "user_id": random.integers(0, 150, rows),
            "genres": random.choice(["a|b", "b", "c|a"], rows),
            "tags": [["x"] * (n % 3) for n in range(rows)],
            "vector": [None, *random.random((rows - 1, 2))],
            "label": random.integers(0, 2, rows),
        }
    )


def test_inferred_columns():
    frame = messy_table()
    columns = fc.infer_columns(frame, exclude="label")
    reasons = {
        "Unnamed: 0": "row numbers",
        "ticket": "an id",
        "note": "free text",
        "same": "one value",
        "empty": "gaps",
        "objects": "dict",
    }
    assert columns.left_out.keys() == reasons.keys() and all(reasons[key] in columns.left_out[key] for key in reasons)
    assert eval(str(columns), {"fc": fc}) == columns
    out = DenseFeatures(columns).adapt(frame).to_frame(frame)
    assert np.isfinite(out.to_numpy()).all() and (out["price_missing"] == frame.price.isna()).all()
    assert {"when_hour_sin_normalized", "day_month_cos_normalized", "genres=c", "user_id_embedding[0]"} <= set(out)
    assert "'Europe/Oslo'" in str(columns)


def test_inference_can_be_overruled():
    frame = messy_table()
    columns = fc.infer_columns(frame[["Unnamed: 0", "label"]], categorical=["label"], numeric=["Unnamed: 0"])
    assert [column.name for column in columns] == ["Unnamed: 0_normalized", "Unnamed: 0_bucketized", "label_indicator"]
    with pytest.raises(InvalidArgumentError, match="Did you mean 'label'"):
        fc.infer_columns(frame, exclude=["Label"])


@pytest.mark.parametrize("values", [(0, 1), ("no", "yes")])
def test_a_rare_value_is_inferred(values):
    flag = np.array(values)[(np.arange(5000) == 7).astype(int)]
    with mock.patch("numtensor.feature_column.inference._SAMPLE_ROWS", 50):
        out = DenseFeatures(fc.infer_columns({"flag": flag})).adapt({"flag": flag})({"flag": flag}).numpy()
    assert (out != out[0]).any(1).nonzero() == ([7],)


def test_what_only_looks_like_row_numbers_or_lists():
    years = np.arange(1950, 2020)
    assert list(fc.infer_columns({"year": years, "n": years[::-1] - 1950}).left_out) == ["n"]
    for names in (["Tom &amp; Jerry", "Tom &amp; Co", "x", "y"], ["a;b", "c;d", "x", "y"]):
        layer = DenseFeatures(fc.infer_columns({"v": names * 3})).adapt({"v": names})
        assert words_of(layer) == sorted(names)


def test_inference_says_how_to_convert():
    frame = pd.DataFrame(
        {"cut": pd.cut([1, 5, 9], 2), "month": pd.period_range("2020", periods=3, freq="M"), "r": [-1, 0, 1]}
    )
    reasons = fc.infer_columns(frame.astype({"r": "category"})).left_out
    assert "astype('string')" in reasons["cut"] and "to_timestamp" in reasons["month"] and "-1" in reasons["r"]
    with pytest.raises(InvalidArgumentError, match=r"'r'.*-1.*astype"):
        fc.infer_columns(frame, categorical="r")
    converted = frame.astype({"cut": "string", "r": "string"}).assign(month=frame.month.dt.to_timestamp())
    assert not fc.infer_columns(converted).left_out


def test_reports():
    word, hashed = (
        fc.categorical_column_with_vocabulary_list("v", ["b"]),
        fc.categorical_column_with_hash_bucket("l", 1),
    )
    layer = DenseFeatures([x, *map(fc.indicator_column, [word, hashed, fc.crossed_column(["v", "y"], 10**6)])])
    frame = FRAME.replace({"v": {"a": "<script>"}})
    for data in (frame, Dataset.from_tensor_slices(frame).batch(2)):
        report = layer.report(data)
        assert report["x"][2:] == (0.2, None, None, [("1", 2), ("3", 1), ("8", 1)])
        assert report["v"][2:] == (0.2, 0.5, 0, [("b", 2), ("<script>", 1), ("c", 1)])
        assert (report["l"].missing, report["l"].colliding, report["v_X_y"].colliding) == (1 / 6, 1, 0)
    assert (
        "50.0%" in str(report) and "<script>" not in report._repr_html_() and "&lt;script&gt;" in report._repr_html_()
    )
    assert report.to_frame().loc["v", "out_of_vocabulary"] == 0.5
    with pytest.raises(KeyError, match=r"no feature 'nope'.*'v_X_y'"):
        report["nope"]


def test_to_frame_keeps_the_index():
    frame = pd.read_csv(io.StringIO("k,x\np,1\nq,2"), index_col="k")
    assert DenseFeatures(x).to_frame(frame).to_dict() == {"x": {"p": 1, "q": 2}}


def test_many_words_are_ordered_by_count_and_then_as_bytes():
    random = np.random.default_rng(0)
    words = [
        "".join(random.choice(np.array(list("ab\0é"), object), length)) for length in random.integers(1, 20, 90_000)
    ]
    layer = nt.layers.DenseFeatures(fc.indicator_column(fc.categorical_column_with_vocabulary("a"))).adapt({"a": words})
    counts = collections.Counter(words)
    assert len(counts) > 2**15
    expected = sorted(counts, key=lambda word: (-counts[word], word.encode()))
    assert list(layer.feature_columns[0].categorical_column.vocabulary_list) == expected


def test_a_report_tells_two_readings_of_one_input_apart():
    report = DenseFeatures([x, fc.bucketized_column(fc.numeric_column("x", normalizer_fn=lambda v: -v), [0])]).report(
        FRAME
    )
    assert (report["x"].histogram[0], report["x (2)"].histogram[0]) == (("1", 2), ("-8", 1))


def test_a_report_of_only_empty_lists():
    layer = DenseFeatures(fc.indicator_column(fc.categorical_column_with_vocabulary("x"))).adapt({"x": [["a"]]})
    assert layer.report({"x": [[], []]})["x"].missing == 1


@pytest.mark.parametrize("buckets", [4, 10, 100])
def test_a_number_has_one_bucket_as_float32_as_float64_and_as_written(buckets):
    written = np.random.default_rng(0).integers(-30, 30, 1000) / 10
    narrow = written.astype(np.float32)
    layer = fit(fc.bucketized_column(x, num_buckets=buckets), x=narrow)
    for served in (written, narrow.tolist()):
        np.testing.assert_array_equal(layer({"x": served}), layer({"x": narrow}))


@pytest.mark.parametrize(
    "steps", [lambda ds: ds, lambda ds: ds.batch(7).filter(lambda *_: True), lambda ds: ds.map(lambda x, _: x)]
)
def test_columns_are_inferred_from_a_dataset_without_its_labels(steps):
    frame = pd.DataFrame({"size": np.arange(90) % 7 / 2, "town": ["Oslo", "Rome", None] * 30})
    dataset = steps(Dataset.from_tensor_slices((frame, np.arange(90) % 2)))
    assert repr(fc.infer_columns(dataset)) == repr(fc.infer_columns(frame))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("form", [lambda frame: frame, pa.table])
def test_categories_of_dates_are_inferred_as_dates(zone, form):
    frame = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", "2021-05-01", "2020-03-02"] * 30).tz_localize(zone)})
    layers = [DenseFeatures(fc.infer_columns(own)).adapt(own) for own in (frame, form(frame.astype("category")))]
    np.testing.assert_allclose(layers[1](form(frame.astype("category"))), layers[0](frame))


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        (pl.LazyFrame({"x": [1]}), "collect"),
        ([{"x": 1}], r"pd.DataFrame\(records"),
        (({"x": [1]}, [0]), "only the features"),
    ],
)
def test_what_is_not_a_table_gets_its_own_advice(table, advice):
    for use in (DenseFeatures(x), fc.infer_columns):
        with pytest.raises(InvalidArgumentError, match=advice):
            use(table)


def test_a_layer_says_how_to_pass_labels_on():
    with pytest.raises(InvalidArgumentError, match="lambda features, labels"):
        list(Dataset.from_tensor_slices(({"x": [1.0]}, [0])).batch(1).map(DenseFeatures(x)))


def test_a_function_pickles_although_its_annotations_are_undefined():
    def halved(values: OnlyForTypeCheckers, *, times=2):  # noqa: F821
        return halved(values / 2, times=times - 1) if times else values

    layer = pickle.loads(pickle.dumps(DenseFeatures(fc.numeric_column("x", normalizer_fn=halved))))
    assert layer({"x": [8.0]}).numpy().tolist() == [[2]]


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Dublin", "Australia/Sydney"])
def test_summer_time_goes_on_after_2037(zone):
    times = [
        datetime.datetime(year, month, 1, tzinfo=ZoneInfo(zone)) for year in (2037, 2038, 2150) for month in (1, 7)
    ]
    column, expected = fc.datetime_column("t", ["day", "hour"], zone), [[1, 0]] * len(times)
    for form in (times, [time.isoformat() for time in times], [f"{time:%F}" for time in times]):
        assert encode(column, t=[*form, None])[:-1].tolist() == expected
    assert encode(column, t=["9999-12-31"]).tolist() == [[31, 0]]


def test_columns_are_inferred_from_all_over_a_sorted_dataset():
    rows = Dataset.from_tensor_slices({"year": np.repeat([2019, 2020], 250_000)})
    assert [column.name for column in fc.infer_columns(rows)] == ["year_normalized"]
    with pytest.raises(InvalidArgumentError, match="num_epochs=1"):
        fc.infer_columns(rows.repeat())


@pytest.mark.parametrize(
    "normalizer",
    [lambda x: nt.cast(x > 2, nt.float32), lambda x: nt.where(x > 2, 1.0, 0.0), lambda x: x // 2],
)
def test_a_normalizer_sees_a_gap_alike_in_every_form(normalizer):
    column = fc.numeric_column("n", normalizer_fn=normalizer)
    for form in ([5, None], pd.array([5, None], "Int64"), pl.Series([5, None])):
        np.testing.assert_array_equal(encode(column, n=form), encode(column, n=pd.Series([5, None])))


@pytest.mark.parametrize("normalizer", [lambda x: x & 3, lambda x: nt.cast(x, nt.int8) - 4])
def test_a_normalizer_for_integers_still_gets_those_with_gaps(normalizer):
    np.testing.assert_array_equal(
        encode(fc.numeric_column("n", normalizer_fn=normalizer), n=[5, None]), [[1], [np.nan]]
    )


def test_a_gap_changes_no_other_rows_normalizer():
    column = fc.numeric_column("n", normalizer_fn=lambda x: x * 2654435761 * 2654435761 % 97)
    np.testing.assert_array_equal(encode(column, n=[1, None, 5])[::2], encode(column, n=[1, 5]))


def test_columns_are_inferred_from_a_generator_that_runs_once():
    once = iter(np.arange(50) % 7 / 2)
    rows = Dataset.from_generator(lambda: ({"f": value} for value in once), {"f": nt.float64}, {"f": ()})
    assert fc.infer_columns(rows)[0].name == "f_normalized"
