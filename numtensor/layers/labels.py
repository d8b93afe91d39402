"""Labels as numbers, through a list of classes where they are text."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.errors import InvalidArgumentError
from numtensor.feature_column.counting import count_values
from numtensor.feature_column.features import Feature, storage_of
from numtensor.feature_column.summaries import Counts
from numtensor.feature_column.vocabulary import checked_words, decoded
from numtensor.tensor.from_arrow import arrow, to_arrow
from numtensor.tensor.placement import moved
from numtensor.tensor.storage import Array, missing_mask, to_array
from numtensor.tensor.strings import BINARY, Strings


def count_classes(labels: Any) -> Counts:
    """Only one column of text counts."""
    data = None if labels is None or isinstance(labels, dict | tuple) else moved(storage_of("label", labels), None)
    return count_values(Feature("label", data)) if isinstance(data, Strings) else Counts("label", [])


def classes_of(counts: Counts) -> list[Any]:
    """In sorted order, as in scikit-learn."""
    return [decoded(word) for word in sorted(counts.most_frequent()[0].to_pylist())]


class LabelEncoder:
    def __init__(self, classes: Sequence[Any] | None) -> None:
        self.classes = None if classes is None else checked_words("label", classes)
        self._known = None if self.classes is None else to_arrow(storage_of("label", self.classes))

    def __call__(self, labels: Any) -> Array:
        """Numbers as they are, or with classes each label's position among them."""
        data = moved(storage_of("label", labels), None)
        if not isinstance(data, np.ndarray) or data.dtype.kind == "f":
            if getattr(data, "ragged_rank", 0) or getattr(data, "sparse", False):
                raise InvalidArgumentError("Labels are lists of different lengths. Pad them, or make them multi-hot.")
            if missing_mask(data).any():
                raise InvalidArgumentError(
                    "A label is missing. Drop those rows first, as with frame.dropna(subset=...)."
                )
        if self._known is None:
            if isinstance(data, Strings):
                raise InvalidArgumentError(
                    f"The labels are text, such as {Feature('label', data).example()!r}. Pass classes=layer.classes, "
                    "which layer.adapt learns from a dataset of (features, labels) or from its label= column."
                )
            return to_array(data)
        same_kind = isinstance(data, Strings) == (self._known.type == BINARY)
        found = (
            arrow("index_in", to_arrow(data), self._known) if same_kind else pa.nulls(math.prod(data.shape), pa.int32())
        )
        if found.null_count:
            unseen = to_arrow(data).filter(found.is_null())[0].as_py()
            raise InvalidArgumentError(
                f"The label {decoded(unseen) if isinstance(unseen, bytes) else unseen!r} is not among the classes "
                f"{reprlib.repr(self.classes)}. Correct it, or add it with layer.adapt(..., update=True)."
            )
        return found.to_numpy().astype(np.int64).reshape(data.shape)
