"""The layer that turns a batch of raw columns into one matrix of features."""

import collections
import itertools
from collections.abc import Iterable, MutableMapping, Sequence
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import CategoricalColumn, DenseColumn, FeatureColumn
from numtensor.feature_column.dense import EmbeddingColumn
from numtensor.layers.dense_output import encode_dense
from numtensor.layers.encoder import Encoder
from numtensor.layers.sparse_output import encode_sparse
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.storage import Array
from numtensor.tensor.tensor import Tensor
from numtensor.tensor.variable import Variable


class DenseFeatures:
    """Feature columns with their embedding tables. Call it on a batch for a float32 matrix.

    The columns' outputs are joined in the order of their names, as in TensorFlow. A layer can be called from several
    threads and from forked workers, and it pickles.

    Args:
        feature_columns: Numeric, bucketized, indicator and embedding columns.
        trainable: Whether the tables are among `trainable_weights`.
        name: The prefix of the tables' names.
        seed: Fixes the default tables. Each depends only on the seed and on its column's name and size.
    """

    def __init__(
        self,
        feature_columns: FeatureColumn | Iterable[FeatureColumn],
        trainable: bool = True,
        name: str | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        self.feature_columns = _checked_columns(feature_columns)
        self.trainable = bool(trainable)
        self.name = name or "dense_features"
        self.seed = None if seed is None else whole_number("seed", seed, least=0)
        self._width = sum(column.width for column in self.feature_columns)
        embeddings = [column for column in self.feature_columns if isinstance(column, EmbeddingColumn)]
        # Keras lists trainable weights first.
        self._embeddings = sorted(embeddings, key=lambda column: not column.trainable)
        tables = {column.name: self._new_table(column) for column in self._embeddings}
        self._encoder = Encoder(self.feature_columns, tables, key_kinds={})

    def _new_table(self, column: EmbeddingColumn) -> Variable:
        random = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=tuple(column.name.encode())))
        name = f"{self.name}/{column.name}/embedding_weights"
        return Variable(Tensor(column.initial_table(random)), self.trainable and column.trainable, name=name)

    def __call__(
        self,
        features: Any,
        cols_to_output_tensors: MutableMapping[Any, Tensor] | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """Encode a batch: a dict of tensors, arrays, Series or lists, a pandas or Polars frame, or an Arrow table.

        Columns are found by name and rows by position. `cols_to_output_tensors` receives each feature column's part of
        the result. No column behaves differently in `training`.
        """
        out = encode_dense(self._encoder, features, self._width)
        if cols_to_output_tensors is not None:
            for column, part in zip(self.feature_columns, self.slices.values(), strict=True):
                cols_to_output_tensors[column] = Tensor(out[:, part].copy())
        return Tensor(out)

    def sparse(self, features: Any) -> Any:
        """The same values as a `scipy.sparse.csr_array`, without ever building the dense matrix."""
        return encode_sparse(self._encoder, features, self._width)

    @property
    def feature_names(self) -> list[str]:
        """A readable, distinct name for each output column."""
        names = [column.feature_names() for column in self.feature_columns]
        uses = collections.Counter(itertools.chain.from_iterable(names))
        owners = zip(self.feature_columns, names, strict=True)
        return [name if uses[name] == 1 else f"{column.name}: {name}" for column, own in owners for name in own]

    @property
    def slices(self) -> dict[str, slice]:
        """The output columns of each feature column, by its name."""
        ends = itertools.accumulate(column.width for column in self.feature_columns)
        return {
            column.name: slice(end - column.width, end) for column, end in zip(self.feature_columns, ends, strict=True)
        }

    @property
    def weights(self) -> list[Variable]:
        """The embedding tables in TensorFlow's order: the trainable ones by name, then the others by name."""
        return list(self._encoder.tables.values())

    @property
    def trainable_weights(self) -> list[Variable]:
        """The tables that training should change."""
        return [table for table in self.weights if table.trainable]

    def get_weights(self) -> list[Array]:
        """Copies of `weights` as NumPy arrays."""
        return [table.numpy() for table in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Replace the tables, given in the order of `weights`. If one does not fit, none changes."""
        if len(weights) != len(self._embeddings):
            names = [column.name for column in self._embeddings]
            raise InvalidArgumentError(f"Expected {len(names)} tables, for {names}; got {len(weights)}.")
        tables = [column.checked_table(table) for column, table in zip(self._embeddings, weights, strict=True)]
        for variable, table in zip(self.weights, tables, strict=True):
            variable.assign(Tensor(table))

    def __repr__(self) -> str:
        return f"<DenseFeatures of {self._width} features from {', '.join(self.slices)}>"


def _checked_columns(columns: Any) -> tuple[DenseColumn, ...]:
    columns = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not columns:
        raise InvalidArgumentError("A layer needs at least one feature column.")
    for column in columns:
        if isinstance(column, CategoricalColumn) and not isinstance(column, DenseColumn):
            raise DTypeError(
                f"Column {column.name!r} is categorical. Wrap it in an indicator_column or embedding_column."
            )
        if not isinstance(column, DenseColumn):
            raise DTypeError(f"Expected feature columns, such as numeric_column('age'); got {column!r}.")
    name, uses = collections.Counter(column.name for column in columns).most_common(1)[0]
    if uses > 1:
        raise InvalidArgumentError(
            f"{uses} feature columns are named {name!r}. Keep one, or copy the input column under a second name."
        )
    return tuple(sorted(columns, key=lambda column: column.name))
