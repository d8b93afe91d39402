"""Categorical columns that need no vocabulary: hashed, identity and weighted."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import (
    MOST_BUCKETS,
    CategoricalColumn,
    DerivedInput,
    checked_categorical,
    checked_key,
)
from numtensor.feature_column.derived import keyed
from numtensor.feature_column.features import Feature, fetch, storage_of
from numtensor.feature_column.lowering import Ids, Lowering, Source
from numtensor.kernels.codes import UNKNOWN
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.convert import exactly
from numtensor.tensor.dtypes import DType
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import Ragged, Sparse, rearranged, sparse_of, to_array
from numtensor.tensor.strings import Strings


@dataclass(frozen=True, eq=False, repr=False)
class KeyedColumn(CategoricalColumn):
    """A categorical column that reads one input and is named after it."""

    key: str
    origin: DerivedInput | None = field(default=None, kw_only=True)

    @property
    def input(self) -> str | DerivedInput:
        return self.origin or self.key

    def read(self, batch: Any) -> Feature:
        return Feature(self.key, fetch(batch, self.key) if self.origin is None else self.origin.derive(batch))

    @property
    def name(self) -> str:
        return self.key

    def inputs(self) -> Iterator[str | DerivedInput]:
        yield self.input

    def source(self, lowering: Lowering, dtype: DType | None, expects: str) -> Source:
        """The input, if it is of the kind that `dtype` declares: text or integers."""
        source = lowering.source(self.input)
        if dtype is dtypes.string and not source.layout.is_text:
            raise source.wrong_kind(f"but {expects} text. Convert the column with .astype('string'), or use integers.")
        if dtype is not None and dtype is not dtypes.string and source.layout.is_text:
            raise source.wrong_kind(f"but {expects} integers. Convert the column with pd.to_numeric, or use text.")
        return source


@dataclass(frozen=True, eq=False, repr=False)
class HashedCategoricalColumn(KeyedColumn):
    hash_bucket_size: int
    declared_dtype: DType | None

    @property
    def dtype(self) -> DType:
        return self.declared_dtype or dtypes.string

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    def lower_ids(self, lowering: Lowering) -> Ids:
        source = self.source(lowering, self.declared_dtype, "its hash column's dtype declares")
        ids = lowering.each_value(source, lambda lowering, source: lowering.hashed(source, self.hash_bucket_size))
        return Ids(lowering.splits(source), ids)


@dataclass(frozen=True, eq=False, repr=False)
class IdentityCategoricalColumn(KeyedColumn):
    number_buckets: int
    default_value: int | None

    @property
    def num_buckets(self) -> int:
        return self.number_buckets

    def bucket_names(self) -> list[str]:
        return [f"{self.key}={bucket}" for bucket in range(self.number_buckets)]

    def lower_ids(self, lowering: Lowering) -> Ids:
        source = self.source(lowering, dtypes.int64, "an identity column takes")
        ids = Ids(lowering.splits(source), lowering.buffer())
        problem = f"but its ids go from 0 to {self.number_buckets - 1}. Raise num_buckets, or give a default_value."
        lowering.add(
            kernels.id_steps.identity_ids,
            explain=source.refusal(problem),
            splits=ids.splits,
            buckets=self.number_buckets,
            default=UNKNOWN if self.default_value is None else self.default_value,
            ids=ids.values,
            **lowering.integers(source)._asdict(),
        )
        return ids


class _Weights(NamedTuple):
    """Weights in the order of their ids, when only one of the two is sparse and so may have holes."""

    key: str
    ids_key: str | None

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,)

    def derive(self, batch: Any) -> Any:
        weights = fetch(batch, self.key)
        ids = None if self.ids_key is None else fetch(batch, self.ids_key)
        if isinstance(ids, SparseTensor):
            return self._at(ids._data, storage_of(self.key, weights))
        if isinstance(weights, SparseTensor) and ids is not None and not isinstance(weights._data.values, Strings):
            return self._densified(weights._data)
        return weights

    def _at(self, ids: Sparse, weights: Any) -> Sparse:
        if isinstance(weights, Ragged):
            weights = sparse_of(weights)
        if isinstance(weights, Sparse):
            if np.array_equal(weights.indices, ids.indices):
                return weights
        elif weights.shape in (ids.shape, ids.shape[:-1] if ids.shape[-1] == 1 else None):
            return Sparse(ids.indices, rearranged(weights, lambda a: a.reshape(ids.shape)[*ids.indices.T]), ids.shape)
        raise InvalidArgumentError(f"Column {self.key!r} must have a weight at each index of {self.ids_key!r}.")

    @staticmethod
    def _densified(weights: Sparse) -> Any:
        dense = np.zeros(weights.shape, np.float32)
        dense[*weights.indices.T] = to_array(exactly(weights.values, dtypes.float32))
        return dense


@dataclass(frozen=True, eq=False, repr=False)
class WeightedCategoricalColumn(CategoricalColumn):
    categorical_column: CategoricalColumn
    weight_feature_key: str
    dtype: DType

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_weighted_by_{self.weight_feature_key}"

    @property
    def num_buckets(self) -> int:
        return self.categorical_column.num_buckets

    def bucket_names(self) -> list[str]:
        return [f"{name} * {self.weight_feature_key}" for name in self.categorical_column.bucket_names()]

    @property
    def _weights(self) -> _Weights:
        column = self.categorical_column
        return _Weights(
            self.weight_feature_key, column.key if isinstance(column, KeyedColumn) and column.origin is None else None
        )

    def inputs(self) -> Iterator[str | DerivedInput]:
        yield from self.categorical_column.inputs()
        yield self._weights

    def lower_ids(self, lowering: Lowering) -> Ids:
        ids, source, weights = lowering.ids(self.categorical_column), lowering.source(self._weights), lowering.buffer()
        if source.layout.is_text:
            raise source.wrong_kind("but weights must be numbers. Convert the column with pd.to_numeric.")
        message = (
            f"Column {source.key!r} must have one weight for each value of {self.categorical_column.name!r} in a row."
        )
        lowering.add(
            kernels.input_steps.read_weights,
            source.dtype,
            explain=lambda position, features: InvalidArgumentError(message),
            splits=ids.splits,
            ids=ids.values,
            own_splits=lowering.splits(source),
            values=source.words["values"],
            valid=source.words["valid"],
            gaps=source.layout.gaps,
            weights=weights,
        )
        return ids._replace(weights=weights)


def checked_category_dtype(key: str, dtype: Any) -> DType:
    dtype = dtypes.as_dtype(dtype)
    if dtype is not dtypes.string and not dtype.is_integer:
        raise DTypeError(
            f"The dtype of categorical column {key!r} must be string or an integer type; got {dtype.name}."
        )
    return dtype


def categorical_column_with_hash_bucket(
    key: Any, hash_bucket_size: int, dtype: Any = None, *, separator: str | None = None
) -> HashedCategoricalColumn:
    """Ids by hashing: the fingerprint of each value, an integer as its decimal text, modulo `hash_bucket_size`.

    With a `dtype`, input of the other kind (text or integers) is refused. Without one, both are taken. With a
    `separator`, each text is a list of values.
    """
    key, origin = keyed(key, separator, integers=dtype is not None and dtypes.as_dtype(dtype).is_integer)
    size = whole_number(f"The hash_bucket_size of {key!r}", hash_bucket_size, 1, 2**63 - 1)
    return HashedCategoricalColumn(
        key, size, None if dtype is None else checked_category_dtype(key, dtype), origin=origin
    )


def categorical_column_with_identity(
    key: Any, num_buckets: int, default_value: int | None = None, *, separator: str | None = None
) -> IdentityCategoricalColumn:
    """Integers from 0 to `num_buckets - 1` as their own ids. Others become `default_value`, or else are refused.

    With a `separator`, each text is a list of integers.
    """
    key, origin = keyed(key, separator, integers=True)
    size = whole_number(f"The num_buckets of {key!r}", num_buckets, 1, MOST_BUCKETS)
    if default_value is not None:
        default_value = whole_number(f"The default_value of {key!r}", default_value, 0, size - 1)
    return IdentityCategoricalColumn(key, size, default_value, origin=origin)


def weighted_categorical_column(
    categorical_column: CategoricalColumn, weight_feature_key: str, dtype: Any = dtypes.float32
) -> WeightedCategoricalColumn:
    """Give each id the weight at the same place in column `weight_feature_key`. A missing weight counts as zero.

    `dtype` declares the weights' type; any numbers are accepted.
    """
    column, dtype = checked_categorical(categorical_column, "weighted_categorical_column"), dtypes.as_dtype(dtype)
    if isinstance(column, WeightedCategoricalColumn):
        raise InvalidArgumentError(f"{column.name!r} already has weights. Multiply the two weight columns instead.")
    if not dtype.is_numeric:
        raise DTypeError(f"The dtype of weights must be an integer or float type; got {dtype.name}.")
    return WeightedCategoricalColumn(column, checked_key(weight_feature_key), dtype)
