"""Checking a layer's inputs and taking their addresses, through the stable parts of Python's and NumPy's C APIs."""

from numba import types

from numtensor.kernels.codes import ANY_TABLE, REFUSED
from numtensor.kernels.compiling import Int64s, KernelWithGil, scalar
from numtensor.kernels.intrinsics import array_data, word_at
from numtensor.kernels.python_objects import list_item, type_of

_TENSOR, _STRINGS, _ARRAY, _DATA, _CODES, _WORDS = range(6)
_RANK, _SHAPE, _DTYPE, _FLAGS = (object.__basicsize__ + 8 * field for field in (1, 2, 5, 6))  # Of `PyArrayObject`.
_C_CONTIGUOUS = 1

_attribute = types.ExternalFunction("PyObject_GetAttr", types.int64(types.int64, types.int64))
_release = types.ExternalFunction("Py_DecRef", types.void(types.int64))


@scalar
def _slot(owner: int, name: int) -> int:
    """Of a slot that is always set. The owner keeps the value alive."""
    value = _attribute(owner, name)
    _release(value)
    return value


@KernelWithGil
def bind(items: int, known: Int64s, expected: Int64s, bound: Int64s, dictionaries: Int64s) -> int:
    """Return the number of rows that the arrays in a list share, or REFUSED if one is not as expected.

    `known` has the `id`s of Tensor, Strings, ndarray, "_data", "codes" and "words". For each array, `expected` has its
    place in the list and in `bound`, the `id` of its dtype, its width (-1 for a vector), and whether it holds codes.
    """
    rows, coded = REFUSED, 0
    for at in range(0, len(expected), 5):
        item, dtype, width = list_item(items, expected[at]), expected[at + 2], expected[at + 3]
        if type_of(item) == known[_TENSOR]:
            item = _slot(item, known[_DATA])
        if expected[at + 4]:
            if type_of(item) != known[_STRINGS]:
                return REFUSED
            dictionaries[coded], item, coded = _slot(item, known[_WORDS]), _slot(item, known[_CODES]), coded + 1
        if type_of(item) != known[_ARRAY]:
            return REFUSED
        if dtype != ANY_TABLE:
            rank, shape = word_at(item + _RANK) & 0xFFFFFFFF, word_at(item + _SHAPE)
            if word_at(item + _DTYPE) != dtype or not word_at(item + _FLAGS) & _C_CONTIGUOUS:
                return REFUSED
            if rank != 1 + (width >= 0) or (rank == 2 and word_at(shape + 8) != width):
                return REFUSED
            if rows != REFUSED and rows != word_at(shape):
                return REFUSED
            rows = word_at(shape)
        bound[expected[at + 1]] = array_data(item)
    return rows
