"""Reading text files in chunks of whole lines."""

import codecs
import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.codecs import files
from numtensor.errors import InvalidArgumentError
from numtensor.kernels import threads
from numtensor.kernels.codes import LINE_FEED, RETURN, SPARE_BYTES
from numtensor.kernels.memory import INT64, allocate
from numtensor.tensor.storage import Array
from numtensor.tensor.strings import text_from

LONGEST_LINE = 1 << 26
_FIRST_BYTES, _COLUMN_BYTES = 1 << 19, 1 << 14
BYTE = np.dtype(np.uint8)


def padded(*parts: Any) -> Array:
    """The bytes of the parts in one new array, with SPARE_BYTES on either side. So has any slice of it."""
    data = allocate((sum(map(len, parts)) + 2 * SPARE_BYTES,), BYTE)[SPARE_BYTES:-SPARE_BYTES]
    return np.concatenate([np.frombuffer(part, BYTE) for part in parts], out=data)


def chunks(
    path: str, read: Callable[[int], bytes], whole: Callable[[Array], int], columns: int | None = None
) -> Iterator[tuple[Array, int]]:
    """Padded lines that all have an ending, with the number of the first. `whole` tells how many bytes are such.

    Those to be cut into `columns` start small, so that threads can share a short file, unless Python's work for each
    column outweighs that. Plain lines take little time to cut, and later steps gain from large blocks.
    """
    rest, line = np.empty(0, BYTE), 1
    size = files.CHUNK_BYTES if columns is None else min(max(_FIRST_BYTES, columns * _COLUMN_BYTES), files.CHUNK_BYTES)
    while more := read(min(max(size, len(rest)), LONGEST_LINE + 1 - len(rest))):
        data, size = padded(rest, more), min(size + size // 8, files.CHUNK_BYTES)
        if end := whole(data):
            yield data[:end], line
            line += kernels.framing.count(data[:end], LINE_FEED) or kernels.framing.count(data[:end], RETURN)
        if len(rest := data[end:]) > LONGEST_LINE:
            raise InvalidArgumentError(
                f"{path!r}, line {line:,}: the line, or a quoted field, is longer than {LONGEST_LINE:,} bytes."
            )
    if len(rest):
        yield padded(rest, b"\n"), line


def _lines(chunk: Array) -> pa.Array:
    out = allocate((len(chunk) + SPARE_BYTES,), BYTE)
    ends = allocate((kernels.framing.count(chunk, LINE_FEED) + 1,), INT64)
    kernels.framing.copy_lines(chunk, out, ends)
    return text_from(out[: ends[-1]], ends)


def read_lines(path: str, compression: str | None) -> Iterator[pa.Array]:
    with files.opened(path, compression) as read:
        start = io.BytesIO(read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8))
        found = chunks(
            path, lambda size: start.read() + read(size), lambda data: kernels.framing.end_of_last(data, LINE_FEED)
        )
        yield from threads.streamed(_lines, (chunk for chunk, _ in found))
