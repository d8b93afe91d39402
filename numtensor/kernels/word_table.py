"""The memory of the hash table that `vocabulary.find_words` fills and searches."""

from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.kernels.codes import UNKNOWN
from numtensor.kernels.memory import INT64, allocate

_ROOMY_SLOT_BITS = 13  # A table this small stays in the cache, so it can be nearly empty and never collide.


def empty_table(most_words: int) -> dict[str, Any]:
    """Operands for the step. The word after the last slot counts the entries."""
    bits = most_words.bit_length()
    slot_bits = max(bits + 1, min(bits + 6, _ROOMY_SLOT_BITS))
    slots = allocate(((1 << slot_bits) + 1,), np.dtype(np.int32))
    slots[:-1], slots[-1] = UNKNOWN, 0
    keys = allocate((max(most_words, 1), kernels.vocabulary.KEY_WORDS), np.dtype(np.uint64))
    return {"slots": slots, "shift": 64 - slot_bits, "keys": keys, "words": allocate((most_words,), INT64)}
