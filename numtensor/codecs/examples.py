"""Parsing serialised `train.Example` messages into tensors."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError, prefixed
from numtensor.kernels import threads
from numtensor.kernels.memory import INT64, allocate, copy_of
from numtensor.ops.arguments import operand, sizes_argument
from numtensor.ops.callbacks import ManyResults
from numtensor.tensor import dtypes
from numtensor.tensor.op import Devices
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import Array, Ragged, Sparse, concatenated, padded, reshaped, sparse_of, take_rows
from numtensor.tensor.strings import BINARY, Strings, Words, bytes_of, text_from
from numtensor.tensor.symbol import Abstract
from numtensor.tracing import columns

_KINDS = {dtypes.string: 1, dtypes.float32: 2, dtypes.int64: 3}  # As `kernels.examples` numbers them.


class FixedLenFeature(NamedTuple):
    """A feature with the values of one `shape`. Without a `default_value`, every example must have it."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """Any number of steps of one `shape`, padded with `default_value` in a batch. `allow_missing` must be true."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """Any number of values, as a `SparseTensor`."""

    dtype: Any


class RaggedFeature(NamedTuple):
    """Any number of values: a vector for one example, and a `RaggedTensor` for a batch."""

    dtype: Any


class _Wanted(NamedTuple):
    key: str
    form: type
    dtype: dtypes.DType
    shape: tuple[int, ...]
    default: Any

    def kind(self, batch: tuple[Any, ...]) -> Abstract:
        steps = () if self.form is FixedLenFeature else (None,)
        kind = Abstract((*batch, *steps, *self.shape), self.dtype.dtype, sparse=self.form is VarLenFeature)
        kind.ragged_rank, kind.is_row = (len(batch), not batch) if self.form is RaggedFeature else (0, False)
        return kind


def _wanted(key: str, feature: Any) -> _Wanted:
    if type(feature) not in (FixedLenFeature, FixedLenSequenceFeature, VarLenFeature, RaggedFeature):
        raise DTypeError(
            f"Feature {key!r} must be described by a FixedLenFeature or one of its siblings; got {feature!r}."
        )
    if (dtype := dtypes.as_dtype(feature.dtype)) not in _KINDS:
        raise DTypeError(f"Feature {key!r} must be of string, float32 or int64, as Examples are; got {dtype.name}.")
    if not getattr(feature, "allow_missing", True):
        raise InvalidArgumentError(f"Give the FixedLenSequenceFeature of {key!r} allow_missing=True.")
    shape, default = sizes_argument("shape", getattr(feature, "shape", ())), getattr(feature, "default_value", None)
    steps = type(feature) is FixedLenSequenceFeature
    default = ("" if dtype is dtypes.string else 0) if steps and default is None else default
    try:
        filler = None if default is None else moved(operand(default, dtype)._concrete(), None)
        if filler is not None and math.prod(filler.shape) != (1 if steps else math.prod(shape)):
            raise InvalidArgumentError(f"Shape {filler.shape} does not fit.")
    except InvalidArgumentError as error:
        raise prefixed(error, f"The default_value of feature {key!r}") from None
    return _Wanted(key, type(feature), dtype, shape, filler)


def _lists(records: pa.Array, wanted: tuple[_Wanted, ...]) -> list[tuple[Ragged, Array]]:
    """Each feature's values in each record, and which records lack it."""
    parser, (data, ends), count = kernels.examples, bytes_of(records), len(records)
    found, results = np.zeros((len(wanted), count, 3), np.int64), []
    keys = bytes_of(pa.array([own.key for own in wanted], BINARY))
    _check(parser.find_features(data, ends, *keys, np.zeros(len(wanted) + 1, np.int64), found.reshape(-1)), records)
    for own, places in zip(wanted, found, strict=True):
        kind, absent = _KINDS[own.dtype], places[:, 0] == parser.ABSENT
        if (other := ~absent & (places[:, 0] != kind)).any():
            held = list(_KINDS)[places[other][0, 0] - 1].name
            raise DTypeError(f"Feature {own.key!r} holds {held}, but is parsed as {own.dtype.name}.")
        room = int((places[:, 2] - places[:, 1]).sum()) + 1
        words, copied = allocate((1 if kind == parser.FLOATS else room,), INT64), allocate((room,), data.dtype)
        splits = np.empty(count + 1, np.int64)
        _check(parser.read_lists(data, places.reshape(-1), kind, words, copied, splits), records)
        values: Any = copy_of(words[: splits[-1] + (kind == parser.BYTES)])
        if kind != parser.INTEGERS:
            values = (
                Strings(Words(text_from(copied, values)))
                if kind == parser.BYTES
                else copied[: 4 * splits[-1]].view("<f4")
            )
        results.append((Ragged(values, splits), absent))
    return results


