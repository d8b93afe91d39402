"""Noticing a vocabulary that matches nothing, which would otherwise just give zeros."""

import os
import reprlib
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor.errors import VocabularyWarning
from numtensor.feature_column.features import Feature

_VALUES_BEFORE_WARNING = 1000


class VocabularyWatch:
    """Counts across batches, until the first match or the warning."""

    def __init__(self, column: Any, source_index: int) -> None:
        self._column, self._source_index = column, source_index
        self.tally = np.zeros(2, np.int64)  # Unknown values, and whether to stop counting.

    @property
    def settled(self) -> bool:
        return bool(self.tally[1])

    def check(self, features: Sequence[Feature]) -> bool:
        """Warn if it is time to, and tell whether to check again after the next batch."""
        if not self.settled and self.tally[0] >= _VALUES_BEFORE_WARNING:
            self.tally[1] = True
            example, words = features[self._source_index].example(), reprlib.repr(self._column.vocabulary_list)
            warnings.warn(
                f"None of the {self.tally[0]:,} values of column {self._column.key!r}, such as {example!r}, is in its "
                f"vocabulary {words}. Check spaces, letter case and spelling.",
                VocabularyWarning,
                skip_file_prefixes=_library_folders(),
            )
        return not self.settled


def _library_folders() -> tuple[str, ...]:
    """The warning should name the user's line. PyTorch's wrappers may stand between that and the layer."""
    return tuple(
        folder + os.sep for name in ("numtensor", "torch") for folder in getattr(sys.modules.get(name), "__path__", ())
    )
