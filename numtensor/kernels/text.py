"""Loops over strings in Arrow's layout. Those with `starts` and `ends` find spans for `spans.copied`."""

from typing import Any

from numpy import int64, uint64

from numtensor.kernels.compiling import Inputs, Int64s, Kernel, Outputs, UInt64, scalar
from numtensor.kernels.fingerprint import fingerprint
from numtensor.kernels.framing import copy_bytes
from numtensor.kernels.intrinsics import (
    HEAD_BYTES,
    TEXT_LOOKAHEAD,
    array_data,
    count_flagged,
    load64,
    prefetch,
    text_at,
    word_at,
)
from numtensor.kernels.rules import DECIMAL_BYTES, hash_bucket

_STRINGS_AHEAD = 48


@Kernel
def hash_buckets(data: Inputs, offsets: Inputs, buckets: int, out: Int64s) -> None:
    for i in range(len(out)):
        for line in range(offsets[i], offsets[i + 1], 64):
            prefetch(data, line + TEXT_LOOKAHEAD)
        out[i] = hash_bucket(fingerprint(data, offsets[i], offsets[i + 1] - offsets[i]), buckets)


@Kernel
def lengths(data: Inputs, offsets: Inputs, characters: int, out: Outputs) -> None:
    """In bytes, or in UTF-8 characters: those bytes that do not continue one."""
    beyond_ascii = False
    for at in range(offsets[0], offsets[len(out)] if characters else 0):
        beyond_ascii |= data[uint64(at)] > 0x7F
    for i in range(len(out)):
        start, stop = offsets[i], offsets[i + 1]
        out[i] = stop - start
        if beyond_ascii:
            whole, continuing = (stop - start) >> 3, uint64(0)
            for word in range(whole):
                continuing += _continuing(load64(data, start + 8 * word))
            at = start + 8 * whole
            last = load64(data, at) if at + 8 <= len(data) else _last_bytes(data, at)
            out[i] -= continuing + _continuing(last & ((uint64(1) << uint64(8 * (stop - at))) - uint64(1)))


@scalar
def _continuing(word: UInt64) -> UInt64:
    return count_flagged((word >> uint64(7)) & ~(word >> uint64(6)))


@scalar
def _last_bytes(data: Inputs, start: int) -> UInt64:
    word = uint64(0)
    for at in range(start, len(data)):
        word |= uint64(data[at]) << uint64(8 * (at - start))
    return word


@Kernel
def heads(data: Inputs, offsets: Inputs, out: Outputs) -> None:
    """Each string's first 8 bytes, padded with zeros."""
    for i in range(len(out)):
        out[i] = _last_bytes(data[: min(offsets[i] + 8, offsets[i + 1])], offsets[i])


@Kernel
def find_taken(offsets: Inputs, codes: Inputs, starts: Int64s, ends: Int64s) -> int:
    """The words that `codes` select. Code -1 selects an empty one."""
    size = 0
    for i in range(len(codes)):
        starts[i] = offsets[max(codes[i], 0)]
        size = ends[i] = size + offsets[codes[i] + 1] - starts[i]
    return size


@Kernel
def find_stripped(data: Inputs, offsets: Inputs, starts: Int64s, ends: Int64s) -> int:
    size = 0
    for i in range(len(starts)):
        prefetch(data, offsets[min(i + _STRINGS_AHEAD, len(starts))])
        start, stop = offsets[i], offsets[i + 1]
        while start < stop and is_space(data[uint64(start)]):
            start += 1
        while start < stop and is_space(data[uint64(stop - 1)]):
            stop -= 1
        size = ends[i] = size + stop - start
        starts[i] = start
    return size


@scalar
def _append(out: Any, size: int, source: int, length: int) -> int:
    """Copy from an address, and write nothing past `out`, where another thread may be at work."""
    if size + length + HEAD_BYTES <= len(out):
        copy_bytes(out, size, source, length)
    else:
        for at in range(length):
            out[uint64(size + at)] = text_at(source)[at]
    return size + length


@Kernel
def copy_spans(data: Inputs, starts: Int64s, ends: Int64s, base: int, out: Outputs) -> None:
    """Afterwards, `ends` count from `base`."""
    size, first = 0, int64(data.ctypes.data)
    for i in range(len(starts)):
        prefetch(data, starts[min(i + _STRINGS_AHEAD, len(starts) - 1)])
        size = _append(out, size, first + starts[i], ends[i] - size)
        ends[i] += base


@Kernel
def join(parts: Int64s, first_row: int, base: int, ends: Int64s, out: Outputs) -> None:
    """Each part is the `id`s of its bytes and its offsets, and 0 if it is one string for all rows or else 1."""
    size = 0
    for row in range(len(ends)):
        for part in range(0, len(parts), 3):
            offset = array_data(parts[part + 1]) + 8 * (first_row + row) * parts[part + 2]
            size = _append(out, size, array_data(parts[part]) + word_at(offset), word_at(offset + 8) - word_at(offset))
        ends[row] = base + size


@Kernel
def change_pairs(data: Inputs, offsets: Inputs, table: Inputs, out: Outputs, marked: Outputs) -> None:
    """For each byte and the next, `table` has what to add to each, and whether to mark their string."""
    for row in range(len(marked)):
        carried = mark = 0
        for at in range(offsets[row], offsets[row + 1]):
            entry = uint64(3 * (256 * data[uint64(at)] + data[uint64(min(at + 1, len(data) - 1))]))
            out[uint64(at)] = data[uint64(at)] + table[entry] + carried
            carried, mark = table[entry + uint64(1)], mark | table[entry + uint64(2)]
        marked[row] = mark


