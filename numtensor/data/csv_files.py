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
from numtensor.codecs.cells import Field
from numtensor.codecs.csv_layout import Layout, find_layout
from numtensor.codecs.csv_rows import Dialect
from numtensor.data.blocks import Block, attempted
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import threads
from numtensor.ops.strings import arrow
from numtensor.tensor import dtypes

SAMPLE_BYTES = 1 << 23
_HEAD_BYTES = 1 << 18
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

    def chunks(self, path: str) -> Iterator[tuple[Layout, Dialect, bytes, int]]:
        """Whole rows of values as UTF-8, with the number of their first line. There is always a first chunk."""
        with files.opened(path, self.compression) as read_raw:
            read = _as_utf8(path, read_raw, self.encoding)
            head = read(_HEAD_BYTES)
            while (more := read(max(len(head), 1))) and len(head := head + more) < files.LONGEST_LINE:
                if head.count(b"\n") + head.count(b"\r") > 20 + (self.skip_rows or 0):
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
        try:
            return find_layout(
                head.decode(errors="replace"), self.delimiter, self.quoting, self.names, self.header, self.skip_rows
            )
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{path!r}: {error}") from None

    def sample(self, paths: Sequence[str]) -> tuple[Layout, dict[str, pa.Array]]:
        """The first file's layout, and the distinct values of each of its columns in the first rows of the files."""
        found: dict[str, list[pa.Array]] = {}
        first, size = None, 0
        for layout, dialect, chunk, line in itertools.chain.from_iterable(map(self.chunks, paths)):
            first, names = first or layout, column_names(layout)
            texts = _without_repeated_headers(
                dialect.cells(chunk, len(names), range(len(names)), lenient=True), layout, range(len(names))
            )
            for name, text in zip(names, texts, strict=True):
                found.setdefault(name, []).append(_as_valid_text(text.unique()))
            if (size := size + len(chunk) + _HEAD_BYTES * (not line)) >= SAMPLE_BYTES:
                break
        assert first is not None
        return first, {
            name: cells.distinct_values(pa.concat_arrays(found[name]), dialect.gaps) for name in column_names(first)
        }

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
        if absent := [field.name for field in fields if field.name not in names and (chunk or not self.positional)]:
            raise InvalidArgumentError(f"{path!r} has no column {absent[0]!r}. It has {names[:20]}.")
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
        texts = _without_repeated_headers(dialect.cells(data, len(position), read), layout, read)
        if self.tidy:
            texts = [cells.trimmed(text, dialect.gaps) for text in texts]
            if len(texts) > 1 and all(text.null_count for text in texts):
                filled = functools.reduce(functools.partial(arrow, "or_"), [text.is_valid() for text in texts])
                texts = [text.filter(filled) for text in texts]
            texts = [texts[place] for place in places]
            for field, text in zip(fields, texts, strict=True):
                if field.dtype is dtypes.string and _as_valid_text(text) is not text:
                    raise InvalidArgumentError(
                        f"column {field.name!r} is not UTF-8. Pass the file's encoding, such as encoding='cp1252'."
                    )
        return Block(
            [field.converted(text, dialect.gaps) for field, text in zip(fields, texts, strict=True)], len(texts[0])
        )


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
        (text, layout.header[place])
        for text, place in zip(texts, places, strict=True)
        if layout.header and layout.header[place]
    ]
    repeats = None
    for text, name in named if len(named) > 1 and not any(name.isdecimal() for _, name in named) else ():
        same = arrow("equal", text if repeats is None else arrow("ascii_trim_whitespace", text), name).fill_null(False)
        if not (repeats := same if repeats is None else arrow("and_", repeats, same)).true_count:
            return texts
    return texts if repeats is None else [text.filter(arrow("invert", repeats)) for text in texts]


def _as_utf8(path: str, read: Callable[[int], bytes], encoding: str | None) -> Callable[[int], bytes]:
    start = io.BytesIO(first := read(4))
    name = codecs.lookup(encoding or json.detect_encoding(first)).name  # Which tells UTF-8, UTF-16 and UTF-32 apart.
    decoder = None if name.startswith("utf-8") else codecs.getincrementaldecoder(name)()
    start.seek(len(codecs.BOM_UTF8) if first.startswith(codecs.BOM_UTF8) else 0)

    def read_text(size: int) -> bytes:
        data = start.read() + read(size)
        try:
            return data if decoder is None else decoder.decode(data, not data).encode() or (data and read_text(size))
        except UnicodeError as error:
            raise InvalidArgumentError(f"{path!r} is not {name} ({error}). Pass its encoding.") from None

    return read_text
