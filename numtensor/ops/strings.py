"""Ops on each string of a tensor, mostly by Arrow. A missing string gives a missing result."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels, ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import gpu as backend
from numtensor.kernels import threads
from numtensor.kernels.memory import INT64, allocate
from numtensor.ops import batching
from numtensor.ops.arguments import (
    axis_argument,
    borrowed,
    broadcast_shape,
    integers,
    operand,
    sizes_argument,
)
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_arrow import from_arrow, from_codes
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import (
    Array,
    Dense,
    Masked,
    gpu_of,
    reshaped,
    take_runs,
    to_array,
    with_gaps,
)
from numtensor.tensor.strings import Strings, Words, bytes_of, text_from
from numtensor.tensor.symbol import Abstract

__all__ = [
    "as_string",
    "join",
    "length",
    "lower",
    "reduce_join",
    "regex_full_match",
    "regex_replace",
    "strip",
    "substr",
    "to_hash_bucket_fast",
    "to_number",
    "upper",
]

_BINARY, _TEXT = pa.large_binary(), pa.large_string()
_NANOSECONDS_PER_STRING = 30
_FEW_STRINGS = 64


def arrow(function: str, *arguments: Any, **options: Any) -> Any:
    """Call one of Arrow's compute functions, which take a while to import."""
    import pyarrow.compute

    return getattr(pyarrow.compute, function)(*arguments, **options)


