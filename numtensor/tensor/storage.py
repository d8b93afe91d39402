"""What a tensor holds: a NumPy array, `Masked` integers or `Strings`; and `Ragged` or `Sparse` rows of those.

Stored arrays are never written to. One that is shared with a dataset, a variable or the user is marked read-only.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from numtensor.errors import DTypeError
from numtensor.tensor.strings import Strings, Words

Array: TypeAlias = NDArray[Any]


class Masked:
    """Integers or booleans with gaps. Floats need no mask: their gaps are NaN."""

    __slots__ = ("valid", "values")

    def __init__(self, values: Array, valid: Array) -> None:
        self.values = values
        self.valid = valid

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype


Dense: TypeAlias = Array | Masked | Strings


class Ragged:
    """Row `i` is `values[splits[i] : splits[i + 1]]`. `splits` is int64, sorted, and spans `values` exactly."""

    __slots__ = ("splits", "values")

    def __init__(self, values: "Dense | Ragged", splits: Array) -> None:
        self.values = values
        self.splits = splits

    @property
    def shape(self) -> tuple[Any, ...]:
        return (len(self.splits) - 1, None, *self.values.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def flat(self) -> Dense:
        """The innermost values."""
        return self.values.flat if isinstance(self.values, Ragged) else self.values

    def with_flat(self, flat: Dense) -> "Ragged":
        """The same rows around other values."""
        return Ragged(self.values.with_flat(flat) if isinstance(self.values, Ragged) else flat, self.splits)


class Sparse:
    """`values[i]` stands at `indices[i]`, which is within `shape`."""

    __slots__ = ("indices", "shape", "values")

    def __init__(self, indices: Array, values: Dense, shape: tuple[int, ...]) -> None:
        self.indices = indices
        self.values = values
        self.shape = shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def by_row(self) -> tuple["Sparse", Array]:
        """The same entries with rows in order, and where each row starts."""
        ordered, rows = self, self.indices[:, 0]
        if (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows, kind="stable")
            ordered = Sparse(self.indices[order], rearranged(self.values, lambda array: array[order]), self.shape)
        return ordered, splits_of(np.bincount(rows, minlength=self.shape[0]))


Storage: TypeAlias = Dense | Ragged | Sparse


def splits_of(lengths: Any) -> Array:
    """Row splits from row lengths."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def with_gaps(values: Array, valid: Array) -> Array | Masked:
    """`values`, missing wherever `valid` is false."""
    if valid.all():
        return values
    return np.where(valid, values, np.nan) if values.dtype.kind == "f" else Masked(values, valid)


def rearranged(data: Dense, move: Callable[[Array], Any]) -> Dense:
    """Apply a NumPy function that only moves elements, such as indexing, to any dense storage."""
    if isinstance(data, Masked):
        return Masked(np.asarray(move(data.values)), np.asarray(move(data.valid)))
    if isinstance(data, Strings):
        return Strings(data.words, np.asarray(move(data.positions())))
    return np.asarray(move(data))


def reshaped(data: Dense, shape: tuple[int, ...]) -> Dense:
    """The same elements in a fully known shape."""
    if isinstance(data, Strings) and data.codes is None and math.prod(shape) == math.prod(data.shape):
        return Strings(data.words, None, shape)
    return rearranged(data, lambda array: array.reshape(shape))


def slice_rows(data: Dense | Ragged, start: int, stop: int) -> Dense | Ragged:
    """Rows `start` to `stop`, both within range, without copying the values."""
    if isinstance(data, Ragged):
        splits = data.splits[start : stop + 1]
        return Ragged(slice_rows(data.values, splits[0], splits[-1]), splits - splits[0])
    if isinstance(data, Strings) and data.codes is None:
        width = math.prod(data.shape[1:])
        words = Words(data.words.array[start * width : stop * width])
        return Strings(words, None, (int(stop - start), *data.shape[1:]))
    return rearranged(data, lambda array: array[start:stop])


def take_rows(data: Dense | Ragged, rows: Array) -> Dense | Ragged:
    """A copy of the given rows. `rows` must be flat for ragged data."""
    if not isinstance(data, Ragged):
        return rearranged(data, lambda array: array.take(rows, axis=0))
    starts = data.splits[rows]
    lengths = data.splits[rows + 1] - starts
    splits = splits_of(lengths)
    return Ragged(take_rows(data.values, np.repeat(starts - splits[:-1], lengths) + np.arange(splits[-1])), splits)


def missing_mask(data: Dense) -> Array:
    """True where an element is missing."""
    if isinstance(data, Strings):
        return data.to_arrow().is_null().to_numpy(zero_copy_only=False).reshape(data.shape)
    return ~data.valid if isinstance(data, Masked) else np.asarray(data != data)


def to_array(data: Dense) -> Array:
    """The elements as a NumPy array, shared with `data` if they are numbers."""
    if isinstance(data, Strings):
        return data.to_objects()
    if isinstance(data, Masked):
        if not data.valid.all():
            raise DTypeError(
                f"These {data.dtype} values have gaps, which a NumPy array of that type cannot hold. Fill them first "
                "(in pandas, column.fillna(0)), or use nt.cast(tensor, nt.float64), which gives NaN."
            )
        return data.values
    return data


def to_list(data: Dense | Ragged) -> Any:
    """Nested Python lists, with None for missing integers and strings."""
    if isinstance(data, Ragged):
        values, splits = to_list(data.values), data.splits.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(splits)]
    return printable(data).tolist()


def printable(data: Dense) -> Array:
    """Like `to_array`, but gaps in integers become None."""
    if isinstance(data, Masked) and not data.valid.all():
        return np.where(data.valid, data.values.astype(object), np.array(None))
    return to_array(data)


def read_only(array: Array) -> Array:
    """A view that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def map_arrays(data: Any, change: Callable[[Array], Array]) -> Any:
    """The same storage with `change` applied to each NumPy array in it."""
    if isinstance(data, Ragged):
        return Ragged(map_arrays(data.values, change), change(data.splits))
    if isinstance(data, Sparse):
        return Sparse(change(data.indices), map_arrays(data.values, change), data.shape)
    return data if isinstance(data, Strings) and data.codes is None else rearranged(data, change)
