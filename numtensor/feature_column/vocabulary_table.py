"""A vocabulary's hash table: building it, and adding the steps that search it."""

from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.feature_column.features import Feature
from numtensor.feature_column.lowering import Lowering, Source, Texts, run_rule
from numtensor.kernels.codes import UNKNOWN
from numtensor.kernels.program import Operand

_ROOMY_SLOT_BITS = 13  # A table this small stays in the cache, so it can be nearly empty and never collide.


class VocabularyTable:
    def __init__(self, key: str, words: tuple[Any, ...]) -> None:
        self._entries = Feature(key, words)  # The table points into this memory.
        bits = len(words).bit_length()
        self._slot_bits = max(bits + 1, min(bits + 6, _ROOMY_SLOT_BITS))
        self._slots = np.full(1 << self._slot_bits, UNKNOWN, np.int32)
        self._keys = np.zeros((len(words), kernels.vocabulary.KEY_WORDS), np.uint64)
        self._words = np.empty(len(words), np.int64)
        run_rule(self._learn, self._entries, markers=False, out=np.empty(len(words), np.int64), serial=True)

    def _learn(self, lowering: Lowering, source: Source) -> Operand:
        return self.look_up(lowering, source, learn=True)

    def look_up(self, lowering: Lowering, source: Source, learn: bool = False) -> Operand:
        """Each value's position in the vocabulary, or UNKNOWN."""
        texts = lowering.texts(source) if source.layout.is_text else self._integers_as_bytes(lowering, source)
        ids = lowering.buffer()
        lowering.add(
            kernels.vocabulary.find_words,
            splits=lowering.splits(source),
            slots=self._slots,
            shift=64 - self._slot_bits,
            keys=self._keys,
            words=self._words,
            learn=learn,
            heads=lowering.buffer(kernels.vocabulary.HEAD_WORDS),
            ids=ids,
            **texts._asdict(),
        )
        return ids

    def _integers_as_bytes(self, lowering: Lowering, source: Source) -> Texts:
        integers, texts = lowering.integers(source), Texts(lowering.buffer(), lowering.buffer())
        lowering.add(
            kernels.id_steps.integers_as_bytes,
            splits=lowering.splits(source),
            address=integers.numbers,
            foreign=integers.signed == (self._entries.values.dtype == np.uint64),
            **integers._asdict(),
            **texts._asdict(),
        )
        return texts