@Kernel
def equal(data: Inputs, offsets: Inputs, other: Inputs, other_offsets: Inputs, out: Outputs) -> None:
    """The other strings may be just one."""
    step, length, any_alike = len(other_offsets) > 2, other_offsets[1] - other_offsets[0], False
    for i in range(len(out)):
        out[i] = offsets[i + 1] - offsets[i] == (other_offsets[i + 1] - other_offsets[i] if step else length)
        any_alike |= out[i]
    for i in range(len(out) if any_alike else 0):
        if out[i]:
            at, stop, theirs = offsets[i], offsets[i + 1], other_offsets[i * step]
            while at + 8 <= stop and load64(data, at) == load64(other, theirs):
                at, theirs = at + 8, theirs + 8
            while at < stop and data[uint64(at)] == other[uint64(theirs)]:
                at, theirs = at + 1, theirs + 1
            out[i] = at == stop


@scalar
def _moved_on(data: Inputs, at: int, end: int, count: int, characters: int) -> int:
    """The place `count` bytes or UTF-8 characters from `at` toward `end`, or -1 if there are not so many."""
    step = 1 if end >= at else -1
    if not characters:
        return at + step * count if count <= step * (end - at) else -1
    while count and at != end:
        at += step
        count -= at == end or (data[uint64(at)] & 0xC0) != 0x80
    return -1 if count else at


@Kernel
def find_parts(
    data: Inputs, offsets: Inputs, places: Inputs, counts: Inputs, characters: int, starts: Int64s, ends: Int64s
) -> int:
    """`strings.substr`, with one place and count for each string or for all. A row that is too short gives `~row`."""
    size = 0
    for row in range(len(starts)):
        prefetch(data, offsets[min(row + _STRINGS_AHEAD, len(starts))])
        place, count = places[min(row, len(places) - 1)], counts[min(row, len(counts) - 1)]
        first, last = offsets[row], offsets[row + 1]
        origin, end = (last, first) if place < 0 else (first, last)
        start = starts[row] = _moved_on(data, origin, end, abs(max(place, -len(data) - 1)), characters)
        if start < 0:
            return ~row
        stop = _moved_on(data, start, last, count, characters) if count >= 0 else last
        size = ends[row] = size + (last if stop < 0 else stop) - start
    return size


@Kernel
def write_fixed(magnitudes: Inputs, negative: Inputs, decimals: int, text: Outputs, ends: Int64s) -> None:
    """Each number as its digits, with a point before the last `decimals`. `text` has room for the longest."""
    size = ends[0] = 0
    for i in range(len(magnitudes)):
        rest, digits, limit = uint64(magnitudes[i]), 1, uint64(10)
        while digits < DECIMAL_BYTES and rest >= limit:
            digits, limit = digits + 1, limit * uint64(10)
        digits, text[uint64(size)] = max(digits, decimals + 1), ord("-")
        at = size = ends[i + 1] = size + negative[i] + digits + (decimals > 0)
        for digit in range(digits):
            if digit == decimals and decimals:
                at -= 1
                text[uint64(at)] = ord(".")
            at -= 1
            text[uint64(at)], rest = uint64(ord("0")) + rest % uint64(10), rest // uint64(10)


@scalar
def is_space(byte: int) -> bool:
    return (byte == 32) | ((byte >= 9) & (byte <= 13))


@Kernel
def split_on_spaces(data: Inputs, offsets: Inputs, most: int, text: Outputs, ends: Outputs, splits: Outputs) -> None:
    """`bytes.split(None, most)` of each string. Word `k` goes to `text[ends[k] : ends[k + 1]]`.

    Every byte and every end is stored, and kept only by advancing: branches on the text would be mispredicted.
    """
    size = words = ends[0] = splits[0] = 0
    for row in range(len(offsets) - 1):
        in_word, last_word = False, words + most
        for at in range(offsets[row], offsets[row + 1]):
            byte = text[uint64(size)] = data[uint64(at)]
            kept = (not is_space(byte)) | (in_word & (words == last_word))
            ends[uint64(words + 1)] = size
            words += in_word & (not kept)
            size += kept
            in_word = kept
        ends[uint64(words + 1)] = size
        words += in_word
        splits[row + 1] = words


@Kernel
def look_up_characters(data: Inputs, table: Inputs, out: Outputs) -> None:
    """For each byte of valid UTF-8, what `table` has for its character."""
    at = 0
    while at < len(data):
        lead = int64(data[uint64(at)])
        if lead < 0x80:
            out[uint64(at)], at = table[lead], at + 1
            continue
        stop: Any = at + 2 + (lead >= 0xE0) + (lead >= 0xF0)
        point: Any = lead & (0x7F >> (stop - at))
        for later in range(at + 1, stop):
            point = (point << 6) | (data[uint64(later)] & 0x3F)
        while at < stop:
            out[uint64(at)], at = table[point], at + 1


@Kernel
def split_runs(
    data: Inputs, offsets: Inputs, kinds: Inputs, least: int, text: Outputs, ends: Outputs, splits: Outputs
) -> None:
    """Each run of bytes of one kind is a word, unless that is below `least`. The rest is as in `split_on_spaces`."""
    size: Any = 0
    words = ends[0] = splits[0] = 0
    for row in range(len(offsets) - 1):
        last: Any = -1
        for at in range(offsets[row], offsets[row + 1]):
            kind, text[uint64(size)], ends[uint64(words + 1)] = int64(kinds[uint64(at)]), data[uint64(at)], size
            words += (last >= least) & (kind != last)
            size, last = size + (kind >= least), kind
        ends[uint64(words + 1)] = size
        words += last >= least
        splits[row + 1] = words
