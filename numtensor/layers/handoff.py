"""A layer in two halves, for a framework that trains the tables: what is fixed, and the ids to look up."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numtensor.errors import InvalidArgumentError
from numtensor.feature_column.base import learned_in
from numtensor.feature_column.dense import EmbeddingColumn
from numtensor.feature_column.learned import LearnedVocabularyColumn
from numtensor.kernels.gpu.array import OPENED
from numtensor.layers.dense_features import DenseFeatures
from numtensor.layers.dense_output import encode_dense
from numtensor.layers.encoder import Encoder
from numtensor.layers.sparse_output import entries
from numtensor.tensor.storage import Array


class Bag(NamedTuple):
    """Row `i` sums `factors[k]` times the vector of `ids[k]`, for `k` from `splits[i]` up to `splits[i + 1]`."""

    factors: Array
    ids: Array
    splits: Array


class Lookup(NamedTuple):
    bag: int
    table: int
    max_norm: float | None


class Handoff:
    """`parts` are the output's, in order: slices of the fixed features, and lookups.

    It keeps a snapshot of the layer, because the framework's tables fit only the ids of this moment.
    """

    def __init__(self, layer: DenseFeatures) -> None:
        self.layer = layer = layer._snapshot()
        whole = layer._encoder
        self._embeddings = [column for column in whole.columns if isinstance(column, EmbeddingColumn)]
        fixed = [column for column in whole.columns if not isinstance(column, EmbeddingColumn)]
        self._fixed = Encoder(fixed, {}, whole.key_kinds) if fixed else None
        self._looked_up = Encoder(self._embeddings, {}, whole.key_kinds)
        self.width, self.parts = whole.width, []  # type: tuple[int, list[slice | Lookup]]
        done, tables = 0, list(map(id, layer.weights))
        for column in whole.columns:
            if isinstance(column, EmbeddingColumn):
                table = tables.index(id(whole.tables[column.name]))
                self.parts.append(Lookup(self._embeddings.index(column), table, column.max_norm))
            else:
                last = self.parts.pop() if self.parts and isinstance(self.parts[-1], slice) else slice(done, done)
                self.parts.append(slice(last.start, done := done + column.width))  # type: ignore[union-attr]

    def __call__(self, batch: Any) -> tuple[Array | None, list[Bag]]:
        fixed = None if self._fixed is None else encode_dense(self._fixed, batch)
        if not self._embeddings:
            return fixed, []
        encoder = self._looked_up
        features = encoder.read(encoder.fetch(batch))
        gpu = encoder.place(batch, features) if OPENED else None
        sizes = (column.categorical_column.num_buckets for column in self._embeddings)
        bags = [Bag(*entries(encoder, features, *pair, gpu)) for pair in zip(self._embeddings, sizes, strict=True)]
        return fixed, bags

    @functools.cached_property
    def mark(self) -> Array:
        """A digest of the learned vocabularies, for checkpoints. Small whole floats survive casts and averages."""
        learned = learned_in(self.layer.feature_columns)
        words = [column.learned() for column in learned if isinstance(column, LearnedVocabularyColumn)]
        return np.frombuffer(hashlib.sha256(ascii(words).encode()).digest(), np.uint8).astype(np.float32) // 16

    def check_mark(self, mark: Any) -> None:
        if np.shape(mark) != self.mark.shape or not np.allclose(mark, self.mark, atol=0.4):
            raise InvalidArgumentError(
                "These weights were trained with other vocabularies than this layer has learned. Keep the layer with "
                "layer.save(path), and build the model on DenseFeatures.load(path) instead of adapting again."
            )

    def with_tables(self, tables: Sequence[Array]) -> DenseFeatures:
        layer = self.layer._snapshot()
        layer.set_weights(tables)
        return layer


def as_layer(features: DenseFeatures | Sequence[Any]) -> DenseFeatures:
    return features if isinstance(features, DenseFeatures) else DenseFeatures(features)
