"""Counting the values of a categorical input, as its column will read them."""

import math

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError
from numtensor.feature_column.features import SPARSE, Feature
from numtensor.feature_column.lowering import not_whole
from numtensor.feature_column.summaries import Counts
from numtensor.kernels import bulk
from numtensor.tensor.from_arrow import to_arrow
from numtensor.tensor.numbering import numbered
from numtensor.tensor.storage import Array, reshaped
from numtensor.tensor.strings import BINARY, Strings, bytes_of, valid_of


def count_values(feature: Feature, capacity: int | None = None) -> Counts:
    """Gaps are left out, and so are "" and -1 where they stand for gaps."""
    data = reshaped(feature.values, (math.prod(feature.values.shape),))
    if isinstance(data, Strings) and data.codes is not None and data.words.count <= data.codes.size:
        counts = _counted(data.codes, data.words.binary)
    else:
        counts = _counted(*numbered(to_arrow(_whole_numbers(feature) if data.dtype.kind == "f" else data)))
    values = counts["values"].chunk(0)
    kept = valid_of(values) & (counts["counts"].to_numpy() > 0)
    if feature.layout[-1] != SPARSE and data.dtype != np.uint64:
        kept &= np.diff(bytes_of(values)[1]) > 0 if isinstance(data, Strings) else values.to_numpy() != -1
    return Counts(feature.key, [counts if kept.all() else counts.filter(pa.array(kept))], capacity)


def _counted(codes: Array, values: pa.Array) -> pa.Table:
    counts = np.zeros(len(values), np.int64)
    bulk.fold_into("add", counts, codes, np.ones(len(codes), np.int8))
    kind = values.type
    wide = kind if kind == pa.uint64() else pa.int64() if pa.types.is_primitive(kind) else BINARY
    return pa.table({"values": values.cast(wide), "counts": counts})


def _whole_numbers(feature: Feature) -> Array:
    values = np.asarray(feature.values).reshape(-1)
    values, bits = values[values == values], np.finfo(values.dtype).nmant + 1
    if (wrong := (values != np.trunc(values)) | (np.abs(values) >= 2**bits)).any():
        raise DTypeError(f"Column {feature.key!r} holds {values[wrong][0].item()!r}, {not_whole(values.dtype)}")
    return values.astype(np.int64)
