"""A layer's file: what it keeps, what it refuses, and that version 1 still opens."""

import json
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt
from numtensor import feature_column as fc
from numtensor.errors import InvalidArgumentError
from numtensor.tracing.saved_functions import SAVED_OPS
from tests.helpers import output_of, start_python

DenseFeatures = nt.layers.DenseFeatures
VERSION_1 = Path(__file__).parent / "saved" / "version_1"
BATCH = {
    "n": [3, 1, None, 40],
    "x": [0.5, np.nan, -2.0, 7.25],
    "word": ["line\nbreak", "b", None, b"\xff"],
    "other": ["b", "c", "c", "d"],
    "list": [[0, 2], [], [1], [1, 1]],
    "weight": [[0.5, 2], [], [1], [1, 3]],
    "genres": ["a|b", "b", "", None],
    "when": ["2024-02-29T23:30:00Z", None, "1999-01-01T00:00Z", "2001-07-04T00:00Z"],
    "label": ["no", "yes", "no", "no"],
}


def every_numeric_op(x):
    matrix = nt.ensure_shape(nt.stack([x, nt.stop_gradient(nt.where(nt.is_missing(x), 1, x))], 1), [None, 2])[
        ..., ::-1
    ][:, :1]
    wide = nt.pad(nt.concat([matrix, nt.repeat(matrix, 2, 1), nt.cumsum(matrix, 1)], 1), [[0, 0], [1, 0]])
    order = nt.cast(nt.argsort(wide) + nt.searchsorted(np.array([0.0, 2]), nt.sort(wide)), "float64")
    picked = nt.gather(nt.one_hot(nt.argmax(wide, 1), 5, dtype="float64") + order, nt.range(nt.shape(x)[0]))
    kept = nt.boolean_mask(picked, [True, False, True, True, True], axis=1)
    return nt.reshape(nt.transpose(nt.reduce_sum(kept @ nt.ones([4, 2], "float64"), 1) + nt.ones_like(x)), [-1])


def every_text_op(text):
    text = nt.strings.strip(nt.strings.regex_replace(nt.strings.upper(text), "B", " B 1"))
    words = nt.strings.split(nt.strings.join([text, nt.as_string(nt.strings.length(text))], " "))
    lengths = nt.reduce_sum(nt.strings.length(words), 1) + nt.cast(nt.strings.regex_full_match(text, "C"), "int32")
    joined = nt.strings.reduce_join(nt.stack([nt.strings.reduce_join(words, 1), text], 1), 1)
    digit = nt.strings.to_number(
        nt.strings.substr(nt.as_string(nt.strings.to_hash_bucket_fast(joined, 99)), 0, 1), "int32"
    )
    return lengths + digit


def branching(n):
    return n * 2 if nt.reduce_any(n > 10) else n


def every_kind_of_column():
    scale = nt.Variable(np.float64(3))
    n, word = fc.numeric_column("n", default_value=2), fc.categorical_column_with_vocabulary("word", num_oov_buckets=2)
    items = fc.categorical_column_with_identity("list", 3, default_value=0)
    shared = [fc.categorical_column_with_hash_bucket(key, 5, nt.string) for key in ("word", "other")]
    columns = [
        fc.numeric_column("n", default_value=2, normalizer_fn=branching),
        fc.numeric_column("x", normalizer_fn=lambda x: nt.math.log1p(abs(x)) / scale),
        fc.normalized_column(fc.derived_column("sum", lambda n, x: n + x, ["n", "x"]), "median", flag_missing=True),
        fc.derived_column("numeric_ops", every_numeric_op, "x"),
        fc.derived_column("text_ops", every_text_op, "other"),
        fc.bucketized_column(n, [-np.inf, 2, 2**60 + 1]),
        fc.bucketized_column(fc.numeric_column("x"), num_buckets=3),
        fc.datetime_column("when", ["day", "hour_cos"], "Europe/Oslo"),
        fc.embedding_column(word, 2, max_norm=0.5, trainable=False),
        fc.indicator_column(word),
        fc.embedding_column(fc.weighted_categorical_column(items, "weight"), 2, "sqrtn"),
        fc.indicator_column(fc.categorical_column_with_vocabulary_list("genres", ["b", "a"], separator="|")),
        fc.indicator_column(fc.crossed_column([word, "other", items], 7, hash_key=5)),
        *fc.shared_embeddings(shared, 2),
    ]
    layer = DenseFeatures(columns, seed=1).adapt({key: values[:2] for key, values in BATCH.items()}, label="label")
    layer.adapt(BATCH, update=True)(BATCH)
    return layer


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, layer = tmp_path_factory.mktemp("saved") / "layer.nt", every_kind_of_column()
    layer.save(path)
    return path, layer


