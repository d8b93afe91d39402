"""Data frames and their columns, recognised without importing pandas or Polars."""

import collections
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import gpu as backend
from numtensor.kernels.gpu.array import ARRAYS
from numtensor.tensor.devices import require_cuda
from numtensor.tensor.from_arrow import from_arrow, from_codes
from numtensor.tensor.from_python import from_numpy
from numtensor.tensor.storage import with_gaps

ARROW_ARRAYS = (pa.Array, pa.ChunkedArray)
_BEYOND_ARROW = ("Object", "Int128", "UInt128")  # Polars would export objects as their addresses.
_DLPACK_CUDA = 2
_UNWRAPPED = (*ARRAYS, *ARROW_ARRAYS)
_CATEGORIES: dict[int, Any] = {}


def _is_subclass(kind: type, library: str, name: str) -> bool:
    return library in sys.modules and issubclass(kind, getattr(sys.modules[library], name))


def column_names(value: Any) -> list[Any] | None:
    """The column names of a pandas or Polars frame or an Arrow table, and None for anything else."""
    if isinstance(value, pa.Table | pa.RecordBatch):
        return value.column_names
    if _is_subclass(type(value), "pandas", "DataFrame"):
        return value.columns.tolist()
    return value.columns if _is_subclass(type(value), "polars", "DataFrame") else None


def columns_of(frame: Any, names: list[Any]) -> dict[Any, Any]:
    """A frame as a dict."""
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise InvalidArgumentError(f"The frame has {count} columns named {name!r}. Rename or drop all but one.")
    return {name: column_of(frame, name) for name in names}


def column_of(table: Any, name: Any) -> Any:
    """`table[name]`, but from a pandas frame the bare array: making a Series takes ten times as long."""
    if hasattr(type(table), "_get_column_array") and type(position := table.columns.get_loc(name)) is int:
        return table._get_column_array(position)
    return table[name]


def pandas_columns(table: Any, names: list[Any]) -> list[Any] | None:
    """`column_of` for many names, if `table` is a pandas frame with simple names. An absent one is a KeyError."""
    if not hasattr(type(table), "_get_column_array") or not (index := table.columns).is_unique or index.nlevels > 1:
        return None
    positions = list(map(index.get_loc, names))
    return list(map(table._get_column_array, positions)) if set(map(type, positions)) == {int} else None


def is_on_gpu(value: Any) -> bool:
    """Whether `value` is another library's array in CUDA memory."""
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] == _DLPACK_CUDA
    return hasattr(value, "__cuda_array_interface__")


def _categories(index: Any) -> Any:
    """Arrow's words cannot change, so they are kept while the index lives, and layers can remember their ids."""
    if id(index) not in _CATEGORIES:
        if isinstance(words := unwrap_column(index), np.ndarray):
            return from_numpy(words)
        if not isinstance(words, ARROW_ARRAYS):
            return words
        _CATEGORIES[id(index)] = from_arrow(words)
        weakref.finalize(index, _CATEGORIES.pop, id(index), None)
    return _CATEGORIES[id(index)]


def unwrap_column(value: Any) -> Any:
    """The NumPy array, Arrow array or storage inside a library's column. Anything else is returned as it is."""
    return _unwrapper(type(value))(value)  # type: ignore[arg-type]


@functools.lru_cache(256)
def _unwrapper(kind: type) -> Callable[[Any], Any]:
    """Choosing takes longer than unwrapping, so it is done once for each type."""
    if issubclass(kind, _UNWRAPPED):
        return lambda value: value
    if _is_subclass(kind, "torch", "Tensor"):
        return _from_torch
    if (pandas := sys.modules.get("pandas")) is not None:
        arrays = pandas.arrays
        if issubclass(kind, pandas.Series | pandas.Index):
            return lambda value: unwrap_column(value.array)
        if kind in (arrays.NumpyExtensionArray, arrays.StringArray) or issubclass(
            kind, arrays.IntervalArray | arrays.PeriodArray
        ):
            return np.asarray
        if issubclass(kind, arrays.DatetimeArray):
            return lambda value: value.to_numpy("datetime64[us]")
        if issubclass(kind, pandas.Categorical):
            return _from_categorical
        if issubclass(kind, arrays.IntegerArray | arrays.BooleanArray):
            return lambda value: with_gaps(value._data, ~value._mask)  # The public ways copy, one branch a value.
    if hasattr(kind, "__arrow_array__"):
        return kind.__arrow_array__
    return _from_stream if hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "columns") else _from_any_library


def _from_torch(value: Any) -> Any:
    try:
        return value.numpy() if value.is_cpu and not value.requires_grad else _from_any_library(value)
    except TypeError:
        raise DTypeError(
            f"A PyTorch tensor of {value.dtype} and {value.layout} cannot be read. Use .float() or .to_dense()."
        ) from None


def _from_categorical(value: Any) -> Any:
    words = _categories(categories := value.categories)
    return from_codes(value.codes, words, lasting=id(categories) in _CATEGORIES)


def _from_stream(value: Any) -> Any:
    if str(getattr(value, "dtype", "")) in _BEYOND_ARROW:
        return np.fromiter(value, object, len(value))
    return pa.chunked_array(value)


def _from_any_library(value: Any) -> Any:
    if is_on_gpu(value):
        require_cuda()
        return backend.exchange.borrowed(value)
    if _is_subclass(type(value), "torch", "Tensor"):
        return value.numpy(force=True)
    return np.asarray(value) if hasattr(value, "__array__") else value
