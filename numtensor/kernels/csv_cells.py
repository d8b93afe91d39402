"""Cutting CSV text into cells. Cell `i` is `data[spans[2 * i] : spans[2 * i + 1]]`, and an empty one is a gap.

`data` has 64 spare bytes on either side, as `codecs.lines.padded` leaves it.
"""

from typing import Any

from numpy import int64, uint64

from numtensor.kernels.byte_vectors import MASKED_BYTES, count_bits, trailing_zeros
from numtensor.kernels.codes import CUT, LINE_FEED, QUOTE, RETURN, STRAY_QUOTE
from numtensor.kernels.compiling import Bytes, Inputs, Int32s, Int64s, Kernel, UInt64, scalar
from numtensor.kernels.framing import copy_text, places_within
from numtensor.kernels.intrinsics import load32
from numtensor.kernels.text import is_space

_END_OF_FILE = 0x1A
_BYTE_ORDER_MARK = int.from_bytes("\ufeff".encode(), "little")


@scalar
def _marks(data: Any, start: int, delimiter: int, quoting: int) -> UInt64:
    """A bit for each line ending, delimiter and quote among the next 64 bytes."""
    endings = places_within(data, start, LINE_FEED) | places_within(data, start, RETURN)
    quotes = places_within(data, start, QUOTE if quoting else LINE_FEED)
    return endings | quotes | places_within(data, start, delimiter)


@scalar
def _opens(data: Any, at: int, delimiter: int, closed: int) -> bool:
    """Whether a quote starts a field, or doubles the one that `closed` it. Any other is plain text."""
    return at == 0 or at == closed + 1 or data[at - 1] in (LINE_FEED, RETURN, delimiter)


@Kernel
def count_marks(data: Bytes, delimiter: int) -> int:
    count: Any = 0
    for start in range(0, len(data), MASKED_BYTES):
        count += int64(count_bits(_marks(data, start, delimiter, 0)))
    return count


@Kernel
def row_ends(data: Bytes, delimiter: int, quoting: int, ends: Int64s) -> int:
    """How many rows end in `data`. A last carriage return may yet be followed by a line feed, so it ends none."""
    count, quoted, closed = 0, False, -2
    for start in range(0, len(data), MASKED_BYTES):
        bits = _marks(data, start, LINE_FEED, quoting)
        while bits:
            at, bits = start + trailing_zeros(int64(bits)), bits & (bits - uint64(1))
            if data[at] == QUOTE:
                quoted, closed = not quoted and _opens(data, at, delimiter, closed), at if quoted else closed
            elif not quoted and (data[at] == LINE_FEED or (at + 1 < len(data) and data[at + 1] != LINE_FEED)):
                ends[count] = at + 1
                count += 1
    return count


@scalar
def _unquote(data: Any, start: int, closed: int, stop: int) -> tuple[int, bool]:
    """Move the text together behind its first quote. Return its new end, and whether text follows its last quote."""
    end, at, stray = start + 1, start + 1, False
    while at < stop:
        if at != closed:
            data[end] = data[at]
            end, stray = end + 1, stray | (at > closed and data[at] > ord(" "))
        at += 2 if at < closed and data[at] == QUOTE else 1
    return end, stray


@scalar
def _is_blank(data: Any, start: int, stop: int, delimiter: int) -> bool:
    while start < stop and data[start] in (ord(" "), ord("\t"), _END_OF_FILE, delimiter):
        start += 1
    return start == stop


