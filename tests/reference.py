"""TensorFlow's feature ids in plain Python, on Google's own FarmHash. A row is a list of values, None for missing."""

import bisect
import itertools

import farmhash

_WORD = 2**64 - 1
_K = 0xC6A4A7935BD1E995


def fingerprint(value):
    return farmhash.fingerprint64(value if isinstance(value, bytes | str) else str(value))


def _mix(value):
    return value ^ (value >> 47)


def cat(state, value):
    return _mix(_mix((state ^ _K ^ (_mix((value & _WORD) * _K & _WORD) * _K & _WORD)) * _K & _WORD) * _K & _WORD)


def _present(row):
    return [value for value in row if value not in (None, "", -1)]


def hashed(row, buckets):
    return [fingerprint(value) % buckets for value in _present(row)]


def looked_up(row, words, oov=0):
    return [
        words.index(value) if value in words else len(words) + fingerprint(value) % oov if oov else -1
        for value in _present(row)
    ]


def bucketized(row, boundaries):
    return [bisect.bisect_right(boundaries, value) for value in row if value is not None]


def raw(row):
    """What a raw key gives to a cross."""
    return [fingerprint(value) if isinstance(value, str) else value for value in row if value is not None]


def crossed(parts, buckets):
    found = []
    for combination in itertools.product(*parts):
        state = 0xDECAFCAFFE
        for value in combination:
            state = cat(state, value)
        found.append(state % buckets)
    return found