def _each_string(
    name: str,
    compute: Callable[..., Any],
    result: DType | None = dtypes.string,
    few: Callable[..., Any] | None = None,
    on_gpu: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """An op from a function of a flat Arrow array. Without a `result` dtype, its attribute `dtype` gives it.

    `few` does the same for a few `Strings` without gaps or codes, where calling Arrow takes longer than the work.
    """

    def flat(array: pa.Array, attributes: dict[str, Any]) -> Any:
        text = array.view(_TEXT)
        if not threads.worth_splitting(nanoseconds := len(text) * _NANOSECONDS_PER_STRING):
            return from_arrow(compute(text, **attributes))
        parts = threads.in_parts(lambda start, stop: compute(text[start:stop], **attributes), len(text), nanoseconds)
        return from_arrow(pa.concat_arrays(parts))

    def evaluate(x: Strings, **attributes: Any) -> Any:
        if on_gpu and gpu_of(x):
            return on_gpu(x, **attributes)
        if few and x.codes is None and len(array := x.words.array) <= _FEW_STRINGS and not array.null_count:
            return few(x, **attributes)
        if x.codes is not None and len(x.words.array) < x.codes.size:
            try:
                return reshaped(from_codes(x.codes.reshape(-1), flat(x.words.binary, attributes)), x.shape)  # type: ignore[arg-type]
            except ValueError:
                pass  # Perhaps for a word that is not among these strings.
        return reshaped(flat(x.to_arrow(), attributes), x.shape)

    op = Op(
        name,
        evaluate,
        lambda x, **given: Abstract(x.shape, (result or given["dtype"]).dtype),
        evaluate,
        per_value=True,
        devices=Devices.ONE if on_gpu else Devices.CPU,
    )

    def function(value: Any, **attributes: Any) -> Any:
        if type(value) is RaggedTensor:
            return value.with_flat_values(function(value.flat_values, **attributes))
        return apply(op, operand(value, dtypes.string), **attributes)

    return function


def _case(text: pa.Array, case: str, unicode: bool) -> pa.Array:
    if unicode and bytes_of(text)[0].max(initial=0) > 127:  # Arrow maps letter by letter, so "ß" would not become "SS".
        return pa.array([word and getattr(word, case)() for word in text.to_pylist()], _TEXT)
    return arrow(f"ascii_{case}", text)


def _case_of_few(x: Strings, case: str, unicode: bool) -> Strings:
    data, offsets = x.words.buffers
    if unicode:
        return Strings(Words(_case(x.words.binary.view(_TEXT), case, unicode)), None, x.shape)
    return Strings(Words(text_from(getattr(data.tobytes(), case)(), offsets)), None, x.shape)


def _is_utf8(encoding: str) -> bool:
    if encoding not in ("", "utf-8"):
        raise InvalidArgumentError(f"encoding must be '' for ASCII, or 'utf-8'; got {encoding!r}.")
    return bool(encoding)


def counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise InvalidArgumentError(f"unit must be 'BYTE' or 'UTF8_CHAR'; got {unit!r}.")
    return unit == "UTF8_CHAR"


def _parse(text: pa.Array, dtype: DType) -> pa.Array:
    kind = pa.from_numpy_dtype(dtype.dtype)
    if dtype.is_integer and (bytes_of(text)[0] | 0x20 == ord("x")).any():  # Arrow would read hexadecimal, and wrap it.
        word = text.filter(arrow("match_substring", text, "x", ignore_case=True))[0].as_py()
        raise InvalidArgumentError(f"{word!r} is not a decimal integer.")
    try:
        return arrow("ascii_trim_whitespace", text).cast(kind)
    except pa.ArrowInvalid:
        unsigned = arrow("replace_substring_regex", arrow("ascii_trim_whitespace", text), r"^\+(\d)", r"\1")
    try:
        return unsigned.cast(kind)
    except pa.ArrowInvalid as error:
        raise InvalidArgumentError(
            f"{error}. Replace such strings first, as with nt.where(x == '?', 'nan', x)."
        ) from None


def _hash(text: pa.Array, buckets: int) -> pa.Array:
    out = allocate((len(text),), INT64)
    kernels.text.hash_buckets(*bytes_of(text), buckets, out)
    return pa.Array.from_buffers(
        pa.int64(), len(out), [text.is_valid().buffers()[1] if text.null_count else None, pa.py_buffer(out)]
    )


def _hash_few(x: Strings, buckets: int) -> Array:
    out = np.empty(x.shape, INT64)
    kernels.text.hash_buckets(*x.words.buffers, buckets, out.reshape(-1))
    return out


def _hash_on_gpu(x: Any, buckets: int) -> Dense:
    data, offsets = x.words.buffers_on(gpu_of(x))
    by_word: Any = backend.sequences.hash_buckets(data, offsets, buckets)
    return with_gaps(np.concatenate([np.zeros(1, INT64), by_word])[x.codes.astype(INT64) + 1], x.codes >= 0)


_CASE = _each_string("case", _case, few=_case_of_few)
_STRIP = _each_string("strip", functools.partial(arrow, "ascii_trim_whitespace"))
_REPLACE = _each_string("regex_replace", functools.partial(arrow, "replace_substring_regex"))
_MATCH = _each_string("regex_match", functools.partial(arrow, "match_substring_regex"), dtypes.bool)
_PARSE = _each_string("to_number", _parse, None)
_HASH = _each_string("to_hash_bucket_fast", _hash, dtypes.int64, _hash_few, _hash_on_gpu)
_LENGTH = _each_string(
    "string_length",
    lambda text, characters: arrow("utf8_length" if characters else "binary_length", text).cast(pa.int32()),
    dtypes.int32,
)


def plain_text(value: Any) -> bytes:
    """An argument that is one string, given as `str`, `bytes` or a tensor."""
    return value.encode() if isinstance(value, str) else operand(value, dtypes.string)._item()


def lower(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """In lower case: ASCII letters, or with `encoding="utf-8"` all letters."""
    return _CASE(input, case="lower", unicode=_is_utf8(encoding))


def upper(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """In upper case: ASCII letters, or with `encoding="utf-8"` all letters."""
    return _CASE(input, case="upper", unicode=_is_utf8(encoding))


def strip(input: Any, name: str | None = None) -> Any:
    """Without ASCII white space at either end."""
    return _STRIP(input)


def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """The int32 length of each string, in "BYTE" or "UTF8_CHAR"."""
    return _LENGTH(input, characters=counts_characters(unit))


def regex_replace(input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None) -> Any:
    r"""Replace each match of an RE2 pattern, or only the first. `\1` in `rewrite` is the first group."""
    options = {"pattern": plain_text(pattern), "replacement": plain_text(rewrite)}
    return _REPLACE(input, **options, max_replacements=None if replace_global else 1)


def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Any:
    """Whether each whole string matches an RE2 pattern."""
    return _MATCH(input, pattern=rb"\A(?:%s)\z" % plain_text(pattern))


def to_number(input: Any, out_type: Any = dtypes.float32, name: str | None = None) -> Any:
    """Each string as a number. White space around it is allowed."""
    dtype = dtypes.as_dtype(out_type)
    if not dtype.is_numeric or dtype is dtypes.float16:
        raise DTypeError(f"to_number gives integers, float32 or float64, not {dtype.name}.")
    return _PARSE(input, dtype=dtype)


def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """Each string's FarmHash Fingerprint64, modulo `num_buckets`, as int64."""
    return _HASH(input, buckets=whole_number("num_buckets", num_buckets, 1, 2**63 - 1))


def _as_string(x: Dense, format: str) -> Dense:
    values = x.values if isinstance(x, Masked) else to_array(x)
    gaps = ~x.valid.reshape(-1) if isinstance(x, Masked) else None
    if format in ("%d", "%s"):
        text = pa.array(values.reshape(-1), mask=gaps).cast(_TEXT)
    else:
        text = pa.array([format % value for value in values.reshape(-1).tolist()], _TEXT, mask=gaps)
    return Strings(Words(text), None, x.shape)


_AS_STRING = Op(
    "as_string",
    _as_string,
    lambda x, format: Abstract(x.shape, object),
    _as_string,
    per_value=True,
    devices=Devices.CPU,
)


def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Any:
    """Numbers as C's `printf` writes them, and booleans as "true" or "false". `fill` is a flag such as "0" or "-"."""
    x = input if isinstance(input, RaggedTensor) else operand(input)
    if fill not in ("", " ", "+", "-", "0", "#") or (scientific and shortest):
        raise InvalidArgumentError("fill must be one of ' +-0#', and only one of scientific and shortest can be set.")
    if not x.dtype.is_floating and (precision >= 0 or scientific or shortest):
        raise InvalidArgumentError(f"precision, scientific and shortest are for floats, not {x.dtype.name}.")
    if not x.dtype.is_numeric and (width >= 0 or fill):
        raise InvalidArgumentError(f"width and fill are for numbers, not {x.dtype.name}.")
    letter = "s" if x.dtype.is_bool else "d" if x.dtype.is_integer else "e" if scientific else "g" if shortest else "f"
    format = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}"
    if x.dtype is dtypes.string:
        return x
    return ops.ragged.map_flat_values(lambda flat: apply(_AS_STRING, flat, format=format), x)


def _broadcast(x: Strings, shape: tuple[int, ...]) -> pa.Array:
    return (x if x.shape == shape else Strings(x.words, np.broadcast_to(x.positions(), shape))).to_arrow()


def _spread(parts: Sequence[Any]) -> tuple[list[Any], tuple[int, ...]]:
    """Strings as Arrow operands of one length, and the shape that they broadcast to."""
    shape = broadcast_shape("strings", *[part.shape for part in parts])

    def flat(part: Any) -> Any:
        if part.shape != shape and math.prod(part.shape) == 1:
            return part.to_arrow()[0]
        return _broadcast(part, shape)

    return list(map(flat, parts)), shape


def joined_pairwise(*parts: Strings, separator: bytes = b"") -> Dense:
    arrays, shape = _spread(parts)
    return Strings(Words(arrow("binary_join_element_wise", *arrays, pa.scalar(separator, _BINARY))), None, shape)


def equal_pairwise(x: Strings, y: Strings) -> Any:
    for many, one in ((x, y), (y, x)):
        if many.codes is not None and len(many.words.array) < many.codes.size and math.prod(one.shape) == 1:
            by_word = from_arrow(arrow("equal", many.words.binary, one.to_arrow()[0]))
            shape = broadcast_shape("equal", x.shape, y.shape)
            return reshaped(from_codes(many.codes.reshape(-1), by_word), shape)  # type: ignore[arg-type]
    arrays, shape = _spread((x, y))
    return reshaped(from_arrow(arrow("equal", *arrays)), shape)  # type: ignore[arg-type]


_JOIN = Op(
    "join",
    joined_pairwise,
    lambda *parts, separator: Abstract(broadcast_shape("join", *[part.shape for part in parts]), object),
    lambda *parts, separator: joined_pairwise(*batching.aligned(parts), separator=separator),  # type: ignore[arg-type]
    per_value=True,
    devices=Devices.CPU,
)


def join(inputs: Sequence[Any], separator: Any = "", name: str | None = None) -> Any:
    """The strings at each place of the tensors in `inputs`, joined."""
    parts = [borrowed(part, dtypes.string) for part in inputs]
    if RaggedTensor in map(type, parts):
        return ops.ragged.map_aligned(lambda *flat: join(flat, separator), parts)
    if not parts:
        raise InvalidArgumentError("join needs at least one tensor.")
    return apply(_JOIN, *parts, separator=plain_text(separator))


def _join_last(x: Strings, separator: bytes, splits: Array | None = None) -> Strings:
    shape = x.shape[:-1] if splits is None else (len(splits) - 1,)
    rows = pa.LargeListArray.from_arrays(
        np.arange(math.prod(shape) + 1) * x.shape[-1] if splits is None else splits, x.to_arrow()
    )
    return Strings(Words(arrow("binary_join", rows, pa.scalar(separator, _BINARY))), None, shape)


_JOIN_LAST = Op(
    "join_last", _join_last, lambda x, separator: Abstract(x.shape[:-1], object), _join_last, devices=Devices.CPU
)
_JOIN_ROWS = Op(
    "join_rows",
    lambda x, separator: _join_last(x.values, separator, x.splits),
    lambda x, separator: Abstract(x.shape[:1], object),
    devices=Devices.CPU,
)


def _join_axis(x: Any, axis: int, separator: bytes) -> Any:
    if not isinstance(x, RaggedTensor):
        return apply(_JOIN_LAST, ops.transpose(x, [*range(axis), *range(axis + 1, x.ndim), axis]), separator=separator)
    if axis > 1:
        return x.with_values(_join_axis(x.values, axis - 1, separator))
    if axis != x.ndim - 1:
        raise InvalidArgumentError("A ragged tensor's strings are joined on its last axis, a dense one, or all axes.")
    return apply(_JOIN_ROWS, x, separator=separator)


def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: Any = "", name: str | None = None
) -> Any:
    """Join the strings along one axis, along each of a list in turn, or all of them."""
    x = borrowed(inputs, dtypes.string)
    axes = [
        axis_argument(each, x.ndim)
        for each in (range(x.ndim)[::-1] if axis is None else sizes_argument("axis", axis, None))
    ]
    for done, each in enumerate(axes):
        x = _join_axis(x, each - sum(other < each for other in axes[:done]), plain_text(separator))
    return functools.reduce(ops.expand_dims, sorted(axes), x) if keepdims else x


def character_starts(data: Array) -> Array:
    """Where each UTF-8 character starts, and where the last ends."""
    return np.append(np.flatnonzero((data & 0xC0) != 0x80), len(data))


def _substr(x: Any, position: Dense, length: Dense, *, characters: bool) -> Dense:
    shape = broadcast_shape("substr", x.shape, position.shape, length.shape)
    array = _broadcast(x, shape)
    first, count = (np.broadcast_to(to_array(part), shape).reshape(-1).astype(np.int64) for part in (position, length))
    data, offsets = bytes_of(array)
    if characters:
        places = character_starts(data)
        offsets = places.searchsorted(offsets)
    sizes, valid = np.diff(offsets), array.is_valid().to_numpy(zero_copy_only=False)
    if (beyond := (abs(first) > sizes) & valid).any():
        row = int(beyond.argmax())
        raise InvalidArgumentError(f"Position {first[row]} is outside the string {array[row].as_py()!r}.")
    starts = np.where(first < 0, offsets[1:], offsets[:-1]) + first * valid
    stops = starts + np.where(count < 0, offsets[1:] - starts, np.minimum(count, offsets[1:] - starts))
    starts, stops = (places[starts], places[stops]) if characters else (starts, stops)
    pieces: Any = take_runs(data, starts, stops - starts)
    return Strings(Words(text_from(pieces.values, pieces.splits, valid)), None, shape)


_SUBSTR = Op(
    "substr",
    _substr,
    lambda *inputs, characters: Abstract(broadcast_shape("substr", *[part.shape for part in inputs]), object),
    lambda *inputs, characters: _substr(*batching.aligned(inputs), characters=characters),
    per_value=True,
    devices=Devices.CPU,
)


def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """At most `len` units of each string from `pos` on. A negative `pos` counts from the end."""
    place, count, characters = integers("pos", pos), integers("len", len), counts_characters(unit)
    return ops.ragged.map_flat_values(
        lambda x: apply(_SUBSTR, operand(x, dtypes.string), place, count, characters=characters), input
    )
