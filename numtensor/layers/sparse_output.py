"""Encoding a batch as the entries of a sparse matrix, in memory proportional to their number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numtensor import kernels
from numtensor.extras import required
from numtensor.feature_column.base import DenseColumn
from numtensor.feature_column.dense import EmbeddingColumn
from numtensor.feature_column.features import Feature
from numtensor.feature_column.lowering import Lowering
from numtensor.kernels.gpu.array import OPENED, on_device, on_host, refuse_on_gpu
from numtensor.kernels.memory import FLOAT32, INT64, address_of, allocate
from numtensor.kernels.program import POSITIONS, Operand
from numtensor.layers.encoder import Encoder
from numtensor.tensor.recording import refuse_tracing
from numtensor.tensor.storage import Array, gpu_of, row_ids, splits_of

_INT32 = np.dtype(np.int32)
_PER_ROW, _COLUMNS, _DATA = Operand(1, per_row=8), Operand(2), Operand(3)


def encode_sparse(encoder: Encoder, batch: Any) -> Any:
    """The layer's output as a SciPy CSR array."""
    csr_array = required("scipy.sparse", "DenseFeatures.sparse", "sparse").csr_array
    refuse_tracing("makes a SciPy array")
    data, columns, splits = _entries(encoder, batch, None, encoder.width)
    result = csr_array((data, columns, splits.astype(columns.dtype)), shape=(len(splits) - 1, encoder.width))
    result.sum_duplicates()
    result.eliminate_zeros()
    return result


def embedding_factors(encoder: Encoder, batch: Any, name: str) -> tuple[Array, Array, Array]:
    """For an embedding column: rows, ids, and what the row's output takes of the id's vector before any `max_norm`."""
    column: Any = next(column for column in encoder.columns if column.name == name)
    buckets = column.categorical_column.num_buckets
    factors, ids, splits = _entries(encoder, batch, column, buckets)
    used = np.flatnonzero(factors)
    return on_device(row_ids(splits), gpu_of(used))[used], ids[used].astype(INT64), factors[used]


def _entries(encoder: Encoder, batch: Any, embedding: EmbeddingColumn | None, width: int) -> tuple[Array, Array, Array]:
    features = encoder.read(encoder.fetch(batch))
    return entries(encoder, features, embedding, width, encoder.place(batch, features) if OPENED else None)


def entries(
    encoder: Encoder, features: list[Feature], embedding: EmbeddingColumn | None, width: int, gpu: Any
) -> tuple[Array, Array, Array]:
    """Count each row's entries, then fill them in: those of the whole output, or the factors of one `embedding`."""
    if gpu is not None and embedding is None:
        refuse_on_gpu("DenseFeatures.sparse")
    usual = 1 if embedding else sum(column.width if column.counted is None else 1 for column in encoder.columns)
    counts = np.full(features[0].rows, usual, np.int64)
    if any(feature.layout[-1] not in ((), (1,)) for feature in features):
        counts = on_device(counts, gpu)
        encoder.run(_CountFurther(embedding), features, (address_of(counts), 0, 0), gpu)
    splits = splits_of(on_host(counts))
    total = int(splits[-1])
    index_type = _INT32 if max(width, total) < 2**31 else INT64
    columns, data = (allocate((total,), t, "The output", "Use smaller batches.", gpu) for t in (index_type, FLOAT32))
    ends = on_device(splits[:-1].copy(), gpu)
    encoder.run(
        _Append(embedding, index_type), features, (address_of(ends), address_of(columns), address_of(data)), gpu
    )
    encoder.warn_of_vocabularies(features)
    return data, columns, splits


@dataclass(frozen=True)
class _CountFurther:
    embedding: EmbeddingColumn | None

    def __call__(self, lowering: Lowering, columns: Sequence[DenseColumn]) -> int:
        for counted in (
            [self.embedding.categorical_column] if self.embedding else [column.counted for column in columns]
        ):
            if counted is not None and (splits := lowering.ids(counted).splits) != POSITIONS:
                lowering.add(kernels.output_steps.count_further_entries, writes=True, splits=splits, counts=_PER_ROW)
        return 8


@dataclass(frozen=True)
class _Append:
    embedding: EmbeddingColumn | None
    index_type: np.dtype[Any]

    def __call__(self, lowering: Lowering, columns: Sequence[DenseColumn]) -> int:
        if self.embedding is None:
            return _append(lowering, columns, self.index_type)
        self.embedding.check_ids(lowering, ids := lowering.ids(self.embedding.categorical_column))
        buffers = self.embedding.lower_factors(lowering, 0, None)
        lowering.add(kernels.output_steps.divide_factors, splits=ids.splits, **buffers)
        operands: dict[str, Any] = ids._replace(weights=buffers["factors"]).operands() | {
            "ends": _PER_ROW,
            "columns": _COLUMNS,
            "data": _DATA,
        }
        buckets = self.embedding.categorical_column.num_buckets
        lowering.add(
            kernels.output_steps.append_ids, self.index_type, writes=True, buckets=buckets, offset=0, **operands
        )
        return 4 + self.index_type.itemsize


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
