"""Ops on strings against Python's, with every string in a task of its own where there are threads."""

import re
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numtensor as nt

WORDS = st.none() | st.text("ab é日\t", max_size=5) | st.text("ab ", min_size=30, max_size=70)
COLUMNS = st.lists(WORDS, max_size=90)


@pytest.fixture(autouse=True, scope="module")
def tiny_tasks():
    with mock.patch("numtensor.kernels.threads._TASK_NANOSECONDS", 1):
        yield


def forms(words):
    """Spelled out, as a slice of a longer array, and as codes."""
    array = pa.array(["xx", *words], pa.large_string())
    return nt.constant(array[1:]), nt.gather(nt.constant(array), np.arange(1, len(array)))


def found(tensor):
    return [value.decode() if isinstance(value, bytes) else value for value in nt.tensor.storage.to_list(tensor._data)]


def each(function, *columns):
    return [None if None in row else function(*row) for row in zip(*columns, strict=True)]


@given(COLUMNS, st.integers(0, 40))
def test_parts_of_strings(words, count):
    for x in forms(words):
        assert found(nt.strings.strip(x)) == each(str.strip, words)
        assert found(nt.strings.substr(x, 0, count, "UTF8_CHAR")) == each(lambda word: word[:count], words)
        assert found(nt.strings.length(x, "UTF8_CHAR")) == each(len, words)
        assert found(nt.strings.upper(x, "utf-8")) == each(str.upper, words)


@given(COLUMNS, WORDS)
def test_pairs_of_strings(words, one):
    others, single = words[::-1], nt.constant(pa.array([one], pa.string()))
    for x, y in zip(forms(words), forms(others)[::-1], strict=True):
        joined = nt.strings.join([x, single, y], "--")
        expected = each(lambda *row: "--".join(row), words, [one] * len(words), others)
        assert found(joined) == expected
        assert found(nt.strings.length(joined, "UTF8_CHAR")) == each(len, expected)
        assert found(x == y) == each(str.__eq__, words, others)
        assert found(single == x) == found(x == single[0]) == each(str.__eq__, words, [one] * len(words))


def test_the_string_that_is_too_short_is_named():
    with pytest.raises(nt.errors.InvalidArgumentError, match="Position 2 is outside the string b'c'"):
        nt.strings.substr(["aaa"] * 99 + ["c"], 2, 1)


def test_a_pattern_on_many_repeats():
    words = ["ab", None, "b", "", "aab"] * 7000
    replaced = nt.strings.regex_replace(forms(words)[0], "a+", "_")
    assert found(replaced) == each(lambda word: re.sub("a+", "_", word), words)


@pytest.mark.parametrize("buckets", [1, 5])
def test_many_tokens_get_the_ids_of_few(buckets):
    encoder = nt.text.TokenTextEncoder(["a", "é_b", "<e>"], buckets)
    texts = ["a é_b, c<e><e>\U00020000x", "", "d a"] * 40
    for x in (*forms(texts), nt.constant(pa.array(texts).dictionary_encode())):
        assert encoder.encode(x).to_list() == list(map(encoder.encode, texts))


@pytest.mark.parametrize("count", [50, 5000, 50_000])
@pytest.mark.parametrize("widened", [False, True])
def test_a_slice_of_text_with_short_offsets(count, widened):
    words = [f"Row {n}" for n in range(count)]
    x = nt.constant(pa.array(words)[3:].cast(pa.large_string() if widened else pa.string()))
    assert found(nt.strings.lower(x)) == each(str.lower, words[3:])
    assert found(nt.strings.regex_replace(x, " ", "")) == each(lambda word: word.replace(" ", ""), words[3:])
    assert found(nt.strings.split(x, " ")[:, :1].values) == ["Row"] * (count - 3)
