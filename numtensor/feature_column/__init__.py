"""Feature columns: descriptions of how a table's columns become numbers. `layers.DenseFeatures` runs them."""

from numtensor.feature_column.categorical import (
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
    weighted_categorical_column,
)
from numtensor.feature_column.crossed import crossed_column
from numtensor.feature_column.dates import datetime_column
from numtensor.feature_column.dense import embedding_column, indicator_column
from numtensor.feature_column.derived import derived_column
from numtensor.feature_column.inference import infer_columns
from numtensor.feature_column.learned import bucketized_column, categorical_column_with_vocabulary, normalized_column
from numtensor.feature_column.numeric import numeric_column
from numtensor.feature_column.parsing import make_parse_example_spec
from numtensor.feature_column.sequence import (
    sequence_categorical_column_with_hash_bucket,
    sequence_categorical_column_with_identity,
    sequence_categorical_column_with_vocabulary_file,
    sequence_categorical_column_with_vocabulary_list,
    sequence_numeric_column,
)
from numtensor.feature_column.shared import shared_embeddings
from numtensor.feature_column.vocabulary import (
    categorical_column_with_vocabulary_file,
    categorical_column_with_vocabulary_list,
)

__all__ = [
    "bucketized_column",
    "categorical_column_with_hash_bucket",
    "categorical_column_with_identity",
    "categorical_column_with_vocabulary",
    "categorical_column_with_vocabulary_file",
    "categorical_column_with_vocabulary_list",
    "crossed_column",
    "datetime_column",
    "derived_column",
    "embedding_column",
    "indicator_column",
    "infer_columns",
    "make_parse_example_spec",
    "normalized_column",
    "numeric_column",
    "sequence_categorical_column_with_hash_bucket",
    "sequence_categorical_column_with_identity",
    "sequence_categorical_column_with_vocabulary_file",
    "sequence_categorical_column_with_vocabulary_list",
    "sequence_numeric_column",
    "shared_embeddings",
    "weighted_categorical_column",
]
