"""Categorical columns that look their values up in a list."""

import codecs
import collections
import functools
import os
import reprlib
from collections.abc import KeysView
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.codecs.records import read_tfrecords
from numtensor.errors import DTypeError, InvalidArgumentError, NotFoundError, prefixed
from numtensor.feature_column.base import MOST_BUCKETS
from numtensor.feature_column.categorical import KeyedColumn, checked_category_dtype
from numtensor.feature_column.derived import keyed
from numtensor.feature_column.lowering import Ids, Lowering, Source
from numtensor.feature_column.vocabulary_table import VocabularyTable
from numtensor.kernels.codes import UNKNOWN
from numtensor.kernels.program import Operand
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.convert import borrowed_storage, dense, exactly
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_arrow import to_arrow
from numtensor.tensor.storage import missing_mask
from numtensor.tensor.strings import BINARY, TEXT, Strings


@dataclass(frozen=True, eq=False, repr=False)
class VocabularyListCategoricalColumn(KeyedColumn):
    vocabulary_list: tuple[Any, ...]
    dtype: DType
    default_value: int
    num_oov_buckets: int

    @property
    def vocabulary_size(self) -> int:
        return len(self.vocabulary_list)

    @property
    def num_buckets(self) -> int:
        return self.vocabulary_size + self.num_oov_buckets

    def bucket_names(self) -> list[str]:
        words = (w.decode(errors="backslashreplace") if isinstance(w, bytes) else w for w in self.vocabulary_list)
        return [f"{self.key}={word}" for word in words] + [f"{self.key}#oov{n}" for n in range(self.num_oov_buckets)]

    @functools.cached_property
    def _table(self) -> VocabularyTable:
        return VocabularyTable(self.key, self.vocabulary_list)

    def _look_up(self, lowering: Lowering, source: Source) -> Operand:
        ids = self._table.look_up(lowering, source)
        return lowering.hashed(source, self.num_oov_buckets, ids, self.vocabulary_size) if self.num_oov_buckets else ids

    def lower_ids(self, lowering: Lowering) -> Ids:
        source = self.source(lowering, self.dtype, f"its vocabulary, {reprlib.repr(self.vocabulary_list)}, is of")
        splits, ids = lowering.splits(source), lowering.each_value(source, self._look_up)
        if not self.num_oov_buckets and (tally := lowering.state.watch_vocabulary(self, source.index)) is not None:
            lowering.add(kernels.id_steps.count_matches, splits=splits, ids=ids, tally=tally)
        if self.default_value != UNKNOWN:
            lowering.add(kernels.id_steps.replace_unknown, splits=splits, default=self.default_value, ids=ids)
        return Ids(splits, ids)


@dataclass(frozen=True, eq=False, repr=False)
class VocabularyFileCategoricalColumn(VocabularyListCategoricalColumn):
    vocabulary_file: str


def categorical_column_with_vocabulary_list(
    key: Any,
    vocabulary_list: Any,
    dtype: Any = None,
    default_value: int = -1,
    num_oov_buckets: int = 0,
    *,
    separator: str | None = None,
) -> VocabularyListCategoricalColumn:
    """Ids by position in a list of strings or integers.

    An unknown value is hashed into one of `num_oov_buckets` further ids, or else gets `default_value`.
    Indicators and embeddings skip the id -1. `dtype`, if given, must be of the list's kind. With a `separator`,
    each text is a list of values.
    """
    words = checked_words(keyed(key, None)[0], vocabulary_list)
    key, origin = keyed(key, separator, integers=isinstance(words[0], int))
    kind = dtypes.string if isinstance(words[0], str | bytes) else dtypes.int64
    declared = kind if dtype is None else checked_category_dtype(key, dtype)
    if declared.is_integer != kind.is_integer:
        raise DTypeError(f"The vocabulary of {key!r} holds {words[0]!r}, which is not of its dtype, {declared.name}.")
    return VocabularyListCategoricalColumn(
        key, words, declared, *checked_unknowns(key, default_value, num_oov_buckets), origin=origin
    )


