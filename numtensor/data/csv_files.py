"""Reading CSV files as blocks of rows, with each error at its line."""

import codecs
import functools
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor import settings
from numtensor.codecs import cells, files
from numtensor.codecs.cell_kinds import Sample
from numtensor.codecs.cells import Field
from numtensor.codecs.csv_layout import Layout, find_layout
from numtensor.codecs.csv_rows import Dialect
from numtensor.data.blocks import Block, attempted
from numtensor.errors import InvalidArgumentError, prefixed
from numtensor.kernels import threads
from numtensor.tensor import dtypes
from numtensor.tensor.from_arrow import arrow
from numtensor.tensor.strings import bytes_of

SAMPLE_BYTES = 1 << 23
_HEAD_BYTES = 1 << 16
_LONG_HEAD_BYTES = 1 << 19
_BYTES_FOR_OPENING = 1 << 13  # So that a sample opens at most 1,024 files.
_MOST_CHUNKS_AT_ONCE = 8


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

    def chunks(self, path: str) -> Iterator[tuple[Layout, Dialect, bytes, int]]:
        """Whole rows of values as UTF-8, with the number of their first line. There is always a first chunk."""
        with files.opened(path, self.compression) as read_raw:
            read = _as_utf8(path, read_raw, self.encoding)
            head = read(_HEAD_BYTES)
            while (more := read(max(len(head), 1))) and len(head := head + more) < files.LONGEST_LINE:
                enough = 400 if len(head) < _LONG_HEAD_BYTES else 20
                if head.count(b"\n") + head.count(b"\r") > enough + (self.skip_rows or 0):
                    break
            lines = head.splitlines(keepends=True)
            layout = self._layout(path, b"".join(lines[:-1] if more else lines))
            dialect, start = (
                Dialect.of(layout.delimiter, self.quoting, self.na_values),
                io.BytesIO(b"".join(lines[layout.skipped :])),
            )
            yield layout, dialect, b"", 0
            for chunk, line in files.chunks(path, lambda size: start.read(size) or read(size), dialect.whole_rows):
                yield layout, dialect, chunk, layout.skipped + line

    def _layout(self, path: str, head: bytes) -> Layout:
        if self.positional:
            dialect = Dialect.of(self.delimiter, self.quoting, None)
            skipped = len(head[: dialect.row_ends(head + b"\n")[0][:1].sum()].splitlines()) if self.header else 0
            return Layout(dialect.delimiter, skipped, list(self.names or map(str, range(dialect.width_of(head)))), None)
        if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")):
            raise InvalidArgumentError(f"{path!r} is a workbook, an archive or Parquet, and not text. Save it as CSV.")
        if self.names is not None and (isinstance(self.names, str) or len(set(self.names)) < len(self.names)):
            raise InvalidArgumentError(f"column_names must be a list of distinct names; got {self.names!r}.")
        text, gaps = head.decode(errors="replace"), {*Dialect.of(",", True, self.na_values).gaps, *cells.USUAL_GAPS}
        try:
            return find_layout(text, self.delimiter, self.quoting, self.names, self.header, self.skip_rows, gaps)
        except InvalidArgumentError as error:
            raise prefixed(error, repr(path)) from None

    def sample(self, paths: Sequence[str]) -> tuple[Layout, dict[str, Sample]]:
        """The first file's layout, and the distinct values of each of its columns in the first rows of the files."""
        chunks, size = [], 0
        for layout, dialect, chunk, line in itertools.chain.from_iterable(map(self.chunks, paths)):
            chunks.append((layout, dialect, chunk))
            if (size := size + len(chunk) + _BYTES_FOR_OPENING * (not line)) >= SAMPLE_BYTES:
                break
        first = chunks[0][0]
        found: dict[str, list[pa.Array]] = {name: [] for name in column_names(first)}
        for part in threads.parallel_map(lambda own: _distinct_cells(*own), [own for own in chunks if own[2]]):
            for name in found.keys() & part.keys():
                found[name].append(part[name])
        return first, {name: Sample(parts, dialect.gaps) for name, parts in found.items()}

    def blocks(self, fields: Sequence[Field], path: str) -> Iterator[Block]:
        chunks, at_once = self.chunks(path), 1
        while group := list(itertools.islice(chunks, at_once)):
            for blocks in threads.parallel_map(lambda own: list(self._blocks_of(fields, path, *own)), group):
                yield from blocks
            at_once = min(2 * at_once, settings.get_num_threads(), _MOST_CHUNKS_AT_ONCE)

    def _blocks_of(
        self, fields: Sequence[Field], path: str, layout: Layout, dialect: Dialect, chunk: bytes, line: int
    ) -> Iterator[Block]:
        names = column_names(layout)
        present = set(names)
        if absent := [field.name for field in fields if field.name not in present and (chunk or not self.positional)]:
            raise InvalidArgumentError(f"{path!r} has no column {absent[0]!r}. It has {names[:20]}.")
        if self.all_names and (further := [name for name in layout.names if name and name not in self.all_names]):
            raise InvalidArgumentError(f"{path!r} has a column {further[0]!r} that the first file lacks. Pass columns.")
        convert = functools.partial(self._block, fields, layout, dialect)
        try:
            yield from [convert(chunk)] if chunk else ()
            return
        except InvalidArgumentError:
            ends = np.unique([0, *dialect.row_ends(chunk)[0], len(chunk)]).tolist()
        feeds = np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n" if b"\n" in chunk else "\r"))

        def some_rows(rows: range, _: int) -> Block:
            try:
                return convert(chunk[ends[rows.start] : ends[rows.stop]])
            except InvalidArgumentError as error:
                raise type(error)(f"{path!r}, line {line + feeds.searchsorted(ends[rows.start]):,}: {error}") from None

        yield from attempted(some_rows, range(len(ends) - 1))

    def _block(self, fields: Sequence[Field], layout: Layout, dialect: Dialect, data: bytes) -> Block:
        position = {name: place for place, name in enumerate(column_names(layout))}
        places = [position[field.name] for field in fields]
        # Only whole rows tell an empty row from a row with gaps.
        read = range(len(position)) if self.tidy else places
        parser = dialect._replace(gaps=("",)) if self.tidy else dialect
        texts = _without_repeated_headers(parser.cells(data, len(position), read), layout, read)
        if self.tidy:
            texts = list(map(cells.trimmed, texts)) if any(byte in data for byte in b' \t\v\f"') else texts
            if len(texts) > 1 and all(text.null_count for text in texts):
                filled = functools.reduce(functools.partial(arrow, "or_"), [text.is_valid() for text in texts])
                texts = [text.filter(filled) for text in texts]
            texts = [cells.blanked(texts[place], dialect.gaps[1:]) for place in places]
            for field, text in () if data.isascii() else zip(fields, texts, strict=True):
                if field.dtype is dtypes.string and _as_valid_text(text) is not text:
                    raise InvalidArgumentError(
                        f"column {field.name!r} is not UTF-8. Pass the file's encoding, such as encoding='cp1252'."
                    )
        return Block(cells.converted_together(fields, texts, dialect.gaps), len(texts[0]))


