"""Decoding the CSV rows in a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.codecs.cells import Field, converted
from numtensor.codecs.csv_rows import Dialect
from numtensor.codecs.lines import padded
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import threads
from numtensor.ops.arguments import operand
from numtensor.ops.callbacks import ManyResults
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.op import Devices
from numtensor.tensor.storage import concatenated, reshaped
from numtensor.tensor.strings import BINARY, Strings, bytes_of
from numtensor.tensor.symbol import Abstract

_NANOSECONDS_PER_BYTE = 2
_SHARED_BYTES = 1 << 20  # Each part pays for every column in Python.


def checked_places(select_cols: Any, count: int) -> tuple[int, ...] | None:
    places = (
        None if select_cols is None else tuple(whole_number("select_cols", place, 0, 1 << 20) for place in select_cols)
    )
    if not count or (places is not None and (len(places) != count or list(places) != sorted(set(places)))):
        raise InvalidArgumentError(
            f"Give a default for each column, and any select_cols in order; got {count} and {select_cols}."
        )
    return places


def _joined(lines: pa.Array) -> Any:
    ended = arrow("binary_join_element_wise", lines, pa.scalar(b"", BINARY), pa.scalar(b"\n", BINARY))
    return padded(bytes_of(ended)[0])


def _decode_lines(
    lines: pa.Array, dialect: Dialect, fields: tuple[Field, ...], places: Sequence[int], width: int
) -> list[Any]:
    try:
        cells = dialect.cells(_joined(lines), width, empty_lines=width == 1)
        ends = bytes_of(lines)[1] + np.arange(len(lines) + 1)
        starts, stops = cells.spans[:: 2 * width], cells.spans[2 * width - 1 :: 2 * width]
        if cells.rows != len(lines) or (starts < ends[:-1]).any() or (stops >= ends[1:]).any():
            raise InvalidArgumentError(f"each string must be one row of {width} fields.")
        cells.blank(dialect.gaps)
        return converted(fields, cells, places, dialect.gaps)
    except InvalidArgumentError as error:
        if len(lines) > 1:  # Halving finds the line at fault.
            for part in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
                _decode_lines(part, dialect, fields, places, width)
        raise type(error)(f"decode_csv of {lines[0].as_py()[:80]!r}: {error}") from None


def _decode(x: Strings, dialect: Dialect, fields: tuple[Field, ...], places: tuple[int, ...] | None) -> tuple[Any, ...]:
    lines = x.to_arrow()
    lines = lines.fill_null(b"") if lines.null_count else lines
    width = len(fields) if places is None else max(dialect.width_of(_joined(lines[:1])), places[-1] + 1)
    parts = threads.in_parts(
        lambda start, stop: _decode_lines(lines[start:stop], dialect, fields, places or range(width), width),
        len(lines),
        _NANOSECONDS_PER_BYTE * lines.nbytes if lines.nbytes > _SHARED_BYTES else 0,
    )
    return tuple(reshaped(concatenated(own), x.shape) for own in zip(*parts, strict=True))


_DECODE = ManyResults("decode_csv", _decode, _decode, Devices.CPU)


def decode_csv(
    records: Any,
    record_defaults: Sequence[Any],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
    name: str | None = None,
) -> list[Any]:
    """A tensor for each column of the CSV rows in `records`, in their shape.

    Each of `record_defaults` gives a column's dtype and what fills its gaps; a bare dtype makes it required.
    """
    x = operand(records, dtypes.string)
    fields = tuple(Field.of_default(str(place), default) for place, default in enumerate(record_defaults))
    options = {
        "dialect": Dialect.of(field_delim, use_quote_delim, na_value),
        "places": checked_places(select_cols, len(fields)),
    }
    return _DECODE([Abstract(x._data.shape, field.dtype.dtype) for field in fields], x, fields=fields, **options)
