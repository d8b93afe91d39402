"""Loops over strings in Arrow's layout, for what Arrow has no function."""

from numpy import uint64

from numtensor.kernels.compiling import Inputs, Int64s, Kernel, Outputs, UInt64, scalar
from numtensor.kernels.fingerprint import fingerprint
from numtensor.kernels.framing import copy_text
from numtensor.kernels.intrinsics import TEXT_LOOKAHEAD, count_flagged, load64, prefetch
from numtensor.kernels.rules import DECIMAL_BYTES, hash_bucket


@Kernel
def hash_buckets(data: Inputs, offsets: Inputs, buckets: int, out: Int64s) -> None:
    for i in range(len(out)):
        for line in range(offsets[i], offsets[i + 1], 64):
            prefetch(data, line + TEXT_LOOKAHEAD)
        out[i] = hash_bucket(fingerprint(data, offsets[i], offsets[i + 1] - offsets[i]), buckets)


@Kernel
def lengths(data: Inputs, offsets: Inputs, characters: int, out: Outputs) -> None:
    """In bytes, or in UTF-8 characters: those bytes that do not continue one."""
    for i in range(len(out)):
        start, stop = offsets[i], offsets[i + 1]
        out[i] = stop - start
        if characters:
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
def measure_taken(offsets: Inputs, codes: Inputs, ends: Int64s) -> None:
    """The offsets of the words that `codes` select. Code -1 selects an empty one."""
    size = ends[0] = 0
    for i in range(len(codes)):
        code = codes[i]
        size = ends[uint64(i + 1)] = size + offsets[code + 1] - offsets[max(code, 0)]


@Kernel
def copy_taken(data: Inputs, offsets: Inputs, codes: Inputs, ends: Int64s, out: Outputs) -> None:
    for i in range(len(codes)):
        size = ends[uint64(i)]
        copy_text(out, size, data, offsets[max(codes[i], 0)], ends[uint64(i + 1)] - size)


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
def equal_to(data: Inputs, offsets: Inputs, word: Inputs, out: Outputs) -> None:
    for i in range(len(out)):
        out[i] = offsets[i + 1] - offsets[i] == len(word)
    for i in range(len(out)):
        if out[i]:
            at = 0
            while at < len(word) and data[offsets[i] + at] == word[at]:
                at += 1
            out[i] = at == len(word)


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
def cut_out(
    data: Inputs, offsets: Inputs, places: Inputs, counts: Inputs, characters: int, text: Outputs, ends: Int64s
) -> int:
    """`strings.substr`, with one place and count for each string or for all. Return the first row that is too short."""
    size = ends[0] = 0
    for row in range(len(offsets) - 1):
        place, count = places[min(row, len(places) - 1)], counts[min(row, len(counts) - 1)]
        first, last = offsets[row], offsets[row + 1]
        origin, end = (last, first) if place < 0 else (first, last)
        start = _moved_on(data, origin, end, abs(max(place, -len(data) - 1)), characters)
        if start < 0:
            return row
        stop = _moved_on(data, start, last, count, characters) if count >= 0 else last
        for at in range(start, last if stop < 0 else stop):
            text[uint64(size)] = data[uint64(at)]
            size += 1
        ends[row + 1] = size
    return len(offsets) - 1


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