@Kernel
def cut(
    data: Bytes, delimiter: int, quoting: int, width: int, lenient: int, empty_lines: int, spans: Int32s
) -> tuple[int, int, int]:
    """Find and unquote the cells of lines that all have an ending.

    Return CUT and the number of rows, STRAY_QUOTE, or the number of cells in a bad row with its start and its end.
    """
    used = row_first = start = row_start = openings = 0
    quoted, closed = False, -2
    for block in range(0, len(data), MASKED_BYTES):
        bits = _marks(data, block, delimiter, quoting)
        while bits:
            at, bits = block + trailing_zeros(int64(bits)), bits & (bits - uint64(1))
            byte = data[uint64(at)]
            if byte == QUOTE:
                quoted, closed = not quoted and _opens(data, at, delimiter, closed), at if quoted else closed
                openings += quoted
                continue
            if quoted:
                continue
            first, stop = start, at
            if openings:
                plain = openings == 1 and closed == at - 1
                stop, stray = (closed, False) if plain else _unquote(data, start, closed, at)
                if stray and not lenient:
                    return STRAY_QUOTE, 0, 0
                first, openings = start + 1, 0
            spans[uint64(used)], spans[uint64(used + 1)] = first, stop
            used, start = used + 2, at + 1
            if byte != delimiter:
                if at == row_start and (not empty_lines or (byte == LINE_FEED and at and data[at - 1] == RETURN)):
                    used = row_first
                elif used - row_first != 2 * width:
                    if not lenient and not _is_blank(data, row_start, at, delimiter):
                        return (used - row_first) >> 1, row_start, at
                    used = row_first
                row_first, row_start = used, start
    return (STRAY_QUOTE, 0, 0) if quoted and not lenient else (CUT, row_first // (2 * width), 0)


@scalar
def _trimmed(data: Any, start: Any, stop: Any, also: int) -> tuple[Any, Any]:
    while start < stop and (is_space(data[start]) or data[start] == also):
        start += 1
    while start < stop and (is_space(data[stop - 1]) or data[stop - 1] == also):
        stop -= 1
    return start, stop


@scalar
def _equals(data: Any, start: int, stop: int, words: Any, first: int, end: int) -> bool:
    if stop - start != end - first:
        return False
    while start < stop and data[start] == words[first]:
        start, first = start + 1, first + 1
    return start == stop


@scalar
def _is_header(data: Any, spans: Any, first: int, names: Any, ends: Any) -> bool:
    """The first name may follow a byte-order mark, which also keeps its quotes from being read as such."""
    for place in range(len(ends) - 2, -1, -1):
        start, stop = spans[uint64(first + 2 * place)], spans[uint64(first + 2 * place + 1)]
        if place and ends[place] != ends[place + 1] and QUOTE < data[uint64(start)] != names[ends[place]]:
            return False  # Nearly every row ends here.
        if not place and stop - start >= 3 and load32(data, start) & uint64(0xFFFFFF) == _BYTE_ORDER_MARK:
            start += 3
        start, stop = _trimmed(data, int64(start), int64(stop), QUOTE)
        if ends[place] != ends[place + 1] and not _equals(data, start, stop, names, ends[place], ends[place + 1]):
            return False
    return len(ends) > 1


@Kernel
def tidy(data: Bytes, spans: Int32s, width: int, trim: int, names: Inputs, ends: Inputs) -> int:
    """Drop the rows that repeat the header's `names`. With `trim`, trim cells and drop empty rows. Count the rest."""
    kept = 0
    for first in range(0, len(spans), 2 * width):
        filled, place = width == 1 or not trim, 2 * width * kept
        for at in range(0, 2 * width, 2):
            start, stop = int64(spans[uint64(first + at)]), int64(spans[uint64(first + at + 1)])
            last = max(start, stop - 1)
            if trim and (start < stop) & ((data[uint64(start)] <= ord(" ")) | (data[uint64(last)] <= ord(" "))):
                start, stop = _trimmed(data, start, stop, ord(" "))
            spans[uint64(place + at)], spans[uint64(place + at + 1)] = start, stop
            filled |= bool(start < stop)
        kept += filled and not _is_header(data, spans, place, names, ends)
    return kept


@Kernel
def blank(data: Bytes, spans: Int32s, word: Inputs) -> None:
    """Make gaps of the cells that hold `word`."""
    for at in range(0, len(spans), 2):
        if _equals(data, spans[at], spans[at + 1], word, 0, len(word)):
            spans[at + 1] = spans[at]


@Kernel
def measure(spans: Int32s, step: int, ends: Int64s, valid: Bytes) -> int:
    """The offsets and the cleared bitmap of an Arrow array of every `step`-th cell. Return the number of gaps."""
    size = gaps = ends[0] = 0
    for row in range(len(ends) - 1):
        length = spans[uint64(2 * step * row + 1)] - spans[uint64(2 * step * row)]
        size = ends[uint64(row + 1)] = size + length
        valid[uint64(row >> 3)] |= (length > 0) << (row & 7)
        gaps += length == 0
    return gaps


@Kernel
def copy_cells(data: Bytes, spans: Int32s, step: int, ends: Int64s, out: Bytes) -> None:
    """`out` has 32 bytes to spare."""
    for row in range(len(ends) - 1):
        size = ends[uint64(row)]
        copy_text(out, size, data, spans[uint64(2 * step * row)], ends[uint64(row + 1)] - size)
