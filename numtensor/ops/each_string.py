"""Running a function of an Arrow array on strings: once for each word if they are coded, and on all threads."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.kernels import threads
from numtensor.ops.arguments import (
    operand,
)
from numtensor.tensor import dtypes
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_arrow import from_arrow, from_codes
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import (
    Array,
    Dense,
    Masked,
    Ragged,
    concatenated,
    gpu_of,
    reshaped,
    take_runs,
)
from numtensor.tensor.strings import TEXT, Strings, valid_of
from numtensor.tensor.symbol import Abstract

_NANOSECONDS_PER_STRING, _NANOSECONDS_PER_BYTE = 10, 1
_FEW_STRINGS = 64


def in_pieces(compute: Callable[..., Any], *arrays: Any) -> Any:
    """The storage of `compute(*arrays)`, which gives storage or an Arrow array. Scalars go to every piece."""

    def piece(*given: Any) -> Any:
        return from_arrow(result) if isinstance(result := compute(*given), pa.Array) else result

    whole = next((array for array in arrays if isinstance(array, pa.Array)), None)
    if whole is None or len(whole) <= _FEW_STRINGS:
        return piece(*arrays)
    nanoseconds = len(whole) * _NANOSECONDS_PER_STRING + whole.nbytes * _NANOSECONDS_PER_BYTE

    def part(start: int, stop: int) -> Any:
        return piece(*[array[start:stop] if isinstance(array, pa.Array) else array for array in arrays])

    return concatenated(threads.in_parts(part, len(whole), nanoseconds))


def by_word(compute: Callable[[pa.Array], Any], x: Strings) -> Any:
    """Flat storage with a value, or a ragged row, for each string."""
    if x.codes is not None and len(x.words.array) < x.codes.size:
        with contextlib.suppress(ValueError):  # Perhaps for a word that is not among these strings.
            found, codes = in_pieces(compute, x.words.binary), x.codes.reshape(-1)
            if not isinstance(found, Ragged):
                return from_codes(codes, found)
            starts = found.splits[codes]
            return take_runs(found.values, starts, np.append(np.diff(found.splits), 0)[codes])
    return in_pieces(compute, x.to_arrow())


def each_string(
    name: str,
    compute: Callable[..., Any],
    result: DType | None = dtypes.string,
    few: Callable[..., Any] | None = None,
    on_gpu: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """An op from a function of flat Arrow text. Without a `result` dtype, its attribute `dtype` gives it.

    `few` does the same for a few `Strings` without gaps or codes, where calling Arrow takes longer than the work.
    """

    def evaluate(x: Strings, **attributes: Any) -> Any:
        if on_gpu and gpu_of(x):
            return on_gpu(x, **attributes)
        if few and x.codes is None and len(array := x.words.array) <= _FEW_STRINGS and not array.null_count:
            return few(x, **attributes)
        flat = by_word(lambda array: compute(array.view(TEXT), **attributes), x)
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


def with_gaps_of(text: pa.Array, values: Array) -> Dense:
    return Masked(values, valid_of(text)) if text.null_count else values


def plain_text(value: Any) -> bytes:
    """An argument that is one string, given as `str`, `bytes` or a tensor."""
    return value.encode() if isinstance(value, str) else operand(value, dtypes.string)._item()
