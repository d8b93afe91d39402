"""What to parse from Examples for a list of columns."""

from collections.abc import Iterable
from typing import Any

from numtensor.codecs.examples import FixedLenFeature, VarLenFeature
from numtensor.errors import InvalidArgumentError
from numtensor.feature_column.base import FeatureColumn
from numtensor.feature_column.categorical import KeyedColumn, WeightedCategoricalColumn
from numtensor.feature_column.crossed import CrossedColumn
from numtensor.feature_column.derived import Separated
from numtensor.feature_column.numeric import NumericColumn
from numtensor.tensor import dtypes


def _stored(dtype: dtypes.DType) -> dtypes.DType:
    return dtypes.float32 if dtype.is_floating else dtypes.int64 if dtype.is_integer else dtype


def _own(column: Any) -> dict[str, Any]:
    origin = getattr(column, "origin", None)
    if isinstance(origin, Separated) and origin.origin is None:
        return {column.key: FixedLenFeature((), dtypes.string, "")}
    if origin is not None:
        raise InvalidArgumentError(
            f"The dtypes that {column.name!r} reads are not known. Add {origin.keys} to the spec yourself."
        )
    if isinstance(column, NumericColumn) and column.is_sequence:
        return {column.key: VarLenFeature(_stored(column.dtype))}
    if isinstance(column, NumericColumn):
        return {column.key: FixedLenFeature(column.shape, _stored(column.dtype), column.default_value)}
    if isinstance(column, KeyedColumn):
        return {column.key: VarLenFeature(_stored(getattr(column, "dtype", dtypes.int64)))}
    if isinstance(column, WeightedCategoricalColumn):
        return {column.weight_feature_key: VarLenFeature(_stored(column.dtype))}
    return {}


def make_parse_example_spec(feature_columns: Iterable[FeatureColumn]) -> dict[str, Any]:
    """The `features` for `io.parse_example` that these columns read. A cross's raw key is text by default."""
    parts, spec = [part for column in feature_columns for part in column.walk()], {}  # type: tuple[list[Any], dict[str, Any]]
    for key, feature in (item for part in parts for item in _own(part).items()):
        if spec.setdefault(key, feature) != feature:
            raise InvalidArgumentError(f"The columns read {key!r} both as {spec[key]} and as {feature}.")
    raw = (key for part in parts if isinstance(part, CrossedColumn) for key in part.keys if isinstance(key, str))
    return dict.fromkeys(raw, VarLenFeature(dtypes.string)) | spec
