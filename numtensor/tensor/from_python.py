"""Python scalars, nested lists and NumPy arrays as storage."""

import datetime
import decimal
import functools
import itertools
import numbers
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.tensor import from_objects
from numtensor.tensor.dtypes import BY_NUMPY
from numtensor.tensor.storage import Array, Dense, Ragged, printable, reshaped, splits_of, with_gaps
from numtensor.tensor.strings import BINARY, Strings, Words
from numtensor.tensor.tensor import TensorLike

DEEPEST_NESTING = 32


class Parsed(NamedTuple):
    """Nested lists taken apart."""

    values: Dense  # Python numbers are 64 bits wide here.
    lengths: list[Array]  # Of the rows at each level below the outermost.
    kinds: set[type]  # The types of the innermost values, unless those are text.

    def nest(self, ragged_rank: int | None = None) -> Dense | Ragged:
        """Put the rows back: the outer `ragged_rank` levels as ragged axes, by default as few as possible."""
        data: Dense | Ragged = self.values
        for level, lengths in reversed(list(enumerate(self.lengths))):
            even = not isinstance(data, Ragged) and not (lengths != lengths[:1]).any()
            if level < (ragged_rank or 0) or (ragged_rank is None and not even):
                data = Ragged(data, splits_of(lengths))
            elif even and not isinstance(data, Ragged):
                data = reshaped(data, (len(lengths), int(lengths.max(initial=0)), *data.shape[1:]))
            else:
                raise InvalidArgumentError(
                    f"Rows have from {lengths.min()} to {lengths.max()} values where they must be equally long. "
                    "Pad them, or use nt.ragged.constant."
                )
        return data


def from_list(items: Sequence[Any]) -> Dense | Ragged:
    """`parse(items).nest()`, with a short cut for the flat lists that a served row is made of."""
    kind = type(items[0]) if items else None
    if kind is str:
        return _parse_text(items)
    if len(items) == 1 and (kind is float or (kind is int and items[0].bit_length() < 64)):
        return np.array(items, kind)
    return parse(items).nest()


def from_numpy(array: Array) -> Dense | Ragged:
    """Numbers are not copied. Times become microseconds."""
    if type(array) is np.ndarray and array.dtype.kind != "O" and array.dtype in BY_NUMPY:
        return array
    if hasattr(array, "mask"):
        return _from_masked_array(array)
    array, kind = np.asarray(array), array.dtype.kind
    if kind in "OSUT":
        # Arrow would cut NumPy's fixed-width strings at a NUL.
        data = parse(array.reshape(-1) if kind == "O" else array.reshape(-1).tolist()).nest()
        if array.ndim == 1:
            return data
        if isinstance(data, Ragged):
            raise InvalidArgumentError(f"An array of shape {array.shape} holds uneven lists. Use nt.ragged.constant.")
        return reshaped(data, array.shape + data.shape[1:])
    if kind in "mM":
        return with_gaps(array.astype(f"{kind}8[us]").view(np.int64), np.asarray(~np.isnat(array)))
    if kind in "biuf":
        return array.astype(f"{kind}{min(array.itemsize, 8)}", copy=False)
    raise DTypeError(f"Values of type {array.dtype} cannot be held in a tensor. Convert them to text or real numbers.")


def _from_masked_array(array: Any) -> Dense | Ragged:
    if array.dtype.kind in "mM":
        return from_numpy(array.filled(np.array("NaT", array.dtype)))
    data = from_numpy(array.data) if array.dtype.kind in "biuf" else None
    if isinstance(data, np.ndarray):
        return with_gaps(data, ~np.ma.getmaskarray(array))
    return from_numpy(np.array(array.tolist(), object))


def parse(items: Sequence[Any] | Array) -> Parsed:
    """Take nested lists apart. None, NaN or `pd.NA` in place of a list is an empty row."""
    lengths: list[Array] = []
    wide: set[type] = set()  # As in TensorFlow, a first row of float64 decides for the lists after it.
    while len(lengths) < DEEPEST_NESTING:
        first = next((item for item in items if not _is_missing(item)), None)
        if isinstance(first, str | bytes):
            return Parsed(_parse_text(items), lengths, set())
        if type(first) in (int, float) and from_objects.is_long(items) and (found := from_objects.numbers_of(items)):
            return Parsed(found[0], lengths, found[1] | wide)
        kinds = set(map(type, items))
        if any(_group(kind) == "array" for kind in kinds):
            arrays = [_as_array(item) if _group(type(item)) == "array" else item for item in items]
            if joined := _join_arrays(arrays, lengths, tensors=any(issubclass(kind, TensorLike) for kind in kinds)):
                return joined
            wide |= {np.float64} if getattr(first, "dtype", None) == np.float64 and getattr(first, "size", 1) else set()
            items = [_as_list(item) if isinstance(item, np.ndarray) else item for item in arrays]
        elif _group(type(first)) == "list":
            if any(_group(kind) != "list" for kind in kinds):
                _refuse_strays(items, "list")
                items = [() if _is_missing(item) else item for item in items]
            lengths.append(np.fromiter(map(len, items), np.int64, len(items)))
            items = list(itertools.chain.from_iterable(items))
        else:
            return Parsed(_parse_scalars(items, kinds), lengths, kinds | wide)
    raise InvalidArgumentError(f"Lists are nested more than {DEEPEST_NESTING} deep.")


