"""Fitting and encoding Dask frames, partition by partition. The workers need numtensor too."""

import uuid
from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.extras import required
from numtensor.feature_column.base import batch_keys
from numtensor.feature_column.features import fetch
from numtensor.layers import DenseFeatures, fitting

dask = required("dask", "interop.dask", "dask")
pd = required("pandas", "interop.dask", "dask")

_MERGED_AT_ONCE = 8
_PRINTED = r"(?s)True|False|\[\]|\(\)|[\[(]\s*(?:b?['\"]|[-\d\[]|None|nan|True|False|np\.).*[\])]"
_ROWS_INSPECTED = 1000


def _sent_once(value: Any) -> Any:
    """One node of the graph, which each worker fetches once, and which outlives a worker that dies."""
    return dask.delayed(value, name=f"numtensor-{uuid.uuid4().hex}", traverse=False)


def _only(frame: Any, keys: list[str]) -> Any:
    if not hasattr(frame, "npartitions") or not hasattr(frame, "columns"):
        raise DTypeError(
            f"Expected a Dask DataFrame; got a {type(frame).__name__} from {type(frame).__module__.partition('.')[0]}. "
            "For data in memory, use layer.adapt(frame) and layer.to_frame(frame)."
        )
    for key in keys:
        fetch(frame._meta, key)
    return frame[keys]


def _checked(partition: Any, keys: list[str]) -> Any:
    """By default Dask replaces the objects in a column, such as lists, by their printed form."""
    for key in keys:
        if isinstance(partition[key].dtype, pd.StringDtype):
            text = partition[key].dropna().iloc[:_ROWS_INSPECTED]
            if len(text) and text.str.fullmatch(_PRINTED).all():
                raise DTypeError(
                    f"Column {key!r} holds the text {text.iloc[0]!r}, which is what Dask makes of lists and booleans. "
                    "Call dask.config.set({'dataframe.convert-string': False}) before making the frame. If it is "
                    "meant as text, convert it with .astype('category')."
                )
    return partition


def _summarize(columns: Any, partition: Any, label: str | None) -> fitting.Summary | None:
    return fitting.summarize(columns, _checked(partition, list(partition)), label)


def adapt(layer: DenseFeatures, frame: Any, *, label: str | None = None, update: bool = False) -> DenseFeatures:
    """`layer.adapt` for a Dask DataFrame. Partitions are summarised where they are, and merged in a tree."""
    columns = _sent_once(layer.feature_columns)
    partitions = _only(frame, fitting.keys_to_read(layer.feature_columns, label)).to_delayed()
    level = [dask.delayed(_summarize)(columns, partition, label) for partition in partitions]
    while len(level) > 1:
        groups = (level[start : start + _MERGED_AT_ONCE] for start in range(0, len(level), _MERGED_AT_ONCE))
        level = list(map(dask.delayed(fitting.merged), groups))
    return layer._take_in(level[0].compute(), update)


def _encode(partition: Any, layer: DenseFeatures, keep: list[str]) -> Any:
    features = layer.to_frame(_checked(partition, batch_keys(layer.feature_columns)))
    return features.assign(**{key: partition[key].array for key in keep})


def transform(layer: DenseFeatures, frame: Any, *, keep: Any = ()) -> Any:
    """A lazy Dask DataFrame of `layer.to_frame` of each partition. The columns in `keep`, such as a label, follow."""
    names, kept = layer.feature_names, [keep] if isinstance(keep, str) else list(keep)
    if clashing := set(names) & set(kept):
        raise InvalidArgumentError(f"{sorted(clashing)} are names of features too. Rename those columns to keep them.")
    needed = _only(frame, list(dict.fromkeys([*batch_keys(layer.feature_columns), *kept])))
    meta = pd.DataFrame(np.empty((0, len(names)), np.float32), needed._meta.index, names)
    meta = meta.assign(**{key: needed._meta[key] for key in kept})
    return needed.map_partitions(_encode, _sent_once(layer._snapshot()), kept, meta=meta, enforce_metadata=False)
