"""Changing a tensor's dtype on purpose."""

from typing import Any

import numpy as np

from numtensor.errors import DTypeError, InvalidArgumentError
from numtensor.tensor import dtypes
from numtensor.tensor.convert import borrowed_storage, fits_integer
from numtensor.tensor.dtypes import DType
from numtensor.tensor.op import Op, apply
from numtensor.tensor.ragged import wrap
from numtensor.tensor.storage import Dense, Masked, Ragged, Sparse, with_gaps
from numtensor.tensor.strings import Strings
from numtensor.tensor.tensor import Stored, Tensor


def _cast(data: Dense, dtype: DType) -> Dense:
    if isinstance(data, Strings) and dtype is dtypes.string:
        return data
    if isinstance(data, Strings) or dtype is dtypes.string:
        raise DTypeError(
            f"cast does not turn {dtypes.as_dtype(data.dtype).name} into {dtype.name}. "
            "Convert the column first, with pd.to_numeric or .astype(str)."
        )
    values = data.values if isinstance(data, Masked) else data
    if values.dtype.kind == "f" and dtype.is_integer and not (fits := fits_integer(values, dtype)).all():
        raise InvalidArgumentError(f"{values[~fits][0]} has no {dtype.name} value. Fill or clip it before the cast.")
    with np.errstate(over="ignore"):
        result = values.astype(dtype.dtype)
    return with_gaps(result, data.valid) if isinstance(data, Masked) else result


CAST = Op("cast", _cast)


def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """Convert to another numeric or boolean dtype. Ragged and sparse tensors keep their structure.

    Floats truncate toward zero, and are refused if the integer type cannot hold them. Integers wrap. A gap becomes NaN
    in a float, and stays a gap otherwise.
    """
    dtype = dtypes.as_dtype(dtype)
    if isinstance(x, Stored) and x.dtype is dtype:
        return wrap(x._data)
    data = borrowed_storage(x)
    if isinstance(data, Ragged):
        return wrap(data.with_flat(cast(Tensor(data.flat), dtype)._data))
    if isinstance(data, Sparse):
        return wrap(Sparse(data.indices, cast(Tensor(data.values), dtype)._data, data.shape))
    return apply(CAST, Tensor(data), dtype=dtype)
