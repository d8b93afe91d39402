"""CSV text cut into rows and cells."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.codecs.lines import BYTE, padded
from numtensor.errors import InvalidArgumentError
from numtensor.kernels.codes import CUT, LINE_FEED, QUOTE, RETURN, SPARE_BYTES, STRAY_QUOTE
from numtensor.kernels.memory import INT64, allocate
from numtensor.tensor.storage import Array, splits_of
from numtensor.tensor.strings import TEXT

_INT32 = np.dtype(np.int32)


class StrayQuoteError(InvalidArgumentError):
    """What seemed one row may be many, after a quote that was not meant to open a field."""


class Cells:
    """Rows of `width` cells, each as its start and end in `data`. An empty cell is a gap."""

    def __init__(self, data: Array, spans: Array, width: int) -> None:
        self.data, self.spans, self.width = data, spans, width

    @property
    def rows(self) -> int:
        return len(self.spans) // (2 * self.width)

    def tidy(self, header: Sequence[str] | None, trim: bool) -> None:
        """Drop the headers of files that were joined end to end. With `trim`, also spaces and empty rows."""
        named = list(filter(None, header or ()))
        is_telling = len(named) > 1 and not all(map(str.isdecimal, named))
        names = [name.encode() for name in header or ()] if is_telling else []
        if names or trim:
            words, ends = np.frombuffer(b"".join(names), BYTE), splits_of(list(map(len, names)))
            rows = kernels.csv_cells.tidy(self.data, self.spans, self.width, trim, words, ends)
            self.spans = self.spans[: 2 * self.width * rows]

    def blank(self, gaps: Sequence[str]) -> None:
        for word in filter(None, gaps):
            kernels.csv_cells.blank(self.data, self.spans, np.frombuffer(word.encode(), BYTE))

    def at(self, rows: Array, places: Array) -> Cells:
        """These cells as a single column."""
        return Cells(self.data, self.spans.reshape(-1, self.width, 2)[rows, places].reshape(-1), 1)

    def text(self, place: int) -> pa.Array:
        """A column, which need not be valid UTF-8."""
        rows, spans = self.rows, self.spans[2 * place :]
        ends, valid = allocate((rows + 1,), INT64), np.zeros(rows // 8 + 1, BYTE)
        gaps = kernels.csv_cells.measure(spans, self.width, ends, valid)
        out = allocate((int(ends[-1]) + SPARE_BYTES,), BYTE)
        kernels.csv_cells.copy_cells(self.data, spans, self.width, ends, out)
        buffers = [pa.py_buffer(valid) if gaps else None, pa.py_buffer(ends), pa.py_buffer(out)]
        return pa.Array.from_buffers(TEXT, rows, buffers, gaps)

    def numbers(
        self, places: Sequence[int], dtype: np.dtype[Any], point: str, limits: tuple[Any, Any, Any]
    ) -> tuple[Array, Array]:
        """A row of values for each column, and how each is written. Those that are gaps or ODD hold anything."""
        out, kinds = allocate((len(places), self.rows), dtype), allocate((len(places), self.rows), BYTE)
        numerals, bits = kernels.numerals, np.finfo(dtype).nmant + 1 if dtype.kind == "f" else 0
        read = numerals.read_floats if bits else numerals.read_integers
        tables = numerals.powers_of_ten(), np.array(limits, np.float64 if bits else np.int64)
        read(self.data, self.spans, self.width, np.array(places), ord(point), bits, *tables, out.ravel(), kinds.ravel())
        return out, kinds


class Dialect(NamedTuple):
    """Its methods take text that is `padded`."""

    delimiter: str
    quoting: bool
    gaps: tuple[str, ...]

    @staticmethod
    def of(delimiter: Any, quoting: bool, na_values: Any) -> Dialect:
        if not isinstance(delimiter, str) or len(delimiter.encode()) != 1 or delimiter in '\r\n"':
            raise InvalidArgumentError(f"The delimiter must be one ASCII character; got {delimiter!r}.")
        if isinstance(na_values, Mapping):
            raise InvalidArgumentError(f"na_values is one list for all the columns; got {na_values!r}.")
        given = [na_values] if isinstance(na_values, str | int | float) else na_values or ()
        return Dialect(delimiter, bool(quoting), ("", *map(str, given)))

    def _has_quotes(self, data: Array) -> bool:
        return self.quoting and kernels.framing.count(data, QUOTE) > 0

    def row_ends(self, data: Array) -> Array:
        """Where the whole rows end."""
        ends = allocate((kernels.csv_cells.count_marks(data, LINE_FEED),), INT64)
        return ends[: kernels.csv_cells.row_ends(data, ord(self.delimiter), self.quoting, ends)]

    def whole_rows(self, data: Array) -> int:
        """How many of the bytes are whole rows."""
        if self._has_quotes(data):
            return int(self.row_ends(data)[-1:].sum())
        return kernels.framing.end_of_last(data, LINE_FEED) or kernels.framing.end_of_last(data[:-1], RETURN)

    def cells(self, data: Array, width: int, lenient: bool = False, empty_lines: bool = False) -> Cells:
        """Each line has an ending. Blank ones are skipped, unless `empty_lines` are rows; if `lenient`, bad ones."""
        if len(data) + SPARE_BYTES >= 2**31:
            raise InvalidArgumentError("it is longer than 2 GB.")
        text, delimiter = padded(data) if self._has_quotes(data) else data, ord(self.delimiter)  # Unquoting writes.
        spans = allocate((2 * kernels.csv_cells.count_marks(text, delimiter),), _INT32)
        found, start, stop = kernels.csv_cells.cut(text, delimiter, self.quoting, width, lenient, empty_lines, spans)
        if found == STRAY_QUOTE:
            raise StrayQuoteError(
                "a quoted field is never closed, or text follows it. The file may be cut. If its quotes are plain "
                "text, pass quoting=False (use_quote_delim=False in TensorFlow's readers)."
            )
        if found != CUT:
            row = bytes(data[start:stop]).decode(errors="replace")
            raise InvalidArgumentError(
                f"it has {found} fields, not {width}: {row[:60]!r}. Correct it, or use ignore_errors()."
            )
        return Cells(text, spans[: 2 * width * start], width)

    def width_of(self, data: Array) -> int:
        """How many cells the first row has that is not empty."""
        rows = (bytes(data[start:end]).rstrip(b"\r\n") for start, end in itertools.pairwise([0, *self.row_ends(data)]))
        row, delimiter = next(filter(None, rows), None), self.delimiter.encode()
        if row and self.quoting:
            row = re.sub(rb'(?<![^%s])(?:"[^"]*")+' % re.escape(delimiter), b"", row)
        return 0 if row is None else row.count(delimiter) + 1
