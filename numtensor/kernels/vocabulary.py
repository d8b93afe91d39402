"""An exact hash table from byte strings to their positions in a vocabulary.

A word's key is its first 32 bytes, padded with zeros, and its length. Making and comparing keys takes no branch on the
length of a short word; such branches, mispredicted, are most of the cost of hashing real categories.
"""

from numpy import int64, uint64

from numtensor.kernels.codes import DONE, MISSING, UNKNOWN
from numtensor.kernels.compiling import Bytes, Int32s, Int64s, Step, Texts, UInt64, UInt64s, scalar
from numtensor.kernels.intrinsics import HEAD_BYTES, TEXT_LOOKAHEAD, copy_head, load64, prefetch, same_head

HEAD_WORDS = HEAD_BYTES // 8
KEY_WORDS = HEAD_WORDS + 1

_UNSETTLED = -2
_GLIMPSE = 8
_LOW_HALF = uint64(2**32 - 1)
_A, _B = uint64(0x9E3779B97F4A7C15), uint64(0xD6E8FEB86659FD93)
_C, _D = uint64(0xA0761D6478BD642F), uint64(0xE7037ED1A0B428DB)


@scalar
def _stirred(value: UInt64) -> UInt64:
    return (value ^ (value >> uint64(32))) * _A


@scalar
def _same_rest(text: Bytes, length: int, other: Bytes) -> bool:
    if length <= HEAD_BYTES:
        return True
    differences = load64(text, length - 8) ^ load64(other, length - 8)
    for word in range(HEAD_WORDS, length >> 3):
        differences |= load64(text, 8 * word) ^ load64(other, 8 * word)
    return not differences


@scalar
def _mixed_head(heads: UInt64s, at: int, length: int) -> UInt64:
    return heads[at] * _A + heads[at + 1] * _B + heads[at + 2] * _C + heads[at + 3] * _D + uint64(length)


@scalar
def _same_key(heads: UInt64s, at: int, length: int, keys: UInt64s, position: int) -> bool:
    k = position * KEY_WORDS
    return same_head(heads, at, keys, k) & (keys[k + HEAD_WORDS] == uint64(length))


@scalar
def _first_slot(text: Bytes, length: int, heads: UInt64s, at: int, shift: int) -> int:
    mixed = _mixed_head(heads, at, length)
    if length > HEAD_BYTES:
        mixed += _stirred(load64(text, length - 8))
        # Vectors can multiply halves of words, and no term waits for another.
        for word in range(HEAD_WORDS, length >> 3):
            bits = load64(text, 8 * word)
            keyed = bits + uint64(word) * _B
            mixed += bits + (keyed & _LOW_HALF) * (keyed >> uint64(32))
    return int64(_stirred(mixed) >> uint64(shift))  # type: ignore[return-value]


@scalar
def find_slot(
    text: Bytes, length: int, heads: UInt64s, at: int, slots: Int32s, shift: int, keys: UInt64s, words: Texts
) -> int:
    """The slot that holds the word's position, or the empty one where it would go. Its head is at `heads[at]`."""
    slot = _first_slot(text, length, heads, at, shift)
    while slots[slot] != UNKNOWN:
        if _same_key(heads, at, length, keys, slots[slot]) and _same_rest(text, length, words[slots[slot]]):
            break
        slot = (slot + 1) & ((1 << (64 - shift)) - 1)
    return slot


@Step
def find_words(
    rows: int,
    splits: Int64s,
    texts: Texts,
    lengths: Int64s,
    slots: Int32s,
    shift: int,
    keys: UInt64s,
    words: Texts,
    learn: int,
    heads: UInt64s,
    ids: Int64s,
) -> int:
    """Look each text up. With `learn`, enter a new one first, under the next number.

    Tight loops settle the words whose first slot decides: the short ones, without branches, or all if the first few
    are long. The last loop does the rest.
    """
    count, unsettled, size = splits[rows] - splits[0], learn, 0
    for i in range(min(count, _GLIMPSE)):
        size += max(lengths[i], 0)
    long = count if size > HEAD_BYTES * min(count, _GLIMPSE) else 0
    for i in range(long):
        for line in range(0, lengths[i], 64):
            prefetch(texts[i], TEXT_LOOKAHEAD + line)
        copy_head(heads, HEAD_WORDS * i, texts[i], lengths[i])
        ids[i] = slots[_first_slot(texts[i], lengths[i], heads, HEAD_WORDS * i, shift)]
    for i in range(long):
        same = ids[i] != UNKNOWN and _same_key(heads, HEAD_WORDS * i, lengths[i], keys, ids[i])
        ids[i] = 2 * ids[i] + (same and _same_rest(texts[i], lengths[i], words[ids[i]]))
    for i in range(count - long):
        prefetch(texts[i], TEXT_LOOKAHEAD)
        copy_head(heads, HEAD_WORDS * i, texts[i], lengths[i])
    for i in range(count - long):
        ids[i] = slots[int64(_stirred(_mixed_head(heads, HEAD_WORDS * i, lengths[i])) >> uint64(shift))]
    for i in range(count - long):
        ids[i] = 2 * ids[i] + _same_key(heads, HEAD_WORDS * i, lengths[i], keys, max(ids[i], 0))
    for i in range(count):
        length, found, same = lengths[i], ids[i] >> 1, ids[i] & 1
        unread = (length > HEAD_BYTES) & (long == 0)
        doubtful = (((found != UNKNOWN) & (same == 0)) | unread) & (length != MISSING)
        ids[i] = _UNSETTLED if doubtful else MISSING if length == MISSING else found
        unsettled |= doubtful
    for i in range(count if unsettled else 0):
        if ids[i] == _UNSETTLED or (learn and ids[i] == UNKNOWN):
            if lengths[i] > HEAD_BYTES:
                for line in range(0, lengths[i], 64):
                    prefetch(texts[i], TEXT_LOOKAHEAD + line)
            slot = find_slot(texts[i], lengths[i], heads, HEAD_WORDS * i, slots, shift, keys, words)
            if learn and slots[slot] == UNKNOWN:
                position = slots[slot] = slots[1 << (64 - shift)]
                slots[1 << (64 - shift)] += 1
                copy_head(keys, KEY_WORDS * position, texts[i], lengths[i])
                keys[KEY_WORDS * position + HEAD_WORDS], words[position] = lengths[i], texts[i]
            ids[i] = slots[slot]
    return DONE
