"""Long flat lists and object arrays of plain text or numbers, read several times sooner than NumPy and Arrow do."""

import functools
import sys
from typing import Any

import numpy as np
import pyarrow as pa

from numtensor import kernels
from numtensor.kernels.codes import REFUSED
from numtensor.kernels.memory import INT64, allocate
from numtensor.tensor.storage import Dense, with_gaps
from numtensor.tensor.strings import text_from

_BYTE = np.dtype(np.uint8)
_LONG_ARRAY = 1000
_LONG_LIST = 1 << 14  # Shorter ones are often literals, for which no kernel should have to load.


def is_long(items: Any) -> bool:
    return len(items) >= _LONG_LIST if type(items) is list else type(items) is np.ndarray and len(items) >= _LONG_ARRAY


def _source(items: Any) -> tuple[Any, ...]:
    known = str, float, int, list, None, getattr(sys.modules.get("pandas"), "NA", None)
    return id(items), 0 if type(items) is list else items.strides[0], np.array(list(map(id, known)))


def text_of(items: Any) -> pa.Array | None:
    """None unless all are `str` or missing."""
    rows, row = len(items), 0
    offsets, valid, data = allocate((rows + 1,), INT64), np.empty(rows, _BYTE), allocate((4096,), _BYTE)
    offsets[0] = 0
    copy = functools.partial(kernels.python_objects.copy_strings, *_source(items))
    while (row := copy(row, offsets, valid, data)) < rows:
        if row == REFUSED:
            return None
        used = int(offsets[row])
        expected = min(used * rows // max(row, 1), 1024 * len(data))
        written, data = data[:used], allocate((max(2 * len(data), expected + expected // 4),), _BYTE)
        data[:used] = written
    return text_from(data, offsets, valid)


def numbers_of(items: Any) -> tuple[Dense, set[type]] | None:
    """The values and their types. None unless all are `float`, `int` within int64, or missing."""
    objects, integers, kinds = kernels.python_objects, allocate((len(items),), INT64), np.empty(len(items), _BYTE)
    floats = integers.view(np.float64)
    if (seen := objects.copy_numbers(*_source(items), floats, integers, kinds)) == REFUSED:
        return None
    types: set[type] = {float} if seen & (objects.FLOAT | objects.NOT_A_NUMBER) else set()
    if not seen & objects.INTEGER:
        return floats, types
    whole = kinds == objects.INTEGER
    if seen & objects.FLOAT:
        return np.where(whole, integers, floats), {int, *types}
    return with_gaps(integers if seen == objects.INTEGER else integers * whole, whole), {int, *types}
