"""Hashed crosses of other columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numtensor import kernels
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.feature_column.base import CategoricalColumn, DerivedInput
from numtensor.feature_column.categorical import HashedCategoricalColumn, WeightedCategoricalColumn
from numtensor.feature_column.features import SPARSE
from numtensor.feature_column.lowering import Ids, Lowering
from numtensor.kernels.program import POSITIONS, ROOM, Operand
from numtensor.tensor.arguments import whole_number

_DEFAULT_HASH_KEY = 0xDECAFCAFFE


class _Key(NamedTuple):
    """What one key contributes to the hash, where its mark is not MISSING."""

    splits: Operand
    values: Operand
    marks: Operand


@dataclass(frozen=True, eq=False, repr=False)
class CrossedColumn(CategoricalColumn):
    keys: tuple[str | CategoricalColumn, ...]
    hash_bucket_size: int
    hash_key: int | None

    def _leaves(self) -> Iterator[str | CategoricalColumn]:
        for key in self.keys:
            yield from key._leaves() if isinstance(key, CrossedColumn) else [key]

    @property
    def name(self) -> str:
        return "_X_".join(sorted(key if isinstance(key, str) else key.name for key in self._leaves()))

    @property
    def num_buckets(self) -> int:
        return self.hash_bucket_size

    def inputs(self) -> Iterator[str | DerivedInput]:
        for key in self._leaves():
            yield from [key] if isinstance(key, str) else key.inputs()

    def lower_ids(self, lowering: Lowering) -> Ids:
        # TensorFlow folds its sparse inputs first, and every column is one.
        keys = sorted(
            self._leaves(), key=lambda key: isinstance(key, str) and lowering.source(key).layout.row != SPARSE
        )
        states: Any = np.array([(self.hash_key or _DEFAULT_HASH_KEY) % 2**64], np.uint64)
        splits = None
        for position, key in enumerate(keys):
            part, ids = _contribution(lowering, key), lowering.buffer()
            operands = {"states": states, "values": part.values, "marks": part.marks, "ids": ids}
            operands["buckets"] = self.hash_bucket_size if position == len(keys) - 1 else 0
            if splits is None or splits == part.splits == POSITIONS:
                lowering.add(kernels.id_steps.cross_each, splits=part.splits, stride=splits is not None, **operands)
                splits = part.splits
            else:
                before, splits = splits, lowering.buffer()
                operands |= {"state_splits": before, "value_splits": part.splits, "splits": splits, "room": ROOM}
                lowering.add(kernels.id_steps.cross_all, **operands)
            states = ids
        assert splits is not None
        return Ids(splits, states)


def _contribution(lowering: Lowering, key: str | CategoricalColumn) -> _Key:
    if not isinstance(key, str):
        ids = lowering.ids(key)
        return _Key(ids.splits, ids.values, ids.values)
    source = lowering.source(key).without_markers()
    kind = "text" if source.layout.is_text else "integers"
    if (fixed := lowering.state.key_kinds.get(key, kind)) != kind:
        raise source.wrong_kind(
            f"but this layer's crosses have taken it as {fixed}, and a number and its text cross to different ids. "
            f"Convert the column to {fixed}."
        )
    lowering.key_kinds[key] = kind
    if not source.layout.is_text:
        integers = lowering.integers(source)
        return _Key(lowering.splits(source), integers.numbers, integers.marks)
    fingerprints = lowering.once(("fingerprints", key), lambda: lowering.each_value(source, _fingerprints))
    return _Key(lowering.splits(source), fingerprints, fingerprints)


def _fingerprints(lowering: Lowering, source: Any) -> Operand:
    return lowering.hashed(source, buckets=0)


def crossed_column(keys: Any, hash_bucket_size: int, hash_key: int | None = None) -> CrossedColumn:
    """One hashed id for each combination of the keys' values in a row.

    A key is the name of a column of text or integers, or a vocabulary, identity, bucketized or crossed column.
    `hash_key` seeds the hash.
    """
    if not isinstance(keys, list | tuple) or len(keys) < 2:
        raise InvalidArgumentError(f"crossed_column takes a list of at least two keys; got {keys!r}.")
    for key in keys:
        if isinstance(key, HashedCategoricalColumn):
            raise InvalidArgumentError(
                f"Hashing before a cross only adds collisions. Cross the name {key.key!r} instead."
            )
        if isinstance(key, WeightedCategoricalColumn):
            raise InvalidArgumentError(f"{key.name!r} has weights, which a cross cannot use. Cross its inner column.")
        if not isinstance(key, str | CategoricalColumn):
            raise DTypeError(
                f"A key of a cross is a name or a categorical column; got {key!r}. Bucketize numbers first."
            )
    size = whole_number("The hash_bucket_size of a cross", hash_bucket_size, 1, 2**63 - 1)
    seed = None if hash_key is None else whole_number("hash_key", hash_key, -(2**63), 2**64 - 1)
    return CrossedColumn(tuple(keys), size, seed)
