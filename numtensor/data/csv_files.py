"""Reading CSV files as blocks of rows, with each error at its line."""

import codecs
import contextlib
import functools
import hashlib
import io
import itertools
import json
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor import kernels
from numtensor.codecs import cells, files, lines
from numtensor.codecs.cell_kinds import Sample, samples_of, with_words
from numtensor.codecs.cells import Field
from numtensor.codecs.csv_layout import Layout, find_layout
from numtensor.codecs.csv_rows import Cells, Dialect, StrayQuoteError
from numtensor.data.blocks import Block, attempted
from numtensor.errors import InvalidArgumentError, prefixed
from numtensor.kernels import threads
from numtensor.kernels.codes import LINE_FEED, RETURN
from numtensor.tensor import dtypes
from numtensor.tensor.storage import Array

SAMPLE_BYTES = 1 << 23
_HEAD_BYTES = 1 << 16
_LONG_HEAD_BYTES = 1 << 19
_MOST_STRAY_QUOTES = 16  # Within one another. Each has the rest of its lines read again.
_BYTES_FOR_OPENING = 1 << 13  # So that a sample opens at most 1,024 files.


class CsvFiles(NamedTuple):
    """How to open the files. Each may have a layout of its own. `tidy` trims text, and requires it to be UTF-8."""

    delimiter: str | None
    quoting: bool
    na_values: Any
    names: Sequence[str] | None
    header: bool | None
    skip_rows: int | None = None
    compression: str | None = None
    encoding: str | None = None
    tidy: bool = False
    positional: bool = False
    all_names: dict[str, None] | None = None  # If given, a file with a further column is refused.
    known: Layout | None = None  # It serves again for a file with the same start.

    def chunks(self, path: str) -> Generator[tuple[Layout, Dialect, Array, int]]:
        """Whole rows of values as UTF-8, with the number of their first line. There is always a first chunk."""
        with files.opened(path, self.compression) as read_raw:
            read = _as_utf8(path, read_raw, self.encoding)
            head = read(_HEAD_BYTES)
            while (more := read(max(len(head), 1))) and len(head := head + more) < lines.LONGEST_LINE:
                enough = 400 if len(head) < _LONG_HEAD_BYTES else 20
                if head.count(b"\n") + head.count(b"\r") > enough + (self.skip_rows or 0):
                    break
            layout = self._layout(path, head, is_cut=bool(more))
            dialect, start = Dialect.of(layout.delimiter, self.quoting, self.na_values), io.BytesIO(head)
            above = itertools.islice(io.TextIOWrapper(io.BytesIO(head), "latin-1", newline=""), layout.skipped)
            start.seek(sum(map(len, above)))
            found = lines.chunks(
                path, lambda size: start.read(size) or read(size), dialect.whole_rows, len(layout.names)
            )
            first = next(found, (lines.padded(b""), 1))
            for chunk, line in itertools.chain([first], found):
                yield layout, dialect, chunk, layout.skipped + line

    def _layout(self, path: str, head: bytes, is_cut: bool) -> Layout:
        digest = hashlib.sha256(head).digest()
        if self.known and self.known.digest == digest:
            return self.known
        end = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 if is_cut else None
        return self._new_layout(path, head[:end])._replace(digest=digest)

    def _new_layout(self, path: str, head: bytes) -> Layout:
        if self.positional:
            dialect = Dialect.of(self.delimiter, self.quoting, None)
            data = lines.padded(head, b"\n")
            first_row = head[: dialect.row_ends(data)[:1].sum()]
            skipped = len(first_row.splitlines()) if self.header else 0
            return Layout(dialect.delimiter, skipped, list(self.names or map(str, range(dialect.width_of(data)))), None)
        if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")):
            raise InvalidArgumentError(f"{path!r} is a workbook, an archive or Parquet, and not text. Save it as CSV.")
        if self.names is not None and (isinstance(self.names, str) or len(set(self.names)) < len(self.names)):
            raise InvalidArgumentError(f"column_names must be a list of distinct names; got {self.names!r}.")
        text, gaps = head.decode(errors="replace"), {*Dialect.of(",", True, self.na_values).gaps, *cells.USUAL_GAPS}
        try:
            layout = find_layout(text, self.delimiter, self.quoting, self.names, self.header, self.skip_rows, gaps)
        except InvalidArgumentError as error:
            raise prefixed(error, repr(path)) from None
        return layout if self.tidy or self.header else layout._replace(skipped=0)  # An empty row takes the defaults.

    def sample(self, paths: Sequence[str], narrow: bool) -> tuple[Layout, dict[str, Sample]]:
        """The first file's layout, and a sample of each of its columns in the first rows of the files."""
        chunks = itertools.chain.from_iterable(enumerate(self.chunks(path)) for path in paths)
        _, (first, dialect, chunk, _) = next(chunks)
        head, size, later = _sampled(first, dialect, chunk), len(chunk) + _BYTES_FOR_OPENING, []
        words = with_words(*head, dialect.gaps)
        while size < SAMPLE_BYTES and len(words) < len(head[0]) and (own := next(chunks, None)):
            later.append(own[1][:3])
            size += len(own[1][2]) + _BYTES_FOR_OPENING * (not own[0])
        tables = [head, *threads.parallel_map(lambda own: _sampled(*own), later)]
        return first, samples_of(head[0], words, [own for own in tables if own[1].rows], dialect.gaps, narrow)

    def blocks(self, fields: Sequence[Field], path: str) -> Iterator[Block]:
        with contextlib.closing(self.chunks(path)) as chunks:
            for blocks in threads.streamed(lambda own: self._blocks_of(fields, path, *own), chunks):
                yield from blocks

    def _blocks_of(
        self, fields: Sequence[Field], path: str, layout: Layout, dialect: Dialect, chunk: Array, line: int
    ) -> list[Block]:
        names = column_names(layout)
        present = set(names)
        absent = [field.name for field in fields if field.name not in present]
        if absent and (len(chunk) or not self.positional):
            raise InvalidArgumentError(f"{path!r} has no column {absent[0]!r}. It has {names[:20]}.")
        if self.all_names and (further := [name for name in layout.names if name and name not in self.all_names]):
            raise InvalidArgumentError(f"{path!r} has a column {further[0]!r} that the first file lacks. Pass columns.")
        convert = functools.partial(self._block, fields, layout, dialect)
        with contextlib.suppress(InvalidArgumentError):
            return [convert(chunk)] if len(chunk) else []
        return list(_around_errors(convert, dialect, chunk, path, line))

    def _block(self, fields: Sequence[Field], layout: Layout, dialect: Dialect, data: Array) -> Block:
        position = {name: place for place, name in enumerate(column_names(layout))}
        # As in TensorFlow, an empty line is a gap if there is only one column.
        table = dialect.cells(data, len(position), empty_lines=len(position) == 1 and not self.tidy)
        table.tidy(layout.header, trim=self.tidy)
        table.blank(dialect.gaps)
        found = cells.converted(fields, table, [position[field.name] for field in fields], dialect.gaps)
        for field, column in zip(fields, found, strict=True) if self.tidy and not kernels.framing.is_utf8(data) else ():
            if field.dtype is dtypes.string and not cells.is_utf8(column.words.array):
                raise InvalidArgumentError(
                    f"column {field.name!r} is not UTF-8. Pass the file's encoding, such as encoding='cp1252'."
                )
        return Block(found, table.rows)


