"""Columns of numbers, as they are or in buckets."""

import bisect
import itertools
import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import CategoricalColumn, DenseColumn, DerivedInput, checked_key
from numtensor.feature_column.features import Feature
from numtensor.feature_column.lowering import Ids, Lowering, Source
from numtensor.feature_column.numeric_input import NumericInput
from numtensor.kernels.codes import MISSING
from numtensor.tensor import dtypes
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.convert import exactly
from numtensor.tensor.dtypes import DType
from numtensor.tensor.storage import Array, Masked, reshaped
from numtensor.tensor.symbol import Abstract


@dataclass(frozen=True, eq=False, repr=False)
class NumericColumn(DenseColumn):
    key: str
    shape: tuple[int, ...]
    default_value: Any
    dtype: DType
    normalizer_fn: Callable[[Any], Any] | None
    origin: DerivedInput | None = field(default=None, kw_only=True)

    def with_origin(self, origin: DerivedInput) -> NumericColumn:
        return replace(self, origin=origin)

    @property
    def name(self) -> str:
        return self.key

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def feature_names(self) -> list[str]:
        if names := getattr(self.origin, "names", None):
            return names
        return [self.key] if self.width == 1 else [f"{self.key}{list(index)}" for index in np.ndindex(self.shape)]

    @property
    def _input(self) -> str | NumericInput:
        return self.key if self.normalizer_fn is None and self.origin is None and self.width == 1 else self._prepared

    @property
    def _prepared(self) -> NumericInput:
        return NumericInput(self.key, self.shape, self._flat_defaults, self.normalizer_fn, self.origin)

    def read(self, batch: Any) -> Array:
        """The numbers that steps would see, with a row for each of the batch's, and NaN for gaps."""
        feature = NumericInput.checked(
            Source(0, Feature(self.key, self._prepared.derive(batch)), 0), self.width
        ).feature
        values: Any = reshaped(feature.values, (feature.rows, self.width))
        values = exactly(values, dtypes.float64) if isinstance(values, Masked) or values.dtype.char in "e?" else values
        filled = self.default_value is not None and values.dtype.kind == "f"
        return np.where(np.isnan(values), self.step_defaults, values) if filled else values

    def normalizer_signatures(self) -> list[list[Abstract]]:
        return [
            [Abstract((None, *self.shape), dtype.dtype)] for dtype in dtypes.BY_NUMPY.values() if dtype.dtype != object
        ]

    def inputs(self) -> Iterator[str | DerivedInput]:
        yield self._input

    @property
    def _flat_defaults(self) -> tuple[float, ...] | None:
        return None if self.default_value is None else tuple(np.array(self.default_value, object).flat)

    @property
    def step_defaults(self) -> tuple[float, ...]:
        """What steps put in gaps. Before a normalizer, gaps were already filled."""
        return (self.normalizer_fn is None and self._flat_defaults) or (math.nan,) * self.width

    def source(self, lowering: Lowering) -> Source:
        return NumericInput.checked(lowering.source(self._input), self.width)

    def lower_values(self, lowering: Lowering, out: Any, stride: int) -> None:
        source, defaults = self.source(lowering), np.array(self.step_defaults, np.float32)
        step = kernels.output_steps.write_numbers
        lowering.add(
            step, source.dtype, writes=True, defaults=defaults, out=out, stride=stride, **source.tile_operands()
        )


