"""What a tensor holds: a NumPy or device array, `Masked` integers or `Strings`; and `Ragged` or `Sparse` rows of those.

Stored arrays are never written to. One that is shared with a dataset, a variable or the user is marked read-only.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numtensor import kernels
from numtensor.errors import DTypeError
from numtensor.kernels import bulk, threads
from numtensor.kernels.broadcasting import LARGE
from numtensor.kernels.gpu.array import DeviceArray, as_array, on_host
from numtensor.kernels.memory import allocate, contiguous, copy_into, fill
from numtensor.tensor.strings import Strings, Words, common_words, joined_text, valid_of

type Array = NDArray[Any]


class Masked:
    """Integers or booleans with gaps. Floats need no mask: their gaps are NaN."""

    __slots__ = ("__weakref__", "valid", "values")

    def __init__(self, values: Array, valid: Array) -> None:
        self.values = values
        self.valid = valid

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype


type Dense = Array | Masked | Strings


class Ragged:
    """Row `i` is `values[splits[i] : splits[i + 1]]`. `splits` is int64, sorted, and spans `values` exactly."""

    __slots__ = ("__weakref__", "splits", "values")

    def __init__(self, values: Dense | Ragged, splits: Array) -> None:
        self.values = values
        self.splits = splits

    @property
    def shape(self) -> tuple[Any, ...]:
        return (len(self.splits) - 1, None, *self.values.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def lengths(self) -> Array:
        return self.splits[1:] - self.splits[:-1]

    @property
    def ragged_rank(self) -> int:
        return self.shape.count(None)

    @property
    def flat(self) -> Dense:
        """The innermost values."""
        return self.values.flat if isinstance(self.values, Ragged) else self.values

    def with_flat(self, flat: Dense) -> Ragged:
        """The same rows around other values."""
        return Ragged(self.values.with_flat(flat) if isinstance(self.values, Ragged) else flat, self.splits)


class Sparse:
    """`values[i]` stands at `indices[i]`, which is within `shape`."""

    __slots__ = ("__weakref__", "indices", "shape", "values")
    sparse = True

    def __init__(self, indices: Array, values: Dense, shape: tuple[int, ...]) -> None:
        self.indices = indices
        self.values = values
        self.shape = shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def by_row(self) -> tuple[Sparse, Array]:
        """The same entries with rows in order, and where each row starts."""
        ordered, rows = self, self.indices[:, 0]
        if (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows, kind="stable")
            ordered = Sparse(self.indices[order], rearranged(self.values, lambda array: array[order]), self.shape)
        return ordered, splits_of(np.bincount(rows, minlength=self.shape[0]))


type Storage = Dense | Ragged | Sparse


_WRAPPERS = frozenset([Masked, Ragged, Sparse])


def gpu_of(data: Any) -> Any:
    """The GPU that the values are on, or None."""
    while type(data) in _WRAPPERS:
        data = data.values
    return getattr(data.codes if type(data) is Strings else data, "gpu", None)


def sparse_of(data: Dense | Ragged) -> Sparse:
    """Every value of ragged or dense storage as an entry, in a shape that just fits the longest rows."""
    if isinstance(data, Ragged) and len(data.shape) == 2 and (count := int(data.splits[-1])) >= LARGE:
        pairs, splits = allocate((count, 2), data.splits.dtype), contiguous(data.splits)
        threads.in_parts(
            functools.partial(kernels.gathering.place_values, splits, pairs.reshape(-1)), len(splits) - 1, count
        )
        return Sparse(pairs, data.flat, (len(splits) - 1, int(np.diff(splits).max())))
    indices, shape = np.arange(data.shape[0])[:, None], [data.shape[0]]
    while len(data.shape) > 1:
        if isinstance(data, Ragged):
            lengths, size, data = data.lengths, 0, data.values
        else:
            rows, size, *inner = data.shape
            lengths, data = np.full(rows, size), reshaped(data, (rows * size, *inner))
        within = bulk.run_positions(np.zeros_like(lengths), lengths)
        indices = np.column_stack([np.repeat(indices, lengths, axis=0), within])
        shape.append(int(lengths.max(initial=size)))
    assert not isinstance(data, Ragged)
    return Sparse(indices, data, tuple(shape))


def splits_of(lengths: Any) -> Array:
    """Row splits from row lengths."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=splits[1:])
    return splits


def row_ids(splits: Array) -> Array:
    """The row of each value, from row splits."""
    return np.arange(len(splits) - 1).repeat(splits[1:] - splits[:-1])


def with_gaps(values: Array, valid: Array) -> Array | Masked:
    """`values`, missing wherever `valid` is false."""
    if np.count_nonzero(valid) == valid.size:
        return values
    return bulk.select(valid, values, np.nan) if values.dtype.kind == "f" else Masked(values, valid)


def rearranged(data: Dense, move: Callable[[Array], Any]) -> Dense:
    """Apply a NumPy function that only moves elements, such as indexing, to any dense storage."""
    if isinstance(data, Masked):
        return Masked(as_array(move(data.values)), as_array(move(data.valid)))
    if isinstance(data, Strings):
        return Strings(data.words, as_array(move(data.positions())))
    return as_array(move(data))


