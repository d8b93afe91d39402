"""Copying the `str`, `float` and `int` objects of a list or an array, through the stable part of Python's C API.

`source` is the `id` of the container, and `known` holds those of `str`, `float`, `int`, `list`, None and `pd.NA`.
"""

import math

from numba import types

from numtensor.kernels.codes import REFUSED
from numtensor.kernels.compiling import Bytes, Doubles, Int64s, KernelWithGil, scalar
from numtensor.kernels.intrinsics import HEAD_BYTES, array_data, copy_head, prefetch, text_at, word_at

NOTHING, NOT_A_NUMBER, FLOAT, INTEGER = 1, 2, 4, 8

_STR, _FLOAT, _INT, _LIST, _NONE, _NA = range(6)
_LOOKAHEAD = 12  # Objects.
_TYPE_FIELD = object.__basicsize__ - 8  # The object header ends with its type.

list_item = types.ExternalFunction("PyList_GetItem", types.int64(types.int64, types.int64))
_utf8 = types.ExternalFunction("PyUnicode_AsUTF8AndSize", types.int64(types.int64, types.int64))
_float = types.ExternalFunction("PyFloat_AsDouble", types.float64(types.int64))
_integer = types.ExternalFunction("PyLong_AsLongLong", types.int64(types.int64))
_error = types.ExternalFunction("PyErr_Occurred", types.int64())
_clear_error = types.ExternalFunction("PyErr_Clear", types.void())


@scalar
def type_of(item: int) -> int:
    return word_at(item + _TYPE_FIELD) if item else 0


@scalar
def _item(source: int, stride: int, known: Int64s, i: int) -> int:
    return list_item(source, i) if type_of(source) == known[_LIST] else word_at(array_data(source) + i * stride)


@scalar
def _refused() -> int:
    _clear_error()
    return REFUSED


@KernelWithGil
def copy_strings(source: int, stride: int, known: Int64s, row: int, offsets: Int64s, valid: Bytes, data: Bytes) -> int:
    """Copy from `row` on, and return the first row for which `data` has no room, or REFUSED."""
    rows = len(valid)
    for i in range(row, rows):
        prefetch(text_at(_item(source, stride, known, min(i + _LOOKAHEAD, rows - 1))), 0)
        item = _item(source, stride, known, i)
        kind, start = type_of(item), offsets[i]
        valid[i], offsets[i + 1] = kind == known[_STR], 0
        if kind == known[_STR]:
            text = _utf8(item, offsets.ctypes.data + 8 * (i + 1))
            if not text:
                return _refused()
            length = offsets[i + 1]
            if start + length + HEAD_BYTES > len(data):
                return _refused() if _error() else i
            for at in range(0, length, HEAD_BYTES):
                copy_head(data, start + at, text_at(text + at), length - at)
        elif not (item == known[_NONE] or item == known[_NA] or (kind == known[_FLOAT] and math.isnan(_float(item)))):
            return _refused()
        offsets[i + 1] += start
    return rows


@KernelWithGil
def copy_numbers(source: int, stride: int, known: Int64s, floats: Doubles, integers: Int64s, kinds: Bytes) -> int:
    """Fill `kinds`, and return all of them in one number, or REFUSED. `floats` and `integers` are the same memory."""
    seen = 0
    for i in range(len(kinds)):
        item = _item(source, stride, known, i)
        if type_of(item) == known[_INT]:
            integers[i], kind = _integer(item), INTEGER
        elif type_of(item) == known[_FLOAT]:
            value = floats[i] = _float(item)
            kind = NOT_A_NUMBER if math.isnan(value) else FLOAT
        elif item == known[_NONE] or item == known[_NA]:
            floats[i], kind = math.nan, NOTHING
        else:
            return _refused()
        kinds[i] = kind
        seen |= kind
    return _refused() if _error() else seen
