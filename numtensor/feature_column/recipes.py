"""Each column as the call that makes it. That is how columns are printed as code, and how they are saved."""

import inspect
from collections.abc import Callable
from typing import Any

from numtensor.errors import DTypeError
from numtensor.feature_column import categorical, crossed, dates, dense, derived, learned, numeric, sequence, vocabulary
from numtensor.feature_column.base import FeatureColumn
from numtensor.feature_column.shared import SharedEmbeddingColumn

Recipe = tuple[Callable[..., Any], dict[str, Any]]


def _in_sequence(categorical_column: Any) -> FeatureColumn:
    return sequence.SequenceCategoricalColumn(categorical_column)


_in_sequence.__name__ = "sequence_categorical_column"

# Each kind's function, and the fields whose names differ from its parameters'.
_MAKERS: dict[type, tuple[Callable[..., Any], dict[str, str]]] = {
    numeric.NumericColumn: (numeric.numeric_column, {}),
    numeric.BucketizedColumn: (learned.bucketized_column, {"num_buckets": ""}),
    learned.QuantileColumn: (learned.bucketized_column, {"boundaries": "", "num_buckets": "most_buckets"}),
    learned.NormalizedColumn: (learned.normalized_column, {}),
    learned.LearnedVocabularyColumn: (learned.categorical_column_with_vocabulary, {}),
    categorical.HashedCategoricalColumn: (categorical.categorical_column_with_hash_bucket, {"dtype": "declared_dtype"}),
    categorical.IdentityCategoricalColumn: (categorical.categorical_column_with_identity, {}),
    categorical.WeightedCategoricalColumn: (categorical.weighted_categorical_column, {}),
    vocabulary.VocabularyListCategoricalColumn: (vocabulary.categorical_column_with_vocabulary_list, {}),
    vocabulary.VocabularyFileCategoricalColumn: (vocabulary.categorical_column_with_vocabulary_list, {}),
    crossed.CrossedColumn: (crossed.crossed_column, {}),
    dense.IndicatorColumn: (dense.indicator_column, {}),
    dense.EmbeddingColumn: (dense.embedding_column, {"initializer": ""}),
    SharedEmbeddingColumn: (dense.embedding_column, {"initializer": ""}),
    sequence.SequenceNumericColumn: (sequence.sequence_numeric_column, {"default_value": "padding"}),
    sequence.SequenceCategoricalColumn: (_in_sequence, {}),
}
FUNCTIONS: dict[str, Any] = {
    function.__name__: function
    for function in (*(maker for maker, _ in _MAKERS.values()), derived.derived_column, dates.datetime_column)
}


def _of_origin(origin: Any, shape: Any) -> Recipe:
    if isinstance(origin, dates.DateParts):
        return dates.datetime_column, {
            "key": origin.source,
            "parts": origin.parts,
            "timezone": origin.timezone,
            "format": origin.format,
        }
    return derived.derived_column, {"name": origin.key, "fn": origin.function, "keys": origin.keys, "shape": shape}


def recipe(column: Any) -> Recipe:
    """The function and the arguments that make the column, without what it has learned."""
    if type(column) not in _MAKERS:
        raise DTypeError(f"{column!r} is not one of numtensor's own kinds of column.")
    origin = getattr(column, "origin", None)
    if origin is not None and isinstance(column, numeric.NumericColumn):
        return _of_origin(origin, column.shape)
    function, renamed = _MAKERS[type(column)]
    fields = {name: renamed.get(name, name) for name in inspect.signature(function).parameters}
    arguments = {name: getattr(column, field) for name, field in fields.items() if hasattr(column, field)}
    if isinstance(origin, derived.Separated):
        arguments["separator"], origin = origin.separator, origin.origin
    if origin is not None:
        arguments["key"] = numeric.numeric_column(origin.key).with_origin(origin)
    return function, arguments


def code_of(value: Any, most: int | None = None) -> str:
    """Python that makes a column, with `fc` for `numtensor.feature_column`. Lists are cut after `most` items."""
    if isinstance(value, tuple):
        items = [code_of(item, most) for item in value[:most]]
        return f"[{', '.join(items + ['...'] * (len(items) < len(value)))}]"
    if not isinstance(value, FeatureColumn):
        return getattr(value, "__name__", "...") if most and callable(value) else repr(value)
    if isinstance(value, sequence.SequenceCategoricalColumn):
        return code_of(value.categorical_column, most).replace("fc.", "fc.sequence_", 1)
    if isinstance(value, SharedEmbeddingColumn):
        return f"fc.shared_embeddings([{code_of(value.categorical_column, most)}, ...], {value.dimension})"
    function, arguments = recipe(value)
    defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    written = [
        code_of(given, most) if defaults[name] is inspect.Parameter.empty else f"{name}={code_of(given, most)}"
        for name, given in arguments.items()
        if defaults[name] is inspect.Parameter.empty or repr(given) != repr(defaults[name])
    ]
    return f"fc.{function.__name__}({', '.join(written)})"
