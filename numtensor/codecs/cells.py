"""The text of CSV cells as values: which dtype a column has, and converting it without losing a digit."""

import re
import reprlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.ops.arguments import operand
from numtensor.ops.strings import arrow
from numtensor.tensor import dtypes
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_arrow import from_arrow
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import to_list
from numtensor.tensor.strings import bytes_of

TEXT = pa.large_string()
# Gaps among numbers. Among text they are words: NA is Namibia.
_USUAL_GAPS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]
_NOT_A_QUANTITY = r"[-+]?0[\dxX].*"
_LONGEST_EXACT_DIGITS = 15


def _grouped(mark: str) -> str:
    """Digits with `mark` for their decimal point, and the other mark or a space between thousands."""
    between = "[" + ",."[mark == ","] + "' \u00a0\u202f]"
    return rf"[-+]?(\d+|[1-9]\d?\d?({between}\d\d\d)+)({re.escape(mark)}\d*)?([eE][-+]?\d+)?"


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return arrow("match_substring_regex", text, f"^(?:{pattern})$")


def _all(text: pa.Array, pattern: str) -> bool:
    return all(arrow("all", matches(part, pattern), min_count=0).as_py() for part in (text[:64], text))


def _blanked(text: pa.Array, words: Any) -> pa.Array:
    return arrow("if_else", arrow("is_in", text, pa.array(words, TEXT)), None, text)


def trimmed(text: pa.Array, gaps: tuple[str, ...]) -> pa.Array:
    data, offsets = bytes_of(text)
    if not len(data) or not any((data.take(ends, mode="clip") <= 32).any() for ends in (offsets[:-1], offsets[1:] - 1)):
        return text
    return _blanked(arrow("ascii_trim_whitespace", text), gaps)


class Field(NamedTuple):
    """A column to read. An `inferred` dtype was chosen from the first rows, so later ones must lose nothing to it."""

    name: str
    dtype: DType
    default: Any = None
    required: bool = False
    inferred: bool = False
    decimal: str = "."

    @staticmethod
    def of_default(name: str, default: Any) -> "Field":
        """As TensorFlow describes one: by a default value, or by a dtype or an empty tensor if it is required."""
        if isinstance(default, DType | type | np.dtype):
            return Field(name, dtypes.as_dtype(default), required=True)
        value = operand(default)
        values = np.array(to_list(moved(value._concrete(), None)), object).reshape(-1)
        if len(values) > 1:
            raise InvalidArgumentError(f"The default of column {name} must be one value or a dtype; got {default!r}.")
        return Field(name, value.dtype, next(iter(values), None), required=not len(values))

    def converted(self, text: pa.Array, gaps: tuple[str, ...]) -> Any:
        try:
            values = text.view(pa.large_binary()) if self.dtype is dtypes.string else self._parsed(text, gaps)
        except pa.ArrowInvalid:
            way = "Give the column another dtype, or name the value as missing."
            shown = reprlib.repr((text.view(pa.large_binary())[0].as_py() or b"").decode(errors="replace"))
            raise DTypeError(
                f"column {self.name!r} holds {shown}, which is not "
                f"{self.dtype.name}{' like the rows before' * self.inferred}. {way}"
            ) from None
        if values.null_count and self.required:
            raise InvalidArgumentError(f"column {self.name!r} is empty, but required. Give it a default value.")
        return from_arrow(values if self.default is None else values.fill_null(self.default))

    def _parsed(self, text: pa.Array, gaps: tuple[str, ...]) -> pa.Array:
        kind = pa.from_numpy_dtype(self.dtype.dtype)
        if self.decimal == "." or not self.dtype.is_numeric:
            try:
                return self._cast(text, kind)
            except pa.ArrowInvalid:
                pass
        plain = _blanked(arrow("utf8_trim_whitespace", text), [*gaps, *_USUAL_GAPS])
        if self.dtype.is_numeric:
            plain = _in_plain_digits(plain, self.decimal)
            plain = arrow("replace_substring_regex", plain, r"^\+|\.0*$" if self.dtype.is_integer else r"^\+", "")
        return self._cast(plain, kind)

    def _cast(self, text: pa.Array, kind: pa.DataType) -> pa.Array:
        data, offsets = bytes_of(text)
        if self.dtype.is_numeric and len(data):  # Arrow would read hexadecimal, and drop the zeros of 007.
            second = data.take(offsets[:-1] + 1, mode="clip")
            odd = (second | 32 == ord("x")) | (self.inferred & (second - ord("0") < 10))
            if (odd & (data.take(offsets[:-1], mode="clip") == ord("0")) & (np.diff(offsets) > 1)).any():
                raise pa.ArrowInvalid
        values = text.cast(kind)
        if self.dtype.is_floating and kind != pa.float64():
            large = np.abs(values.to_numpy(zero_copy_only=False)) >= (2**17 if self.inferred else np.inf)
            if large.any() and not _keeps_digits(text.filter(large), kind):
                raise pa.ArrowInvalid
        return values


