"""What the layers share: their columns, their embedding tables, and the names of their features."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import CategoricalColumn, DenseColumn, FeatureColumn
from numtensor.feature_column.dense import EmbeddingColumn
from numtensor.feature_column.shared import SharedEmbeddingColumn
from numtensor.layers.dense_output import encode_dense
from numtensor.layers.encoder import Encoder
from numtensor.layers.encoding_op import encode_as_op
from numtensor.ops.random import next_key
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.recording import current, recorders
from numtensor.tensor.storage import Array
from numtensor.tensor.tensor import Tensor
from numtensor.tensor.variable import Variable


class FeatureLayer:
    _default_name: str
    _takes_sequences: bool

    def __init__(
        self,
        feature_columns: FeatureColumn | Iterable[FeatureColumn],
        trainable: bool = True,
        name: str | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        self.feature_columns = _checked_columns(feature_columns, self._takes_sequences)
        self.trainable = bool(trainable)
        self.name = name or self._default_name
        self.seed = None if seed is None else whole_number("seed", seed, least=0)
        embeddings = [column for column in self.feature_columns if isinstance(column, EmbeddingColumn)]
        entropy = next_key() % 2**64 if self.seed is None and embeddings else self.seed
        # Keras lists trainable weights first.
        embeddings.sort(key=lambda column: not column.trainable)
        tables = {column.name: self._table(column, entropy) for column in embeddings}
        self._encoder = Encoder(self.feature_columns, tables, key_kinds={})

    def _table(self, column: EmbeddingColumn, entropy: int | None) -> Variable:
        shared = column.table if isinstance(column, SharedEmbeddingColumn) else None
        if shared is not None and shared.variable is not None:
            return shared.variable
        name = column.name if shared is None else shared.name
        table = column.initial_table(
            np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=tuple(name.encode())))
        )
        variable = Variable(
            Tensor(table), self.trainable and column.trainable, name=f"{self.name}/{name}/embedding_weights"
        )
        if shared is not None:
            shared.variable = variable
        return variable

    def _encode(self, batch: Any) -> Tensor:
        if recorders and (current.tracer or current.tapes):
            return encode_as_op(self._encoder, batch, with_tables=bool(current.tapes))
        return Tensor(encode_dense(self._encoder, batch))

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
        return list(self._encoder.variables)

    @property
    def trainable_weights(self) -> list[Variable]:
        """The tables that training should change."""
        return [table for table in self.weights if table.trainable and self.trainable]

    variables, trainable_variables = weights, trainable_weights

    def get_weights(self) -> list[Array]:
        """Copies of `weights` as NumPy arrays."""
        return [table.numpy() for table in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Replace the tables, given in the order of `weights`. If one does not fit, none changes."""
        by_table = {id(self._encoder.tables[c.name]): c for c in self.feature_columns if isinstance(c, EmbeddingColumn)}
        columns = [by_table[id(table)] for table in self.weights]
        if len(weights) != len(columns):
            names = [column.name for column in columns]
            raise InvalidArgumentError(f"Expected {len(names)} tables, for {names}; got {len(weights)}.")
        tables = [column.checked_table(table) for column, table in zip(columns, weights, strict=True)]
        for variable, table in zip(self.weights, tables, strict=True):
            variable.assign(Tensor(table))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._encoder.width} features from {', '.join(self.slices)}>"


def _checked_columns(columns: Any, sequences: bool) -> tuple[DenseColumn, ...]:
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
        if column.is_sequence != sequences:
            kind, layer = ("a", "SequenceFeatures") if column.is_sequence else ("not a", "DenseFeatures")
            raise InvalidArgumentError(f"Column {column.name!r} is {kind} sequence column. Use {layer} for it.")
    name, uses = collections.Counter(column.name for column in columns).most_common(1)[0]
    if uses > 1:
        raise InvalidArgumentError(
            f"{uses} feature columns are named {name!r}. Keep one, or copy the input column under a second name."
        )
    return tuple(sorted(columns, key=lambda column: column.name))
