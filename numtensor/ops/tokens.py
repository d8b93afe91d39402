"""Ops that turn each string into a row of pieces. A missing string gives an empty row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels, ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.memory import INT64, allocate
from numtensor.ops.arguments import borrowed, operand
from numtensor.ops.each_string import by_word, in_pieces, plain_text
from numtensor.ops.string_pairs import reduce_join
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import Array, Dense, Ragged, splits_of, to_array
from numtensor.tensor.strings import BINARY, TEXT, Strings, Words, bytes_of
from numtensor.tensor.symbol import Abstract

__all__ = ["bytes_split", "split", "unicode_decode", "unicode_encode", "unicode_split"]


def to_rows(name: str, cut: Callable[..., Any], dtype: Any = object) -> Callable[..., Any]:
    """An op from a function of a flat Arrow array to ragged storage. One string gives a vector."""

    def evaluate(x: Strings, **attributes: Any) -> Any:
        rows = by_word(lambda words: in_pieces(lambda part: cut(part, **attributes), words.binary), x)
        for axis in range(len(x.shape) - 1, 0, -1):
            rows = Ragged(rows, np.arange(math.prod(x.shape[:axis]) + 1) * x.shape[axis])
        return rows if x.shape else rows.values

    op = Op(
        name,
        evaluate,
        lambda x, **_: Abstract(x.shape[:1] + (None,) * max(len(x.shape), 1), dtype, len(x.shape)),
        evaluate,
        devices=Devices.CPU,
    )

    def function(value: Any, **attributes: Any) -> Any:
        if type(value) is RaggedTensor:
            return value.with_flat_values(function(value.flat_values, **attributes))
        return apply(op, operand(value, dtypes.string), **attributes)

    return function


def _split(array: pa.Array, separator: bytes, most: int) -> Any:
    if separator:
        rows = arrow("split_pattern", array, separator, max_splits=None if most < 0 else most)
        return Ragged(Strings(Words(rows.values)), rows.offsets.to_numpy().astype(INT64))
    data, offsets = bytes_of(array)
    most = len(data) if most < 0 else min(most, len(data))
    return cut_by(kernels.text.split_on_spaces, (len(data) + len(array)) // 2, data, offsets, most)


def cut_by(kernel: Callable[..., None], most_words: int, data: Array, offsets: Array, *arguments: Any) -> Ragged:
    """The words that `kernel(data, offsets, *arguments, text, ends, splits)` finds."""
    text, splits = allocate((len(data) + 1,), data.dtype), allocate(offsets.shape, INT64)
    kernel(data, offsets, *arguments, text, ends := allocate((most_words + 2,), INT64), splits)
    return Ragged(Strings(Words.of(text[: ends[splits[-1]]], ends[: splits[-1] + 1])), splits)


def _bytes(array: pa.Array) -> Ragged:
    data, offsets = bytes_of(array)
    return Ragged(Strings(Words.of(data, np.arange(len(data) + 1))), offsets)


def as_valid_utf8(array: pa.Array, errors: str) -> pa.Array:
    try:
        array.view(TEXT).validate(full=True)
        return array
    except pa.ArrowInvalid:
        return pa.array([(text or b"").decode(errors=errors) for text in array.to_pylist()], BINARY)


def character_starts(data: Array) -> Array:
    """Where each UTF-8 character starts, and where the last ends."""
    starts = np.ones(len(data) + 1, bool)
    np.greater_equal(data.view(np.int8), -0x40, out=starts[:-1])
    return starts.nonzero()[0]


def _characters(array: pa.Array, errors: str, decode: bool) -> Ragged:
    data, offsets = bytes_of(as_valid_utf8(array, errors))
    if decode and data.max(initial=0) < 128:
        return Ragged(data.astype(np.int32), offsets)
    starts = character_starts(data)
    values: Dense
    if decode:
        values = np.frombuffer(str(data.data, "utf-8").encode("utf-32-le"), np.int32)
    else:
        values = Strings(Words.of(data, starts))
    return Ragged(values, starts.searchsorted(offsets))


_SPLIT = to_rows("split", _split)
_BYTES = to_rows("bytes_split", _bytes)
_CHARACTERS = to_rows("unicode_split", _characters)
_CODE_POINTS = to_rows("unicode_decode", _characters, np.int32)


def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """Each string's pieces, as `bytes.split` gives them: between `sep`s, or else between runs of white space."""
    return _SPLIT(input, separator=b"" if sep is None else plain_text(sep), most=whole_number("maxsplit", maxsplit))


def bytes_split(input: Any, name: str | None = None) -> Any:
    """Each string's bytes, as strings."""
    return _BYTES(input)


def _checked_errors(encoding: str, errors: str) -> str:
    if encoding.upper() not in ("UTF-8", "UTF8") or errors not in ("replace", "ignore", "strict"):
        raise InvalidArgumentError(
            f"Encoding must be 'UTF-8', and errors 'replace', 'ignore' or 'strict'; got {encoding!r} and {errors!r}."
        )
    return errors


def unicode_split(input: Any, input_encoding: str, errors: str = "replace", *, name: str | None = None) -> Any:
    """Each UTF-8 string's characters, as strings. `errors` is as for `bytes.decode`."""
    return _CHARACTERS(input, errors=_checked_errors(input_encoding, errors), decode=False)


def unicode_decode(input: Any, input_encoding: str, errors: str = "replace", *, name: str | None = None) -> Any:
    """Each UTF-8 string's characters, as int32 code points. `errors` is as for `bytes.decode`."""
    return _CODE_POINTS(input, errors=_checked_errors(input_encoding, errors), decode=True)


def _encode(x: Dense, errors: str) -> Strings:
    points = to_array(x).reshape(-1)
    bad = (points < 0) | (points > 0x10FFFF) | ((points >= 0xD800) & (points < 0xE000))
    if errors == "strict" and bad.any():
        raise InvalidArgumentError(f"{points[bad][0]} is not a Unicode character.")
    text = (np.where(bad, 0xFFFD, points) if (any_bad := bad.any()) else points).astype("<i4", copy=False)
    skips = any_bad and errors == "ignore"
    data = np.frombuffer((text[~bad] if skips else text).tobytes().decode("utf-32-le").encode(), np.uint8)
    starts = character_starts(data)
    return Strings(Words.of(data, starts[splits_of(~bad)] if skips else starts), None, x.shape)


_ENCODE = Op(
    "unicode_encode", _encode, lambda x, errors: Abstract(x.shape, object), _encode, per_value=True, devices=Devices.CPU
)


def unicode_encode(input: Any, output_encoding: str, errors: str = "replace", *, name: str | None = None) -> Any:
    """The UTF-8 string for each row of int32 code points on the last axis."""
    errors, points = _checked_errors(output_encoding, errors), borrowed(input, dtypes.int32)
    return reduce_join(ops.ragged.map_flat_values(lambda x: apply(_ENCODE, x, errors=errors), points), -1)
