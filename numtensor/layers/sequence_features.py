"""The layer that turns sequences into a padded array of steps."""

import math
from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import InvalidArgumentError
from numtensor.feature_column.sequence import SequenceNumericColumn
from numtensor.layers.encoding_op import input_tensor
from numtensor.layers.feature_layer import FeatureLayer
from numtensor.ops.callbacks import SEVERAL, items_of
from numtensor.tensor.op import Devices, Op, apply
from numtensor.tensor.ragged import RaggedTensor
from numtensor.tensor.storage import (
    Array,
    Dense,
    Ragged,
    Sparse,
    reshaped,
    row_ids,
    splits_of,
    take_runs,
)
from numtensor.tensor.strings import Strings
from numtensor.tensor.symbol import Abstract
from numtensor.tensor.tensor import Tensor

Steps = tuple[Any, Array, int]  # A row for each step, the number of steps of each sequence, and the room for them.


class SequenceFeatures(FeatureLayer):
    """Sequence columns with their embedding tables. Its arguments and weights are those of `DenseFeatures`."""

    _default_name = "sequence_features"
    _takes_sequences = True

    def __call__(self, features: Any, training: bool | None = None) -> tuple[Tensor, Tensor]:
        """Encode a batch as float32 of shape (rows, longest, features), and the int64 length of each sequence.

        A column holds a list of steps in each row, or is a ragged, sparse or dense tensor. A sequence ends at its last
        step that is not missing. All columns must have equally many steps in a row.
        """
        numeric = {column.key: column for column in self.feature_columns if isinstance(column, SequenceNumericColumn)}
        keys = self._encoder.batch_keys
        inputs = [input_tensor(features, key) for key in keys]
        forms = tuple(
            (key, *((numeric[key].width, numeric[key].padding) if key in numeric else (0, 0))) for key in keys
        )
        several = apply(_STEPS, *inputs, forms=forms)
        kinds = [
            Abstract((None,), np.int64),
            Abstract((), np.int64),
            *[Abstract((None,), x.dtype.dtype) for x in inputs],
        ]
        lengths, room, *steps = items_of(several, kinds)
        padding = [np.full(column.width, getattr(column, "padding", 0), np.float32) for column in self.feature_columns]
        rows = RaggedTensor.from_row_lengths(self._encode(dict(zip(keys, steps, strict=True))), lengths)
        return rows.to_tensor(np.concatenate(padding), shape=[None, room, None]), lengths


def _all_steps(*inputs: Any, forms: tuple[tuple[str, int, float], ...]) -> tuple[Any, ...]:
    found = [_steps(data, *form) for data, form in zip(inputs, forms, strict=True)]
    lengths = found[0][1]
    for (key, *_), (_, own, _) in zip(forms, found, strict=True):
        if not np.array_equal(own, lengths):
            raise InvalidArgumentError(
                f"Columns {forms[0][0]!r} and {key!r} have sequences of lengths {lengths} and {own}. They must match."
            )
    return lengths, np.array(max(room for _, _, room in found), np.int64), *(steps for steps, _, _ in found)


_STEPS = Op("sequence_steps", _all_steps, lambda *_, **__: SEVERAL, devices=Devices.CPU)


def _steps(data: Any, key: str, width: int, padding: float) -> Steps:
    """`width` is the number of values in a numeric step, and 0 for categories."""
    if not data.shape:
        raise InvalidArgumentError(f"Column {key!r} is a single value. Give a list of steps for each row.")
    if isinstance(data, Sparse):
        return _sparse_numbers(data, key, width, padding) if width else _sparse_categories(data)
    if len(data.shape) == 1:
        data = reshaped(data, (*data.shape, 1))
    steps: Any
    steps, lengths, room = (data.values, data.lengths, 0) if isinstance(data, Ragged) else _whole_rows(data)
    if width > 1 and len(steps.shape) == 1:
        if (uneven := lengths % width != 0).any():
            raise InvalidArgumentError(
                f"Column {key!r} has {lengths[uneven][0]} values in a row, but {width} in each step."
            )
        steps, lengths, room = reshaped(steps, (steps.shape[0] // width, width)), lengths // width, room // width
    if not isinstance(steps, Ragged):
        steps, lengths = _trimmed(steps, lengths, numeric=width > 0)
    return steps, lengths, int(lengths.max(initial=room))


def _whole_rows(data: Dense) -> Steps:
    rows, room, *inner = data.shape
    return reshaped(data, (rows * room, *inner)), np.full(rows, room), room


def _trimmed(steps: Dense, lengths: Array, numeric: bool) -> tuple[Any, Array]:
    """Each sequence up to its last step that has a value."""
    x, splits = Tensor(steps), splits_of(lengths)
    absent = ops.is_missing(x)
    if not numeric and not x.dtype.is_unsigned and not x.dtype.is_bool:
        absent = ops.where(absent, True, x == ("" if isinstance(steps, Strings) else -1))
    present = np.flatnonzero(~np.all(absent._data, axis=tuple(range(1, x.ndim))))
    if len(present) == steps.shape[0]:
        return steps, lengths
    owners = row_ids(splits)[present]
    kept = _lengths_to_last(len(lengths), owners, present - splits[owners])
    return take_runs(steps, splits[:-1], kept).values, kept


def _lengths_to_last(rows: int, owners: Array, steps: Array) -> Array:
    lengths = np.zeros(rows, np.int64)
    np.maximum.at(lengths, owners, steps + 1)
    return lengths


def _sparse_categories(data: Sparse) -> Steps:
    shape = (*data.shape, 1, 1)[: max(len(data.shape), 3)]
    places = np.pad(data.indices, [(0, 0), (0, len(shape) - len(data.shape))])
    lengths = _lengths_to_last(shape[0], places[:, 0], places[:, 1])
    splits = splits_of(lengths)
    if len(places):
        indices = np.column_stack(
            [splits[places[:, 0]] + places[:, 1], np.ravel_multi_index(tuple(places.T[2:]), shape[2:])]
        )
    else:
        indices = np.empty((0, 2), np.int64)
    return Sparse(indices, data.values, (int(splits[-1]), math.prod(shape[2:]))), lengths, shape[1]


def _sparse_numbers(data: Sparse, key: str, width: int, padding: float) -> Steps:
    size = math.prod(data.shape[1:])
    if size % width:
        raise InvalidArgumentError(f"Column {key!r} has room for {size} values in a row, but {width} in each step.")
    owners, within = (
        data.indices[:, 0],
        data.indices[:, 1:] @ np.array([math.prod(data.shape[a + 1 :]) for a in range(1, len(data.shape))], np.int64),
    )
    lengths = _lengths_to_last(data.shape[0], owners, within // width)
    splits = splits_of(lengths)
    places = Tensor((splits[owners] * width + within)[:, None])
    if float(padding).is_integer() or data.dtype.kind == "f":
        values = Tensor(data.values)
    else:
        values = ops.cast(Tensor(data.values), "float64")
    steps = ops.tensor_scatter_nd_update(
        ops.fill([int(splits[-1]) * width], ops.cast(padding, values.dtype)), places, values
    )
    return reshaped(steps._data, (int(splits[-1]), width)), lengths, size // width
