"""Running a function of `Words` on strings: once for each word if they are coded, and on all threads."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.kernels import threads
from numtensor.kernels.memory import allocate
from numtensor.ops.arguments import operand
from numtensor.tensor import dtypes
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_arrow import from_arrow, from_codes
from numtensor.tensor.numbering import numbered
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import Dense, Masked, Ragged, concatenated, gpu_of, reshaped, take_runs
from numtensor.tensor.strings import TEXT, Strings, Words
from numtensor.tensor.symbol import Abstract

_NANOSECONDS_PER_STRING, _NANOSECONDS_PER_BYTE = 10, 1
_FEW_STRINGS = 64
_WORTH_JOINING = 500_000  # Nanoseconds. The pieces have to be put together again.
_SAMPLE_SIZE, _SAMPLED_FROM = 1 << 12, 1 << 15


def in_pieces(compute: Callable[[pa.Array], Any], array: pa.Array) -> Any:
    """The storage of `compute(array)`, which gives storage or an Arrow array."""

    def piece(part: pa.Array) -> Any:
        return from_arrow(result) if isinstance(result := compute(part), pa.Array) else result

    nanoseconds = (
        len(array) > _FEW_STRINGS and len(array) * _NANOSECONDS_PER_STRING + array.nbytes * _NANOSECONDS_PER_BYTE
    )
    if nanoseconds < _WORTH_JOINING:
        return piece(array)
    return concatenated(threads.in_parts(lambda start, stop: piece(array[start:stop]), len(array), nanoseconds))


def by_arrow(compute: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `Words`, from one of an Arrow array of text."""
    return lambda words, **attributes: in_pieces(lambda text: compute(text, **attributes), words.binary.view(TEXT))


def value_for_each(words: Words, dtype: np.dtype[Any], kernel: Callable[..., None], *arguments: Any) -> Dense:
    """What `kernel(bytes, offsets, *arguments, out)` finds."""
    data, offsets = words.buffers
    if words.count <= _FEW_STRINGS:
        kernel(data, offsets, *arguments, out := np.empty(words.count, dtype))
    else:
        out = allocate((words.count,), dtype)
        nanoseconds = 2 * words.count + len(data) / 16
        threads.in_parts(lambda a, b: kernel(data, offsets[a : b + 1], *arguments, out[a:b]), words.count, nanoseconds)
    return out if words.valid is None else Masked(out, words.valid)


def by_word(compute: Callable[[Words], Any], x: Strings, is_slow: bool = False) -> Any:
    """Flat storage with a value, or a ragged row, for each string. For slow work, it pays to look for repeats."""
    if is_slow and x.codes is None and x.words.count >= _SAMPLED_FROM:
        x = x.coded() if 2 * len(numbered(x.words.binary[:_SAMPLE_SIZE])[1]) < _SAMPLE_SIZE else x
    if x.codes is not None and x.words.count < x.codes.size:
        with contextlib.suppress(ValueError):  # Perhaps for a word that is not among these strings.
            found, codes = compute(x.words), x.codes.reshape(-1)
            if not isinstance(found, Ragged):
                return from_codes(codes, found)
            return take_runs(found.values, found.splits[codes], np.append(found.lengths, 0)[codes])
    return compute(x.spelled_out())


def each_string(
    name: str,
    compute: Callable[..., Any],
    result: DType | None = dtypes.string,
    *,
    is_slow: bool = False,
    on_gpu: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """An op from a function of `Words` to flat storage. Without a `result` dtype, its attribute `dtype` gives it."""

    def evaluate(x: Strings, **attributes: Any) -> Any:
        if x.codes is None and not is_slow:
            flat = compute(x.words, **attributes)
        elif on_gpu and gpu_of(x):
            return on_gpu(x, **attributes)
        else:
            flat = by_word(lambda words: compute(words, **attributes), x, is_slow)
        return flat if len(x.shape) == 1 else reshaped(flat, x.shape)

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


def plain_text(value: Any) -> bytes:
    """An argument that is one string, given as `str`, `bytes` or a tensor."""
    return value.encode() if isinstance(value, str) else operand(value, dtypes.string)._item()
