"""Copying a NumPy array of `str` objects into Arrow's layout, through the stable part of Python's C API."""

import math

from numba import types

from numtensor.kernels.compiling import Bytes, Int64s, KernelWithGil
from numtensor.kernels.intrinsics import HEAD_BYTES, array_data, copy_head, prefetch, text_at, word_at

REFUSED = -1

_LOOKAHEAD = 12  # Objects.
_TYPE_FIELD = object.__basicsize__ - 8  # The object header ends with its type.

_utf8 = types.ExternalFunction("PyUnicode_AsUTF8AndSize", types.int64(types.int64, types.int64))
_float = types.ExternalFunction("PyFloat_AsDouble", types.float64(types.int64))
_clear_error = types.ExternalFunction("PyErr_Clear", types.void())


@KernelWithGil
def copy_strings(array: int, stride: int, known: Int64s, row: int, offsets: Int64s, valid: Bytes, data: Bytes) -> int:
    """Copy from `row` on, and return the first row for which `data` has no room, or REFUSED.

    `array` is an `id`, and `known` holds those of `str`, `float`, None and `pd.NA`.
    """
    rows, first = len(valid), array_data(array)
    for i in range(row, rows):
        prefetch(text_at(word_at(first + min(i + _LOOKAHEAD, rows - 1) * stride)), 0)
        item = word_at(first + i * stride)
        kind, start = word_at(item + _TYPE_FIELD) if item else 0, offsets[i]
        valid[i], offsets[i + 1] = kind == known[0], 0
        if kind == known[0]:
            text = _utf8(item, offsets.ctypes.data + 8 * (i + 1))
            if not text:
                _clear_error()
                return REFUSED
            length = offsets[i + 1]
            if start + length + HEAD_BYTES > len(data):
                return i
            for at in range(0, length, HEAD_BYTES):
                copy_head(data, start + at, text_at(text + at), length - at)
        elif not (item == known[2] or item == known[3] or (kind == known[1] and math.isnan(_float(item)))):
            return REFUSED
        offsets[i + 1] += start
    return rows
