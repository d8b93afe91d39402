"""Columns that learn from data: standardised numbers, quantile buckets and vocabularies. `layer.adapt` fits them."""

import dataclasses
import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column import numeric
from numtensor.feature_column.base import DenseColumn, DerivedInput, LearnedColumn
from numtensor.feature_column.counting import count_values
from numtensor.feature_column.derived import keyed
from numtensor.feature_column.lowering import Ids, Lowering, Source
from numtensor.feature_column.numeric import BucketizedColumn, NumericColumn
from numtensor.feature_column.summaries import KEPT_QUANTILES, Counts, Moments, Quantiles, counts_capacity
from numtensor.feature_column.vocabulary import (
    VocabularyListCategoricalColumn,
    checked_unknowns,
    checked_words,
    listed,
)
from numtensor.kernels.codes import UNKNOWN
from numtensor.kernels.program import Operand
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number

_ROUNDING = 4 * math.ulp(1.0)


class _Spread(NamedTuple):
    moments: Moments
    quantiles: list[Quantiles]  # For each of a row's numbers, if medians are needed.

    def merged(self, other: _Spread) -> _Spread:
        return _Spread(
            self.moments.merged(other.moments),
            list(map(Quantiles.merged, self.quantiles, other.quantiles, strict=True)),
        )


@dataclass(frozen=True, eq=False, repr=False)
class NormalizedColumn(DenseColumn, LearnedColumn):
    source_column: NumericColumn
    fill: float | str | None
    flag_missing: bool
    counts: tuple[int, ...] = ()
    means: tuple[float, ...] = ()
    squares: tuple[float, ...] = ()
    medians: tuple[float, ...] = ()
    is_fitted: bool = False

    @property
    def name(self) -> str:
        return f"{self.source_column.name}_normalized"

    @property
    def width(self) -> int:
        return self.source_column.width + self.flag_missing

    @property
    def deviations(self) -> tuple[float, ...]:
        """The standard deviations, with 1 in place of 0 and of one that only rounding made."""
        found = (math.sqrt(total / max(count, 1)) for total, count in zip(self.squares, self.counts, strict=True))
        return tuple(own if own > _ROUNDING * abs(mean) else 1.0 for own, mean in zip(found, self.means, strict=True))

    def feature_names(self) -> list[str]:
        names = [f"{name}_normalized" for name in self.source_column.feature_names()]
        # The parts of a date are missing together.
        whole = getattr(self.source_column.origin, "source", None) if len(names) > 1 else None
        return names + [f"{whole or self.source_column.name}_missing"] * self.flag_missing

    def inputs(self) -> Iterator[str | DerivedInput]:
        return self.source_column.inputs()

    def summarize(self, batch: Any) -> _Spread:
        values = self.source_column.read(batch)
        return _Spread(Moments.of(values), list(map(Quantiles.of, values.T)) if self.fill == "median" else [])

    def fitted(self, summary: _Spread, update: bool) -> Self:
        moments, medians = summary.moments, [quantiles.median() for quantiles in summary.quantiles]
        if update and self.is_fitted:
            moments = Moments(*map(np.array, (self.counts, self.means, self.squares))).merged(moments)
            medians = list(self.medians)
        return self.with_learned(*(part.tolist() for part in moments), medians)

    def learned(self) -> list[Any]:
        return [self.counts, self.means, self.squares, self.medians]

    def with_learned(self, *state: Any) -> Self:
        counts, means, squares, medians = state
        sizes = {len(counts), len(means), len(squares), len(medians if self.fill == "median" else means)}
        if sizes != {self.source_column.width} or not np.isfinite([*means, *squares]).all() or min(squares) < 0:
            raise InvalidArgumentError(
                f"Column {self.source_column.key!r} has no finite mean and variance. Scale it with a normalizer_fn."
            )
        floats = {"means": means, "squares": squares, "medians": medians}
        learned: Any = {name: tuple(map(float, values)) for name, values in floats.items()}
        return dataclasses.replace(self, counts=tuple(map(int, counts)), is_fitted=True, **learned)

    def lower_values(self, lowering: Lowering, out: Any, stride: int) -> None:
        source, means = self.source_column.source(lowering), np.array(self.means)
        fills: Any = {"mean": self.means, "median": self.medians, None: math.nan}.get(self.fill, self.fill)  # type: ignore[arg-type]
        terms = np.broadcast_arrays(
            means, 1 / np.array(self.deviations), np.array(self.source_column.step_defaults), fills
        )
        lowering.add(
            kernels.output_steps.write_standardised,
            source.dtype,
            writes=True,
            terms=np.column_stack(terms).astype(np.float64),
            flag=self.flag_missing,
            out=out,
            stride=stride,
            **source.tile_operands(),
        )


