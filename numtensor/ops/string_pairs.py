"""Joining and comparing strings. A missing string gives a missing result."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels, ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import threads
from numtensor.kernels.memory import INT64, allocate
from numtensor.ops import batching
from numtensor.ops.arguments import (
    axis_argument,
    borrowed,
    broadcast_shape,
    sizes_argument,
)
from numtensor.ops.each_string import by_word, plain_text, value_for_each
from numtensor.tensor import dtypes
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import (
    Array,
    Dense,
    Masked,
    reshaped,
    to_array,
)
from numtensor.tensor.strings import BINARY, Strings, Words, text_from
from numtensor.tensor.symbol import Abstract

__all__ = ["join", "reduce_join"]

_BOOL, _BYTE = np.dtype(bool), np.dtype(np.uint8)


def spread_to(x: Strings, shape: tuple[int, ...]) -> Words:
    return (x if x.shape == shape else Strings(x.words, np.broadcast_to(x.positions(), shape))).spelled_out()


def _spread(name: str, parts: Sequence[Strings]) -> tuple[list[Words], tuple[int, ...], Array | None]:
    """Each part as one word or one for each element, the shape that they broadcast to, and where none is missing."""
    shape, valid = broadcast_shape(name, *[part.shape for part in parts]), None
    spread = [part.spelled_out() if math.prod(part.shape) == 1 else spread_to(part, shape) for part in parts]
    for words in spread:
        if words.valid is not None:
            valid = words.valid & (np.ones(math.prod(shape), bool) if valid is None else valid)
    return spread, shape, valid


def joined_pairwise(*parts: Strings, separator: bytes = b"") -> Dense:
    spread, shape, valid = _spread("join", parts)
    if separator:
        between = Words.one(separator)
        spread = [words for own in spread for words in (between, own)][1:]
    count, buffers = math.prod(shape), [words.buffers for words in spread]

    def bytes_before(row: int) -> int:
        return sum([row * len(data) if len(ends) == 2 else ends.item(row) for data, ends in buffers])

    table = np.array([word for data, ends in buffers for word in (id(data), id(ends), len(ends) > 2)], INT64)
    text, offsets = allocate((bytes_before(count),), _BYTE), allocate((count + 1,), INT64)
    offsets[0] = 0

    def fill(start: int, stop: int) -> None:
        first, last = start and bytes_before(start), len(text) if stop == count else bytes_before(stop)
        kernels.text.join(table, start, first, offsets[start + 1 : stop + 1], text[first:last])

    threads.in_parts(fill, count, 3 * count * len(buffers) + len(text) / 8)
    # What a missing result holds is dropped only if a kernel comes to read it.
    return Strings(Words.of(text, offsets) if valid is None else Words(text_from(text, offsets, valid)), None, shape)


def _each_equal_to(word: Words, x: Strings) -> Dense:
    def compare(words: Words) -> Dense:
        return value_for_each(words, _BOOL, kernels.text.equal, *word.buffers)

    if x.codes is not None and x.words.count < x.codes.size and x.words.valid is None:
        codes = np.flatnonzero(to_array(compare(x.words))).tolist()
        if len(codes) < 2:  # Comparing codes is many times quicker than looking each up.
            found = x.codes == codes[0] if codes else np.zeros(x.shape, bool)
            return Masked(found, x.codes >= 0) if x.codes.min() < 0 else found
    return by_word(compare, x)


def equal_pairwise(x: Strings, y: Strings) -> Any:
    for many, one in ((x, y), (y, x)):
        if not one.shape and (word := one.spelled_out()).valid is None:
            found = _each_equal_to(word, many)
            return found if found.shape == many.shape else reshaped(found, many.shape)
    spread, shape, valid = _spread("equal", (x, y))
    out = allocate((math.prod(shape),), _BOOL)
    (data, offsets), (other, other_offsets) = [words.buffers for words in sorted(spread, key=lambda own: -own.count)]

    def fill(start: int, stop: int) -> None:
        theirs = other_offsets[start : stop + 1] if len(other_offsets) > 2 else other_offsets
        kernels.text.equal(data, offsets[start : stop + 1], other, theirs, out[start:stop])

    if len(out):
        threads.in_parts(fill, len(out), 2 * len(out))
    return reshaped(out if valid is None else Masked(out, valid), shape)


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
    splits, words = np.arange(math.prod(shape) + 1) * x.shape[-1] if splits is None else splits, x.spelled_out()
    if not separator and words.valid is None:  # The bytes are side by side already.
        data, offsets = words.buffers
        return Strings(Words.of(data, offsets[splits]), None, shape)
    rows = pa.LargeListArray.from_arrays(splits, words.binary)
    return Strings(Words(arrow("binary_join", rows, pa.scalar(separator, BINARY))), None, shape)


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
    if isinstance(x, RaggedTensor) and axis is None:  # An empty row adds no separator.
        return ops.reshape(reduce_join(x.flat_values, separator=separator), [1] * x.ndim * bool(keepdims))
    axes = [
        axis_argument(each, x.ndim)
        for each in (range(x.ndim)[::-1] if axis is None else sizes_argument("axis", axis, None))
    ]
    for done, each in enumerate(axes):
        x = _join_axis(x, each - sum(other < each for other in axes[:done]), plain_text(separator))
    return functools.reduce(ops.expand_dims, sorted(axes), x) if keepdims else x