def _in_plain_digits(text: pa.Array, decimal: str) -> pa.Array:
    plain = arrow("replace_substring_regex", text, "[^-+eE0-9" + decimal + "]", "")
    if decimal == "," and not _all(text, _grouped(",") + "|[^.]*"):
        raise pa.ArrowInvalid
    return arrow("if_else", matches(text, _grouped(decimal)), arrow("replace_substring", plain, ",", "."), text)


def _keeps_digits(text: pa.Array, kind: pa.DataType) -> bool:
    return text.cast(kind).cast(pa.float32()).cast(TEXT).cast(pa.float64()).equals(text.cast(pa.float64()))


def distinct_values(text: pa.Array, gaps: tuple[str, ...]) -> pa.Array:
    return _blanked(arrow("utf8_trim_whitespace", text.unique()), [*gaps, *_USUAL_GAPS]).drop_null()


def decimal_mark(samples: dict[str, pa.Array], delimiter: str) -> str:
    """What the file's numbers show it to be. Where they could mean two things, the user has to say."""
    fits = {name: [mark for mark in ".," if _all(values, _grouped(mark))] for name, values in samples.items()}
    shown = {marks[0] for marks in fits.values() if len(marks) == 1}
    if shown == {"."} or (shown == {","} and delimiter != ","):
        return shown.pop()
    for name, values in samples.items():
        doubtful = values.filter(arrow("match_substring", values, ","))
        if fits[name] and len(doubtful):
            raise InvalidArgumentError(
                f"column {name!r} holds {doubtful[0].as_py()!r}, whose comma may be a decimal point or not. Say which, "
                f"with decimal=',' or decimal='.', or keep the text with dtypes={{{name!r}: nt.string}}."
            )
    return "."


def inferred_field(name: str, values: pa.Array, decimal: str, narrow: bool) -> Field:
    """The first dtype that holds each of the distinct values as it is written."""
    candidates = [dtypes.int32] * narrow + [dtypes.int64, dtypes.uint64] + [dtypes.float32] * narrow + [dtypes.float64]
    if not len(values) or arrow("any", matches(values, _NOT_A_QUANTITY)).as_py():
        candidates = []
    elif not narrow and _all(values, "(?i:true|false)"):
        return Field(name, dtypes.bool, inferred=True)
    elif not _all(values, _grouped(decimal) + r"|[-+]?(\.\d+([eE][-+]?\d+)?|(?i:inf|infinity))" * (decimal == ".")):
        candidates = []
    plain = arrow("replace_substring_regex", _in_plain_digits(values, decimal), r"^\+", "") if candidates else values
    for dtype in candidates:
        try:
            plain.cast(kind := pa.from_numpy_dtype(dtype.dtype))
        except pa.ArrowInvalid:
            continue
        if dtype.is_floating and arrow("any", matches(plain, rf"-?\d{{{_LONGEST_EXACT_DIGITS + 2},}}")).as_py():
            break
        if dtype is not dtypes.float32 or _keeps_digits(plain, kind):
            return Field(name, dtype, inferred=True, decimal=decimal)
    return Field(name, dtypes.string, inferred=True)