def _check(record: int, records: pa.Array) -> None:
    if record != kernels.examples.SOUND:
        raise InvalidArgumentError(f"The record that starts with {records[record].as_py()[:24]!r} is not an Example.")


def _all_lists(x: Strings, wanted: tuple[_Wanted, ...]) -> list[Any]:
    """For each feature, rows: dense ones for a fixed length, and otherwise ragged ones of its steps."""
    records = x.to_arrow()
    parts = threads.in_parts(lambda start, stop: _lists(records[start:stop], wanted), len(records), records.nbytes / 4)
    return [
        _shaped(own, concatenated([rows for rows, _ in found]), np.concatenate([absent for _, absent in found]))
        for own, found in zip(wanted, zip(*parts, strict=True), strict=True)
    ]


def _shaped(own: _Wanted, rows: Any, absent: Array) -> Any:
    lengths, size = rows.lengths, math.prod(own.shape)
    fixed = own.form is FixedLenFeature
    if fixed and own.default is None and absent.any():
        raise InvalidArgumentError(f"An example lacks feature {own.key!r}. Give its FixedLenFeature a default_value.")
    if (wrong := (lengths != size) & ~absent if fixed else lengths % max(size, 1) != 0).any():
        raise InvalidArgumentError(
            f"Feature {own.key!r} has {lengths[wrong][0]} values, which do not fit the shape {list(own.shape)}. "
            "Correct the shape, or use a VarLenFeature or a RaggedFeature."
        )
    if not fixed:
        return Ragged(
            reshaped(rows.values, (rows.values.shape[0] // max(size, 1), *own.shape)), rows.splits // max(size, 1)
        )
    values = reshaped(rows.values, (np.count_nonzero(~absent), *own.shape))  # type: ignore[arg-type]
    if not absent.any():
        return values
    return take_rows(concatenated([reshaped(own.default, (1, *own.shape)), values]), np.cumsum(~absent) * ~absent)


def _finished(own: _Wanted, rows: Any) -> Any:
    """One batch's rows in the feature's form."""
    if own.form is FixedLenSequenceFeature:
        return padded(rows, reshaped(own.default, ()), int(rows.lengths.max(initial=0)))
    return sparse_of(rows) if own.form is VarLenFeature else rows


def _each_example(own: _Wanted, rows: Any) -> Any:
    if own.form is not VarLenFeature:
        return rows
    places = np.arange(rows.lengths.max())[:, None]
    places.setflags(write=False)
    return columns.Listed([Sparse(places[: item.shape[0]], item, item.shape) for item in columns.elements(rows)])


def _parse(x: Strings, wanted: tuple[_Wanted, ...]) -> tuple[Any, ...]:
    pairs = zip(wanted, _all_lists(x, wanted), strict=True)
    return tuple(
        _finished(own, rows) if x.shape else next(columns.elements(_each_example(own, rows))) for own, rows in pairs
    )


def _parse_block(x: Strings, wanted: tuple[_Wanted, ...]) -> Any:
    if not math.prod(x.shape):
        return NotImplemented
    pairs, size = zip(wanted, _all_lists(x, wanted), strict=True), x.shape[-1]
    if len(x.shape) == 1:
        return tuple(_each_example(own, rows) for own, rows in pairs)
    starts = range(0, math.prod(x.shape), size)
    return tuple(
        reshaped(rows, x.shape + own.shape)
        if own.form is FixedLenFeature
        else columns.Listed([_finished(own, columns.sliced(rows, start, start + size)) for start in starts])
        for own, rows in pairs
    )


_PARSE = ManyResults("parse_example", _parse, _parse_block, Devices.CPU)


def parse_example(serialized: Any, features: Mapping[str, Any], *, name: str | None = None) -> dict[str, Any]:
    """A dict of the `features` in one serialised Example, or in a vector of them. Other features are skipped."""
    x, wanted = operand(serialized, dtypes.string), tuple(_wanted(key, features[key]) for key in sorted(features))
    if x.ndim > 1 or not wanted:
        raise InvalidArgumentError(f"parse_example takes a string or a vector, and some features; got shape {x.shape}.")
    results = _PARSE([own.kind(tuple(x.shape)) for own in wanted], x, wanted=wanted)
    return dict(zip(sorted(features), results, strict=True))


def parse_single_example(serialized: Any, features: Mapping[str, Any], *, name: str | None = None) -> dict[str, Any]:
    """`parse_example` of exactly one record."""
    if (x := operand(serialized, dtypes.string)).ndim:
        raise InvalidArgumentError(f"parse_single_example takes one string; got shape {x.shape}. Use parse_example.")
    return parse_example(x, features)
