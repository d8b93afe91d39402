"""What the layers share: their columns, their embedding tables, and the names of their features."""

import collections
import copy
import dataclasses
import itertools
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np

from numtensor.errors import DTypeError, FailedPreconditionError, InvalidArgumentError, NotFoundError
from numtensor.extras import uncompiled
from numtensor.feature_column import overview
from numtensor.feature_column.base import CategoricalColumn, DenseColumn, FeatureColumn, learned_in
from numtensor.feature_column.dense import EmbeddingColumn
from numtensor.feature_column.shared import SharedEmbeddingColumn, SharedTable
from numtensor.files import written_whole
from numtensor.layers import saving
from numtensor.layers.dense_output import encode_dense
from numtensor.layers.encoder import Encoder
from numtensor.layers.encoding_op import encode_as_op
from numtensor.ops.random import next_key
from numtensor.tensor.arguments import whole_number
from numtensor.tensor.placement import moved
from numtensor.tensor.recording import current, recorders
from numtensor.tensor.storage import Array, gpu_of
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
        self.classes: list[Any] | None = None
        if self.is_fitted:
            self._bind(self.feature_columns)

    @property
    def is_fitted(self) -> bool:
        """Whether no column has anything left to learn."""
        return all(column.is_fitted for column in learned_in(self.feature_columns))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name != "_encoder" or "feature_columns" not in vars(self):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            names = [column.name for column in learned_in(self.feature_columns) if not column.is_fitted]
            raise FailedPreconditionError(f"The columns {names} are not fitted yet. Call layer.adapt(frame) first.")

    def _bind(
        self, columns: Sequence[DenseColumn], keep_learned: bool = True, given: Mapping[str, Tensor] | None = None
    ) -> None:
        """Take these columns. A table that the layer had is kept, and grown, unless its ids were learned anew."""
        before = vars(self).get("_encoder")
        embeddings = [column for column in columns if isinstance(column, EmbeddingColumn)]
        entropy = next_key() % 2**64 if self.seed is None and embeddings else self.seed
        # Keras lists trainable weights first.
        embeddings.sort(key=lambda column: not column.trainable)
        tables = {}
        for column in embeddings:
            old = before.tables[column.name] if before and (keep_learned or not learned_in([column])) else None
            tables[column.name] = self._table(column, entropy, old, given)
        self._encoder = Encoder(tuple(columns), tables, before.key_kinds if before and keep_learned else {})
        self.feature_columns = tuple(columns)

    def _table(
        self, column: EmbeddingColumn, entropy: int | None, old: Variable | None, given: Mapping[str, Tensor] | None
    ) -> Variable:
        shared = column.table if isinstance(column, SharedEmbeddingColumn) else SharedTable(column.name)
        shape = column.categorical_column.num_buckets, column.dimension
        if shared.variable is None and old is not None and old.shape == shape:
            shared.variable = old
        if shared.variable is None:
            if given is not None:
                table = column.checked_table(given[column.name])
            else:
                seeds = np.random.SeedSequence(entropy, spawn_key=tuple(shared.name.encode()))
                table = column.initial_table(np.random.default_rng(seeds))
            if old is not None:
                table = moved(np.concatenate([old.numpy(), table[len(old) :]]), gpu_of(old._data))
            name = f"{self.name}/{shared.name}/embedding_weights"
            shared.variable = Variable(Tensor(table), self.trainable and column.trainable, name=name)
        if shared.variable.shape != shape:
            raise InvalidArgumentError(
                f"Column {column.name!r} needs a table of shape {shape}, but shares one of {shared.variable.shape}."
            )
        return shared.variable

    def _snapshot(self) -> Self:
        """A fitted layer with tables of its own, which no later `adapt` or training of this one reaches."""
        encoder, twin = self._encoder, copy.copy(self)
        copies = {
            id(old): Variable(Tensor(old._data), old.trainable, name=old.name.removesuffix(":0"))
            for old in encoder.variables
        }
        tables = {name: copies[id(old)] for name, old in encoder.tables.items()}
        sharing = [column for column in self.feature_columns if isinstance(column, SharedEmbeddingColumn)]
        shared = {column.table: SharedTable(column.table.name, tables[column.name]) for column in sharing}
        changed = {column.name: dataclasses.replace(column, table=shared[column.table]) for column in sharing}
        twin.feature_columns = tuple(changed.get(column.name, column) for column in self.feature_columns)
        twin._encoder = Encoder(twin.feature_columns, tables, dict(encoder.key_kinds))
        twin.classes = copy.copy(self.classes)
        return twin

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the columns, what they learned, their functions, the tables and `classes` to one file, for `load`.

        The file appears whole or not at all. A function that cannot be traced is refused.
        """
        with written_whole(path) as file:
            self._write(file)

    def _write(self, file: IO[bytes], with_tables: bool = True) -> None:
        encoder = self._encoder
        owners = {id(variable): name for name, variable in reversed(list(encoder.tables.items()))}
        tables = {
            name: Tensor(variable._data) for name, variable in encoder.tables.items() if owners[id(variable)] == name
        }
        settings = {name: getattr(self, name) for name in ("feature_columns", "trainable", "name", "seed", "classes")}
        learned = {"key_kinds": encoder.key_kinds, "tables": tables if with_tables else None}
        saving.write(file, settings | learned)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The layer that `save` wrote. Loading runs no code from the file."""
        if not (place := Path(path).expanduser()).is_file():
            raise NotFoundError(f"There is no saved layer at {str(path)!r}.")
        with place.open("rb") as file:
            return cls._read(file, repr(str(path)))

    @classmethod
    def _read(cls, file: IO[bytes], subject: str) -> Self:
        def build(saved: dict[str, Any]) -> Any:
            layer = cls.__new__(cls)
            layer.trainable, layer.name = bool(saved["trainable"]), str(saved["name"])
            layer.seed = None if saved["seed"] is None else whole_number("seed", saved["seed"], least=0)
            layer.classes = None if saved["classes"] is None else list(saved["classes"])
            layer._bind(_checked_columns(saved["feature_columns"], cls._takes_sequences), given=saved["tables"])
            layer._encoder.key_kinds.update(saved["key_kinds"])
            return layer

        return saving.read(file, subject, build)

    def _encode(self, batch: Any) -> Tensor:
        if recorders and (current.tracer or current.tapes):
            return encode_as_op(self._encoder, batch, with_tables=bool(current.tapes))
        return Tensor(uncompiled(encode_dense)(self._encoder, batch))

    @property
    def feature_names(self) -> list[str]:
        """A readable, distinct name for each output column."""
        names = [column.feature_names() for column in self._encoder.columns]
        uses = collections.Counter(itertools.chain.from_iterable(names))
        owners = zip(self.feature_columns, names, strict=True)
        return [name if uses[name] == 1 else f"{column.name}: {name}" for column, own in owners for name in own]

    @property
    def slices(self) -> dict[str, slice]:
        """The output columns of each feature column, by its name."""
        ends = itertools.accumulate(column.width for column in self._encoder.columns)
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
        if not self.is_fitted:
            return f"<{type(self).__name__}, not fitted yet, of {', '.join(c.name for c in self.feature_columns)}>"
        return f"<{type(self).__name__} of {self._encoder.width} features from {', '.join(self.slices)}>"

    def _repr_html_(self) -> str:
        if not self.is_fitted:
            return overview.as_html(f"{type(self).__name__}, not fitted yet", self.feature_columns)
        caption = f"{type(self).__name__} of {self._encoder.width:,} features"
        caption += f", for the classes {reprlib.repr(self.classes)}" if self.classes else ""
        return overview.as_html(caption, self.feature_columns, list(self.slices.values()))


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
