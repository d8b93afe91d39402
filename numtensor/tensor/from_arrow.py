"""Arrow arrays as storage, without a copy where the layouts agree."""

import contextlib
import functools
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import bulk
from numtensor.tensor.dtypes import BY_NUMPY
from numtensor.tensor.storage import Array, Dense, Masked, Ragged, read_only, reshaped, splits_of, take_rows, with_gaps
from numtensor.tensor.strings import BINARY, TEXT, TEXT_TYPES, Strings, Words, bits_of, valid_of

_FEW_WORDS = 1 << 14
_TEXT_IDS = {kind.id for kind in TEXT_TYPES}
_PLAIN_DTYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in BY_NUMPY if dtype.kind != "O"}
_LISTS = pa.ListType, pa.LargeListType


def arrow(function: str, *arguments: Any, **options: Any) -> Any:
    """Call one of Arrow's compute functions, which take a while to import."""
    return _function(function)(*arguments, **options)


@functools.cache
def _function(name: str) -> Any:
    import pyarrow.compute

    return getattr(pyarrow.compute, name)


def from_arrow(array: pa.Array | pa.ChunkedArray) -> Dense | Ragged:
    """Times become microseconds, decimals become numbers, and a null list becomes an empty row."""
    if isinstance(array, pa.ChunkedArray):
        array = _one_chunk(array)
    kind = array.type
    if kind.id in _TEXT_IDS:
        return Strings(Words(array))
    if (dtype := _PLAIN_DTYPES.get(kind.id)) is not None:
        values: Any = bits_of(array, 1) if dtype.kind == "b" else _numbers_of(array, dtype)
        return with_gaps(values, valid_of(array)) if array.null_count else values
    if isinstance(kind, _LISTS) and len(array) and not array.null_count:
        splits = array.offsets.to_numpy().astype(np.int64, copy=False)
        first, last = splits.item(0), splits.item(-1)
        if not np.count_nonzero(splits[1:] < splits[:-1]) and 0 <= first <= last <= len(items := array.values):
            return Ragged(from_arrow(items[first:last]), splits - first)
    if isinstance(kind, pa.FixedShapeTensorType) and not array.null_count:
        cells, order = from_arrow(array.storage.flatten()), kind.permutation or []
        if order == sorted(order) and not isinstance(cells, Ragged):
            return reshaped(cells, (len(array), *kind.shape))
    if types.is_dictionary(kind):
        codes: Any = from_arrow(array.indices.cast(pa.int32()))
        codes = bulk.select(codes.valid, codes.values, -1) if isinstance(codes, Masked) else codes
        return from_codes(codes, from_arrow(array.dictionary))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType):
        values = from_arrow(array.flatten())
        if types.is_fixed_size_list(kind) and not array.null_count and not isinstance(values, Ragged):
            return reshaped(values, (len(array), kind.list_size, *values.shape[1:]))
        return Ragged(values, splits_of(array.value_lengths().fill_null(0).to_numpy()))
    return from_arrow(_as_plain_type(array))


def _numbers_of(array: pa.Array, dtype: np.dtype[Any]) -> Array:
    """Whatever a null's place holds is among them."""
    if not array.null_count:
        return array.to_numpy()
    return read_only(np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize))


def to_arrow(data: Dense) -> pa.Array:
    """The values, flattened."""
    if isinstance(data, Strings):
        return data.to_arrow()
    if isinstance(data, Masked):
        return pa.array(data.values.reshape(-1), mask=~data.valid.reshape(-1))
    return pa.array(data.reshape(-1))


def from_codes(codes: Array, categories: Dense | Ragged, lasting: bool = False) -> Dense | Ragged:
    """A categorical column. Code -1 is missing. `lasting` categories will come again."""
    count = categories.shape[0]
    if len(codes) and not bulk.all_within(codes, -1, count):
        raise InvalidArgumentError(f"Its codes do not all point at its {count} categories. Build the column again.")
    if isinstance(categories, Strings) and categories.codes is None:
        coded = Strings(categories.words, codes)
        # Ids are computed for all the words of coded strings, which a few rows would not repay.
        return coded if count <= max(len(codes), lasting * _FEW_WORDS) else Strings(Words(coded.to_arrow()))
    if not count:
        return np.full(len(codes), np.nan)
    if isinstance(categories, np.ndarray) and categories.ndim == 1 and codes.min(initial=0) >= 0:
        return take_rows(categories, codes)
    values = take_rows(categories, np.maximum(codes, 0))
    if isinstance(values, Masked):
        return with_gaps(values.values, values.valid & (codes >= 0))
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return with_gaps(values, codes >= 0)
    raise DTypeError("Its categories are lists. Use a column of lists instead.")


def _one_chunk(array: pa.ChunkedArray) -> pa.Array:
    if array.num_chunks == 1:
        return array.chunk(0)
    if not array.num_chunks:
        return pa.nulls(0, array.type)
    if array.type in (pa.string(), pa.binary()):  # Together the chunks may pass the 2 GiB of 32-bit offsets.
        array = array.cast(BINARY)
    elif types.is_dictionary(array.type):  # Arrow cannot merge dictionaries of views, or with nulls.
        words = BINARY if array.type.value_type in TEXT_TYPES else array.type.value_type
        array = pa.chunked_array([chunk.dictionary.cast(words).take(chunk.indices) for chunk in array.chunks], words)
    return array.combine_chunks()


def _as_plain_type(array: pa.Array) -> pa.Array:
    kind = array.type
    if types.is_null(kind):
        return array.cast(pa.float64())
    if types.is_fixed_size_binary(kind):
        return array.cast(BINARY)
    if types.is_decimal(kind):
        if kind.scale == 0:
            with contextlib.suppress(pa.ArrowInvalid):
                return array.cast(pa.int64())
        # Arrow's direct cast is not correctly rounded, which would move values across bucket boundaries.
        return array.cast(TEXT).cast(pa.float64())
    if types.is_timestamp(kind) or types.is_date(kind):
        return array.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    if types.is_duration(kind) or types.is_time(kind):
        return array.cast(pa.time64("us") if types.is_time(kind) else pa.duration("us"), safe=False).cast(pa.int64())
    raise DTypeError(f"Values of type {kind} cannot be held in a tensor. Convert them to text or numbers first.")
