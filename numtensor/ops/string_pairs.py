"""Joining and comparing strings. A missing string gives a missing result."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels, ops
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.memory import allocate
from numtensor.ops import batching
from numtensor.ops.arguments import (
    axis_argument,
    borrowed,
    broadcast_shape,
    sizes_argument,
)
from numtensor.ops.each_string import by_word, in_pieces, plain_text, with_gaps_of
from numtensor.tensor import dtypes
from numtensor.tensor.from_arrow import arrow, from_arrow
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import (
    Array,
    Dense,
    Masked,
    reshaped,
    to_array,
)
from numtensor.tensor.strings import BINARY, Strings, Words, bytes_of, text_from
from numtensor.tensor.symbol import Abstract

__all__ = ["join", "reduce_join"]

_LONG_BYTES = 128
_MANY_COMPARED = 1 << 12


def spread_to(x: Strings, shape: tuple[int, ...]) -> pa.Array:
    return (x if x.shape == shape else Strings(x.words, np.broadcast_to(x.positions(), shape))).to_arrow()


def _spread(parts: Sequence[Any]) -> tuple[list[Any], tuple[int, ...]]:
    """Strings as Arrow operands of one length, and the shape that they broadcast to."""
    if len({part.shape for part in parts}) == 1:
        return [part.to_arrow() for part in parts], parts[0].shape
    shape = broadcast_shape("strings", *[part.shape for part in parts])

    def flat(part: Any) -> Any:
        if part.shape != shape and math.prod(part.shape) == 1:
            return part.to_arrow()[0]
        return spread_to(part, shape)

    return list(map(flat, parts)), shape


def joined_pairwise(*parts: Strings, separator: bytes = b"") -> Dense:
    arrays, shape = _spread(parts)
    join = functools.partial(arrow, "binary_join_element_wise")
    arrays.append(pa.scalar(separator, BINARY))
    # The pieces of long strings would take longer to put together than threads save.
    long = sum(part.words.mean_bytes for part in parts) > _LONG_BYTES
    return Strings(Words(join(*arrays)), None, shape) if long else reshaped(in_pieces(join, *arrays), shape)


def _equal_to(word: Array, array: pa.Array) -> Dense:
    out = allocate((len(array),), np.dtype(bool))
    kernels.text.equal_to(*bytes_of(array), word, out)
    return with_gaps_of(array, out)


def _each_equal_to(word: Array, x: Strings) -> Dense:
    if x.codes is not None and len(x.words.array) < x.codes.size and not x.words.array.null_count:
        codes = np.flatnonzero(to_array(_equal_to(word, x.words.binary))).tolist()
        if len(codes) < 2:  # Comparing codes is many times quicker than looking each up.
            found = x.codes == codes[0] if codes else np.zeros(x.shape, bool)
            return Masked(found, x.codes >= 0) if x.codes.min() < 0 else found
    return by_word(functools.partial(_equal_to, word), x)


def equal_pairwise(x: Strings, y: Strings) -> Any:
    for many, one in ((x, y), (y, x)):
        if math.prod(many.shape) > _MANY_COMPARED and math.prod(one.shape) == 1 and not one.to_arrow().null_count:
            found = _each_equal_to(bytes_of(one.to_arrow())[0], many)
            return reshaped(found, broadcast_shape("equal", x.shape, y.shape))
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
    splits, words = np.arange(math.prod(shape) + 1) * x.shape[-1] if splits is None else splits, x.to_arrow()
    if not separator and not words.null_count:  # The bytes are side by side already.
        data, offsets = bytes_of(words)
        return Strings(Words(text_from(data, offsets[splits])), None, shape)
    rows = pa.LargeListArray.from_arrays(splits, words)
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
    axes = [
        axis_argument(each, x.ndim)
        for each in (range(x.ndim)[::-1] if axis is None else sizes_argument("axis", axis, None))
    ]
    for done, each in enumerate(axes):
        x = _join_axis(x, each - sum(other < each for other in axes[:done]), plain_text(separator))
    return functools.reduce(ops.expand_dims, sorted(axes), x) if keepdims else x