def normalized_column(
    source_column: NumericColumn, fill: float | str | None = None, flag_missing: bool = False
) -> NormalizedColumn:
    """The numbers less their mean, divided by their standard deviation. `layer.adapt` learns both, in float64.

    Args:
        fill: What stands in for a gap or an infinity: "mean", "median", or a number in the column's own units. With
            None, the result is NaN there.
        flag_missing: Add an output column that is 1 where the row has a gap.
    """
    if type(source_column) is not NumericColumn:
        raise DTypeError(f"normalized_column takes a numeric_column; got {source_column!r}.")
    if fill not in (None, "mean", "median") and not (isinstance(fill, numbers.Real) and math.isfinite(fill)):
        raise InvalidArgumentError(
            f"The fill of {source_column.key!r} must be None, 'mean', 'median' or a finite number; got {fill!r}."
        )
    default = source_column.default_value
    if (flag_missing or fill is not None) and default is not None and not np.isnan(np.array(default, float)).all():
        raise InvalidArgumentError(
            f"Column {source_column.key!r} has the default_value {np.array(default).flat[0]}, which leaves no gap to "
            "fill or flag. Drop the default_value, and give normalized_column that number as its fill."
        )
    return NormalizedColumn(source_column, fill if isinstance(fill, str | None) else float(fill), bool(flag_missing))


@dataclass(frozen=True, eq=False, repr=False)
class QuantileColumn(BucketizedColumn, LearnedColumn):
    most_buckets: int
    is_fitted: bool = False

    def summarize(self, batch: Any) -> Quantiles:
        return Quantiles.of(self.source_column.read(batch))

    def fitted(self, summary: Quantiles, update: bool) -> Self:
        return self if update and self.is_fitted else self.with_learned(summary.boundaries(self.most_buckets))

    def learned(self) -> list[Any]:
        return [self.boundaries]

    def with_learned(self, *state: Any) -> Self:
        (bounds,) = state
        if len(bounds):
            whole = (int(bound) if float(bound).is_integer() and abs(bound) < 2**63 else bound for bound in bounds)
            bounds = numeric.with_boundaries(self.source_column, list(whole)).boundaries
        return dataclasses.replace(self, boundaries=tuple(bounds), is_fitted=True)


