"""A layer's call as an op, with its tables as inputs, so that traces and gradient tapes can follow it."""

import math
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.feature_column.dense import EmbeddingColumn
from numtensor.feature_column.features import fetch, storage_of
from numtensor.kernels.gpu.array import OPENED
from numtensor.kernels.memory import copy_of
from numtensor.layers.dense_output import encode_dense
from numtensor.layers.encoder import Encoder
from numtensor.layers.sparse_output import embedding_factors
from numtensor.ops.callbacks import SEVERAL, items_of
from numtensor.tensor import dtypes
from numtensor.tensor.indexed_slices import IndexedSlices
from numtensor.tensor.op import Devices, Effect, Op, apply
from numtensor.tensor.placement import is_unplaced, unplaced
from numtensor.tensor.ragged import wrap
from numtensor.tensor.recording import current
from numtensor.tensor.storage import map_arrays, reshaped
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Stored, Tensor


def input_tensor(batch: Any, key: str) -> Any:
    value = fetch(batch, key)
    if type(value) is Tensor and current.scope is None:
        return value
    return (
        ops.identity(value)
        if isinstance(value, Stored)
        else wrap(unplaced(map_arrays(storage_of(key, value), copy_of)))
    )


def _batch(encoder: Encoder, inputs: Any) -> dict[str, Any]:
    given = inputs[: len(encoder.batch_keys)]
    values = [data if is_unplaced(data) else wrap(data) for data in given] if OPENED else given
    return dict(zip(encoder.batch_keys, values, strict=True))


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


def _evaluate(*inputs: Any, encoder: Encoder) -> Any:
    return encode_dense(encoder, _batch(encoder, inputs))


def _many_batches(*inputs: Any, encoder: Encoder) -> Any:
    batches = inputs[0].shape[:2]
    if len(batches) < 2 or any(data.shape[:2] != batches for data in inputs):
        return NotImplemented
    rows = [reshaped(data, (math.prod(batches), *data.shape[2:])) for data in inputs]
    return _evaluate(*rows, encoder=encoder).reshape(*batches, encoder.width)


# Without tables and functions nothing can change a batch's features, so a pipeline may encode many batches at once.
_ENCODE_FIXED = Op("encode_fixed", _evaluate, _infer, _many_batches, _gradient, devices=Devices.ANY)
# These two read the tables through the encoder's variables, which hold what the table inputs were just read from.
_ENCODE = Op("encode", _evaluate, _infer, gradient=_gradient, effect=Effect.READS)
_FACTORS = Op(
    "embedding_factors",
    lambda *inputs, encoder, column: embedding_factors(encoder, _batch(encoder, inputs), column),
    lambda *inputs, encoder, column: SEVERAL,
    effect=Effect.READS,
)


def encode_as_op(encoder: Encoder, batch: Any, with_tables: bool) -> Tensor:
    inputs = [input_tensor(batch, key) for key in encoder.batch_keys]
    op = _ENCODE_FIXED if encoder.plain and not encoder.variables else _ENCODE
    return apply(op, *inputs, *[variable.value() for variable in encoder.variables if with_tables], encoder=encoder)
