"""The text of CSV cells as values, converted without losing a digit."""

import contextlib
import re
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.ops.arguments import operand
from numtensor.tensor import dtypes
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_arrow import arrow, from_arrow
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import Masked, slice_rows, to_list, with_gaps
from numtensor.tensor.strings import BINARY, TEXT, bytes_of

# Gaps among numbers. Among text they are words: NA is Namibia.
USUAL_GAPS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]
_FEW_CELLS = 64
_SHORT_COLUMN = 1 << 13


def number_pattern(marks: str) -> str:
    """Digits whose decimal point is the first of the marks. Any other, or a space, may stand between thousands."""
    between = f"[{marks[1:]}' \u00a0\u202f]"
    return rf"[-+]?(\d+|[1-9]\d?\d?({between}\d\d\d)+)({re.escape(marks[0])}\d*)?([eE][-+]?\d+)?"


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return arrow("match_substring_regex", text, f"^(?:{pattern})$")


def _each_matches(text: pa.Array, pattern: str) -> Any:
    """Arrow compiles the pattern on each call, which takes longer than Python does for a few cells."""
    if len(text) > _FEW_CELLS:
        return arrow("unique", matches(text, pattern)).drop_null().to_pylist()
    return map(re.compile(pattern, re.ASCII).fullmatch, text.drop_null().to_pylist())


def all_match(text: pa.Array, pattern: str) -> bool:
    return all(_each_matches(text, pattern))


def any_matches(text: pa.Array, pattern: str) -> bool:
    return any(_each_matches(text, pattern))


def blanked(text: pa.Array, words: Any) -> pa.Array:
    return arrow("if_else", arrow("is_in", text, pa.array(words, TEXT)), None, text) if words else text


def trimmed(text: pa.Array) -> pa.Array:
    data, offsets = bytes_of(text)
    if not len(data) or not any((data.take(ends, mode="clip") <= 32).any() for ends in (offsets[:-1], offsets[1:] - 1)):
        return text
    text = arrow("ascii_trim_whitespace", text)
    return blanked(text, [""]) if np.count_nonzero(np.diff(bytes_of(text)[1]) == 0) > text.null_count else text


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
            values = text.view(BINARY) if self.dtype is dtypes.string else self._parsed(text, gaps)
        except pa.ArrowInvalid:
            way = "Give the column another dtype, or name the value as missing."
            shown = reprlib.repr((text.view(BINARY)[0].as_py() or b"").decode(errors="replace"))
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
            plain = in_plain_digits(plain, self.marks)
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
            if large.any() and not keeps_digits(text.filter(large), kind):
                raise pa.ArrowInvalid
        return values


def in_plain_digits(text: pa.Array, marks: str) -> pa.Array:
    plain = arrow("replace_substring_regex", text, f"[^-+eE0-9{marks[0]}]", "")
    if marks[0] == "," and not all_match(text, number_pattern(marks) + "|[^.]*"):
        raise pa.ArrowInvalid
    return arrow("if_else", matches(text, number_pattern(marks)), arrow("replace_substring", plain, ",", "."), text)


def keeps_digits(text: pa.Array, kind: pa.DataType) -> bool:
    return text.cast(kind).cast(pa.float32()).cast(TEXT).cast(pa.float64()).equals(text.cast(pa.float64()))


def converted_together(fields: Sequence[Field], texts: Sequence[pa.Array], gaps: tuple[str, ...]) -> list[Any]:
    """Each column's storage. Short columns of one kind are converted as one, because the calls outweigh the work."""
    rows = len(texts[0])
    found: dict[int, Any] = {}
    groups: dict[Field, list[int]] = {}
    for place, field in enumerate(fields):
        if 0 < rows < _SHORT_COLUMN and field.dtype.is_numeric and field.default is None:
            groups.setdefault(field._replace(name=""), []).append(place)
    for field, places in groups.items():
        with contextlib.suppress(InvalidArgumentError):  # The column at fault is named below.
            whole = field.converted(pa.concat_arrays([texts[place] for place in places]), gaps)
            for turn, place in enumerate(places):
                own = slice_rows(whole, turn * rows, (turn + 1) * rows)
                found[place] = with_gaps(own.values, own.valid) if isinstance(own, Masked) else own
    return [found[at] if at in found else field.converted(texts[at], gaps) for at, field in enumerate(fields)]
