"""Changing a tensor's dtype on purpose."""

from typing import Any

import numpy as np

from numtensor import ops
from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.kernels.gpu.array import OPENED
from numtensor.kernels.memory import copy_of
from numtensor.ops.arguments import borrowed, operand
from numtensor.ops.elementwise import Elementwise
from numtensor.tensor import dtypes, recording
from numtensor.tensor.convert import borrowed_storage, fits_integer, holds_tensors
from numtensor.tensor.dtypes import DType
from numtensor.tensor.op import apply
from numtensor.tensor.operators import operator
from numtensor.tensor.placement import in_scope
from numtensor.tensor.ragged import wrap
from numtensor.tensor.sparse import SparseTensor
from numtensor.tensor.storage import Array, map_arrays
from numtensor.tensor.tensor import Stored, Tensor

__all__ = ["cast", "saturate_cast"]


def _cast(values: Array, dtype: DType) -> Array:
    if dtype.is_integer and values.dtype.kind == "f":
        fits = fits_integer(values, dtype)
        if np.count_nonzero(fits) < values.size:
            raise InvalidArgumentError(
                f"{values[~fits][0]} has no {dtype.name} value. Fill NaN with nt.where; "
                "nt.saturate_cast clips the rest."
            )
    return values.astype(dtype.dtype)


CAST = Elementwise("cast", _cast, "biuf", lambda g, y, x: cast(g, x.dtype), result=lambda _, dtype: dtype.dtype)


def _unrounded(x: Any) -> Any:
    """Python's numbers at their full 64 bits."""
    if isinstance(x, Stored | np.ndarray) or ((recording.recorders or OPENED) and holds_tensors(x)):
        return borrowed(x)
    return wrap(in_scope(map_arrays(borrowed_storage(x), copy_of)))


@operator
def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """Convert to another numeric or boolean dtype. Ragged and sparse tensors keep their structure.

    Floats truncate toward zero, and are refused if the integer type cannot hold them. Integers wrap. A gap becomes NaN
    in a float, and stays a gap otherwise.
    """
    dtype = dtypes.as_dtype(dtype)
    if type(x) is SparseTensor:
        return x.with_values(cast(x.values, dtype))
    tensor = x if type(x) is Tensor else _unrounded(x)
    if (own := tensor.dtype) is dtype:
        return operand(x) if isinstance(x, np.ndarray) else tensor
    if own is dtypes.string or dtype is dtypes.string:
        way = "nt.strings.to_number" if own is dtypes.string else "nt.strings.as_string"
        raise DTypeError(f"cast does not turn {own.name} into {dtype.name}. Use {way}.")
    return apply(CAST, tensor, dtype=dtype) if type(tensor) is Tensor else CAST(tensor, dtype=dtype)


def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Any:
    """Like `cast`, but a value beyond the range of `dtype` becomes its nearest end."""
    x, dtype = _unrounded(value), dtypes.as_dtype(dtype)
    if not (x.dtype.is_numeric and dtype.is_numeric) or np.can_cast(x.dtype.dtype, dtype.dtype):
        return cast(value, dtype)
    low, high = max(int(x.dtype.min), int(dtype.min)), min(int(x.dtype.max), int(dtype.max))
    if not x.dtype.is_floating or dtype.is_floating:
        return cast(ops.clip_by_value(x, low, high), dtype)
    reached = x.dtype.as_numpy_dtype(high)
    if int(reached) > high:  # The integer's maximum was rounded up, out of its range.
        reached = np.nextafter(reached, reached.dtype.type(0))
    result = cast(ops.clip_by_value(x, low, reached), dtype)
    result = result if int(reached) == dtype.max else ops.where(x > reached, dtype.max, result)
    return result if low == dtype.min else ops.where(x < low, dtype.min, result)
