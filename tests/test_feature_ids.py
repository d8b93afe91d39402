"""Ids and embeddings against plain Python."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt
from numtensor import feature_column as fc
from tests import reference
from tests.helpers import counting_table, encode, ids

HUGE = 2**61 - 1

words = st.text("abé ", max_size=3) | st.text("ab", min_size=31, max_size=34) | st.text(max_size=70)
integers = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)


def rows_of(values, rows=None):
    return st.lists(st.lists(st.none() | values, max_size=4), min_size=rows or 1, max_size=rows or 6)


def known(found):
    return sorted(value for value in found if value >= 0)


def single_ids(column, **batch):
    """For columns too wide for SciPy's list-of-lists format."""
    return nt.layers.DenseFeatures(fc.indicator_column(column)).sparse(batch).indices.tolist()


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
def test_fingerprint_of_every_length_to_300(kind):
    random = np.random.default_rng(0)
    texts = [random.bytes(length) for length in range(301) for _ in range(3)]
    # A cross is the one column that hashes the empty string too.
    found = single_ids(fc.crossed_column(["s", "n"], HUGE), s=pa.array(texts, kind), n=np.ones(len(texts), int))
    assert found == [reference.crossed([[reference.fingerprint(text)], [1]], HUGE)[0] for text in texts]
    found = single_ids(fc.categorical_column_with_hash_bucket("s", HUGE), s=pa.array(texts, kind))
    assert found == [reference.fingerprint(text) % HUGE for text in texts if text]


def test_published_vectors():
    colours = fc.categorical_column_with_vocabulary_list("c", ["red", "green", "blue"], num_oov_buckets=97)
    hashed = fc.categorical_column_with_hash_bucket("v", 1000)
    assert reference.cat(1, 2) == 0xC89A2574412AC8E4
    assert ids(hashed, v=["normal"]) + ids(hashed, v=[-42]) + ids(colours, c=["pink"]) == [[583], [718], [9]]
    assert ids(fc.crossed_column(["s", "n"], 1000), s=["cat"], n=[-5]) == [[325]]


@given(rows_of(words) | rows_of(integers), st.integers(1, 5000))
def test_hash_buckets(rows, buckets):
    found = ids(fc.categorical_column_with_hash_bucket("v", buckets), v=rows)
    assert found == [sorted(reference.hashed(row, buckets)) for row in rows]


@given(
    st.sampled_from([words, integers]).flatmap(lambda v: st.tuples(st.lists(v, unique=True), rows_of(v), st.just(v))),
    st.sampled_from([0, 7]),
    st.data(),
)
def test_vocabularies(drawn, oov, data):
    vocabulary, rows, values = drawn
    vocabulary = vocabulary or [data.draw(values)]
    rows = [*rows, vocabulary]
    found = ids(fc.categorical_column_with_vocabulary_list("v", vocabulary, num_oov_buckets=oov), v=rows)
    assert found == [known(reference.looked_up(row, vocabulary, oov)) for row in rows]


def test_large_vocabulary_of_words_that_differ_late(threads):
    vocabulary = [f"{'x' * (n % 60)}{n}" for n in range(100_000)]
    order = np.random.default_rng(0).permutation(120_000)
    found = single_ids(
        fc.categorical_column_with_vocabulary_list("v", vocabulary, default_value=0),
        v=[f"{'x' * (n % 60)}{n}" for n in order],
    )
    assert found == np.where(order < 100_000, order, 0).tolist()


@given(st.lists(st.floats(-9, 9), min_size=1, unique=True).map(sorted), st.data())
def test_buckets(boundaries, data):
    numbers = data.draw(
        st.sampled_from([st.integers(-10, 10), st.floats(allow_nan=False) | st.sampled_from(boundaries)])
    )
    values = data.draw(st.lists(st.none() | numbers, min_size=1))
    found = ids(fc.bucketized_column(fc.numeric_column("x"), boundaries), x=values)
    assert found == [reference.bucketized([value], boundaries) for value in values]


