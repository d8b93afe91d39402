"""Long columns take kernels and threads where short ones take NumPy and Arrow. Both must give Python's values."""

import gc
import sys
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.kernels.memory import STREAMED_BYTES
from numtensor.tensor import frames

ROWS = 140_000


def words(distinct, letters="ab ", longest=45, gaps=0.1, rows=ROWS):
    random = np.random.default_rng(distinct)
    pool = ["".join(random.choice(list(letters), size)) for size in random.integers(0, longest, min(distinct, 2000))]
    chosen = random.zipf(1.2, rows) % distinct if distinct < ROWS else random.integers(0, distinct, rows)
    found = [pool[n % 2000] + str(n // 2000 or "") for n in chosen.tolist()]
    return [None if gap else word for word, gap in zip(found, random.random(rows) < gaps, strict=True)]


def decoded(tensor):
    return [(word and word.decode()) or (None if word is None else "") for word in tensor.numpy().tolist()]


def cells(tensor):
    return [None if value != value else value for value in nt.cast(tensor, nt.float64).numpy().tolist()]


@pytest.fixture(params=["string[pyarrow]", "category"])
def as_tensor(request):
    return lambda values: nt.constant(pd.Series([None, *values], dtype="string[pyarrow]").astype(request.param)[1:])


@pytest.mark.parametrize("distinct", [3, 50_000, 10**6])
def test_unique_numbers_values_as_they_appear(distinct, as_tensor, threads):
    text = words(distinct)
    ids = np.random.default_rng(0).integers(-distinct, distinct, ROWS)
    for values, tensor in [
        (text, as_tensor(text)),
        (ids, ids),
        (ids / 4, ids / 4),
        (ids.astype("i1"), ids.astype("i1")),
    ]:
        numbers = {}
        assert nt.unique(tensor).idx.numpy().tolist() == [numbers.setdefault(value, len(numbers)) for value in values]


@pytest.mark.parametrize("distinct", [900, 10**6])
def test_a_vocabulary_and_a_dataset_keep_every_word(distinct):
    frame = pd.DataFrame({"w": words(distinct, longest=90)})
    counts = frame.w[frame.w != ""].value_counts()
    layer = nt.layers.DenseFeatures(fc.indicator_column(fc.categorical_column_with_vocabulary("w"))).adapt(frame)
    expected = [word for _, word in sorted(zip(-counts, counts.index, strict=True))]
    assert list(layer.feature_columns[0].categorical_column.vocabulary_list) == expected
    pd.testing.assert_frame_equal(nt.data.Dataset.from_tensor_slices(frame).to_pandas(), frame, check_dtype=False)


def test_string_ops_give_what_python_gives(as_tensor, threads):
    text = words(500, "aé 日𝄞", 12, rows=30_000)
    x = as_tensor(text)

    def each(function):
        return [None if word is None else function(word) for word in text]

    assert cells(nt.strings.length(x)) == each(lambda word: len(word.encode()))
    assert cells(nt.strings.length(x, "UTF8_CHAR")) == each(len)
    assert cells(x == text[0]) == each(text[0].__eq__)
    assert decoded(nt.strings.join([x, x], "-")) == each(lambda word: f"{word}-{word}")
    assert decoded(nt.strings.substr(x + "zz", 1, 3, "UTF8_CHAR")) == each(lambda word: (word + "zz")[1:4])
    assert decoded(nt.strings.substr("zz" + x, -2, -1, "UTF8_CHAR")) == each(lambda word: ("zz" + word)[-2:])
    assert nt.strings.split(x, " ").to_list() == [[] if w is None else w.encode().split(b" ") for w in text]
    assert nt.strings.unicode_decode(x, "UTF-8").to_list() == [list(map(ord, word or "")) for word in text]
    encoder = nt.text.TokenTextEncoder(["a", "aé", "日"], oov_buckets=1 + threads)
    assert encoder.encode(x).to_list() == [encoder.encode(word or "") for word in text]
    with pytest.raises(nt.errors.InvalidArgumentError, match="Position 11 is outside"):
        nt.strings.substr(x, 11, 1, "UTF8_CHAR")


@pytest.mark.parametrize("case", ["lower", "upper"])
def test_every_letter_changes_case_as_in_python(case):
    letters = [chr(point) for point in range(sys.maxunicode // 8) if not 0xD800 <= point < 0xE000]
    text = [None, "", *letters, *(f"aÄ{letter}" for letter in letters[:2000])]
    assert decoded(getattr(nt.strings, case)(text, "utf-8")) == [word and getattr(word, case)() for word in text]


@pytest.mark.parametrize("precision", [-1, 0, 1, 2, 15, 20])
def test_floats_are_written_as_by_printf(precision):
    random = np.random.default_rng(1)
    edges = [0.0, -0.0, -1e-9, 0.5, 2.5, 0.125, 2.675, 1.005, 9.9999999, 2.0**52, 1e300, np.inf, -np.inf, np.nan]
    values = np.array(
        [*edges, *np.arange(2000) / 1000 + 5e-4, *random.normal(size=3000) * 10.0 ** random.integers(-8, 17, 3000)]
    )
    for own in (values, values[11:].astype(np.float32)):
        expected = [f"{value:.{6 if precision < 0 else precision}f}" for value in own.tolist()]
        assert decoded(nt.as_string(own, precision)) == expected


@pytest.mark.parametrize("dtype", ["Int8", "Int64", "UInt64"])
def test_integers_are_written_in_full(dtype):
    limits = np.iinfo(dtype.lower())
    values = [limits.min, None, limits.max, 0, 9, 10, 99, 100] * 50
    assert decoded(nt.as_string(nt.constant(pd.array(values, dtype)))) == [v if v is None else str(v) for v in values]


@pytest.mark.parametrize(
    "pattern",
    [
        [1, -2],
        [1, None],
        [2**40, None],
        [1, float("nan")],
        [0.5, None],
        [1, 0.5, None],
        [2**63, 1],
        [1.5, 2**70],
        ["é", None, ""],
    ],
    ids=str,
)
def test_long_lists_read_like_short_ones(pattern):
    short = nt.constant(pattern)
    for long, reference in [
        (nt.constant(pattern * 9000), short),
        (nt.constant(np.array(pattern * 9000, object)), nt.constant(np.array(pattern, object))),
    ]:
        assert long.dtype == reference.dtype
        assert repr(long[-len(pattern) :]) == repr(reference)


@pytest.mark.parametrize("stray", [True, "1", b"1", {}])
def test_a_stray_in_a_long_list_is_refused(stray):
    with pytest.raises(nt.errors.InvalidArgumentError):
        nt.constant([1] * 20_000 + [stray])


@pytest.mark.parametrize("kind", ["bool", "int16", "float32", "float64"])
def test_gaps_of_a_sliced_arrow_array_stay_in_place(kind):
    values = [None if n % 3 == 0 else n % 2 for n in range(40_000)]
    assert cells(nt.constant(pa.array(values).cast(kind)[13:])) == values[13:]


@pytest.mark.parametrize("k", [1, 7, 300])
def test_top_k_is_the_start_of_a_stable_sort(k):
    random = np.random.default_rng(k)
    rows = np.stack([random.integers(0, 50, 9000), np.arange(9000), random.random(9000), np.zeros(9000)])
    rows[2, ::2], rows[3, 3:] = np.nan, np.nan
    np.testing.assert_array_equal(nt.math.top_k(rows, k).indices, np.argsort(-rows, kind="stable")[:, :k])
    np.testing.assert_array_equal(nt.math.top_k(np.uint8(rows[0]), k).indices, np.argsort(-rows[0], kind="stable")[:k])


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_agrees_with_numpy(side):
    values = np.tile([np.nan, -np.inf, np.inf, 0, 1, 1.5, 2, 7], 40_000)
    for edges in map(np.float64, ([], [1], [-np.inf, 1, 1, 2, np.inf, np.nan])):
        np.testing.assert_array_equal(nt.searchsorted(edges, values, side), np.searchsorted(edges, values, side))


def test_ragged_rows_reduce_slice_and_spread(threads):
    lengths = np.random.default_rng(2).integers(0, 9, 80_000)
    x = nt.RaggedTensor.from_row_lengths(np.arange(lengths.sum()) % 11, lengths)
    rows = x.to_list()
    assert nt.reduce_sum(x, 1).numpy().tolist() == list(map(sum, rows))
    assert nt.reduce_max(x, 1).numpy().tolist() == [max(row, default=-(2**63)) for row in rows]
    assert cells(nt.reduce_mean(x, 1)) == [sum(row) / len(row) if row else None for row in rows]
    assert x[:, 2:-3].to_list() == [row[2:-3] for row in rows]
    assert x.to_sparse().indices.numpy().tolist() == [[i, j] for i, row in enumerate(rows) for j in range(len(row))]


@pytest.mark.parametrize("years", [3, 400])
@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns"])
def test_date_parts_agree_with_pandas(years, zone):
    seconds = np.random.default_rng(3).integers(-years * 10**7, years * 10**7 // 2, 90_000)
    times = pd.Series(pd.to_datetime(seconds, unit="s", utc=True)).mask(seconds % 7 == 0).dt.tz_convert(ZoneInfo(zone))
    parts = ["year", "month", "day", "day_of_week", "day_of_year", "hour", "minute", "second"]
    layer = nt.layers.DenseFeatures(fc.datetime_column("t", parts, zone))
    expected = np.column_stack([getattr(times.dt, part) for part in parts])
    np.testing.assert_array_equal(layer({"t": times}), expected)
    if zone == "UTC":
        np.testing.assert_array_equal(layer({"t": times.dt.strftime("%Y-%m-%d %H:%M:%S")}), expected)


def test_categories_are_remembered_only_while_they_live():
    layer = nt.layers.DenseFeatures(fc.indicator_column(fc.categorical_column_with_vocabulary_list("w", ["a", "b"])))
    gc.collect()
    before = len(frames._CATEGORIES)
    for categories in [["a", "b"], ["b", "a"]] * 20:
        row = pd.Categorical.from_codes([0], categories)
        assert layer({"w": row}).numpy().tolist() == [[categories[0] == "a", categories[0] == "b"]]
    del row
    gc.collect()
    assert len(frames._CATEGORIES) == before


def test_a_layer_without_tables_encodes_many_batches_at_once():
    frame = pd.DataFrame({"n": np.arange(1001), "w": words(5, rows=1001)})
    columns = [fc.numeric_column("n"), fc.indicator_column(fc.categorical_column_with_hash_bucket("w", 7))]
    layer = nt.layers.DenseFeatures(columns)
    encoded = nt.data.Dataset.from_tensor_slices(frame).batch(10).map(layer)
    assert "ahead of demand" not in encoded.explain()
    np.testing.assert_array_equal(np.concatenate(list(encoded)), layer(frame))


def test_parquet_text_reads_alike_whether_or_not_it_is_coded(tmp_path):
    frame = pd.DataFrame({"few": words(9, rows=20_000), "many": words(10**6, rows=20_000)})
    for part, options in enumerate([{}, {"use_dictionary": False}, {"row_group_size": 7000}]):
        (tmp_path / f"part={part}").mkdir()
        frame.to_parquet(tmp_path / f"part={part}" / "rows.parquet", **options)
    expected = pd.concat([frame.assign(part=part) for part in range(3)], ignore_index=True)
    found = nt.data.read_parquet(tmp_path).batch(999).unbatch().to_pandas()
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_a_gap_in_one_csv_column_leaves_its_neighbours_plain(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,\n")
    assert list(map(str, nt.data.read_csv(tmp_path / "t.csv").to_pandas().dtypes)) == ["int64", "Int64"]


@pytest.mark.parametrize("padding", ["", "," * 299])
def test_a_wide_csv_file_may_have_a_long_preamble(padding, tmp_path):
    notes = "".join(f"note {line}{padding}\n" for line in range(42))
    frame = pd.DataFrame(np.ones((200, 300), int)).add_prefix("c")
    (tmp_path / "t.csv").write_text(notes + frame.to_csv(index=False))
    pd.testing.assert_frame_equal(nt.data.read_csv(tmp_path / "t.csv").to_pandas(), frame)


def test_a_word_that_is_not_used_does_not_turn_text_into_bytes():
    rows = nt.data.Dataset.from_tensor_slices({"s": pa.array([b"a"] * 9 + [b"\xff"]).dictionary_encode()})
    assert rows.take(9).to_pandas()["s"].tolist() == ["a"] * 9


def test_categories_in_a_numpy_array_are_read_anew():
    array = np.array(["a", "b"], object)
    column = pd.Categorical.from_codes([0, 1], pd.Index(array, dtype=object, copy=False))
    before, array[0] = nt.constant(column), "z"
    assert decoded(before) == ["a", "b"] and decoded(nt.constant(column)) == list(column)


@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_lines_of_every_length_and_byte(ending, tmp_path):
    others = np.delete(np.arange(256, dtype=np.uint8), [10, 13])
    lines = [np.random.default_rng(size).choice(others, size % 70).tobytes() for size in range(3000)] + [b"\x0b\x8a"]
    (tmp_path / "lines").write_bytes(b"\n".join(lines) + ending)
    assert list(nt.data.TextLineDataset(tmp_path / "lines").as_numpy_iterator()) == lines


def test_large_mirrored_images_are_copied_in_order():
    images = np.random.default_rng(4).integers(0, 256, (9, 400, 500, 3), np.uint8)
    for own in (images, images[0].astype(np.float64)):
        np.testing.assert_array_equal(nt.image.flip_left_right(own) + 0, own[..., ::-1, :])


def test_the_calendar_is_pythons():
    days = np.concatenate([np.arange(-30_000, 160_000), np.arange(-719_162, 2_932_896, 997)])
    times = (days * 86_400_000_000 + days * 7_654_321_987 % 86_400_000_000).astype("datetime64[us]")
    parts = ["year", "quarter", "month", "week", "day", "dayofyear", "weekday", "hour", "minute", "second"]

    def expected(t):
        dated = t.year, (t.month + 2) // 3, t.month, t.isocalendar().week, t.day, t.timetuple().tm_yday
        return *dated, t.weekday(), t.hour, t.minute, t.second

    layer = nt.layers.DenseFeatures(nt.feature_column.datetime_column("t", parts))
    np.testing.assert_array_equal(layer({"t": times}), list(map(expected, times.tolist())))


@pytest.mark.parametrize("rows", [1, 13, 2001])
@pytest.mark.parametrize("width", [15, 16, 43])
def test_many_numbers_side_by_side(rows, width, threads):
    values, fc = np.random.default_rng(0).integers(0, 99, (rows, width)), nt.feature_column
    batch = {f"n{n:02}": column.astype(["f4", "i8", "f8"][n % 3]) for n, column in enumerate(values.T)}
    columns = [*map(fc.numeric_column, batch), fc.indicator_column(fc.categorical_column_with_identity("a", 2))]
    found = nt.layers.DenseFeatures(columns)(batch | {"a": [[1, 1]] * rows})
    np.testing.assert_array_equal(found, np.hstack([np.tile([0, 2], (rows, 1)), values]))


@pytest.mark.parametrize(
    ("dimension", "rows", "buckets"), [(31, ROWS, 5), (33, ROWS, 0), (2041, 2111, 3), (2050, 2111, 3)]
)
@pytest.mark.parametrize("text", ["str", object])
def test_an_output_beyond_the_cache_equals_its_parts(dimension, rows, buckets, text, threads):
    random = np.random.default_rng(dimension)
    frame = pd.DataFrame({"x": np.where(random.random(rows) < 0.2, np.nan, random.random(rows))})
    frame["word"], frame["tags"] = (pd.Series(words(distinct, rows=rows), dtype=text) for distinct in (40, 50))
    tags = fc.categorical_column_with_vocabulary("tags", separator=" ")
    columns = [
        fc.normalized_column(fc.numeric_column("x"), fill="mean", flag_missing=True),
        fc.embedding_column(fc.categorical_column_with_hash_bucket("word", 9), dimension),
        fc.embedding_column(tags, 2),
    ]
    columns += [fc.bucketized_column(fc.numeric_column("x"), num_buckets=buckets)] if buckets else []
    layer = nt.layers.DenseFeatures(columns).adapt(frame)
    whole, size = np.asarray(layer(frame)), rows // 9
    assert whole.nbytes >= STREAMED_BYTES
    np.testing.assert_array_equal(whole, np.concatenate([layer(frame[at : at + size]) for at in range(0, rows, size)]))


@pytest.mark.parametrize("long_share", [0.1, 0.5, 0.95])
def test_long_words_that_differ_in_one_byte_are_told_apart(long_share, threads):
    random = np.random.default_rng(3)
    long = ["x" * at + "y" + "x" * (size - at - 1) for size in (33, 40, 64, 201) for at in range(size)]
    short, known = [None, "x", "y", "x" * 32], ["x", "x" * 32, *long[::2]]
    text = np.where(random.random(ROWS) < long_share, random.choice(long, ROWS), random.choice(short, ROWS)).tolist()
    column = fc.categorical_column_with_vocabulary_list("a", known)
    layer = nt.layers.DenseFeatures(fc.embedding_column(column, 1))
    layer.set_weights([np.arange(1.0, len(known) + 1)[:, None]])
    numbers, series = {word: place for place, word in enumerate(known, 1)}, pd.Series(text, dtype="str")
    assert layer({"a": series}).numpy()[:, 0].tolist() == [numbers.get(word, 0) for word in text]
    assert decoded(nt.unique(nt.constant(series)).y) == list(dict.fromkeys(text))