def _distinct_cells(layout: Layout, dialect: Dialect, chunk: bytes) -> dict[str, pa.Array]:
    names = column_names(layout)
    every = range(len(names))
    texts = _without_repeated_headers(dialect.cells(chunk, len(names), every, lenient=True), layout, every)
    return {name: _as_valid_text(text.unique()) for name, text in zip(names, texts, strict=True)}


def column_names(layout: Layout) -> list[str]:
    return [name or f"Unnamed: {place}" for place, name in enumerate(layout.names)]


def _as_valid_text(text: pa.Array) -> pa.Array:
    try:
        text.validate(full=True)
        return text
    except pa.ArrowInvalid:
        return pa.array(["?" if word else None for word in text.is_valid().to_pylist()], text.type)


def _without_repeated_headers(texts: list[pa.Array], layout: Layout, places: Sequence[int]) -> list[pa.Array]:
    """Files that were joined end to end keep their headers. It takes two names to tell one from a row."""
    named = [
        (text, layout.header[at]) for text, at in zip(texts, places, strict=True) if layout.header and layout.header[at]
    ]
    if len(named) < 2 or all(name.isdecimal() for _, name in named):
        return texts
    same = []
    for text, name in named:
        # The first name may follow a byte-order mark, which also keeps its quotes from being read as such.
        if name.encode() not in bytes_of(text)[0].tobytes():
            return texts
        same.append(arrow("equal", arrow("ascii_trim", text, '\ufeff" \t'), name).fill_null(False))
        if not same[-1].true_count:
            return texts
    kept = arrow("invert", functools.reduce(functools.partial(arrow, "and_"), same))
    return [text.filter(kept) for text in texts]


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