@given(rows_of(words, 4), rows_of(integers, 4), rows_of(st.sampled_from(["a", "b", "z", ""]), 4))
def test_crosses(texts, numbers, letters):
    vocabulary = fc.categorical_column_with_vocabulary_list("v", ["a", "b"])
    found = ids(fc.crossed_column(["s", vocabulary, "n"], 997), s=texts, n=numbers, v=letters)
    parts = [
        [reference.looked_up(v, ["a", "b"]), reference.raw(s), reference.raw(n)]
        for s, n, v in zip(texts, numbers, letters, strict=True)
    ]
    assert found == [sorted(reference.crossed(row, 997)) for row in parts]


def test_rows_longer_than_a_tile():
    rows = [[1], list(range(50_000)), [], [2, 3]]
    found = ids(fc.crossed_column(["a", "b"], 101), a=rows, b=[[7, 8]] * 4)
    assert found == [sorted(reference.crossed([row, [7, 8]], 101)) for row in rows]


@given(
    st.lists(st.lists(st.tuples(st.integers(-1, 4), st.integers(-2, 4)), max_size=5), min_size=1, max_size=5),
    st.sampled_from(["sum", "mean", "sqrtn"]),
    st.sampled_from([None, 20.0]),
    st.sampled_from([1, 8, 19, 75]),
    st.booleans(),
)
def test_embeddings(rows, combiner, max_norm, dimension, weighted):
    column = fc.categorical_column_with_identity("n", 5)
    column = fc.weighted_categorical_column(column, "w") if weighted else column
    embedded = fc.embedding_column(column, dimension, combiner, counting_table, max_norm=max_norm)
    found = encode(embedded, n=[[n for n, _ in row] for row in rows], w=[[w for _, w in row] for row in rows])
    table = counting_table((5, dimension)).astype(float)
    table *= np.minimum(1, (max_norm or math.inf) / np.linalg.norm(table, axis=1, keepdims=True))
    for row, got in zip(rows, found, strict=True):
        pairs = [(n, w if weighted else 1) for n, w in row if n >= 0 and (w > 0 or combiner == "sum" or not weighted)]
        divisor = {"sum": 1, "mean": sum(w for _, w in pairs), "sqrtn": math.hypot(*(w for _, w in pairs))}[combiner]
        want = sum((w * table[n] for n, w in pairs), np.zeros(dimension)) / (divisor or 1)
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-4)


def test_uint64_ids_stay_exact_and_hash_as_unsigned_text():
    numbers = [2**63 + 5, 2**64 - 1, 3]
    column = np.array(numbers, np.uint64)
    assert ids(fc.categorical_column_with_hash_bucket("n", 1000), n=column) == [
        [reference.fingerprint(str(number)) % 1000] for number in numbers
    ]
    vocabulary = fc.categorical_column_with_vocabulary_list("n", [2**64 - 1, 2**63 + 4, 2**63 + 5])
    assert ids(vocabulary, n=column) == [[2], [0], []]
    assert ids(vocabulary, n=column.view(np.int64)) == [[], [], []]
    assert ids(vocabulary, n=pa.array([None, 2**63 + 5], pa.uint64())) == [[], [2]]


@pytest.mark.parametrize(
    "content",
    [b"a\nb c\n", b"a\r\nb c\r\n", b"\xef\xbb\xbfa\nb c", b"a\nb c\n\n\n"],
    ids=["lf", "crlf", "bom", "blank"],
)
def test_vocabulary_file_as_editors_save_it(tmp_path, content):
    (tmp_path / "words").write_bytes(content)
    column = fc.categorical_column_with_vocabulary_file("s", tmp_path / "words")
    assert column.vocabulary_list == ("a", "b c")
    assert ids(column, s=["b c", "a", "b"]) == [[1], [0], []]
