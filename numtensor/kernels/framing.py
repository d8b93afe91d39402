"""Where the records of a file end: lines, and TFRecord's frames with their checksums."""

import functools
from typing import Any

import numpy as np
from numpy import int64, uint64

from numtensor.kernels.byte_vectors import MASKED_BYTES, count_bits, places_of, trailing_zeros
from numtensor.kernels.codes import LINE_FEED, RETURN
from numtensor.kernels.compiling import Bytes, Inputs, Int64s, Kernel, Outputs, UInt64, scalar
from numtensor.kernels.intrinsics import HEAD_BYTES, copy_head, load32, load64, text_at

HEADER_BYTES, FOOTER_BYTES = 12, 4
INCOMPLETE, BAD_LENGTH, BAD_CONTENT = range(3)


@scalar
def places_within(data: Any, start: int, byte: int) -> UInt64:
    """`places_of` for data that is followed by 64 spare bytes, which do not count."""
    past = max(start + MASKED_BYTES - len(data), 0)
    return places_of(data, start, byte) & (~uint64(0) >> uint64(past))


@Kernel
def count(data: Bytes, byte: int) -> int:
    found: Any = 0
    for start in range(0, len(data), MASKED_BYTES):
        found += int64(count_bits(places_within(data, start, byte)))
    return found


@Kernel
def end_of_last(data: Bytes, byte: int) -> int:
    end = len(data)
    while end and data[end - 1] != byte:
        end -= 1
    return end


@scalar
def copy_bytes(out: Any, size: int, source: Any, length: int) -> None:
    """From an address. This may write 32 bytes too many."""
    copy_head(out, size, text_at(source), length)
    for at in range(HEAD_BYTES, length, HEAD_BYTES):
        copy_head(out, size + at, text_at(source + at), length - at)


@scalar
def copy_text(out: Any, size: int, data: Any, start: int, length: int) -> None:
    copy_bytes(out, size, int64(data.ctypes.data) + start, length)


@Kernel
def copy_lines(data: Bytes, out: Bytes, ends: Int64s) -> None:
    """Copy lines without their endings."""
    start = size = line = ends[0] = 0
    for block in range(0, len(data), MASKED_BYTES):
        bits = places_within(data, block, LINE_FEED)
        while bits:
            at, bits = block + trailing_zeros(int64(bits)), bits & (bits - uint64(1))
            length = at - start - (data[uint64(max(at - 1, start))] == RETURN)
            copy_text(out, size, data, start, length)
            start, size, line = at + 1, size + length, line + 1
            ends[uint64(line)] = size


@scalar
def _breaks_utf8(third_last: Any, second_last: Any, last: Any, byte: Any) -> Any:
    continues = (last >= 0xC0) | (second_last >= 0xE0) | (third_last >= 0xF0)
    overlong = ((last == 0xE0) & (byte < 0xA0)) | ((last == 0xF0) & (byte < 0x90)) | ((byte & 0xFE) == 0xC0)
    no_character = ((last == 0xED) & (byte > 0x9F)) | ((last == 0xF4) & (byte > 0x8F)) | (byte > 0xF4)
    return (continues != ((byte & 0xC0) == 0x80)) | overlong | no_character


@Kernel
def is_utf8(data: Bytes) -> bool:
    """Of whole lines, so the last ending can stand in for what precedes the first byte. It compiles to vectors."""
    size, broken = len(data), False
    for at in range(size):
        broken |= data[uint64(at)] > 0x7F
    if not broken:
        return True
    broken = False
    for at in range(min(3, size)):
        broken |= _breaks_utf8(data[(at - 3) % size], data[(at - 2) % size], data[(at - 1) % size], data[at])
    for at in range(size - 3):
        broken |= _breaks_utf8(data[uint64(at)], data[uint64(at + 1)], data[uint64(at + 2)], data[uint64(at + 3)])
    return not broken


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
    records = ends[0] = 0
    while at + HEADER_BYTES <= len(data):
        if _masked_checksum(data, at, at + 8, tables) != load32(data, at + 8):
            return records, at, BAD_LENGTH
        start, size = at + HEADER_BYTES, int64(min(load64(data, at), uint64(len(data))))
        if start + size + FOOTER_BYTES > len(data):
            break
        if _masked_checksum(data, start, start + size, tables) != load32(data, start + size):
            return records, at, BAD_CONTENT
        target = ends[records]
        for i in range(size):
            out[uint64(target + i)] = data[uint64(start + i)]
        records, at = records + 1, start + size + FOOTER_BYTES
        ends[records] = target + size
    return records, at, INCOMPLETE
