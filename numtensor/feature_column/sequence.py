"""Columns whose rows are sequences of steps. `layers.SequenceFeatures` encodes each step like a row."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numtensor.errors import DTypeError
from numtensor.feature_column.base import CategoricalColumn, DerivedInput
from numtensor.feature_column.categorical import categorical_column_with_hash_bucket, categorical_column_with_identity
from numtensor.feature_column.lowering import Ids, Lowering
from numtensor.feature_column.numeric import NumericColumn, numeric_column
from numtensor.feature_column.vocabulary import (
    categorical_column_with_vocabulary_file,
    categorical_column_with_vocabulary_list,
)
from numtensor.tensor import dtypes


@dataclass(frozen=True, eq=False, repr=False)
class SequenceCategoricalColumn(CategoricalColumn):
    categorical_column: CategoricalColumn

    is_sequence = True

    @property
    def name(self) -> str:
        return self.categorical_column.name

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    def bucket_names(self) -> list[str]:
        return self.categorical_column.bucket_names()

    def inputs(self) -> Iterator[str | DerivedInput]:
        return self.categorical_column.inputs()

    def lower_ids(self, lowering: Lowering) -> Ids:
        return lowering.ids(self.categorical_column)


@dataclass(frozen=True, eq=False, repr=False)
class SequenceNumericColumn(NumericColumn):
    padding: float

    is_sequence = True


def sequence_numeric_column(
    key: str,
    shape: Any = (1,),
    default_value: float = 0.0,
    dtype: Any = dtypes.float32,
    normalizer_fn: Callable[[Any], Any] | None = None,
) -> SequenceNumericColumn:
    """Steps of numbers of a given `shape`. `default_value` pads short sequences, and `normalizer_fn` never sees it.

    A gap within a sequence stays NaN.
    """
    step = numeric_column(key, shape, None, dtype, normalizer_fn)
    if not isinstance(default_value, int | float):
        raise DTypeError(f"The default_value of {key!r} must be one number; got {default_value!r}.")
    return SequenceNumericColumn(step.key, step.shape, None, step.dtype, normalizer_fn, default_value)


def sequence_categorical_column_with_identity(
    key: str, num_buckets: int, default_value: int | None = None
) -> SequenceCategoricalColumn:
    """`categorical_column_with_identity` for each step."""
    return SequenceCategoricalColumn(categorical_column_with_identity(key, num_buckets, default_value))


def sequence_categorical_column_with_hash_bucket(
    key: str, hash_bucket_size: int, dtype: Any = None
) -> SequenceCategoricalColumn:
    """`categorical_column_with_hash_bucket` for each step."""
    return SequenceCategoricalColumn(categorical_column_with_hash_bucket(key, hash_bucket_size, dtype))


def sequence_categorical_column_with_vocabulary_list(
    key: str, vocabulary_list: Any, dtype: Any = None, default_value: int = -1, num_oov_buckets: int = 0
) -> SequenceCategoricalColumn:
    """`categorical_column_with_vocabulary_list` for each step."""
    return SequenceCategoricalColumn(
        categorical_column_with_vocabulary_list(key, vocabulary_list, dtype, default_value, num_oov_buckets)
    )


def sequence_categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: str | os.PathLike[str],
    vocabulary_size: int | None = None,
    num_oov_buckets: int = 0,
    default_value: int | None = None,
    dtype: Any = dtypes.string,
) -> SequenceCategoricalColumn:
    """`categorical_column_with_vocabulary_file` for each step."""
    return SequenceCategoricalColumn(
        categorical_column_with_vocabulary_file(
            key, vocabulary_file, vocabulary_size, dtype, default_value, num_oov_buckets
        )
    )