def test_output_is_bit_identical_in_a_new_process(saved):
    path, layer = saved
    script = f"""
        import numtensor as nt
        from math import nan
        layer = nt.layers.DenseFeatures.load({str(path)!r})
        print(layer({BATCH!r}).numpy().tobytes().hex(), layer.classes, len(layer.trainable_weights), len(layer.weights))
    """
    assert output_of(start_python(script)) == f"{layer(BATCH).numpy().tobytes().hex()} ['no', 'yes'] 2 3"


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64", "float16", "float32"])
def test_functions_keep_their_bits_for_each_dtype(saved, dtype):
    batch = BATCH | {"x": np.array([1, 2, 3, 99], dtype), "n": np.array([1, 2, 3, 4], dtype)}
    np.testing.assert_array_equal(DenseFeatures.load(saved[0])(batch), saved[1](batch))


def test_a_loaded_layer_is_whole(saved, tmp_path):
    layer = DenseFeatures.load(saved[0])
    layer.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved[0].read_bytes()
    assert layer._encoder.key_kinds == {"other": "text"}
    assert len(layer.adapt(BATCH | {"word": ["new"] * 4}, update=True).feature_names) == len(saved[1].feature_names) + 1


def test_version_1_opens():
    layer = DenseFeatures.load(VERSION_1 / "layer.nt")
    np.testing.assert_allclose(layer(BATCH), np.loadtxt(VERSION_1 / "layer_output.txt"), 1e-6, 1e-7)
    rows = DenseFeatures.load(VERSION_1 / "rows.nt")
    assert rows({"list": [[0, 2], [], [1]], "pair": [[1, 5], [7, 2], [0, 0]]}).numpy().tolist() == [
        [2, 5],
        [0, 7],
        [1, 0],
    ]
    assert DenseFeatures.load(VERSION_1 / "lengths.nt")({"list": [[0, 2], [], [1]]}).numpy().tolist() == [[6], [0], [3]]
    header = "".join(zipfile.Path(path, "layer.json").read_text() for path in VERSION_1.glob("*.nt"))
    assert [name for name in SAVED_OPS if f'"{name}"' not in header] == []


def test_sequence_layers(tmp_path):
    ids = fc.sequence_categorical_column_with_identity("list", 3)
    layer = nt.layers.SequenceFeatures(
        [fc.embedding_column(ids, 2), fc.sequence_numeric_column("weight", default_value=-1.0)]
    )
    layer.save(tmp_path / "layer")
    np.testing.assert_array_equal(nt.layers.SequenceFeatures.load(tmp_path / "layer")(BATCH)[0], layer(BATCH)[0])
    with pytest.raises(InvalidArgumentError, match="Use SequenceFeatures"):
        DenseFeatures.load(tmp_path / "layer")


@pytest.mark.parametrize(
    "function",
    [np.log, lambda x: x.numpy(), lambda x: x + nt.random.normal([]), lambda x: nt.numpy_function(abs, [x], x.dtype)],
)
def test_a_function_that_cannot_be_saved_is_refused(function, tmp_path):
    (tmp_path / "layer").write_text("before")
    with pytest.raises(InvalidArgumentError, match="normalizer_fn of column 'x' cannot be saved"):
        DenseFeatures(fc.numeric_column("x", normalizer_fn=function)).save(tmp_path / "layer")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("layer", "before")]


def test_an_interrupted_save_leaves_nothing(saved, tmp_path):
    with mock.patch("os.fsync", side_effect=OSError("full")), pytest.raises(OSError, match="full"):
        saved[1].save(tmp_path / "layer")
    assert not list(tmp_path.iterdir())


@given(st.data())
def test_a_cut_or_changed_file_is_refused_or_whole(saved, data):
    content, path = bytearray(saved[0].read_bytes()), saved[0].with_name("damaged")
    place = data.draw(st.integers(0, len(content) - 1) | st.integers(len(content) - 3000, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[: data.draw(st.sampled_from([place, None]))])
    try:
        np.testing.assert_array_equal(DenseFeatures.load(path)(BATCH), saved[1](BATCH))
    except InvalidArgumentError as error:
        assert "damaged" in str(error)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade"),
        ('"dimension": 2', '"dimension": 3', "must have shape"),
        ('"hash_bucket_size": 5', '"hash_bucket_size": 500', "must have shape"),
        ('"num_buckets": 3', '"num_buckets": -3', "at least"),
        ('"log1p"', '"py_function"', "not valid"),
        ('["axis", 1]', '["axis", -1]', "not valid"),
        ('"indicator_column"', '"eval"', "damaged"),
    ],
)
def test_sizes_and_names_are_checked(saved, tmp_path, old, new, message):
    with zipfile.ZipFile(saved[0]) as source, zipfile.ZipFile(tmp_path / "edited", "w") as target:
        assert old in json.dumps(json.loads(source.read("layer.json")))
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(InvalidArgumentError, match=message):
        DenseFeatures.load(tmp_path / "edited")
