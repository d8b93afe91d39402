"""The text of CSV cells as values, converted without losing a digit."""

import re
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor.codecs.csv_rows import Cells
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import bulk
from numtensor.kernels.codes import GAP, ODD
from numtensor.ops.arguments import operand
from numtensor.tensor import dtypes
from numtensor.tensor.dtypes import DType
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import to_list, with_gaps
from numtensor.tensor.strings import BINARY, TEXT, Strings, Words, bytes_of, valid_of

# Gaps among numbers. Among text they are words: NA is Namibia.
USUAL_GAPS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"]
_FEW_CELLS = 64
_CODE = re.compile(r"-?\d+(\.\d*)?")
_EXACT_IN_FLOAT32 = 2**17  # Above it, an inferred float32 may lose digits that were written.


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


def is_utf8(text: pa.Array) -> bool:
    try:
        text.view(TEXT).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


class Field(NamedTuple):
    """A column to read. An `inferred` dtype was chosen from the first rows, so later ones must lose nothing to it."""

    name: str
    dtype: DType
    default: Any = None
    required: bool = False
    inferred: bool = False
    marks: str = "."

    @staticmethod
    def of_default(name: str, default: Any) -> Field:
        """As TensorFlow describes one: by a default value, or by a dtype or an empty tensor if it is required."""
        if isinstance(default, DType | type | np.dtype):
            return Field(name, dtypes.as_dtype(default), required=True)
        value = operand(default)
        values = np.array(to_list(moved(value._concrete(), None)), object).reshape(-1)
        if len(values) > 1:
            raise InvalidArgumentError(f"The default of column {name} must be one value or a dtype; got {default!r}.")
        return Field(name, value.dtype, next(iter(values), None), required=not len(values))

    def text(self, cells: Cells, place: int) -> Strings:
        text = cells.text(place).view(BINARY)
        if text.null_count:
            self._refuse_gaps_if_required()
        return Strings(Words(text.fill_null(self.default) if text.null_count and self.default is not None else text))

    def numbers(self, cells: Cells, places: Sequence[int], gaps: tuple[str, ...]) -> list[Any]:
        """The columns at `places`, which may be booleans. A kernel reads what is plain, and Arrow the rest."""
        dtype = self.dtype.dtype
        read_as = dtype if dtype.kind in "iu" or dtype == np.float32 else np.dtype(np.float64)
        values, kinds = cells.numbers(places, read_as, self.marks[0], self._plain_range())
        values, valid = values.astype(dtype, copy=False), kinds != GAP
        if kinds.max(initial=GAP) == ODD:
            columns, rows = np.nonzero(kinds == ODD)
            odd = self._read_odd(cells.at(rows, np.array(places)[columns]).text(0), gaps)
            values[columns, rows], valid[columns, rows] = odd.fill_null(dtype.type(0)), valid_of(odd)
        if self.dtype.is_numeric and (codes := [float(gap) for gap in gaps if _CODE.fullmatch(gap)]):
            valid &= ~np.isin(values, codes)  # -999 is also written -999.0.
        if valid.all():
            return list(values)
        self._refuse_gaps_if_required()
        filler = self.default if self.default is not None else np.nan if dtype.kind == "f" else 0
        values = bulk.select(valid, values, dtype.type(filler))
        return list(
            values if self.default is not None or dtype.kind == "f" else map(with_gaps, values, valid, strict=True)
        )

    def _refuse_gaps_if_required(self) -> None:
        if self.required:
            raise InvalidArgumentError(f"column {self.name!r} is empty, but required. Give it a default value.")

    def _plain_range(self) -> tuple[Any, Any, Any]:
        """The lowest and the highest number that need no second look, and the smallest size of one other than zero."""
        dtype = self.dtype.dtype
        if dtype.kind in "iu":
            return np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1), 0
        if dtype.char not in "fd":
            return 1, 0, 0
        highest = _EXACT_IN_FLOAT32 - 1 if self.inferred and dtype.char == "f" else np.finfo(dtype).max
        return -highest, highest, np.finfo(dtype).tiny

    def _read_odd(self, text: pa.Array, gaps: tuple[str, ...]) -> pa.Array:
        try:
            return self._parsed(text, gaps)
        except pa.ArrowInvalid:
            way = "Give the column another dtype, or name the value as missing."
            shown = reprlib.repr((text.view(BINARY)[0].as_py() or b"").decode(errors="replace"))
            raise DTypeError(
                f"column {self.name!r} holds {shown}, which is not "
                f"{self.dtype.name}{' like the rows before' * self.inferred}. {way}"
            ) from None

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
            large = np.abs(values.to_numpy(zero_copy_only=False)) >= (_EXACT_IN_FLOAT32 if self.inferred else np.inf)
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


def converted(fields: Sequence[Field], cells: Cells, places: Sequence[int], gaps: tuple[str, ...]) -> list[Any]:
    """Each column's storage. Numbers of one kind are read together, because the calls would outweigh the work."""
    found: list[Any] = [None] * len(fields)
    groups: dict[tuple[Any, ...], list[int]] = {}
    for at, field in enumerate(fields):
        if field.dtype is dtypes.string:
            found[at] = field.text(cells, places[at])
        else:
            groups.setdefault((*field[1:], str(field.default)), []).append(at)  # 0.0 equals -0.0.
    for group in groups.values():
        try:
            columns = fields[group[0]].numbers(cells, [places[at] for at in group], gaps)
        except InvalidArgumentError:  # One by one, the error names the column at fault.
            columns = [fields[at].numbers(cells, [places[at]], gaps)[0] for at in group]
        for at, column in zip(group, columns, strict=True):
            found[at] = column
    return found
