"""CSV text as columns, by Arrow's parser: a chunk of a file, or the lines in a tensor."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.codecs.cells import Field
from numtensor.errors import InvalidArgumentError
from numtensor.ops.arguments import operand
from numtensor.ops.callbacks import ManyResults
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.op import Devices
from numtensor.tensor.storage import Array, reshaped
from numtensor.tensor.strings import BINARY, TEXT, Strings, Words, bytes_of
from numtensor.tensor.symbol import Abstract


class Dialect(NamedTuple):
    delimiter: str
    quoting: bool
    gaps: tuple[str, ...]

    @staticmethod
    def of(delimiter: Any, quoting: bool, na_values: Any) -> "Dialect":
        if not isinstance(delimiter, str) or len(delimiter.encode()) != 1 or delimiter in '\r\n"':
            raise InvalidArgumentError(f"The delimiter must be one ASCII character; got {delimiter!r}.")
        if isinstance(na_values, Mapping):
            raise InvalidArgumentError(f"na_values is one list for all the columns; got {na_values!r}.")
        given = [na_values] if isinstance(na_values, str | int | float) else na_values or ()
        return Dialect(delimiter, bool(quoting), ("", *map(str, given)))

    def row_ends(self, data: bytes) -> tuple[Array, bool]:
        """Where the whole rows end, and whether a quote is out of place."""
        ends = np.empty(data.count(b"\n") + data.count(b"\r"), np.int64)
        count, stray = kernels.framing.csv_row_ends(
            np.frombuffer(data, np.uint8), ord(self.delimiter), self.quoting, ends
        )
        return ends[:count], stray

    def whole_rows(self, data: bytes) -> int:
        """How many of the bytes are whole rows."""
        if self.quoting and b'"' in data:
            return int(self.row_ends(data)[0].max(initial=0))
        return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1

    def cells(self, data: bytes, width: int, places: Sequence[int], lenient: bool = False) -> list[pa.Array]:
        """The text at these places of rows of `width` cells. Blank lines are skipped; if `lenient`, so are bad rows."""
        from pyarrow import csv

        if self.quoting and not lenient and b'"' in data and self.row_ends(data)[1]:
            raise InvalidArgumentError(
                "a quoted field is never closed, or text follows it. The file may be cut. If its quotes are plain "
                "text, pass quoting=False (use_quote_delim=False in TensorFlow's readers)."
            )
        names, wrong = [str(place) for place in range(width)], []
        converting = csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, TEXT),
            null_values=self.gaps,
            strings_can_be_null=True,
            include_columns=[names[place] for place in places],
        )

        def parsed(text: bytes, handler: Any) -> list[pa.Array]:
            reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 2, column_names=names)
            parsing = csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self.quoting else False,
                newlines_in_values=True,
                invalid_row_handler=handler,
            )
            source = pa.BufferReader(text if text.endswith(b"\n") else text + b"\n")
            table = csv.read_csv(source, reading, parsing, converting)
            return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

        def on_bad_row(row: Any) -> str:
            if lenient or not row.text.strip(f" \t\x1a{self.delimiter}"):
                return "skip"
            found = f"it has {row.actual_columns} fields, not {width}: {row.text[:60]!r}"
            wrong.append(f"{found}. Correct it, or use ignore_errors().")
            return "error"

        with contextlib.suppress(pa.ArrowInvalid):
            return parsed(data, None)
        try:
            if data.decode(errors="ignore").encode() == data:
                return parsed(data, on_bad_row)
            # Arrow decodes a bad row as UTF-8 for the handler. Latin-1 carries any bytes there and back.
            columns = [column.to_pylist() for column in parsed(data.decode("latin-1").encode(), on_bad_row)]
            raw = [[None if cell is None else cell.encode("latin-1") for cell in column] for column in columns]
            return [pa.array(column, BINARY).view(TEXT) for column in raw]
        except pa.ArrowInvalid as error:
            raise InvalidArgumentError(wrong[0] if wrong else str(error)) from None

    def width_of(self, data: bytes) -> int:
        """How many cells the first row has."""
        import csv
        import io

        lines = io.StringIO(data[: 1 << 17].decode("latin-1"), newline="")
        rows = csv.reader(
            lines, delimiter=self.delimiter, quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE
        )
        return len(next(filter(None, rows), ()))


def checked_places(select_cols: Any, count: int) -> tuple[int, ...] | None:
    places = (
        None if select_cols is None else tuple(whole_number("select_cols", place, 0, 1 << 20) for place in select_cols)
    )
    if not count or (places is not None and (len(places) != count or list(places) != sorted(set(places)))):
        raise InvalidArgumentError(
            f"Give a default for each column, and any select_cols in order; got {count} and {select_cols}."
        )
    return places


def _decode(x: Strings, dialect: Dialect, fields: tuple[Field, ...], places: tuple[int, ...] | None) -> tuple[Any, ...]:
    lines = x.to_arrow().fill_null(b"")
    if len(fields) == 1 and places is None:  # An empty line is then an empty cell, and not a line to skip.
        dialect = dialect._replace(gaps=(*dialect.gaps, "\0"))
        lines = arrow("if_else", arrow("equal", lines, pa.scalar(b"", lines.type)), pa.scalar(b"\0", lines.type), lines)
    empty, feed = (pa.scalar(text, lines.type) for text in (b"", b"\n"))
    data = bytes_of(arrow("binary_join_element_wise", lines, empty, feed))[0][:-1].tobytes()
    width = len(fields) if places is None else max(dialect.width_of(data), places[-1] + 1)
    try:
        cells = dialect.cells(data, width, places or range(width))
        if len(cells[0]) != len(lines):
            raise InvalidArgumentError(f"each string must be one row of {width} fields.")
        return tuple(
            reshaped(field.converted(text, dialect.gaps), x.shape) for field, text in zip(fields, cells, strict=True)
        )
    except InvalidArgumentError as error:
        if math.prod(x.shape) > 1:  # Halving finds the line at fault.
            for part in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
                _decode(Strings(Words(part)), dialect, fields, places)
        raise type(error)(f"decode_csv of {lines[0].as_py()[:80]!r}: {error}") from None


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
