"""Counting the values of a categorical input, as its column will read them."""

import math

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError
from numtensor.feature_column.features import SPARSE, Feature
from numtensor.feature_column.lowering import not_whole, run_rule
from numtensor.feature_column.summaries import Counts
from numtensor.feature_column.vocabulary_table import VocabularyTable
from numtensor.kernels.codes import UNKNOWN
from numtensor.kernels.memory import INT64, allocate
from numtensor.ops.strings import arrow
from numtensor.tensor.from_arrow import to_arrow
from numtensor.tensor.storage import Array, reshaped
from numtensor.tensor.strings import Strings, Words

_SAMPLE, _FEW_WORDS = 1 << 12, 1 << 9


def count_values(feature: Feature, capacity: int | None = None) -> Counts:
    """Gaps are left out, and so are "" and -1 where they stand for gaps."""
    data = reshaped(feature.values, (math.prod(feature.values.shape),))
    if not isinstance(data, Strings):
        parts = [_counted(to_arrow(_whole_numbers(feature) if data.dtype.kind == "f" else data))]
    elif data.codes is not None and len(data.words.array) <= data.codes.size:
        parts = [
            _table(
                data.words.binary, np.bincount(data.codes.astype(np.intp) + 1, minlength=len(data.words.array) + 1)[1:]
            )
        ]
    else:
        parts = _count_text(feature.key, data.words.array if data.codes is None else data.to_arrow())
    marker = b"" if isinstance(data, Strings) else -1
    if feature.layout[-1] != SPARSE and data.dtype != np.uint64:
        parts = [part.filter(arrow("not_equal", part["values"], marker)) for part in parts]
    return Counts(feature.key, parts, capacity)


def _table(values: pa.Array, counts: Array) -> pa.Table:
    kind = values.type
    wide = kind if kind == pa.uint64() else pa.int64() if pa.types.is_primitive(kind) else pa.large_binary()
    return pa.table({"values": values.cast(wide), "counts": counts}).filter(pa.array(counts > 0)).drop_null()


def _counted(values: pa.Array) -> pa.Table:
    found = arrow("value_counts", values)
    return _table(found.field("values"), found.field("counts").to_numpy())


def _count_text(key: str, text: pa.Array) -> list[pa.Table]:
    """A layer looks words up several times sooner than Arrow hashes them, so Arrow counts only the unexpected ones."""
    expected = text[:_SAMPLE].cast(pa.large_binary()).unique().drop_null()
    if len(text) < 16 * _SAMPLE or not 0 < len(expected) <= _FEW_WORDS:
        return [_counted(text.cast(pa.large_binary()))]
    ids = allocate((len(text),), INT64)
    run_rule(VocabularyTable(key, tuple(expected.to_pylist())).look_up, Feature(key, Strings(Words(text))), False, ids)
    counts = np.bincount(np.maximum(ids, UNKNOWN - 1, out=ids) - (UNKNOWN - 1), minlength=len(expected) + 2)
    others = [_counted(text.cast(pa.large_binary()).filter(pa.array(ids == UNKNOWN)))] if counts[1] else []
    return [_table(expected, counts[2:]), *others]


def _whole_numbers(feature: Feature) -> Array:
    values = np.asarray(feature.values).reshape(-1)
    values, bits = values[values == values], np.finfo(values.dtype).nmant + 1
    if (wrong := (values != np.trunc(values)) | (np.abs(values) >= 2**bits)).any():
        raise DTypeError(f"Column {feature.key!r} holds {values[wrong][0].item()!r}, {not_whole(values.dtype)}")
    return values.astype(np.int64)