def _around_errors(
    convert: Callable[[Array], Block], dialect: Dialect, chunk: Array, path: str, line: int, depth: int = 0
) -> Iterator[Block]:
    """The good rows, and a failure for each bad one. The lines that a stray quote took in are read again."""
    ends = np.unique([0, *dialect.row_ends(chunk), len(chunk)]).tolist()
    feeds = np.flatnonzero(chunk == (LINE_FEED if LINE_FEED in chunk[:-1] or RETURN not in chunk else RETURN))
    taken_in: list[tuple[Array, str, int]] = []

    def some_rows(rows: range, _: int) -> Block:
        start, stop = ends[rows.start], ends[rows.stop]
        try:
            return convert(chunk[start:stop])
        except InvalidArgumentError as error:
            above = int(feeds.searchsorted(start))
            if isinstance(error, StrayQuoteError) and len(rows) == 1 and above < len(feeds):
                taken_in.append((chunk[feeds[above] + 1 : stop], path, line + above + 1))
            raise type(error)(f"{path!r}, line {line + above:,}: {error}") from None

    for block in attempted(some_rows, range(len(ends) - 1)):
        yield block
        if taken_in and len((rest := taken_in.pop())[0]) and depth < _MOST_STRAY_QUOTES:
            yield from _around_errors(convert, dialect, *rest, depth + 1)


def _sampled(layout: Layout, dialect: Dialect, chunk: Array) -> tuple[list[str], Cells]:
    table = dialect.cells(chunk, len(layout.names), lenient=True)
    table.tidy(layout.header, trim=True)
    table.blank(dialect.gaps)
    return column_names(layout), table


def column_names(layout: Layout) -> list[str]:
    return [name or f"Unnamed: {place}" for place, name in enumerate(layout.names)]


def _as_utf8(path: str, read: Callable[[int], bytes], encoding: str | None) -> Callable[[int], bytes]:
    start = io.BytesIO(first := read(4))
    try:
        name = codecs.lookup(encoding or json.detect_encoding(first)).name  # Which tells UTF-8, -16 and -32 apart.
    except LookupError:
        raise InvalidArgumentError(f"There is no encoding {encoding!r}. Use one such as 'cp1252'.") from None
    decoder = None if name.startswith("utf-8") else codecs.getincrementaldecoder(name)()
    start.seek(len(codecs.BOM_UTF8) if first.startswith(codecs.BOM_UTF8) else 0)

    def read_text(size: int) -> bytes:
        data = start.read() + read(size)
        try:
            return data if decoder is None else decoder.decode(data, not data).encode() or (data and read_text(size))
        except UnicodeError as error:
            raise InvalidArgumentError(f"{path!r} is not {name} ({error}). Pass its encoding.") from None

    return read_text
