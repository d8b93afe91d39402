"""Making tensors from anything, with TensorFlow's default dtypes and no silent change of value."""

import functools
import math
import reprlib
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels import bulk
from numtensor.kernels.gpu.array import ARRAYS, OPENED, as_array
from numtensor.kernels.memory import copy_of
from numtensor.tensor import dtypes, recording
from numtensor.tensor.dtypes import DType
from numtensor.tensor.frames import ARROW_ARRAYS, unwrap_column
from numtensor.tensor.from_arrow import from_arrow
from numtensor.tensor.from_python import DEEPEST_NESTING, Parsed, from_list, from_numpy, parse
from numtensor.tensor.indexed_slices import IndexedSlices
from numtensor.tensor.operators import registered
from numtensor.tensor.placement import in_scope, moved
from numtensor.tensor.shape import TensorShape
from numtensor.tensor.storage import (
    Array,
    Dense,
    Masked,
    Ragged,
    Sparse,
    Storage,
    gpu_of,
    map_arrays,
    missing_mask,
    printable,
    rearranged,
    reshaped,
    with_gaps,
)
from numtensor.tensor.strings import BINARY, Strings, Words
from numtensor.tensor.tensor import Stored, Tensor, TensorLike

_SEQUENCES = (list, tuple, range)
_STORAGE = frozenset([Masked, Strings, Ragged, Sparse])
_SAFE_RANGES = {
    d.name: (np.array(d.min).item(), np.array(d.max).item()) for d in dtypes.BY_NUMPY.values() if d.is_numeric
}


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str = "Const") -> Tensor:
    """Make a tensor from a scalar, nested lists, an array or a frame's column, copying the values.

    Python floats become float32, and integers int32 if they fit. Values that `dtype` cannot hold are refused.
    `shape` reshapes the values, or repeats a single one. `name` is a label that eager tensors do not keep.
    """
    tensor = convert_to_tensor(value, dtype)
    if shape is None:
        return tensor
    data, sizes = tensor._concrete(), TensorShape(shape)
    count, wanted = math.prod(data.shape), tuple(size or 0 for size in sizes)
    if not sizes.is_fully_defined() or count not in (1, sizes.num_elements()):
        raise InvalidArgumentError(f"{count} values cannot fill the shape {sizes}. Give one value, or one for each.")
    if count == 1:
        return Tensor(rearranged(data, lambda array: np.broadcast_to(array.reshape(()), wanted).copy()))
    return Tensor(reshaped(data, wanted))


def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Tensor:
    """Like `constant`, but a tensor is returned as it is. `dtype_hint` is used if the values fit it."""
    if isinstance(value, TensorLike):
        if dtype is not None and dtypes.as_dtype(dtype) is not value.dtype:
            raise DTypeError(
                f"Expected {dtypes.as_dtype(dtype).name} but got a tensor of {value.dtype.name}. Use nt.cast."
            )
        return value if isinstance(value, Tensor) else registered("read_variable")(value)
    if isinstance(value, IndexedSlices):
        return convert_to_tensor(value.to_dense(), dtype)
    if (recording.recorders or OPENED) and holds_tensors(value):
        return convert_to_tensor(registered("stack")(value), dtype)  # As an op, which tapes and traces can follow.
    if dtype is None and dtype_hint is not None:
        try:
            return convert_to_tensor(value, dtype_hint)
        except DTypeError:
            pass
    return Tensor(in_scope(dense(owned_storage(value, None if dtype is None else dtypes.as_dtype(dtype)))))


def holds_tensors(items: Any, depth: int = 0) -> bool:
    """Whether `items` is a list or tuple with a tensor in it, at any depth."""
    if not isinstance(items, list | tuple):
        return False
    kinds = set(map(type, items))
    if any(issubclass(kind, TensorLike) for kind in kinds):
        return True
    deeper = depth < DEEPEST_NESTING and kinds & {list, tuple}
    return bool(deeper) and any(holds_tensors(item, depth + 1) for item in items)


def plain_numbers(value: Any, dtype: DType | None) -> Array | None:
    """A short cut for one Python number, or a short flat list of them, that needs no checks."""
    kind, least, most = type(value), value, value
    if kind is list and 0 < len(value) <= 64 and len(set(map(type, value))) == 1 and type(value[0]) in (int, float):
        kind, least, most = type(value[0]), min(value), max(value)
    if kind is not int and (kind is not float or (dtype is not None and not dtype.is_floating)):
        return None
    dtype = dtype or (dtypes.int32 if kind is int else dtypes.float32)
    low, high = _SAFE_RANGES.get(dtype.name, (1, 0))
    fits = (low <= least and most <= high) or (type(value) is float and not math.isfinite(value))
    return np.array(value, dtype.dtype) if fits else None


def dense(data: Storage) -> Dense:
    """`data` as dense storage. Ragged rows must be equally long."""
    if isinstance(data, Sparse):
        raise DTypeError("Expected dense values but got a SparseTensor.")
    if not isinstance(data, Ragged):
        return data
    return dense(Parsed(dense(data.values), [data.lengths], set()).nest(ragged_rank=0))


def borrowed_storage(value: Any) -> Storage:
    """Storage that may share the caller's memory. Python numbers are 64 bits wide, and NaN among integers is a gap."""
    if isinstance(value, Stored):
        return value._concrete()
    if type(value) in _STORAGE:
        return value
    if isinstance(value, _SEQUENCES):
        return from_list(value)
    value = unwrap_column(value)
    if isinstance(value, np.ndarray):
        return from_numpy(value)
    if isinstance(value, ARROW_ARRAYS):
        return from_arrow(value)
    if type(value) in _STORAGE or type(value) in ARRAYS:
        return value
    if type(value) is TensorShape:
        if not value.is_fully_defined():
            raise InvalidArgumentError(f"The shape {value} is not fully known, so it is no tensor. Use nt.shape(x).")
        return np.array(sizes := value.as_list(), np.int32 if max(sizes, default=0) < 2**31 else np.int64)  # type: ignore[type-var, operator]
    return reshaped(parse([value]).values, ())