def _as_array(item: Any) -> Array:
    return printable(item._concrete()) if isinstance(item, TensorLike) else np.asarray(item)


def _as_list(array: Array) -> Any:
    """`tolist` would widen float32, and give nanoseconds as plain integers."""
    if array.dtype.kind not in "fmM" or array.dtype == np.float64:
        return array.tolist()
    return list(array) if array.ndim else array[()]


def _join_arrays(arrays: list[Any], lengths: list[Array], tensors: bool) -> Parsed | None:
    """Rows that are all numeric arrays of one dtype, or missing, need no Python objects."""
    given = [a for a in arrays if isinstance(a, np.ndarray) or not _is_missing(a)]
    forms = {(a.dtype, a.ndim, a.shape[1:]) if isinstance(a, np.ndarray) else None for a in given}
    if len(forms) > 1 or given[0].dtype.kind not in "biuf" or (not given[0].ndim and len(given) < len(arrays)):
        return None
    kinds = {TensorLike if tensors else given[0].dtype.type}
    if given[0].ndim == 0:
        return Parsed(np.array(given), lengths, kinds)
    own = np.array([len(a) if isinstance(a, np.ndarray) else 0 for a in arrays], np.int64)
    return Parsed(np.concatenate(given), [*lengths, own], kinds)


def _find_group(kind: Any) -> str:
    if kind.__name__ in ("NoneType", "NAType", "NaTType"):
        return "missing"
    groups: list[tuple[Any, str]] = [
        (str | bytes, "text"),
        (bool | np.bool_, "boolean"),
        (datetime.date | np.datetime64, "date"),
        (datetime.timedelta | np.timedelta64, "duration"),
        (datetime.time, "time"),
        (numbers.Real | decimal.Decimal, "number"),
        (list | tuple | range, "list"),
    ]
    unknown = "array" if hasattr(kind, "__array__") and not issubclass(kind, np.generic) else "other"
    return next((name for members, name in groups if issubclass(kind, members)), unknown)


_group: Callable[[type], str] = functools.cache(_find_group)


def _is_missing(item: Any) -> bool:
    group = _group(type(item))
    return group == "missing" or (group in ("number", "date", "duration") and item != item)


def _refuse_strays(items: Sequence[Any] | Array, group: str) -> None:
    """Raise if anything but missing values is outside `group`."""
    for item in items:
        if _group(type(item)) == "other":
            raise DTypeError(
                f"{reprlib.repr(item)} is a {type(item).__name__}, which a tensor cannot hold. "
                "Convert it to text, a number or a list first."
            )
        if _group(type(item)) != group and not _is_missing(item):
            first = next(item for item in items if _group(type(item)) == group and not _is_missing(item))
            raise DTypeError(
                f"{reprlib.repr(first)} and {reprlib.repr(item)} are different kinds of value. Convert all to one "
                "kind, for example with pd.to_numeric(column, errors='coerce') or column.astype('string')."
            )


def _parse_text(items: Sequence[Any] | Array) -> Strings:
    if from_objects.is_long(items) and (text := from_objects.text_of(items)) is not None:
        return Strings(Words(text))
    try:
        return Strings(Words(pa.array(items, BINARY, from_pandas=True)))
    except UnicodeEncodeError as error:
        message = f"{reprlib.repr(error.object)} is not valid Unicode. Read the file again with its real encoding."
        raise InvalidArgumentError(message) from None
    except pa.ArrowException:
        pass
    items = [_as_array(item).tolist() if _group(type(item)) == "array" else item for item in items]
    _refuse_strays(items, "text")
    return _parse_text([None if _is_missing(item) else item for item in items])


def _parse_scalars(items: Sequence[Any] | Array, kinds: set[type]) -> Dense:
    if kinds <= {float}:
        return np.array(items, np.float64)
    if kinds == {int}:
        return _parse_integers(items)
    if kinds == {bool}:
        return np.array(items, bool)
    valid = np.array([not _is_missing(item) for item in items])
    present = list(itertools.compress(items, valid))
    values = _parse_present(present) if present else np.empty(0)
    filled = np.zeros(len(valid), values.dtype)
    filled[valid] = values
    return with_gaps(filled, valid)


def _parse_present(items: list[Any]) -> Array:
    kinds, group = set(map(type, items)), _group(type(items[0]))
    if group == "other" or any(_group(kind) != group for kind in kinds):
        _refuse_strays(items, group)
    if group == "date":
        items = [
            item.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(item, "tzinfo", None) else item
            for item in items
        ]
    if group in ("date", "duration"):
        return np.array(items, "M8[us]" if group == "date" else "m8[us]").view(np.int64)
    if group == "time":
        return pa.array(items, pa.time64("us")).cast(pa.int64()).to_numpy()
    if group == "boolean":
        return np.array(items, bool)
    if all(issubclass(kind, numbers.Integral) for kind in kinds):
        return _parse_integers([int(item) for item in items])
    return np.array(items, kinds.pop() if kinds in ({np.float32}, {np.float16}) else np.float64)


def _parse_integers(items: Sequence[int] | Array) -> Array:
    for dtype in (np.int64, np.uint64):
        try:
            return np.array(items, dtype)
        except OverflowError:
            pass
    low, high = min(items), max(items)
    raise DTypeError(f"Integers from {low} to {high} fit in neither int64 nor uint64. Convert them to text or floats.")
