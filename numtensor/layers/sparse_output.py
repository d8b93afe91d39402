"""Encoding a batch as a SciPy CSR array, in memory proportional to its entries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.feature_column.base import DenseColumn
from numtensor.feature_column.lowering import Lowering
from numtensor.kernels.memory import FLOAT32, INT64, address_of, allocate
from numtensor.kernels.program import POSITIONS, Operand
from numtensor.layers.encoder import Encoder
from numtensor.tensor.storage import splits_of

_INT32 = np.dtype(np.int32)
_PER_ROW, _COLUMNS, _DATA = Operand(1, per_row=8), Operand(2), Operand(3)


def encode_sparse(encoder: Encoder, batch: Any, width: int) -> Any:
    """Count each row's entries, then fill them in."""
    try:
        from scipy.sparse import csr_array
    except ImportError:
        raise ImportError("DenseFeatures.sparse needs SciPy. Install numtensor's `sparse` extra, or scipy.") from None

    features = encoder.read(encoder.fetch(batch))
    counts = np.full(features[0].rows, sum(c.width if c.counted is None else 1 for c in encoder.columns), np.int64)
    if any(feature.layout[-1] not in ((), (1,)) for feature in features):
        encoder.run(_count_further_entries, features, (address_of(counts), 0, 0))
    splits = splits_of(counts)
    entries = int(splits[-1])
    index_type, write = (_INT32, _append_narrow) if max(width, entries) < 2**31 else (INT64, _append_wide)
    columns, data = (allocate((entries,), t, "The output", "Use smaller batches.") for t in (index_type, FLOAT32))
    ends = splits[:-1].copy()
    encoder.run(write, features, (address_of(ends), address_of(columns), address_of(data)))
    encoder.warn_of_vocabularies(features)
    result = csr_array((data, columns, splits.astype(index_type)), shape=(len(counts), width))
    result.sum_duplicates()
    result.eliminate_zeros()
    return result


def _count_further_entries(lowering: Lowering, columns: Sequence[DenseColumn]) -> int:
    for column in columns:
        if column.counted is not None and (splits := lowering.ids(column.counted).splits) != POSITIONS:
            lowering.add(kernels.output_steps.count_further_entries, writes=True, splits=splits, counts=_PER_ROW)
    return 8


def _append(lowering: Lowering, columns: Sequence[DenseColumn], index_type: np.dtype[Any]) -> int:
    offset = entries = 0
    for column in columns:
        operands: dict[str, Any] = {"offset": offset, "ends": _PER_ROW, "columns": _COLUMNS, "data": _DATA}
        if column.counted is None:
            values = lowering.buffer(-(-column.width // 2))
            column.lower_values(lowering, values, column.width)
            step, operands = kernels.output_steps.append_values, operands | {"values": values, "width": column.width}
        else:
            step = kernels.output_steps.append_ids
            operands |= {"buckets": column.width, **lowering.ids(column.counted).operands()}
        lowering.add(step, index_type, writes=True, **operands)
        offset += column.width
        entries += column.width if column.counted is None else 1
    return entries * (4 + index_type.itemsize)


def _append_narrow(lowering: Lowering, columns: Sequence[DenseColumn]) -> int:
    return _append(lowering, columns, _INT32)


def _append_wide(lowering: Lowering, columns: Sequence[DenseColumn]) -> int:
    return _append(lowering, columns, INT64)