@dataclass(frozen=True, eq=False, repr=False)
class BucketizedColumn(DenseColumn, CategoricalColumn):
    source_column: NumericColumn
    boundaries: tuple[float, ...]

    @property
    def name(self) -> str:
        return f"{self.source_column.name}_bucketized"

    @property
    def num_buckets(self) -> int:
        return (len(self.boundaries) + 1) * self.source_column.width

    @property
    def width(self) -> int:
        return self.num_buckets

    @property
    def counted(self) -> CategoricalColumn:
        return self

    def bucket_names(self) -> list[str]:
        ranges = [f"[{low}, {high})" for low, high in itertools.pairwise([-math.inf, *self.boundaries, math.inf])]
        return [f"{name} in {bounds}" for name in self.source_column.feature_names() for bounds in ranges]

    def inputs(self) -> Iterator[str | DerivedInput]:
        return self.source_column.inputs()

    def lower_ids(self, lowering: Lowering) -> Ids:
        source, buckets = self.source_column.source(lowering), len(self.boundaries) + 1
        defaults = [
            MISSING if math.isnan(value) else position * buckets + bisect.bisect_right(self.boundaries, value)
            for position, value in enumerate(self.source_column.step_defaults)
        ]
        boundaries, ids = self._boundaries_as(source.layout.dtype).astype(source.dtype), lowering.buffer()
        splits = lowering.splits(source, any_shape=True)
        lowering.add(
            kernels.id_steps.bucketize,
            source.dtype,
            boundaries=boundaries,
            reachable=len(boundaries),
            buckets=buckets,
            defaults=np.array(defaults, np.int64),
            ids=ids,
            **source.tile_operands(),
        )
        return Ids(splits, ids)

    def _boundaries_as(self, dtype: np.dtype[Any]) -> Array:
        """Floats round to the input's type. For integers, the least one that reaches each boundary, if any does."""
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                return np.array(self.boundaries, np.float64).astype(dtype)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.array([math.ceil(max(bound, low)) for bound in self.boundaries if bound <= high], dtype)


def numeric_column(
    key: str,
    shape: Any = (1,),
    default_value: Any = None,
    dtype: Any = dtypes.float32,
    normalizer_fn: Callable[[Any], Any] | None = None,
) -> NumericColumn:
    """The numbers of column `key`, as float32.

    Args:
        shape: The shape of one row's values.
        default_value: What replaces a gap, before `normalizer_fn`: one number, or one for each value of a row.
        dtype: The declared type, which `default_value` must fit. Input of any numeric type is accepted.
        normalizer_fn: Takes the whole column as a tensor of shape (rows, *shape) and returns the values to use.
    """
    key, dtype = checked_key(key), dtypes.as_dtype(dtype)
    sizes = tuple(whole_number(f"The shape of {key!r}", size, least=1) for size in np.atleast_1d(shape).tolist())
    if not dtype.is_numeric:
        raise DTypeError(f"The dtype of numeric column {key!r} must be an integer or float type; got {dtype.name}.")
    if normalizer_fn is not None and not callable(normalizer_fn):
        raise DTypeError(f"The normalizer_fn of {key!r} must be a function; got {normalizer_fn!r}.")
    default = None if default_value is None else _checked_default(key, default_value, sizes, dtype)
    return NumericColumn(key, sizes, default, dtype, normalizer_fn)


def _checked_default(key: str, value: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    values = np.array(value, object)
    if values.shape not in ((), shape):
        raise InvalidArgumentError(
            f"The default_value of {key!r} must be one number or of shape {shape}; got {value!r}."
        )
    if not all(isinstance(item, numbers.Real if dtype.is_floating else numbers.Integral) for item in values.flat):
        raise DTypeError(f"The default_value of {key!r} must be of its dtype, {dtype.name}; got {value!r}.")
    return _as_tuples(np.broadcast_to(values, shape).tolist())


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else _python_number(value)


def _python_number(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def with_boundaries(source_column: NumericColumn, boundaries: Any) -> BucketizedColumn:
    if type(source_column) is not NumericColumn or len(source_column.shape) > 1:
        raise DTypeError(f"bucketized_column takes a numeric_column with a shape of one axis; got {source_column!r}.")
    subject, array = f"The boundaries of {source_column.key!r}", np.array(boundaries, object)
    bounds = tuple(map(_python_number, array.flat))
    if array.ndim != 1 or not bounds or not all(isinstance(bound, int | float) and bound == bound for bound in bounds):
        raise InvalidArgumentError(f"{subject} must be a list of at least one number, without NaN; got {boundaries!r}.")
    for low, high in itertools.pairwise(bounds):
        if low >= high:
            raise InvalidArgumentError(f"{subject} must increase, but {high} follows {low}. Use np.unique(boundaries).")
    return BucketizedColumn(source_column, bounds)
