"""Counting the values of a categorical input, as its column will read them."""

import math

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.errors import DTypeError
from numtensor.feature_column import summaries
from numtensor.feature_column.features import SPARSE, Feature
from numtensor.feature_column.lowering import not_whole
from numtensor.feature_column.summaries import Counts
from numtensor.kernels.memory import contiguous
from numtensor.tensor.from_arrow import to_arrow
from numtensor.tensor.numbering import numbered
from numtensor.tensor.storage import Array, reshaped
from numtensor.tensor.strings import BINARY, Strings, bytes_of, valid_of


def count_values(feature: Feature, capacity: int | None = None) -> Counts:
    """Gaps are left out, and so are "" and -1 where they stand for gaps."""
    data = reshaped(feature.values, (math.prod(feature.values.shape),))
    if isinstance(data, Strings) and data.codes is not None and data.words.count <= data.codes.size:
        codes, values, are_distinct = contiguous(data.codes), data.words.binary, False
    else:
        codes, values = numbered(to_arrow(_whole_numbers(feature) if data.dtype.kind == "f" else data))
        are_distinct = len(values) <= (capacity or summaries.MOST_DISTINCT)
    kernels.statistics.count_codes(codes, counts := np.zeros(len(values) + 1, np.int64))
    kind, counts = values.type, counts[1:]
    wide = kind if kind == pa.uint64() else pa.int64() if pa.types.is_primitive(kind) else BINARY
    values, kept = values if kind == wide else values.cast(wide), valid_of(values) & (counts > 0)
    if feature.layout[-1] != SPARSE and data.dtype != np.uint64:
        kept &= np.diff(bytes_of(values)[1]) > 0 if isinstance(data, Strings) else values.to_numpy() != -1
    table = pa.table({"values": values, "counts": counts})
    return Counts(feature.key, [table if kept.all() else table.filter(pa.array(kept))], capacity, are_distinct)


def _whole_numbers(feature: Feature) -> Array:
    values = np.asarray(feature.values).reshape(-1)
    values, bits = values[values == values], np.finfo(values.dtype).nmant + 1
    if (wrong := (values != np.trunc(values)) | (np.abs(values) >= 2**bits)).any():
        raise DTypeError(f"Column {feature.key!r} holds {values[wrong][0].item()!r}, {not_whole(values.dtype)}")
    return values.astype(np.int64)
