"""Ops on text, lists and ids. `benchmarks/eager_ops.py` has those on plain numbers."""

import numpy as np
import pandas as pd
import polars as pl

from benchmarks import contestants
from benchmarks.sweep import inputs
from benchmarks.sweep.inputs import IDS, INTEGERS, LISTS
from benchmarks.sweep.jobs import Job, both, converted, flat_lists, on_pandas, on_polars, tensors, words_of

TEXTS = {shape: make for shape, make in inputs.texts(1000).items() if shape != "objects"}
FLOATS = {"floats": inputs.floats}


def op(shapes, tensorflow, polars=None, **more):
    """The spellings take the column `a`, and `tensorflow` serves numtensor too."""
    spellings = both(lambda tf, x: [tensorflow(tf, x["a"])])
    spellings |= {"Polars": on_polars(lambda data: [polars(data["a"])])} if polars else {}
    return Job(
        shapes, spellings | {name: on_pandas(lambda f, own=own: [own(f["a"].values)]) for name, own in more.items()}
    )


def text_methods(series):
    return series.cat if series.dtype == pl.Categorical else series.str


def padded_by_numpy(frame):
    values, splits = flat_lists(frame["a"])

    def pad():
        lengths = np.diff(splits)
        out = np.zeros((len(lengths), lengths.max()), values.dtype)
        out[np.arange(out.shape[1]) < lengths[:, None]] = values
        return [out]

    return pad


def encoded_tokens(frame):
    nt, _ = contestants.numtensor()
    encoder = nt.text.TokenTextEncoder(sorted({token for line in words_of(frame)[:1000] for token in line.split()}))
    return converted(lambda frame: tensors(nt, frame)["a"], frame, lambda x: [encoder.encode(x)])


def tokens_by_polars(frame):
    kind = pl.Enum(sorted({token for line in words_of(frame)[:1000] for token in line.split()}))
    return on_polars(lambda data: [data["a"].cast(str).str.extract_all(r"\w+").cast(pl.List(kind), strict=False)])(
        frame
    )


JOBS = {
    "strings.lower": op(TEXTS, lambda tf, s: tf.strings.lower(s, "utf-8"), lambda s: s.cast(str).str.to_lowercase()),
    "strings.strip": op(TEXTS, lambda tf, s: tf.strings.strip(s), lambda s: s.cast(str).str.strip_chars()),
    "strings.length": op(TEXTS, lambda tf, s: tf.strings.length(s, "UTF8_CHAR"), lambda s: text_methods(s).len_chars()),
    "strings.substr": op(
        TEXTS, lambda tf, s: tf.strings.substr(s, 0, 4, "UTF8_CHAR"), lambda s: text_methods(s).slice(0, 4)
    ),
    "strings.split": op(TEXTS, lambda tf, s: tf.strings.split(s, " "), lambda s: s.cast(str).str.split(" ")),
    "strings.join": op(TEXTS, lambda tf, s: tf.strings.join([s, s], "_"), lambda s: (own := s.cast(str)) + "_" + own),
    "strings.regex_replace": op(
        TEXTS,
        lambda tf, s: tf.strings.regex_replace(s, "a[b-e]", "_"),
        lambda s: s.cast(str).str.replace_all("a[b-e]", "_"),
    ),
    "strings.regex_full_match": op(
        TEXTS, lambda tf, s: tf.strings.regex_full_match(s, "[a-e].*"), lambda s: s.cast(str).str.contains("^[a-e].*$")
    ),
    "strings.to_hash_bucket_fast": op(
        TEXTS, lambda tf, s: tf.strings.to_hash_bucket_fast(s, IDS), lambda s: s.hash() % IDS
    ),
    "strings.unicode_decode": op(TEXTS, lambda tf, s: tf.strings.unicode_decode(s, "UTF-8")),
    "strings.to_number": op(
        {"numbers as text": inputs.as_text(inputs.floats)},
        lambda tf, s: tf.strings.to_number(s),
        lambda s: s.cast(pl.Float32),
    ),
    "as_string": op(
        FLOATS | {"integers": inputs.integers},
        lambda tf, x: tf.as_string(x),
        lambda x: (x.round(6) if x.dtype.is_float() else x).cast(str),
    ),
    "equal, of text": op(TEXTS, lambda tf, s: s == "abc", lambda s: s == "abc"),
    "TokenTextEncoder.encode": Job(TEXTS, {"numtensor": encoded_tokens, "Polars": tokens_by_polars}),
    "unique, of text": op(TEXTS, lambda tf, s: tf.unique(s), pandas=pd.factorize),
    "unique, of ids": op(INTEGERS, lambda tf, n: tf.unique(n), pandas=pd.factorize),
    "top_k": op(FLOATS, lambda tf, x: tf.math.top_k(x, min(10, x.shape[0])), lambda x: x.top_k(10)),
    "searchsorted": Job(
        FLOATS,
        both(lambda tf, x: [tf.searchsorted(tf.constant(np.linspace(0, 5, 100)), x["a"])])
        | {"Polars": on_polars(lambda data: [pl.Series(np.linspace(0, 5, 100)).search_sorted(data["a"])])},
    ),
    "unsorted_segment_sum": op(
        INTEGERS,
        lambda tf, n: tf.math.unsorted_segment_sum(n, n, inputs.MILLION),
        NumPy=lambda n: np.bincount(n, n, inputs.MILLION),
    ),
    "ragged to_tensor": Job(LISTS, both(lambda tf, x: [x["a"].to_tensor()]) | {"NumPy": padded_by_numpy}),
    "ragged reduce_sum": op(LISTS, lambda tf, lists: tf.reduce_sum(lists, 1), lambda lists: lists.list.sum()),
    "ragged slice": op(LISTS, lambda tf, lists: lists[:, :10], lambda lists: lists.list.head(10)),
    "ragged to_sparse": op(LISTS, lambda tf, lists: lists.to_sparse()),
}
