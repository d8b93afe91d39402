"""Data frames and their columns, recognised without importing pandas or Polars."""

import collections
import sys
import weakref
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.errors import InvalidArgumentError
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


def _is_instance(value: Any, library: str, *names: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in names))


def column_names(value: Any) -> list[Any] | None:
    """The column names of a pandas or Polars frame or an Arrow table, and None for anything else."""
    if isinstance(value, pa.Table | pa.RecordBatch):
        return value.column_names
    if _is_instance(value, "pandas", "DataFrame") or _is_instance(value, "polars", "DataFrame"):
        return list(value.columns)
    return None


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
    if isinstance(value, _UNWRAPPED):
        return value
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None) and value.is_cpu and not value.requires_grad:
        return value.numpy()
    pandas = sys.modules.get("pandas")
    if pandas is not None:
        if isinstance(value, pandas.Series | pandas.Index):
            value = value.array
        if type(value) is pandas.arrays.NumpyExtensionArray or type(value) is pandas.arrays.StringArray:
            return np.asarray(value)
        if isinstance(value, pandas.arrays.DatetimeArray):
            return value.to_numpy("datetime64[us]")
        if isinstance(value, pandas.Categorical):
            return from_codes(value.codes, _categories(value.categories), lasting=id(value.categories) in _CATEGORIES)
        if isinstance(value, pandas.arrays.IntegerArray | pandas.arrays.BooleanArray):
            return with_gaps(value._data, ~value._mask)  # The public ways copy the values, one branch for each.
        if isinstance(value, pandas.arrays.IntervalArray | pandas.arrays.PeriodArray):
            return np.asarray(value)
    if hasattr(kind := type(value), "__arrow_array__"):  # Polars is slow to say that a series lacks an attribute.
        return value.__arrow_array__()
    if hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "columns"):
        if str(getattr(value, "dtype", "")) in _BEYOND_ARROW:
            return np.fromiter(value, object, len(value))
        return pa.chunked_array(value)
    if is_on_gpu(value):
        require_cuda()
        return backend.exchange.borrowed(value)
    if _is_instance(value, "torch", "Tensor"):
        return value.numpy(force=True)
    return np.asarray(value) if hasattr(value, "__array__") else value
