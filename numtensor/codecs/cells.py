"""The text of CSV cells as values: which dtype a column has, and converting it without losing a digit."""

import re
import reprlib
from collections.abc import Sequence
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
USUAL_GAPS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]
_NOT_A_QUANTITY = r"[-+]?0[\dxX].*"
_LONGEST_EXACT_DIGITS = 15


def _number(marks: str) -> str:
    """Digits whose decimal point is the first of the marks. Any other, or a space, may stand between thousands."""
    between = f"[{marks[1:]}' \u00a0\u202f]"
    return rf"[-+]?(\d+|[1-9]\d?\d?({between}\d\d\d)+)({re.escape(marks[0])}\d*)?([eE][-+]?\d+)?"


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return arrow("match_substring_regex", text, f"^(?:{pattern})$")


def _all(text: pa.Array, pattern: str) -> bool:
    return all(arrow("all", matches(part, pattern), min_count=0).as_py() for part in (text[:64], text))


def blanked(text: pa.Array, words: Any) -> pa.Array:
    return arrow("if_else", arrow("is_in", text, pa.array(words, TEXT)), None, text) if words else text


def trimmed(text: pa.Array) -> pa.Array:
    data, offsets = bytes_of(text)
    if not len(data) or not any((data.take(ends, mode="clip") <= 32).any() for ends in (offsets[:-1], offsets[1:] - 1)):
        return text
    return blanked(arrow("ascii_trim_whitespace", text), [""])


class Field(NamedTuple):
    """A column to read. An `inferred` dtype was chosen from the first rows, so later ones must lose nothing to it."""

    name: str
    dtype: DType
    default: Any = None
    required: bool = False
    inferred: bool = False
    marks: str = "."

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
        if self.dtype.is_numeric and (codes := [float(gap) for gap in gaps if re.fullmatch(r"-?\d+(\.\d*)?", gap)]):
            is_code = np.isin(values.to_numpy(zero_copy_only=False), codes)  # -999 is also written -999.0.
            values = arrow("if_else", pa.array(is_code), None, values)
        if values.null_count and self.required:
            raise InvalidArgumentError(f"column {self.name!r} is empty, but required. Give it a default value.")
        return from_arrow(values if self.default is None else values.fill_null(self.default))

    def _parsed(self, text: pa.Array, gaps: tuple[str, ...]) -> pa.Array:
        kind = pa.from_numpy_dtype(self.dtype.dtype)
        if self.marks[0] == "." or not self.dtype.is_numeric:
            try:
                return self._cast(text, kind)
            except pa.ArrowInvalid:
                pass
        plain = blanked(arrow("utf8_trim_whitespace", text), [*gaps, *USUAL_GAPS])
        if self.dtype.is_numeric:
            plain = _in_plain_digits(plain, self.marks)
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


def _in_plain_digits(text: pa.Array, marks: str) -> pa.Array:
    plain = arrow("replace_substring_regex", text, f"[^-+eE0-9{marks[0]}]", "")
    if marks[0] == "," and not _all(text, _number(marks) + "|[^.]*"):
        raise pa.ArrowInvalid
    return arrow("if_else", matches(text, _number(marks)), arrow("replace_substring", plain, ",", "."), text)


def _keeps_digits(text: pa.Array, kind: pa.DataType) -> bool:
    return text.cast(kind).cast(pa.float32()).cast(TEXT).cast(pa.float64()).equals(text.cast(pa.float64()))


def distinct_values(text: pa.Array, gaps: tuple[str, ...]) -> pa.Array:
    return blanked(arrow("utf8_trim_whitespace", text.unique()), [*gaps, *USUAL_GAPS]).drop_null()


def _possible_marks(values: pa.Array) -> list[str]:
    """The ways to read all the values as numbers, apart from those with a mark for thousands that never occurs."""
    plain = {marks: _all(values, _number(marks)) for marks in ".,"}
    return [
        own if plain[own] else own + other
        for own, other in (".,", ",.")
        if plain[own] or _all(values, _number(own + other))
    ]


def number_marks(samples: dict[str, pa.Array], names: Sequence[str], delimiter: str) -> dict[str, str]:
    """Each named column's decimal point, and any mark for thousands. What could mean two things is an error."""
    possible = {name: _possible_marks(values) for name, values in samples.items()}
    shown = {ways[0][0] for ways in possible.values() if len(ways) == 1}
    has_commas, found = "," in shown and delimiter != ",", {}
    for name in names:
        ways, values = possible[name], samples[name]
        if ways == [".", ","]:  # Only whole numbers so far.
            found[name] = "," if has_commas else "."
        elif ways in ([], ["."]) or (ways == [".", ",."] and not has_commas):
            found[name] = "."
        elif "," in ways and delimiter != "," and shown == {","}:
            found[name] = ","
        elif len(ways) == 1 and _all(values, "[^,]*"):  # Such as 10.100.200.123, which stays text.
            found[name] = "."
        elif len(ways) == 1 and len(ways[0]) == 2 and arrow("any", matches(values, ".*[.,].*[.,].*")).as_py():
            found[name] = ways[0]
        elif ".," in ways and delimiter == "," and shown == {"."}:
            found[name] = ".,"
        else:
            raise InvalidArgumentError(
                f"column {name!r} holds {values.filter(matches(values, '.*[.,].*'))[0].as_py()!r}, whose mark may be a "
                f"decimal point or not. Say which it is, with read_csv's decimal=',' or decimal='.', or keep the text "
                f"with dtypes={{{name!r}: nt.string}}."
            )
    return found


def inferred_field(name: str, values: pa.Array, marks: str, narrow: bool) -> Field:
    """The first dtype that holds each of the distinct values as it is written."""
    candidates = [dtypes.int32] * narrow + [dtypes.int64, dtypes.uint64] + [dtypes.float32] * narrow + [dtypes.float64]
    if not len(values) or arrow("any", matches(values, _NOT_A_QUANTITY)).as_py():
        candidates = []
    elif not narrow and _all(values, "(?i:true|false)"):
        return Field(name, dtypes.bool, inferred=True)
    elif not _all(values, _number(marks) + r"|[-+]?(\.\d+([eE][-+]?\d+)?|(?i:inf|infinity))" * (marks[0] == ".")):
        candidates = []
    plain = arrow("replace_substring_regex", _in_plain_digits(values, marks), r"^\+", "") if candidates else values
    for dtype in candidates:
        try:
            plain.cast(kind := pa.from_numpy_dtype(dtype.dtype))
        except pa.ArrowInvalid:
            continue
        if dtype.is_floating and arrow("any", matches(plain, rf"-?\d{{{_LONGEST_EXACT_DIGITS + 2},}}")).as_py():
            break
        if dtype is not dtypes.float32 or _keeps_digits(plain, kind):
            return Field(name, dtype, inferred=True, marks=marks)
    return Field(name, dtypes.string, inferred=True)