def bucketized_column(
    source_column: NumericColumn, boundaries: Any = None, *, num_buckets: int | None = None
) -> BucketizedColumn:
    """The range that each number falls in, one-hot. A value on a boundary goes above it; a gap has no bucket.

    With `num_buckets` in place of `boundaries`, `layer.adapt` learns at most that many ranges that are about equally
    full. A value that would fill one by itself gets its own. The result is also a categorical column, for crosses and
    embeddings.
    """
    if (boundaries is None) == (num_buckets is None):
        raise InvalidArgumentError("Give bucketized_column either boundaries, or num_buckets to learn them.")
    if num_buckets is None:
        return numeric.with_boundaries(source_column, boundaries)
    column = numeric.with_boundaries(source_column, [0]).source_column
    return QuantileColumn(
        column, (), whole_number(f"The num_buckets of {column.key!r}", num_buckets, 2, KEPT_QUANTILES // 8)
    )


@dataclass(frozen=True, eq=False, repr=False)
class LearnedVocabularyColumn(VocabularyListCategoricalColumn, LearnedColumn):
    """The OOV buckets come after the `first_size` words of the first fit, so that later words renumber nothing."""

    max_size: int | None
    min_count: int
    first_size: int = 0
    is_fitted: bool = False

    def bucket_names(self) -> list[str]:
        names, first, size = super().bucket_names(), self.first_size, self.vocabulary_size
        return names[:first] + names[size:] + names[first:size]

    def _look_up(self, lowering: Lowering, source: Source) -> Operand:
        if not self.vocabulary_list:
            return lowering.hashed(source, self.num_oov_buckets)
        ids, buckets = self._table.look_up(lowering, source), self.num_oov_buckets
        if buckets and self.first_size < self.vocabulary_size:
            lowering.add(
                kernels.id_steps.skip_ids, splits=lowering.splits(source), first=self.first_size, count=buckets, ids=ids
            )
        return lowering.hashed(source, buckets, ids, self.first_size) if buckets else ids

    def lower_ids(self, lowering: Lowering) -> Ids:
        if self.vocabulary_list:
            return super().lower_ids(lowering)
        source = lowering.source(self.input)
        return Ids(lowering.splits(source), lowering.each_value(source, self._look_up))

    def summarize(self, batch: Any) -> Counts:
        return count_values(self.read(batch), counts_capacity(self.max_size))

    def fitted(self, summary: Counts, update: bool) -> Self:
        values, counts = summary.most_frequent()
        old = self.vocabulary_list if update else ()
        room = len(values) if self.max_size is None else self.max_size
        frequent = values[
            : min(room + len(old), len(values) if self.min_count == 1 else np.count_nonzero(counts >= self.min_count))
        ]
        known, found = set(old), listed(frequent)
        words = ([*old, *(word for word in found if word not in known)] if old else found)[: self.max_size]
        if not words and not self.num_oov_buckets:
            raise InvalidArgumentError(
                f"No value of column {self.key!r} occurs {self.min_count} time(s). Lower min_count or add OOV buckets."
            )
        return self._with_words(tuple(words), self.first_size if update and self.is_fitted else len(words))

    def learned(self) -> list[Any]:
        return [self.vocabulary_list, self.first_size]

    def with_learned(self, *state: Any) -> Self:
        words, first_size = state
        needed = len(words) or not self.num_oov_buckets
        return self._with_words(checked_words(self.key, words) if needed else (), first_size)

    def _with_words(self, words: tuple[Any, ...], first_size: int) -> Self:
        dtype = dtypes.int64 if words and isinstance(words[0], int) else dtypes.string
        size = whole_number("The size of the first vocabulary", first_size, 0, len(words))
        return dataclasses.replace(self, vocabulary_list=words, dtype=dtype, first_size=size, is_fitted=True)


def categorical_column_with_vocabulary(
    key: Any, max_size: int | None = None, min_count: int = 1, num_oov_buckets: int = 1, *, separator: str | None = None
) -> LearnedVocabularyColumn:
    """Ids from a vocabulary that `layer.adapt` learns: the most frequent values first, and ties in sorted order.

    It keeps at most `max_size` of the values that occur at least `min_count` times. Others are hashed into
    `num_oov_buckets` further ids, or with 0 have none. With a `separator`, each text is a list of values.
    """
    key, origin = keyed(key, separator)
    size = None if max_size is None else whole_number(f"The max_size of {key!r}", max_size, least=1)
    count = whole_number(f"The min_count of {key!r}", min_count, least=1)
    unknowns = checked_unknowns(key, UNKNOWN, num_oov_buckets)
    return LearnedVocabularyColumn(key, (), dtypes.string, *unknowns, size, count, origin=origin)
