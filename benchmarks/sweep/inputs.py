"""The shapes of input. Each function takes a number of rows, and gives a pandas frame with the columns `a` and `b`."""

import functools
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

MILLION = 1_000_000
IDS = 10_000
MOST_WIDE_ROWS = 100_000  # 50 million cells. Ten times that would be a CSV file of 5 GB.


def _two(column):
    return pd.DataFrame({key: column(np.random.default_rng(seed)) for seed, key in enumerate("ab")})


@functools.cache
def _words(distinct, letters, shortest, longest):
    random = np.random.default_rng(distinct)
    points = np.array(list(map(ord, letters)), np.uint32)[random.integers(0, len(letters), (distinct, longest))]
    points[np.arange(longest) >= random.integers(shortest, longest + 1, (distinct, 1))] = 0
    return pd.Index(points.view(f"U{longest}")[:, 0], dtype="str").unique()


def text(rows, distinct, letters="abcdefghiKLMNO ", lengths=(6, 18), dtype="str", missing=0.0):
    words = _words(distinct, letters, *lengths)

    def column(random):
        codes = np.where(random.random(rows) < missing, -1, random.integers(0, len(words), rows))
        codes[0] = 0
        values = pd.Series(pd.Categorical.from_codes(codes, words))
        return values if dtype == "category" else values.astype("str").astype(dtype)

    frame = _two(column)
    frame.attrs["words"] = lambda: words  # pandas copies attributes deeply, on every access to a column.
    return frame


def texts(distinct, many=True):
    shapes = {
        "short text": partial(text, distinct=distinct),
        "200-byte text": partial(text, distinct=distinct, lengths=(180, 220)),
        "non-ASCII text": partial(text, distinct=distinct, letters="aéßÖжЩ日本語 "),
        "objects": partial(text, distinct=distinct, dtype=object),
        "Categorical": partial(text, distinct=distinct, dtype="category"),
        "half missing": partial(text, distinct=distinct, missing=0.5),
    }
    return shapes | ({"a million values": partial(text, distinct=MILLION)} if many else {})


def floats(rows, missing=0.0):
    return _two(
        lambda random: np.where(random.random(rows) < missing * (rows > 1), np.nan, random.lognormal(size=rows))
    )


def integers(rows, distinct=IDS):
    return _two(lambda random: random.integers(0, distinct, rows))


def wide(rows):
    rows = min(rows, MOST_WIDE_ROWS)
    return pd.DataFrame(np.random.default_rng(1).random((500, rows), np.float32).T).add_prefix("x")


def _lists(values, lengths):
    lists = pa.LargeListArray.from_arrays(np.concatenate([[0], lengths.cumsum()]), values)
    return pd.Series(pd.arrays.ArrowExtensionArray(lists))


def lists(rows):
    """Lists of 50 ids on average in `a`, and their weights in `b`."""
    random = np.random.default_rng(2)
    lengths = random.integers(40, 61, rows)
    ids, weights = random.integers(0, IDS, lengths.sum()), random.random(lengths.sum(), np.float32) + 0.5
    return pd.DataFrame({"a": _lists(ids, lengths), "b": _lists(weights, lengths)})


def times(rows):
    return _two(lambda random: pd.to_datetime(random.integers(9 * 10**8, 18 * 10**8, rows), unit="s"))


def as_text(make):
    return lambda rows: make(rows).astype("str")


def tags(rows):
    frame = text(rows, 30, letters="abcdefgh")
    return frame.assign(a=frame.a + "|" + frame.b)


def mixed(rows):
    """Four numbers, of which one has gaps, and four columns of words."""
    words = [text(rows, distinct, "abcdefgh-") for distinct in (5, 12)]
    frame = pd.concat([floats(rows, 0.1), integers(rows, 90), *words], axis=1)
    return frame.set_axis(["n0", "n1", "n2", "n3", "s0", "s1", "s2", "s3"], axis=1)


NUMBERS = {
    "floats": floats,
    "half missing": partial(floats, missing=0.5),
    "nullable integers": lambda rows: (floats(rows, 0.5) * 100).round().astype("Int64"),
    "500 columns": wide,
}
INTEGERS = {"integers": integers, "a million values": partial(integers, distinct=MILLION)}
LISTS = {"lists of 50 ids": lists}
MIXED = {"mixed table": mixed}
TABLES = MIXED | {"500 columns": wide} | texts(1000)
