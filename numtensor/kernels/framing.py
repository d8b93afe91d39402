"""Where the records of a file end: lines, CSV rows, and TFRecord's frames with their checksums."""

import functools
from typing import Any

import numpy as np
from numpy import int64, uint64

from numtensor.kernels.compiling import Bytes, Inputs, Int64s, Kernel, Outputs, scalar
from numtensor.kernels.intrinsics import HEAD_BYTES, LOW_BITS, copy_head, count_flagged, load32, load64, text_at

HEADER_BYTES, FOOTER_BYTES = 12, 4
INCOMPLETE, BAD_LENGTH, BAD_CONTENT = range(3)
_QUOTE, _LINE_FEED, _RETURN = b'"\n\r'


@scalar
def _line_end(data: Any, at: int) -> int:
    """Eight bytes at a time: subtracting 1 from each sets the top bit of the first that the XOR has made zero."""
    while True:
        word = load64(data, at) ^ (LOW_BITS * uint64(_LINE_FEED))
        found = (word - LOW_BITS) & ~word & (LOW_BITS << uint64(7))
        if found:
            before = ((found & (uint64(0) - found)) >> uint64(7)) - uint64(1)
            return at + int64(count_flagged(before))  # type: ignore[return-value]
        at += 8


@Kernel
def copy_lines(data: Inputs, out: Bytes, ends: Int64s) -> None:
    """Copy lines without their line feeds. `data` has 8 bytes to spare after the last, and `out` has 32."""
    start = size = ends[0] = 0
    for line in range(1, len(ends)):
        length = _line_end(data, start) - start
        for at in range(0, length, HEAD_BYTES):
            copy_head(out, size + at, text_at(int64(data.ctypes.data) + start + at), length - at)
        start, size = start + length + 1, size + length
        ends[line] = size


@Kernel
def csv_row_ends(data: Inputs, delimiter: int, quoting: int, ends: Int64s) -> tuple[int, bool]:
    """How many rows end in `data`, and whether a quoted field is left open or followed by text."""
    count, quoted, may_open, closed, stray = 0, False, True, False, False
    for at in range(len(data)):
        byte = data[at]
        if quoted:
            quoted = byte != _QUOTE
            may_open = not quoted  # A doubled quote closes the field and opens it again.
            closed = may_open
        elif byte == _LINE_FEED or (byte == _RETURN and at + 1 < len(data) and data[at + 1] != _LINE_FEED):
            ends[count] = at + 1
            count, may_open, closed = count + 1, True, False
        else:
            quoted, may_open = may_open & (byte == _QUOTE) & (quoting != 0), byte == delimiter
            closed &= not (quoted | may_open)
            stray |= closed & (byte > ord(" "))
    return count, quoted | stray


@functools.cache
def checksum_tables() -> Any:
    """CRC-32C of each byte, followed by 0 to 7 zero bytes."""
    tables = [np.arange(256, dtype=np.uint32)]
    for _ in range(8):
        tables[0] = (tables[0] >> 1) ^ (tables[0] & 1) * np.uint32(0x82F63B78)
    for _ in range(7):
        tables.append((tables[-1] >> 8) ^ tables[0][tables[-1] & 255])
    return np.concatenate(tables)


@scalar
def _masked_checksum(data: Any, start: int, stop: int, tables: Any) -> Any:
    low, crc = uint64(0xFFFFFFFF), uint64(0xFFFFFFFF)
    while start + 8 <= stop:
        word, crc = load64(data, start) ^ crc, uint64(0)
        for byte in range(8):
            crc ^= uint64(tables[uint64(256 * (7 - byte)) + ((word >> uint64(8 * byte)) & uint64(255))])
        start += 8
    for at in range(start, stop):
        crc = (crc >> uint64(8)) ^ uint64(tables[(crc ^ uint64(data[at])) & uint64(255)])
    crc ^= low
    return (((crc >> uint64(15)) | (crc << uint64(17))) + uint64(0xA282EAD8)) & low


@Kernel
def masked_checksum(data: Inputs, tables: Inputs) -> int:
    return _masked_checksum(data, 0, len(data), tables)


@Kernel
def read_records(data: Inputs, tables: Inputs, out: Outputs, ends: Int64s) -> tuple[int, int, int]:
    """Copy the sound records to `out`. Return their number, where the next one starts, and what is wrong with it."""
    at: Any = 0
    count = ends[0] = 0
    while at + HEADER_BYTES <= len(data):
        if _masked_checksum(data, at, at + 8, tables) != load32(data, at + 8):
            return count, at, BAD_LENGTH
        start, size = at + HEADER_BYTES, int64(min(load64(data, at), uint64(len(data))))
        if start + size + FOOTER_BYTES > len(data):
            break
        if _masked_checksum(data, start, start + size, tables) != load32(data, start + size):
            return count, at, BAD_CONTENT
        target = ends[count]
        for i in range(size):
            out[uint64(target + i)] = data[uint64(start + i)]
        count, at = count + 1, start + size + FOOTER_BYTES
        ends[count] = target + size
    return count, at, INCOMPLETE