def categorical_column_with_vocabulary_file(
    key: Any,
    vocabulary_file: str | os.PathLike[str],
    vocabulary_size: int | None = None,
    dtype: Any = dtypes.string,
    default_value: int | None = None,
    num_oov_buckets: int = 0,
    file_format: str | None = None,
    *,
    separator: str | None = None,
) -> VocabularyFileCategoricalColumn:
    """Ids by line number in a UTF-8 file, which is read now. Spaces are part of an entry.

    Only the first `vocabulary_size` entries are used. `file_format="tfrecord_gzip"` reads one entry from each record.
    Unknown values and a `separator` are treated as by `categorical_column_with_vocabulary_list`.
    """
    (key, origin), path = keyed(key, separator, dtypes.as_dtype(dtype).is_integer), os.fspath(vocabulary_file)
    dtype, subject = checked_category_dtype(key, dtype), f"The vocabulary file {path!r} of {key!r}"
    entries: list[Any] = _read_entries(path, file_format, subject)
    if vocabulary_size is not None:
        entries = entries[: whole_number(f"{subject}: vocabulary_size", vocabulary_size, 1, len(entries))]
    for index, entry in enumerate(entries):
        try:
            entries[index] = int(entry) if dtype.is_integer else entry
        except ValueError:
            raise DTypeError(f"{subject} has {entry!r} on line {index + 1}, but its dtype is {dtype.name}.") from None
    unknowns = checked_unknowns(key, default_value, num_oov_buckets)
    return VocabularyFileCategoricalColumn(key, checked_words(key, entries), dtype, *unknowns, path, origin=origin)


def _read_entries(path: str, file_format: str | None, subject: str) -> list[bytes]:
    if file_format not in (None, "tfrecord_gzip"):
        raise InvalidArgumentError(f"{subject}: file_format must be None or 'tfrecord_gzip'; got {file_format!r}.")
    if not Path(path).is_file():
        raise NotFoundError(f"{subject} does not exist.")
    if file_format is not None:
        return [entry for chunk in read_tfrecords(path, "gzip") for entry in chunk.to_pylist()]
    content = Path(path).read_bytes()
    lines = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n").split(b"\n")
    if b"" in lines:
        raise InvalidArgumentError(f"{subject} has nothing on line {lines.index(b'') + 1}. Put one entry on each line.")
    return lines


def checked_words(key: str, vocabulary: Any) -> tuple[Any, ...]:
    subject = f"The vocabulary of {key!r}"
    if isinstance(vocabulary, set | frozenset):
        raise DTypeError(f"{subject} is a set, whose order changes from run to run. Pass sorted(vocabulary).")
    try:
        data = dense(borrowed_storage(list(vocabulary) if isinstance(vocabulary, KeysView | dict) else vocabulary))
        if len(data.shape) != 1 or not data.shape[0]:
            raise InvalidArgumentError(f"It must be a list of at least one value; got {reprlib.repr(vocabulary)}.")
        if missing_mask(data).any():
            raise InvalidArgumentError("It has a missing value, which never gets an id. Remove it, as with .dropna().")
        as_given = isinstance(data, Strings) or data.dtype == np.uint64
        words = listed(to_arrow(data if as_given else exactly(data, dtypes.int64)))
    except InvalidArgumentError as error:
        raise prefixed(error, subject) from None
    if len(set(words)) < len(words):
        repeated = collections.Counter(words).most_common(1)[0][0]
        raise InvalidArgumentError(f"{subject} has {repeated!r} more than once. Remove the repeats.")
    return tuple(words)


def listed(values: pa.Array) -> list[Any]:
    """Integers, or text as `str` wherever it is UTF-8."""
    if values.type != BINARY:
        return values.to_numpy().tolist()
    try:
        return values.cast(TEXT).to_numpy(zero_copy_only=False).tolist()
    except pa.ArrowInvalid:
        return list(map(decoded, values.to_pylist()))


def decoded(word: bytes) -> str | bytes:
    try:
        return word.decode()
    except UnicodeDecodeError:
        return word


def checked_unknowns(key: str, default_value: int | None, num_oov_buckets: int | None) -> tuple[int, int]:
    default = UNKNOWN if default_value is None else default_value
    default = whole_number(f"The default_value of {key!r}", default, -MOST_BUCKETS, MOST_BUCKETS)
    buckets = whole_number(f"The num_oov_buckets of {key!r}", num_oov_buckets or 0, 0, MOST_BUCKETS)
    if buckets and default != UNKNOWN:
        raise InvalidArgumentError(
            f"Give {key!r} either a default_value or num_oov_buckets for unknown values, not both."
        )
    return default, buckets
