"""A vocabulary's hash table: building it, and adding the steps that search it."""

from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.feature_column.features import Feature
from numtensor.feature_column.lowering import Lowering, Source, Texts, run_rule
from numtensor.kernels.program import Operand
from numtensor.kernels.word_table import empty_table
from numtensor.tensor.strings import Strings


class VocabularyTable:
    def __init__(self, key: str, words: tuple[Any, ...]) -> None:
        self._entries = Feature(key, words)  # The table points into this memory.
        arrays = empty_table(len(words))
        self._shift = arrays.pop("shift")
        self._arrays: dict[Any, dict[str, Any]] = {None: arrays}
        run_rule(self._learn, self._entries, markers=False, out=np.empty(len(words), np.int64), serial=True)

    def _arrays_on(self, gpu: Any) -> dict[str, Any]:
        if gpu not in self._arrays:
            arrays, entries = dict(self._arrays[None]), self._entries.values
            if isinstance(entries, Strings):  # Only text is long enough to be compared through its address.
                arrays["words"] = entries.words.buffers_on(gpu)[0].address + entries.words.buffers[1][:-1]
            self._arrays.setdefault(gpu, {name: gpu.upload(array) for name, array in arrays.items()})
        return self._arrays[gpu]

    def _learn(self, lowering: Lowering, source: Source) -> Operand:
        return self.look_up(lowering, source, learn=True)

    def look_up(self, lowering: Lowering, source: Source, learn: bool = False) -> Operand:
        """Each value's position in the vocabulary, or UNKNOWN."""
        texts = lowering.texts(source) if source.layout.is_text else self._integers_as_bytes(lowering, source)
        ids = lowering.buffer()
        lowering.add(
            kernels.vocabulary.find_words,
            splits=lowering.splits(source),
            shift=self._shift,
            **self._arrays_on(lowering.gpu),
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