def combined(parts: Sequence[Dense], move: Callable[[list[Array]], Any]) -> Dense:
    """`rearranged` for a function of several arrays of one dtype, such as joining them."""
    given: Any = parts
    if isinstance(parts[0], Strings):
        words, codes = common_words(given)
        return Strings(words, as_array(move(codes)))
    if not any(isinstance(part, Masked) for part in parts):
        return as_array(move(given))
    values = move([part.values if isinstance(part, Masked) else part for part in given])
    return Masked(as_array(values), as_array(move([~missing_mask(part) for part in parts])))


def concatenated(parts: Sequence[Any], axis: int = 0) -> Any:
    """Dense parts joined on any axis, or ragged ones on the first."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Ragged):
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(concatenated([part.values for part in parts]), splits_of(lengths))
    if not axis and all(type(part) is Strings and part.codes is None for part in parts):
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        return Strings(Words(joined_text([part.words.binary for part in parts])), None, shape)
    return combined(parts, lambda arrays: _joined(arrays, axis))


def _joined(arrays: list[Array], axis: int) -> Array:
    size = sum([array.size for array in arrays])
    if size < LARGE // 4 or DeviceArray in set(map(type, arrays)):
        return np.concatenate(arrays, axis)
    ends = splits_of([array.shape[axis] for array in arrays])
    shape = list(arrays[0].shape)
    shape[axis] = int(ends[-1])
    out = allocate(tuple(shape), np.result_type(*{array.dtype for array in arrays}))
    if size < LARGE * len(arrays) // 8:
        return np.concatenate(arrays, axis, out=out)
    for array, target in zip(arrays, np.split(out, ends[1:-1], axis), strict=True):
        copy_into(target, array)
    return out


def reshaped(data: Dense, shape: tuple[int, ...]) -> Dense:
    """The same elements in a fully known shape."""
    if isinstance(data, Strings) and data.codes is None and math.prod(shape) == math.prod(data.shape):
        return Strings(data.words, None, shape)
    return (
        _reshaped(data, shape) if type(data) is np.ndarray else rearranged(data, lambda array: _reshaped(array, shape))
    )


def _reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    """Where NumPy might have to copy a large array, all threads do."""
    if array.size >= LARGE and [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
        array = contiguous(array)
    return array.reshape(shape)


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
        return rearranged(data, lambda array: bulk.take(array, rows))
    starts = bulk.take(data.splits[:-1], rows)
    return take_runs(data.values, starts, bulk.take(data.splits[1:], rows) - starts)


def take_runs(data: Dense | Ragged, starts: Array, lengths: Array) -> Ragged:
    """Row `i` is a copy of the `lengths[i]` rows of `data` from `starts[i]` on, which must be in range."""
    splits = splits_of(lengths)
    if isinstance(data, Ragged):
        return Ragged(take_rows(data, bulk.run_positions(starts, lengths)), splits)

    def copy(array: Array) -> Array:
        out = allocate((int(splits[-1]), *array.shape[1:]), array.dtype, gpu=gpu_of(array))
        return bulk.copy_runs(array, starts, splits[:-1], lengths, out)

    return Ragged(rearranged(data, copy), splits)


def padded(rows: Ragged, filler: Dense, width: int) -> Dense:
    """Rows of dense values, none longer than `width`, as a matrix with `filler` after each."""
    values: Any = rows.values
    count, lengths = len(rows.splits) - 1, rows.lengths

    def pad(arrays: list[Array]) -> Array:
        out = allocate((count * width, *values.shape[1:]), np.result_type(*arrays), gpu=gpu_of(values))
        fill(out, arrays[1])
        bulk.copy_runs(
            arrays[0].astype(out.dtype, copy=False), rows.splits[:-1], np.arange(count) * width, lengths, out
        )
        return out.reshape(count, width, *values.shape[1:])

    return combined([values, filler], pad)


def missing_mask(data: Dense) -> Array:
    """True where an element is missing."""
    if isinstance(data, Strings):
        if data.codes is not None and (gpu_of(data) or data.words.valid is None):
            return as_array(data.codes < 0)
        return (~valid_of(data.to_arrow())).reshape(data.shape)
    return ~data.valid if isinstance(data, Masked) else as_array(data != data)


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
    """Like `to_array`, but on the host, and gaps in integers become None."""
    data = rearranged(data, on_host) if gpu_of(data) else data
    if isinstance(data, Masked) and not data.valid.all():
        return np.where(data.valid, data.values.astype(object), np.array(None))
    return to_array(data)


def read_only(array: Array) -> Array:
    """A view that cannot be written to."""
    view = array.view()
    view.setflags(write=False)
    return view


def map_arrays(data: Any, change: Callable[[Array], Array]) -> Any:
    """The same storage with `change` applied to each NumPy array in it."""
    if type(data) is np.ndarray:
        return change(data)
    if isinstance(data, Ragged):
        return Ragged(map_arrays(data.values, change), change(data.splits))
    if isinstance(data, Sparse):
        return Sparse(change(data.indices), map_arrays(data.values, change), data.shape)
    return data if isinstance(data, Strings) and data.codes is None else rearranged(data, change)
