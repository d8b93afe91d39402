"""Embedding columns that share one table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numtensor.errors import InvalidArgumentError
from numtensor.feature_column.base import CategoricalColumn
from numtensor.feature_column.dense import EmbeddingColumn, embedding_column
from numtensor.tensor.variable import Variable


@dataclass(eq=False)
class SharedTable:
    """The first layer that uses one of the columns makes the variable, and later layers use it too."""

    name: str
    variable: Variable | None = None

    def __repr__(self) -> str:
        return repr(self.name)


@dataclass(frozen=True, eq=False, repr=False)
class SharedEmbeddingColumn(EmbeddingColumn):
    table: SharedTable

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_shared_embedding"


def shared_embeddings(
    categorical_columns: Sequence[CategoricalColumn],
    dimension: int,
    combiner: str | None = "mean",
    initializer: Callable[..., Any] | None = None,
    shared_embedding_collection_name: str | None = None,
    ckpt_to_load_from: str | None = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: float | None = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> list[SharedEmbeddingColumn]:
    """An `embedding_column` for each column, all with one table, even across layers.

    The columns must be of one kind and have equally many ids. `shared_embedding_collection_name` names the table.
    """
    options = (
        combiner,
        initializer,
        ckpt_to_load_from,
        tensor_name_in_ckpt,
        max_norm,
        trainable,
        use_safe_embedding_lookup,
    )
    columns = [embedding_column(column, dimension, *options) for column in categorical_columns]
    kinds = {column.name: (type(column.innermost).__name__, column.num_buckets) for column in categorical_columns}
    if len(set(kinds.values())) != 1:
        raise InvalidArgumentError(f"Columns that share a table must be of one kind and size; got {kinds}.")
    table = SharedTable(shared_embedding_collection_name or "_".join([*sorted(kinds), "shared_embedding"]))
    return [SharedEmbeddingColumn(**column._arguments(), table=table) for column in columns]
