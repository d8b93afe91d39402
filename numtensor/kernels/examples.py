"""Reading `Example` messages in protobuf's wire format, a feature at a time. Every read is within its message's end."""

from typing import Any

from numpy import int64, uint64

from numtensor.kernels.compiling import Inputs, Int64s, Kernel, Outputs, scalar

ABSENT, BYTES, FLOATS, INTEGERS = range(4)  # The fields of a `Feature`.
SOUND = -1
_VARINT, _EIGHT_BYTES, _SIZED, _FOUR_BYTES = 0, 1, 2, 5
_BROKEN = 2**62  # In place of a position, and so beyond every end.


@scalar
def _varint(data: Any, at: int, end: int) -> tuple[Any, int]:
    value = uint64(0)
    for shift in range(0, 70, 7):
        if at >= end:
            break
        byte = uint64(data[uint64(at)])
        value, at = value | (byte & uint64(127)) << uint64(shift), at + 1
        if byte < uint64(128):
            return int64(value), at
    return int64(0), _BROKEN


@scalar
def _field(data: Any, at: int, end: int) -> tuple[int, int, int]:
    """The tag, and where the value starts and stops."""
    tag, start = _varint(data, at, end)
    stop = _BROKEN
    if tag & 7 == _SIZED:
        size, start = _varint(data, start, end)
        stop = start + size if 0 <= size <= end - start else _BROKEN
    elif tag & 7 == _VARINT:
        stop = _varint(data, start, end)[1]
    elif tag & 7 == _EIGHT_BYTES or tag & 7 == _FOUR_BYTES:
        stop = start + (8 if tag & 7 == _EIGHT_BYTES else 4)
    return (tag, start, stop) if stop <= end and tag >= 8 else (0, _BROKEN, _BROKEN)


@scalar
def _key_number(data: Any, start: int, stop: int, keys: Any, key_ends: Any, guess: int) -> int:
    count = len(key_ends) - 1
    for turn in range(count):
        number = guess + turn - (count if guess + turn >= count else 0)
        if key_ends[number + 1] - key_ends[number] == stop - start:
            same = True
            for i in range(stop - start):
                same &= data[uint64(start + i)] == keys[uint64(key_ends[number] + i)]
            if same:
                return number
    return -1


@scalar
def _entry(data: Any, at: int, end: int) -> tuple[int, int, int, int, int]:
    """Where a map entry's key is, and its list's kind and place. The kind is negative if the entry is broken."""
    key_start = key_stop = kind = first = last = 0
    while at < end:
        tag, inner, at = _field(data, at, end)
        if tag == 1 << 3 | _SIZED:
            key_start, key_stop = inner, at
        while tag == 2 << 3 | _SIZED and inner < at:
            own, start, inner = _field(data, inner, at)
            if own & 7 == _SIZED and BYTES <= own >> 3 <= INTEGERS:
                kind, first, last = own >> 3, start, inner
        if at == _BROKEN or inner == _BROKEN:
            return 0, 0, -1, 0, 0
    return key_start, key_stop, kind, first, last


@Kernel
def find_features(data: Inputs, ends: Inputs, keys: Inputs, key_ends: Inputs, following: Int64s, found: Int64s) -> int:
    """Fill `found`, of shape (keys, records, 3), with each list's kind, start and stop. Return a broken record.

    `following` learns which key comes after which, so that a key is mostly compared once.
    """
    records = len(ends) - 1
    for record in range(records):
        at, end, previous = ends[record], ends[record + 1], len(following) - 1
        while at < end:
            tag, inner, at = _field(data, at, end)
            while tag == 1 << 3 | _SIZED and inner < at:
                own, start, inner = _field(data, inner, at)
                if own == 1 << 3 | _SIZED:
                    key_start, key_stop, kind, first, last = _entry(data, start, inner)
                    if kind < 0:
                        return record
                    number = _key_number(data, key_start, key_stop, keys, key_ends, following[previous])
                    if number >= 0:
                        following[previous], previous, place = number, number, 3 * (number * records + record)
                        found[place], found[place + 1], found[place + 2] = kind, first, last
            if at == _BROKEN or inner == _BROKEN:
                return record
    return SOUND


@Kernel
def read_lists(data: Inputs, found: Int64s, kind: int, words: Int64s, copied: Outputs, splits: Int64s) -> int:
    """One feature's values: integers to `words`, floats to `copied`, or texts to `copied` with their ends in `words`.

    Return a broken record. Each output needs room for as many values as the lists have bytes, and one more.
    """
    count = size = splits[0] = words[0] = 0
    for record in range(len(splits) - 1):
        at, end = found[3 * record + 1], found[3 * record + 2]
        while at < end:
            tag, start, at = _field(data, at, end)
            single = _VARINT if kind == INTEGERS else _FOUR_BYTES if kind == FLOATS else _SIZED
            if tag != 1 << 3 | _SIZED and tag != 1 << 3 | single:
                continue
            if kind == INTEGERS:
                while start < at:
                    words[count], start = _varint(data, start, at)
                    count += 1
                at = max(at, start)
            elif kind == FLOATS and (at - start) & 3:
                return record
            else:
                for i in range(at - start):
                    copied[uint64(size + i)] = data[uint64(start + i)]
                size += at - start
                count += (at - start) >> 2 if kind == FLOATS else 1
                words[count if kind == BYTES else 0] = size
        if at == _BROKEN:
            return record
        splits[record + 1] = count
    return SOUND