def owned_storage(value: Any, dtype: DType | None = None, ragged_rank: int | None = None) -> Storage:
    """Storage that later changes to `value` do not reach, in `dtype` or else TensorFlow's default."""
    if value is None:
        raise DTypeError("None cannot be converted to a tensor.")
    if (numbers := plain_numbers(value, dtype)) is not None:
        return numbers
    if ((type(value) is str and value.isascii()) or type(value) is bytes) and (dtype is None or dtype is dtypes.string):
        return Strings(Words.one(value.encode() if isinstance(value, str) else value), None, ())
    if isinstance(value, _SEQUENCES):
        parsed = parse(value)
        return parsed._replace(values=_typed(parsed, dtype)).nest(ragged_rank)
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        return reshaped(_typed(parse([value]), dtype), ())
    data = map_arrays(borrowed_storage(value), copy_of)
    if dtype is None or isinstance(data, Sparse):
        return data
    return data.with_flat(exactly(data.flat, dtype)) if isinstance(data, Ragged) else exactly(data, dtype)


def _typed(parsed: Parsed, dtype: DType | None) -> Dense:
    values, kinds = parsed.values, parsed.kinds
    nan_among_integers = float in kinds and isinstance(values, Masked) and values.dtype.kind != "b"
    if nan_among_integers and (dtype is None or dtype.is_floating):  # TensorFlow reads [1, nan] as floats.
        values = exactly(values, dtypes.float64)
    if dtype is not None:
        floats_for_integers = float in kinds and values.dtype.kind == "f" and not dtype.is_floating
        if (floats_for_integers or (int in kinds and dtype.is_bool)) and not missing_mask(values).all():
            raise _cannot_convert(printable(values)[~missing_mask(values)][0], dtype)
        return exactly(values, dtype)
    if isinstance(values, Strings) or TensorLike in kinds:
        return values
    if values.dtype == np.float64 and np.float64 not in kinds:
        return exactly(values, dtypes.float32)
    numbers = values.values if isinstance(values, Masked) else values
    if numbers.dtype.kind in "iu" and -(2**31) <= int(numbers.min(initial=0)) <= int(numbers.max(initial=0)) < 2**31:
        return exactly(values, dtypes.int32)
    return values


def exactly_in_rows(data: Any, dtype: DType) -> Any:
    """`exactly`, also for the values of ragged rows."""
    return data.with_flat(exactly(data.flat, dtype)) if isinstance(data, Ragged) else exactly(data, dtype)


def exactly(data: Dense, dtype: DType) -> Dense:
    """Convert `data`, refusing any change of value other than a float's rounding. Gaps stay gaps."""
    if data.dtype == dtype.dtype:
        return data
    if isinstance(data, Strings) or dtype is dtypes.string:
        present = printable(data)[~printable(missing_mask(data))]
        if len(present):
            raise _cannot_convert(present[0], dtype)
        if dtype is dtypes.string:
            return moved(Strings(Words(pa.nulls(math.prod(data.shape), BINARY)), None, data.shape), gpu_of(data))
        return moved(with_gaps(np.zeros(data.shape, dtype.dtype), np.zeros(data.shape, bool)), gpu_of(data))
    if isinstance(data, Masked) and dtype is dtypes.float64:
        return bulk.select(data.valid, data.values, np.nan, dtype.dtype)
    if isinstance(data, Masked):
        return with_gaps(_exact_numbers(bulk.select(data.valid, data.values, 0), dtype), data.valid)
    if data.dtype.kind == "f" and not dtype.is_floating and np.isnan(data).any():
        return with_gaps(_exact_numbers(np.where(np.isnan(data), 0, data), dtype), as_array(data == data))
    return _exact_numbers(data, dtype)


def _exact_numbers(values: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        result = values.astype(dtype.dtype)
        if np.can_cast(values.dtype, dtype.dtype):
            return result
        if dtype.is_floating:
            changed = np.isinf(result) & np.isfinite(values)
        elif values.dtype.kind == "f" and dtype.is_integer:
            changed = ~fits_integer(values, dtype) | (np.trunc(values) != values)
        else:
            changed = result != values
    if changed.any():
        raise _cannot_convert(printable(values[changed])[0], dtype)
    return result


def fits_integer(values: Array, dtype: DType) -> Array:
    """Where floats, once truncated, are within the range of an integer dtype."""
    below, above = _just_outside(dtype.name, values.dtype)
    return (values > below) & (values < above)


@functools.cache
def _just_outside(name: str, real: np.dtype[Any]) -> tuple[Array, Array]:
    """The nearest float on each side that truncates out of an integer dtype's range."""
    low, high = _SAFE_RANGES[name]
    with np.errstate(over="ignore"):
        below, above = np.array(low - 1.0, real), np.array(high + 1.0, real)
    return np.asarray(np.nextafter(below, -np.inf, dtype=real)) if float(below) >= low else below, above


def _cannot_convert(value: Any, dtype: DType) -> DTypeError:
    shown = reprlib.repr(value.item() if isinstance(value, np.generic) else value)
    return DTypeError(
        f"Cannot convert {shown} to {dtype.name}. Use a dtype that holds it, or nt.cast to change values."
    )
