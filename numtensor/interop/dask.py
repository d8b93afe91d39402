"""Fitting and encoding Dask frames, partition by partition. The workers need numtensor too."""

import uuid
from typing import Any

import numpy as np

from numtensor.errors import InvalidArgumentError
from numtensor.extras import required
from numtensor.feature_column.base import batch_keys
from numtensor.feature_column.features import fetch
from numtensor.layers import DenseFeatures, fitting

dask = required("dask", "interop.dask", "dask")
pd = required("pandas", "interop.dask", "dask")

_MERGED_AT_ONCE = 8


def _sent_once(value: Any) -> Any:
    """One node of the graph, which each worker fetches once, and which outlives a worker that dies."""
    return dask.delayed(value, name=f"numtensor-{uuid.uuid4().hex}", traverse=False)


def _only(frame: Any, keys: list[str]) -> Any:
    for key in keys:
        fetch(frame._meta, key)
    return frame[keys]


def adapt(layer: DenseFeatures, frame: Any, *, label: str | None = None, update: bool = False) -> DenseFeatures:
    """`layer.adapt` for a Dask DataFrame. Partitions are summarised where they are, and merged in a tree."""
    columns = _sent_once(layer.feature_columns)
    partitions = _only(frame, fitting.keys_to_read(layer.feature_columns, label)).to_delayed()
    level = [dask.delayed(fitting.summarize)(columns, partition, label) for partition in partitions]
    while len(level) > 1:
        groups = (level[start : start + _MERGED_AT_ONCE] for start in range(0, len(level), _MERGED_AT_ONCE))
        level = list(map(dask.delayed(fitting.merged), groups))
    return layer._take_in(level[0].compute(), update)


def _encode(partition: Any, layer: DenseFeatures, keep: list[str]) -> Any:
    return layer.to_frame(partition).assign(**{key: partition[key].array for key in keep})


def transform(layer: DenseFeatures, frame: Any, *, keep: Any = ()) -> Any:
    """A lazy Dask DataFrame of `layer.to_frame` of each partition. The columns in `keep`, such as a label, follow."""
    names, kept = layer.feature_names, [keep] if isinstance(keep, str) else list(keep)
    if clashing := set(names) & set(kept):
        raise InvalidArgumentError(f"{sorted(clashing)} are names of features too. Rename those columns to keep them.")
    needed = _only(frame, list(dict.fromkeys([*batch_keys(layer.feature_columns), *kept])))
    meta = pd.DataFrame(np.empty((0, len(names)), np.float32), needed._meta.index, names)
    meta = meta.assign(**{key: needed._meta[key] for key in kept})
    return needed.map_partitions(_encode, _sent_once(layer), kept, meta=meta, enforce_metadata=False)
