"""Numbers as text, and text as numbers."""

import contextlib
import re
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import threads
from numtensor.kernels.memory import INT64, allocate
from numtensor.ops.arguments import (
    operand,
)
from numtensor.ops.each_string import by_arrow, each_string
from numtensor.tensor import dtypes
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import (
    Array,
    Dense,
    Masked,
    to_array,
)
from numtensor.tensor.strings import BINARY, TEXT, Strings, Words, bytes_of, joined_text, text_from
from numtensor.tensor.symbol import Abstract

__all__ = ["as_string", "to_number"]

_MANY_NUMBERS = 256


def _parse(text: pa.Array, dtype: DType) -> pa.Array:
    kind = pa.from_numpy_dtype(dtype.dtype)
    if dtype.is_integer and (bytes_of(text)[0] | 0x20 == ord("x")).any():  # Arrow would read hexadecimal, and wrap it.
        word = text.filter(arrow("match_substring", text, "x", ignore_case=True))[0].as_py()
        raise InvalidArgumentError(f"{word!r} is not a decimal integer.")
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(kind)
    trimmed = arrow("ascii_trim_whitespace", text)
    try:
        return trimmed.cast(kind)
    except pa.ArrowInvalid:
        unsigned = arrow("replace_substring_regex", trimmed, r"^\+(\d)", r"\1")
    try:
        return unsigned.cast(kind)
    except pa.ArrowInvalid as error:
        raise InvalidArgumentError(
            f"{error}. Replace such strings first, as with nt.where(x == '?', 'nan', x)."
        ) from None


_PARSE = each_string("to_number", by_arrow(_parse), None)


def to_number(input: Any, out_type: Any = dtypes.float32, name: str | None = None) -> Any:
    """Each string as a number. White space around it is allowed."""
    dtype = dtypes.as_dtype(out_type)
    if not dtype.is_numeric or dtype is dtypes.float16:
        raise DTypeError(f"to_number gives integers, float32 or float64, not {dtype.name}.")
    return _PARSE(input, dtype=dtype)


def _fixed(values: Array, decimals: int) -> tuple[pa.Array, Array]:
    """The numbers with so many decimals, and which of them this gets wrong or might."""
    if values.dtype.kind == "f":
        scaled = np.abs(values.astype(np.float64)) * 10.0**decimals
        whole, negative = np.rint(scaled), np.signbit(values)
        # The product is rounded, so only the exact value can tell on which side of a half it is.
        unsure = ~(scaled < 2**52) | (np.abs(scaled - whole) == 0.5)
        magnitudes = np.where(unsure, 0, whole).astype(np.uint64)
    else:
        negative, unsure = values < 0, np.zeros(0, bool)
        magnitudes = (
            np.abs(values.astype(np.int64)).view(np.uint64) if values.dtype.kind == "i" else values.astype("u8")
        )
    longest = max(len(str(magnitudes.max())), decimals + 1) + 2
    text, ends = allocate((longest * len(values),), np.dtype(np.uint8)), allocate((len(values) + 1,), INT64)
    kernels.text.write_fixed(magnitudes, negative, decimals, text, ends)
    return text_from(text[: ends[-1]], ends).view(TEXT), unsure


def _written(values: Array, format: str) -> pa.Array:
    if len(values) >= _MANY_NUMBERS and (fixed := re.fullmatch(r"%(?:\.(\d|1[0-5]))?f|%d", format)):
        with np.errstate(all="ignore"):
            text, unsure = _fixed(values, int(fixed[1] or 6 * (format == "%f")))
        return arrow("replace_with_mask", text, unsure, _by_python(values[unsure], format)) if unsure.any() else text
    return pa.array(values).cast(TEXT) if format == "%s" else _by_python(values, format)


def _by_python(values: Array, format: str) -> pa.Array:
    return pa.array([format % value for value in values.tolist()], TEXT)


def _as_string(x: Dense, format: str) -> Dense:
    values = (x.values if isinstance(x, Masked) else to_array(x)).reshape(-1)
    parts = threads.in_parts(lambda start, stop: _written(values[start:stop], format), len(values), 20 * len(values))
    text = parts[0] if len(parts) == 1 else joined_text([part.view(BINARY) for part in parts])
    return Strings(Words(text_from(*bytes_of(text), x.valid) if isinstance(x, Masked) else text), None, x.shape)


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
    if isinstance(x, RaggedTensor):
        return x.with_flat_values(apply(_AS_STRING, x.flat_values, format=format))
    return apply(_AS_STRING, x, format=format)
