"""A layer's call as an op, with its tables as inputs, so that traces and gradient tapes can follow it."""

from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.feature_column.dense import EmbeddingColumn
from numtensor.feature_column.features import fetch, storage_of
from numtensor.kernels.memory import copy_of
from numtensor.layers.dense_output import encode_dense
from numtensor.layers.encoder import Encoder
from numtensor.layers.sparse_output import embedding_factors
from numtensor.ops.callbacks import SEVERAL, items_of
from numtensor.tensor import dtypes
from numtensor.tensor.indexed_slices import IndexedSlices
from numtensor.tensor.op import Effect, Op, apply
from numtensor.tensor.placement import is_unplaced, unplaced
from numtensor.tensor.ragged import wrap
from numtensor.tensor.storage import map_arrays
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored, Tensor


def input_tensor(batch: Any, key: str) -> Any:
    value = fetch(batch, key)
    return (
        ops.identity(value)
        if isinstance(value, Stored)
        else wrap(unplaced(map_arrays(storage_of(key, value), copy_of)))
    )


def _batch(encoder: Encoder, inputs: Any) -> dict[str, Any]:
    return {
        key: data if is_unplaced(data) else wrap(data) for key, data in zip(encoder.batch_keys, inputs, strict=False)
    }


def _infer(*inputs: Any, encoder: Encoder) -> Abstract:
    given = dict(zip(encoder.batch_keys, inputs, strict=False))
    for key, data in given.items():
        if data.shape == ():
            raise InvalidArgumentError(
                f"Column {key!r} is a single value, not a column of rows. Batch the dataset first."
            )
    rows = [data.shape[0] for data in given.values() if data.shape and data.shape[0] is not None]
    return Abstract((rows[0] if rows else None, encoder.width), np.float32)


def _gradient(index: int, g: Tensor, y: Tensor, *inputs: Any, encoder: Encoder) -> Any:
    keys = encoder.batch_keys
    if index < len(keys):
        raise InvalidArgumentError(f"A layer has gradients for its tables only, not for its input {keys[index]!r}.")
    variable, start, total = encoder.variables[index - len(keys)], 0, None
    for column in encoder.columns:
        if isinstance(column, EmbeddingColumn) and encoder.tables[column.name] is variable:
            factors = apply(_FACTORS, *inputs[: len(keys)], encoder=encoder, column=column.name)
            part = _table_gradient(column, factors, g[:, start : start + column.width], inputs[index])
            total = part if total is None else total + part
        start += column.width
    return total


def _table_gradient(column: EmbeddingColumn, factors: Any, g: Tensor, table: Tensor) -> IndexedSlices:
    kinds = [Abstract((None,), dtype) for dtype in (np.int64, np.int64, np.float32)]
    rows, ids, shares = items_of(factors, kinds)
    values = ops.gather(g, rows) * shares[:, None]
    if column.max_norm is not None:  # A vector that is scaled down cannot grow along itself.
        vectors = ops.gather(table, ids)
        squares = ops.reduce_sum(vectors * vectors, 1, keepdims=True)
        scale = ops.divide_no_nan(ops.minimum(ops.sqrt(squares), column.max_norm), ops.sqrt(squares))
        along = vectors * ops.divide_no_nan(ops.reduce_sum(values * vectors, 1, keepdims=True), squares)
        values = ops.where(squares > column.max_norm**2, (values - along) * scale, values)
    return IndexedSlices(values, ids, ops.shape(table, dtypes.int64))


# Both read the tables through the encoder's variables, which hold what the table inputs were just read from.
_ENCODE = Op(
    "encode",
    lambda *inputs, encoder: encode_dense(encoder, _batch(encoder, inputs)),
    _infer,
    gradient=_gradient,
    effect=Effect.READS,
)
_FACTORS = Op(
    "embedding_factors",
    lambda *inputs, encoder, column: embedding_factors(encoder, _batch(encoder, inputs), column),
    lambda *inputs, encoder, column: SEVERAL,
    effect=Effect.READS,
)


def encode_as_op(encoder: Encoder, batch: Any, with_tables: bool) -> Tensor:
    inputs = [input_tensor(batch, key) for key in encoder.batch_keys]
    return apply(
        _ENCODE, *inputs, *[variable.value() for variable in encoder.variables if with_tables], encoder=encoder
    )
