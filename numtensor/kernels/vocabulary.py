"""An exact hash table from byte strings to their positions in a vocabulary.

A word's key is four 8-byte samples and its length, which cover a word of up to 32 bytes whole. Making and comparing
keys takes no branch on the length; such branches, mispredicted, are most of the cost of hashing real categories.
"""

from numpy import int64, uint64

from numtensor.kernels.codes import DONE, MISSING, UNKNOWN
from numtensor.kernels.compiling import Bytes, Int32s, Int64s, Step, Texts, UInt64, UInt64s, scalar
from numtensor.kernels.intrinsics import load64

KEY_WORDS = 5

_SAMPLED_BYTES = 32
_SPREAD = uint64(0x9E3779B97F4A7C15)
_STIR = uint64(0xD6E8FEB86659FD93)


@scalar
def _samples(text: Bytes, length: int) -> tuple[UInt64, UInt64, UInt64, UInt64]:
    last = max(length - 8, 0)
    half = uint64(4 * min(length, 8))  # One shift by all 64 bits would be undefined.
    own = ((uint64(1) << half) << half) - uint64(1)
    second, third = load64(text, min(last, 8)), load64(text, min(last, 16))
    return load64(text, 0) & own, second & own, third & own, load64(text, last) & own


@scalar
def _same_middle(text: Bytes, length: int, other: Bytes) -> bool:
    difference = uint64(0)
    for at in range(_SAMPLED_BYTES - 8, length - 8, 8):
        difference |= load64(text, at) ^ load64(other, at)
    return bool(difference == 0)


@Step
def find_words(
    rows: int,
    splits: Int64s,
    texts: Texts,
    lengths: Int64s,
    slots: Int32s,
    slot_bits: int,
    keys: UInt64s,
    words: Texts,
    learn: int,
    ids: Int64s,
) -> int:
    """Look each text up. With `learn`, enter it instead, under its position in the input."""
    shift, last_slot = uint64(64 - slot_bits), (1 << slot_bits) - 1
    for i in range(splits[rows] - splits[0]):
        text, length = texts[i], lengths[i]
        if length == MISSING:
            ids[i] = MISSING
            continue
        a, b, c, d = _samples(text, length)
        size = uint64(length)
        mixed = (a + size) * _SPREAD + b * _STIR + (c ^ (d >> uint64(29))) * _SPREAD * _SPREAD + d
        if length > _SAMPLED_BYTES:
            for at in range(_SAMPLED_BYTES - 8, length - 8, 8):
                mixed = (mixed ^ (mixed >> uint64(32))) * _STIR + load64(text, at)
        slot = int64(((mixed ^ (mixed >> uint64(32))) * _SPREAD) >> shift)
        found = int64(slots[slot])
        while found != UNKNOWN:
            k = found * KEY_WORDS
            different = (keys[k] ^ a) | (keys[k + 1] ^ b) | (keys[k + 2] ^ c) | (keys[k + 3] ^ d) | (keys[k + 4] ^ size)
            if not different and (length <= _SAMPLED_BYTES or _same_middle(text, length, words[found])):
                break
            slot = (slot + 1) & last_slot
            found = int64(slots[slot])
        if learn and found == UNKNOWN:
            found = splits[0] + i
            k = found * KEY_WORDS
            slots[slot], words[found] = found, text
            keys[k], keys[k + 1], keys[k + 2], keys[k + 3], keys[k + 4] = a, b, c, d, size
        ids[i] = found
    return DONE
